//! Which nodes depend on the inputs.

use kiln_graph::{Graph, Op};

/// For each node by index, whether it is an input or reads one, however indirectly.
pub fn varying(graph: &Graph) -> Vec<bool> {
    let mut varying = Vec::with_capacity(graph.len());
    for (_, node) in graph.nodes() {
        let reads_input = node.inputs().any(|value| varying[graph.producer(value).index()]);
        varying.push(reads_input || matches!(node.op, Op::Input { .. }));
    }
    varying
}
