//! A graph with what an ONNX file holds around it.

use indexmap::IndexMap;

use crate::expand::Expansions;
use crate::{Attribute, Details, Graph, Op, Origin};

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
    /// The operators that were [defined](Model::define) for it.
    pub expansions: Expansions,
    /// Its producer, metadata and so on.
    pub details: Details,
}

impl Model {
    /// Every graph in it at any depth, the bodies of functions included.
    pub fn graphs(&self) -> impl Iterator<Item = &Graph> {
        let mut pending: Vec<&Graph> = self.functions.iter().rev().map(|function| &function.body).collect();
        pending.push(&self.graph);
        std::iter::from_fn(move || {
            let graph = pending.pop()?;
            pending.extend(graph.nodes().flat_map(|(_, node)| node.op.subgraphs()).rev());
            Some(graph)
        })
    }

    /// The weights and nodes whose data the model's text left out. A model that has any cannot be compiled.
    pub fn omitted(&self) -> Vec<&Origin> {
        let is_omitted = |attribute: &Attribute| matches!(attribute, Attribute::Omitted(_));
        let nodes = self.graphs().flat_map(Graph::nodes).map(|(_, node)| node);
        nodes
            .filter(|node| matches!(&node.op, Op::Onnx(op) if op.attributes.values().any(is_omitted)))
            .flat_map(|node| &node.origins)
            .collect()
    }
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

impl Function {
    /// The domain, name and overload that nodes call it by.
    pub(crate) fn key(&self) -> (&str, &str, &str) {
        (&self.domain, &self.body.name, &self.overload)
    }
}
