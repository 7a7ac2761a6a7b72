//! What a node does.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use kiln_tensor::{Printer, Repr, Symbol, Tensor};

use crate::{Attribute, Graph, If, Kernel, Loop, Routine};

/// An operator. All but [`Op::Onnx`] are core operators, which back ends understand.
#[derive(Clone, Debug)]
pub enum Op {
    /// An input of the graph.
    Input {
        /// Its initializer, which stands in when the caller gives nothing.
        default: Option<Tensor>,
    },
    /// In a subgraph, a value of the graph around it: this entry of the owning node's captures.
    Capture(usize),
    /// An initializer, or any other tensor known at compile time.
    Constant(Tensor),
    /// An ONNX operator as the model states it, known to kiln or not.
    Onnx(Box<OnnxOp>),
    /// A tensor defined element by element. Maps, views, reductions, gathers and contractions are all this.
    Kernel(Kernel),
    /// An irregular operator, written as loops.
    Routine(Arc<Routine>),
    /// Binds a symbol to its operand, a scalar `int64`, saturated to the symbol's range. It has no results.
    Size(Symbol),
    /// Runs one of two graphs.
    If(Box<If>),
    /// Runs a graph repeatedly.
    Loop(Box<Loop>),
}

/// An ONNX operator with its attributes.
#[derive(Clone, Debug, Default)]
pub struct OnnxOp {
    /// `""` for the default domain.
    pub domain: String,
    /// Such as `Conv`.
    pub op_type: String,
    /// Tells model-local functions of one name apart.
    pub overload: String,
    /// In the model's order.
    pub attributes: IndexMap<String, Attribute>,
}

impl OnnxOp {
    /// An operator without attributes, from a name such as `Mul` or `acme.nn.Mix`.
    pub fn named(name: &str) -> OnnxOp {
        let (domain, op_type) = split_name(name);
        OnnxOp { domain: domain.into(), op_type: op_type.into(), ..OnnxOp::default() }
    }

    /// Whether it has this name, as [`OnnxOp::named`] takes it.
    pub fn is(&self, name: &str) -> bool {
        let (domain, op_type) = split_name(name);
        self.op_type == op_type && self.domain == domain
    }

    /// Its name, after its domain unless that is the default one.
    pub fn full_name(&self) -> String {
        if self.domain.is_empty() { self.op_type.clone() } else { format!("{}.{}", self.domain, self.op_type) }
    }
}

fn split_name(name: &str) -> (&str, &str) {
    name.rsplit_once('.').unwrap_or(("", name))
}

/// `Conv {"group": 2}`
impl Repr for OnnxOp {
    fn repr(&self, printer: &mut Printer) -> fmt::Result {
        write!(printer, "{} ", self.full_name())?;
        printer.map(&self.attributes)
    }
}

impl Op {
    /// The name of the operator.
    pub fn name(&self) -> &str {
        match self {
            Op::Input { .. } => "Input",
            Op::Capture(_) => "Capture",
            Op::Constant(_) => "Constant",
            Op::Onnx(op) => &op.op_type,
            Op::Kernel(_) => "Kernel",
            Op::Routine(_) => "Routine",
            Op::Size(_) => "Size",
            Op::If(_) => "If",
            Op::Loop(_) => "Loop",
        }
    }

    /// The symbols that get their values when it runs.
    pub fn bound_symbols(&self) -> &[Symbol] {
        match self {
            Op::Size(symbol) => std::slice::from_ref(symbol),
            Op::If(op) => &op.sizes,
            Op::Loop(op) => &op.sizes,
            _ => &[],
        }
    }

    /// The graphs inside it.
    pub fn subgraphs(&self) -> Vec<&Graph> {
        match self {
            Op::Onnx(op) => op.attributes.values().flat_map(Attribute::graphs).collect(),
            Op::If(op) => op.branches.iter().collect(),
            Op::Loop(op) => vec![&op.body],
            _ => Vec::new(),
        }
    }

    /// The graphs inside it, to change.
    pub fn subgraphs_mut(&mut self) -> Vec<&mut Graph> {
        match self {
            Op::Onnx(op) => op.attributes.values_mut().flat_map(Attribute::graphs_mut).collect(),
            Op::If(op) => op.branches.iter_mut().collect(),
            Op::Loop(op) => vec![&mut op.body],
            _ => Vec::new(),
        }
    }
}
