//! Types and the values that declare them.

use std::mem::take;

use kiln_graph::{Type, ValueInfo};
use kiln_tensor::{DType, Dim, TensorType};

use super::Importer;
use crate::proto::tensor_shape_proto::{Dimension, dimension};
use crate::proto::type_proto::Value;
use crate::proto::{TypeProto, ValueInfoProto};
use crate::remainder::{ValueRemainder, keep};

impl Importer<'_> {
    pub(super) fn value_info(&mut self, mut proto: ValueInfoProto) -> ValueInfo {
        let (name, ty) = (take(&mut proto.name), self.ty(proto.r#type.as_ref()));
        proto.r#type = proto.r#type.filter(|ty| !is_representable(ty));
        let read_as = if proto.r#type.is_some() { ty.clone() } else { Type::Unknown };
        let remainder = ValueRemainder { info: ValueInfoProto { line: 0, ..proto }, read_as, ..Default::default() };
        ValueInfo { details: keep(remainder), ..ValueInfo::new(name, ty) }
    }

    pub(super) fn ty(&mut self, proto: Option<&TypeProto>) -> Type {
        match proto.and_then(|proto| proto.value.as_ref()) {
            Some(Value::TensorType(tensor)) => match (dtype(tensor.elem_type), &tensor.shape) {
                (Some(dtype), Some(shape)) => {
                    TensorType { dtype, shape: shape.dim.iter().map(|size| self.dim(size)).collect() }.into()
                }
                (Some(dtype), None) => Type::Unranked(dtype),
                (None, _) => Type::Unknown,
            },
            Some(Value::SequenceType(sequence)) => Type::Sequence(self.ty(sequence.elem_type.as_deref()).into()),
            Some(Value::OptionalType(optional)) => Type::Optional(self.ty(optional.elem_type.as_deref()).into()),
            Some(Value::MapType(map)) => dtype(map.key_type)
                .map_or(Type::Unknown, |key| Type::Map(key, self.ty(map.value_type.as_deref()).into())),
            Some(Value::SparseTensorType(_) | Value::OpaqueType(_)) | None => Type::Unknown,
        }
    }

    fn dim(&mut self, size: &Dimension) -> Dim {
        match &size.value {
            Some(dimension::Value::DimValue(size)) if *size >= 0 => (*size).into(),
            Some(dimension::Value::DimParam(name)) if !is_placeholder(name) => Dim::symbol(name),
            _ => {
                self.anonymous_dims += 1;
                Dim::symbol(&format!("?{}", self.anonymous_dims - 1))
            }
        }
    }
}

fn dtype(code: i32) -> Option<DType> {
    DType::from_code(code.into())
}

/// Whether a [`Type`] says everything that the message does.
pub(super) fn is_representable(proto: &TypeProto) -> bool {
    let item = |item: &Option<Box<TypeProto>>| item.as_deref().is_none_or(is_representable);
    proto.denotation.is_empty()
        && match &proto.value {
            Some(Value::TensorType(tensor)) => {
                let mut sizes = tensor.shape.iter().flat_map(|shape| &shape.dim);
                dtype(tensor.elem_type).is_some() && sizes.all(|size| size.denotation.is_empty())
            }
            Some(Value::SequenceType(container) | Value::OptionalType(container)) => item(&container.elem_type),
            Some(Value::MapType(map)) => dtype(map.key_type).is_some() && item(&map.value_type),
            Some(Value::SparseTensorType(_) | Value::OpaqueType(_)) | None => false,
        }
}

/// Whether a dim's name is one that exporters give to every unknown size, so that it says nothing of equality.
fn is_placeholder(name: &str) -> bool {
    matches!(name, "" | "None" | "-1") || name.starts_with('?')
}
