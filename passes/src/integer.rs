//! Turns products of dequantised tensors into products of their codes, which run on integer dot instructions.

use indexmap::IndexMap;
use kiln_graph::ops::quantised::Granularity;
use kiln_graph::ops::{Gemm, Operator};
use kiln_graph::{Array, Attribute, Graph, Model, Node, NodeId, OnnxOp, Op, Rewriter, Type, Value, ValueInfo, expand};
use kiln_tensor::{DType, Dim, Tensor};

use crate::pass::rewrite_all;

/// The most terms whose sum is sure to fit in an `int32`.
const DEEPEST: i64 = i32::MAX as i64 / (255 * 255);

/// Rewrites each `Conv`, `MatMul` and `Gemm` of dequantised bytes and dequantised constant bytes as `ConvInteger` or
/// `MatMulInteger`, followed by the scales and the bias.
pub fn integer(model: &Model) -> Model {
    let is_dequantisation = |node: &Node| node.op.name() == "DequantizeLinear";
    let mut model = model.clone();
    // What is wrong with a model whose types cannot be inferred is for expansion to report.
    if model.graph.nodes().any(|(_, node)| is_dequantisation(node))
        && let Ok(typed) = expand::infer(&model)
    {
        model.graph = typed;
        rewrite_all(&mut model.graph, &rewrite);
    }
    model
}

fn rewrite(graph: &Graph) -> Graph {
    let mut rewriter = Rewriter::new(graph);
    for (id, _) in graph.nodes() {
        match Product::of(graph, id) {
            Some(product) => product.write(&mut Writer { rewriter: &mut rewriter, product: id }),
            None => rewriter.keep(id),
        }
    }
    rewriter.finish()
}

fn operator(node: &Node) -> Option<Operator> {
    if let Op::Onnx(op) = &node.op { Operator::parse(op).ok() } else { None }
}

fn operand(node: &Node, position: usize) -> Option<Value> {
    *node.operands.get(position)?
}

/// Whether a value is a constant, or a constant that the model quantises itself.
fn is_weight(graph: &Graph, value: Value) -> bool {
    let is_constant = |value: Value| {
        let node = &graph[graph.producer(value)];
        matches!(node.op, Op::Constant(_)) || matches!(operator(node), Some(Operator::Constant(_)))
    };
    let node = &graph[graph.producer(value)];
    is_constant(value) || matches!(operator(node), Some(Operator::QuantizeLinear(_))) && node.inputs().all(is_constant)
}

/// Bytes that are dequantised to `float`.
struct Factor {
    codes: Array,
    scale: Value,
    zero: Option<Value>,
    /// The axis of the codes along which the scale varies, if it does.
    axis: Option<usize>,
    /// Whether the product reads the transpose of this matrix.
    transposed: bool,
}

impl Factor {
    fn of(graph: &Graph, value: Value, transposed: bool) -> Option<Factor> {
        let node = &graph[graph.producer(value)];
        let Operator::DequantizeLinear(op) = operator(node)? else { return None };
        let Granularity { axis, block_size: 0 } = op.granularity else { return None };
        let (codes, scale) = (graph.array(operand(node, 0)?)?, graph.array(operand(node, 1)?)?);
        let gives_floats = scale.dtype() == DType::F32 && [0, DType::F32.code().into()].contains(&op.output_dtype);
        let axis = if scale.shape().count() == 1 { None } else { Some(expand::axis(axis, codes.rank()).ok()?) };
        let factor = Factor { scale: scale.value(), zero: operand(node, 2), axis, transposed, codes };
        (gives_floats && scale.rank() <= 1 && matches!(factor.codes.dtype(), DType::U8 | DType::I8)).then_some(factor)
    }

    /// Like [`Factor::of`] for a matrix, which may have been transposed since it was dequantised.
    fn matrix(graph: &Graph, value: Value, transposed: bool) -> Option<Factor> {
        let node = &graph[graph.producer(value)];
        let factor = match operator(node) {
            Some(Operator::Transpose(op)) if op.perm.as_ref().is_none_or(|order| order == &[1, 0]) => {
                Factor::of(graph, operand(node, 0)?, !transposed)
            }
            _ => Factor::of(graph, value, transposed),
        };
        factor.filter(|factor| factor.codes.rank() == 2)
    }
}

/// A node that is better computed from codes.
struct Product {
    data: Factor,
    weights: Factor,
    bias: Option<Value>,
    /// The attributes of a convolution.
    window: Option<IndexMap<String, Attribute>>,
}

impl Product {
    fn of(graph: &Graph, id: NodeId) -> Option<Product> {
        let node = &graph[id];
        let Op::Onnx(op) = &node.op else { return None };
        let (x, w) = (operand(node, 0)?, operand(node, 1)?);
        let (data, weights, window) = match operator(node)? {
            Operator::Conv(conv) => {
                let weights = Factor::of(graph, w, false)?;
                // A depthwise convolution has no run of channels for a dot instruction to sum.
                let weights = (conv.group == 1 || *weights.codes.shape().get(1)? != 1).then_some(weights)?;
                (Factor::of(graph, x, false)?, weights, Some(op.attributes.clone()))
            }
            Operator::MatMul(_) => (Factor::of(graph, x, false)?, Factor::matrix(graph, w, false)?, None),
            Operator::Gemm(Gemm { alpha: 1.0, beta: 1.0, trans_a, trans_b }) => {
                (Factor::matrix(graph, x, trans_a)?, Factor::matrix(graph, w, trans_b)?, None)
            }
            _ => return None,
        };
        // Only a scale that is the same for every term can move out of the sum.
        let outputs = usize::from(window.is_none() && !weights.transposed);
        let separable = data.axis.is_none() && weights.axis.is_none_or(|axis| axis == outputs);
        let summed = weights.codes.shape().iter().enumerate().filter(|&(axis, _)| axis != outputs);
        let fits = summed.map(|(_, size)| size).product::<Dim>().at_most(DEEPEST);
        let worthwhile = separable && fits && is_weight(graph, weights.codes.value()) && graph.results(id).len() == 1;
        worthwhile.then(|| Product { data, weights, bias: operand(node, 2), window })
    }

    fn write(self, writer: &mut Writer) {
        let Product { data, weights, bias, window } = self;
        let spatial_axes = window.is_some().then(|| weights.codes.rank().saturating_sub(2));
        let mut operands = vec![Some(writer.codes(&data)), Some(writer.codes(&weights))];
        operands.extend([data.zero, weights.zero].map(|zero| zero.map(|zero| writer.rewriter.successor(zero))));
        let sums = match window {
            Some(attributes) => writer.add("sums", "ConvInteger", operands, attributes),
            None => writer.add("sums", "MatMulInteger", operands, []),
        };
        let to_floats = ("to".into(), Attribute::Int(DType::F32.code().into()));
        let floats = writer.add("floats", "Cast", vec![Some(sums)], [to_floats]);
        let scales = [data.scale, weights.scale].map(|scale| writer.rewriter.successor(scale));
        let scale = writer.apply("scale", "Mul", &scales);
        let scale = writer.by_channel("scales", scale, spatial_axes);
        let mut result = writer.apply("scaled", "Mul", &[floats, scale]);
        if let Some(bias) = bias {
            let bias = writer.by_channel("biases", writer.rewriter.successor(bias), spatial_axes);
            result = writer.apply("biased", "Add", &[result, bias]);
        }
        writer.finish(result);
    }
}

/// Adds the nodes that replace a product.
struct Writer<'r, 'g> {
    rewriter: &'r mut Rewriter<'g>,
    product: NodeId,
}

impl Writer<'_, '_> {
    fn replaced(&self) -> ValueInfo {
        let old = self.rewriter.old;
        old[old.results(self.product).next().expect("a product has one result")].clone()
    }

    fn add(
        &mut self,
        role: &str,
        op_type: &str,
        mut operands: Vec<Option<Value>>,
        attributes: impl IntoIterator<Item = (String, Attribute)>,
    ) -> Value {
        while operands.pop_if(|operand| operand.is_none()).is_some() {}
        let op = OnnxOp { op_type: op_type.into(), attributes: attributes.into_iter().collect(), ..OnnxOp::default() };
        let origins = self.rewriter.old[self.product].origins.clone();
        let node = Node { operands, origins, ..Node::new(Op::Onnx(Box::new(op)), []) };
        let info = ValueInfo::new(format!("{}_{role}", self.replaced().name), Type::Unknown);
        self.rewriter.new.add(node, [info])[0]
    }

    fn apply(&mut self, role: &str, op_type: &str, operands: &[Value]) -> Value {
        self.add(role, op_type, operands.iter().copied().map(Some).collect(), [])
    }

    /// The codes of a factor, the way round that the product reads them.
    fn codes(&mut self, factor: &Factor) -> Value {
        let codes = self.rewriter.successor(factor.codes.value());
        if factor.transposed { self.apply("transposed", "Transpose", &[codes]) } else { codes }
    }

    /// A list with an entry for each output channel, shaped to broadcast over the spatial axes if there are any.
    fn by_channel(&mut self, role: &str, list: Value, spatial_axes: Option<usize>) -> Value {
        let Some(spatial_axes) = spatial_axes else { return list };
        let (name, shape) = (format!("{}_{role}_shape", self.replaced().name), [vec![-1i64], vec![1; spatial_axes]]);
        let shape = self.rewriter.new.add_constant(name, Tensor::vector(&shape.concat()));
        self.apply(role, "Reshape", &[list, shape])
    }

    fn finish(&mut self, result: Value) {
        *self.rewriter.new.info_mut(result) = self.replaced();
        self.rewriter.forward(self.product, [result]);
    }
}
