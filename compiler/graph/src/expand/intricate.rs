//! Keeps the expressions of sizes short. Each node may double one, so a size that grows long gets a symbol of its own.

use kiln_tensor::{Dim, Shape};

use super::{Builder, Result};
use crate::limits::{Excess, MAX_ATOMS, MAX_TERMS};
use crate::{Expr, Value};

/// The most atoms in a size, and the most terms in a number of elements, that one node hands to the next.
const LONGEST: usize = 256;

/// No fewer than the terms in the product of some sizes.
fn term_count(shape: &[Dim]) -> usize {
    let terms = |size: &Dim| (size.terms().len() + usize::from(size.constant_term() != 0)).max(1);
    shape.iter().map(terms).fold(1, usize::saturating_mul)
}

/// Checks that arithmetic on a shape takes little time.
pub(super) fn check_intricacy(shape: &[Dim]) -> Result<(), Excess> {
    match shape {
        _ if term_count(shape) > MAX_TERMS => Err(Excess::Terms),
        _ if shape.iter().any(|size| size.atom_count() > MAX_ATOMS) => Err(Excess::Atoms),
        _ => Ok(()),
    }
}

impl Builder<'_> {
    /// The value, or else a view of it with run-time symbols in the place of its long sizes.
    pub(super) fn abbreviate(&mut self, value: Value) -> Result<Value> {
        let Some(array) = self.graph.array(value) else { return Ok(value) };
        let has_many_terms = term_count(array.shape()) > LONGEST;
        let is_long =
            |size: &Dim| size.atom_count() > LONGEST || has_many_terms && term_count(std::slice::from_ref(size)) > 1;
        if !array.shape().iter().any(is_long) {
            return Ok(value);
        }
        let short = |size: &Dim| if is_long(size) { self.bind(Expr::index(size), false) } else { Ok(size.clone()) };
        let shape: Shape = array.shape().iter().map(short).collect::<Result<_>>()?;
        Ok(self.compute(shape, |i| array.at(i))?.value())
    }
}
