//! Fitting patterns to values.

use std::ops::Index;

use kiln_graph::ops::{Attributes, Field};
use kiln_graph::{Graph, Op, Value};

use super::{Form, Pattern};

const COMMUTATIVE: [&str; 13] =
    ["Add", "Mul", "Sum", "Mean", "Max", "Min", "Equal", "And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor"];

/// The values that a pattern's names stand for. Indexing by a name that has none panics.
#[derive(Clone)]
pub struct Match<'g> {
    /// The graph that they are in.
    pub graph: &'g Graph,
    values: Vec<(&'static str, Value)>,
}

impl<'g> Match<'g> {
    pub(super) fn new(graph: &'g Graph) -> Match<'g> {
        Match { graph, values: Vec::new() }
    }

    /// The value of a name, unless that is of an omitted operand or of an alternative that was not taken.
    pub fn get(&self, name: &str) -> Option<Value> {
        self.entry(name).copied()
    }

    /// The typed attributes of the ONNX node that computes a named value.
    pub fn attributes<A: Field>(&self, name: &str) -> Option<A> {
        let Op::Onnx(op) = &self.graph[self.graph.producer(self.get(name)?)].op else { return None };
        Attributes::parse(op).ok()
    }

    fn entry(&self, name: &str) -> Option<&Value> {
        self.values.iter().find_map(|(own, value)| (*own == name).then_some(value))
    }

    /// The match with one more name, unless that stands for another value already.
    fn bind(mut self, name: &'static str, value: Option<Value>) -> Option<Match<'g>> {
        match self.get(name) {
            None => self.values.extend(value.map(|value| (name, value))),
            bound if bound != value => return None,
            _ => {}
        }
        Some(self)
    }
}

impl Index<&str> for Match<'_> {
    type Output = Value;

    fn index(&self, name: &str) -> &Value {
        self.entry(name).unwrap_or_else(|| panic!("the match has no value named {name:?}"))
    }
}

impl Pattern {
    /// Every way to extend a match so that an operand fits. A later operand may rule out all but the last of them.
    pub(super) fn search<'g>(&self, operand: Option<Value>, found: Match<'g>) -> Vec<Match<'g>> {
        let graph = found.graph;
        match (&*self.0, operand) {
            (Form::Anything, Some(_)) | (Form::Omitted, None) => vec![found],
            (Form::Named(inner, name), _) => {
                inner.search(operand, found).into_iter().filter_map(|found| found.bind(name, operand)).collect()
            }
            (Form::Tested(inner, test), _) => {
                let ways = inner.search(operand, found);
                if ways.is_empty() || operand.is_none_or(|value| test(graph, value)) { ways } else { Vec::new() }
            }
            (Form::Either(choices), _) => {
                choices.iter().flat_map(|choice| choice.search(operand, found.clone())).collect()
            }
            (Form::Op { name, operands: patterns, accepts }, Some(value)) => {
                let id = graph.producer(value);
                let fits = matches!(&graph[id].op, Op::Onnx(op) if op.is(name) && accepts(op));
                match &graph[id].operands[..] {
                    _ if !fits || graph.results(id).next() != Some(value) => Vec::new(),
                    &[a, b] if a != b && COMMUTATIVE.contains(&name.as_str()) => {
                        [[a, b], [b, a]].iter().flat_map(|order| search_all(patterns, order, found.clone())).collect()
                    }
                    operands => search_all(patterns, operands, found),
                }
            }
            _ => Vec::new(),
        }
    }
}

/// Every way in which each operand fits its pattern, and none is left over.
fn search_all<'g>(patterns: &[Pattern], operands: &[Option<Value>], found: Match<'g>) -> Vec<Match<'g>> {
    if operands.iter().skip(patterns.len()).any(Option::is_some) {
        return Vec::new();
    }
    patterns.iter().enumerate().fold(vec![found], |ways, (position, pattern)| {
        let operand = operands.get(position).copied().flatten();
        ways.into_iter().flat_map(|found| pattern.search(operand, found)).collect()
    })
}
