//! A graph with what an ONNX file holds around it.

use indexmap::IndexMap;

use crate::{Attribute, Graph};

/// A whole model.
#[derive(Clone, Debug, Default)]
pub struct Model {
    /// The version of ONNX's IR.
    pub ir_version: i64,
    /// The opset version of each domain. The default domain is `""`.
    pub opsets: IndexMap<String, i64>,
    /// What it computes.
    pub graph: Graph,
    /// The operators that it defines itself.
    pub functions: Vec<Function>,
}

/// An operator defined by a graph.
#[derive(Clone, Debug, Default)]
pub struct Function {
    /// The domain of the operator.
    pub domain: String,
    /// Tells functions of one name apart.
    pub overload: String,
    /// The opset version of each domain in the body.
    pub opsets: IndexMap<String, i64>,
    /// The attributes it takes, with their defaults.
    pub attributes: IndexMap<String, Option<Attribute>>,
    /// What it computes. The graph's name is the operator's.
    pub body: Graph,
}
