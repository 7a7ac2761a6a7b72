//! What the picture says of each node.

use itertools::Itertools;
use kiln_graph::formula::{Contraction, Kind};
use kiln_graph::ops::{self, Operator};
use kiln_graph::{
    Attribute, Expr, Formula, Graph, Kernel, NodeId, OnnxOp, Op, Placeholder, Routine, Type, Value, Visitor,
};
use kiln_tensor::{Symbol, Tensor};

use super::text::{abbreviated, escaped, list, wrapped};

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
        let heading = [&self.title, &self.name].into_iter().filter(|line| !line.is_empty());
        let heading = heading.map(|line| escaped(&abbreviated(line))).join("\\n");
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
    fn add(&mut self, graph: &Graph, id: NodeId, implied: &[(&str, String)]) {
        let node = &graph[id];
        let mut title = node.op.name().to_owned();
        let mut attributes: Vec<(&str, String)> = Vec::new();
        if let Op::Onnx(op) = &node.op {
            title = [&op.domain, &op.op_type].into_iter().filter(|part| !part.is_empty()).join(".");
            attributes.extend(op.attributes.iter().filter_map(|(name, value)| Some((&**name, attribute(value)?))));
        }
        let attributes = attributes.iter().chain(implied).unique_by(|(name, _)| name).sorted();
        let operands = node.operands.iter().enumerate().filter_map(|(slot, operand)| Some((slot, (*operand)?)));
        let results = graph.results(id).enumerate().filter(|&(slot, value)| slot == 0 || !graph[value].name.is_empty());
        self.records.push(Record {
            family: Family::of(&node.op),
            title,
            name: name(graph, id),
            inputs: operands.map(|(slot, value)| format!("in{slot}: {}", (self.describe)(value))).collect(),
            attributes: attributes.flat_map(|(name, value)| wrapped(&format!("{name}: {value}"))).collect(),
            outputs: results.map(|(slot, value)| abbreviated(&format!("out{slot}: {}", graph[value].ty))).collect(),
            reads: (0..node.operands.len()).collect(),
        });
    }
}

impl Visitor for Recorder<'_> {
    fn visit_fallback(&mut self, graph: &Graph, node: NodeId) {
        self.add(graph, node, &[]);
    }

    fn visit_input(&mut self, graph: &Graph, node: NodeId, default: Option<&Tensor>) {
        let ty = graph.results(node).next().map_or(&Type::Unknown, |value| &graph[value].ty);
        let attributes = Vec::from_iter(default.map(|default| format!("default: {}", tensor(default))));
        self.records.push(Record { attributes, ..Record::boundary("Input", &name(graph, node), ty) });
    }

    fn visit_initializer(&mut self, graph: &Graph, node: NodeId, value: &Tensor) {
        self.add(graph, node, &[("value", tensor(value))]);
    }

    fn visit_routine(&mut self, graph: &Graph, node: NodeId, routine: &Routine) {
        self.add(graph, node, &[("function", routine.function.name.to_string())]);
    }

    fn visit_size(&mut self, graph: &Graph, node: NodeId, symbol: &Symbol) {
        self.add(graph, node, &[("binds", symbol.to_string())]);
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
                name: if is_last { name(graph, node) } else { String::new() },
                inputs: reads.iter().filter_map(input).collect(),
                attributes: wrapped(&sketch(stage.body(), &slot_name)),
                outputs: vec![abbreviated(&format!("{result}: {}", stage.ty()))],
                reads,
            });
        }
    }

    fn visit_average_pool(&mut self, graph: &Graph, node: NodeId, op: &ops::AveragePool) {
        self.add(graph, node, &[("count_include_pad", i64::from(op.count_include_pad).to_string())]);
    }

    fn visit_conv(&mut self, graph: &Graph, node: NodeId, op: &ops::Conv) {
        self.add(graph, node, &[("group", op.group.to_string())]);
    }

    fn visit_elu(&mut self, graph: &Graph, node: NodeId, op: &ops::Elu) {
        self.add(graph, node, &[("alpha", format!("{:?}", op.alpha))]);
    }

    fn visit_leaky_relu(&mut self, graph: &Graph, node: NodeId, op: &ops::LeakyRelu) {
        self.add(graph, node, &[("alpha", format!("{:?}", op.alpha))]);
    }

    fn visit_gather(&mut self, graph: &Graph, node: NodeId, op: &ops::Gather) {
        self.add(graph, node, &[("axis", op.axis.to_string())]);
    }

    fn visit_reduce_mean(&mut self, graph: &Graph, node: NodeId, op: &ops::ReduceMean) {
        self.add(graph, node, &[("keepdims", i64::from(op.over.keepdims).to_string())]);
    }
}

fn name(graph: &Graph, id: NodeId) -> String {
    let node = &graph[id];
    let result = graph.results(id).next().filter(|_| node.name.is_empty());
    result.map_or(&node.name, |value| &graph[value].name).to_string()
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

/// An expression without its indices and guards, as in `max(sum[64](mul(in0, in1)), 0.0)`.
fn sketch(body: &Expr, slot_name: &impl Fn(usize) -> String) -> String {
    // Shared parts are spelled at each use, so the whole text could be exponentially long.
    const MOST_CHARACTERS: usize = 300;
    body.fold(|part, children: Vec<String>| {
        let arguments = children.join(", ");
        let text = match part.kind() {
            Kind::Literal(_) | Kind::Index(_) => part.to_string(),
            Kind::Load { array, .. } => slot_name(array.id()),
            Kind::Map { op, .. } => format!("{}({arguments})", op.name()),
            Kind::Guard { outside, .. } if matches!(outside.kind(), Kind::Literal(_)) => {
                format!("pad({})", children[0])
            }
            Kind::Guard { .. } => format!("concat({arguments})"),
            Kind::Reduce { op, vars, .. } => {
                format!("{}{}({arguments})", op.name(), list(vars.iter().map(|var| var.extent.to_string())))
            }
            Kind::Lookup { .. } => format!("{}[{}]", children[1], children[0]),
        };
        text.chars().take(MOST_CHARACTERS).collect()
    })
}

/// The text of a value that is a constant, of either level.
pub(super) fn weight(graph: &Graph, value: Value) -> Option<String> {
    match &graph[graph.producer(value)].op {
        Op::Constant(constant) => Some(tensor(constant)),
        Op::Onnx(op) if op.domain.is_empty() && op.op_type == "Constant" => attribute(op.attributes.first()?.1),
        _ => None,
    }
    .map(|text| abbreviated(&text))
}

fn tensor(tensor: &Tensor) -> String {
    const MOST_ELEMENTS: usize = 8;
    let elements = (tensor.len() <= MOST_ELEMENTS).then(|| match tensor.to_i64s() {
        Some(integers) => Some(list(integers.iter().map(i64::to_string))),
        None => Some(list(tensor.to_f64s()?.iter().map(|&float| format!("{:?}", float as f32)))),
    });
    format!("{} = {}", tensor.ty(), elements.flatten().as_deref().unwrap_or("weight"))
}

/// The text of an attribute; graphs are drawn instead.
fn attribute(value: &Attribute) -> Option<String> {
    let float = |value: &f32| format!("{value:?}");
    let string = |bytes: &Vec<u8>| format!("\"{}\"", String::from_utf8_lossy(bytes));
    Some(match value {
        Attribute::Int(value) => value.to_string(),
        Attribute::Float(value) => float(value),
        Attribute::String(bytes) => string(bytes),
        Attribute::Tensor(value) => tensor(value),
        Attribute::Type(ty) => ty.to_string(),
        Attribute::Ints(values) => list(values.iter().map(i64::to_string)),
        Attribute::Floats(values) => list(values.iter().map(float)),
        Attribute::Strings(values) => list(values.iter().map(string)),
        Attribute::Tensors(values) => list(values.iter().map(tensor)),
        Attribute::Types(types) => list(types.iter().map(Type::to_string)),
        Attribute::Reference { name, .. } => format!("@{name}"),
        Attribute::Omitted(Placeholder::Tensor(ty)) => format!("{ty} = omitted"),
        Attribute::Omitted(Placeholder::Other { count, .. }) => format!("{count} omitted"),
        Attribute::Graph(_) | Attribute::Graphs(_) => return None,
    })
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
