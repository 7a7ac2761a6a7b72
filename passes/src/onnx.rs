//! What passes need to know about ONNX nodes without expanding them.

use kiln_graph::{Node, Op};

/// Whether this is a standard ONNX operator whose results follow from its operands and attributes alone.
///
/// Subgraphs, functions and other domains may hide a random operator, so they do not count.
pub(crate) fn is_pure(node: &Node) -> bool {
    let Op::Onnx(op) = &node.op else { return false };
    let random = match op.op_type.as_str() {
        "Dropout" => node.operands.get(2).is_some_and(Option::is_some),
        name => name.starts_with("Random") || matches!(name, "Bernoulli" | "Multinomial"),
    };
    op.domain.is_empty() && !random && node.op.subgraphs().is_empty()
}
