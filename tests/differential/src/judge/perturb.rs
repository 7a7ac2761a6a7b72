//! Rounding errors made on purpose, to see how far they can move each result.
//!
//! Every operation on floats errs by its bound, up or down at random for each element. One that overflows in one order
//! of evaluation and not in another gives an arbitrary value.

use fastrand::Rng;
use itertools::Itertools;
use kiln::graph::formula::{Kind, MapOp, ReduceOp};
use kiln::graph::{Expr, Formula, Graph, Node, NodeId, Op, Rewriter, Routine, Value};
use kiln::loops::{self, BinaryOp};
use kiln::tensor::{DType, Dim, Var};

/// The error of a basic operation or a narrow store, in units of roundoff. Less could be rounded away again.
const BASIC: f64 = 4.0;
/// That of an elementary function, a routine, or a sum before its terms are counted.
const COMPOUND: f64 = 16.0;

/// How many times a tile of Winograd's may be larger than what one of its outputs reads.
const TILE_RANGE: f64 = 128.0;

/// Whose arithmetic is being judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    /// kiln's, as accurate as `float`.
    Own,
    /// The same with Winograd's convolutions, which err in proportion to the norms of their factors.
    Winograd,
    /// Another runtime's, whose bounded functions have an absolute error, and not only a relative one.
    Foreign,
    /// kiln's, where the factors of products may be rounded to integers of 16 bits.
    Words,
    /// The same with 8 bits.
    Bytes,
}

/// The limits of a float type.
struct Format {
    roundoff: f64,
    /// What underflow may lose.
    tiny: f64,
    greatest: f64,
}

impl Format {
    /// Narrow floats are computed with as `float`.
    fn computing(dtype: DType) -> Format {
        match dtype {
            DType::F64 => Format { roundoff: f64::EPSILON / 2.0, tiny: f64::MIN_POSITIVE, greatest: f64::MAX },
            _ => Format { roundoff: 2f64.powi(-24), tiny: f32::MIN_POSITIVE.into(), greatest: f32::MAX.into() },
        }
    }

    /// For the types that a store rounds, unless fusion removes it.
    fn storing(dtype: DType) -> Option<Format> {
        match dtype {
            DType::F16 => Some(Format { roundoff: 2f64.powi(-11), tiny: 2f64.powi(-24), greatest: 65_504.0 }),
            DType::BF16 => Some(Format { roundoff: 2f64.powi(-8), tiny: f32::MIN_POSITIVE.into(), greatest: 3.38e38 }),
            _ => None,
        }
    }
}

/// A source of errors.
pub struct Noise {
    /// Decides their signs.
    pub random: Rng,
    /// Decides their sizes.
    pub arithmetic: Arithmetic,
    /// Whether `double` is as precise as it says. Where kiln alone has chosen it, others may compute in `float`.
    pub trusts_double: bool,
}

impl Noise {
    fn format(&self, dtype: DType) -> Format {
        Format::computing(if self.trusts_double { dtype } else { DType::F32 })
    }

    /// A graph of core operators, with errors.
    pub fn graph(&mut self, graph: &Graph) -> Graph {
        let mut rewriter = Rewriter::new(graph);
        for (id, node) in graph.nodes() {
            let mut node = rewriter.translate(node.clone());
            for subgraph in node.op.subgraphs_mut() {
                *subgraph = self.graph(subgraph);
            }
            if let Some(formula) = node.formula() {
                let perturbed = rewriter.compute(id, formula.map_body(|body| self.body(body)));
                rewriter.forward(id, [perturbed]);
            } else if matches!(&node.op, Op::Routine(routine) if rounds(routine)) {
                self.routine(&mut rewriter, id, node);
            } else {
                rewriter.replace(id, node);
            }
        }
        rewriter.finish()
    }

    /// A stable algorithm gives nearly the right results for nearly the given operands.
    fn routine(&mut self, rewriter: &mut Rewriter, id: NodeId, mut node: Node) {
        let mut perturb = |rewriter: &mut Rewriter, value: Value| match rewriter.new.array(value) {
            Some(array) if array.dtype().is_float() => {
                let (format, dtype) = (self.format(array.dtype()), array.dtype());
                let units = Format::storing(dtype).map_or(COMPOUND, |narrow| BASIC * narrow.roundoff / format.roundoff);
                rewriter.compute(id, Formula::new(array.shape(), |at| self.rounded(&array.at(at), units, &format)))
            }
            _ => value,
        };
        node.operands.iter_mut().flatten().for_each(|operand| *operand = perturb(rewriter, *operand));
        rewriter.replace(id, node);
        let results = rewriter.old.results(id).map(|old| perturb(rewriter, rewriter.successor(old))).collect_vec();
        rewriter.forward(id, results);
    }

    fn body(&mut self, body: &Expr) -> Expr {
        // Each part both before and after its own error, since that of a sum includes the rounding of its terms.
        let (_, perturbed) = body.fold(|part, children: Vec<(Expr, Expr)>| {
            let (before, after): (Vec<Expr>, Vec<Expr>) = children.into_iter().unzip();
            let is_sum = matches!(part.kind(), Kind::Reduce { op: ReduceOp::Sum, body, .. } if factors(body).is_some());
            let part = part.with_children(if is_sum { before } else { after });
            (part.clone(), if part.dtype().is_float() { self.operation(&part) } else { part })
        });
        match Format::storing(body.dtype()).filter(|_| !fits_its_type(body)) {
            Some(format) => {
                let overflows = perturbed.abs().gt(format.greatest) & is_finite(&perturbed);
                let stored = self.rounded(&perturbed, BASIC, &format);
                self.arbitrary_if(&overflows, stored)
            }
            None => perturbed,
        }
    }

    fn operation(&mut self, x: &Expr) -> Expr {
        use MapOp::*;
        let format = self.format(x.dtype());
        match x.kind() {
            Kind::Reduce { op: ReduceOp::Sum, vars, body } => self.sum(x, vars, body),
            Kind::Reduce { op: ReduceOp::Product, vars, body } => self.product(x, vars, body),
            // Either zero is the least and the greatest of both.
            Kind::Reduce { .. } | Kind::Map { op: Min | Max, .. } => x.equals(0).select(self.sign(x) * 0.0, x),
            // A fused multiply-add does not overflow midway.
            Kind::Map { op: Mul, args } => {
                let product = self.rounded(x, BASIC, &format);
                self.arbitrary_if(&(is_finite(&args[0]) & is_finite(&args[1]) & !is_finite(x)), product)
            }
            Kind::Map { op: Add | Sub | Div | Sqrt, .. } => self.rounded(x, BASIC, &format),
            Kind::Map { op: Sigmoid | Tanh | Erf | Expm1 | Log1p, .. } if self.arithmetic == Arithmetic::Foreign => {
                self.shifted(x, (x.abs() + 1) * (COMPOUND * format.roundoff))
            }
            Kind::Map { op: Sin | Cos | Tan, args } => {
                // Far enough out, the error of an angle is whole turns.
                let roundoff = Format::storing(x.dtype()).map_or(format.roundoff, |narrow| narrow.roundoff);
                let is_lost = args[0].abs().gt(1.0 / (COMPOUND * roundoff)) & is_finite(&args[0]);
                let size = x.abs() + i32::from(self.arithmetic == Arithmetic::Foreign);
                let rounded = self.shifted(x, size * (COMPOUND * format.roundoff) + format.tiny);
                self.arbitrary_if(&is_lost, rounded)
            }
            Kind::Map { op: Rem, .. } => x.clone(),
            Kind::Map { op, .. } if op.cost() >= Exp.cost() => self.rounded(x, COMPOUND, &format),
            _ => x.clone(),
        }
    }

    /// In any order, a sum of `n` terms errs by at most `n` roundings of the sum of their magnitudes.
    fn sum(&mut self, sum: &Expr, vars: &[Var], term: &Expr) -> Expr {
        let format = self.format(sum.dtype());
        let is_ordinary = factors(term).map_or_else(|| is_finite(term), |[a, b]| is_finite(a) & is_finite(b));
        let magnitude = reduce(ReduceOp::Sum, vars, &is_ordinary.select(term.abs(), 0));
        let mut error = (&magnitude * format.roundoff + format.tiny) * roundings(sum, vars);
        if let Some([a, b]) = factors(term).filter(|_| sum.dtype() != DType::F64) {
            if self.arithmetic == Arithmetic::Winograd {
                let norms = (norm(vars, a) * norm(vars, b)).min(format.greatest);
                error = error + is_finite(&norms).select(norms, 0) * (TILE_RANGE * BASIC * format.roundoff);
            }
            for (rounded, other) in [(a, b), (b, a)] {
                let Some(step) = self.step(vars, rounded) else { break };
                error = error + step * reduce(ReduceOp::Sum, vars, &other.abs());
            }
        }
        let rounded = self.shifted(sum, error.clone());
        self.arbitrary_if(&(magnitude.gt(format.greatest / 2.0) | !is_finite(&error)), rounded)
    }

    /// How far a factor may be rounded, if at all: words are scaled by its norm, and bytes by its peak.
    fn step(&self, vars: &[Var], factor: &Expr) -> Option<Expr> {
        let word = || norm(vars, factor) / (1 << 15);
        match self.arithmetic {
            Arithmetic::Own | Arithmetic::Winograd | Arithmetic::Foreign => None,
            Arithmetic::Words => Some(word()),
            Arithmetic::Bytes => Some(word().max(reduce(ReduceOp::Max, vars, &factor.abs()) / (1 << 7))),
        }
    }

    fn product(&mut self, product: &Expr, vars: &[Var], factor: &Expr) -> Expr {
        let format = self.format(product.dtype());
        let size = (is_finite(factor) & factor.differs(0)).select(factor.abs(), 1);
        let [greatest, least] = [size.max(1), size.min(1)].map(|size| reduce(ReduceOp::Product, vars, &size));
        let rounded = self.shifted(product, product.abs() * format.roundoff * roundings(product, vars));
        self.arbitrary_if(&(greatest.gt(format.greatest / 2.0) | least.lt(format.tiny)), rounded)
    }

    fn rounded(&mut self, x: &Expr, units: f64, format: &Format) -> Expr {
        self.shifted(x, x.abs() * (units * format.roundoff) + format.tiny)
    }

    fn shifted(&mut self, x: &Expr, error: Expr) -> Expr {
        is_finite(x).select(x + self.sign(x) * error, x)
    }

    fn arbitrary_if(&mut self, condition: &Expr, x: Expr) -> Expr {
        let infinity = self.sign(&x) * f64::INFINITY;
        let ordinary = self.sign(&x).lt(0).select(x.like(0), f64::NAN);
        condition.select(self.sign(&x).lt(0).select(infinity, ordinary), x)
    }

    /// 1 or -1, by a hash of the position at which `x` is evaluated.
    fn sign(&mut self, x: &Expr) -> Expr {
        let position: Dim = x.free_vars().iter().map(|var| var.index() * self.random.i64(1..1 << 16)).sum();
        let mut odd = || i64::from(self.random.u32(..) | 1);
        let hash = Expr::index(position).cast(DType::U32) * odd() + odd();
        ((&hash ^ (&hash >> 15)) * odd()).lt(1i64 << 31).select(x.like(1), -1)
    }
}

/// Whether a narrow float needs no rounding, since it is only chosen among values that have had theirs.
fn fits_its_type(x: &Expr) -> bool {
    use MapOp::*;
    match x.kind() {
        Kind::Literal(_) => x.as_number().is_some_and(|number| !number.is_normal() || number.abs() == 1.0),
        Kind::Map { op: RoundingCast | Bitcast, .. } => true,
        Kind::Map { op, .. } if !matches!(op, Neg | Abs | Min | Max | Select) => false,
        Kind::Reduce { op: ReduceOp::Sum | ReduceOp::Product, .. } => false,
        _ => x.children().into_iter().filter(|child| child.dtype() == x.dtype()).all(fits_its_type),
    }
}

fn is_finite(x: &Expr) -> Expr {
    x.abs().lt(f64::INFINITY)
}

fn factors(term: &Expr) -> Option<&[Expr; 2]> {
    term.as_map(MapOp::Mul)?.try_into().ok()
}

fn roundings(reduction: &Expr, vars: &[Var]) -> Expr {
    let count = Expr::index(vars.iter().map(|var| var.extent.clone()).product::<Dim>());
    count.cast(reduction.dtype()) + COMPOUND
}

fn norm(vars: &[Var], x: &Expr) -> Expr {
    reduce(ReduceOp::Sum, vars, &(x * x)).sqrt()
}

/// Another reduction over the same range.
fn reduce(op: ReduceOp, vars: &[Var], body: &Expr) -> Expr {
    let extents = vars.iter().map(|var| var.extent.clone()).collect_vec();
    Expr::reduce(op, &extents, |at| body.replace_vars(&vars.iter().cloned().zip(at.iter().cloned()).collect_vec()))
}

/// Whether it does arithmetic on floats, and does not only compare and move them.
fn rounds(routine: &Routine) -> bool {
    use BinaryOp::{Add, Div, Mul, Sub};
    routine.function.insts().any(|inst| {
        matches!(inst.op, loops::Op::MulAdd | loops::Op::Binary(Add | Sub | Mul | Div))
            && routine.function.type_of(inst.results[0]).scalar.is_float()
    })
}
