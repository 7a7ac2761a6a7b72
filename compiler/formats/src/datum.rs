//! `.pb` files, which hold one input or output: a `TensorProto`, `SequenceProto` or `OptionalProto`.

use std::path::Path;

use itertools::Itertools;
use kiln_graph::Type;
use kiln_tensor::Datum;

use crate::external::Folder;
use crate::file::decode;
use crate::proto::{ItemKind, SequenceProto, TensorProto};
use crate::tensor::{DENSE_LIMIT, take_sparse, take_tensor};
use crate::{FormatError, Problem, encode, encode_tensor, folder_of, read_file, write_file};

/// Reads a value. The file does not say which message it holds, so the `declared` type of the value decides.
pub fn load_datum(path: impl AsRef<Path>, declared: &Type) -> Result<Datum, FormatError> {
    let path = path.as_ref();
    let bytes = read_file(path)?;
    let mut reader = Reader { folder: Folder::new(Some(folder_of(path))), dense_budget: DENSE_LIMIT };
    let read = move || -> Result<Datum, FormatError> {
        Ok(match declared {
            // A container with no name, kind or item encodes as nothing.
            Type::Sequence(_) if bytes.is_empty() => Datum::Sequence(Vec::new()),
            Type::Optional(_) if bytes.is_empty() => Datum::Optional(None),
            Type::Sequence(_) => Datum::Sequence(reader.items(decode(bytes, "a SequenceProto")?)?),
            Type::Optional(_) => reader.optional(decode(bytes, "an OptionalProto")?)?,
            Type::Map(..) => return Err(Problem::Map.into()),
            _ => take_tensor(&mut decode(bytes, "a TensorProto")?, &mut reader.folder)?.into(),
        })
    };
    read().map_err(|error| error.in_file(path))
}

/// Writes a value. Its `declared` type says what an empty sequence or optional would hold.
pub fn save_datum(path: impl AsRef<Path>, name: &str, datum: &Datum, declared: &Type) -> Result<(), FormatError> {
    let bytes = match datum {
        Datum::Tensor(tensor) => encode(&TensorProto { name: name.into(), ..encode_tensor(tensor) }),
        _ => encode(&SequenceProto { name: name.into(), ..container(datum, declared) }),
    };
    write_file(path.as_ref(), [bytes?])
}

struct Reader<'p> {
    folder: Folder<'p>,
    dense_budget: usize,
}

impl Reader<'_> {
    fn items(&mut self, proto: SequenceProto) -> Result<Vec<Datum>, Problem> {
        if !proto.map_values.is_empty() {
            return Err(Problem::Map);
        }
        let mut items = Vec::new();
        for mut tensor in proto.tensor_values {
            items.push(take_tensor(&mut tensor, &mut self.folder)?.into());
        }
        for mut sparse in proto.sparse_tensor_values {
            items.push(take_sparse(&mut sparse, &mut self.folder, &mut self.dense_budget)?.into());
        }
        for sequence in proto.sequence_values {
            items.push(Datum::Sequence(self.items(sequence)?));
        }
        for optional in proto.optional_values {
            items.push(self.optional(optional)?);
        }
        Ok(items)
    }

    fn optional(&mut self, proto: SequenceProto) -> Result<Datum, Problem> {
        let item = self.items(proto)?.into_iter().at_most_one().map_err(|items| Problem::Overfull(items.count()))?;
        Ok(Datum::Optional(item.map(Box::new)))
    }
}

fn container(datum: &Datum, declared: &Type) -> SequenceProto {
    let items = match datum {
        Datum::Sequence(items) => items.as_slice(),
        Datum::Optional(Some(item)) => std::slice::from_ref(&**item),
        Datum::Optional(None) | Datum::Tensor(_) => &[],
    };
    let item_type = if let Type::Sequence(item) | Type::Optional(item) = declared { item } else { &Type::Unknown };
    let kind = match (items.first(), item_type) {
        (Some(Datum::Sequence(_)), _) | (None, Type::Sequence(_)) => ItemKind::Sequence,
        (Some(Datum::Optional(_)), _) | (None, Type::Optional(_)) => ItemKind::Optional,
        _ => ItemKind::Tensor,
    };
    let mut proto = SequenceProto { elem_type: kind.into(), ..SequenceProto::default() };
    for item in items {
        match item {
            Datum::Tensor(tensor) => proto.tensor_values.push(encode_tensor(tensor)),
            Datum::Sequence(_) => proto.sequence_values.push(container(item, item_type)),
            Datum::Optional(_) => proto.optional_values.push(container(item, item_type)),
        }
    }
    proto
}
