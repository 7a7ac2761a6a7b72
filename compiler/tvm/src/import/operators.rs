//! NNVM's operators in ONNX's: the list of them all, and those that work element by element or row by row.

use kiln_graph::Attribute::{Float, Int};
use kiln_graph::Value;

use super::builder::Builder;
use super::{shapes, windows};
use crate::Result;

/// What writes an operator and gives its result.
pub type Translation = fn(&mut Builder) -> Result<Value>;

pub fn translation(operator: &str) -> Option<Translation> {
    Some(match operator {
        "relu" => |b| plain::<1>(b, "Relu"),
        "sigmoid" => |b| plain::<1>(b, "Sigmoid"),
        "tanh" => |b| plain::<1>(b, "Tanh"),
        "exp" => |b| plain::<1>(b, "Exp"),
        "log" => |b| plain::<1>(b, "Log"),
        "sqrt" => |b| plain::<1>(b, "Sqrt"),
        "negative" => |b| plain::<1>(b, "Neg"),
        "copy" => |b| plain::<1>(b, "Identity"),
        "dropout" => |b| b.get("rate", 0.5).and_then(|_| plain::<1>(b, "Identity")),
        "elemwise_add" | "broadcast_add" | "__add_symbol__" => |b| plain::<2>(b, "Add"),
        "elemwise_sub" | "broadcast_sub" | "__sub_symbol__" => |b| plain::<2>(b, "Sub"),
        "elemwise_mul" | "broadcast_mul" | "__mul_symbol__" => |b| plain::<2>(b, "Mul"),
        "elemwise_div" | "broadcast_div" | "__div_symbol__" => |b| plain::<2>(b, "Div"),
        "__add_scalar__" => |b| with_scalar(b).map(|[x, scalar]| b.apply("Add", &[x, scalar])),
        "__sub_scalar__" => |b| with_scalar(b).map(|[x, scalar]| b.apply("Sub", &[x, scalar])),
        "__mul_scalar__" => |b| with_scalar(b).map(|[x, scalar]| b.apply("Mul", &[x, scalar])),
        "__div_scalar__" => |b| with_scalar(b).map(|[x, scalar]| b.apply("Div", &[x, scalar])),
        "__pow_scalar__" => |b| with_scalar(b).map(|[x, scalar]| b.apply("Pow", &[x, scalar])),
        "__rsub_scalar__" => |b| with_scalar(b).map(|[x, scalar]| b.apply("Sub", &[scalar, x])),
        "__rdiv_scalar__" => |b| with_scalar(b).map(|[x, scalar]| b.apply("Div", &[scalar, x])),
        "__rpow_scalar__" => |b| with_scalar(b).map(|[x, scalar]| b.apply("Pow", &[scalar, x])),
        "leaky_relu" => leaky_relu,
        "prelu" => prelu,
        "clip" => clip,
        "softmax" => |b| softmax(b, "Softmax"),
        "log_softmax" => |b| softmax(b, "LogSoftmax"),
        "batch_norm" => batch_norm,
        "dense" => dense,
        "conv2d" => |b| windows::convolution(b, false),
        "conv2d_transpose" => |b| windows::convolution(b, true),
        "max_pool2d" => |b| windows::pool(b, false),
        "avg_pool2d" => |b| windows::pool(b, true),
        "global_max_pool2d" => |b| windows::global_pool(b, "GlobalMaxPool"),
        "global_avg_pool2d" => |b| windows::global_pool(b, "GlobalAveragePool"),
        "upsampling" => windows::upsampling,
        "flatten" => |b| plain::<1>(b, "Flatten"),
        "concatenate" => shapes::concatenate,
        "reshape" => shapes::reshape,
        "transpose" => shapes::transpose,
        "squeeze" => shapes::squeeze,
        "pad" => shapes::pad,
        "sum" => |b| shapes::reduce(b, "ReduceSum"),
        "mean" => |b| shapes::reduce(b, "ReduceMean"),
        "max" => |b| shapes::reduce(b, "ReduceMax"),
        "min" => |b| shapes::reduce(b, "ReduceMin"),
        _ => return None,
    })
}

fn plain<const N: usize>(b: &mut Builder, operator: &str) -> Result<Value> {
    let operands = b.inputs::<N>()?;
    Ok(b.apply(operator, &operands))
}

fn with_scalar(b: &mut Builder) -> Result<[Value; 2]> {
    let ([x], scalar) = (b.inputs()?, b.attributes.required("scalar")?);
    Ok([x, b.scalar(scalar, x)])
}

fn leaky_relu(b: &mut Builder) -> Result<Value> {
    let ([x], alpha) = (b.inputs()?, b.get("alpha", 0.25)?);
    Ok(b.apply_with("LeakyRelu", &[x], [("alpha", Float(alpha as f32))]))
}

fn prelu(b: &mut Builder) -> Result<Value> {
    let ([x, slope], axis) = (b.inputs()?, b.get("axis", 1)?);
    let shape = shapes::along_axis(b, x, axis);
    let slope = b.apply("Reshape", &[slope, shape]);
    Ok(b.apply("PRelu", &[x, slope]))
}

fn clip(b: &mut Builder) -> Result<Value> {
    let [x] = b.inputs()?;
    let bounds = [b.attributes.required("a_min")?, b.attributes.required("a_max")?];
    let [least, greatest] = bounds.map(|bound| b.scalar(bound, x));
    Ok(b.apply("Clip", &[x, least, greatest]))
}

fn softmax(b: &mut Builder, operator: &str) -> Result<Value> {
    let ([x], axis) = (b.inputs()?, b.get("axis", -1)?);
    Ok(b.apply_with(operator, &[x], [("axis", Int(axis))]))
}

fn batch_norm(b: &mut Builder) -> Result<Value> {
    let [x, gamma, beta, mean, variance] = b.inputs()?;
    let (axis, epsilon, _momentum) = (b.get("axis", 1)?, b.get("epsilon", 1e-5)?, b.get("momentum", 0.0)?);
    let (center, scale) = (b.get("center", true)?, b.get("scale", true)?);
    if axis == 1 && center && scale {
        let operands = [x, gamma, beta, mean, variance];
        return Ok(b.apply_with("BatchNormalization", &operands, [("epsilon", Float(epsilon as f32))]));
    }
    let epsilon = b.scalar(epsilon, variance);
    let variance = b.apply("Add", &[variance, epsilon]);
    let (deviation, shape) = (b.apply("Sqrt", &[variance]), shapes::along_axis(b, x, axis));
    let steps = [("Sub", mean, true), ("Div", deviation, true), ("Mul", gamma, scale), ("Add", beta, center)];
    Ok(steps.into_iter().filter(|&(.., applies)| applies).fold(x, |x, (operator, vector, _)| {
        let vector = b.apply("Reshape", &[vector, shape]);
        b.apply(operator, &[x, vector])
    }))
}

fn dense(b: &mut Builder) -> Result<Value> {
    let operands = weighted(b, "units")?;
    Ok(b.apply_with("Gemm", &operands, [("transB", Int(1))]))
}

/// The data, weights and perhaps bias of a layer. The weights' shape repeats the attribute `width`.
pub fn weighted(b: &mut Builder, width: &'static str) -> Result<Vec<Value>> {
    b.attributes.required::<i64>(width)?;
    Ok(if b.get("use_bias", true)? { b.inputs::<3>()?.into() } else { b.inputs::<2>()?.into() })
}
