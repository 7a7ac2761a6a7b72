//! Values that are made of constants alone, evaluated when an operator asks for them.

use std::collections::BTreeSet;

use itertools::Itertools;
use kiln_tensor::{Tensor, TensorType};
use rustc_hash::{FxHashMap, FxHashSet};

use super::sizes::check_entries;
use super::{Builder, OpError, Result, invalid};
use crate::limits::Excess;
use crate::{Allowance, Array, Graph, Model, NodeId, Op, Unevaluated, Value};

/// The most elements in a tensor that is computed only to learn an operator's argument.
const MAX_COMPUTED: usize = 1 << 24;

/// The values that can be computed at compile time, and those that have been.
pub(super) struct Constants {
    computable: FxHashSet<Value>,
    computed: FxHashMap<Value, Tensor>,
    allowance: Allowance,
    /// The values that turned out to cost more than the allowance.
    too_costly: FxHashSet<Value>,
}

impl Constants {
    pub(super) fn of(model: &Model) -> Constants {
        let (computable, computed, too_costly) = Default::default();
        Constants { computable, computed, allowance: Allowance::of(model), too_costly }
    }

    /// Takes note of the results of a new node.
    pub(super) fn note(&mut self, graph: &Graph, results: &[Value]) {
        let Some(&first) = results.first() else { return };
        let node = &graph[graph.producer(first)];
        let is_modest = |value: &Value| {
            let sizes = graph[*value].ty.as_tensor().and_then(|ty| ty.shape.to_static());
            sizes.is_some_and(|sizes| sizes.into_iter().fold(1, usize::saturating_mul) <= MAX_COMPUTED)
        };
        let has_known_sizes = || match &node.op {
            Op::Kernel(kernel) => kernel.symbols().is_empty(),
            Op::Routine(routine) => routine.symbols().next().is_none(),
            _ => false,
        };
        let from_constants = node.inputs().all(|value| self.computable.contains(&value));
        if matches!(node.op, Op::Constant(_)) || from_constants && results.iter().all(is_modest) && has_known_sizes() {
            self.computable.extend(results);
        }
    }

    pub(super) fn is_computable(&self, value: Value) -> bool {
        self.computable.contains(&value)
    }

    pub(super) fn forget(&mut self, value: Value) {
        self.computable.remove(&value);
        self.computed.remove(&value);
        self.too_costly.remove(&value);
    }

    fn get<'c>(&'c self, graph: &'c Graph, value: Value) -> Option<&'c Tensor> {
        graph.constant(value).or_else(|| self.computed.get(&value))
    }
}

/// The nodes that a value depends on through values for which `follow` holds, in order.
pub(super) fn ancestors(graph: &Graph, value: Value, follow: impl Fn(Value) -> bool) -> BTreeSet<NodeId> {
    let (mut found, mut pending) = (BTreeSet::new(), vec![value]);
    while let Some(value) = pending.pop() {
        if follow(value) && found.insert(graph.producer(value)) {
            pending.extend(graph[graph.producer(value)].inputs());
        }
    }
    found
}

impl Builder<'_> {
    /// The elements of an array, if they can be computed at compile time.
    pub fn value(&mut self, array: &Array) -> Option<Tensor> {
        let (graph, constants) = (&self.graph, &mut self.constants);
        constants.computable.get(&array.value())?;
        for id in ancestors(graph, array.value(), |value| constants.get(graph, value).is_none()) {
            let operands: Vec<&Tensor> = graph[id].inputs().map(|v| constants.get(graph, v)).collect::<Option<_>>()?;
            let types: Vec<TensorType> = graph.results(id).filter_map(|v| graph[v].ty.as_tensor().cloned()).collect();
            match constants.allowance.evaluate(&graph[id].op, &operands, &types) {
                Ok(results) => constants.computed.extend(graph.results(id).zip(results)),
                Err(cause) => {
                    // Otherwise each later node that depends on it would try again.
                    constants.computable.remove(&array.value());
                    constants.too_costly.extend((cause == Unevaluated::TooCostly).then_some(array.value()));
                    return None;
                }
            }
        }
        constants.get(graph, array.value()).cloned()
    }

    /// The elements of the operand called `what`, which must be known at compile time.
    pub fn required_value(&mut self, array: &Array, what: &str) -> Result<Tensor> {
        self.value(array).ok_or_else(|| self.needs_constant(array, what))
    }

    /// The elements of an integer operand that must be known at compile time, such as a list of axes.
    pub fn ints(&mut self, array: &Array, what: &str) -> Result<Vec<i64>> {
        if array.shape().count() == 0 {
            return Ok(Vec::new());
        }
        check_entries(array.shape().count().as_usize().unwrap_or(0), what)?;
        let elements = self.required_value(array, what)?.to_i64s();
        elements.ok_or_else(|| invalid!("{what} must be integers, not {}", array.dtype()))
    }

    /// The one element of an integer operand that must be known at compile time.
    pub fn int(&mut self, array: &Array, what: &str) -> Result<i64> {
        self.ints(array, what)?.into_iter().exactly_one().map_err(|_| invalid!("{what} must have one element"))
    }

    /// The element of an array, if it has just one and that is known at compile time.
    pub fn number(&mut self, array: &Array) -> Option<f64> {
        (array.shape().count() == 1).then(|| self.value(array))??.to_f64s()?.pop()
    }

    /// The error for the operand called `what`, which is not known at compile time and has to be.
    pub fn needs_constant(&self, array: &Array, what: &str) -> OpError {
        let graph = &self.graph;
        let nodes = ancestors(graph, array.value(), |_| true);
        if self.constants.too_costly.iter().any(|&value| nodes.contains(&graph.producer(value))) {
            return Excess::Folding(what.into()).into();
        }
        let inputs =
            nodes.into_iter().filter(|&id| matches!(graph[id].op, Op::Input { .. })).flat_map(|id| graph.results(id));
        OpError::NeedsConstant { what: what.into(), inputs: inputs.map(|value| graph[value].name.clone()).collect() }
    }
}
