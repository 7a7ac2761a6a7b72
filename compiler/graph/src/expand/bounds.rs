//! What operators require of sizes, and what follows from it.

use std::fmt::Display;

use kiln_tensor::{Atom, Dim, repr};
use rustc_hash::FxHashMap;

use super::{Builder, Result, ensure, invalid};
use crate::{Array, Fact, Relation};

/// What follows from the facts so far.
#[derive(Default)]
pub(super) struct Bounds {
    /// The least value of each polynomial without a constant term.
    least: FxHashMap<Dim, i64>,
    /// Each change, with the bound that it replaced.
    history: Vec<(Dim, Option<i64>)>,
}

impl Bounds {
    /// The number of changes so far.
    pub(super) fn mark(&self) -> usize {
        self.history.len()
    }

    /// Takes back the changes since a mark.
    pub(super) fn restore(&mut self, mark: usize) {
        for (terms, earlier) in self.history.drain(mark..).rev() {
            match earlier {
                Some(least) => self.least.insert(terms, least),
                None => self.least.remove(&terms),
            };
        }
    }

    fn learn(&mut self, lesser: &Dim, greater: &Dim) {
        if let Some((terms, needed)) = Bounds::normalise(lesser, greater) {
            let least = self.least.get(&terms).map_or(needed, |&least| least.max(needed));
            self.history.push((terms.clone(), self.least.insert(terms, least)));
        }
    }

    fn implies(&self, lesser: &Dim, greater: &Dim) -> bool {
        Bounds::normalise(lesser, greater)
            .is_some_and(|(terms, needed)| self.least.get(&terms).is_some_and(|&least| least >= needed))
    }

    /// `lesser <= greater` as `terms >= constant`.
    fn normalise(lesser: &Dim, greater: &Dim) -> Option<(Dim, i64)> {
        let difference = greater - lesser;
        let needed = lesser.constant_term().checked_sub(greater.constant_term())?;
        Some((&difference - difference.constant_term(), needed))
    }
}

/// The one of two equal sizes that is cheaper to compute and to reason about.
pub(super) fn simpler<'d>(a: &'d Dim, b: &'d Dim) -> &'d Dim {
    if b.atom_count() < a.atom_count() { b } else { a }
}

/// Whether a dim depends on a run-time integer of either sign.
pub(super) fn is_signed(dim: &Dim) -> bool {
    dim.any(&mut |atom| matches!(atom, Atom::Symbol(symbol) if symbol.signed))
}

/// Says in words that a fact does not hold.
fn negation(Fact { left, relation, right, .. }: &Fact) -> String {
    match relation {
        Relation::Equal => format!("{left} is not {right}"),
        Relation::AtMost => format!("{right} is less than {left}"),
        Relation::BroadcastsTo => format!("{left} is neither 1 nor {right}"),
    }
}

impl Builder<'_> {
    /// Whether `lesser <= greater` in every valid run. `false` means "not proved".
    pub fn proves_at_most(&self, lesser: &Dim, greater: &Dim) -> bool {
        lesser.at_most(greater) || self.bounds.implies(lesser, greater)
    }

    /// Whether two dims are equal in every valid run. `false` means "not proved".
    pub fn proves_equal(&self, a: &Dim, b: &Dim) -> bool {
        a == b || self.proves_at_most(a, b) && self.proves_at_most(b, a)
    }

    /// Requires a relation: now if it can be decided, and otherwise of each run. `problem` says what its failure means.
    pub fn require(&mut self, left: Dim, relation: Relation, right: Dim, problem: impl Display) -> Result<()> {
        let proved = match relation {
            Relation::AtMost => self.proves_at_most(&left, &right),
            Relation::Equal | Relation::BroadcastsTo => self.proves_equal(&left, &right),
        };
        if proved {
            return Ok(());
        }
        let message = self.origins.first().map_or_else(|| problem.to_string(), |origin| format!("{origin}: {problem}"));
        let fact = Fact { left, relation, right, message: message.into() };
        if let Some(holds) = fact.decide() {
            return if holds { Ok(()) } else { Err(invalid!("{problem}: {}", negation(&fact))) };
        }
        match relation {
            Relation::AtMost => self.bounds.learn(&fact.left, &fact.right),
            Relation::Equal => {
                self.bounds.learn(&fact.left, &fact.right);
                self.bounds.learn(&fact.right, &fact.left);
            }
            Relation::BroadcastsTo if !self.symbols.broadcasts.insert((fact.left.clone(), fact.right.clone())) => {
                return Ok(());
            }
            Relation::BroadcastsTo => {}
        }
        self.graph.facts.insert(fact);
        Ok(())
    }

    /// Requires `lesser <= greater`.
    pub fn require_at_most(
        &mut self,
        lesser: impl Into<Dim>,
        greater: impl Into<Dim>,
        problem: impl Display,
    ) -> Result<()> {
        self.require(lesser.into(), Relation::AtMost, greater.into(), problem)
    }

    /// Requires two sizes to be equal, and gives the simpler.
    pub fn require_equal(&mut self, a: impl Into<Dim>, b: impl Into<Dim>, problem: impl Display) -> Result<Dim> {
        let (a, b) = (a.into(), b.into());
        let size = simpler(&a, &b).clone();
        self.require(a, Relation::Equal, b, problem).map(|()| size)
    }

    /// Requires a size to be a multiple of a positive divisor, and gives the quotient.
    pub fn exact_quotient(&mut self, size: &Dim, divisor: impl Into<Dim>, problem: &str) -> Result<Dim> {
        let divisor = divisor.into();
        let quotient = size.div_floor(&divisor);
        self.require_equal(size, &quotient * divisor, problem).map(|_| quotient)
    }

    /// Requires the operand called `what` to have this shape.
    pub fn require_shape(&mut self, array: &Array, shape: &[Dim], what: &str) -> Result<()> {
        if **array.shape() == *shape {
            return Ok(());
        }
        let problem = format!("the shape of {what} must be {}, but is {}", repr(shape), array.shape());
        ensure!(array.rank() == shape.len(), "{problem}");
        array
            .shape()
            .iter()
            .zip(shape)
            .try_for_each(|(found, size)| self.require_equal(found, size, &problem).map(drop))
    }
}
