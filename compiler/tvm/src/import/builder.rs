//! Writes the ONNX nodes that stand for one node of a graph.

use indexmap::IndexMap;
use kiln_graph::{Attribute, Graph, Node, OnnxOp, Op, Origin, Type, Value, ValueInfo};
use kiln_tensor::Tensor;

use crate::attributes::{Attributes, Literal};
use crate::graph::{self, Kind};
use crate::{Result, TvmError};

pub struct Builder<'g> {
    graph: &'g mut Graph,
    origin: Origin,
    pub attributes: Attributes,
    pub operands: Vec<Value>,
}

impl<'g> Builder<'g> {
    pub fn new(graph: &'g mut Graph, node: &graph::Node, operands: Vec<Value>) -> Builder<'g> {
        let operator = match &node.kind {
            Kind::Input => "null",
            Kind::Call { function: name, .. } | Kind::Named(name) => name,
        };
        let origin = Origin { name: node.name.as_str().into(), op_type: operator.into(), line: None };
        Builder { graph, origin, attributes: node.attributes.clone(), operands }
    }

    /// The operands, of which there must be `N`.
    pub fn inputs<const N: usize>(&self) -> Result<[Value; N]> {
        let problem = || format!("{} takes {N} inputs here, not {}", self.origin.op_type, self.operands.len());
        self.operands[..].try_into().map_err(|_| self.attributes.place.inconsistent(problem()))
    }

    /// An attribute that has a default.
    pub fn get<T: Literal>(&mut self, name: &'static str, default: T) -> Result<T> {
        Ok(self.attributes.optional(name)?.unwrap_or(default))
    }

    pub fn apply(&mut self, operator: &str, operands: &[Value]) -> Value {
        self.apply_with(operator, operands, [])
    }

    pub fn apply_with<'a>(
        &mut self,
        operator: &str,
        operands: &[Value],
        attributes: impl IntoIterator<Item = (&'a str, Attribute)>,
    ) -> Value {
        let attributes = attributes.into_iter().map(|(name, value)| (name.into(), value)).collect();
        let node = self.node(OnnxOp { op_type: operator.into(), attributes, ..OnnxOp::default() }, operands);
        self.graph.add(node, [ValueInfo::new(format!("{}/{operator}", self.origin.name), Type::Unknown)])[0]
    }

    pub fn constant(&mut self, tensor: Tensor) -> Value {
        self.graph.add_constant(format!("{}/constant", self.origin.name), tensor)
    }

    pub fn integers(&mut self, integers: &[i64]) -> Value {
        self.constant(Tensor::vector(integers))
    }

    /// A scalar with the element type of `like`.
    pub fn scalar(&mut self, number: f64, like: Value) -> Value {
        let number = self.constant(Tensor::scalar(number));
        self.apply("CastLike", &[number, like])
    }

    /// Names the node's result, which must be a new value. An attribute that nothing read might change its meaning.
    pub fn finish(self, result: Value, info: ValueInfo) -> Result<Value> {
        let Attributes { place, unread } = self.attributes;
        if let Some(name) = unread.into_keys().find(|name| !name.starts_with("__")) {
            return Err(TvmError::UnsupportedAttribute { place, name });
        }
        *self.graph.info_mut(result) = info;
        Ok(result)
    }

    /// Adds the node as an operator that kiln does not know.
    pub fn opaque(
        self,
        domain: &str,
        operator: &str,
        attributes: IndexMap<String, Attribute>,
        results: impl Iterator<Item = ValueInfo>,
    ) -> impl Iterator<Item = Value> {
        let op = OnnxOp { domain: domain.into(), op_type: operator.into(), attributes, ..OnnxOp::default() };
        let node = self.node(op, &self.operands);
        self.graph.add(node, results).into_iter()
    }

    fn node(&self, op: OnnxOp, operands: &[Value]) -> Node {
        Node::new(Op::Onnx(op.into()), operands.iter().copied()).with_origins([self.origin.clone()])
    }
}
