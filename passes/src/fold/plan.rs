//! Which core nodes are worth folding.

use std::cell::LazyCell;

use itertools::Itertools;
use kiln_graph::{Array, Expr, Formula, Graph, Node, NodeId, Op, Value};

/// A result of at most this many bytes is always folded.
const SMALL: usize = 16 << 10;
/// A result of more bytes is never computed.
const HUGE: usize = 2 << 30;

/// What folding does with a node.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    /// Leaves it.
    Keep,
    /// Replaces it by its results.
    Fold,
    /// Leaves it, but computes it for the sake of a user that is folded.
    Borrow,
}

/// The action for each node.
pub(super) fn actions(graph: &Graph) -> Vec<Action> {
    let weights = LazyCell::new(|| weights(graph));
    // For each node that depends on constants alone, the bytes that the model must hold to have its results.
    let mut held: Vec<Option<usize>> = Vec::with_capacity(graph.len());
    let mut actions = vec![Action::Keep; graph.len()];
    for (id, node) in graph.nodes() {
        let source_bytes: Option<usize> = graph.producers(id).map(|source| held[source.index()]).sum();
        held.push(match (&node.op, source_bytes.and_then(|held| Some((held, computed_bytes(graph, id)?)))) {
            (Op::Constant(tensor), _) => Some(tensor.bytes().len()),
            (_, Some((source_bytes, bytes))) => {
                let is_constant =
                    |value| graph.constant(value).is_some() || actions[graph.producer(value).index()] == Action::Fold;
                let free = reshaped(node).is_some_and(is_constant);
                let copies_weight = is_view(node) && source_bytes > SMALL;
                if bytes <= SMALL || free || (!copies_weight && (bytes <= source_bytes || weights[id.index()])) {
                    actions[id.index()] = Action::Fold;
                    Some(bytes)
                } else {
                    Some(bytes.min(source_bytes))
                }
            }
            _ => None,
        });
    }
    for (id, node) in graph.nodes().rev() {
        let wanted = || graph.users(id).any(|user| actions[user.index()] != Action::Keep);
        if actions[id.index()] == Action::Keep && !matches!(node.op, Op::Constant(_)) && wanted() {
            actions[id.index()] = Action::Borrow;
        }
    }
    actions
}

/// The size of the results of a node that can be computed from its operands alone.
fn computed_bytes(graph: &Graph, id: NodeId) -> Option<usize> {
    let closed = match &graph[id].op {
        Op::Kernel(kernel) => kernel.symbols().is_empty(),
        Op::Routine(routine) => routine.symbols().next().is_none(),
        _ => false,
    };
    let bytes: Option<usize> = graph.results(id).map(|value| graph[value].ty.as_tensor()?.bytes().as_usize()).sum();
    bytes.filter(|&bytes| closed && bytes <= HUGE)
}

/// Whether each node is a factor of a product or a convolution, perhaps through views.
fn weights(graph: &Graph) -> Vec<bool> {
    let mut weights = vec![false; graph.len()];
    for (id, node) in graph.nodes().rev() {
        let Op::Kernel(kernel) = &node.op else { continue };
        let operands = node.inputs().collect_vec();
        let read: Vec<Array> = if weights[id.index()] && is_view(node) {
            kernel.result().arrays()
        } else {
            let parts = kernel.stages().iter().map(Formula::body).filter(|body| body.reduces()).flat_map(Expr::parts);
            let sums = parts.filter(|part| part.as_sum_of_products().is_some());
            sums.flat_map(|sum| sum.loads()).map(|(array, _)| array).collect()
        };
        for &value in read.iter().filter_map(|array| operands.get(array.id())) {
            weights[graph.producer(value).index()] = true;
        }
    }
    weights
}

fn is_view(node: &Node) -> bool {
    matches!(&node.op, Op::Kernel(kernel) if matches!(kernel.stages(), [stage] if stage.as_view().is_some()))
}

/// The operand whose bytes are also the node's result.
pub(super) fn reshaped(node: &Node) -> Option<Value> {
    node.formula()?.as_reshape().map(Array::value)
}
