//! Writing messages as text. An attribute states its kind only where its value does not show it.

use std::fmt::{self, Display, Formatter, Write, from_fn};

use itertools::Itertools;
use kiln_formats::proto::tensor_shape_proto::{Dimension, dimension};
use kiln_formats::proto::type_proto::{self, Value};
use kiln_formats::proto::{
    AttributeProto, AttributeType, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto,
    StringStringEntryProto, TensorProto, TypeProto, ValueInfoProto,
};
use kiln_tensor::{DType, Repr, repr};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{UNDEFINED, kind_name, lossy};
use crate::core::{self, Expressions};

/// A list of declarations that is longer than this gets a line for each.
const LIST_WIDTH: usize = 100;

/// The text of a message that `kiln_formats::export` made. In a core-level one, nodes show their results' types.
pub(crate) fn write(model: &ModelProto, is_core: bool) -> String {
    from_fn(|f| Writer { is_core, depth: 0 }.model(f, model)).to_string()
}

/// Displays as the indentation of its depth.
#[derive(Clone, Copy)]
struct Writer {
    is_core: bool,
    depth: usize,
}

impl Display for Writer {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{:1$}", "", 2 * self.depth)
    }
}

/// The types that nodes show, by the names of their results.
type Types<'p> = FxHashMap<&'p str, &'p TypeProto>;

impl Writer {
    fn inner(self) -> Writer {
        Writer { depth: self.depth + 1, ..self }
    }

    fn model(self, f: &mut Formatter, model: &ModelProto) -> fmt::Result {
        let number = |key, value: i64| (value != 0).then(|| format!("{key}: {value}"));
        let metadata = &model.metadata_props;
        let settings = [
            number("ir_version", model.ir_version),
            opsets(&model.opset_import),
            setting("producer_name", &model.producer_name),
            setting("producer_version", &model.producer_version),
            setting("domain", &model.domain),
            number("model_version", model.model_version),
            setting("doc_string", &model.doc_string),
            (!metadata.is_empty()).then(|| format!("metadata_props: {}", entries(metadata))),
        ];
        self.header(f, settings)?;
        if let Some(graph) = &model.graph {
            write!(f, "{} ", name(&graph.name))?;
            self.graph(f, graph)?;
            writeln!(f)?;
        }
        model.functions.iter().try_for_each(|function| self.function(f, function))
    }

    fn function(self, f: &mut Formatter, function: &FunctionProto) -> fmt::Result {
        writeln!(f)?;
        let settings = [
            setting("domain", function.domain()),
            setting("overload", &function.overload),
            opsets(&function.opset_import),
            setting("doc_string", &function.doc_string),
        ];
        self.header(f, settings)?;
        write!(f, "{} ", name(&function.name))?;
        let required = function.attribute.iter().map(|attribute| name(attribute).to_string());
        let defaults = function.attribute_proto.iter().map(|default| self.attribute(default).to_string());
        if !function.attribute.is_empty() || !function.attribute_proto.is_empty() {
            write!(f, "<{}> ", required.chain(defaults).format(", "))?;
        }
        let declared: FxHashMap<_, _> = function.value_info.iter().map(|info| (&info.name, info)).collect();
        let untyped = |name: &String| ValueInfoProto { name: name.clone(), ..ValueInfoProto::default() };
        let declare = |name| declared.get(name).map_or_else(|| untyped(name), |&info| info.clone());
        let signature: FxHashSet<&String> = function.input.iter().chain(&function.output).collect();
        let body = GraphProto {
            input: function.input.iter().map(declare).collect(),
            output: function.output.iter().map(declare).collect(),
            value_info: function.value_info.iter().filter(|info| !signature.contains(&info.name)).cloned().collect(),
            node: function.node.clone(),
            ..GraphProto::default()
        };
        self.graph(f, &body)?;
        writeln!(f)
    }

    fn header(self, f: &mut Formatter, settings: impl IntoIterator<Item = Option<String>>) -> fmt::Result {
        let settings = settings.into_iter().flatten().collect_vec();
        if settings.is_empty() { Ok(()) } else { writeln!(f, "<{}>", self.list(&settings)) }
    }

    /// Items on one line if they fit, and otherwise on a line each.
    fn list(self, items: &[String]) -> impl Display {
        from_fn(move |f| match items.iter().map(|item| item.len() + ", ".len()).sum() {
            ..=LIST_WIDTH => write!(f, "{}", items.iter().format(", ")),
            _ => write!(f, "\n{}{}\n{self}", self.inner(), items.iter().format(&format!(",\n{}", self.inner()))),
        })
    }

    /// A graph after its name.
    fn graph(self, f: &mut Formatter, graph: &GraphProto) -> fmt::Result {
        let mut unwritten: FxHashMap<_, _> = graph.initializer.iter().map(|tensor| (&tensor.name, tensor)).collect();
        let inputs =
            graph.input.iter().map(|input| unwritten.remove(&input.name).map_or_else(|| info(input), initializer));
        let (inputs, outputs) = (inputs.collect_vec(), graph.output.iter().map(info).collect_vec());
        write!(f, "({}) => ({})", self.list(&inputs), self.list(&outputs))?;
        let constants = graph.initializer.iter().filter(|tensor| unwritten.contains_key(&tensor.name));
        let hints = graph.value_info.iter().filter(|hint| !self.is_core && hint.r#type.is_some());
        let hints = hints.filter(|hint| !unwritten.contains_key(&hint.name));
        match constants.map(initializer).chain(hints.map(info)).collect_vec().as_slice() {
            [] => writeln!(f, " {{")?,
            locals => writeln!(f, "\n{self}<{}>\n{self}{{", self.list(locals))?,
        }
        let shown = graph.output.iter().chain(&graph.value_info).filter(|_| self.is_core);
        let types = shown.filter_map(|info| Some((info.name.as_str(), info.r#type.as_ref()?))).collect();
        graph.node.iter().try_for_each(|node| self.inner().node(f, node, &types))?;
        write!(f, "{self}}}")
    }

    fn node(self, f: &mut Formatter, node: &NodeProto, types: &Types) -> fmt::Result {
        write!(f, "{self}")?;
        if !node.name.is_empty() {
            write!(f, "[{}] ", name(&node.name))?;
        }
        for (position, result) in node.output.iter().enumerate() {
            let separator = if position + 1 < node.output.len() { "," } else { "" };
            write!(f, "{}{separator} ", declaration(types.get(result.as_str()).copied(), result))?;
        }
        let domain = node.domain.split('.').filter(|_| !node.domain.is_empty());
        write!(f, "= {}", domain.chain([node.op_type.as_str()]).map(word).format("."))?;
        if !node.overload.is_empty() {
            write!(f, ":{}", word(&node.overload))?;
        }
        let operands = node.input.iter().map(|operand| name(operand)).format(", ");
        let blocks = node.attribute.iter().map(|attribute| self.core_block(node, attribute)).collect_vec();
        let is_tall = node.subgraphs().next().is_some() || blocks.iter().any(Option::is_some);
        let attributes = node.attribute.iter().zip(blocks).format_with(", ", |(attribute, block), emit| match block {
            Some(block) => emit(&format_args!("{} = {block}", attribute.name)),
            None => emit(&self.attribute(attribute)),
        });
        match (node.attribute.is_empty(), is_tall) {
            (true, _) => writeln!(f, " ({operands})"),
            (false, true) => writeln!(f, " ({operands}) <{attributes}>"),
            (false, false) => writeln!(f, " <{attributes}> ({operands})"),
        }
    }

    /// The value of an attribute of a core operator, if it takes several lines.
    fn core_block(self, node: &NodeProto, attribute: &AttributeProto) -> Option<String> {
        let inner = self.inner();
        match (self.is_core && node.domain == core::DOMAIN).then_some(attribute.name.as_str())? {
            core::STAGES => {
                let (last, earlier) = attribute.strings.split_last()?;
                let slots = earlier.iter().zip(node.input.len()..);
                let earlier = slots.map(|(stage, slot)| format!("{inner}{},  # ${slot}\n", quoted(stage))).join("");
                Some(format!("[\n{earlier}{inner}{}\n{self}]", quoted(last)))
            }
            core::LOOPS => {
                let lines =
                    String::from_utf8_lossy(attribute.s()).lines().map(|line| format!("{inner}{line}\n")).join("");
                Some(quoted(format!("\n{lines}{self}")).to_string())
            }
            _ => None,
        }
    }

    fn attribute(self, attribute: &AttributeProto) -> impl Display {
        use AttributeType as Kind;
        from_fn(move |f| {
            let kind = attribute.r#type();
            let is_evident = match kind {
                Kind::Undefined => true,
                _ if !attribute.ref_attr_name.is_empty() => false,
                Kind::Float | Kind::Int | Kind::String | Kind::Tensor | Kind::Graph => true,
                _ => attribute.ints.len() + attribute.floats.len() + attribute.strings.len() > 0,
            };
            write!(f, "{}", word(&attribute.name))?;
            if is_evident { f.write_str(" = ") } else { write!(f, ": {} = ", kind_name(kind)) }?;
            let graphs = attribute.subgraphs().map(|graph| self.subgraph(graph)).format(", ");
            let tensors = attribute.t.as_deref().into_iter().chain(&attribute.tensors).map(tensor).format(", ");
            let types = attribute.tp.iter().chain(&attribute.type_protos).map(ty).format(", ");
            match kind {
                _ if !attribute.ref_attr_name.is_empty() => write!(f, "@{}", word(&attribute.ref_attr_name)),
                Kind::Float => repr(attribute.f()).fmt(f),
                Kind::Int => repr(attribute.i()).fmt(f),
                Kind::String => quoted(attribute.s()).fmt(f),
                Kind::Floats => repr(&attribute.floats).fmt(f),
                Kind::Ints => repr(&attribute.ints).fmt(f),
                Kind::Strings => repr(lossy(&attribute.strings)).quoting(quote).fmt(f),
                Kind::Graph | Kind::Tensor | Kind::TypeProto => write!(f, "{graphs}{tensors}{types}"),
                _ => write!(f, "[{graphs}{tensors}{types}]"),
            }
        })
    }

    /// ONNX's parser takes only a plain word as the name of a subgraph, and none that begins like a number.
    fn subgraph(self, graph: &GraphProto) -> impl Display {
        from_fn(move |f| {
            let name = graph.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let letters = name.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
            let is_safe = is_word(&name) && !is_reserved(&name) && letters.parse::<f32>().is_err();
            write!(f, "{}{name} ", if is_safe { "" } else { "_" })?;
            self.graph(f, graph)
        })
    }
}

fn setting(key: &str, value: impl AsRef<[u8]>) -> Option<String> {
    (!value.as_ref().is_empty()).then(|| format!("{key}: {}", quoted(value)))
}

fn opsets(imports: &[OperatorSetIdProto]) -> Option<String> {
    let entries = imports.iter().map(|import| format!("{} : {}", quoted(&import.domain), import.version));
    (!imports.is_empty()).then(|| format!("opset_import: [{}]", entries.format(", ")))
}

fn entries(entries: &[StringStringEntryProto]) -> String {
    format!(
        "[{}]",
        entries.iter().map(|entry| format!("{}: {}", quoted(&entry.key), quoted(&entry.value))).format(", ")
    )
}

fn info(info: &ValueInfoProto) -> String {
    declaration(info.r#type.as_ref(), &info.name).to_string()
}

fn declaration(known: Option<&TypeProto>, value: &str) -> impl Display {
    from_fn(move |f| match known.filter(|known| known.value.is_some()) {
        Some(known) => write!(f, "{} {}", ty(known), name(value)),
        None => name(value).fmt(f),
    })
}

fn initializer(tensor: &TensorProto) -> String {
    format!("{} = {}", declaration(Some(&tensor.ty()), &tensor.name), data(tensor))
}

fn tensor(tensor: &TensorProto) -> String {
    format!("{} {}{}", ty(&tensor.ty()), if tensor.external_data.is_empty() { "" } else { "= " }, data(tensor))
}

/// Narrow floats are written as their bits, and the 4-bit and 2-bit types as packed bytes.
fn data(tensor: &TensorProto) -> String {
    fn list<const N: usize, T: Repr>(bytes: &[u8], element: fn([u8; N]) -> T) -> String {
        format!("{{{}}}", bytes.as_chunks().0.iter().map(|&bytes| repr(element(bytes))).format(", "))
    }
    let raw = &tensor.raw_data;
    match DType::from_code(tensor.data_type.into()) {
        _ if !tensor.external_data.is_empty() => entries(&tensor.external_data),
        Some(DType::String) => format!("{{{}}}", tensor.string_data.iter().map(quoted).format(", ")),
        Some(DType::F32 | DType::Complex64) => list(raw, f32::from_le_bytes),
        Some(DType::F64 | DType::Complex128) => list(raw, f64::from_le_bytes),
        Some(DType::I64) => list(raw, i64::from_le_bytes),
        Some(DType::U64) => list(raw, u64::from_le_bytes),
        Some(DType::I32) => list(raw, i32::from_le_bytes),
        Some(DType::U32) => list(raw, u32::from_le_bytes),
        Some(DType::I16) => list(raw, i16::from_le_bytes),
        Some(DType::U16 | DType::F16 | DType::BF16) => list(raw, u16::from_le_bytes),
        Some(DType::I8) => list(raw, i8::from_le_bytes),
        Some(DType::F6E2M3 | DType::F6E3M2) => {
            let unpacked = kiln_formats::decode_tensor(tensor).expect("an exported tensor is valid");
            list(unpacked.bytes(), u8::from_le_bytes)
        }
        _ => list(raw, u8::from_le_bytes),
    }
}

fn ty(known: &TypeProto) -> String {
    let item = |item: &Option<Box<TypeProto>>| item.as_deref().map(ty).unwrap_or_default();
    let path = |path: &str| if path.split('.').all(is_word) { path.into() } else { quoted(path).to_string() };
    match &known.value {
        None => format!("{UNDEFINED}[]"),
        Some(Value::TensorType(tensor)) => tensor_type(tensor),
        Some(Value::SparseTensorType(tensor)) => format!("sparse_tensor({})", tensor_type(tensor)),
        Some(Value::SequenceType(sequence)) => format!("seq({})", item(&sequence.elem_type)),
        Some(Value::OptionalType(optional)) => format!("optional({})", item(&optional.elem_type)),
        Some(Value::MapType(map)) => format!("map({}, {})", element(map.key_type), item(&map.value_type)),
        Some(Value::OpaqueType(opaque)) => format!("opaque({}, {})", path(&opaque.domain), path(&opaque.name)),
    }
}

fn tensor_type(tensor: &type_proto::Tensor) -> String {
    match &tensor.shape {
        Some(shape) if shape.dim.is_empty() => element(tensor.elem_type).into(),
        shape => format!("{}[{}]", element(tensor.elem_type), shape.iter().flat_map(|s| &s.dim).map(size).format(", ")),
    }
}

fn element(code: i32) -> &'static str {
    DType::from_code(code.into()).map_or(UNDEFINED, DType::name)
}

fn size(size: &Dimension) -> impl Display {
    from_fn(|f| match &size.value {
        None => f.write_str("?"),
        Some(dimension::Value::DimValue(size)) => size.fmt(f),
        Some(dimension::Value::DimParam(symbol)) => match Expressions::text_of(symbol) {
            Some(expression) => f.write_str(expression),
            None => word(symbol).fmt(f),
        },
    })
}

fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
}

/// Whether a word begins a type.
fn is_reserved(word: &str) -> bool {
    DType::from_name(word).is_some()
        || matches!(word, "seq" | "optional" | "map" | "sparse_tensor" | "opaque" | UNDEFINED)
}

/// A name in a place where no type can be.
fn word(text: &str) -> impl Display {
    from_fn(move |f| if is_word(text) { f.write_str(text) } else { quoted(text).fmt(f) })
}

/// The name of a value, graph or function.
fn name(text: &str) -> impl Display {
    from_fn(move |f| if is_reserved(text) { quoted(text).fmt(f) } else { word(text).fmt(f) })
}

fn quoted(text: impl AsRef<[u8]>) -> impl Display {
    from_fn(move |f| quote(&String::from_utf8_lossy(text.as_ref()), f))
}

/// A carriage return is escaped so that it is not taken for part of a line ending.
fn quote(text: &str, f: &mut Formatter) -> fmt::Result {
    f.write_char('"')?;
    let mut written = 0;
    for (position, _) in text.match_indices(['"', '\\', '\r']) {
        write!(f, "{}\\", &text[written..position])?;
        written = position;
    }
    f.write_str(&text[written..])?;
    f.write_char('"')
}
