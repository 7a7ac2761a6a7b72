//! The terms of a dim, with the answers that would otherwise take a walk through all its atoms.

use std::cmp::Ordering;
use std::hash::{BuildHasher, Hash, Hasher};

use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::{Atom, Term};

#[derive(PartialEq, Eq)]
pub(super) struct Terms {
    /// Of the list. It comes first, so that unequal terms differ at once.
    hash: u64,
    pub list: SmallVec<[Term; 1]>,
    pub atom_count: usize,
    pub has_vars: bool,
}

impl Terms {
    pub fn new(list: SmallVec<[Term; 1]>) -> Terms {
        let (mut atom_count, mut has_vars) = (0usize, false);
        for atom in list.iter().flat_map(|term| &term.factors) {
            atom_count = atom_count.saturating_add(1);
            has_vars |= matches!(atom, Atom::Var(_));
            for operand in atom.operands() {
                atom_count = atom_count.saturating_add(operand.atom_count());
                has_vars |= operand.has_vars();
            }
        }
        Terms { hash: FxBuildHasher.hash_one(&list), list, atom_count, has_vars }
    }
}

impl Hash for Terms {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl Ord for Terms {
    fn cmp(&self, other: &Terms) -> Ordering {
        if std::ptr::eq(self, other) { Ordering::Equal } else { self.list.cmp(&other.list) }
    }
}

impl PartialOrd for Terms {
    fn partial_cmp(&self, other: &Terms) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
