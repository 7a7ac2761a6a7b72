//! Random dims against plain integer arithmetic.

use kiln_tensor::{Atom, Dim, Symbol, Var};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The symbols: `a` and `b` are the extents of variables, `c` is any size, and `~d` is signed.
const SYMBOLS: [&str; 4] = ["a", "b", "c", "d"];
const VARIABLES: usize = 5;

#[derive(Clone, Copy, Debug)]
enum Operator {
    Add,
    Sub,
    Mul,
    Div,
    Mod,
    Min,
    Max,
    Broadcast,
}

/// An expression as it was written, before any simplification.
#[derive(Clone, Debug)]
enum Tree {
    Constant(i64),
    Symbol(usize),
    Var(usize),
    Apply(Operator, Box<Tree>, Box<Tree>),
}

#[derive(Clone, Debug)]
struct Point {
    symbols: [i64; 4],
    /// Each is reduced modulo its variable's extent.
    vars: [i64; VARIABLES],
}

fn symbol(position: usize) -> Dim {
    Symbol { name: SYMBOLS[position].into(), signed: SYMBOLS[position] == "d" }.into()
}

fn var(id: usize) -> Var {
    let extents = [Dim::from(4), Dim::from(12), symbol(0), symbol(1), symbol(0) * symbol(1)];
    Var { id: id as u64, extent: extents[id].clone() }
}

fn floor_div(a: i64, b: i64) -> i64 {
    if b == 0 { 0 } else { (a as f64 / b as f64).floor() as i64 }
}

impl Point {
    /// The value of a canonical dim, computed without the simplifier.
    fn dim(&self, dim: &Dim) -> i64 {
        let product = |factors: &[Atom]| factors.iter().map(|atom| self.atom(atom)).product::<i64>();
        dim.constant_term() + dim.terms().iter().map(|term| term.coefficient * product(&term.factors)).sum::<i64>()
    }

    fn atom(&self, atom: &Atom) -> i64 {
        match atom {
            Atom::Symbol(symbol) => self.symbols[SYMBOLS.iter().position(|name| **name == *symbol.name).unwrap()],
            Atom::Var(var) => self.vars[var.id as usize] % self.dim(&var.extent),
            Atom::Broadcast(sizes) => sizes.iter().map(|size| self.dim(size)).find(|&size| size != 1).unwrap_or(1),
            Atom::Min(a, b) => self.dim(a).min(self.dim(b)),
            Atom::Max(a, b) => self.dim(a).max(self.dim(b)),
            Atom::Div(a, b) => floor_div(self.dim(a), self.dim(b)),
        }
    }

    /// The value of a tree, unless it breaks what dims may assume: a symbolic divisor is not 0, and sizes that
    /// are broadcast agree.
    fn tree(&self, tree: &Tree) -> Option<i64> {
        let Tree::Apply(operator, left, right) = tree else { return Some(self.dim(&tree.dim())) };
        let (a, b) = (self.tree(left)?, self.tree(right)?);
        let may_divide = b != 0 || matches!(**right, Tree::Constant(_));
        match operator {
            Operator::Add => Some(a + b),
            Operator::Sub => Some(a - b),
            Operator::Mul => Some(a * b),
            Operator::Div => may_divide.then(|| floor_div(a, b)),
            Operator::Mod => may_divide.then(|| a - floor_div(a, b) * b),
            Operator::Min => Some(a.min(b)),
            Operator::Max => Some(a.max(b)),
            Operator::Broadcast => {
                (a.min(b) >= 0 && (a == b || a == 1 || b == 1)).then_some(if a == 1 { b } else { a })
            }
        }
    }
}

impl Tree {
    fn dim(&self) -> Dim {
        match self {
            Tree::Constant(value) => (*value).into(),
            Tree::Symbol(position) => symbol(*position),
            Tree::Var(id) => var(*id).index(),
            Tree::Apply(operator, left, right) => {
                let (a, b) = (left.dim(), right.dim());
                match operator {
                    Operator::Add => a + b,
                    Operator::Sub => a - b,
                    Operator::Mul => a * b,
                    Operator::Div => a.div_floor(b),
                    Operator::Mod => a.modulo(b),
                    Operator::Min => a.minimum(b),
                    Operator::Max => a.maximum(b),
                    Operator::Broadcast => a.broadcast(&b),
                }
            }
        }
    }
}

fn trees() -> impl Strategy<Value = Tree> {
    use Operator::*;
    let leaves = prop_oneof![
        (-4..13i64).prop_map(Tree::Constant),
        (0..SYMBOLS.len()).prop_map(Tree::Symbol),
        (0..VARIABLES).prop_map(Tree::Var),
    ];
    leaves.prop_recursive(3, 24, 2, |inner| {
        let operators = prop::sample::select(&[Add, Add, Sub, Mul, Mul, Div, Div, Mod, Min, Max, Broadcast]);
        (operators, inner.clone(), inner).prop_map(|(operator, a, b)| Tree::Apply(operator, a.into(), b.into()))
    })
}

fn points() -> impl Strategy<Value = Vec<Point>> {
    let point = ([1..5i64, 1..7, 0..9, -6..7], prop::array::uniform(0..24i64));
    prop::collection::vec(point.prop_map(|(symbols, vars)| Point { symbols, vars }), 8)
}

fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 8 * config().cases, ..config() })]

    #[test]
    fn simplifying_keeps_the_value(tree in trees(), points in points()) {
        let dim = tree.dim();
        let (low, high) = dim.interval();
        for point in &points {
            if let Some(value) = point.tree(&tree) {
                prop_assert_eq!(point.dim(&dim), value, "{} at {:?}", dim, point);
                prop_assert!((low..=high).contains(&value.into()), "{dim} is {value}, outside {low}..={high}");
            }
        }
    }

    #[test]
    fn substituting_every_atom_gives_the_value(tree in trees(), points in points()) {
        let dim = tree.dim();
        for point in &points {
            if let Some(value) = point.tree(&tree) {
                let mut leaves = |atom: &Atom| atom.operands().is_empty().then(|| point.atom(atom).into());
                prop_assert_eq!(dim.substitute(&mut leaves).as_i64(), Some(value), "{} at {:?}", dim, point);
            }
        }
    }

    #[test]
    fn proofs_are_sound(left in trees(), right in trees(), points in points()) {
        let (a, b) = (left.dim(), right.dim());
        for point in &points {
            if let (Some(x), Some(y)) = (point.tree(&left), point.tree(&right)) {
                // The tightest claims that are false at this point.
                prop_assert!(!a.at_least(&b + (x - y + 1)), "{a} - ({b}) is {} at {point:?}", x - y);
                prop_assert!(!a.at_least(x + 1) && !a.at_most(x - 1), "{a} is {x} at {point:?}");
            }
        }
    }
}

#[test]
fn a_reshape_and_its_inverse_cancel() {
    let shape = kiln_tensor::Shape::from([symbol(0), Dim::from(12), symbol(1)]);
    let index: Vec<Dim> = shape.iter().map(|extent| Var::fresh(extent).index()).collect();
    assert_eq!(shape.index(&shape.offset(&index)), index);
}

#[test]
fn a_subsampled_size_is_not_estimated_to_be_empty() {
    let (batch, samples) = (Dim::symbol("batch"), Dim::symbol("samples"));
    let frames = (&samples + 240).div_floor(320) - 1;
    assert_eq!(frames.estimate(), 15);
    assert_eq!((&batch * &frames).estimate(), batch.estimate() * 15);
    assert_eq!((frames.maximum(2) * 3).div_floor(6).estimate(), 15);
    assert_eq!(samples.div_floor(2).estimate(), samples.estimate() / 2);
}
