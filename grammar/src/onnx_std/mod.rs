//! The line-based dialect of the `onnx-std` crate.
//!
//! Its body has placeholders for all tensors. Their data, and whatever else the body cannot say, follows in an
//! extension block. A placeholder that the block does not fill stays [omitted](kiln_graph::Model::omitted).

mod attribute;
mod extension;
mod read;
mod write;

use std::path::Path;

use kiln_formats::proto::{AttributeType, TensorProto};
use kiln_formats::{FormatError, omitted};
use kiln_graph::Model;
use kiln_tensor::DType;

pub(crate) use read::{Undeclared, read};

use crate::SyntaxError;
use crate::error::Source;

/// The lines around the extension block.
const BEGIN: &str = "__onnx_extensions_begin__";
const END: &str = "__onnx_extensions_end__";

/// The most bytes of a tensor that is marked as inline and whose data is not given.
const PLACEHOLDER_LIMIT: i64 = 64 << 20;

/// What the placeholder of each kind of attribute calls it, and whether a count comes first.
const PLACEHOLDERS: [(AttributeType, &str, bool); 7] = [
    (AttributeType::String, "bytes", true),
    (AttributeType::Strings, "strings", true),
    (AttributeType::Tensors, "tensors", true),
    (AttributeType::SparseTensor, "sparse tensor", false),
    (AttributeType::SparseTensors, "sparse tensors", true),
    (AttributeType::TypeProto, "type", false),
    (AttributeType::TypeProtos, "types", true),
];

/// Reads a text as this dialect, even if it is valid in the official syntax too.
pub fn parse(text: &str, folder: Option<&Path>) -> Result<Model, SyntaxError> {
    let source = Source::new(text);
    let import = |proto| kiln_formats::import(proto, folder).map_err(|error| source.blame(error));
    read(&source, Undeclared::AreOmitted).and_then(import).map_err(|fault| source.explain(fault))
}

/// A model of ONNX operators as text for people to read. Large tensors are left out.
pub fn print(model: &Model) -> Result<String, FormatError> {
    let mut proto = kiln_formats::export(model)?;
    crate::for_each_large_tensor(&mut proto, omitted::omit);
    write::write(proto)
}

/// A model of ONNX operators as text that holds every tensor, however large.
pub fn print_in_full(model: &Model) -> Result<String, FormatError> {
    write::write(kiln_formats::export(model)?)
}

/// Writes a model of ONNX operators, with all of its weights in the extension block.
pub fn save(model: &Model, path: impl AsRef<Path>) -> Result<(), FormatError> {
    kiln_formats::write_file(path.as_ref(), [print_in_full(model)?])
}

/// Whether a text has something that only this dialect has.
pub(crate) fn is_evident(text: &str) -> bool {
    ["data omitted>", "<tensor ", "[]:", "float64[", BEGIN].iter().any(|mark| text.contains(mark))
        || text.lines().any(|line| line.trim_end().ends_with("= graph"))
}

fn element_name(code: i32) -> &'static str {
    match DType::from_code(code.into()) {
        Some(DType::F64) => "float64",
        known => known.map_or("undefined", DType::name),
    }
}

fn exceeds_placeholder_limit(tensor: &TensorProto) -> bool {
    let size = DType::from_code(tensor.data_type.into()).map_or(0, DType::size) as i64;
    tensor.dims.iter().fold(size, |bytes, &size| bytes.saturating_mul(size)) > PLACEHOLDER_LIMIT
}
