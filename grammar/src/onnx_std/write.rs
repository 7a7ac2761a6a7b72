//! Writing the body.

use std::fmt::{self, Display, Write, from_fn};

use itertools::Itertools;
use kiln_formats::proto::tensor_shape_proto::{Dimension, dimension};
use kiln_formats::proto::type_proto::{Tensor, Value};
use kiln_formats::proto::{AttributeProto, AttributeType, GraphProto, ModelProto, NodeProto, ValueInfoProto};
use kiln_formats::{FormatError, omitted};
use kiln_tensor::repr;
use rustc_hash::FxHashSet;

use super::{BEGIN, END, PLACEHOLDERS, element_name, exceeds_placeholder_limit, extension};
use crate::official::{kind_name, lossy};

/// The text of a message that `kiln_formats::export` made.
pub(super) fn write(mut model: ModelProto) -> Result<String, FormatError> {
    let mut writer = Writer { text: String::new(), taken: FxHashSet::default(), symbols: 0, values: 0 };
    if let Some(graph) = &mut model.graph {
        graph.for_each_graph(|graph| {
            graph.node.retain(|node| !is_undeclared(node));
            writer.reserve_names(graph);
        });
    }
    writer.model(&model).expect("writing to a string does not fail");
    Ok(format!("{}{BEGIN}\n{}\n{END}\n", writer.text, extension::write(model)?))
}

/// Whether a node stands for a weight of which nothing is known but its name.
fn is_undeclared(node: &NodeProto) -> bool {
    let is_unknown =
        |value: &AttributeProto| value.r#type() == AttributeType::Tensor && omitted::count(value).is_some();
    node.op_type == "Constant" && node.attribute.iter().any(is_unknown)
}

struct Writer {
    text: String,
    /// The names of values and symbols, which invented ones avoid.
    taken: FxHashSet<String>,
    /// How many names of each sort have been invented.
    symbols: usize,
    values: usize,
}

impl Writer {
    fn reserve_names(&mut self, graph: &GraphProto) {
        self.taken.extend(graph.node.iter().flat_map(|node| node.input.iter().chain(&node.output)).cloned());
        for info in graph.input.iter().chain(&graph.output).chain(&graph.value_info) {
            self.taken.insert(info.name.clone());
            self.taken.extend(sizes(info).filter_map(|size| match &size.value {
                Some(dimension::Value::DimParam(symbol)) => Some(symbol.clone()),
                _ => None,
            }));
        }
    }

    fn model(&mut self, model: &ModelProto) -> fmt::Result {
        let imports = model.opset_import.iter().sorted_by_key(|import| &import.domain);
        let imports = imports.map(|import| format!("{:?} : {}", import.domain, import.version)).format(", ");
        writeln!(self.text, "<\n  ir_version: {},\n  opset_import: [{imports}]\n>", model.ir_version)?;
        model.graph.iter().try_for_each(|graph| {
            write!(self.text, "{}", name(if graph.name.is_empty() { "main" } else { &graph.name }))?;
            self.graph(graph, "")
        })
    }

    /// A graph after its name.
    fn graph(&mut self, graph: &GraphProto, indent: &str) -> fmt::Result {
        let [inputs, outputs] =
            [&graph.input, &graph.output].map(|infos| infos.iter().map(|i| self.info(i)).join(", "));
        writeln!(self.text, " ({inputs}) => ({outputs}) {{")?;
        let inner = format!("{indent}  ");
        if !graph.initializer.is_empty() {
            writeln!(self.text, "{inner}// initializers")?;
        }
        for tensor in &graph.initializer {
            let is_external = omitted::is_omitted(tensor) && exceeds_placeholder_limit(tensor);
            let (element, place) = (element_name(tensor.data_type), if is_external { "external" } else { "inline" });
            writeln!(
                self.text,
                "{inner}// {element}{:?} {} = <{place} data omitted>",
                tensor.dims,
                name(&tensor.name)
            )?;
        }
        graph.node.iter().try_for_each(|node| self.node(node, &inner))?;
        writeln!(self.text, "{indent}}}")
    }

    fn info(&mut self, info: &ValueInfoProto) -> String {
        let is_bare = |symbol: &str| is_key(symbol) && !symbol.bytes().all(|c| c.is_ascii_digit());
        let mut sizes = sizes(info).map(|size| match &size.value {
            Some(dimension::Value::DimValue(size)) => size.to_string(),
            Some(dimension::Value::DimParam(symbol)) => quoted_unless(is_bare(symbol), symbol).to_string(),
            None => invent("s", &mut self.symbols, &self.taken),
        });
        let element = element_name(tensor_type(info).map_or(0, |tensor| tensor.elem_type));
        format!("{element}[{}] {}", sizes.join(", "), name(&info.name))
    }

    fn node(&mut self, node: &NodeProto, indent: &str) -> fmt::Result {
        let mut results = node.output.iter().map(|result| match result.as_str() {
            "" => invent("%v", &mut self.values, &self.taken),
            named => name(named).to_string(),
        });
        let results = results.join(", ");
        let operator = [&node.domain, &node.op_type].into_iter().filter(|part| !part.is_empty()).join(".");
        let operator = quoted_unless(operator.split(['.', '-']).all(is_key), &operator);
        write!(self.text, "{indent}{results}{}{operator}", if results.is_empty() { "" } else { " = " })?;
        let attributes = node.attribute.iter().sorted_by_key(|attribute| &attribute.name);
        let (blocks, inline): (Vec<_>, Vec<_>) =
            attributes.partition(|value| value.g.is_some() || !value.graphs.is_empty());
        if !inline.is_empty() {
            let settings = inline.into_iter().map(|attribute| format!("{} = {}", key(attribute), value(attribute)));
            write!(self.text, " <{}>", settings.format(", "))?;
        }
        writeln!(self.text, "({})", node.input.iter().map(|operand| name(operand)).format(", "))?;
        for attribute in blocks {
            for (position, graph) in attribute.subgraphs().enumerate() {
                let subscript = if attribute.g.is_some() { String::new() } else { format!("[{position}]") };
                write!(self.text, "{indent}{}{subscript} = graph\n{indent}", key(attribute))?;
                self.graph(graph, indent)?;
            }
        }
        Ok(())
    }
}

fn invent(prefix: &str, count: &mut usize, taken: &FxHashSet<String>) -> String {
    loop {
        let name = format!("{prefix}{count}");
        *count += 1;
        if !taken.contains(&name) {
            return name;
        }
    }
}

fn tensor_type(info: &ValueInfoProto) -> Option<&Tensor> {
    if let Value::TensorType(tensor) = info.r#type.as_ref()?.value.as_ref()? { Some(tensor) } else { None }
}

fn sizes(info: &ValueInfoProto) -> impl Iterator<Item = &Dimension> {
    tensor_type(info).into_iter().flat_map(|tensor| &tensor.shape).flat_map(|shape| &shape.dim)
}

/// The count in the placeholder of an attribute, if the body cannot hold its value.
pub(super) fn placeholder_count(attribute: &AttributeProto) -> Option<usize> {
    let is_binary = |string: &Vec<u8>| str::from_utf8(string).is_err();
    omitted::count(attribute).or(match attribute.r#type() {
        AttributeType::String => attribute.s.as_ref().filter(|string| is_binary(string)).map(Vec::len),
        AttributeType::Strings => attribute.strings.iter().any(is_binary).then_some(attribute.strings.len()),
        AttributeType::Tensors => Some(attribute.tensors.len()),
        AttributeType::TypeProto => Some(1),
        AttributeType::TypeProtos => Some(attribute.type_protos.len()),
        _ => None,
    })
}

fn value(attribute: &AttributeProto) -> String {
    let kind = attribute.r#type();
    let placeholder = PLACEHOLDERS.into_iter().find(|&(ours, ..)| ours == kind).zip(placeholder_count(attribute));
    match (placeholder, &attribute.t, kind) {
        (Some(((_, noun, true), count)), ..) => format!("<{count} {noun}>"),
        (Some(((_, noun, false), _)), ..) => format!("<{noun}>"),
        (_, Some(tensor), _) => format!("<tensor {}[{}]>", element_name(tensor.data_type), repr(&tensor.dims)),
        (.., AttributeType::Float) => repr(attribute.f()).to_string(),
        (.., AttributeType::String) => repr(String::from_utf8_lossy(attribute.s())).to_string(),
        _ if !attribute.ints.is_empty() => repr(&attribute.ints).to_string(),
        _ if !attribute.floats.is_empty() => repr(&attribute.floats).to_string(),
        _ if !attribute.strings.is_empty() => repr(lossy(&attribute.strings)).to_string(),
        (.., AttributeType::Ints | AttributeType::Floats | AttributeType::Strings | AttributeType::Graphs) => {
            format!("[]:{}", kind_name(kind))
        }
        _ => attribute.i().to_string(),
    }
}

fn is_key(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
}

fn key(attribute: &AttributeProto) -> impl Display {
    quoted_unless(is_key(&attribute.name), &attribute.name)
}

fn name(text: &str) -> impl Display {
    let breaks_line = |c: char| c.is_control() || ",()=<>\"\u{FEFF}".contains(c);
    let is_bare =
        !text.contains(breaks_line) && text.trim() == text && !text.starts_with('#') && !text.starts_with("//");
    quoted_unless(is_bare, text)
}

fn quoted_unless(is_bare: bool, text: &str) -> impl Display {
    from_fn(move |f| if is_bare { f.write_str(text) } else { repr(text).fmt(f) })
}
