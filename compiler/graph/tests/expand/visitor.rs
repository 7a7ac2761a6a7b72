//! The typed visitor.

use kiln_graph::{Attribute, Graph, NodeId, OnnxOp, Visitor, ops};
use kiln_tensor::DType::F32;

use crate::model::*;

#[derive(Default)]
struct Log(Vec<String>);

impl Visitor for Log {
    fn visit_fallback(&mut self, graph: &Graph, node: NodeId) {
        self.0.push(graph[node].op.name().into());
    }

    fn visit_leaky_relu(&mut self, _: &Graph, _: NodeId, op: &ops::LeakyRelu) {
        self.0.push(format!("slope {}", op.alpha));
    }

    fn visit_unknown(&mut self, _: &Graph, _: NodeId, op: &OnnxOp) {
        self.0.push(format!("unknown {}", op.op_type));
    }
}

#[test]
fn each_node_goes_to_its_method() {
    let mut m = Sketch::new();
    let x = m.input("x", F32, "2");
    m.node("LeakyRelu", &[x]);
    m.node_with("LeakyRelu", &[x], [("alpha", Attribute::Float(0.5))]);
    m.node("Relu", &[x]);
    m.node("Mystery", &[x]);
    let mut log = Log::default();
    m.0.graph.accept(&mut log);
    assert_eq!(log.0, ["Input", "slope 0.01", "slope 0.5", "Relu", "unknown Mystery"]);
}
