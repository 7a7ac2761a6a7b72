//! Types and the values that declare them.

use kiln_graph::{Type, ValueInfo};
use kiln_tensor::{DType, Dim};

use crate::proto::tensor_shape_proto::dimension;
use crate::proto::type_proto::{Container, Map, Tensor, Value};
use crate::proto::{TypeProto, ValueInfoProto};
use crate::remainder::ValueRemainder;

/// The declaration of a value, without its name.
pub(super) fn value_info(info: &ValueInfo) -> ValueInfoProto {
    match info.details.get::<ValueRemainder>() {
        Some(remainder) if remainder.read_as == info.ty => remainder.info.clone(),
        Some(remainder) => ValueInfoProto { r#type: ty(&info.ty), ..remainder.info.clone() },
        None => ValueInfoProto { r#type: ty(&info.ty), ..ValueInfoProto::default() },
    }
}

pub(super) fn ty(known: &Type) -> Option<TypeProto> {
    let tensor = |dtype: DType, shape| Value::TensorType(Tensor { elem_type: dtype.code(), shape });
    let container = |item: &Type| Box::new(Container { elem_type: ty(item).map(Box::new) });
    let value = match known {
        Type::Unknown => return None,
        Type::Tensor(ranked) => tensor(ranked.dtype, Some(ranked.shape.iter().map(dim).collect())),
        Type::Unranked(dtype) => tensor(*dtype, None),
        Type::Sequence(item) => Value::SequenceType(container(item)),
        Type::Optional(item) => Value::OptionalType(container(item)),
        Type::Map(key, value) => {
            Value::MapType(Map { key_type: key.code(), value_type: ty(value).map(Box::new) }.into())
        }
    };
    Some(value.into())
}

/// ONNX has no expressions, so one becomes a symbol that is named by its text.
fn dim(size: &Dim) -> Option<dimension::Value> {
    if let Some(size) = size.as_i64() {
        return Some(dimension::Value::DimValue(size));
    }
    let is_anonymous = size.symbols().iter().any(|symbol| symbol.name.starts_with('?'));
    let name = || size.as_symbol().map_or_else(|| size.to_string(), |symbol| symbol.name.to_string());
    (!is_anonymous).then(|| dimension::Value::DimParam(name()))
}
