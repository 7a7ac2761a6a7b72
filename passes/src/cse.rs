//! Common subexpression elimination.

use std::collections::BTreeMap;

use kiln_graph::{Attribute, Graph, Kernel, Node, NodeId, Op, Origin, Rewriter, Routine, Type, Value};
use kiln_tensor::{DType, Tensor};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::onnx::is_pure;

/// Tensors of more bytes are compared by address, since reading them would page in the whole model.
const HASHED_BYTES: usize = 4096;

type Operands = SmallVec<[Option<Value>; 2]>;

/// Merges the nodes that apply one operator to the same operands. The first stays, with the origins of all.
pub fn cse(graph: &Graph) -> Graph {
    let mut firsts: FxHashMap<(OpKey, Operands), NodeId> = FxHashMap::default();
    firsts.reserve(graph.len());
    let mut first_of: Vec<NodeId> = Vec::with_capacity(graph.len());
    let mut canonical: Vec<Value> = Vec::with_capacity(graph.value_count());
    let mut merged_origins: FxHashMap<NodeId, Vec<Origin>> = FxHashMap::default();
    for (id, node) in graph.nodes() {
        let operands = node.operands.iter().map(|operand| operand.map(|value| canonical[value.index()])).collect();
        let first = OpKey::of(graph, id).map_or(id, |op| *firsts.entry((op, operands)).or_insert(id));
        first_of.push(first);
        canonical.extend(graph.results(first));
        if first != id {
            merged_origins.entry(first).or_default().extend(node.origins.iter().cloned());
        }
    }
    if merged_origins.is_empty() {
        return graph.clone();
    }

    let mut rewriter = Rewriter::new(graph);
    for ((id, node), first) in graph.nodes().zip(first_of) {
        if first == id {
            let origins = node.origins.iter().cloned().chain(merged_origins.remove(&id).unwrap_or_default());
            rewriter.replace(id, rewriter.translate(node.clone()).with_origins(origins));
        } else {
            let results: Vec<Value> = graph.results(first).map(|value| rewriter.successor(value)).collect();
            rewriter.forward(id, results);
        }
    }
    rewriter.finish()
}

/// All that decides the results of a node besides its operands.
#[derive(PartialEq, Eq, Hash)]
enum OpKey<'g> {
    Capture(usize),
    Constant(TensorKey<'g>),
    Kernel(&'g Kernel),
    Routine(&'g Routine, Vec<&'g Type>),
    Onnx { op_type: &'g str, attributes: BTreeMap<&'g str, AttributeKey<'g>>, omitted: Vec<bool> },
}

impl<'g> OpKey<'g> {
    fn of(graph: &'g Graph, id: NodeId) -> Option<OpKey<'g>> {
        let node: &Node = &graph[id];
        let results = graph.results(id).map(|value| &graph[value]);
        Some(match &node.op {
            Op::Capture(slot) => OpKey::Capture(*slot),
            Op::Constant(tensor) => OpKey::Constant(tensor.into()),
            Op::Kernel(kernel) => OpKey::Kernel(kernel),
            Op::Routine(routine) => OpKey::Routine(routine, results.map(|info| &info.ty).collect()),
            Op::Onnx(op) if is_pure(node) => {
                let attributes = op.attributes.iter().map(|(name, value)| Some((&**name, AttributeKey::of(value)?)));
                let omitted = results.map(|info| info.name.is_empty()).collect();
                OpKey::Onnx { op_type: &op.op_type, attributes: attributes.collect::<Option<_>>()?, omitted }
            }
            _ => return None,
        })
    }
}

#[derive(PartialEq, Eq, Hash)]
enum TensorKey<'g> {
    Contents(&'g Tensor),
    Address(DType, &'g [usize], *const u8),
}

impl<'g> From<&'g Tensor> for TensorKey<'g> {
    fn from(tensor: &'g Tensor) -> TensorKey<'g> {
        if tensor.bytes().len() <= HASHED_BYTES {
            TensorKey::Contents(tensor)
        } else {
            TensorKey::Address(tensor.dtype(), tensor.shape(), tensor.bytes().as_ptr())
        }
    }
}

/// Floats are compared by their bits, which tells 0 from -0.
#[derive(PartialEq, Eq, Hash)]
enum AttributeKey<'g> {
    Int(i64),
    Float(u32),
    String(&'g [u8]),
    Tensor(TensorKey<'g>),
    Ints(&'g [i64]),
    Floats(Vec<u32>),
    Strings(&'g [Vec<u8>]),
}

impl<'g> AttributeKey<'g> {
    fn of(attribute: &'g Attribute) -> Option<AttributeKey<'g>> {
        Some(match attribute {
            Attribute::Int(value) => AttributeKey::Int(*value),
            Attribute::Float(value) => AttributeKey::Float(value.to_bits()),
            Attribute::String(value) => AttributeKey::String(value),
            Attribute::Tensor(value) => AttributeKey::Tensor(value.into()),
            Attribute::Ints(values) => AttributeKey::Ints(values),
            Attribute::Floats(values) => AttributeKey::Floats(values.iter().map(|value| value.to_bits()).collect()),
            Attribute::Strings(values) => AttributeKey::Strings(values),
            _ => return None,
        })
    }
}
