//! Constant folding.

mod onnx;
mod plan;

use itertools::Itertools;
use kiln_graph::{Allowance, Graph, Model, Node, NodeId, Op, Rewriter, Value, ValueInfo};
use kiln_tensor::{Tensor, TensorType};

use crate::pass::rewrite_all;
use plan::Action;

/// Replaces the nodes that depend on constants alone by their results.
///
/// A large result is folded only if it is no larger than the constants it comes from, or is the weight of a product
/// or a convolution. A view of a large constant is never copied, since weights are packed straight from the file.
/// A node that would exceed the model's [`Allowance`] stays, and so does one that fails, to fail when the model runs.
pub fn fold(model: &mut Model) {
    let allowance = Allowance::of(model);
    let without_shapes = onnx::fold_shapes(model, &allowance);
    let original = std::mem::take(&mut model.graph);
    let mut graph = without_shapes.unwrap_or(original);
    rewrite_all(&mut graph, &|graph| fold_graph(graph, model, &allowance));
    model.graph = graph;
}

fn fold_graph(graph: &Graph, model: &Model, allowance: &Allowance) -> Graph {
    let mut unread: Vec<usize> = graph.nodes().map(|(id, _)| graph.users(id).count()).collect();
    for port in &graph.outputs {
        unread[graph.producer(port.value).index()] += 1;
    }
    let mut folder = Folder {
        rewriter: Rewriter::new(graph),
        tensors: vec![None; graph.value_count()],
        written: vec![false; graph.len()],
        unread,
    };
    for ((id, node), action) in graph.nodes().zip(plan::actions(graph)) {
        let results = match &node.op {
            Op::Constant(tensor) => Some(vec![tensor.clone()]),
            Op::Onnx(_) => onnx::evaluate(model, allowance, graph, id, |value| folder.tensors[value.index()].clone()),
            _ if action == Action::Keep => None,
            _ => folder.evaluate(id, allowance),
        };
        if results.is_none() || action == Action::Borrow {
            folder.keep(id);
        }
        for (value, tensor) in graph.results(id).zip(results.into_iter().flatten()) {
            folder.tensors[value.index()] = Some(tensor);
        }
        folder.release_inputs(id);
    }
    graph.outputs.iter().for_each(|port| folder.write_constant(port.value));
    folder.rewriter.finish()
}

/// Adds the constant that takes the place of a result of `node`.
fn add_constant(graph: &mut Graph, result: &ValueInfo, node: &Node, tensor: Tensor) -> Value {
    let info = ValueInfo { ty: tensor.ty().into(), ..result.clone() };
    let constant = match node.op {
        Op::Constant(_) => node.clone(),
        _ => Node::new(Op::Constant(tensor), []).with_origins(node.origins.clone()),
    };
    graph.add(constant, [info])[0]
}

/// A folded result enters the new graph only once a remaining node reads it, so intermediates are freed early.
struct Folder<'g> {
    rewriter: Rewriter<'g>,
    /// The known values that something is yet to read.
    tensors: Vec<Option<Tensor>>,
    /// Whether each node's results are in the new graph.
    written: Vec<bool>,
    /// How many of each node's users are yet to come.
    unread: Vec<usize>,
}

impl Folder<'_> {
    fn evaluate(&self, id: NodeId, allowance: &Allowance) -> Option<Vec<Tensor>> {
        let (graph, node) = (self.rewriter.old, &self.rewriter.old[id]);
        let known = |value: Value| self.tensors[value.index()].as_ref();
        let operands: Vec<&Tensor> = node.inputs().map(known).collect::<Option<_>>()?;
        let types = graph.results(id).map(|value| graph[value].ty.as_tensor().cloned());
        let types: Vec<TensorType> = types.collect::<Option<_>>()?;
        match plan::reshaped(node) {
            Some(source) => Some(vec![known(source)?.reshaped(types[0].shape.to_static()?).ok()?]),
            None => allowance.evaluate(&node.op, &operands, &types).ok(),
        }
    }

    fn keep(&mut self, id: NodeId) {
        self.rewriter.old[id].inputs().for_each(|value| self.write_constant(value));
        self.rewriter.keep(id);
        self.written[id.index()] = true;
    }

    fn write_constant(&mut self, value: Value) {
        let (graph, id) = (self.rewriter.old, self.rewriter.old.producer(value));
        if std::mem::replace(&mut self.written[id.index()], true) {
            return;
        }
        let constants = graph.results(id).map(|value| {
            let tensor = self.tensors[value.index()].clone().expect("a folded value is kept until its last user");
            add_constant(&mut self.rewriter.new, &graph[value], &graph[id], tensor)
        });
        let constants = constants.collect_vec();
        self.rewriter.forward(id, constants);
    }

    fn release_inputs(&mut self, id: NodeId) {
        let graph = self.rewriter.old;
        for producer in graph.producers(id) {
            self.unread[producer.index()] -= 1;
            if self.unread[producer.index()] == 0 {
                graph.results(producer).for_each(|value| self.tensors[value.index()] = None);
            }
        }
    }
}
