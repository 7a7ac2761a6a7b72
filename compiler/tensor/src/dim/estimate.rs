//! Guesses at dims, for cost models.

use super::{Atom, Dim, Symbol};

/// The guess at a symbol about which nothing is known.
const TYPICAL_SIZE: i64 = 64;
/// The guess at what is left of a size that a model has subsampled.
const TYPICAL_QUOTIENT: i64 = 16;

impl Dim {
    /// The value with a typical size for each symbol.
    ///
    /// A symbol that is divided by much is taken to be large: a model that makes one frame of 320 samples is not run
    /// on 64 samples.
    pub fn estimate(&self) -> i64 {
        let size =
            |symbol: &Symbol| self.subsampling(symbol).saturating_mul(TYPICAL_QUOTIENT).clamp(TYPICAL_SIZE, Dim::LIMIT);
        let mut typical = |atom: &Atom| if let Atom::Symbol(symbol) = atom { Some(size(symbol).into()) } else { None };
        self.substitute(&mut typical).constant
    }

    /// The greatest constant by which `symbol` alone is divided, or 0 if it does not occur.
    fn subsampling(&self, symbol: &Symbol) -> i64 {
        let atoms = self.terms().iter().flat_map(|term| &term.factors);
        atoms.map(|atom| atom.subsampling(symbol)).max().unwrap_or(0)
    }
}

impl Atom {
    fn subsampling(&self, symbol: &Symbol) -> i64 {
        let inner = self.operands().into_iter().map(|dim| dim.subsampling(symbol)).max().unwrap_or(0);
        match self {
            Atom::Symbol(own) => (own == symbol).into(),
            Atom::Div(size, divisor)
                if let ([term], Some(divisor)) = (size.terms(), divisor.as_i64())
                    && term.factors.len() == 1 =>
            {
                inner.saturating_mul(divisor.checked_div(term.coefficient).unwrap_or(1).max(1))
            }
            _ => inner,
        }
    }
}
