//! Graphs as kiln models. NNVM's operators become ONNX's, and the rest stay opaque.

mod builder;
mod operators;
mod shapes;
mod windows;

use std::collections::HashMap;

use itertools::Itertools;
use kiln_graph::expand::ExpandError;
use kiln_graph::{Attribute, Model, Op, Port, Type, Value, ValueInfo};
use kiln_tensor::{DType, Dim, Shape, TensorType, repr};

use crate::graph::{Entry, Kind, Node};
use crate::{Graph, Params, Place, Result, TvmError};
use builder::Builder;

/// The domain of `tvm_op` nodes, whose operators are the names of their functions.
const COMPILED: &str = "tvm";
/// The domain of named operators that have no translation.
const UNKNOWN: &str = "nnvm";
const IR_VERSION: i64 = 10;
const OPSET: i64 = 21;

/// The model of a graph. The inputs that `params` name are its weights.
pub fn import(graph: &Graph, params: &Params) -> Result<Model> {
    let mut model = Model { ir_version: IR_VERSION, opsets: [(String::new(), OPSET)].into(), ..Model::default() };
    model.graph.name = "graph".into();
    let mut names = Names::of_inputs(graph);
    // The value of each entry. Results that only training uses have none.
    let mut values: Vec<Option<Value>> = Vec::new();
    for node in &graph.nodes {
        let entries = graph.entries.as_ref().map(|entries| &entries[node.results.clone()]);
        let missing = || node.place().inconsistent("it reads a result that exists only in training");
        let operands = node.operands.iter().map(|&entry| values[entry].ok_or_else(missing)).try_collect()?;
        let mut info = |position: usize| {
            let name = if position == 0 { node.name.clone() } else { format!("{}:{position}", node.name) };
            ValueInfo::new(names.unique(name), entries.map_or(Type::Unknown, |entries| entries[position].ty().into()))
        };
        let mut builder = Builder::new(&mut model.graph, node, operands);
        let (domain, operator) = match &node.kind {
            Kind::Input => {
                values.push(Some(input(&mut model.graph, node, entries.and_then(<[_]>::first), params)?));
                continue;
            }
            Kind::Call { function, .. } => (COMPILED, function),
            Kind::Named(operator) => match operators::translation(operator).filter(|_| !node.results.is_empty()) {
                Some(translate) => {
                    let result = translate(&mut builder)?;
                    values.push(Some(builder.finish(result, info(0))?));
                    values.resize(node.results.end, None);
                    continue;
                }
                None => (UNKNOWN, operator),
            },
        };
        let text = |(name, value): (&String, &String)| (name.clone(), Attribute::String(value.clone().into()));
        let attributes = node.attributes.unread.iter().map(text).collect();
        values.extend(builder.opaque(domain, operator, attributes, (0..node.results.len()).map(info)).map(Some));
        model.opsets.insert(domain.into(), 1);
    }
    let mut given = vec![false; values.len()];
    for (position, &entry) in graph.heads.iter().enumerate() {
        let missing = || Place::Graph.inconsistent(format!("head {position} exists only in training"));
        let value = values[entry].ok_or_else(missing)?;
        let mut info = model.graph[value].clone();
        if std::mem::replace(&mut given[entry], true) {
            info.name = names.unique(info.name.to_string()).into();
        }
        model.graph.outputs.push(Port { value, info });
    }
    Ok(model)
}

/// Whether a model has operators that [`import`] left opaque.
pub fn is_opaque(model: &Model) -> bool {
    [COMPILED, UNKNOWN].iter().any(|&domain| model.opsets.contains_key(domain))
}

/// Why a model cannot be compiled, if `error` comes of a `tvm_op` node.
pub fn refusal(error: &ExpandError) -> Option<TvmError> {
    let ExpandError::Unsupported(unsupported) = error else { return None };
    let calls = unsupported.iter().filter(|operator| operator.domain == COMPILED);
    // `__nop` and `__copy` are not in the library, so another function makes a better example.
    let call = &calls.min_by_key(|operator| operator.first.op_type.starts_with("__"))?.first;
    Some(TvmError::Opaque { node: call.name.to_string(), function: call.op_type.to_string() })
}

fn input(graph: &mut kiln_graph::Graph, node: &Node, entry: Option<&Entry>, params: &Params) -> Result<Value> {
    if let Some(tensor) = params.get(&node.name) {
        entry.map_or(Ok(()), |entry| entry.admit(&node.name, tensor))?;
        return Ok(graph.add_constant(&*node.name, tensor.clone()));
    }
    let ty = entry.map_or_else(|| declared_type(node), |entry| Ok(entry.ty().into()))?;
    Ok(graph.add(kiln_graph::Node::new(Op::Input { default: None }, []), [ValueInfo::new(&*node.name, ty)])[0])
}

/// The type that an input's own attributes give it. A size of 0 is left open.
fn declared_type(node: &Node) -> Result<Type> {
    use DType::{F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
    const FLAGS: [DType; 11] = [F32, F64, F16, U8, I32, I8, I64, I16, U16, U32, U64];
    let mut attributes = node.attributes.clone();
    let flag: i64 = attributes.optional("__dtype__")?.unwrap_or(0);
    let invalid = || TvmError::InvalidDltype { place: node.place().clone(), dltype: flag.to_string() };
    let dtype = *FLAGS.get(flag.max(0) as usize).ok_or_else(invalid)?;
    let sizes: Vec<i64> = attributes.optional("__shape__")?.unwrap_or_default();
    let count = sizes.iter().try_fold(1i64, |count, &size| count.checked_mul(size.max(1)));
    if count.is_none_or(|count| count > Dim::LIMIT) {
        return Err(attributes.bad("__shape__", "at most 2^47 elements", repr(&sizes).to_string()));
    }
    let dim = |(axis, &size): (usize, &i64)| {
        if size > 0 { Dim::from(size) } else { Dim::symbol(&format!("{}_{axis}", node.name)) }
    };
    let shape = Shape::from_iter(sizes.iter().enumerate().map(dim));
    Ok(if sizes.is_empty() { Type::Unranked(dtype) } else { TensorType::new(dtype, shape).into() })
}

/// The names of values, each with the last number that was put after it. TVM lets nodes share a name.
struct Names(HashMap<String, usize>);

impl Names {
    fn of_inputs(graph: &Graph) -> Names {
        let inputs = graph.nodes.iter().filter(|node| matches!(node.kind, Kind::Input));
        Names(inputs.map(|node| (node.name.clone(), 0)).collect())
    }

    fn unique(&mut self, stem: String) -> String {
        let mut name = stem.clone();
        while name.is_empty() || self.0.contains_key(&name) {
            let number = self.0.entry(stem.clone()).or_default();
            *number += 1;
            name = format!("{stem}_{number}");
        }
        self.0.insert(name.clone(), 0);
        name
    }
}
