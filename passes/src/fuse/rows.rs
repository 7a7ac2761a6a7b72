//! When formulas may be stages of one kernel.

use std::iter;

use kiln_graph::formula::Contraction;
use kiln_graph::{Formula, Graph, Node, Value};
use kiln_tensor::Dim;

use super::obstacle::Obstacle;

/// The most stages in a kernel.
const MOST_STAGES: usize = 16;
/// The most parts in a result that takes stages. Each candidate costs a walk through them, and a concatenation may have
/// as many candidates as parts.
const LARGEST_RESULT: usize = 1024;
/// The most bytes that one row may take in all stages, so that several rows fit in the second-level cache.
const WIDEST_ROW: i64 = 96 << 10;

/// A kernel that grows from its result towards its operands.
pub struct Group<'g> {
    graph: &'g Graph,
    result: Formula,
    result_parts: usize,
    /// The latest first.
    stages: Vec<(Value, Formula)>,
    rows: usize,
}

impl<'g> Group<'g> {
    pub fn new(graph: &'g Graph, result: Formula) -> Group<'g> {
        let result_parts = result.body().count_parts(usize::MAX);
        Group { graph, rows: result.shape().len(), result, result_parts, stages: Vec::new() }
    }

    /// Adds the formula of a value that only this group reads, if it can run row by row with the others.
    pub fn admit(&mut self, value: Value, stage: &Formula) -> Result<(), Obstacle> {
        Obstacle::TooManyStages(MOST_STAGES).unless(self.stages.len() + 1 < MOST_STAGES)?;
        Obstacle::TooLarge(LARGEST_RESULT).unless(self.result_parts <= LARGEST_RESULT)?;
        Obstacle::ReaderIsView.unless(self.result.as_view().is_none())?;
        let rows = self.formulas().map(|reader| shared_rows(reader, value, stage)).fold(self.rows, usize::min);
        Obstacle::NoRows.unless(self.result.shape()[..rows].iter().any(|size| *size != 1))?;
        Obstacle::Weights.unless(self.suits_weights(stage))?;
        self.formulas().chain([stage]).try_for_each(|formula| check_rows(formula, rows, value))?;
        let earlier = self.stages.iter().map(|(_, formula)| formula).chain([stage]);
        let row_bytes = |formula: &Formula| formula.shape()[rows..].iter().product::<Dim>() * formula.dtype().size();
        Obstacle::WideRows(WIDEST_ROW).unless(earlier.map(row_bytes).sum::<Dim>().estimate() <= WIDEST_ROW)?;
        self.stages.push((value, stage.clone()));
        self.rows = rows;
        Ok(())
    }

    pub fn into_node(mut self) -> Node {
        self.stages.reverse();
        Node::fused(if self.stages.is_empty() { 0 } else { self.rows }, self.stages, self.result)
    }

    fn formulas(&self) -> impl Iterator<Item = &Formula> {
        iter::once(&self.result).chain(self.stages.iter().map(|(_, formula)| formula))
    }

    /// A product with weights must be the last stage and the only product, so that threads can divide the weights.
    fn suits_weights(&self, stage: &Formula) -> bool {
        let has_weights =
            |formula: &Formula| Contraction::of(formula).is_some_and(|product| product.has_weights(self.graph));
        Contraction::of(stage).is_none() || !has_weights(stage) && !has_weights(&self.result)
    }
}

/// The number of leading axes along which `reader` reads `value` only in its own row.
fn shared_rows(reader: &Formula, value: Value, stage: &Formula) -> usize {
    let own = reader.index();
    let shared = |index: &[Dim]| {
        let agrees = |&axis: &usize| index[axis] == own[axis] && stage.shape()[axis] == reader.shape()[axis];
        (0..index.len().min(own.len())).take_while(agrees).count()
    };
    let loads = reader.body().loads().into_iter().filter(|(array, _)| array.value() == value);
    loads.map(|(_, index)| shared(&index)).min().unwrap_or(usize::MAX)
}

/// Checks that a formula loses nothing by taking its first `rows` axes one index at a time.
fn check_rows(formula: &Formula, rows: usize, newcomer: Value) -> Result<(), Obstacle> {
    match Contraction::of(formula) {
        Some(product) => {
            Obstacle::RightFactor.unless(product.right.loads().iter().all(|(array, _)| array.value() != newcomer))?;
            Obstacle::SplitsProduct.unless(product.splits_at(rows))
        }
        // Neighbouring windows share loads, which takes loops of their own.
        None => Obstacle::Window.unless(!formula.body().loads().iter().any(|(_, index)| formula.is_window(index))),
    }
}
