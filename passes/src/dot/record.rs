//! What the picture says of each node.

use std::collections::BTreeMap;

use itertools::Itertools;
use kiln_graph::formula::{Contraction, Kind};
use kiln_graph::ops::{self, Operator};
use kiln_graph::{Attribute, Formula, Graph, Kernel, NodeId, OnnxOp, Op, Routine, Type, Value, Visitor};
use kiln_tensor::{Symbol, Tensor, repr};

use super::sketch::sketch;
use super::text::{abbreviated, escaped, wrapped};

/// The most items of a list, and the most elements of a constant, that are shown.
const MOST_ITEMS: usize = 8;

/// Operators that share a colour.
#[derive(Clone, Copy)]
pub(super) enum Family {
    Boundary,
    Product,
    Reduction,
    Map,
    Movement,
    Control,
    Other,
    Unknown,
}

impl Family {
    fn of(op: &Op) -> Family {
        let op = match op {
            _ if !op.subgraphs().is_empty() => return Family::Control,
            Op::Onnx(op) => op,
            Op::Input { .. } | Op::Constant(_) => return Family::Boundary,
            _ => return Family::Other,
        };
        match Operator::family(&op.domain, &op.op_type) {
            Some("matmul" | "conv" | "conv_transpose" | "einsum" | "attention" | "recurrent") => Family::Product,
            Some("reduce" | "pool" | "softmax" | "norm" | "channel_norm" | "loss" | "cumulative" | "roi_pool") => {
                Family::Reduction
            }
            Some("elementwise" | "activation" | "cast" | "dropout") => Family::Map,
            Some("shape" | "slice" | "gather" | "scatter" | "pad" | "rearrange" | "resize" | "sample" | "columns") => {
                Family::Movement
            }
            Some(_) => Family::Other,
            None => Family::Unknown,
        }
    }

    pub fn colour(self) -> &'static str {
        match self {
            Family::Boundary => "#ffffff",
            Family::Product => "#c9ddfb",
            Family::Reduction => "#cdebd3",
            Family::Map => "#fde9c4",
            Family::Movement => "#e6dcf7",
            Family::Control => "#c8eef0",
            Family::Other => "#e5e7eb",
            Family::Unknown => "#f9c9c9",
        }
    }
}

/// One box: a node, or a stage of a kernel.
pub(super) struct Record {
    pub family: Family,
    pub title: String,
    name: String,
    inputs: Vec<String>,
    attributes: Vec<String>,
    outputs: Vec<String>,
    /// What it reads, counting the node's operands and then its earlier records.
    pub reads: Vec<usize>,
}

impl Record {
    /// An input or output of the graph.
    pub fn boundary(title: &str, name: &str, ty: &Type) -> Record {
        let (title, name, outputs) = (title.into(), name.into(), vec![abbreviated(&ty.to_string())]);
        let family = Family::Boundary;
        Record { family, title, name, inputs: Vec::new(), attributes: Vec::new(), outputs, reads: Vec::new() }
    }

    pub fn label(&self) -> String {
        // The title is all that tells what an unknown operator does, and TVM's are long.
        const LONGEST_TITLE: usize = 128;
        let title = if self.title.len() <= LONGEST_TITLE { self.title.clone() } else { abbreviated(&self.title) };
        let heading = [title, abbreviated(&self.name)].into_iter().filter(|line| !line.is_empty());
        let heading = heading.map(|line| escaped(&line)).join("\\n");
        let fields = [&self.inputs, &self.attributes, &self.outputs].into_iter().filter(|lines| !lines.is_empty());
        format!("{{{}}}", std::iter::once(heading).chain(fields.map(|lines| field(lines))).format("|"))
    }
}

fn field(lines: &[String]) -> String {
    const SHOWN: usize = 16;
    let rest = (lines.len() > SHOWN).then(|| format!("… {} more", lines.len() - SHOWN));
    lines.iter().take(SHOWN).chain(&rest).map(|line| escaped(line) + "\\l").collect()
}

/// The boxes of a node; there is at least one. `describe` gives the text of an operand.
pub(super) fn of(graph: &Graph, node: NodeId, describe: &dyn Fn(Value) -> String) -> Vec<Record> {
    let mut recorder = Recorder { describe, records: Vec::new() };
    graph.accept_node(node, &mut recorder);
    recorder.records
}

struct Recorder<'d> {
    describe: &'d dyn Fn(Value) -> String,
    records: Vec<Record>,
}

impl Recorder<'_> {
    /// Records a node with the attributes that it states, and with those of `implied` that it leaves out.
    fn add(&mut self, graph: &Graph, id: NodeId, implied: &[(&str, Attribute)]) {
        let node = &graph[id];
        let (title, mut attributes) = match &node.op {
            Op::Onnx(op) => (op.full_name(), op.attributes.iter().map(|(name, value)| (&**name, value)).collect()),
            core => (core.name().into(), BTreeMap::new()),
        };
        implied.iter().for_each(|(name, value)| _ = attributes.entry(name).or_insert(value));
        let attributes = attributes.into_iter().filter_map(|(name, value)| Some((name, attribute(value)?)));
        let operands = node.operands.iter().enumerate().filter_map(|(slot, operand)| Some((slot, (*operand)?)));
        let results = graph.results(id).enumerate().filter(|&(slot, value)| slot == 0 || !graph[value].name.is_empty());
        self.records.push(Record {
            family: Family::of(&node.op),
            title,
            name: graph.name_of(id).to_string(),
            inputs: operands.map(|(slot, value)| format!("in{slot}: {}", (self.describe)(value))).collect(),
            attributes: attributes.flat_map(|(name, value)| wrapped(&format!("{name}: {value}"))).collect(),
            outputs: results.map(|(slot, value)| abbreviated(&format!("out{slot}: {}", graph[value].ty))).collect(),
            reads: (0..node.operands.len()).collect(),
        });
    }

    /// Like [`Recorder::add`] for a sliding window, whose strides and padding are always shown.
    fn add_window(&mut self, graph: &Graph, id: NodeId, implied: &[(&str, Attribute)]) {
        let mut implied = implied.to_vec();
        if let (Op::Onnx(op), Some(rank @ 2..)) = (&graph[id].op, data_rank(graph, id)) {
            let chooses_padding = ["auto_pad", "output_shape"].iter().any(|name| op.attributes.contains_key(*name));
            implied.push(("strides", Attribute::Ints(vec![1; rank - 2])));
            implied.extend((!chooses_padding).then(|| ("pads", Attribute::Ints(vec![0; 2 * (rank - 2)]))));
        }
        self.add(graph, id, &implied);
    }
}

impl Visitor for Recorder<'_> {
    fn visit_fallback(&mut self, graph: &Graph, node: NodeId) {
        self.add(graph, node, &[]);
    }

    fn visit_input(&mut self, graph: &Graph, node: NodeId, default: Option<&Tensor>) {
        let ty = graph.results(node).next().map_or(&Type::Unknown, |value| &graph[value].ty);
        let attributes = Vec::from_iter(default.map(|default| format!("default: {}", tensor(default))));
        self.records.push(Record { attributes, ..Record::boundary("Input", graph.name_of(node), ty) });
    }

    fn visit_initializer(&mut self, graph: &Graph, node: NodeId, value: &Tensor) {
        self.add(graph, node, &[("value", Attribute::Tensor(value.clone()))]);
    }

    fn visit_routine(&mut self, graph: &Graph, node: NodeId, routine: &Routine) {
        self.add(graph, node, &[("function", Attribute::String(routine.function.name.as_bytes().into()))]);
    }

    fn visit_size(&mut self, graph: &Graph, node: NodeId, symbol: &Symbol) {
        self.add(graph, node, &[("binds", Attribute::String(symbol.name.as_bytes().into()))]);
    }

    fn visit_kernel(&mut self, graph: &Graph, node: NodeId, kernel: &Kernel) {
        let operands = graph[node].inputs().collect_vec();
        let slot_name = |slot: usize| match slot.checked_sub(operands.len()) {
            Some(stage) => format!("stage{stage}"),
            None => format!("in{slot}"),
        };
        for (position, stage) in kernel.stages().iter().enumerate() {
            let is_last = position + 1 == kernel.stages().len();
            let reads = stage.arrays().iter().map(|array| array.id()).sorted().collect_vec();
            let input = |&slot: &usize| Some(format!("in{slot}: {}", (self.describe)(*operands.get(slot)?)));
            let result = if is_last { "out0".into() } else { slot_name(operands.len() + position) };
            let (kind, family) = classify(stage);
            let title = match (&graph[node].origins[..], kernel.stages()) {
                ([origin], [_]) => format!("{kind} ({})", origin.op_type),
                _ => kind.into(),
            };
            self.records.push(Record {
                family,
                title,
                name: if is_last { graph.name_of(node).to_string() } else { String::new() },
                inputs: reads.iter().filter_map(input).collect(),
                attributes: sketch(stage.body(), &slot_name).iter().flat_map(|statement| wrapped(statement)).collect(),
                outputs: vec![abbreviated(&format!("{result}: {}", stage.ty()))],
                reads,
            });
        }
    }

    fn visit_average_pool(&mut self, graph: &Graph, node: NodeId, op: &ops::AveragePool) {
        self.add_window(graph, node, &[("count_include_pad", Attribute::Int(op.count_include_pad.into()))]);
    }

    fn visit_max_pool(&mut self, graph: &Graph, node: NodeId, _: &ops::MaxPool) {
        self.add_window(graph, node, &[]);
    }

    fn visit_conv(&mut self, graph: &Graph, node: NodeId, op: &ops::Conv) {
        self.add_window(graph, node, &[("group", Attribute::Int(op.group))]);
    }

    fn visit_conv_transpose(&mut self, graph: &Graph, node: NodeId, op: &ops::ConvTranspose) {
        self.add_window(graph, node, &[("group", Attribute::Int(op.group))]);
    }

    fn visit_elu(&mut self, graph: &Graph, node: NodeId, op: &ops::Elu) {
        self.add(graph, node, &[("alpha", Attribute::Float(op.alpha))]);
    }

    fn visit_leaky_relu(&mut self, graph: &Graph, node: NodeId, op: &ops::LeakyRelu) {
        self.add(graph, node, &[("alpha", Attribute::Float(op.alpha))]);
    }

    fn visit_gather(&mut self, graph: &Graph, node: NodeId, op: &ops::Gather) {
        self.add(graph, node, &[("axis", Attribute::Int(op.axis))]);
    }

    fn visit_pad(&mut self, graph: &Graph, node: NodeId, _: &ops::Pad) {
        self.add(graph, node, &[("mode", Attribute::String("constant".into()))]);
    }

    fn visit_reduce_mean(&mut self, graph: &Graph, node: NodeId, op: &ops::ReduceMean) {
        self.add(graph, node, &[("keepdims", Attribute::Int(op.over.keepdims.into()))]);
    }

    fn visit_resize(&mut self, graph: &Graph, node: NodeId, _: &ops::Resize) {
        self.add(graph, node, &[("mode", Attribute::String("nearest".into()))]);
    }

    fn visit_transpose(&mut self, graph: &Graph, node: NodeId, _: &ops::Transpose) {
        let reversed = data_rank(graph, node).map(|rank| ("perm", Attribute::Ints((0..rank as i64).rev().collect())));
        self.add(graph, node, reversed.as_slice());
    }
}

/// The rank of a node's first operand, if that is known.
fn data_rank(graph: &Graph, id: NodeId) -> Option<usize> {
    Some(graph.array((*graph[id].operands.first()?)?)?.rank())
}

fn classify(formula: &Formula) -> (&'static str, Family) {
    let parts = formula.body().parts();
    if !Contraction::readings(formula).is_empty() {
        ("Product", Family::Product)
    } else if formula.body().reduces() {
        ("Reduction", Family::Reduction)
    } else if parts.iter().any(|part| matches!(part.kind(), Kind::Lookup { .. })) {
        ("Lookup", Family::Movement)
    } else if formula.as_view().is_some() {
        ("View", Family::Movement)
    } else {
        ("Map", Family::Map)
    }
}

/// The text of a value that is a constant, of either level.
pub(super) fn weight(graph: &Graph, value: Value) -> Option<String> {
    match &graph[graph.producer(value)].op {
        Op::Constant(constant) => Some(tensor(constant)),
        Op::Onnx(op) if op.is("Constant") => attribute(op.attributes.first()?.1),
        _ => None,
    }
    .map(|text| abbreviated(&text))
}

fn tensor(tensor: &Tensor) -> String {
    if tensor.len() <= MOST_ITEMS { repr(tensor).to_string() } else { format!("{} = weight", tensor.ty()) }
}

/// The text of an attribute; graphs are drawn instead.
fn attribute(value: &Attribute) -> Option<String> {
    match value {
        Attribute::Graph(_) | Attribute::Graphs(_) => None,
        Attribute::Tensor(value) => Some(tensor(value)),
        _ => Some(repr(value).abridged(MOST_ITEMS).to_string()),
    }
}

/// What each of [`Op::subgraphs`] is to its node.
pub(super) fn subgraph_roles(op: &Op) -> Vec<&str> {
    fn attribute_names(op: &OnnxOp) -> Vec<&str> {
        op.attributes.iter().flat_map(|(name, value)| value.graphs().iter().map(move |_| &**name)).collect()
    }
    match op {
        Op::Onnx(op) => attribute_names(op),
        Op::If(_) => vec!["then", "else"],
        _ => vec!["body"],
    }
}
