//! Formulas that run as one unit.

use std::sync::Arc;

use indexmap::IndexSet;
use itertools::Itertools;
use kiln_tensor::Symbol;
use rustc_hash::FxBuildHasher;

use crate::{Array, Expr, Formula};

/// A sequence of formulas, of which only the last is stored whole.
///
/// All stages share their first [`rows`](Kernel::rows) axes, and read earlier stages only in their own row. So a
/// schedule may take a few rows through every stage while they are in cache.
///
/// An array's id is a slot: the operands come first, then the stages. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    operands: usize,
    rows: usize,
    stages: Arc<[Formula]>,
}

impl Kernel {
    /// A kernel from formulas over slots, if there is at least one.
    pub fn new(operands: usize, rows: usize, stages: Vec<Formula>) -> Option<Kernel> {
        (!stages.is_empty()).then(|| Kernel { operands, rows, stages: stages.into() })
    }

    /// A kernel from formulas over arrays with any ids, and the id of each of its operands. Each of the `earlier`
    /// stages defines the array whose id it is paired with.
    pub fn gather(rows: usize, earlier: &[(usize, Formula)], result: &Formula) -> (Kernel, Vec<usize>) {
        let (local, stages) =
            (earlier.iter().map(|(id, _)| *id), earlier.iter().map(|(_, stage)| stage).chain([result]));
        let mut slots = IndexSet::<usize, FxBuildHasher>::default();
        let operand = |part: &Expr| Some(part.as_load()?.0.id()).filter(|id| !local.clone().contains(id));
        stages.clone().for_each(|stage| stage.body().for_each(|part| slots.extend(operand(part))));
        let operands: Vec<usize> = slots.iter().copied().collect();
        slots.extend(local);
        let slot = |id| slots.get_index_of(&id).expect("every array has a slot");
        let is_in_place = slots.iter().copied().eq(0..slots.len());
        let stages =
            stages.map(|stage| if is_in_place { stage.clone() } else { stage.renumber_arrays(slot) }).collect();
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
