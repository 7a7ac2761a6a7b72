//! Convolutions, pools and upsampling, whose layouts may order the axes in any way.

use itertools::Itertools;
use kiln_graph::Attribute::{self, Int, Ints};
use kiln_graph::Value;
use kiln_tensor::{Tensor, repr};

use super::builder::Builder;
use super::operators::weighted;
use crate::Result;

/// ONNX's layouts of images and of filters.
const IMAGE: &str = "NCHW";
const FILTER: &str = "OIHW";

pub fn convolution(b: &mut Builder, is_transposed: bool) -> Result<Value> {
    let mut operands = weighted(b, "channels")?;
    let mut attributes = vec![
        ("kernel_shape", Ints(pair(b, "kernel_size", None)?)),
        ("strides", Ints(pair(b, "strides", Some(1))?)),
        ("dilations", Ints(pair(b, "dilation", Some(1))?)),
        ("pads", Ints(padding(b)?)),
        ("group", Int(b.get("groups", 1)?)),
    ];
    if is_transposed {
        attributes.push(("output_padding", Ints(pair(b, "output_padding", Some(0))?)));
    }
    let element_type = b.get("out_dtype", String::from("same"))?;
    if !["same", "-1"].contains(&&*element_type) {
        return Err(b.attributes.bad("out_dtype", "same", element_type));
    }
    let (image, filter) = (layout(b, "layout", IMAGE)?, layout(b, "kernel_layout", FILTER)?);
    let result = layout(b, "out_layout", &image)?;
    operands[0] = permuted(b, operands[0], &image, IMAGE);
    operands[1] = permuted(b, operands[1], &filter, FILTER);
    let y = b.apply_with(if is_transposed { "ConvTranspose" } else { "Conv" }, &operands, attributes);
    Ok(permuted(b, y, IMAGE, &result))
}

pub fn pool(b: &mut Builder, averages: bool) -> Result<Value> {
    let (strides, mut pads) = (pair(b, "strides", Some(1))?, padding(b)?);
    // NNVM rounds up by padding. ONNX's own `ceil_mode` would drop some last windows, and count others' sizes anew.
    if b.get("ceil_mode", false)? {
        pads[2..].iter_mut().zip(&strides).for_each(|(after, stride)| *after += stride - 1);
    }
    let mut attributes =
        vec![("kernel_shape", Ints(pair(b, "pool_size", None)?)), ("strides", Ints(strides)), ("pads", Ints(pads))];
    if averages {
        attributes.push(("count_include_pad", Int(b.get("count_include_pad", false)?.into())));
    }
    on_image(b, |b, x| b.apply_with(if averages { "AveragePool" } else { "MaxPool" }, &[x], attributes))
}

pub fn global_pool(b: &mut Builder, operator: &str) -> Result<Value> {
    on_image(b, |b, x| b.apply(operator, &[x]))
}

pub fn upsampling(b: &mut Builder) -> Result<Value> {
    let scale = b.attributes.required::<i64>("scale")? as f32;
    let mode = match &*b.get("method", String::from("NEAREST_NEIGHBOR"))? {
        "NEAREST_NEIGHBOR" => "nearest",
        "BILINEAR" => "linear",
        other => return Err(b.attributes.bad("method", "NEAREST_NEIGHBOR or BILINEAR", other.into())),
    };
    let attributes = [("mode", mode), ("coordinate_transformation_mode", "asymmetric"), ("nearest_mode", "floor")];
    let attributes = attributes.map(|(name, text)| (name, Attribute::String(text.into())));
    let [region, scales] = [&[][..], &[1.0, 1.0, scale, scale]].map(|numbers| b.constant(Tensor::vector(numbers)));
    on_image(b, |b, x| b.apply_with("Resize", &[x, region, scales], attributes))
}

/// Applies an operator of ONNX to the one operand, which keeps its layout.
fn on_image(b: &mut Builder, apply: impl FnOnce(&mut Builder, Value) -> Value) -> Result<Value> {
    let ([x], image) = (b.inputs()?, layout(b, "layout", IMAGE)?);
    let x = permuted(b, x, &image, IMAGE);
    let y = apply(b, x);
    Ok(permuted(b, y, IMAGE, &image))
}

/// A layout with the same axes as `default`.
fn layout(b: &mut Builder, name: &'static str, default: &str) -> Result<String> {
    let given = b.attributes.optional::<String>(name)?.filter(|given| given != "__undef__");
    let layout = given.unwrap_or_else(|| default.into());
    if !layout.chars().sorted().eq(default.chars().sorted()) {
        return Err(b.attributes.bad(name, "an order of the four plain axes", layout));
    }
    Ok(layout)
}

fn permuted(b: &mut Builder, x: Value, from: &str, to: &str) -> Value {
    let axes = to.chars().filter_map(|axis| from.find(axis)).map(|position| position as i64);
    if from == to { x } else { b.apply_with("Transpose", &[x], [("perm", Ints(axes.collect()))]) }
}

/// An attribute for the height and the width. One number stands for both.
fn pair(b: &mut Builder, name: &'static str, default: Option<i64>) -> Result<Vec<i64>> {
    let numbers = match default {
        Some(default) => b.get(name, vec![default])?,
        None => b.attributes.required(name)?,
    };
    match numbers.len() {
        count @ (1 | 2) => Ok(numbers.repeat(2 / count)),
        _ => Err(b.attributes.bad(name, "1 or 2 integers", repr(&numbers).to_string())),
    }
}

/// Top, left, bottom and right.
fn padding(b: &mut Builder) -> Result<Vec<i64>> {
    let numbers = b.get("padding", vec![0])?;
    match numbers.len() {
        count @ (1 | 2 | 4) => Ok(numbers.repeat(4 / count)),
        _ => Err(b.attributes.bad("padding", "1, 2 or 4 integers", repr(&numbers).to_string())),
    }
}
