//! Proofs of inequalities. An answer of `false` means "not proved", never "disproved".

use super::{Atom, Dim};

/// How many atoms one proof may eliminate; each minimum or maximum doubles the work.
const PROOF_STEPS: u32 = 48;

impl Dim {
    /// Whether this is provably at least `other`.
    pub fn at_least(&self, other: impl Into<Dim>) -> bool {
        let other = other.into();
        let (ours, theirs) = (self.interval(), other.interval());
        // Constants such as the i64::MAX that ends a slice would wrap in the difference.
        let huge = |dim: &Dim| dim.constant.unsigned_abs() > 1 << 61;
        ours.0 >= theirs.1
            || ours.1 >= theirs.0
                && !huge(self)
                && !huge(&other)
                && (self - other).prove_nonnegative(&mut { PROOF_STEPS })
    }

    /// Whether this is provably at most `other`.
    pub fn at_most(&self, other: impl Into<Dim>) -> bool {
        other.into().at_least(self)
    }

    /// Whether this provably lies in `0..extent`.
    pub fn is_within(&self, extent: impl Into<Dim>) -> bool {
        self.at_least(0) && self.at_most(extent.into() - 1)
    }

    /// The lesser of two.
    pub fn minimum(&self, other: impl Into<Dim>) -> Dim {
        self.ordered(other.into()).map_or_else(|(a, b)| Atom::Min(a, b).into(), |(lesser, _)| lesser)
    }

    /// The greater of two.
    pub fn maximum(&self, other: impl Into<Dim>) -> Dim {
        self.ordered(other.into()).map_or_else(|(a, b)| Atom::Max(a, b).into(), |(_, greater)| greater)
    }

    /// Constant bounds, both inclusive.
    pub fn interval(&self) -> (i128, i128) {
        self.terms().iter().fold((self.constant.into(), self.constant.into()), |(low, high), term| {
            let coefficient = i128::from(term.coefficient);
            let product = term.factors.iter().map(Atom::interval).fold((coefficient, coefficient), multiply);
            (low.saturating_add(product.0), high.saturating_add(product.1))
        })
    }

    /// The two by value if that is provable, and otherwise in canonical order.
    fn ordered(&self, other: Dim) -> Result<(Dim, Dim), (Dim, Dim)> {
        let ours = self.clone();
        if other.at_least(self) {
            Ok((ours, other))
        } else if self.at_least(&other) {
            Ok((other, ours))
        } else {
            Err(if ours > other { (ours, other) } else { (other, ours) })
        }
    }

    /// Whether it is linear in variables of constant extents, so that it reaches the bounds of its interval.
    fn has_exact_interval(&self) -> bool {
        self.terms().iter().all(|term| matches!(&term.factors[..], [Atom::Var(var)] if var.extent.as_i64() > Some(0)))
    }

    /// Replaces one atom after another by its worst case, the outermost first, until intervals settle it.
    fn prove_nonnegative(&self, steps: &mut u32) -> bool {
        let (low, high) = self.interval();
        if low >= 0 || high < 0 || *steps == 0 || self.has_exact_interval() {
            return low >= 0;
        }
        *steps -= 1;
        let atoms = self.terms().iter().flat_map(|term| &term.factors);
        let Some(atom) = atoms.max_by_key(|&atom| (atom.depth(), atom)) else { return false };
        let (factor, rest) = self.factor_out(atom);
        let rising = factor.interval().0 >= 0;
        if !rising && factor.interval().1 > 0 {
            return false;
        }
        let mut holds_at = |value: &Dim| (&factor * value + &rest).prove_nonnegative(steps);
        match (atom, rising) {
            (Atom::Symbol(_), _) => false,
            (Atom::Var(_), true) => holds_at(&Dim::ZERO),
            (Atom::Var(var), false) => holds_at(&(&var.extent - 1)),
            (Atom::Min(a, b), false) | (Atom::Max(a, b), true) => holds_at(a) || holds_at(b),
            (Atom::Min(a, b) | Atom::Max(a, b), _) => holds_at(a) && holds_at(b),
            (Atom::Broadcast(sizes), _) => sizes.iter().all(holds_at),
            (Atom::Div(a, divisor), _) => {
                // An index is divided only by the extents of an array that has elements.
                let positive = divisor.interval().0 > 0 || a.has_vars() && divisor.interval().0 == 0;
                let multiple = if rising { a - divisor + 1 } else { a.clone() };
                positive && (factor * multiple + rest * divisor + divisor - 1).prove_nonnegative(steps)
            }
        }
    }
}

impl Atom {
    fn depth(&self) -> usize {
        let inner = self.operands().into_iter().flat_map(Dim::terms).flat_map(|term| &term.factors);
        match self {
            Atom::Symbol(_) => 0,
            // A bound on a variable brings in its extent, so the atoms of extents are eliminated later.
            Atom::Var(_) => 1 << 16,
            _ => 1 + inner.map(Atom::depth).max().unwrap_or(0),
        }
    }

    fn interval(&self) -> (i128, i128) {
        let hull = |a: (i128, i128), b: (i128, i128)| (a.0.min(b.0), a.1.max(b.1));
        let pairwise = |a: &Dim, b: &Dim, pick: fn(i128, i128) -> i128| {
            let (a, b) = (a.interval(), b.interval());
            (pick(a.0, b.0), pick(a.1, b.1))
        };
        match self {
            Atom::Symbol(symbol) => (if symbol.signed { -Dim::LIMIT } else { 0 }.into(), Dim::LIMIT.into()),
            Atom::Var(var) => (0, var.extent.interval().1.saturating_sub(1).max(0)),
            Atom::Broadcast(sizes) => sizes.iter().map(Dim::interval).reduce(hull).unwrap_or((1, 1)),
            Atom::Min(a, b) => pairwise(a, b, i128::min),
            Atom::Max(a, b) => pairwise(a, b, i128::max),
            Atom::Div(a, b) => match (a.interval(), b.interval()) {
                ((low, high), (least, most)) if least > 0 => {
                    hull((low.div_euclid(least), high.div_euclid(least)), (low.div_euclid(most), high.div_euclid(most)))
                }
                (dividend, (0, _)) => hull(dividend, (0, 0)),
                (dividend, _) => hull(dividend, multiply(dividend, (-1, -1))),
            },
        }
    }
}

fn multiply(a: (i128, i128), b: (i128, i128)) -> (i128, i128) {
    let corners = [a.0.saturating_mul(b.0), a.0.saturating_mul(b.1), a.1.saturating_mul(b.0), a.1.saturating_mul(b.1)];
    corners.into_iter().fold((i128::MAX, i128::MIN), |(low, high), corner| (low.min(corner), high.max(corner)))
}
