//! What an expression holds, with the answers that would otherwise take a walk through all its parts.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use kiln_tensor::{DType, Dim};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::{Expr, Kind};

/// Enough parts for any formula but the largest.
const ROOM: u8 = 200;

pub(super) struct Shared {
    /// Of the type and the form.
    hash: u64,
    pub dtype: DType,
    pub kind: Kind,
    reduces: bool,
    binds_vars: bool,
    largest_index: usize,
    /// The number of its parts with their repeats, up to [`ROOM`].
    room: u8,
}

impl Shared {
    pub fn new(dtype: DType, kind: Kind) -> Shared {
        let reduces = matches!(kind, Kind::Reduce { .. }) || kind.children().any(Expr::reduces);
        let binds_vars = !kind.own_vars().is_empty() || kind.children().any(Expr::binds_vars);
        let own_indices = kind.own_dims().filter(|dim| dim.has_vars()).map(Dim::atom_count).sum();
        let largest_index = kind.children().map(Expr::largest_index).fold(own_indices, usize::max);
        let room = kind.children().map(|child| child.0.room).fold(1, u8::saturating_add).min(ROOM);
        Shared { hash: FxBuildHasher.hash_one((dtype, &kind)), dtype, kind, reduces, binds_vars, largest_index, room }
    }
}

impl Hash for Expr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl PartialEq for Expr {
    fn eq(&self, other: &Expr) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.hash == other.0.hash && are_equal(self, other, &mut Default::default())
    }
}

impl Eq for Expr {}

/// `compared` holds the pairs that could be met again, without which the time could be exponential.
fn are_equal(a: &Expr, b: &Expr, compared: &mut FxHashSet<[*const Shared; 2]>) -> bool {
    let is_same_form = || match (a.kind(), b.kind()) {
        (Kind::Map { op, args }, Kind::Map { op: other, args: others }) => op == other && args.len() == others.len(),
        (Kind::Guard { bounds, .. }, Kind::Guard { bounds: others, .. }) => bounds == others,
        (Kind::Reduce { op, vars, .. }, Kind::Reduce { op: other, vars: others, .. }) => op == other && vars == others,
        (Kind::Lookup { var, .. }, Kind::Lookup { var: other, .. }) => var == other,
        (ours, theirs) => ours == theirs,
    };
    Arc::ptr_eq(&a.0, &b.0)
        || a.may_recur() && !compared.insert([Arc::as_ptr(&a.0), Arc::as_ptr(&b.0)])
        || a.dtype() == b.dtype()
            && is_same_form()
            && a.kind().children().zip(b.kind().children()).all(|(a, b)| are_equal(a, b, compared))
}

impl Expr {
    /// Whether a walk could reach it along several paths, and would then have to repeat more than one step.
    pub(super) fn may_recur(&self) -> bool {
        self.0.room > 1 && Arc::strong_count(&self.0) > 1
    }

    /// The capacity with which a table of its parts seldom grows.
    pub(super) fn room(&self) -> usize {
        self.0.room.into()
    }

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
