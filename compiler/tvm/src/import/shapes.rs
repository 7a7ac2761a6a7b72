//! Operators that rearrange or reduce axes.
//!
//! Ranks are unknown until the user gives the inputs' shapes. What depends on one is arithmetic on `Shape`, which
//! vanishes when the model is compiled.

use itertools::{Itertools, chain};
use kiln_graph::Attribute::{self, Int, Ints};
use kiln_graph::Value;
use kiln_tensor::{Tensor, repr};

use super::builder::Builder;
use crate::Result;

/// No axis is further than this from either end.
const AXIS_LIMIT: i64 = 32;

pub fn concatenate(b: &mut Builder) -> Result<Value> {
    let axis = b.get("axis", 1)?;
    Ok(b.apply_with("Concat", &b.operands.clone(), [("axis", Int(axis))]))
}

pub fn transpose(b: &mut Builder) -> Result<Value> {
    let ([x], axes) = (b.inputs()?, b.get("axes", Vec::new())?);
    let rank = axes.len() as i64;
    let order = axes.iter().map(|&axis| if axis < 0 { axis + rank } else { axis }).collect();
    Ok(b.apply_with("Transpose", &[x], (rank > 0).then_some(("perm", Ints(order)))))
}

pub fn squeeze(b: &mut Builder) -> Result<Value> {
    let ([x], axes) = (b.inputs()?, b.get("axis", Vec::new())?);
    let operands = chain!([x], (!axes.is_empty()).then(|| b.integers(&axes))).collect_vec();
    let y = b.apply("Squeeze", &operands);
    Ok(at_least_vector(b, y))
}

pub fn pad(b: &mut Builder) -> Result<Value> {
    let ([x], value) = (b.inputs()?, b.get("pad_value", 0.0)?);
    let widths: Vec<i64> = b.attributes.required("pad_width")?;
    if widths.len() % 2 == 1 {
        return Err(b.attributes.bad("pad_width", "pairs of integers", repr(&widths).to_string()));
    }
    let (before, after): (Vec<_>, Vec<_>) = widths.into_iter().tuples::<(_, _)>().unzip();
    let operands = [x, b.integers(&[before, after].concat()), b.scalar(value, x)];
    Ok(b.apply("Pad", &operands))
}

/// Each number of the attribute is a size, or a code for what to do with the next axes of the input.
pub fn reshape(b: &mut Builder) -> Result<Value> {
    let ([x], codes): (_, Vec<i64>) = (b.inputs()?, b.attributes.required("shape")?);
    let shape = match codes.iter().all(|&code| code >= -1) {
        true => Some(b.integers(&codes)),
        false => coded_shape(b, x, &codes),
    };
    let bad = || b.attributes.bad("shape", "sizes and the codes 0 to -4", repr(&codes).to_string());
    let shape = shape.ok_or_else(bad)?;
    Ok(b.apply("Reshape", &[x, shape]))
}

fn coded_shape(b: &mut Builder, x: Value, codes: &[i64]) -> Option<Value> {
    let (mut codes, mut axis, mut parts) = (codes.iter().copied(), 0, Vec::new());
    while let Some(code) = codes.next() {
        let taken = match code {
            -2 => AXIS_LIMIT,
            -3 => 2,
            _ => 1,
        };
        let mut next = || b.apply_with("Shape", &[x], [("start", Int(axis)), ("end", Int(axis + taken))]);
        parts.push(match code {
            0 | -2 => next(),
            -1 | 1.. => b.integers(&[code]),
            -3 => {
                let merged = next();
                b.apply("ReduceProd", &[merged])
            }
            -4 => {
                let (whole, factors) = (next(), codes.next_array()?);
                split(b, whole, factors)?
            }
            _ => return None,
        });
        axis += taken;
    }
    Some(b.apply_with("Concat", &parts, [("axis", Int(0))]))
}

/// The two sizes that `whole` is split into. One may be -1, for what the other leaves.
fn split(b: &mut Builder, whole: Value, factors: [i64; 2]) -> Option<Value> {
    let given = b.integers(&[factors.into_iter().max().filter(|&given| given > 0)?]);
    let parts = factors.map(|size| if size == -1 { b.apply("Div", &[whole, given]) } else { b.integers(&[size]) });
    Some(b.apply_with("Concat", &parts, [("axis", Int(0))]))
}

pub fn reduce(b: &mut Builder, operator: &str) -> Result<Value> {
    let ([x], listed) = (b.inputs()?, b.get("axis", Vec::new())?);
    let (keeps, excludes) = (b.get("keepdims", false)?, b.get("exclude", false)? && !listed.is_empty());
    let axes = if excludes { other_axes(b, x, &listed)? } else { b.integers(&listed) };
    let attributes = [("keepdims", Int(keeps.into())), ("noop_with_empty_axes", Int(excludes.into()))];
    let y = b.apply_with(operator, &[x, axes], attributes);
    Ok(at_least_vector(b, y))
}

/// The axes of `x` that are not listed: a range that depends on the rank, and the gaps in the list around it.
fn other_axes(b: &mut Builder, x: Value, listed: &[i64]) -> Result<Value> {
    if !listed.iter().all(|axis| (-AXIS_LIMIT..AXIS_LIMIT).contains(axis)) {
        return Err(b.attributes.bad("axis", "axes of the input", repr(&listed).to_string()));
    }
    let (first, last) = listed.iter().fold((0, -1), |(first, last), &axis| (axis.min(first), axis.max(last)));
    let gaps = b.integers(&(first..=last).filter(|axis| !listed.contains(axis)).collect_vec());
    let shape = b.apply_with("Shape", &[x], (first < 0).then_some(("end", Int(first))));
    let [start, step] = [last + 1, 1].map(|number| b.constant(Tensor::scalar(number)));
    let end = b.apply("Size", &[shape]);
    let middle = b.apply("Range", &[start, end, step]);
    Ok(b.apply_with("Concat", &[gaps, middle], [("axis", Int(0))]))
}

/// The shape that makes a vector broadcast along an axis of `x`: -1, and then 1 for each later axis.
pub fn along_axis(b: &mut Builder, x: Value, axis: i64) -> Value {
    let length = b.integers(&[-1]);
    if axis == -1 {
        return length;
    }
    let later = b.apply_with("Shape", &[x], [("start", Int(axis + 1))]);
    let count = b.apply("Shape", &[later]);
    let one = Attribute::Tensor(Tensor::vector(&[1i64]));
    let ones = b.apply_with("ConstantOfShape", &[count], [("value", one)]);
    b.apply_with("Concat", &[length, ones], [("axis", Int(0))])
}

/// NNVM has no scalars: a result without axes has the shape `(1,)`.
fn at_least_vector(b: &mut Builder, x: Value) -> Value {
    let shape = b.integers(&[1]);
    b.apply("Expand", &[x, shape])
}
