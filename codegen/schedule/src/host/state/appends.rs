//! Finds the outputs that are their input with something added at the end of one axis.
//!
//! No operator is looked for. The output's formula is restricted to the indices that the input has, which settles its
//! guards, and what is left must be the input's own element.

use itertools::Itertools;
use kiln_graph::formula::{MapOp, ReduceOp};
use kiln_graph::{Array, Expr, Formula, Graph, Op};
use kiln_tensor::{Symbol, Var};

use super::pairs::Pair;
use super::sizes::are_equal;

/// How an output extends its input.
pub struct Append {
    pub axis: usize,
    /// The size of that axis in the input.
    pub length: Symbol,
    /// Where the data may have old entries replaced, a scalar over the graph's values: the position of the first of
    /// those, or else at least the length.
    pub first_replaced: Option<Formula>,
}

/// How the output of a pair extends its input, if it does.
pub fn find(graph: &Graph, pair: &Pair) -> Option<Append> {
    let (before, after) = (&pair.takes.shape, &pair.gives.shape);
    let axis = (0..before.len()).filter(|&axis| !are_equal(graph, &before[axis], &after[axis])).exactly_one().ok()?;
    let length = before[axis].as_symbol().filter(|_| after[axis].at_least(&before[axis]))?.clone();

    let node = &graph[graph.producer(pair.output)];
    let Op::Kernel(kernel) = &node.op else { return None };
    // The result cannot be cut along an axis that it shares with earlier stages.
    if kernel.stages().len() > 1 && axis < kernel.rows() {
        return None;
    }
    let (prefix, operands) = (Formula::new(before, |index| kernel.result().at(index)), node.inputs().collect_vec());
    let is_old = |element: &Expr| {
        let is_input = |array: &Array| operands.get(array.id()) == Some(&pair.input);
        element.as_load().is_some_and(|(array, index)| is_input(array) && index == prefix.index())
    };
    let reads_no_stage = |part: &Expr| part.loads().iter().all(|(array, _)| array.id() < operands.len());
    let first_replaced = match prefix.body().as_map(MapOp::Select) {
        None if is_old(prefix.body()) => None,
        Some([stays, old, _]) if is_old(old) && reads_no_stage(stays) => {
            Some(first_false(&prefix, stays, axis).renumber_arrays(|slot| operands[slot].index()))
        }
        _ => return None,
    };
    Some(Append { axis, length, first_replaced })
}

/// The least position along an axis of `formula` at which one of its parts is false anywhere.
fn first_false(formula: &Formula, condition: &Expr, axis: usize) -> Formula {
    let (axes, end) = (formula.axes(), Expr::index(&formula.shape()[axis]));
    let candidates = formula.map_body(|_| condition.select(end, Expr::index(axes[axis].index())));
    // One step is enough along an axis that makes no difference.
    let extent = |var: &Var| if candidates.body().depends_on(var) { var.extent.clone() } else { var.extent.minimum(1) };
    let extents = axes.iter().map(extent).collect_vec();
    Formula::new([], |_| Expr::reduce(ReduceOp::Min, &extents, |index| candidates.at(index)))
}
