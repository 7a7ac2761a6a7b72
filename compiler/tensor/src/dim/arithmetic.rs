//! Sums and products of dims.

use std::iter::{Product, Sum};
use std::ops::{Add, Mul, Neg, Sub};

use itertools::Itertools;
use smallvec::SmallVec;

use super::{Dim, Term, Terms};

impl Dim {
    /// The canonical form of a sum of terms.
    pub(super) fn from_terms(mut terms: Vec<Term>, mut constant: i64) -> Dim {
        terms.sort_unstable();
        terms.dedup_by(|next, kept| {
            let alike = next.factors == kept.factors;
            if alike {
                kept.coefficient = kept.coefficient.wrapping_add(next.coefficient);
            }
            alike
        });
        if terms.first().is_some_and(|term| term.factors.is_empty()) {
            constant = constant.wrapping_add(terms.remove(0).coefficient);
        }
        terms.retain(|term| term.coefficient != 0);
        Dim { terms: (!terms.is_empty()).then(|| Terms::new(terms.into_iter().collect()).into()), constant }
    }

    fn plus(&self, other: &Dim) -> Dim {
        let constant = self.constant.wrapping_add(other.constant);
        match (&self.terms, &other.terms) {
            (terms, None) | (None, terms) => Dim { terms: terms.clone(), constant },
            _ => Dim::from_terms([self.terms(), other.terms()].concat(), constant),
        }
    }

    fn minus(&self, other: &Dim) -> Dim {
        self.plus(&other.times(&Dim::from(-1)))
    }

    fn times(&self, other: &Dim) -> Dim {
        if *self == 1 || *other == 1 {
            return if *self == 1 { other } else { self }.clone();
        }
        if let (Some(a), Some(b)) = (self.as_i64(), other.as_i64()) {
            return a.wrapping_mul(b).into();
        }
        let scaled = |term: &Term, by: i64| Term { coefficient: term.coefficient.wrapping_mul(by), ..term.clone() };
        let mut terms = Vec::new();
        for (varying, constant) in [(self, other.constant), (other, self.constant)] {
            if constant != 0 {
                terms.extend(varying.terms().iter().map(|term| scaled(term, constant)));
            }
        }
        terms.extend(self.terms().iter().cartesian_product(other.terms()).map(|(a, b)| Term {
            factors: a.factors.iter().merge(&b.factors).cloned().collect(),
            coefficient: a.coefficient.wrapping_mul(b.coefficient),
        }));
        Dim::from_terms(terms, self.constant.wrapping_mul(other.constant))
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $implementation:ident),*) => {$(
        impl<D: Into<Dim>> $operator<D> for Dim {
            type Output = Dim;

            fn $method(self, other: D) -> Dim {
                self.$implementation(&other.into())
            }
        }

        impl<D: Into<Dim>> $operator<D> for &Dim {
            type Output = Dim;

            fn $method(self, other: D) -> Dim {
                self.$implementation(&other.into())
            }
        }
    )*};
}

operators!(Add add plus, Sub sub minus, Mul mul times);

impl Neg for Dim {
    type Output = Dim;

    fn neg(self) -> Dim {
        self * -1
    }
}

impl<D: Into<Dim>> Sum<D> for Dim {
    fn sum<I: Iterator<Item = D>>(dims: I) -> Dim {
        let (mut symbolic, mut constant) = (SmallVec::<[Dim; 4]>::new(), 0i64);
        for dim in dims.map(Into::into) {
            constant = constant.wrapping_add(dim.constant);
            symbolic.extend(dim.terms.is_some().then_some(dim));
        }
        match &mut symbolic[..] {
            [only] => Dim { terms: only.terms.take(), constant },
            several => Dim::from_terms(several.iter().flat_map(Dim::terms).cloned().collect(), constant),
        }
    }
}

impl<D: Into<Dim>> Product<D> for Dim {
    fn product<I: Iterator<Item = D>>(dims: I) -> Dim {
        dims.fold(Dim::ONE, Mul::mul)
    }
}
