//! When formulas may be stages of one kernel.

use std::collections::BTreeMap;
use std::iter;
use std::rc::Rc;

use kiln_graph::{Formula, Graph, Kernel, Node, Op, Value};
use kiln_tensor::Dim;

use super::obstacle::Obstacle;
use super::traits::{LARGEST_RESULT, Traits};
use crate::applied::{Applied, Memo, Numbering};

/// The most stages in a kernel.
const MOST_STAGES: usize = 16;
/// The most bytes that one row may take in all stages, so that several rows fit in the second-level cache.
const WIDEST_ROW: i64 = 96 << 10;

/// Each kernel with the numbers of its operands, by its rows, its earlier stages and its result.
pub type Kernels = Memo<(usize, Vec<(usize, Applied<usize>)>, Applied<usize>), (Kernel, Vec<usize>)>;

/// A formula that is, or may become, a stage.
pub struct Stage {
    pub applied: Applied,
    pub traits: Rc<Traits>,
}

impl Stage {
    fn formula(&self) -> &Formula {
        &self.applied.formula
    }

    /// What its right factor reads, if it is a product.
    fn right_factor(&self) -> Option<impl Iterator<Item = Value>> {
        let (_, slots) = self.traits.product.as_deref()?;
        Some(slots.iter().map(|&slot| self.applied.operands[slot]))
    }

    /// Checks that it loses nothing by taking its first `rows` axes one index at a time.
    fn check_rows(&self, rows: usize, newcomer: Value) -> Result<(), Obstacle> {
        match self.traits.product.as_deref().zip(self.right_factor()) {
            Some(((product, _), mut right)) => {
                Obstacle::RightFactor.unless(right.all(|value| value != newcomer))?;
                Obstacle::SplitsProduct.unless(product.splits_at(rows))
            }
            // Neighbouring windows share loads, which takes loops of their own.
            None => Obstacle::Window.unless(!self.traits.has_window),
        }
    }
}

/// A value that a group reads, and the number of leading axes along which it reads it only in its own row.
pub type Candidate = (Value, usize);

/// A kernel that grows from its result towards its operands.
pub struct Group<'g> {
    graph: &'g Graph,
    result: Stage,
    /// The latest first.
    stages: Vec<(Value, Stage)>,
    rows: usize,
    candidates: BTreeMap<Value, usize>,
}

impl<'g> Group<'g> {
    pub fn new(graph: &'g Graph, result: Stage) -> Group<'g> {
        let mut candidates = BTreeMap::new();
        add_candidates(&mut candidates, &result);
        Group { graph, rows: result.formula().shape().len(), result, stages: Vec::new(), candidates }
    }

    /// The latest value that it reads and has not yet considered.
    pub fn next_candidate(&mut self) -> Option<Candidate> {
        self.candidates.pop_last()
    }

    /// Adds the formula of a value that only this group reads, if it can run row by row with the others.
    pub fn admit(&mut self, (value, rows): Candidate, stage: impl FnOnce() -> Stage) -> Result<(), Obstacle> {
        Obstacle::TooManyStages(MOST_STAGES).unless(self.stages.len() + 1 < MOST_STAGES)?;
        Obstacle::TooLarge(LARGEST_RESULT).unless(!self.result.traits.is_large)?;
        Obstacle::ReaderIsView.unless(self.result.formula().as_view().is_none())?;
        let rows = rows.min(self.rows);
        Obstacle::NoRows.unless(self.result.formula().shape()[..rows].iter().any(|size| *size != 1))?;
        let stage = stage();
        Obstacle::Weights.unless(self.suits_weights(&stage))?;
        let earlier = self.stages.iter().map(|(_, stage)| stage).chain([&stage]);
        iter::once(&self.result).chain(earlier.clone()).try_for_each(|stage| stage.check_rows(rows, value))?;
        let row_bytes = |formula: &Formula| formula.shape()[rows..].iter().product::<Dim>() * formula.dtype().size();
        let row_bytes: Dim = earlier.map(Stage::formula).map(row_bytes).sum();
        Obstacle::WideRows(WIDEST_ROW).unless(row_bytes.estimate() <= WIDEST_ROW)?;
        add_candidates(&mut self.candidates, &stage);
        self.stages.push((value, stage));
        self.rows = rows;
        Ok(())
    }

    pub fn into_node(self, kernels: &mut Kernels) -> Node {
        let mut numbering = Numbering::default();
        let result = numbering.number_all(&self.result.applied);
        let numbered =
            |(value, stage): &(Value, Stage)| (numbering.number(*value), numbering.number_all(&stage.applied));
        let earlier = self.stages.iter().rev().map(numbered).collect();
        let rows = if self.stages.is_empty() { 0 } else { self.rows };
        let (kernel, operands) = kernels.get((rows, earlier, result), |(rows, earlier, result)| {
            let earlier: Vec<_> = earlier.iter().map(|(number, stage)| (*number, stage.over_numbers())).collect();
            Kernel::gather(*rows, &earlier, &result.over_numbers())
        });
        Node::new(Op::Kernel(kernel.clone()), operands.iter().map(|&number| numbering.value(number)))
    }

    /// A product with weights must be the last stage and the only product, so that threads can divide the weights.
    fn suits_weights(&self, stage: &Stage) -> bool {
        let has_weights = |stage: &Stage| {
            stage.right_factor().is_some_and(|mut right| right.all(|value| self.graph.constant(value).is_some()))
        };
        stage.traits.product.is_none() || !has_weights(stage) && !has_weights(&self.result)
    }
}

fn add_candidates(candidates: &mut BTreeMap<Value, usize>, reader: &Stage) {
    for &(slot, rows) in &reader.traits.loads {
        candidates.entry(reader.applied.operands[slot]).and_modify(|least| *least = rows.min(*least)).or_insert(rows);
    }
}
