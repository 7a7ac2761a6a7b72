//! What an expression holds, with the answers that would otherwise take a walk through all its parts.

use std::hash::{BuildHasher, Hash, Hasher};

use kiln_tensor::{DType, Dim};
use rustc_hash::FxBuildHasher;

use super::{Expr, Kind};

#[derive(PartialEq, Eq)]
pub(super) struct Interned {
    /// Of the type and the form. It comes first, so that unequal expressions differ at once.
    hash: u64,
    pub dtype: DType,
    pub kind: Kind,
    reduces: bool,
    binds_vars: bool,
    largest_index: usize,
}

impl Interned {
    pub fn new(dtype: DType, kind: Kind) -> Interned {
        let reduces = matches!(kind, Kind::Reduce { .. }) || kind.children().any(Expr::reduces);
        let binds_vars = !kind.own_vars().is_empty() || kind.children().any(Expr::binds_vars);
        let own_indices = kind.own_dims().into_iter().filter(|dim| dim.has_vars()).map(Dim::atom_count).sum();
        let largest_index = kind.children().map(Expr::largest_index).fold(own_indices, usize::max);
        Interned { hash: FxBuildHasher.hash_one((dtype, &kind)), dtype, kind, reduces, binds_vars, largest_index }
    }
}

impl Hash for Interned {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl Expr {
    /// Whether any part is a reduction.
    pub fn reduces(&self) -> bool {
        self.0.reduces
    }

    /// Whether any part is a reduction or a lookup.
    pub fn binds_vars(&self) -> bool {
        self.0.binds_vars
    }

    /// The most atoms in the indices and bounds of any one part.
    pub fn largest_index(&self) -> usize {
        self.0.largest_index
    }
}
