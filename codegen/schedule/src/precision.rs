//! Which arithmetic may stand in for the model's.

use std::collections::HashSet;

use kiln_graph::Origin;

/// How far results may depart from those of ordinary arithmetic. Each allows what those before it do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    /// Ordinary sums of products only.
    Exact,
    /// Any method that is as accurate as `float` arithmetic.
    #[default]
    F32,
    /// The factors of products may be rounded to 16 bits.
    Fast,
    /// The factors of products with weights may be rounded to 8 bits.
    Int8,
}

/// A precision for a graph, and the kernels that are not to be rounded all the same.
#[derive(Clone, Debug, Default)]
pub struct Precisions {
    /// That of every other kernel.
    pub general: Precision,
    /// Each by its [`origins`](kiln_graph::Node::origins).
    pub unrounded: HashSet<Vec<Origin>>,
}

impl Precisions {
    /// The precision of the kernel that is made from these source nodes.
    pub fn of(&self, origins: &[Origin]) -> Precision {
        if self.unrounded.contains(origins) { self.general.min(Precision::F32) } else { self.general }
    }
}

impl From<Precision> for Precisions {
    fn from(general: Precision) -> Precisions {
        Precisions { general, unrounded: HashSet::new() }
    }
}
