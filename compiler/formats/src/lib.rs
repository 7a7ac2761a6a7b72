//! Binary ONNX in and out: models, their external data, and the `.pb` files that hold single values.
//!
//! [`import`] and [`export`] convert between the graph and the messages of [`proto`]; the text formats go through
//! them too.

mod datum;
mod drafts;
mod error;
mod export;
mod external;
mod file;
mod import;
pub mod omitted;
pub mod proto;
mod remainder;
mod scratch;
mod tensor;

use std::path::Path;

use bytes::Bytes;
use kiln_graph::Model;
use prost::Message;

pub use datum::{load_datum, save_datum};
pub use drafts::{Drafts, write_file};
pub use error::{FormatError, ImportError, Place, Problem};
pub use export::export;
pub use external::{DataFile, data_locations};
pub use file::{folder_of, read_file};
pub use import::import;
pub use scratch::{Janitor, Scratch};
pub use tensor::{decode_tensor, encode_tensor};

use proto::ModelProto;

/// The most bytes that protobuf's readers accept in one message.
const MESSAGE_LIMIT: usize = i32::MAX as usize;

/// Reads a binary model. Its weights stay in the mapped file.
pub fn load(path: impl AsRef<Path>) -> Result<Model, FormatError> {
    let path = path.as_ref();
    from_bytes(read_file(path)?, Some(folder_of(path))).map_err(|error| error.in_file(path))
}

/// Reads a binary model whose external data, if it may have any, is in `folder`.
pub fn from_bytes(bytes: impl Into<Bytes>, folder: Option<&Path>) -> Result<Model, FormatError> {
    let model = import(file::decode::<ModelProto>(bytes.into(), "an ONNX model")?, folder)?;
    kiln_graph::verify(&model.graph)?;
    Ok(model)
}

/// Writes a binary model. If it is too large for one file, its weights go into a second, with `.data` after the name.
pub fn save(model: &Model, path: impl AsRef<Path>) -> Result<(), FormatError> {
    const LEAST_EXTERNAL_BYTES: usize = 1024;
    let mut proto = export(model)?;
    let mut data = DataFile::beside(path.as_ref());
    if proto.encoded_len() > MESSAGE_LIMIT {
        proto.for_each_tensor(|tensor| {
            if tensor.raw_data.len() >= LEAST_EXTERNAL_BYTES {
                data.take(tensor);
            }
        });
    }
    data.write_with(&encode(&proto)?)
}

/// A binary model, with its weights inside.
pub fn to_bytes(model: &Model) -> Result<Vec<u8>, FormatError> {
    encode(&export(model)?)
}

fn encode(message: &impl Message) -> Result<Vec<u8>, FormatError> {
    match message.encoded_len() {
        length if length > MESSAGE_LIMIT => Err(FormatError::TooLarge(length)),
        _ => Ok(message.encode_to_vec()),
    }
}
