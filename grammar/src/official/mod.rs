//! The official ONNX text syntax, to and from protobuf messages.

mod attribute;
mod literal;
mod read;
mod types;
mod write;

pub(crate) use literal::float;
pub(crate) use read::{opsets, read, read_functions};
pub(crate) use types::element_type;
pub(crate) use write::write;

use std::borrow::Cow;

use kiln_formats::proto::AttributeType;

/// The element type with the code 0.
const UNDEFINED: &str = "undefined";

/// How deeply graphs and types may nest. A model that is any deeper could not be read back from a binary file.
pub(crate) const NESTING_LIMIT: usize = 30;

/// Each kind of list attribute, with the kind of its items.
const LISTS: [(AttributeType, AttributeType); 7] = [
    (AttributeType::Floats, AttributeType::Float),
    (AttributeType::Ints, AttributeType::Int),
    (AttributeType::Strings, AttributeType::String),
    (AttributeType::Tensors, AttributeType::Tensor),
    (AttributeType::Graphs, AttributeType::Graph),
    (AttributeType::SparseTensors, AttributeType::SparseTensor),
    (AttributeType::TypeProtos, AttributeType::TypeProto),
];

/// ONNX's strings as text, without the bytes that are not UTF-8.
pub(crate) fn lossy(strings: &[Vec<u8>]) -> Vec<Cow<'_, str>> {
    strings.iter().map(|string| String::from_utf8_lossy(string)).collect()
}

/// The name of a kind of attribute.
pub(crate) fn kind_name(kind: AttributeType) -> String {
    kind.as_str_name().to_lowercase()
}
