//! ONNX nodes of the domain `kiln` to the core operators that they spell.

use std::sync::Arc;

use itertools::Itertools;
use kiln_graph::{
    Array, Attribute, Bundle, Graph, If, Kernel, Loop, Model, Node, OnnxOp, Op, Rewriter, Routine, Type, ValueInfo,
};

use super::{BRANCHES, DOMAIN, Expressions, LOOPS, STAGES, dim, formula, loops, map_sizes};
use crate::error::{Fault, Source};
use crate::syntax::Result;

/// The model with its core operators, facts and expressions in place.
pub(crate) fn raise(mut model: Model, expressions: &Expressions, source: &Source) -> Result<Model> {
    let is_core = |node: &Node| matches!(&node.op, Op::Onnx(op) if op.domain == DOMAIN);
    if expressions.dims.is_empty() && !model.graphs().flat_map(Graph::nodes).any(|(_, node)| is_core(node)) {
        return Ok(model);
    }
    let bodies = model.functions.iter_mut().map(|function| &mut function.body);
    for graph in bodies.chain([&mut model.graph]) {
        *graph = raise_graph(graph, &[], expressions, source)?;
    }
    Ok(model)
}

/// `captures` has the type of each value that the node which owns the graph captures.
fn raise_graph(graph: &Graph, captures: &[Type], expressions: &Expressions, source: &Source) -> Result<Graph> {
    let expand =
        |info: &ValueInfo| ValueInfo { ty: map_sizes(&info.ty, &|size| expressions.expand(size)), ..info.clone() };
    let mut rewriter = Rewriter::new(graph);
    for (id, node) in graph.nodes() {
        let mut node = rewriter.translate(node.clone());
        let mut results = graph.results(id).map(|value| expand(&graph[value])).collect_vec();
        let captured = node.captures.iter().map(|&value| rewriter.new[value].ty.clone()).collect_vec();
        for subgraph in node.op.subgraphs_mut() {
            *subgraph = raise_graph(subgraph, &captured, expressions, source)?;
        }
        match &mut node.op {
            Op::Capture(slot) => results[0].ty = captures[*slot].clone(),
            Op::Onnx(op) if op.domain == DOMAIN => {
                let line = node.origins.first().and_then(|origin| origin.line);
                let mut spelling = Spelling { op: std::mem::take(op), line, source };
                if spelling.declare(&mut rewriter.new)? {
                    spelling.finish(results.len(), 0)?;
                    continue;
                }
                let operands = node.operands.iter().map(|operand| operand.and_then(|value| rewriter.new.array(value)));
                node.op = spelling.core_op(operands.collect(), &mut results)?;
            }
            _ => {}
        }
        let results = rewriter.new.add(node, results);
        rewriter.forward(id, results);
    }
    let mut raised = rewriter.finish();
    raised.outputs.iter_mut().for_each(|port| port.info = expand(&port.info));
    Ok(raised)
}

/// A node of the domain `kiln`, whose attributes are taken as they are read.
struct Spelling<'s> {
    op: OnnxOp,
    line: Option<usize>,
    source: &'s Source<'s>,
}

impl Spelling<'_> {
    /// Adds the fact or bundle that it spells to a graph, and says whether it spells one.
    fn declare(&mut self, graph: &mut Graph) -> Result<bool> {
        let text = |text: &str| Ok(Arc::<str>::from(text));
        match self.op.op_type.as_str() {
            "Fact" => {
                let message = self.optional("message", text)?.unwrap_or_default();
                graph.facts.insert(self.required("holds", |text| dim::read_fact(text, &message))?);
            }
            "Bundle" => {
                let bundle = Bundle { sequence: self.count("sequence")? != 0, optional: self.count("optional")? != 0 };
                graph.bundles.insert(self.required("name", text)?, bundle);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn core_op(mut self, operands: Vec<Option<Array>>, results: &mut [ValueInfo]) -> Result<Op> {
        let (op, result_count) = match self.op.op_type.as_str() {
            "Kernel" => (Op::Kernel(self.kernel(operands)?), 1),
            "Routine" => {
                let dims = self.list("dims", dim::read_whole)?;
                let mut amount = |name| self.optional(name, dim::read_whole).map(Option::unwrap_or_default);
                let (scratch, work) = (amount("scratch")?, amount("work")?);
                let function = self.required(LOOPS, loops::read)?;
                (Op::Routine(Arc::new(Routine { function, dims, scratch, work })), results.len())
            }
            "Size" => (Op::Size(self.required("symbol", dim::read_symbol)?), 0),
            "If" => {
                let branches = [self.graph(BRANCHES[0])?, self.graph(BRANCHES[1])?];
                (Op::If(If { branches, sizes: self.list("sizes", dim::read_symbol)? }.into()), results.len())
            }
            "Loop" => {
                let op = Loop {
                    body: self.graph("body")?,
                    trips: self.required("trips", dim::read_whole)?,
                    conditional: self.count("conditional")? != 0,
                    iteration: self.required("iteration", dim::read_symbol)?,
                    sizes: self.list("sizes", dim::read_symbol)?,
                };
                (Op::Loop(op.into()), results.len())
            }
            _ => return Err(self.fault("there is no such core operator")),
        };
        self.finish(results.len(), result_count)?;
        if let Op::Kernel(kernel) = &op {
            results[0].ty = kernel.result().ty().into();
        }
        Ok(op)
    }

    fn kernel(&mut self, operands: Vec<Option<Array>>) -> Result<Kernel> {
        let slot = |(slot, operand): (usize, Option<Array>)| match operand {
            Some(array) => Ok(Array::new(slot, array.ty().clone())),
            None => Err(self.fault(format!("operand ${slot} needs a tensor type of known rank"))),
        };
        let mut arrays: Vec<Array> = operands.into_iter().enumerate().map(slot).try_collect()?;
        let operands = arrays.len();
        let mut stage = |text: &str| {
            let formula = formula::read(text, &arrays)?;
            arrays.push(Array::new(arrays.len(), formula.ty()));
            Ok(formula)
        };
        let mut stages = self.list(STAGES, &mut stage)?;
        stages.extend(self.optional("formula", stage)?);
        Kernel::new(operands, self.count("rows")?, stages).ok_or_else(|| self.fault("expected `formula` or `stages`"))
    }

    fn count(&mut self, name: &str) -> Result<usize> {
        match self.op.attributes.shift_remove(name) {
            None => Ok(0),
            Some(Attribute::Int(count @ 0..)) => Ok(count as usize),
            Some(_) => Err(self.fault(format!("`{name}` must be an integer that is not negative"))),
        }
    }

    fn graph(&mut self, name: &str) -> Result<Graph> {
        match self.op.attributes.shift_remove(name) {
            Some(Attribute::Graph(graph)) => Ok(*graph),
            _ => Err(self.fault(format!("expected a graph as the attribute `{name}`"))),
        }
    }

    fn required<T>(&mut self, name: &str, read: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        self.optional(name, read)?.ok_or_else(|| self.fault(format!("expected the attribute `{name}`")))
    }

    fn optional<T>(&mut self, name: &str, read: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        match self.op.attributes.shift_remove(name) {
            None => Ok(None),
            Some(Attribute::String(text)) => self.read(&text, read).map(Some),
            Some(_) => Err(self.fault(format!("`{name}` must be a string"))),
        }
    }

    fn list<T>(&mut self, name: &str, mut read: impl FnMut(&str) -> Result<T>) -> Result<Vec<T>> {
        match self.op.attributes.shift_remove(name) {
            None => Ok(Vec::new()),
            Some(Attribute::Strings(texts)) => texts.iter().map(|text| self.read(text, &mut read)).collect(),
            Some(_) => Err(self.fault(format!("`{name}` must be a list of strings"))),
        }
    }

    /// Reads the text in a string. A fault is placed inside the string if that has no escapes.
    fn read<T>(&self, text: &[u8], read: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        let text = String::from_utf8_lossy(text);
        read(&text).map_err(|fault| match self.source.find(self.line, &text) {
            Some(string) => fault.shifted(string.start),
            None => self.fault(fault.message),
        })
    }

    fn finish(self, results: usize, expected: usize) -> Result<()> {
        match self.op.attributes.keys().next() {
            Some(name) => Err(self.fault(format!("there is no attribute `{name}`"))),
            None if results != expected => Err(self.fault(format!("expected {expected} results, found {results}"))),
            None => Ok(()),
        }
    }

    fn fault(&self, message: impl std::fmt::Display) -> Fault {
        Fault { message: format!("{DOMAIN}.{}: {message}", self.op.op_type), span: self.source.line_span(self.line) }
    }
}
