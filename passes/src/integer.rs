//! Turns products of dequantised tensors into products of their codes, which run on integer dot instructions.

use std::sync::LazyLock;

use indexmap::IndexMap;
use kiln_graph::ops::{DequantizeLinear, Gemm, Operator, QuantizeLinear, Transpose};
use kiln_graph::{Array, Attribute, Graph, Model, NodeId, Op, Patch, Value, expand};
use kiln_tensor::{DType, Dim, Tensor};

use crate::pass::rewrite_all;
use crate::pattern::{Pattern, any, constant, op_with};

/// The most terms whose sum is sure to fit in an `int32`.
const DEEPEST: i64 = i32::MAX as i64 / (255 * 255);

/// Codes that are dequantised to `float`, and perhaps transposed since.
static FACTOR: LazyLock<Pattern> = LazyLock::new(|| {
    let operands = [any("codes"), any("scale"), any("zero").optional()];
    let is_plain = |op: &DequantizeLinear| {
        op.granularity.block_size == 0 && [0, DType::F32.code().into()].contains(&op.output_dtype)
    };
    let floats = op_with("DequantizeLinear", operands, is_plain).named("floats");
    let swaps = |op: &Transpose| op.perm.as_ref().is_none_or(|order| order == &[1, 0]);
    op_with("Transpose", [floats.clone()], swaps).named("transposed").or(floats)
});

/// A constant, or one that the model quantises itself.
static WEIGHT: LazyLock<Pattern> = LazyLock::new(|| {
    constant().or(op_with("QuantizeLinear", [constant(), constant(), constant().optional()], |_: &QuantizeLinear| true))
});

/// Rewrites each `Conv`, `MatMul` and `Gemm` of dequantised bytes and dequantised constant bytes as `ConvInteger` or
/// `MatMulInteger`, followed by the scales and the bias.
pub fn integer(model: &Model) -> Model {
    let mut model = model.clone();
    // What is wrong with a model whose types cannot be inferred is for expansion to report.
    if model.graph.nodes().any(|(_, node)| node.op.name() == "DequantizeLinear")
        && let Ok(typed) = expand::infer(&model)
    {
        model.graph = typed;
        rewrite_all(&mut model.graph, &|graph| graph.patched(|id, patch| Some(Product::of(graph, id)?.write(patch))));
    }
    model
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
        let found = FACTOR.find(graph, value)?;
        let (codes, scale) = (graph.array(found["codes"])?, graph.array(found["scale"])?);
        let axis = found.attributes::<DequantizeLinear>("floats")?.granularity.axis;
        let axis = if scale.shape().count() == 1 { None } else { Some(expand::axis(axis, codes.rank()).ok()?) };
        let was_transposed = found.get("transposed").is_some();
        let suits = matches!(codes.dtype(), DType::U8 | DType::I8)
            && scale.dtype() == DType::F32
            && scale.rank() <= 1
            && (codes.rank() == 2 || !transposed && !was_transposed);
        let transposed = transposed != was_transposed;
        suits.then(|| Factor { codes, scale: scale.value(), zero: found.get("zero"), axis, transposed })
    }

    /// Its codes, the way round that the product reads them.
    fn oriented(&self, patch: &mut Patch) -> Value {
        if self.transposed { patch.op("Transpose", [self.codes.value()]) } else { self.codes.value() }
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
        let Op::Onnx(op) = &graph[id].op else { return None };
        let operand = |position: usize| *graph[id].operands.get(position)?;
        let factor = |position, transposed| Factor::of(graph, operand(position)?, transposed);
        let matrix = |position, transposed| factor(position, transposed).filter(|factor| factor.codes.rank() == 2);
        let (data, weights, window) = match Operator::parse(op).ok()? {
            Operator::Conv(conv) => {
                let weights = factor(1, false)?;
                // A depthwise convolution has no run of channels for a dot instruction to sum.
                let weights = (conv.group == 1 || *weights.codes.shape().get(1)? != 1).then_some(weights)?;
                (factor(0, false)?, weights, Some(op.attributes.clone()))
            }
            Operator::MatMul(_) => (factor(0, false)?, matrix(1, false)?, None),
            Operator::Gemm(Gemm { alpha: 1.0, beta: 1.0, trans_a, trans_b }) => {
                (matrix(0, trans_a)?, matrix(1, trans_b)?, None)
            }
            _ => return None,
        };
        // Only a scale that is the same for every term can move out of the sum.
        let outputs = usize::from(window.is_none() && !weights.transposed);
        let separable = data.axis.is_none() && weights.axis.is_none_or(|axis| axis == outputs);
        let summed = weights.codes.shape().iter().enumerate().filter(|&(axis, _)| axis != outputs);
        let fits = summed.map(|(_, size)| size).product::<Dim>().at_most(DEEPEST);
        let worthwhile = separable && fits && WEIGHT.find(graph, weights.codes.value()).is_some();
        worthwhile.then(|| Product { data, weights, bias: operand(2), window })
    }

    fn write(self, patch: &mut Patch) -> Value {
        let Product { data, weights, bias, window } = self;
        let spatial_axes = window.is_some().then(|| weights.codes.rank().saturating_sub(2));
        let operands = [Some(data.oriented(patch)), Some(weights.oriented(patch)), data.zero, weights.zero];
        let sums = match window {
            Some(attributes) => patch.op_with("ConvInteger", operands, attributes),
            None => patch.op("MatMulInteger", operands),
        };
        let floats = patch.op_with("Cast", [sums], [("to", Attribute::Int(DType::F32.code().into()))]);
        let scale = patch.op("Mul", [data.scale, weights.scale]);
        let scale = by_channel(patch, scale, spatial_axes);
        let scaled = patch.op("Mul", [floats, scale]);
        let Some(bias) = bias else { return scaled };
        let bias = by_channel(patch, bias, spatial_axes);
        patch.op("Add", [scaled, bias])
    }
}

/// A list with an entry for each output channel, shaped to broadcast over the spatial axes if there are any.
fn by_channel(patch: &mut Patch, list: Value, spatial_axes: Option<usize>) -> Value {
    let Some(spatial_axes) = spatial_axes else { return list };
    let shape = patch.constant(Tensor::vector(&[vec![-1i64], vec![1; spatial_axes]].concat()));
    patch.op("Reshape", [list, shape])
}
