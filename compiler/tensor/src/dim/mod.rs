//! Symbolic integers, used both for the sizes of axes and for indices along them.
//!
//! A [`Dim`] is a polynomial over [`Atom`]s in one canonical form, so equality is structural. A remainder is spelled
//! `a - b * (a / b)`, which makes a reshape followed by its inverse cancel by ordinary polynomial arithmetic.

mod arithmetic;
mod bounds;
mod display;
mod division;
mod estimate;
mod terms;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use smallvec::{SmallVec, smallvec};

use terms::Terms;

/// An integer that is known only when the model runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol {
    /// Its name. One that begins with `?` was invented for an anonymous dim.
    pub name: Arc<str>,
    /// Whether it may be negative. Its magnitude is at most [`Dim::LIMIT`].
    pub signed: bool,
}

impl Symbol {
    /// A symbol that is never negative.
    pub fn size(name: &str) -> Symbol {
        Symbol { name: name.into(), signed: false }
    }
}

/// An index variable, which ranges over `0..extent`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Var {
    /// Tells it from the other variables in scope.
    pub id: u64,
    /// One more than its greatest value.
    pub extent: Dim,
}

impl Var {
    /// A variable unlike any other. Later ones order after earlier ones, so results do not depend on the ids.
    pub fn fresh(extent: impl Into<Dim>) -> Var {
        static NEXT: AtomicU64 = AtomicU64::new(1 << 32);
        Var { id: NEXT.fetch_add(1, Ordering::Relaxed), extent: extent.into() }
    }

    /// The number of combinations of the variables' values.
    pub fn count(vars: &[Var]) -> Dim {
        vars.iter().map(|var| &var.extent).product()
    }

    /// The number of the current combination, counting in row-major order.
    pub fn position(vars: &[Var]) -> Dim {
        vars.iter().fold(Dim::ZERO, |position, var| position * &var.extent + var.index())
    }

    /// The variable as an index: 0 if it has no other value.
    pub fn index(&self) -> Dim {
        if self.extent == 1 { Dim::ZERO } else { Atom::Var(self.clone()).into() }
    }
}

/// A factor that polynomial arithmetic does not look into.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Atom {
    /// A run-time integer.
    Symbol(Symbol),
    /// An index variable.
    Var(Var),
    /// The size that these sizes broadcast to: any that is not 1, or else 1.
    Broadcast(Arc<[Dim]>),
    /// The lesser of two.
    Min(Dim, Dim),
    /// The greater of two.
    Max(Dim, Dim),
    /// The quotient rounded down; 0 if the divisor is 0.
    Div(Dim, Dim),
}

impl Atom {
    /// The dims it is computed from.
    pub fn operands(&self) -> SmallVec<[&Dim; 2]> {
        match self {
            Atom::Symbol(_) | Atom::Var(_) => smallvec![],
            Atom::Broadcast(sizes) => sizes.iter().collect(),
            Atom::Min(a, b) | Atom::Max(a, b) | Atom::Div(a, b) => smallvec![a, b],
        }
    }

    /// Whether `test` holds for this atom or one inside it.
    pub fn any(&self, test: &mut impl FnMut(&Atom) -> bool) -> bool {
        test(self) || self.operands().into_iter().any(|dim| dim.any(test))
    }
}

/// A coefficient times a product of atoms.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Term {
    /// Sorted, and never empty within a [`Dim`].
    pub factors: SmallVec<[Atom; 2]>,
    /// Never 0.
    pub coefficient: i64,
}

/// A symbolic 64-bit integer. Cheap to clone. Arithmetic wraps, as it does on `int64` tensors.
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Dim {
    terms: Option<Arc<Terms>>,
    constant: i64,
}

impl Dim {
    /// The constant 0.
    pub const ZERO: Dim = Dim { terms: None, constant: 0 };
    /// The constant 1.
    pub const ONE: Dim = Dim { terms: None, constant: 1 };
    /// The greatest magnitude of a symbol, and the most elements in a tensor.
    pub const LIMIT: i64 = 1 << 47;

    /// A named size.
    pub fn symbol(name: &str) -> Dim {
        Symbol::size(name).into()
    }

    /// The terms other than the constant one.
    pub fn terms(&self) -> &[Term] {
        self.terms.as_ref().map_or(&[], |terms| &terms.list)
    }

    /// The constant term.
    pub fn constant_term(&self) -> i64 {
        self.constant
    }

    /// The value, if it is a constant.
    pub fn as_i64(&self) -> Option<i64> {
        self.terms.is_none().then_some(self.constant)
    }

    /// The value, if it is a constant and not negative.
    pub fn as_usize(&self) -> Option<usize> {
        self.as_i64()?.try_into().ok()
    }

    /// The atom, if this is exactly one.
    pub fn as_atom(&self) -> Option<&Atom> {
        match (self.terms(), self.constant) {
            ([Term { factors, coefficient: 1 }], 0) if factors.len() == 1 => factors.first(),
            _ => None,
        }
    }

    /// The symbol, if this is exactly one.
    pub fn as_symbol(&self) -> Option<&Symbol> {
        if let Atom::Symbol(symbol) = self.as_atom()? { Some(symbol) } else { None }
    }

    /// The variable, if this is exactly one.
    pub fn as_var(&self) -> Option<&Var> {
        if let Atom::Var(var) = self.as_atom()? { Some(var) } else { None }
    }

    /// Whether `test` holds for an atom at any depth. The extents of variables are not searched.
    pub fn any(&self, test: &mut impl FnMut(&Atom) -> bool) -> bool {
        self.terms().iter().flat_map(|term| &term.factors).any(|atom| atom.any(test))
    }

    /// Calls `visit` on the atoms at every depth.
    pub fn for_each_atom(&self, mut visit: impl FnMut(&Atom)) {
        self.any(&mut |atom| {
            visit(atom);
            false
        });
    }

    /// The number of atoms at every depth.
    pub fn atom_count(&self) -> usize {
        self.terms.as_ref().map_or(0, |terms| terms.atom_count)
    }

    /// The symbols it mentions, with repeats.
    pub fn symbols(&self) -> Vec<Symbol> {
        let mut symbols = Vec::new();
        self.for_each_atom(|atom| {
            if let Atom::Symbol(symbol) = atom {
                symbols.push(symbol.clone());
            }
        });
        symbols
    }

    /// Whether it mentions `var`.
    pub fn depends_on(&self, var: &Var) -> bool {
        self.has_vars() && self.any(&mut |atom| matches!(atom, Atom::Var(other) if other.id == var.id))
    }

    /// Whether it mentions any index variable.
    pub fn has_vars(&self) -> bool {
        self.terms.as_ref().is_some_and(|terms| terms.has_vars)
    }

    /// How much it grows with each step of `var`, if that is the same for every step.
    pub fn stride(&self, var: &Var) -> Option<Dim> {
        let (stride, rest) = self.factor_out(&Atom::Var(var.clone()));
        (!stride.depends_on(var) && !rest.depends_on(var)).then_some(stride)
    }

    /// Replaces the atoms for which `replacement` answers, and simplifies.
    pub fn substitute(&self, replacement: &mut impl FnMut(&Atom) -> Option<Dim>) -> Dim {
        let mut atom = |atom: &Atom| {
            replacement(atom).unwrap_or_else(|| match atom {
                Atom::Symbol(_) => atom.clone().into(),
                Atom::Var(var) => Var { id: var.id, extent: var.extent.substitute(replacement) }.index(),
                Atom::Broadcast(sizes) => sizes.iter().fold(Dim::ONE, |a, b| a.broadcast(&b.substitute(replacement))),
                Atom::Min(a, b) => a.substitute(replacement).minimum(b.substitute(replacement)),
                Atom::Max(a, b) => a.substitute(replacement).maximum(b.substitute(replacement)),
                Atom::Div(a, b) => a.substitute(replacement).div_floor(b.substitute(replacement)),
            })
        };
        let terms = self.terms().iter();
        terms.map(|term| term.factors.iter().map(&mut atom).product::<Dim>() * term.coefficient).sum::<Dim>()
            + self.constant
    }

    /// Replaces variables by the paired dims, all at once.
    pub fn replace_vars(&self, pairs: &[(Var, Dim)]) -> Dim {
        let paired = |var: &Var| pairs.iter().find(|(old, _)| old.id == var.id).map(|(_, new)| new);
        if !self.any(&mut |atom| matches!(atom, Atom::Var(var) if paired(var).is_some() || var.extent.has_vars())) {
            return self.clone();
        }
        self.substitute(&mut |atom| if let Atom::Var(var) = atom { paired(var).cloned() } else { None })
    }

    /// The size that two sizes broadcast to, given that they do.
    pub fn broadcast(&self, other: &Dim) -> Dim {
        if *self == 1 {
            return other.clone();
        }
        let parts = |size: &Dim| match size.as_atom() {
            Some(Atom::Broadcast(sizes)) => sizes.to_vec(),
            _ => vec![size.clone()],
        };
        let mut sizes = [parts(self), parts(other)].concat();
        sizes.retain(|size| *size != 1);
        sizes.sort();
        sizes.dedup();
        match sizes.as_slice() {
            [] => Dim::ONE,
            [only] => only.clone(),
            _ => match sizes.iter().find(|size| size.is_never_one()) {
                Some(never_one) => never_one.clone(),
                None => Atom::Broadcast(sizes.into()).into(),
            },
        }
    }

    /// Whether this provably differs from 1, as an even size does.
    pub fn is_never_one(&self) -> bool {
        let is_multiple =
            |factor: i64| self.terms().iter().all(|term| term.coefficient % factor == 0) && self.constant % factor == 0;
        match self.terms().first() {
            None => self.constant != 1,
            Some(term) => term.coefficient > 1 && is_multiple(term.coefficient) || self.at_least(2),
        }
    }

    /// Splits this into `factor * atom + rest`, where no term of `rest` has `atom` as a factor.
    fn factor_out(&self, atom: &Atom) -> (Dim, Dim) {
        self.split_multiples(&Term { factors: smallvec![atom.clone()], coefficient: 1 })
    }
}

impl From<Atom> for Dim {
    fn from(atom: Atom) -> Dim {
        let term = Term { factors: SmallVec::from_iter([atom]), coefficient: 1 };
        Dim { terms: Some(Terms::new([term].into()).into()), constant: 0 }
    }
}

impl From<Term> for Dim {
    fn from(term: Term) -> Dim {
        Dim::from_terms(vec![term], 0)
    }
}

impl From<Symbol> for Dim {
    fn from(symbol: Symbol) -> Dim {
        Atom::Symbol(symbol).into()
    }
}

impl From<&Dim> for Dim {
    fn from(dim: &Dim) -> Dim {
        dim.clone()
    }
}

macro_rules! from_integers {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Dim {
            fn from(value: $integer) -> Dim {
                Dim { terms: None, constant: value as i64 }
            }
        }
    )*};
}

from_integers!(i32, i64, usize);

impl PartialEq<i64> for Dim {
    fn eq(&self, value: &i64) -> bool {
        self.as_i64() == Some(*value)
    }
}
