//! What to do at a branch whose results differ in rank, when ranks are static.
//!
//! Each such branch is a choice. An expansion that fails its shape checks is tried again with other choices.

use itertools::Itertools;
use kiln_tensor::{Dim, TensorType};
use rustc_hash::FxHashMap;

use super::{Builder, OpError, Result, ensure};
use crate::{Type, Value};

/// How often one graph is expanded in search of choices that let it check.
const MAX_ATTEMPTS: usize = 64;
const DEPENDS_ON_BRANCH: &str = "a rank depends on which branch of an If is taken";

/// A way to deal with branches that differ in rank, in order of preference.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Choice {
    /// Keep both, where the results have one element. It holds only if no later node can tell their ranks apart.
    Both,
    Then,
    Else,
}

/// The choices of the current attempt.
#[derive(Default)]
pub(super) struct Choices {
    made: Vec<Choice>,
    used: usize,
}

impl Choices {
    /// The choice for the next branch; `first` if it is new.
    pub(super) fn next(&mut self, first: Choice) -> Choice {
        if self.used == self.made.len() {
            self.made.push(first);
        }
        self.used += 1;
        self.made[self.used - 1]
    }

    /// Changes the latest choice that has an alternative left, if there is one.
    fn revise(&mut self) -> bool {
        let Some(latest) = self.made[..self.used].iter().rposition(|&made| made != Choice::Else) else { return false };
        self.made.truncate(latest + 1);
        self.made[latest] = if self.made[latest] == Choice::Both { Choice::Then } else { Choice::Else };
        self.used = 0;
        true
    }
}

/// For each tensor of one element whose rank depends on a branch, its lower rank. Its type has the higher.
pub(super) type LowerRanks = FxHashMap<Value, usize>;

/// Whether two tensors differ at most in how many axes hold their one element.
pub(super) fn are_single(a: &TensorType, b: &TensorType) -> bool {
    a.dtype == b.dtype && a.shape.count() == 1 && b.shape.count() == 1
}

impl Builder<'_> {
    /// Expands something. If that fails its shape checks, tries other choices.
    pub(super) fn search<T, E>(
        &mut self,
        attempt: impl Fn(&mut Self) -> Result<T, E>,
        is_misfit: fn(&E) -> bool,
    ) -> Result<T, E> {
        let (outer, mark) = (std::mem::take(&mut self.choices), self.mark());
        let mut result = attempt(self);
        for _ in 1..MAX_ATTEMPTS {
            if !(result.as_ref().is_err_and(is_misfit) && self.choices.revise()) {
                break;
            }
            self.undo(&mark);
            result = attempt(self);
        }
        self.choices = outer;
        result
    }

    /// Expands a node. If an operand's rank depends on a branch, its results must be the same for either rank, or
    /// again differ only in the rank of one element.
    pub(super) fn for_either_rank(
        &mut self,
        operands: Vec<Option<Value>>,
        expand: impl Fn(&mut Self, Vec<Option<Value>>) -> Result<Vec<Option<Value>>>,
    ) -> Result<Vec<Option<Value>>> {
        if !operands.iter().flatten().any(|operand| self.lower_ranks.contains_key(operand)) {
            return expand(self, operands);
        }
        let mark = self.mark();
        let trial = |b: &mut Self| {
            let lowered = operands.iter().map(|operand| operand.map(|value| b.at_lower_rank(value)).transpose());
            let lowered = lowered.try_collect()?;
            Ok(expand(b, lowered)?.into_iter().flatten().map(|result| b.graph[result].ty.clone()).collect_vec())
        };
        let lower = self.search(trial, OpError::is_misfit)?;
        self.undo(&mark);
        let results = expand(self, operands)?;
        for (&result, lower) in results.iter().flatten().zip(lower) {
            match (&self.graph[result].ty, &lower) {
                (Type::Tensor(higher), Type::Tensor(lower)) if higher == lower => {}
                (Type::Tensor(higher), Type::Tensor(lower)) if are_single(higher, lower) => {
                    self.lower_ranks.insert(result, lower.shape.len());
                }
                _ => return Err(OpError::Invalid(DEPENDS_ON_BRANCH.into())),
            }
        }
        Ok(results)
    }

    /// Checks that a value has one rank, whichever branches are taken.
    pub(super) fn require_fixed_rank(&self, value: Value) -> Result<()> {
        ensure!(!self.lower_ranks.contains_key(&value), "{DEPENDS_ON_BRANCH}");
        Ok(())
    }

    fn at_lower_rank(&mut self, value: Value) -> Result<Value> {
        let Some((array, &rank)) = self.graph.array(value).zip(self.lower_ranks.get(&value)) else { return Ok(value) };
        Ok(self.reshape(&array, vec![Dim::ONE; rank])?.value())
    }
}
