//! Graphs to messages.

mod names;
mod types;

use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use kiln_graph::{Attribute, Function, Graph, Model, Node, OnnxOp, Op, Placeholder, Type, ValueInfo};
use kiln_tensor::Tensor;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::proto::{
    AttributeProto, AttributeType, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto,
    ValueInfoProto,
};
use crate::remainder::{OmittedInitializer, ValueRemainder, restore};
use crate::tensor::put_tensor;
use crate::{FormatError, omitted};
use names::Names;
use types::value_info;

/// The first version of the IR in which an initializer need not be an input.
const CONSTANT_INITIALIZERS: i64 = 4;
/// The first version of the IR in which a model may have functions.
const LOCAL_FUNCTIONS: i64 = 8;

/// The message for a model of ONNX operators, with unique names and all tensors as raw data.
pub fn export(model: &Model) -> Result<ModelProto, FormatError> {
    let mut exporter = Exporter::default();
    let graph = Some(exporter.graph(&model.graph, &[])?);
    let has_constants = || model.graphs().flat_map(Graph::nodes).any(|(_, node)| matches!(node.op, Op::Constant(_)));
    let ir_version = match model.ir_version {
        1..LOCAL_FUNCTIONS if !model.functions.is_empty() => LOCAL_FUNCTIONS,
        1..CONSTANT_INITIALIZERS if has_constants() => CONSTANT_INITIALIZERS,
        version => version,
    };
    Ok(ModelProto {
        ir_version,
        opset_import: opsets(&model.opsets),
        graph,
        functions: model.functions.iter().map(|function| exporter.function(function)).try_collect()?,
        ..restore(&model.details)
    })
}

#[derive(Default)]
struct Exporter {
    /// For each graph that is being written, the names that it has defined so far.
    visible: Vec<FxHashSet<Arc<str>>>,
}

impl Exporter {
    fn function(&mut self, function: &Function) -> Result<FunctionProto, FormatError> {
        let remainder: FunctionProto = restore(&function.body.details);
        let body = self.graph(&function.body, &[])?;
        let constants = body.initializer.into_iter().map(|tensor| {
            let output = vec![tensor.name.clone()];
            let value = AttributeProto::of_kind(AttributeType::Tensor);
            let attribute = vec![AttributeProto { name: "value".into(), t: Some(tensor.into()), ..value }];
            NodeProto { op_type: "Constant".into(), output, attribute, ..NodeProto::default() }
        });
        let defaults = function.attributes.iter().filter_map(|(name, default)| Some((name, default.as_ref()?)));
        let required = function.attributes.iter().filter(|(_, default)| default.is_none());
        let names = |infos: &[ValueInfoProto]| infos.iter().map(|info| info.name.clone()).collect();
        let (input, output) = (names(&body.input), names(&body.output));
        let infos = [body.input, body.output, body.value_info].into_iter().flatten().filter(says_something);
        Ok(FunctionProto {
            name: body.name,
            domain: Some(function.domain.clone()),
            overload: function.overload.clone(),
            opset_import: opsets(&function.opsets),
            attribute: required.map(|(name, _)| name.clone()).collect(),
            attribute_proto: self.attributes(defaults, &remainder.attribute_proto, &[])?,
            input,
            output,
            value_info: infos.unique_by(|info| info.name.clone()).collect(),
            node: constants.chain(body.node).collect(),
            ..remainder
        })
    }

    /// `captures` has the name of each value that the node which owns the graph captures.
    fn graph(&mut self, graph: &Graph, captures: &[Arc<str>]) -> Result<GraphProto, FormatError> {
        let names = Names::choose(graph, captures, &self.visible);
        let mut proto = GraphProto { name: graph.name.to_string(), ..restore(&graph.details) };
        let declare = |name: &str, info: &ValueInfo| ValueInfoProto { name: name.into(), ..value_info(info) };
        let mut aliases = Vec::new();
        for (port, name) in graph.outputs.iter().zip(&names.ports) {
            proto.output.push(declare(name, &port.info));
            if *name != names[port.value] {
                let (input, output) = (vec![names[port.value].to_string()], vec![name.to_string()]);
                aliases.push(NodeProto { op_type: "Identity".into(), input, output, ..NodeProto::default() });
            }
        }
        let outputs: FxHashMap<&str, usize> = names.ports.iter().map(|name| &**name).zip(0..).collect();
        // Inputs and initializers are in scope from the start, wherever their nodes are.
        let leaves =
            graph.nodes().filter(|(_, node)| !matches!(node.op, Op::Onnx(_)) || omitted_weight(node).is_some());
        self.visible.push(leaves.flat_map(|(id, _)| graph.results(id)).map(|value| names[value].clone()).collect());
        for (id, node) in graph.nodes() {
            let mut results = graph.results(id).map(|value| declare(&names[value], &graph[value])).collect_vec();
            let initializer = |tensor: &Tensor| {
                graph.results(id).next().map(|value| {
                    let remainder = restore::<ValueRemainder>(&graph[value].details).initializer;
                    put_tensor(tensor, TensorProto { name: names[value].to_string(), ..remainder })
                })
            };
            match (&node.op, omitted_weight(node)) {
                (Op::Capture(_), _) => continue,
                (Op::Input { default }, _) => {
                    proto.initializer.extend(default.as_ref().and_then(initializer));
                    proto.input.append(&mut results);
                }
                (Op::Constant(tensor), _) => {
                    proto.initializer.extend(initializer(tensor));
                    results.retain(|info| !info.doc_string.is_empty() || !info.metadata_props.is_empty());
                }
                (_, Some(tensor)) => {
                    proto.initializer.extend(results.pop().map(|info| TensorProto { name: info.name, ..tensor }));
                }
                (Op::Onnx(op), _) => {
                    let output = results.iter().map(|info| info.name.clone()).collect();
                    proto.node.push(NodeProto { output, ..self.node(node, op, &names)? });
                }
                (core, _) => return Err(FormatError::CoreOperator(core.name().into())),
            }
            for info in results.into_iter().filter(says_something) {
                match outputs.get(info.name.as_str()).map(|&position| &mut proto.output[position]) {
                    Some(output) if output.r#type.is_none() => output.r#type = info.r#type,
                    Some(output) if output.r#type == info.r#type => {}
                    _ => proto.value_info.push(info),
                }
            }
            if let Some(visible) = self.visible.last_mut() {
                visible.extend(graph.results(id).map(|value| names[value].clone()));
            }
        }
        self.visible.pop();
        proto.node.extend(aliases.into_iter().unique_by(|alias| alias.output.clone()));
        names::separate_nodes(&mut proto.node);
        Ok(proto)
    }

    fn node(&mut self, node: &Node, op: &OnnxOp, names: &Names) -> Result<NodeProto, FormatError> {
        let remainder: NodeProto = restore(&node.details);
        let captures = node.captures.iter().map(|&value| names[value].clone()).collect_vec();
        Ok(NodeProto {
            name: node.name.to_string(),
            domain: op.domain.clone(),
            op_type: op.op_type.clone(),
            overload: op.overload.clone(),
            input: node.operands.iter().map(|operand| operand.map_or("", |value| &names[value]).into()).collect(),
            attribute: self.attributes(op.attributes.iter(), &remainder.attribute, &captures)?,
            ..remainder
        })
    }

    fn attributes<'a>(
        &mut self,
        attributes: impl Iterator<Item = (&'a String, &'a Attribute)>,
        remainders: &[AttributeProto],
        captures: &[Arc<str>],
    ) -> Result<Vec<AttributeProto>, FormatError> {
        let remainders: FxHashMap<_, _> = remainders.iter().map(|remainder| (&remainder.name, remainder)).collect();
        let nothing = AttributeProto::default();
        // Attributes are large, so spare room for them would be most of a graph.
        let mut protos = Vec::with_capacity(attributes.size_hint().0);
        for (name, value) in attributes {
            let remainder = remainders.get(name).copied().unwrap_or(&nothing);
            let proto = self.attribute(value, remainder, captures)?;
            protos.push(AttributeProto { name: name.clone(), doc_string: remainder.doc_string.clone(), ..proto });
        }
        Ok(protos)
    }

    fn attribute(
        &mut self,
        value: &Attribute,
        remainder: &AttributeProto,
        captures: &[Arc<str>],
    ) -> Result<AttributeProto, FormatError> {
        let tensor =
            |tensor, remainder: Option<&TensorProto>| put_tensor(tensor, remainder.cloned().unwrap_or_default());
        let ty = |ty: &Type, original: Option<&_>| original.cloned().or_else(|| types::ty(ty)).unwrap_or_default();
        let mut proto = AttributeProto::default();
        match value {
            Attribute::Int(value) => proto.i = Some(*value),
            Attribute::Float(value) => proto.f = Some(*value),
            Attribute::String(value) => proto.s = Some(value.clone()),
            Attribute::Tensor(value) => proto.t = Some(tensor(value, remainder.t.as_deref()).into()),
            Attribute::Graph(value) => proto.g = Some(self.subgraph(value, captures)?.into()),
            Attribute::Type(value) => proto.tp = Some(ty(value, remainder.tp.as_ref())),
            Attribute::Ints(values) => proto.ints = values.clone(),
            Attribute::Floats(values) => proto.floats = values.clone(),
            Attribute::Strings(values) => proto.strings = values.clone(),
            Attribute::Tensors(values) => {
                proto.tensors =
                    values.iter().zip(0..).map(|(value, at)| tensor(value, remainder.tensors.get(at))).collect();
            }
            Attribute::Graphs(values) => {
                proto.graphs = values.iter().map(|value| self.subgraph(value, captures)).try_collect()?;
            }
            Attribute::Types(values) => {
                proto.type_protos =
                    values.iter().zip(0..).map(|(value, at)| ty(value, remainder.type_protos.get(at))).collect();
            }
            Attribute::Reference { name, .. } => proto.ref_attr_name = name.clone(),
            Attribute::Omitted(placeholder) => proto = omitted_attribute(placeholder),
        }
        proto.set_type(kind(value));
        Ok(proto)
    }

    fn subgraph(&mut self, graph: &Graph, captures: &[Arc<str>]) -> Result<GraphProto, FormatError> {
        let proto = self.graph(graph, captures)?;
        // ONNX's checker and its text syntax both want a name.
        Ok(if proto.name.is_empty() { GraphProto { name: "subgraph".into(), ..proto } } else { proto })
    }
}

fn kind(value: &Attribute) -> AttributeType {
    match value {
        Attribute::Int(_) => AttributeType::Int,
        Attribute::Float(_) => AttributeType::Float,
        Attribute::String(_) => AttributeType::String,
        Attribute::Tensor(_) | Attribute::Omitted(Placeholder::Tensor(_)) => AttributeType::Tensor,
        Attribute::Graph(_) => AttributeType::Graph,
        Attribute::Type(_) => AttributeType::TypeProto,
        Attribute::Ints(_) => AttributeType::Ints,
        Attribute::Floats(_) => AttributeType::Floats,
        Attribute::Strings(_) => AttributeType::Strings,
        Attribute::Tensors(_) => AttributeType::Tensors,
        Attribute::Graphs(_) => AttributeType::Graphs,
        Attribute::Types(_) => AttributeType::TypeProtos,
        Attribute::Reference { kind, .. } | Attribute::Omitted(Placeholder::Other { kind, .. }) => {
            (*kind).try_into().unwrap_or_default()
        }
    }
}

fn omitted_attribute(placeholder: &Placeholder) -> AttributeProto {
    match placeholder {
        Placeholder::Other { kind, count } => omitted::attribute((*kind).try_into().unwrap_or_default(), *count),
        Placeholder::Tensor(ty) => {
            let dims = ty.shape.iter().map(|size| size.constant_term()).collect();
            let mut tensor = TensorProto { data_type: ty.dtype.code(), dims, ..TensorProto::default() };
            omitted::omit(&mut tensor);
            AttributeProto { t: Some(tensor.into()), ..AttributeProto::of_kind(AttributeType::Tensor) }
        }
    }
}

/// The initializer that a node stands for, if it is one whose data was omitted.
fn omitted_weight(node: &Node) -> Option<TensorProto> {
    node.details.get::<OmittedInitializer>()?;
    let Op::Onnx(op) = &node.op else { return None };
    let Attribute::Omitted(placeholder) = op.attributes.get("value")? else { return None };
    omitted_attribute(placeholder).t.map(|tensor| *tensor)
}

fn says_something(info: &ValueInfoProto) -> bool {
    !info.name.is_empty() && (info.r#type.is_some() || !info.doc_string.is_empty() || !info.metadata_props.is_empty())
}

fn opsets(opsets: &IndexMap<String, i64>) -> Vec<OperatorSetIdProto> {
    opsets.iter().map(|(domain, &version)| OperatorSetIdProto { domain: domain.clone(), version }).collect()
}
