//! Floor division, simplified as far as the ranges of the variables allow.

use super::{Atom, Dim, Term};

impl Dim {
    /// The quotient rounded down; 0 if the divisor is the constant 0.
    ///
    /// A symbolic divisor is taken to be positive when it cancels, so `n * m / n` is `m`.
    pub fn div_floor(&self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        match (self.as_i64(), divisor.as_i64()) {
            (Some(0), _) | (_, Some(0)) => Dim::ZERO,
            (_, Some(1)) => self.clone(),
            (_, Some(-1)) => -self.clone(),
            (Some(a), Some(b)) => (a / b - i64::from(a % b != 0 && (a < 0) != (b < 0))).into(),
            (_, Some(b)) if b > 0 => self.div_by_constant(b),
            _ => self.div_by_symbolic(divisor),
        }
    }

    /// The quotient by a positive divisor, rounded up.
    pub fn div_ceil(&self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        (self + &divisor - 1).div_floor(divisor)
    }

    /// The remainder of [`Dim::div_floor`].
    pub fn modulo(&self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        self - self.div_floor(&divisor) * divisor
    }

    /// The least multiple of `step` that is not below this.
    pub fn round_up(&self, step: impl Into<Dim>) -> Dim {
        let step = step.into();
        self.div_ceil(&step) * step
    }

    fn div_by_constant(&self, divisor: i64) -> Dim {
        let (quotient, rest) = self.split_by_constant(divisor);
        if rest.is_within(divisor) {
            return quotient;
        }
        // (32 * head + lane) / 64 is head / 2.
        for factor in rest.terms().iter().map(|term| gcd(term.coefficient, divisor)).filter(|&factor| factor > 1) {
            let (coarse, fine) = rest.split_by_constant(factor);
            if fine.is_within(factor) {
                return quotient + coarse.div_floor(divisor / factor);
            }
        }
        if let Some(Atom::Div(inner, first)) = (&rest - rest.constant).as_atom()
            && let Some(both) = first.as_i64().and_then(|first| first.checked_mul(divisor))
            && (1..Dim::LIMIT).contains(&both)
        {
            return quotient + (inner + first * rest.constant).div_floor(both);
        }
        quotient + Dim::from(Atom::Div(rest, divisor.into()))
    }

    fn div_by_symbolic(&self, divisor: Dim) -> Dim {
        let quotient = divisor.terms().last().map(|leading| self.split_multiples(leading).0).unwrap_or_default();
        let rest = self - &quotient * &divisor;
        if rest == 0 || rest.is_within(&divisor) {
            quotient
        } else if rest.terms().len() < self.terms().len() && rest.has_vars() {
            quotient + Dim::from(Atom::Div(rest, divisor))
        } else {
            Atom::Div(self.clone(), divisor).into()
        }
    }

    /// Splits this into `quotient * divisor + rest`, leaving the constant of `rest` in `0..divisor`.
    fn split_by_constant(&self, divisor: i64) -> (Dim, Dim) {
        let (quotient, rest) = self.split_multiples(&Term { factors: Default::default(), coefficient: divisor });
        let whole = rest.constant.div_euclid(divisor);
        (quotient + whole, rest - whole.wrapping_mul(divisor))
    }

    /// Splits this into `quotient * divisor + rest`, taking the symbolic terms that `divisor` divides.
    pub(super) fn split_multiples(&self, divisor: &Term) -> (Dim, Dim) {
        let (mut quotient, mut rest) = (Vec::new(), Vec::new());
        for term in self.terms() {
            match term.div_exact(divisor) {
                Some(part) => quotient.push(part),
                None => rest.push(term.clone()),
            }
        }
        (Dim::from_terms(quotient, 0), Dim::from_terms(rest, self.constant))
    }
}

impl Term {
    fn div_exact(&self, divisor: &Term) -> Option<Term> {
        (self.coefficient.checked_rem(divisor.coefficient)? == 0).then_some(())?;
        let mut factors = self.factors.clone();
        for factor in &divisor.factors {
            factors.remove(factors.iter().position(|ours| ours == factor)?);
        }
        Some(Term { factors, coefficient: self.coefficient / divisor.coefficient })
    }
}

fn gcd(a: i64, positive: i64) -> i64 {
    match a.rem_euclid(positive) {
        0 => positive,
        rest => gcd(positive, rest),
    }
}
