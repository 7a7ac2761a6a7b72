//! Finds an operand whose memory a kernel's result can take. Updating a residual in place moves a third fewer bytes.

use kiln_graph::formula::Kind;
use kiln_graph::{Expr, Graph, Kernel, NodeId, Op, Value};

/// The slot of an operand that nothing needs after this node, which reads each element only to replace it.
pub fn overwritten(graph: &Graph, id: NodeId) -> Option<usize> {
    let Op::Kernel(kernel) = &graph[id].op else { return None };
    graph[id].inputs().enumerate().position(|(slot, value)| {
        graph[id].inputs().filter(|&other| other == value).count() == 1
            && is_last_use(graph, value, id)
            && replaces(kernel, slot)
    })
}

/// Whether a value has memory of its own, which no later node can see.
fn is_last_use(graph: &Graph, value: Value, id: NodeId) -> bool {
    let copies = |node: NodeId| matches!(&graph[node].op, Op::Kernel(kernel) if kernel.result().as_reshape().is_none());
    let producer = graph.producer(value);
    copies(producer)
        && graph.users(producer).all(|user| user <= id && copies(user))
        && graph.outputs.iter().all(|port| port.value != value)
}

fn replaces(kernel: &Kernel, slot: usize) -> bool {
    let (result, earlier) = kernel.stages().split_last().expect("a kernel has a stage");
    let reads = |expr: &Expr| expr.loads().iter().any(|(array, _)| array.id() == slot);
    let own_offset = result.shape().offset(&result.index());
    let is_harmless = |part: &Expr| match part.kind() {
        Kind::Load { array, index } if array.id() == slot => {
            array.dtype() == result.dtype()
                && array.shape().count() == result.shape().count()
                && array.shape().offset(index) == own_offset
        }
        Kind::Reduce { .. } => !reads(part),
        _ => true,
    };
    reads(result.body())
        && result.body().parts().iter().all(is_harmless)
        && !earlier.iter().any(|stage| reads(stage.body()))
}
