//! Reading attributes.

use kiln_formats::proto::{AttributeProto, AttributeType, TensorProto};

use super::literal::{float, integer, name, tensor};
use super::read::Reader;
use super::{LISTS, NESTING_LIMIT, kind_name};
use crate::syntax::{Pair, Result, Rule, Tree};

impl Reader<'_> {
    pub(super) fn attribute(&mut self, pair: &Pair, depth: usize) -> Result<AttributeProto> {
        let mut parts = pair.parts();
        let name = name(&parts.required());
        let declared = parts.optional(Rule::word).map(|word| kind(&word)).transpose()?;
        let value = parts.required();
        let attribute = match value.as_rule() {
            Rule::list => self.list(&value, declared, depth)?,
            _ => self.value(&value, declared, depth)?,
        };
        Ok(AttributeProto { name, ..attribute })
    }

    /// Without a declared kind, a list has that of its first item.
    fn list(&mut self, pair: &Pair, declared: Option<AttributeType>, depth: usize) -> Result<AttributeProto> {
        let item_kind = |list| {
            let found = LISTS.into_iter().find(|&(kind, _)| kind == list);
            found
                .map(|(_, item)| item)
                .ok_or_else(|| pair.fault(format!("expected one {}, not a list", kind_name(list))))
        };
        let mut item_kind = declared.map(item_kind).transpose()?;
        let mut list = AttributeProto::default();
        for value in pair.parts() {
            let item = self.value(&value, item_kind, depth)?;
            if !item.ref_attr_name.is_empty() {
                return Err(value.fault("a reference cannot be an item of a list"));
            }
            item_kind = Some(item.r#type());
            list.floats.extend(item.f);
            list.ints.extend(item.i);
            list.strings.extend(item.s);
            list.tensors.extend(item.t.map(|tensor| *tensor));
            list.graphs.extend(item.g.map(|graph| *graph));
            list.type_protos.extend(item.tp);
        }
        let kinds = LISTS.into_iter().find(|&(_, item)| Some(item) == item_kind);
        list.set_type(kinds.ok_or_else(|| pair.fault("an empty list needs a kind, as in `axes: ints = []`"))?.0);
        Ok(list)
    }

    fn value(&mut self, pair: &Pair, declared: Option<AttributeType>, depth: usize) -> Result<AttributeProto> {
        use AttributeType as Kind;
        let of = AttributeProto::of_kind;
        let mut parts = pair.parts();
        let first = parts.required();
        let is_integer = || first.as_str().bytes().all(|c| c.is_ascii_digit() || c == b'-');
        let value = match first.as_rule() {
            Rule::number if is_integer() && declared != Some(Kind::Float) => {
                AttributeProto { i: Some(integer(&first)?), ..of(Kind::Int) }
            }
            Rule::number => {
                let value = float(first.as_str()).ok_or_else(|| first.fault("this is too large for a float"))?;
                AttributeProto { f: Some(value), ..of(Kind::Float) }
            }
            Rule::string => AttributeProto { s: Some(name(&first).into()), ..of(Kind::String) },
            Rule::reference => {
                AttributeProto { ref_attr_name: name(&first.parts().required()), ..of(declared.unwrap_or_default()) }
            }
            Rule::graph => AttributeProto {
                g: Some(self.graph(&first, first.deeper(depth, NESTING_LIMIT)?)?.into()),
                ..of(Kind::Graph)
            },
            _ => {
                let ty = self.ty(&first, depth)?;
                let name = parts.optional_of(&[Rule::word, Rule::string]).as_ref().map(name).unwrap_or_default();
                match parts.next().map(|data| tensor(Some(&ty), &first, &data)).transpose()? {
                    Some(tensor) => {
                        AttributeProto { t: Some(TensorProto { name, ..tensor }.into()), ..of(Kind::Tensor) }
                    }
                    None => AttributeProto { tp: Some(ty), ..of(Kind::TypeProto) },
                }
            }
        };
        match declared.filter(|&kind| kind != value.r#type()) {
            Some(kind) => {
                let (expected, found) = (kind_name(kind), kind_name(value.r#type()));
                Err(pair.fault(format!("expected a value of the kind {expected}, found one of the kind {found}")))
            }
            None => Ok(value),
        }
    }
}

fn kind(word: &Pair) -> Result<AttributeType> {
    let kind = LISTS.into_iter().flat_map(<[_; 2]>::from).find(|&kind| kind_name(kind) == word.as_str());
    kind.ok_or_else(|| word.fault("expected a kind of attribute such as int, floats, string, tensor or graph"))
}
