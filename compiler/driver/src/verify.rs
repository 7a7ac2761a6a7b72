//! Finding where a compiled model departs from the interpreter.
//!
//! Making every value an output would undo the fusions under suspicion. So the search cuts the model short instead,
//! bisecting for the node with which its results first go wrong.

use std::ops::Range;

use itertools::Itertools;
use kiln_graph::{Graph, Model, Node, Op, Origin, Port, Rewriter, Value, ValueInfo};
use kiln_passes::{dce, varying};
use kiln_tensor::Datum;

use crate::data::worst_distance;
use crate::testing::interpret;
use crate::{Options, Result, Values, compile};

/// How a compiled model compares with the unoptimised one in the interpreter.
#[derive(Clone, Debug)]
pub struct Verdict {
    /// The greatest [`distance`](crate::distance) among the outputs.
    pub error: f64,
    /// Where it begins, if it is past the tolerance and a node can be blamed.
    pub departure: Option<Departure>,
}

/// The first source node whose compiled value is wrong.
#[derive(Clone, Debug)]
pub struct Departure {
    /// The node.
    pub node: Origin,
    /// The error of the model cut short after it.
    pub error: f64,
    /// Why it is wrong.
    pub cause: Cause,
}

/// Why a compiled value differs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The pass of this name changed the result.
    Pass(String),
    /// The graph is right after every pass, so the schedule or the back end is wrong.
    CodeGeneration,
    /// The node's kernel is right on the interpreter's own inputs: it only amplifies earlier rounding.
    Rounding,
}

/// Compiles and runs a model, and looks for the cause if an output is further than `tolerance` from the interpreter's.
pub fn verify(model: &Model, inputs: &Values, options: &Options, threads: usize, tolerance: f64) -> Result<Verdict> {
    let search = Search { model, inputs, options, threads, tolerance };
    let error = search.error(model, inputs)?;
    let departure = if error > tolerance { search.departure()? } else { None };
    Ok(Verdict { error, departure })
}

struct Search<'a> {
    model: &'a Model,
    inputs: &'a Values,
    options: &'a Options,
    threads: usize,
    tolerance: f64,
}

impl Search<'_> {
    fn error(&self, model: &Model, inputs: &Values) -> Result<f64> {
        let found = compile(model.clone(), self.options)?.session(self.threads)?.run(inputs)?;
        Ok(worst_distance(&found, &interpret(model, inputs)?))
    }

    fn departure(&self) -> Result<Option<Departure>> {
        // The first `right` nodes give right values, and the first `wrong` nodes do not.
        let (mut right, mut wrong) = (0, self.model.graph.len());
        while wrong - right > 1 {
            let middle = right.midpoint(wrong);
            if self.error(&self.cut(middle), self.inputs)? > self.tolerance {
                wrong = middle;
            } else {
                right = middle;
            }
        }
        let culprit = self.model.graph.nodes().nth(right).and_then(|(_, node)| node.origins.first());
        let Some(node) = culprit.cloned() else { return Ok(None) };
        let cut = self.cut(wrong);
        let (kernel, inputs) = self.isolate(self.first_fused_with(&cut, &node)?.min(right)..wrong)?;
        let cause = if self.error(&kernel, &inputs)? > self.tolerance {
            self.blame(kernel, &inputs)?
        } else if self.error(&self.cut(right), self.inputs)? == 0.0 {
            // There was no rounding to amplify, so the fault shows only among the earlier nodes.
            self.blame(cut.clone(), self.inputs)?
        } else {
            Cause::Rounding
        };
        Ok(Some(Departure { node, error: self.error(&cut, self.inputs)?, cause }))
    }

    /// The model's first `length` nodes. Its outputs are all that the others or the model's outputs read of them.
    fn cut(&self, length: usize) -> Model {
        let graph = &self.model.graph;
        let is_computed = |value: &Value| graph[graph.producer(*value)].inputs().next().is_some();
        self.part(length, live_across(graph, length).filter(is_computed), &Values::new())
    }

    /// The position of the earliest source node that shares a kernel with `node` in the compiled model.
    fn first_fused_with(&self, model: &Model, node: &Origin) -> Result<usize> {
        let mut optimised = model.clone();
        self.options.passes().run(&mut optimised)?;
        let kernels =
            optimised.graph.nodes().map(|(_, kernel)| &kernel.origins).filter(|origins| origins.contains(node));
        let fused = kernels.flatten().collect_vec();
        let mut nodes = self.model.graph.nodes();
        Ok(nodes.position(|(_, node)| node.origins.iter().any(|origin| fused.contains(&origin))).unwrap_or(usize::MAX))
    }

    /// A model that computes a range of nodes from the interpreter's values of earlier ones, and its inputs.
    fn isolate(&self, nodes: Range<usize>) -> Result<(Model, Values)> {
        let graph = &self.model.graph;
        let varies = varying(graph);
        let earlier = live_across(graph, nodes.start).filter(|&value| varies[graph.producer(value).index()]);
        let mut known = interpret(&self.part(nodes.start, earlier, &Values::new()), self.inputs)?;
        // Integers are exact already, and those that make up shapes must stay known at compile time.
        known.retain(|_, datum| datum.as_tensor().is_some_and(|tensor| tensor.dtype().is_float()));
        let results = live_across(graph, nodes.end).filter(|&value| nodes.contains(&graph.producer(value).index()));
        let kernel = self.part(nodes.end, results, &known);
        known.extend(self.inputs.clone());
        Ok((kernel, known))
    }

    /// A model of the first `length` nodes with these outputs, in which inputs take the place of the `known` values.
    fn part(&self, length: usize, outputs: impl Iterator<Item = Value>, known: &Values) -> Model {
        let graph = &self.model.graph;
        let mut rewriter = Rewriter::new(graph);
        let is_input = |node: &Node| matches!(node.op, Op::Input { .. });
        for (id, _) in graph.nodes().filter(|(id, node)| id.index() < length || is_input(node)) {
            rewriter.keep(id);
            let results = graph.results(id).map(|value| match known.get(&label(value)) {
                Some(Datum::Tensor(tensor)) => {
                    let info = ValueInfo::new(label(value), tensor.ty());
                    rewriter.new.add(Node::new(Op::Input { default: None }, []), [info])[0]
                }
                _ => rewriter.successor(value),
            });
            let results = results.collect_vec();
            rewriter.forward(id, results);
        }
        let port = |value| Port {
            value: rewriter.successor(value),
            info: ValueInfo::new(label(value), graph[value].ty.clone()),
        };
        let outputs = outputs.map(port).collect();
        rewriter.new.outputs = outputs;
        Model { graph: dce(&rewriter.new), ..self.model.clone() }
    }

    /// The first pass after which the interpreter gives a wrong result, if there is one.
    fn blame(&self, mut model: Model, inputs: &Values) -> Result<Cause> {
        let expected = interpret(&model, inputs)?;
        let pipeline = self.options.passes();
        for pass in pipeline.passes() {
            pass.run(&mut model)?;
            if worst_distance(&interpret(&model, inputs)?, &expected) > self.tolerance {
                return Ok(Cause::Pass(pass.name().into()));
            }
        }
        Ok(Cause::CodeGeneration)
    }
}

/// The results of the first `length` nodes that a later node or an output reads.
fn live_across(graph: &Graph, length: usize) -> impl Iterator<Item = Value> {
    let read_later = graph.nodes().skip(length).flat_map(|(_, node)| node.inputs());
    let read = read_later.chain(graph.outputs.iter().map(|port| port.value));
    read.filter(move |&value| graph.producer(value).index() < length).unique()
}

/// A name for a value that no other has.
fn label(value: Value) -> String {
    format!("kiln.verify.{}", value.index())
}
