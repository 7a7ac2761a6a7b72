//! Small models, written node by node.

use kiln_graph::expand::{self, ExpandError};
use kiln_graph::{Attribute, Graph, Model, Node, OnnxOp, Op, Port, Type, Value, ValueInfo, lower};
use kiln_tensor::{DType, Dim, Tensor, TensorType};

/// A model of opset 20 whose output is the last node's result.
pub struct Sketch(pub Model);

impl Sketch {
    pub fn new() -> Sketch {
        Sketch(Model { ir_version: 10, opsets: [(String::new(), 20)].into(), ..Model::default() })
    }

    /// An input whose shape is written like `batch 3`.
    pub fn input(&mut self, name: &str, dtype: DType, shape: &str) -> Value {
        let dim = |size: &str| size.parse::<i64>().map_or_else(|_| Dim::symbol(size), Dim::from);
        let ty = TensorType::new(dtype, shape.split_whitespace().map(dim).collect::<Vec<_>>());
        self.0.graph.add(Node::new(Op::Input { default: None }, []), [ValueInfo::new(name, ty)])[0]
    }

    pub fn constant(&mut self, tensor: Tensor) -> Value {
        self.0.graph.add_constant("constant", tensor)
    }

    pub fn ints(&mut self, elements: &[i64]) -> Value {
        self.constant(Tensor::vector(elements))
    }

    pub fn node(&mut self, op_type: &str, operands: &[Value]) -> Value {
        self.node_with(op_type, operands, [])
    }

    /// A node whose result is named after its operator.
    pub fn node_with<const N: usize>(
        &mut self,
        op_type: &str,
        operands: &[Value],
        attributes: [(&str, Attribute); N],
    ) -> Value {
        let attributes = attributes.into_iter().map(|(name, value)| (name.into(), value)).collect();
        let op = Op::Onnx(Box::new(OnnxOp { op_type: op_type.into(), attributes, ..OnnxOp::default() }));
        let info = ValueInfo::new(op_type.to_lowercase(), Type::Unknown);
        let value = self.0.graph.add(Node::new(op, operands.iter().copied()), [info.clone()])[0];
        self.0.graph.outputs = vec![Port { value, info }];
        value
    }

    pub fn concat(&mut self, parts: &[Value]) -> Value {
        self.node_with("Concat", parts, [("axis", Attribute::Int(0))])
    }

    /// The size of one axis, as a vector.
    pub fn size_of(&mut self, x: Value, axis: i64) -> Value {
        let (shape, axis) = (self.node("Shape", &[x]), self.ints(&[axis]));
        self.node("Gather", &[shape, axis])
    }

    pub fn expanded(&self) -> Graph {
        expand::expand(&self.0).unwrap()
    }

    /// The output of a model that has no inputs.
    pub fn evaluated(&self) -> Tensor {
        let graph = self.expanded();
        let mut values: Vec<Tensor> = Vec::new();
        for (id, node) in graph.nodes() {
            let operands: Vec<&Tensor> = node.inputs().map(|value| &values[value.index()]).collect();
            let types: Vec<_> = graph.results(id).map(|value| graph[value].ty.as_tensor().unwrap().clone()).collect();
            values.extend(match &node.op {
                Op::Constant(tensor) => vec![tensor.clone()],
                op => lower::evaluate(op, &operands, &types).unwrap(),
            });
        }
        values[graph.outputs[0].value.index()].clone()
    }

    pub fn error(&self) -> ExpandError {
        expand::expand(&self.0).unwrap_err()
    }
}

pub fn output_type(graph: &Graph) -> String {
    graph[graph.outputs[0].value].ty.to_string()
}

pub fn output_formula(graph: &Graph) -> String {
    let Op::Kernel(kernel) = &graph[graph.producer(graph.outputs[0].value)].op else { panic!("not a kernel") };
    kernel.result().to_string()
}

pub fn facts(graph: &Graph) -> Vec<String> {
    graph.facts.iter().map(ToString::to_string).collect()
}

pub fn run_time_symbols(graph: &Graph) -> usize {
    graph.nodes().filter(|(_, node)| matches!(node.op, Op::Size(_))).count()
}
