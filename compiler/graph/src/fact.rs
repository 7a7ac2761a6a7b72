//! Conditions on symbolic dims that every valid run meets.

use std::fmt;
use std::sync::Arc;

use kiln_tensor::{Dim, Symbol};

/// How the two sides of a [`Fact`] relate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Relation {
    /// `left == right`
    Equal,
    /// `left <= right`
    AtMost,
    /// `left == right || left == 1`
    BroadcastsTo,
}

/// A condition that the compiler assumes and the host program checks, as soon as its symbols are bound.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fact {
    /// One side.
    pub left: Dim,
    /// How the sides relate.
    pub relation: Relation,
    /// The other side.
    pub right: Dim,
    /// What to tell the caller if it does not hold, naming the node that needs it.
    pub message: Arc<str>,
}

impl Fact {
    /// Whether it holds, if that can be decided now.
    pub fn decide(&self) -> Option<bool> {
        let at_most = |a: &Dim, b: &Dim| a.at_most(b).then_some(true).or_else(|| a.at_least(b + 1).then_some(false));
        let equal = |a: &Dim, b: &Dim| match (at_most(a, b), at_most(b, a)) {
            (Some(false), _) | (_, Some(false)) => Some(false),
            (below, above) => below.and(above),
        };
        match self.relation {
            Relation::Equal => equal(&self.left, &self.right),
            Relation::AtMost => at_most(&self.left, &self.right),
            Relation::BroadcastsTo => match (equal(&self.left, &self.right), equal(&self.left, &Dim::ONE)) {
                (Some(true), _) | (_, Some(true)) => Some(true),
                (same, one) => same.and(one),
            },
        }
    }

    /// The symbols it mentions, with repeats.
    pub fn symbols(&self) -> Vec<Symbol> {
        [self.left.symbols(), self.right.symbols()].concat()
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let relation = match self.relation {
            Relation::Equal => "==",
            Relation::AtMost => "<=",
            Relation::BroadcastsTo => "broadcasts to",
        };
        write!(f, "{} {relation} {}", self.left, self.right)
    }
}
