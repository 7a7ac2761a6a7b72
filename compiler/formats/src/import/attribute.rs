//! Attributes.

use std::mem::take;

use indexmap::IndexMap;
use itertools::Itertools;
use kiln_graph::{Attribute, Placeholder};
use kiln_tensor::Tensor;
use prost::Message;

use super::Importer;
use super::types::is_representable;
use crate::proto::{AttributeProto, AttributeType, SparseTensorProto, TensorProto};
use crate::tensor::{take_sparse, take_tensor, tensor_type};
use crate::{Problem, omitted};

impl Importer<'_> {
    /// Takes the values out of attributes, and leaves those messages that say something more.
    pub(super) fn attributes(
        &mut self,
        protos: &mut Vec<AttributeProto>,
    ) -> Result<IndexMap<String, Attribute>, Problem> {
        let mut attributes = IndexMap::with_capacity(protos.len());
        for mut proto in take(protos) {
            let value = self.attribute(&mut proto)?;
            let name = take(&mut proto.name);
            if attributes.contains_key(&name) {
                return Err(Problem::RepeatedAttribute(name));
            }
            let remainder = AttributeProto {
                doc_string: proto.doc_string,
                t: proto.t.filter(|tensor| **tensor != TensorProto::default()),
                tensors: proto.tensors,
                tp: proto.tp.filter(|ty| !is_representable(ty)),
                type_protos: proto.type_protos,
                ..AttributeProto::default()
            };
            if remainder.encoded_len() > 0 {
                protos.push(AttributeProto { name: name.clone(), ..remainder });
            }
            attributes.insert(name, value);
        }
        Ok(attributes)
    }

    fn attribute(&mut self, proto: &mut AttributeProto) -> Result<Attribute, Problem> {
        let kind = proto.kind();
        if let Some(count) = omitted::count(proto) {
            return Ok(Attribute::Omitted(Placeholder::Other { kind: kind.into(), count }));
        }
        if !proto.ref_attr_name.is_empty() {
            return Ok(Attribute::Reference { name: take(&mut proto.ref_attr_name), kind: kind.into() });
        }
        let empty = || Problem::EmptyAttribute(proto.name.clone());
        Ok(match kind {
            AttributeType::Undefined => return Err(empty()),
            AttributeType::Float => Attribute::Float(proto.f.unwrap_or_default()),
            AttributeType::Int => Attribute::Int(proto.i.unwrap_or_default()),
            AttributeType::String => Attribute::String(proto.s.take().unwrap_or_default()),
            AttributeType::Tensor => match proto.t.take_if(|tensor| omitted::is_omitted(tensor)) {
                Some(tensor) => Attribute::Omitted(Placeholder::Tensor(tensor_type(&tensor)?)),
                None => Attribute::Tensor(self.dense(proto.t.as_mut().ok_or_else(empty)?)?),
            },
            AttributeType::SparseTensor => {
                Attribute::Tensor(self.sparse(proto.sparse_tensor.as_mut().ok_or_else(empty)?)?)
            }
            AttributeType::Graph => Attribute::Graph(self.graph(*proto.g.take().ok_or_else(empty)?)?.into()),
            AttributeType::TypeProto => Attribute::Type(self.ty(proto.tp.as_ref())),
            AttributeType::Floats => Attribute::Floats(take(&mut proto.floats)),
            AttributeType::Ints => Attribute::Ints(take(&mut proto.ints)),
            AttributeType::Strings => Attribute::Strings(take(&mut proto.strings)),
            AttributeType::Tensors if proto.tensors.iter().any(omitted::is_omitted) => {
                Attribute::Omitted(Placeholder::Other { kind: kind.into(), count: take(&mut proto.tensors).len() })
            }
            AttributeType::Tensors => {
                Attribute::Tensors(proto.tensors.iter_mut().map(|tensor| self.dense(tensor)).try_collect()?)
            }
            AttributeType::SparseTensors => {
                Attribute::Tensors(proto.sparse_tensors.iter_mut().map(|tensor| self.sparse(tensor)).try_collect()?)
            }
            AttributeType::Graphs => {
                Attribute::Graphs(take(&mut proto.graphs).into_iter().map(|graph| self.graph(graph)).try_collect()?)
            }
            AttributeType::TypeProtos => {
                Attribute::Types(proto.type_protos.iter().map(|ty| self.ty(Some(ty))).collect())
            }
        })
    }

    fn dense(&mut self, proto: &mut TensorProto) -> Result<Tensor, Problem> {
        take_tensor(proto, &mut self.folder)
    }

    fn sparse(&mut self, proto: &mut SparseTensorProto) -> Result<Tensor, Problem> {
        take_sparse(proto, &mut self.folder, &mut self.dense_budget)
    }
}

/// Makes the `sparse_value` of a `Constant` its `value`, now that it is dense.
pub(super) fn rename_sparse_value(attributes: &mut IndexMap<String, Attribute>) {
    if let Some(Attribute::Tensor(_)) = attributes.get("sparse_value") {
        let value = attributes.shift_remove("sparse_value");
        attributes.extend(value.map(|value| ("value".into(), value)));
    }
}
