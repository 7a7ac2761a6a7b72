//! The attributes of ONNX nodes.

use kiln_tensor::Tensor;

use crate::{Graph, Type};

/// The value of an attribute. Strings are bytes, since ONNX does not promise UTF-8.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Attribute {
    Int(i64),
    Float(f32),
    String(Vec<u8>),
    Tensor(Tensor),
    Graph(Box<Graph>),
    Type(Type),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Strings(Vec<Vec<u8>>),
    Tensors(Vec<Tensor>),
    Graphs(Vec<Graph>),
    Types(Vec<Type>),
    /// In the body of a function, the caller's attribute of this name. `kind` is its `AttributeProto.AttributeType`.
    Reference {
        name: String,
        kind: i32,
    },
}

impl Attribute {
    /// The graphs it holds.
    pub fn graphs(&self) -> &[Graph] {
        match self {
            Attribute::Graph(graph) => std::slice::from_ref(graph),
            Attribute::Graphs(graphs) => graphs,
            _ => &[],
        }
    }

    /// The graphs it holds, to change.
    pub fn graphs_mut(&mut self) -> &mut [Graph] {
        match self {
            Attribute::Graph(graph) => std::slice::from_mut(graph),
            Attribute::Graphs(graphs) => graphs,
            _ => &mut [],
        }
    }
}
