//! Models as text, in the official ONNX syntax and in the [`onnx_std`] dialect. Core-level graphs are written in the
//! official syntax too, as operators of the domain `kiln`, so that every stage of the compiler prints as text
//! that parses back.
//!
//! ```
//! let text = r#"<ir_version: 10, opset_import: ["" : 21]> net (float[n] x) => (float[n] y) { y = Relu (x) }"#;
//! let model = kiln_grammar::parse(text, None)?;
//! assert!(kiln_grammar::print(&model).contains("y = Relu (x)"));
//! # Ok::<(), kiln_grammar::SyntaxError>(())
//! ```

mod core;
mod error;
mod official;
pub mod onnx_std;
mod syntax;

use std::borrow::Cow;
use std::path::Path;

use kiln_formats::proto::{ModelProto, TensorProto};
use kiln_formats::{DataFile, FormatError, omitted};
use kiln_graph::{Function, Graph, Model, Origin, Rewriter};

pub use crate::core::{parse_dim, parse_formula, parse_loops};
pub use error::SyntaxError;
use error::{Fault, Source};
use onnx_std::Undeclared;

/// The most elements that a tensor may have before it counts as large.
pub const INLINE_LIMIT: i64 = 1024;

/// The text of a file: UTF-8, or the UTF-16 that a byte-order mark announces. Replacing anything else could merge names
/// and change strings, so that is an error.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, SyntaxError> {
    let (text, encoding, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    match is_damaged.then(|| text.find(char::REPLACEMENT_CHARACTER)).flatten() {
        None => Ok(text),
        Some(at) => {
            let message = format!("this is not {}; save the file as UTF-8", encoding.name());
            Err(Source::new(&text).explain(Fault { message, span: at..at }))
        }
    }
}

/// Reads a model in either dialect. Its external data, if it may have any, is in `folder`.
pub fn parse(text: &str, folder: Option<&Path>) -> Result<Model, SyntaxError> {
    parse_with(read_either_dialect, text, folder)
}

/// Reads functions in the official syntax, with no graph before them, for [`Model::define_function`].
pub fn parse_functions(text: &str) -> Result<Vec<Function>, SyntaxError> {
    let mut functions = parse_with(official::read_functions, text, None)?.functions;
    functions.iter_mut().for_each(|function| forget_lines(&mut function.body));
    Ok(functions)
}

/// In an error, a node's line would be taken for one of the model's text.
fn forget_lines(graph: &mut Graph) {
    graph.subgraphs_mut().for_each(forget_lines);
    let mut rewriter = Rewriter::new(graph);
    for (id, node) in graph.nodes() {
        let origin = Origin { line: None, ..graph.origin(id) };
        rewriter.replace(id, rewriter.translate(node.clone()).with_origins([origin]));
    }
    *graph = rewriter.finish();
}

fn parse_with(
    read: fn(&Source) -> Result<(ModelProto, core::Expressions), Fault>,
    text: &str,
    folder: Option<&Path>,
) -> Result<Model, SyntaxError> {
    let source = Source::new(text);
    let model = read(&source).and_then(|(proto, expressions)| {
        let model = kiln_formats::import(proto, folder).map_err(|error| source.blame(error))?;
        core::raise(model, &expressions, &source)
    });
    model.map_err(|fault| source.explain(fault))
}

/// A text that is valid in both dialects is taken as official.
fn read_either_dialect(source: &Source) -> Result<(ModelProto, core::Expressions), Fault> {
    official::read(source).or_else(|official| {
        let is_evident = onnx_std::is_evident(source.text);
        match onnx_std::read(source, if is_evident { Undeclared::AreOmitted } else { Undeclared::AreFaults }) {
            Ok(proto) => Ok((proto, core::Expressions::default())),
            Err(fault) if is_evident => Err(fault),
            Err(_) => Err(official),
        }
    })
}

/// A model as text for people to read. Large tensors are left out, and parse back as omitted.
pub fn print(model: &Model) -> String {
    print_with(model, omitted::omit)
}

/// A model as text that holds every tensor, however large.
pub fn print_in_full(model: &Model) -> String {
    print_with(model, |_| {})
}

/// Writes a model as text. Its large tensors go into a second file, with `.data` after the name.
pub fn save(model: &Model, path: impl AsRef<Path>) -> Result<(), FormatError> {
    let mut data = DataFile::beside(path.as_ref());
    let text = print_with(model, |tensor| data.take(tensor));
    data.write_with(text.as_bytes())
}

fn print_with(model: &Model, set_aside: impl FnMut(&mut TensorProto)) -> String {
    let lowered = core::lower(model);
    let mut proto = kiln_formats::export(lowered.as_ref().unwrap_or(model)).expect("no core operator is left");
    for_each_large_tensor(&mut proto, set_aside);
    official::write(&proto, lowered.is_some())
}

fn for_each_large_tensor(model: &mut ModelProto, mut visit: impl FnMut(&mut TensorProto)) {
    model.for_each_tensor(|tensor| {
        if !tensor.raw_data.is_empty() && tensor.dims.iter().product::<i64>() > INLINE_LIMIT {
            visit(tensor);
        }
    });
}
