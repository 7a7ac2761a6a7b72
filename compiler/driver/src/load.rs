//! Models in files of any form.

use std::path::Path;

use kiln_formats::{folder_of, read_file};
use kiln_graph::{Function, Model};

use crate::{Error, Result};

/// Reads a model, binary or text, whatever its file is called. A TVM graph is read without params.
pub fn load(path: impl AsRef<Path>) -> Result<Model> {
    let path = path.as_ref();
    let (bytes, folder) = (read_file(path)?, Some(folder_of(path)));
    if is_tvm_graph(path, &bytes) {
        Ok(kiln_tvm::import(&kiln_tvm::Graph::parse(&bytes)?, &kiln_tvm::Params::new())?)
    } else if is_text(&bytes) {
        parse_in(&kiln_grammar::decode(&bytes)?, folder)
    } else {
        Ok(kiln_formats::from_bytes(bytes, folder).map_err(|error| error.in_file(path))?)
    }
}

/// Reads a TVM graph, and refuses any other kind of model.
pub fn load_tvm_graph(path: impl AsRef<Path>) -> Result<kiln_tvm::Graph> {
    let (path, bytes) = (path.as_ref(), read_file(path.as_ref())?);
    if is_tvm_graph(path, &bytes) { Ok(kiln_tvm::Graph::parse(&bytes)?) } else { Err(Error::NotTvm) }
}

/// Reads a text of ONNX functions, for [`Model::define_function`].
pub fn load_functions(path: impl AsRef<Path>) -> Result<Vec<Function>> {
    let path = path.as_ref();
    let functions = kiln_grammar::decode(&read_file(path)?).and_then(|text| kiln_grammar::parse_functions(&text));
    functions.map_err(|cause| Error::Functions { path: path.into(), cause })
}

/// Reads a model from text that has no external data.
pub fn parse(text: &str) -> Result<Model> {
    parse_in(text, None)
}

/// Text may hold core operators, which every later layer trusts to be well formed.
fn parse_in(text: &str, folder: Option<&Path>) -> Result<Model> {
    let model = kiln_grammar::parse(text, folder)?;
    kiln_graph::verify(&model.graph)?;
    Ok(model)
}

/// Writes a model: binary if the name ends in `.onnx`, and otherwise text.
pub fn save(model: &Model, path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    let is_binary = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"));
    Ok(if is_binary { kiln_formats::save(model, path) } else { kiln_grammar::save(model, path) }?)
}

/// The name counts too, so that JSON which is damaged at its start is reported as JSON.
fn is_tvm_graph(path: &Path, bytes: &[u8]) -> bool {
    kiln_tvm::Graph::is_json(bytes) || path.extension().is_some_and(|extension| extension == "json")
}

/// The tags and lengths of protobuf put a control character among the first few bytes of any binary model, and
/// none begins with the byte-order mark of UTF-16.
fn is_text(bytes: &[u8]) -> bool {
    const SAMPLE: usize = 256;
    let is_printable = |byte: &u8| !byte.is_ascii_control() || byte.is_ascii_whitespace();
    matches!(bytes, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..])
        || !bytes.is_empty() && bytes.iter().take(SAMPLE).all(is_printable)
}
