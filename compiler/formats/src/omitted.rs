//! How messages mark data that a text left out. Other readers refuse both marks, so neither passes for zeros.

use crate::proto::tensor_proto::DataLocation;
use crate::proto::{AttributeProto, AttributeType, StringStringEntryProto, TensorProto};

const KEY: &str = "data";
const VALUE: &str = "omitted";
const REFERENCE: &str = "kiln.omitted.";

/// Drops the raw data of a tensor, and gives it the external data `["data": "omitted"]`.
pub fn omit(tensor: &mut TensorProto) {
    tensor.raw_data.clear();
    tensor.set_data_location(DataLocation::External);
    tensor.external_data = vec![StringStringEntryProto::new(KEY, VALUE)];
}

/// Whether the data of a tensor was left out.
pub fn is_omitted(tensor: &TensorProto) -> bool {
    matches!(&tensor.external_data[..], [entry] if entry.key == KEY && entry.value == VALUE)
}

/// An attribute whose `count` items or bytes were left out: a reference to an attribute that nothing has.
pub fn attribute(kind: AttributeType, count: usize) -> AttributeProto {
    AttributeProto { ref_attr_name: format!("{REFERENCE}{count}"), ..AttributeProto::of_kind(kind) }
}

/// The number of items or bytes that an attribute had, if they were left out.
pub fn count(attribute: &AttributeProto) -> Option<usize> {
    attribute.ref_attr_name.strip_prefix(REFERENCE)?.parse().ok()
}
