//! Folding an ONNX node, by folding what it expands into.

use kiln_graph::expand::{expand, infer};
use kiln_graph::ops::{ShapeOf, SizeOf};
use kiln_graph::{Allowance, Graph, Model, Node, NodeId, Op, Port, Rewriter, Value, ValueInfo, Visitor};
use kiln_tensor::Tensor;
use rustc_hash::FxHashSet;

use crate::onnx::is_pure;

/// The results of an ONNX node, if its operands are `known` and the results are worth holding.
pub(super) fn evaluate(
    model: &Model,
    allowance: &Allowance,
    graph: &Graph,
    id: NodeId,
    known: impl Fn(Value) -> Option<Tensor>,
) -> Option<Vec<Tensor>> {
    evaluate_alone(model, allowance, graph, id, |value, alone| Some(alone.add_constant("operand", known(value)?)))
}

/// The main graph with constants for the `Shape` and `Size` nodes whose results shape inference decides, if it has
/// such nodes and its shapes check.
pub(super) fn fold_shapes(model: &Model, allowance: &Allowance) -> Option<Graph> {
    let graph = &model.graph;
    let mut readers = ShapeReaders::default();
    graph.accept(&mut readers);
    let typed = (!readers.0.is_empty()).then(|| infer(model))?.ok()?;
    let add_input = |value: Value, alone: &mut Graph| {
        alone.add(Node::new(Op::Input { default: None }, []), [typed[value].clone()]).pop()
    };
    let mut rewriter = Rewriter::new(graph);
    for (id, node) in graph.nodes() {
        let folded = readers.0.contains(&id).then(|| evaluate_alone(model, allowance, graph, id, add_input)).flatten();
        match folded.as_deref().zip(graph.results(id).next()) {
            Some(([tensor], value)) => {
                let constant = super::add_constant(&mut rewriter.new, &graph[value], node, tensor.clone());
                rewriter.forward(id, [constant]);
            }
            _ => rewriter.keep(id),
        }
    }
    Some(rewriter.finish())
}

/// Finds the nodes that read nothing of their operand but its shape.
#[derive(Default)]
struct ShapeReaders(FxHashSet<NodeId>);

impl Visitor for ShapeReaders {
    fn visit_shape_of(&mut self, _: &Graph, node: NodeId, _: &ShapeOf) {
        self.0.insert(node);
    }

    fn visit_size_of(&mut self, _: &Graph, node: NodeId, _: &SizeOf) {
        self.0.insert(node);
    }
}

/// Expands and folds a model of the one node, to which `add_operand` adds what stands for each operand.
fn evaluate_alone(
    model: &Model,
    allowance: &Allowance,
    graph: &Graph,
    id: NodeId,
    add_operand: impl Fn(Value, &mut Graph) -> Option<Value>,
) -> Option<Vec<Tensor>> {
    if !is_pure(&graph[id]) {
        return None;
    }
    let mut alone = Graph::default();
    let mut operands = Vec::new();
    for &operand in &graph[id].operands {
        operands.push(match operand {
            Some(value) => Some(add_operand(value, &mut alone)?),
            None => None,
        });
    }
    let results =
        alone.add(Node { operands, ..graph[id].clone() }, graph.results(id).map(|value| graph[value].clone()));
    let port =
        |value: Value| Port { value, info: ValueInfo { name: alone[value].name.clone(), ..ValueInfo::default() } };
    alone.outputs = results.into_iter().map(port).collect();
    let alone = Model { ir_version: model.ir_version, opsets: model.opsets.clone(), graph: alone, ..Model::default() };
    // A sequence or an optional expands into tensors, but no constant can take its place.
    let expanded = expand(&alone).ok().filter(|graph| graph.bundles.is_empty())?;
    let folded = super::fold_graph(&expanded, &alone, allowance);
    folded.outputs.iter().map(|port| folded.constant(port.value).cloned()).collect()
}
