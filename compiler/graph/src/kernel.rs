//! Formulas that run as one unit.

use indexmap::IndexSet;
use itertools::Itertools;
use kiln_tensor::Symbol;
use rustc_hash::FxBuildHasher;

use crate::{Array, Formula, Value};

/// A sequence of formulas, of which only the last is stored whole.
///
/// All stages share their first [`rows`](Kernel::rows) axes, and read earlier stages only in their own row. So a
/// schedule may take a few rows through every stage while they are in cache.
///
/// An array's id is a slot: the operands come first, then the stages.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    operands: usize,
    rows: usize,
    stages: Vec<Formula>,
}

impl Kernel {
    /// A kernel from formulas over slots, if there is at least one.
    pub fn new(operands: usize, rows: usize, stages: Vec<Formula>) -> Option<Kernel> {
        (!stages.is_empty()).then_some(Kernel { operands, rows, stages })
    }

    /// A kernel from formulas over the values of a graph, and the values that are its operands.
    pub(crate) fn over_values(rows: usize, stages: Vec<(Value, Formula)>, result: Formula) -> (Kernel, Vec<Value>) {
        let (local, mut stages): (Vec<Value>, Vec<Formula>) = stages.into_iter().unzip();
        stages.push(result);
        let read = stages.iter().flat_map(Formula::arrays).map(|array| array.value());
        let mut slots: IndexSet<Value, FxBuildHasher> = read.filter(|value| !local.contains(value)).collect();
        let operands: Vec<Value> = slots.iter().copied().collect();
        slots.extend(local);
        let slot = |id| slots.get_index_of(&Value(id)).expect("every array has a slot");
        let stages = stages.iter().map(|stage| stage.renumber_arrays(slot)).collect();
        (Kernel { operands: operands.len(), rows, stages }, operands)
    }

    /// The number of operands, which is also the slot of the first stage.
    pub fn operands(&self) -> usize {
        self.operands
    }

    /// The number of leading axes that the stages share.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The stages, in order.
    pub fn stages(&self) -> &[Formula] {
        &self.stages
    }

    /// The last stage.
    pub fn result(&self) -> &Formula {
        &self.stages[self.stages.len() - 1]
    }

    /// The array that a stage defines.
    pub fn stage_array(&self, stage: usize) -> Array {
        Array::new(self.operands + stage, self.stages[stage].ty())
    }

    /// The distinct symbols it mentions, in order of appearance.
    pub fn symbols(&self) -> Vec<Symbol> {
        self.stages.iter().flat_map(Formula::symbols).unique().collect()
    }
}
