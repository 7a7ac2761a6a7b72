//! Finds an operand whose memory a kernel's result can take. Updating a residual in place moves a third fewer bytes.

use itertools::Itertools;
use kiln_graph::formula::Kind;
use kiln_graph::{Expr, Graph, Kernel, NodeId, Op, Value};
use rustc_hash::FxHashSet;

/// The slot of an operand that nothing needs after this node, which reads each element only to replace it.
pub fn overwritten(graph: &Graph, id: NodeId) -> Option<usize> {
    let Op::Kernel(kernel) = &graph[id].op else { return None };
    let (uses, replaceable) = (graph[id].inputs().counts(), replaceable(kernel));
    let mut operands = graph[id].inputs().zip(replaceable);
    operands.position(|(value, replaceable)| replaceable && uses[&value] == 1 && is_last_use(graph, value, id))
}

/// Whether a value has memory of its own, which no later node can see.
fn is_last_use(graph: &Graph, value: Value, id: NodeId) -> bool {
    let copies = |node: NodeId| matches!(&graph[node].op, Op::Kernel(kernel) if kernel.result().as_reshape().is_none());
    let producer = graph.producer(value);
    copies(producer)
        && graph.users(producer).all(|user| user <= id && copies(user))
        && graph.outputs.iter().all(|port| port.value != value)
}

/// For each operand, whether only the last stage reads it, outside any reduction, and where it writes.
fn replaceable(kernel: &Kernel) -> Vec<bool> {
    let (result, earlier) = kernel.stages().split_last().expect("a kernel has a stage");
    let own_offset = result.shape().offset(&result.index());
    let (mut read, mut barred) = (FxHashSet::default(), FxHashSet::default());
    let slots = |expr: &Expr| expr.loads().into_iter().map(|(array, _)| array.id());
    result.body().for_each(|part| match part.kind() {
        Kind::Load { array, index } => {
            let is_in_place = array.dtype() == result.dtype()
                && array.shape().count() == result.shape().count()
                && array.shape().offset(index) == own_offset;
            if is_in_place { &mut read } else { &mut barred }.insert(array.id());
        }
        Kind::Reduce { .. } => barred.extend(slots(part)),
        _ => {}
    });
    barred.extend(earlier.iter().flat_map(|stage| slots(stage.body())));
    (0..kernel.operands()).map(|slot| read.contains(&slot) && !barred.contains(&slot)).collect()
}
