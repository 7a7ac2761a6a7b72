//! Names, strings, numbers and the data of tensors.

use std::str::FromStr;

use itertools::Itertools;
use kiln_formats::proto::tensor_proto::DataLocation;
use kiln_formats::proto::tensor_shape_proto::dimension;
use kiln_formats::proto::{StringStringEntryProto, TensorProto, TypeProto, type_proto};
use kiln_tensor::DType;

use crate::error::Fault;
use crate::syntax::{Pair, Result, Rule, Tree};

/// The text of a word or a string. A backslash takes the next character as it is.
pub(super) fn name(pair: &Pair) -> String {
    let Some(quoted) = pair.as_str().strip_prefix('"') else { return pair.as_str().into() };
    let mut chars = quoted[..quoted.len() - 1].chars().peekable();
    let next = || match chars.next()? {
        '\\' => chars.next(),
        '\r' => chars.next_if_eq(&'\n').or(Some('\r')),
        c => Some(c),
    };
    std::iter::from_fn(next).collect()
}

pub(super) fn string(pair: &Pair) -> Result<String> {
    if pair.as_rule() == Rule::string { Ok(name(pair)) } else { Err(pair.fault("expected a string")) }
}

pub(super) fn integer(pair: &Pair) -> Result<i64> {
    pair.number("an integer of at most 64 bits")
}

/// The value of a number as a float, unless it overflows.
pub(crate) fn float<T: FromStr + Copy + Into<f64>>(text: &str) -> Option<T> {
    text.parse().ok().filter(|&value: &T| value.into().is_finite() || !text.contains(|c: char| c.is_ascii_digit()))
}

/// The keys and values of a list such as `["a": 1]`.
pub(super) fn entries<T>(pair: &Pair, value: impl Fn(&Pair) -> Result<T>) -> Result<Vec<(String, T)>> {
    if pair.as_rule() != Rule::entries {
        return Err(pair.fault("expected a list of entries in `[...]`"));
    }
    let entry = |entry: Pair| {
        let mut parts = entry.parts();
        Ok((name(&parts.required()), value(&parts.required())?))
    };
    pair.parts().map(entry).collect()
}

pub(super) fn string_entries(pair: &Pair) -> Result<Vec<StringStringEntryProto>> {
    Ok(entries(pair, string)?.into_iter().map(|(key, value)| StringStringEntryProto { key, value }).collect())
}

/// The tensor with some data, whose type was declared at `declaration`.
pub(super) fn tensor(ty: Option<&TypeProto>, declaration: &Pair, data: &Pair) -> Result<TensorProto> {
    let unfit = || declaration.fault("data needs a tensor type whose sizes are all numbers");
    let Some(type_proto::Value::TensorType(ty)) = ty.and_then(|ty| ty.value.as_ref()) else { return Err(unfit()) };
    let dtype = DType::from_code(ty.elem_type.into()).ok_or_else(unfit)?;
    let sizes = ty.shape.as_ref().ok_or_else(unfit)?.dim.iter().map(|size| match size.value {
        Some(dimension::Value::DimValue(size)) => Ok(size),
        _ => Err(unfit()),
    });
    let mut tensor = TensorProto { data_type: ty.elem_type, dims: sizes.try_collect()?, ..TensorProto::default() };
    if data.as_rule() == Rule::entries {
        tensor.set_data_location(DataLocation::External);
        tensor.external_data = string_entries(data)?;
        return Ok(tensor);
    }
    for run in data.parts() {
        if dtype == DType::String {
            tensor.string_data.push(string(&run)?.into());
            continue;
        }
        let mut end = run.as_span().start();
        for padded in run.as_str().split(',') {
            let number = padded.trim_start();
            end += padded.len();
            push_element(&mut tensor, dtype, number)
                .ok_or_else(|| Fault { message: expected_element(dtype), span: end - number.len()..end })?;
            end += ','.len_utf8();
        }
    }
    Ok(tensor)
}

fn push_element(tensor: &mut TensorProto, dtype: DType, number: &str) -> Option<()> {
    match dtype {
        DType::F32 | DType::Complex64 => tensor.float_data.push(float(number)?),
        DType::F64 | DType::Complex128 => tensor.double_data.push(float(number)?),
        DType::I64 => tensor.int64_data.push(number.parse().ok()?),
        DType::U32 | DType::U64 => tensor.uint64_data.push(number.parse().ok()?),
        _ => tensor.int32_data.push(number.parse().ok()?),
    }
    Some(())
}

fn expected_element(dtype: DType) -> String {
    match dtype {
        _ if dtype.is_narrow_float() => format!("expected an integer: {dtype} elements are written as their bits"),
        _ if dtype.integer_range().is_some() => format!("expected an integer that fits in {dtype}"),
        _ => format!("expected a number that fits in {dtype}"),
    }
}
