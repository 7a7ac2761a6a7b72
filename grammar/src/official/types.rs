//! Reading types.

use itertools::Itertools;
use kiln_formats::proto::TypeProto;
use kiln_formats::proto::tensor_shape_proto::dimension;
use kiln_formats::proto::type_proto::{Container, Map, Opaque, Tensor, Value};
use kiln_tensor::DType;

use super::literal::{integer, name};
use super::read::Reader;
use super::{NESTING_LIMIT, UNDEFINED};
use crate::syntax::{Pair, Result, Rule, Tree};

impl Reader<'_> {
    pub(super) fn ty(&mut self, pair: &Pair, depth: usize) -> Result<TypeProto> {
        let form = pair.parts().required();
        let mut parts = form.parts();
        let mut item = |item: Option<Pair>| {
            item.map(|item| Ok(Box::new(self.ty(&item, item.deeper(depth, NESTING_LIMIT)?)?))).transpose()
        };
        let value = match form.as_rule() {
            Rule::sequence_type => Value::SequenceType(Container { elem_type: item(parts.next())? }.into()),
            Rule::optional_type => Value::OptionalType(Container { elem_type: item(parts.next())? }.into()),
            Rule::map_type => {
                Value::MapType(Map { key_type: element(&parts.required())?, value_type: item(parts.next())? }.into())
            }
            Rule::sparse_type => Value::SparseTensorType(self.tensor_type(&parts.required())?),
            Rule::opaque_type => {
                let has_domain = form.clone().into_inner().any(|part| part.as_rule() == Rule::comma);
                let mut path = || parts.next().iter().flat_map(Pair::parts).map(|part| name(&part)).join(".");
                Value::OpaqueType(Opaque { domain: if has_domain { path() } else { String::new() }, name: path() })
            }
            _ => Value::TensorType(self.tensor_type(&form)?),
        };
        Ok(value.into())
    }

    /// `float` is a scalar, and `float[]` has an unknown rank.
    fn tensor_type(&mut self, pair: &Pair) -> Result<Tensor> {
        let mut parts = pair.parts();
        let elem_type = element(&parts.required())?;
        let shape = match parts.next() {
            None => Some(Default::default()),
            Some(shape) if shape.parts().next().is_none() => None,
            Some(shape) => Some(shape.parts().map(|size| self.size(&size)).try_collect()?),
        };
        Ok(Tensor { elem_type, shape })
    }

    fn size(&mut self, pair: &Pair) -> Result<Option<dimension::Value>> {
        let Some(size) = pair.parts().next() else {
            return Ok(self.expressions.anonymous().map(dimension::Value::DimParam));
        };
        Ok(Some(match size.as_rule() {
            Rule::integer => dimension::Value::DimValue(integer(&size)?),
            Rule::dim => dimension::Value::DimParam(self.expressions.add(&size)?),
            _ => dimension::Value::DimParam(name(&size)),
        }))
    }
}

fn element(word: &Pair) -> Result<i32> {
    if word.as_str() == UNDEFINED { Ok(0) } else { element_type(word).map(DType::code) }
}

/// The element type that a word names.
pub(crate) fn element_type(word: &Pair) -> Result<DType> {
    DType::from_name(word.as_str()).ok_or_else(|| {
        word.fault(format!("expected an element type such as float, double, int64 or bool, found `{}`", word.as_str()))
    })
}
