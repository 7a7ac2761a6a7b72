//! Reading names, types and attributes.

use itertools::Itertools;
use kiln_formats::omitted;
use kiln_formats::proto::tensor_shape_proto::dimension;
use kiln_formats::proto::{AttributeProto, AttributeType, TensorProto};
use kiln_tensor::DType;

use super::{PLACEHOLDERS, element_name};
use crate::official::{float, kind_name};
use crate::syntax::{Pair, Result, Rule, Tree, unescape};

/// The most items of a list or of its placeholder.
const LIST_LIMIT: usize = 1_000_000;

pub(super) fn name(pair: &Pair) -> Result<String> {
    pair.parts().next().map_or_else(|| Ok(pair.as_str().trim().into()), |string| unescape(&string))
}

pub(super) fn element(word: &Pair) -> Result<i32> {
    let name = if word.as_str() == "float32" { "float" } else { word.as_str() };
    let mut codes = DType::ALL.iter().map(|dtype| dtype.code()).chain([0]);
    codes.find(|&code| element_name(code) == name).ok_or_else(|| {
        word.fault(format!("expected an element type such as float, float64, int64 or bool, found `{name}`"))
    })
}

pub(super) fn size(pair: &Pair) -> Result<Option<dimension::Value>> {
    let Some(size) = pair.parts().next() else { return Ok(None) };
    Ok(Some(match size.as_rule() {
        Rule::string => dimension::Value::DimParam(unescape(&size)?),
        _ if is_integer(&size) => dimension::Value::DimValue(size.number("a size of at most 64 bits")?),
        _ => dimension::Value::DimParam(size.as_str().into()),
    }))
}

/// A tensor of this element type and these sizes, whose data is omitted.
pub(super) fn placeholder(word: &Pair, sizes: &Pair, line: u64) -> Result<TensorProto> {
    let dims = sizes.parts().map(|size| size.number("a number as the size of a tensor")).try_collect()?;
    let mut tensor = TensorProto { data_type: element(word)?, dims, line, ..TensorProto::default() };
    if !tensor.dims.contains(&0) {
        omitted::omit(&mut tensor);
    }
    Ok(tensor)
}

pub(super) fn attribute(pair: &Pair, line: u64) -> Result<AttributeProto> {
    use AttributeType as Kind;
    let of = AttributeProto::of_kind;
    let mut parts = pair.parts();
    let (name, value) = (name(&parts.required())?, parts.required().parts().required());
    let mut parts = value.parts();
    let attribute = match value.as_rule() {
        Rule::number if is_integer(&value) => AttributeProto { i: Some(integer(&value)?), ..of(Kind::Int) },
        Rule::number => AttributeProto { f: Some(real(&value)?), ..of(Kind::Float) },
        Rule::string => AttributeProto { s: Some(string(&value)?), ..of(Kind::String) },
        Rule::bare_list => list(&value)?,
        Rule::tensor_mark => AttributeProto {
            t: Some(placeholder(&parts.required(), &parts.required(), line)?.into()),
            ..of(Kind::Tensor)
        },
        _ => {
            let count = parts.optional(Rule::digits).map(|digits| digits.number("a count")).transpose()?;
            let noun = parts.required();
            let known =
                PLACEHOLDERS.iter().find(|(_, ours, counted)| *ours == noun.as_str() && *counted == count.is_some());
            let &(kind, ..) =
                known.ok_or_else(|| value.fault("expected a placeholder such as <type> or <2 tensors>"))?;
            match count.unwrap_or(1) {
                0 => of(kind),
                count if kind == Kind::String => omitted::attribute(kind, count),
                count => omitted::attribute(kind, within_limit(&value, count)?),
            }
        }
    };
    Ok(AttributeProto { name, ..attribute })
}

/// One float makes a list of floats, and a plain `[]` is a list of integers.
fn list(pair: &Pair) -> Result<AttributeProto> {
    use AttributeType as Kind;
    let (declared, items): (Vec<Pair>, Vec<Pair>) = pair.parts().partition(|part| part.as_rule() == Rule::word);
    within_limit(pair, items.len())?;
    let kind = match (declared.first(), items.first()) {
        (Some(word), None) => {
            let mut kinds = [Kind::Ints, Kind::Floats, Kind::Strings, Kind::Graphs].into_iter();
            let kind = kinds.find(|&kind| kind_name(kind) == word.as_str());
            kind.ok_or_else(|| word.fault("expected ints, floats, strings or graphs"))?
        }
        (Some(word), Some(_)) => return Err(word.fault("only an empty list states its kind")),
        (None, Some(first)) if first.as_rule() == Rule::string => Kind::Strings,
        (None, _) if items.iter().all(is_integer) => Kind::Ints,
        (None, _) => Kind::Floats,
    };
    let mut list = AttributeProto::of_kind(kind);
    match kind {
        Kind::Strings => list.strings = items.iter().map(string).try_collect()?,
        Kind::Floats => list.floats = items.iter().map(real).try_collect()?,
        _ => list.ints = items.iter().map(integer).try_collect()?,
    }
    Ok(list)
}

fn within_limit(list: &Pair, count: usize) -> Result<usize> {
    if count <= LIST_LIMIT { Ok(count) } else { Err(list.fault(format!("a list has at most {LIST_LIMIT} items"))) }
}

fn is_integer(pair: &Pair) -> bool {
    pair.as_str().bytes().all(|c| c.is_ascii_digit() || c == b'-')
}

fn integer(pair: &Pair) -> Result<i64> {
    pair.number("an integer of at most 64 bits")
}

fn real(pair: &Pair) -> Result<f32> {
    float(pair.as_str()).ok_or_else(|| pair.fault("expected a number that fits in a float"))
}

fn string(pair: &Pair) -> Result<Vec<u8>> {
    if pair.as_rule() == Rule::string { Ok(unescape(pair)?.into()) } else { Err(pair.fault("expected a string")) }
}
