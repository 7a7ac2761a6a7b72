//! The attributes of ONNX nodes.

use std::fmt;

use kiln_tensor::{Printer, Repr, Tensor, TensorType};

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
    /// A value that the model's text left out. It is equal to no other, and nothing can be computed from it.
    /// An omitted weight is a `Constant` node with this as its `value`.
    Omitted(Placeholder),
}

/// What is known of an omitted value.
#[derive(Clone, Debug)]
pub enum Placeholder {
    /// A tensor of this type.
    Tensor(TensorType),
    /// Anything else.
    Other {
        /// Its `AttributeProto.AttributeType`.
        kind: i32,
        /// The number of its items or bytes.
        count: usize,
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

impl Repr for Attribute {
    fn repr(&self, printer: &mut Printer) -> fmt::Result {
        match self {
            Attribute::Int(value) => value.repr(printer),
            Attribute::Float(value) => value.repr(printer),
            Attribute::String(bytes) => String::from_utf8_lossy(bytes).repr(printer),
            Attribute::Tensor(tensor) => tensor.repr(printer),
            Attribute::Graph(graph) => graph.repr(printer),
            Attribute::Type(ty) => ty.repr(printer),
            Attribute::Ints(values) => values.repr(printer),
            Attribute::Floats(values) => values.repr(printer),
            Attribute::Strings(all) => printer.list(all.iter().map(|bytes| String::from_utf8_lossy(bytes))),
            Attribute::Tensors(tensors) => tensors.repr(printer),
            Attribute::Graphs(graphs) => graphs.repr(printer),
            Attribute::Types(types) => types.repr(printer),
            Attribute::Reference { name, .. } => write!(printer, "@{name}"),
            Attribute::Omitted(Placeholder::Tensor(ty)) => write!(printer, "{ty} = omitted"),
            Attribute::Omitted(Placeholder::Other { count, .. }) => write!(printer, "{count} omitted"),
        }
    }
}
