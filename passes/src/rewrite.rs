//! Rewrites the formulas of a graph one at a time, each distinct one once.

use std::cell::Cell;
use std::rc::Rc;

use kiln_graph::{Array, Formula, Graph, Kernel, Node, NodeId, Op, Rewriter, Value};
use kiln_tensor::Tensor;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::applied::Applied;
use crate::views::Views;

/// All that a rule may know of a formula's operands, and the formulas that it has added.
pub struct Draft<'g> {
    graph: &'g Graph,
    operands: &'g [Value],
    /// Their arrays are numbered on from the slots of the operands.
    added: Vec<Formula>,
    has_read_weights: Cell<bool>,
}

impl<'g> Draft<'g> {
    pub fn is_constant(&self, array: &Array) -> bool {
        self.operands.get(array.id()).is_some_and(|&value| self.graph.constant(value).is_some())
    }

    /// The elements of a constant. Once a rule has seen them, its answer holds for no other node.
    pub fn weights(&self, array: &Array) -> Option<&'g Tensor> {
        let tensor = self.graph.constant(*self.operands.get(array.id())?)?;
        self.has_read_weights.set(true);
        Some(tensor)
    }

    /// Adds a formula over the operands and the arrays that were added before.
    pub fn compute(&mut self, formula: Formula) -> Array {
        let array = Array::new(self.operands.len() + self.added.len(), formula.ty());
        self.added.push(formula);
        array
    }
}

/// Shows `rule` each formula, over slots and with its views read through. The rule gives the array that takes its
/// place, or `None` to leave it. `may_change` is a quick test that spares most formulas the rule.
pub fn rewrite_formulas(
    graph: &Graph,
    may_change: fn(&Formula) -> bool,
    rule: impl Fn(&mut Draft, &Formula) -> Option<Array>,
) -> Graph {
    let mut planner = Planner { may_change, rule, views: Views::default(), answers: FxHashMap::default() };
    // Up to the first change, the new graph numbers its values as the old one does.
    let Some(first) = graph.nodes().position(|(_, node)| planner.plan(graph, node).is_some()) else {
        return graph.clone();
    };
    let mut rewriter = Rewriter::new(graph);
    for (id, node) in graph.nodes() {
        let node = rewriter.translate(node.clone());
        match (id.index() >= first).then(|| planner.plan(&rewriter.new, &node)).flatten() {
            Some((replacement, operands)) => replacement.write(&mut rewriter, id, operands),
            None => rewriter.replace(id, node),
        }
    }
    rewriter.finish()
}

type Operands = SmallVec<[Value; 4]>;

/// Kernels that take the place of a formula. Its slots are numbered first, and then their results.
struct Replacement {
    kernels: Vec<(Kernel, Vec<usize>)>,
    result: usize,
}

impl Replacement {
    fn new(formulas: &[Formula], result: usize) -> Rc<Replacement> {
        Rc::new(Replacement {
            kernels: formulas.iter().map(|formula| Kernel::gather(0, &[], formula)).collect(),
            result,
        })
    }

    fn write(&self, rewriter: &mut Rewriter, id: NodeId, mut values: Operands) {
        for (kernel, operands) in &self.kernels {
            let node = Node::new(Op::Kernel(kernel.clone()), operands.iter().map(|&number| values[number]));
            values.push(rewriter.add_like(id, node, kernel.result().ty()));
        }
        rewriter.forward(id, [values[self.result]]);
    }
}

/// A formula, whether it has changed by reading through views, and which of its operands are constants.
type Question = (Formula, bool, SmallVec<[bool; 8]>);

struct Planner<R> {
    may_change: fn(&Formula) -> bool,
    rule: R,
    views: Views,
    answers: FxHashMap<Question, Option<Rc<Replacement>>>,
}

impl<R: Fn(&mut Draft, &Formula) -> Option<Array>> Planner<R> {
    /// What takes the place of a node, unless it stays.
    fn plan(&mut self, graph: &Graph, node: &Node) -> Option<(Rc<Replacement>, Operands)> {
        let Op::Kernel(kernel) = &node.op else { return None };
        let reads_view = node.inputs().any(|value| self.views.is_view(graph, value));
        let own = (reads_view || (self.may_change)(kernel.result())).then(|| Applied::of(node))??;
        let direct = reads_view.then(|| self.views.read_through(graph, &own)).filter(|direct| *direct != own);
        let (has_changed, Applied { formula, operands }) = (direct.is_some(), direct.unwrap_or(own));
        let constants = operands.iter().map(|&value| graph.constant(value).is_some()).collect();
        let question = (formula, has_changed, constants);
        if let Some(answer) = self.answers.get(&question) {
            return Some((answer.clone()?, operands));
        }
        let mut draft = Draft { graph, operands: &operands, added: Vec::new(), has_read_weights: false.into() };
        let result = (self.may_change)(&question.0).then(|| (self.rule)(&mut draft, &question.0)).flatten();
        let result = result.or_else(|| has_changed.then(|| draft.compute(question.0.clone())));
        let answer = result.map(|result| Replacement::new(&draft.added, result.id()));
        if !draft.has_read_weights.get() {
            self.answers.insert(question, answer.clone());
        }
        Some((answer?, operands))
    }
}
