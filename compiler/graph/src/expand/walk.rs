//! Expands the nodes of a graph in order, inlining the model's functions.

use std::borrow::Cow;
use std::rc::Rc;

use indexmap::IndexMap;
use itertools::Itertools;

use super::functions::Functions;
use super::{Builder, Call, ExpandError, LATEST_OPSET, OpError, Result, ensure, invalid};
use crate::limits::{Excess, MAX_DEPTH, most_expansions};
use crate::ops::{Attributes, Operator};
use crate::{Attribute, Function, Graph, Model, Node, OnnxOp, Op, Port, Value, ValueInfo};

/// The first version of ONNX's IR in which a caller may override an initializer.
const OVERRIDABLE_SINCE: i64 = 4;

/// What to do at a node that kiln cannot expand although it may be valid.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnUnknown {
    Fail,
    TrustHints,
}

/// Where in the model the expansion is.
#[derive(Clone)]
pub(super) struct Scope<'m> {
    model: &'m Model,
    functions: Rc<Functions<'m>>,
    /// The functions being inlined, the innermost last, each with the attributes of its call.
    calls: Vec<(&'m Function, Rc<IndexMap<String, Attribute>>)>,
    depth: usize,
    on_unknown: OnUnknown,
}

impl<'m> Scope<'m> {
    pub(super) fn of(model: &'m Model, on_unknown: OnUnknown) -> Scope<'m> {
        Scope { model, functions: Rc::new(Functions::of(model)), calls: Vec::new(), depth: 0, on_unknown }
    }

    fn opset(&self, domain: &str) -> i64 {
        let local = self.calls.last().and_then(|(function, _)| function.opsets.get(domain));
        local.or_else(|| self.model.opsets.get(domain)).copied().unwrap_or(LATEST_OPSET)
    }

    /// The operator with each reference replaced by the caller's attribute, or dropped if there is none.
    fn resolve<'o>(&self, op: &'o OnnxOp) -> Cow<'o, OnnxOp> {
        let refers = op.attributes.values().any(|value| matches!(value, Attribute::Reference { .. }));
        let Some((function, given)) = self.calls.last().filter(|_| refers) else { return Cow::Borrowed(op) };
        let mut resolved = op.clone();
        resolved.attributes.retain(|_, value| {
            let Attribute::Reference { name, .. } = value else { return true };
            let actual = given.get(name).or_else(|| function.attributes.get(name)?.as_ref());
            actual.map(|actual| *value = actual.clone()).is_some()
        });
        Cow::Owned(resolved)
    }
}

/// The new value of an output, given those of all the graph's values.
pub(super) fn output(graph: &Graph, values: &[Option<Value>], port: &Port) -> Result<Value, ExpandError> {
    let missing = || invalid!("the output {:?} has no value", port.info.name);
    values[port.value.index()].ok_or_else(|| missing().at(graph.origin(graph.producer(port.value))))
}

impl Builder<'_> {
    /// Expands the nodes of a subgraph into the graph being built, and gives its outputs.
    pub fn inline(&mut self, graph: &Graph, inputs: &[Option<Value>], captures: &[Value]) -> Result<Vec<Value>> {
        let values = self.walk_inside(graph, inputs, captures)?;
        Ok(graph.outputs.iter().map(|port| output(graph, &values, port)).try_collect()?)
    }

    /// Expands the main graph, and gives the new value for each of its own.
    pub(super) fn walk_model(&mut self) -> Result<Vec<Option<Value>>, ExpandError> {
        let graph = &self.scope.model.graph;
        self.most_inlined = most_expansions(self.scope.functions.count_nodes(graph)?);
        let attempt = |b: &mut Self| {
            let values = b.walk(graph, None, &[])?;
            for (old, new) in graph.outputs.iter().filter_map(|port| Some((port.value, values[port.value.index()]?))) {
                b.require_fixed_rank(new).map_err(|error| error.at(graph.origin(graph.producer(old))))?;
            }
            Ok(values)
        };
        self.search(attempt, ExpandError::is_misfit)
    }

    fn walk_inside(
        &mut self,
        graph: &Graph,
        inputs: &[Option<Value>],
        captures: &[Value],
    ) -> Result<Vec<Option<Value>>> {
        if self.scope.depth == MAX_DEPTH {
            return Err(Excess::Depth.into());
        }
        self.inlined += graph.len() + 1;
        if self.inlined > self.most_inlined {
            return Err(Excess::Expansions(self.most_inlined).into());
        }
        let most = graph.inputs().count();
        ensure!(inputs.len() <= most, "{:?} takes {most} inputs, not {}", graph.name, inputs.len());
        let caller = (self.origins.clone(), self.name.clone());
        self.scope.depth += 1;
        let values = self.walk(graph, Some(inputs), captures);
        self.scope.depth -= 1;
        (self.origins, self.name) = caller;
        Ok(values?)
    }

    /// Without `inputs`, the graph's inputs become those of the graph being built.
    fn walk(
        &mut self,
        graph: &Graph,
        inputs: Option<&[Option<Value>]>,
        captures: &[Value],
    ) -> Result<Vec<Option<Value>>, ExpandError> {
        let mut inputs = inputs.map(<[_]>::iter);
        let mut values: Vec<Option<Value>> = vec![None; graph.value_count()];
        for (id, node) in graph.nodes() {
            let infos = graph.results(id).map(|value| graph[value].clone()).collect_vec();
            self.origins = if node.origins.is_empty() { vec![graph.origin(id)] } else { node.origins.clone() };
            self.name = infos.iter().map(|info| &info.name).find(|name| !name.is_empty()).unwrap_or(&node.name).clone();
            let results = match (&node.op, &mut inputs) {
                (Op::Input { .. }, Some(inputs)) => Ok(vec![inputs.next().copied().flatten()]),
                (Op::Capture(position), _) => Ok(vec![captures.get(*position).copied()]),
                _ => self.expand_node(node, &values, &infos),
            };
            // Control flow carries nothing but tensors of known rank.
            let has_hints = || self.scope.depth == 0 || infos.iter().all(|info| info.ty.as_tensor().is_some());
            let results = match results {
                Err(error) if self.scope.on_unknown == OnUnknown::TrustHints && error.is_ignorance() && has_hints() => {
                    self.add(Node::new(Op::Input { default: None }, []), infos).into_iter().map(Some).collect()
                }
                results => results.map_err(|error| error.at(graph.origin(id)))?,
            };
            graph.results(id).zip(results).for_each(|(old, new)| values[old.index()] = new);
        }
        self.note_types(graph, &values);
        Ok(values)
    }

    fn expand_node(
        &mut self,
        node: &Node,
        values: &[Option<Value>],
        infos: &[ValueInfo],
    ) -> Result<Vec<Option<Value>>> {
        let operands = node.operands.iter().map(|operand| values[(*operand)?.index()]).collect_vec();
        let captures: Option<Vec<Value>> = node.captures.iter().map(|value| values[value.index()]).collect();
        let captures = captures.ok_or_else(|| invalid!("a subgraph reads an input that the caller omits"))?;
        let first_new = self.graph.value_count();
        let frozen = self.scope.model.ir_version < OVERRIDABLE_SINCE;
        let results = match &node.op {
            Op::Onnx(op) => {
                self.for_either_rank(operands, |b, operands| b.expand_operator(op, operands, captures.clone(), infos))?
            }
            Op::Input { default: Some(tensor) } if frozen => vec![Some(self.constant(tensor.clone()).value())],
            Op::Input { .. } if let Some(input) = infos.first().and_then(|info| self.container_input(info)) => {
                vec![Some(input)]
            }
            Op::Constant(tensor) => vec![Some(self.constant(tensor.clone()).value())],
            _ => {
                if let Some(position) = operands.iter().position(Option::is_none) {
                    return Err(OpError::MissingOperand(position));
                }
                self.add(Node { operands, captures, ..node.clone() }, infos.to_vec()).into_iter().map(Some).collect()
            }
        };
        for (position, info) in infos.iter().enumerate().filter(|(_, info)| !info.name.is_empty()) {
            match results.get(position) {
                Some(&Some(new)) if new.index() >= first_new => self.graph.info_mut(new).name = info.name.clone(),
                Some(_) => {}
                None => return Err(invalid!("it has {} outputs, not {}", results.len(), position + 1)),
            }
        }
        Ok(results)
    }

    fn expand_operator(
        &mut self,
        op: &OnnxOp,
        operands: Vec<Option<Value>>,
        captures: Vec<Value>,
        infos: &[ValueInfo],
    ) -> Result<Vec<Option<Value>>> {
        let op = self.scope.resolve(op);
        if let Some(function) = self.scope.functions.get(&op) {
            return self.call_function(function, &op, &operands);
        }
        let opset = self.scope.opset(&op.domain);
        let call = Call::new(&self.graph, opset, &operands, captures, infos);
        let results = match Operator::parse(&op) {
            Err(OpError::Unsupported) if let Some(expansion) = self.scope.model.expansions.get(&op) => {
                Attributes::read_all(&op, |attributes| expansion(self, &call, attributes))?
            }
            operator => {
                let operator = operator?;
                ensure!(!op.domain.is_empty() || opset <= LATEST_OPSET, "opset {opset} is newer than {LATEST_OPSET}");
                operator.expand(self, &call)?
            }
        };
        call.check_all_read()?;
        results.0.into_iter().map(|value| self.abbreviate(value).map(Some)).collect()
    }
}

impl<'m> Builder<'m> {
    fn call_function(
        &mut self,
        function: &'m Function,
        op: &OnnxOp,
        operands: &[Option<Value>],
    ) -> Result<Vec<Option<Value>>> {
        if let Some(name) = op.attributes.keys().find(|name| !function.attributes.contains_key(*name)) {
            return Err(OpError::UnreadAttribute(name.clone()));
        }
        if self.scope.calls.iter().any(|(caller, _)| std::ptr::eq(*caller, function)) {
            return Err(Excess::Recursion(op.op_type.clone()).into());
        }
        self.scope.calls.push((function, Rc::new(op.attributes.clone())));
        let values = self.walk_inside(&function.body, operands, &[]);
        self.scope.calls.pop();
        let values = values?;
        Ok(function.body.outputs.iter().map(|port| values[port.value.index()]).collect())
    }
}
