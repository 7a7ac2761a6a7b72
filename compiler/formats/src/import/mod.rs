//! Messages to graphs. Each part of a message is moved into the graph, and the rest is kept as details.

mod attribute;
mod order;
mod types;

use std::mem::take;
use std::path::Path;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use kiln_graph::{
    Attribute, Details, Function, Graph, Model, Node, OnnxOp, Op, Origin, Placeholder, Port, Type, Value, ValueInfo,
};
use kiln_tensor::{Tensor, TensorType};
use rustc_hash::FxHashMap;

use crate::error::line_number;
use crate::external::Folder;
use crate::proto::{FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto, ValueInfoProto};
use crate::remainder::{OmittedInitializer, ValueRemainder, keep, restore};
use crate::tensor::{DENSE_LIMIT, take_sparse, take_tensor, tensor_type};
use crate::{ImportError, Place, Problem, omitted};

/// The model that a message describes. Its external data, if it may have any, is in `folder`.
pub fn import(mut proto: ModelProto, folder: Option<&Path>) -> Result<Model, ImportError> {
    let graph = proto.graph.take().ok_or_else(|| Place::Model.error(Problem::NoGraph))?;
    let mut importer =
        Importer { folder: Folder::new(folder), dense_budget: DENSE_LIMIT, anonymous_dims: 0, scopes: Vec::new() };
    Ok(Model {
        ir_version: take(&mut proto.ir_version),
        opsets: opsets(take(&mut proto.opset_import)),
        graph: importer.graph(graph)?,
        functions: take(&mut proto.functions).into_iter().map(|function| importer.function(function)).try_collect()?,
        details: keep(proto),
        ..Model::default()
    })
}

/// It recurses into subgraphs, whose depth every reader limits.
struct Importer<'p> {
    folder: Folder<'p>,
    dense_budget: usize,
    anonymous_dims: usize,
    /// The graphs being built, outermost first.
    scopes: Vec<Scope>,
}

#[derive(Default)]
struct Scope {
    graph: Graph,
    values: FxHashMap<Arc<str>, Value>,
    /// The value infos and outputs of values that are still to be defined.
    hints: FxHashMap<Arc<str>, ValueInfo>,
    /// The values that the subgraphs of the current node have read so far.
    captures: IndexSet<Value>,
}

/// An initializer, and what is left of its message.
struct Initializer {
    data: Data,
    remainder: TensorProto,
    line: u64,
}

enum Data {
    Given(Tensor),
    Omitted(TensorType),
}

impl Importer<'_> {
    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("a graph is being built")
    }

    fn function(&mut self, mut proto: FunctionProto) -> Result<Function, ImportError> {
        let place = Place::named("function", &proto.name, 0);
        let mut attributes: IndexMap<_, _> = take(&mut proto.attribute).into_iter().map(|name| (name, None)).collect();
        let defaults = self.attributes(&mut proto.attribute_proto).map_err(|problem| place.error(problem))?;
        attributes.extend(defaults.into_iter().map(|(name, default)| (name, Some(default))));
        let value_info = take(&mut proto.value_info);
        let [input, output] = [&mut proto.input, &mut proto.output].map(|names| declare(take(names), &value_info));
        let (name, node) = (take(&mut proto.name), take(&mut proto.node));
        let mut body = self.graph(GraphProto { name, node, input, output, value_info, ..GraphProto::default() })?;
        let (domain, overload) = (domain(proto.domain.take().unwrap_or_default()), take(&mut proto.overload));
        let opsets = opsets(take(&mut proto.opset_import));
        body.details = keep(proto);
        Ok(Function { domain, overload, opsets, attributes, body })
    }

    fn graph(&mut self, mut proto: GraphProto) -> Result<Graph, ImportError> {
        self.scopes.push(Scope::default());
        let mut initializers = self.initializers(&mut proto)?;
        for input in take(&mut proto.input) {
            let place = Place::named("input", &input.name, input.line);
            let initializer = initializers.get_mut(&input.name).and_then(Option::take);
            let info = self.value_info(input);
            self.add_leaf(info, initializer, true).map_err(|problem| place.error(problem))?;
        }
        let outputs = take(&mut proto.output).into_iter().map(|output| (output.line, self.value_info(output)));
        let outputs = outputs.collect_vec();
        let mut hints: FxHashMap<_, _> = outputs.iter().map(|(_, info)| (info.name.clone(), info.clone())).collect();
        let declared = take(&mut proto.value_info).into_iter().map(|hint| self.value_info(hint));
        hints.extend(declared.map(|info| (info.name.clone(), info)));
        self.scope().hints = hints;
        for (name, initializer) in initializers.into_iter().filter_map(|(name, left)| Some((name, left?))) {
            let (place, info) = (Place::named("initializer", &name, initializer.line), self.scope().take_hint(&name));
            self.add_leaf(info, Some(initializer), false).map_err(|problem| place.error(problem))?;
        }
        for node in order::sorted(take(&mut proto.node))? {
            let origin = origin(&node);
            self.add_node(node, origin.clone()).map_err(|problem| Place::Node(origin).error(problem))?;
        }
        for (line, info) in outputs {
            let value = self.resolve(&info.name);
            let value = value.map_err(|problem| Place::named("output", &info.name, line).error(problem))?;
            self.scope().graph.outputs.push(Port { value, info });
        }
        let mut graph = take(&mut self.scope().graph);
        self.scopes.pop();
        graph.name = take(&mut proto.name).into();
        graph.details = keep(proto);
        Ok(graph)
    }

    /// Takes the dense and sparse initializers of a graph, each in a slot that an input can take it from.
    fn initializers(&mut self, graph: &mut GraphProto) -> Result<IndexMap<String, Option<Initializer>>, ImportError> {
        let mut initializers = IndexMap::new();
        let mut insert = |data: Result<_, Problem>, mut remainder: TensorProto, line| {
            let name = take(&mut remainder.name);
            let place = Place::named("initializer", &name, line);
            let initializer = Initializer { data: data.map_err(|problem| place.error(problem))?, remainder, line };
            let earlier = initializers.insert(name.clone(), Some(initializer));
            earlier.map_or(Ok(()), |_| Err(place.error(Problem::Redefined(name))))
        };
        for mut proto in take(&mut graph.initializer) {
            let line = proto.line;
            let data = match omitted::is_omitted(&proto) {
                true => tensor_type(&proto).map(Data::Omitted),
                false => take_tensor(&mut proto, &mut self.folder).map(Data::Given),
            };
            insert(data, proto, line)?;
        }
        for mut proto in take(&mut graph.sparse_initializer) {
            let data = take_sparse(&mut proto, &mut self.folder, &mut self.dense_budget).map(Data::Given);
            insert(data, proto.values.unwrap_or_default(), 0)?;
        }
        Ok(initializers)
    }

    /// Adds an input, an initializer, or a value that is both.
    fn add_leaf(&mut self, mut info: ValueInfo, data: Option<Initializer>, is_input: bool) -> Result<(), Problem> {
        let node = match data {
            None => Node::new(Op::Input { default: None }, []),
            Some(Initializer { data: Data::Given(tensor), remainder, .. }) => {
                if !is_input || info.ty == Type::Unknown {
                    info.ty = tensor.ty().into();
                }
                info.details = keep(ValueRemainder { initializer: remainder, ..restore(&info.details) });
                Node::new(if is_input { Op::Input { default: Some(tensor) } } else { Op::Constant(tensor) }, [])
            }
            Some(Initializer { data: Data::Omitted(ty), line, .. }) => {
                info.ty = ty.clone().into();
                let attributes = [("value".into(), Attribute::Omitted(Placeholder::Tensor(ty)))].into();
                let op = OnnxOp { op_type: "Constant".into(), attributes, ..OnnxOp::default() };
                let origins =
                    vec![Origin { name: info.name.clone(), op_type: "Constant".into(), line: line_number(line) }];
                Node { origins, details: Details::new(OmittedInitializer), ..Node::new(Op::Onnx(op.into()), []) }
            }
        };
        self.scope().define(node, vec![info])
    }

    fn add_node(&mut self, mut proto: NodeProto, origin: Origin) -> Result<(), Problem> {
        let inputs = take(&mut proto.input);
        let operands = inputs.iter().map(|name| (!name.is_empty()).then(|| self.resolve(name)).transpose());
        let operands = operands.try_collect()?;
        let mut op = OnnxOp {
            domain: domain(take(&mut proto.domain)),
            op_type: take(&mut proto.op_type),
            overload: take(&mut proto.overload),
            attributes: self.attributes(&mut proto.attribute)?,
        };
        if op.domain.is_empty() && op.op_type == "Constant" {
            attribute::rename_sparse_value(&mut op.attributes);
        }
        let scope = self.scope();
        let results = take(&mut proto.output).iter().map(|name| scope.take_hint(name)).collect();
        let node = Node {
            name: take(&mut proto.name).into(),
            operands,
            captures: scope.captures.drain(..).collect(),
            origins: vec![origin],
            details: keep(NodeProto { line: 0, ..proto }),
            ..Node::new(Op::Onnx(op.into()), [])
        };
        scope.define(node, results)
    }

    /// The value with this name, captured through each graph between its own and the current one.
    fn resolve(&mut self, name: &str) -> Result<Value, Problem> {
        let mut scopes = self.scopes.iter().enumerate().rev();
        let found = scopes.find_map(|(depth, scope)| Some((depth, *scope.values.get(name)?)));
        let (depth, mut value) = found.ok_or_else(|| Problem::Undefined(name.into()))?;
        for depth in depth + 1..self.scopes.len() {
            let outer = &mut self.scopes[depth - 1];
            let (slot, info) = (outer.captures.insert_full(value).0, outer.graph[value].clone());
            let inner = &mut self.scopes[depth];
            value = inner.graph.add(Node::new(Op::Capture(slot), []), [info])[0];
            inner.values.insert(name.into(), value);
        }
        Ok(value)
    }
}

impl Scope {
    fn take_hint(&mut self, name: &str) -> ValueInfo {
        self.hints.remove(name).unwrap_or_else(|| ValueInfo::new(name, Type::Unknown))
    }

    fn define(&mut self, node: Node, results: Vec<ValueInfo>) -> Result<(), Problem> {
        for value in self.graph.add(node, results) {
            let name = &self.graph[value].name;
            if !name.is_empty() && self.values.insert(name.clone(), value).is_some() {
                return Err(Problem::Redefined(name.to_string()));
            }
        }
        Ok(())
    }
}

/// Gives each name its declaration, but only once: a list that repeats a name must not multiply it.
fn declare(names: Vec<String>, declarations: &[ValueInfoProto]) -> Vec<ValueInfoProto> {
    let mut unused: FxHashMap<&String, _> = declarations.iter().map(|info| (&info.name, info)).collect();
    let declare = |name| unused.remove(&name).cloned().unwrap_or(ValueInfoProto { name, ..ValueInfoProto::default() });
    names.into_iter().map(declare).collect()
}

fn origin(node: &NodeProto) -> Origin {
    let name = std::iter::once(&node.name).chain(&node.output).find(|name| !name.is_empty());
    let name = name.map_or("", String::as_str).into();
    Origin { name, op_type: node.op_type.as_str().into(), line: line_number(node.line) }
}

fn domain(name: String) -> String {
    if name == "ai.onnx" { String::new() } else { name }
}

fn opsets(imports: Vec<OperatorSetIdProto>) -> IndexMap<String, i64> {
    imports.into_iter().map(|import| (domain(import.domain), import.version)).collect()
}
