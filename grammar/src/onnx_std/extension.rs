//! The extension block: the model in protobuf's text format, less what the body says.
//!
//! Nodes, initializers, inputs and outputs are matched by position, and attributes by name. The body wins.

use std::mem::take;
use std::sync::LazyLock;

use kiln_formats::proto::type_proto::Value;
use kiln_formats::proto::{
    AttributeProto, AttributeType, DESCRIPTORS, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto,
};
use kiln_formats::{FormatError, omitted};
use miette::Diagnostic;
use prost_reflect::text_format::FormatOptions;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use rustc_hash::FxHashMap;

use crate::error::Fault;
use crate::syntax::Result;

/// How deeply messages may nest, as in a binary file.
const NESTING_LIMIT: usize = 100;

static MODEL: LazyLock<MessageDescriptor> = LazyLock::new(|| {
    let schema = DescriptorPool::decode(DESCRIPTORS).ok();
    schema.and_then(|schema| schema.get_message_by_name("onnx.ModelProto")).expect("the schema is built in")
});

pub(super) fn parse(block: &str) -> Result<ModelProto> {
    check_nesting(block)?;
    let fault =
        |span, cause: &dyn std::error::Error| Fault { message: format!("in the extension block: {cause}"), span };
    let message = DynamicMessage::parse_text_format(MODEL.clone(), block).map_err(|error| {
        let label = error.labels().into_iter().flatten().next();
        let (start, length) = label.map_or((block.len(), 0), |label| (label.offset(), label.len()));
        fault(block.floor_char_boundary(start)..block.ceil_char_boundary(start + length), &error)
    })?;
    message.transcode_to().map_err(|error| fault(0..0, &error))
}

/// The parser of the text format recurses without a limit of its own.
fn check_nesting(block: &str) -> Result<()> {
    let (mut bytes, mut depth) = (block.bytes().enumerate(), 0usize);
    while let Some((offset, byte)) = bytes.next() {
        match byte {
            b'{' | b'<' if depth == NESTING_LIMIT => {
                return Err(Fault {
                    message: format!("this is nested more than {depth} deep"),
                    span: offset..offset + 1,
                });
            }
            b'{' | b'<' => depth += 1,
            b'}' | b'>' => depth = depth.saturating_sub(1),
            b'#' => drop(bytes.find(|&(_, byte)| byte == b'\n')),
            b'"' | b'\'' => {
                while bytes.find(|&(_, inner)| inner == byte || inner == b'\\').is_some_and(|(_, inner)| inner != byte)
                {
                    bytes.next();
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// Fills in a model that was read from the body.
pub(super) fn merge(model: &mut ModelProto, mut patch: ModelProto) {
    if let (Some(graph), Some(mut graph_patch)) = (&mut model.graph, patch.graph.take()) {
        // The body of a model with functions may have them inlined, and then its nodes are not those of the block.
        if !patch.functions.is_empty() && graph.node.len() != graph_patch.node.len() {
            graph_patch.node.clear();
        }
        merge_graph(graph, graph_patch);
    }
    let body = take(model);
    *model = ModelProto { ir_version: body.ir_version, opset_import: body.opset_import, graph: body.graph, ..patch };
}

fn merge_graph(graph: &mut GraphProto, mut patch: GraphProto) {
    fn by_position<T>(mut items: Vec<T>, patches: &mut Vec<T>, merge: fn(&mut T, T)) -> Vec<T> {
        items.iter_mut().zip(take(patches)).for_each(|(item, patch)| merge(item, patch));
        items
    }
    let body = take(graph);
    // The body may lack the inputs that have initializers, and nothing says where they were.
    if body.input.len() < patch.input.len() {
        patch.input.clear();
    }
    *graph = GraphProto {
        name: if body.name.is_empty() { take(&mut patch.name) } else { body.name },
        node: by_position(body.node, &mut patch.node, merge_node),
        initializer: by_position(body.initializer, &mut patch.initializer, merge_tensor),
        input: by_position(body.input, &mut patch.input, merge_info),
        output: by_position(body.output, &mut patch.output, merge_info),
        ..patch
    };
}

fn merge_node(node: &mut NodeProto, mut patch: NodeProto) {
    let NodeProto { input, output, op_type, domain, mut attribute, doc_string, line, .. } = take(node);
    // The body sorts attributes by name, and the block has their own order.
    let patches = take(&mut patch.attribute).into_iter().enumerate();
    let mut patches: FxHashMap<_, _> =
        patches.map(|(position, patch)| (patch.name.clone(), (position, patch))).collect();
    attribute.sort_by_key(|attribute| patches.get(&attribute.name).map_or(usize::MAX, |&(position, _)| position));
    for attribute in &mut attribute {
        if let Some((_, patch)) = patches.remove(&attribute.name) {
            merge_attribute(attribute, patch);
        }
    }
    let doc_string = if patch.doc_string.is_empty() { doc_string } else { take(&mut patch.doc_string) };
    *node = NodeProto { input, output, op_type, domain, attribute, doc_string, line, ..patch };
}

fn merge_attribute(attribute: &mut AttributeProto, patch: AttributeProto) {
    let has_value = patch.s.is_some()
        || patch.tp.is_some()
        || patch.sparse_tensor.is_some()
        || patch.strings.len() + patch.tensors.len() + patch.type_protos.len() + patch.sparse_tensors.len() > 0;
    if omitted::count(attribute).is_some() && has_value || !patch.ref_attr_name.is_empty() {
        *attribute = patch;
        return;
    }
    attribute.doc_string = patch.doc_string;
    attribute.t.iter_mut().zip(patch.t).for_each(|(tensor, patch)| merge_tensor(tensor, *patch));
    attribute.g.iter_mut().zip(patch.g).for_each(|(graph, patch)| merge_graph(graph, *patch));
    attribute.graphs.iter_mut().zip(patch.graphs).for_each(|(graph, patch)| merge_graph(graph, patch));
}

fn merge_tensor(tensor: &mut TensorProto, patch: TensorProto) {
    let lengths = [patch.float_data.len(), patch.double_data.len(), patch.int32_data.len(), patch.int64_data.len()];
    let others = [patch.uint64_data.len(), patch.string_data.len(), patch.raw_data.len(), patch.external_data.len()];
    if lengths.into_iter().chain(others).any(|length| length > 0) || !omitted::is_omitted(tensor) {
        let TensorProto { name, dims, data_type, line, .. } = take(tensor);
        *tensor = TensorProto { name: if name.is_empty() { patch.name } else { name }, dims, data_type, line, ..patch };
    }
}

/// The body writes an unknown rank, and every type but a tensor's, as a scalar.
fn merge_info(info: &mut ValueInfoProto, patch: ValueInfoProto) {
    (info.doc_string, info.metadata_props) = (patch.doc_string, patch.metadata_props);
    let Some(patch) = patch.r#type else { return };
    let ty = info.r#type.get_or_insert_default();
    ty.denotation = patch.denotation;
    match (&mut ty.value, patch.value) {
        (Some(Value::TensorType(tensor)), Some(Value::TensorType(patch))) => {
            tensor.shape.take_if(|shape| shape.dim.is_empty() && patch.shape.is_none());
            let sizes =
                tensor.shape.iter_mut().zip(patch.shape).flat_map(|(ours, patch)| ours.dim.iter_mut().zip(patch.dim));
            sizes.for_each(|(size, patch)| size.denotation = patch.denotation);
        }
        (_, None) => {}
        (value, other) => *value = other,
    }
}

/// The block for a model whose body has been written.
pub(super) fn write(mut model: ModelProto) -> Result<String, FormatError> {
    (model.ir_version, model.opset_import) = Default::default();
    if let Some(graph) = &mut model.graph {
        graph.name.clear();
        graph.for_each_graph(strip_graph);
    }
    let mut message = DynamicMessage::new(MODEL.clone());
    message.transcode_from(&model).map_err(|_| FormatError::TooDeep)?;
    Ok(message.to_text_format_with_options(&FormatOptions::new().pretty(true)))
}

fn strip_graph(graph: &mut GraphProto) {
    for info in graph.input.iter_mut().chain(&mut graph.output) {
        info.name.clear();
        if let Some(Value::TensorType(tensor)) = info.r#type.as_mut().and_then(|ty| ty.value.as_mut()) {
            tensor.elem_type = 0;
            tensor.shape.iter_mut().flat_map(|shape| &mut shape.dim).for_each(|size| size.value = None);
        }
    }
    for tensor in &mut graph.initializer {
        tensor.name.clear();
        strip_tensor(tensor);
    }
    for node in &mut graph.node {
        (node.input, node.output, node.op_type, node.domain) = Default::default();
        node.attribute.iter_mut().for_each(strip_attribute);
    }
}

fn strip_attribute(attribute: &mut AttributeProto) {
    if omitted::count(attribute).is_some() {
        attribute.ref_attr_name.clear();
    }
    if super::write::placeholder_count(attribute).is_none() {
        (attribute.i, attribute.f, attribute.s) = Default::default();
        (attribute.ints, attribute.floats, attribute.strings) = Default::default();
    }
    if attribute.r#type() == AttributeType::Tensor {
        attribute.t.as_deref_mut().into_iter().for_each(strip_tensor);
    }
}

fn strip_tensor(tensor: &mut TensorProto) {
    (tensor.dims, tensor.data_type) = Default::default();
    if omitted::is_omitted(tensor) {
        (tensor.external_data, tensor.data_location) = Default::default();
    }
}
