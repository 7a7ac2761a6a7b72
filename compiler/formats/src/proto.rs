//! ONNX's protobuf messages, generated from `onnx.proto`.

pub use attribute_proto::AttributeType;
pub use generated::*;
use tensor_shape_proto::{Dimension, dimension};

#[allow(missing_docs, clippy::all)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/onnx.rs"));
}

/// The schema, as an encoded `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/onnx.descriptors"));

impl ModelProto {
    /// Calls `visit` on the initializers and tensor attributes at every depth.
    pub fn for_each_tensor(&mut self, mut visit: impl FnMut(&mut TensorProto)) {
        let mut graphs: Vec<&mut GraphProto> = self.graph.iter_mut().collect();
        let mut attributes: Vec<&mut AttributeProto> = Vec::new();
        for function in &mut self.functions {
            attributes.extend(&mut function.attribute_proto);
            attributes.extend(function.node.iter_mut().flat_map(|node| &mut node.attribute));
        }
        while !graphs.is_empty() || !attributes.is_empty() {
            for graph in graphs.drain(..) {
                graph.initializer.iter_mut().for_each(&mut visit);
                attributes.extend(graph.node.iter_mut().flat_map(|node| &mut node.attribute));
            }
            for attribute in attributes.drain(..) {
                attribute.t.as_deref_mut().into_iter().chain(&mut attribute.tensors).for_each(&mut visit);
                graphs.extend(attribute.subgraphs_mut());
            }
        }
    }
}

impl GraphProto {
    /// Calls `visit` on this graph, and then on those inside it at every depth.
    pub fn for_each_graph(&mut self, mut visit: impl FnMut(&mut GraphProto)) {
        let mut pending = vec![self];
        while let Some(graph) = pending.pop() {
            visit(graph);
            let attributes = graph.node.iter_mut().flat_map(|node| &mut node.attribute);
            pending.extend(attributes.flat_map(AttributeProto::subgraphs_mut));
        }
    }
}

impl NodeProto {
    /// The graphs in its attributes.
    pub fn subgraphs(&self) -> impl Iterator<Item = &GraphProto> {
        self.attribute.iter().flat_map(AttributeProto::subgraphs)
    }
}

impl AttributeProto {
    /// An attribute of this kind, with no value yet.
    pub fn of_kind(kind: AttributeType) -> AttributeProto {
        AttributeProto { r#type: kind.into(), ..AttributeProto::default() }
    }

    /// The graphs that it holds.
    pub fn subgraphs(&self) -> impl Iterator<Item = &GraphProto> {
        self.g.as_deref().into_iter().chain(&self.graphs)
    }

    fn subgraphs_mut(&mut self) -> impl Iterator<Item = &mut GraphProto> {
        self.g.as_deref_mut().into_iter().chain(&mut self.graphs)
    }

    /// Its kind. The oldest models do not state it, and only fill in the value.
    pub fn kind(&self) -> AttributeType {
        let filled = [
            (self.r#type() != AttributeType::Undefined, self.r#type()),
            (self.f.is_some(), AttributeType::Float),
            (self.i.is_some(), AttributeType::Int),
            (self.s.is_some(), AttributeType::String),
            (self.t.is_some(), AttributeType::Tensor),
            (self.g.is_some(), AttributeType::Graph),
            (!self.floats.is_empty(), AttributeType::Floats),
            (!self.ints.is_empty(), AttributeType::Ints),
            (!self.strings.is_empty(), AttributeType::Strings),
            (!self.tensors.is_empty(), AttributeType::Tensors),
            (!self.graphs.is_empty(), AttributeType::Graphs),
        ];
        filled.into_iter().find_map(|(filled, kind)| filled.then_some(kind)).unwrap_or_default()
    }
}

impl TensorProto {
    /// Its element type and shape.
    pub fn ty(&self) -> TypeProto {
        let sizes = self.dims.iter().map(|&size| Some(dimension::Value::DimValue(size)));
        type_proto::Value::TensorType(type_proto::Tensor { elem_type: self.data_type, shape: Some(sizes.collect()) })
            .into()
    }
}

impl From<type_proto::Value> for TypeProto {
    fn from(value: type_proto::Value) -> TypeProto {
        TypeProto { value: Some(value), denotation: String::new() }
    }
}

impl FromIterator<Option<dimension::Value>> for TensorShapeProto {
    fn from_iter<I: IntoIterator<Item = Option<dimension::Value>>>(sizes: I) -> TensorShapeProto {
        TensorShapeProto { dim: sizes.into_iter().map(|value| Dimension { value, ..Dimension::default() }).collect() }
    }
}

impl StringStringEntryProto {
    /// A key and its value.
    pub fn new(key: impl ToString, value: impl ToString) -> StringStringEntryProto {
        StringStringEntryProto { key: key.to_string(), value: value.to_string() }
    }
}
