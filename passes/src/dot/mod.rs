//! Graphs as Graphviz's DOT.

mod record;
mod sketch;
mod text;

use std::collections::HashMap;

use itertools::Itertools;
use kiln_graph::{Graph, NodeId, Op, Value};
use rustc_hash::FxHashSet;

use record::{Family, Record};
use text::{abbreviated, escaped, wrapped};

const PREAMBLE: &str = r##"digraph model {
graph [compound=true fontname="Helvetica" fontsize=11 nodesep=0.3 ranksep=0.35 labeljust=l style="rounded,filled" color="#b8bec8" fillcolor="#f6f7f9"];
node [fontname="Helvetica" fontsize=10 shape=record style="rounded,filled" color="#6b7280" margin="0.12,0.04"];
edge [color="#6b7280" arrowsize=0.7];
"##;

/// Draws graphs. Each node is a record of its operator, inputs, attributes and outputs, with its weights folded in.
/// Fused kernels and subgraphs are clusters.
#[derive(Clone, Debug, Default)]
pub struct Dot {
    /// The nodes of the outermost graph to draw, if not all; see [`neighbourhood`].
    pub only: Option<FxHashSet<NodeId>>,
    /// The milliseconds of each source node, by name. If there are any, colours show time instead of family.
    pub times: HashMap<String, f64>,
}

impl Dot {
    /// The DOT text of a graph.
    pub fn draw(&self, graph: &Graph) -> String {
        let slowest = graph.nodes().map(|(id, _)| self.time(graph, id)).fold(0.0, f64::max);
        let mut canvas = Canvas { options: self, slowest, text: PREAMBLE.into(), outside: Vec::new(), count: 0 };
        let sources = canvas.graph(graph, &[], self.only.as_ref());
        for port in graph.outputs.iter().filter(|port| shows(self.only.as_ref(), graph.producer(port.value))) {
            let declared = Some(&graph[port.value].ty).filter(|ty| ty.as_tensor().is_some()).unwrap_or(&port.info.ty);
            let output =
                canvas.record(&Record::boundary("Output", &port.info.name, declared), Family::Boundary.colour());
            canvas.connect(&sources[port.value.index()], output, "");
        }
        canvas.text + &canvas.outside.into_iter().unique().join("") + "}\n"
    }

    fn time(&self, graph: &Graph, id: NodeId) -> f64 {
        graph[id].origins.iter().filter_map(|origin| self.times.get(&*origin.name)).sum()
    }
}

/// The nodes at most `depth` edges before or after those that `name` stands for: as a node, a result or a source node.
pub fn neighbourhood(graph: &Graph, name: &str, depth: usize) -> FxHashSet<NodeId> {
    let is_named = |&id: &NodeId| {
        let (node, results) = (&graph[id], graph.results(id).map(|value| &graph[value].name));
        results.chain([&node.name]).chain(node.origins.iter().map(|origin| &origin.name)).any(|own| **own == *name)
    };
    let centre = graph.nodes().map(|(id, _)| id).filter(is_named).collect_vec();
    let producers = |id: NodeId| graph[id].inputs().map(|value| graph.producer(value)).collect();
    let users = |id: NodeId| graph.users(id).collect();
    &reach(&centre, depth, producers) | &reach(&centre, depth, users)
}

fn reach(start: &[NodeId], steps: usize, next: impl Fn(NodeId) -> Vec<NodeId>) -> FxHashSet<NodeId> {
    let mut reached: FxHashSet<NodeId> = start.iter().copied().collect();
    let mut frontier = start.to_vec();
    for _ in 0..steps {
        frontier = frontier.into_iter().flat_map(&next).filter(|&id| reached.insert(id)).collect();
        if frontier.is_empty() {
            break;
        }
    }
    reached
}

fn shows(only: Option<&FxHashSet<NodeId>>, id: NodeId) -> bool {
    only.is_none_or(|only| only.contains(&id))
}

/// Where a value comes from in the picture.
#[derive(Clone)]
enum Source {
    /// The DOT node with this number.
    Node(usize),
    /// A constant, which its users describe by this text.
    Weight(String),
    /// A node that is not drawn.
    Hidden,
}

struct Canvas<'o> {
    options: &'o Dot,
    slowest: f64,
    text: String,
    /// Edges and ellipses. They come last, since a cluster would pull in every node that they mention.
    outside: Vec<String>,
    count: usize,
}

impl Canvas<'_> {
    /// Draws the nodes of a graph, and gives the source of each of its values.
    fn graph(&mut self, graph: &Graph, captures: &[Source], only: Option<&FxHashSet<NodeId>>) -> Vec<Source> {
        let outputs: FxHashSet<Value> = graph.outputs.iter().map(|port| port.value).collect();
        let mut sources = Vec::with_capacity(graph.value_count());
        for (id, node) in graph.nodes() {
            let first = graph.results(id).next();
            let inner = first.filter(|value| !outputs.contains(value) && graph.users(id).next().is_some());
            let source = match (&node.op, inner.and_then(|value| record::weight(graph, value))) {
                (Op::Capture(slot), _) => captures.get(*slot).cloned().unwrap_or(Source::Hidden),
                (_, Some(text)) => Source::Weight(text),
                _ if !shows(only, id) => Source::Hidden,
                _ => Source::Node(self.node(graph, id, &sources)),
            };
            if let Source::Node(drawn) = source
                && graph.users(id).any(|user| !shows(only, user))
            {
                let rest = self.ellipsis();
                self.connect(&Source::Node(drawn), rest, "");
            }
            sources.extend(graph.results(id).map(|_| source.clone()));
        }
        sources
    }

    /// Draws a node, and gives the DOT node that its results leave from.
    fn node(&mut self, graph: &Graph, id: NodeId, sources: &[Source]) -> usize {
        let node = &graph[id];
        let describe = |value: Value| match &sources[value.index()] {
            Source::Weight(text) => text.clone(),
            _ => abbreviated(&graph[value].ty.to_string()),
        };
        let mut records = record::of(graph, id, &describe);
        let time = self.options.time(graph, id);
        if let Some(last) = records.last_mut().filter(|_| time > 0.0) {
            last.title += &format!("  {time:.3} ms");
        }
        let fused = matches!(node.op, Op::Kernel(_)) && (node.origins.len() > 1 || records.len() > 1);
        let cluster = fused.then(|| self.open_cluster(&node.origins.iter().map(|origin| &origin.op_type).join(" + ")));
        // Edges to the first stage stop at the cluster's border, where they would otherwise cross its label.
        let mut entrance = cluster.map(|number| format!(" [lhead=cluster{number}]"));
        let mut slots = node.operands.iter().map(|operand| Some(sources[(*operand)?.index()].clone())).collect_vec();
        let mut drawn = 0;
        for record in &records {
            let colour = if self.options.times.is_empty() { record.family.colour().into() } else { self.heat(time) };
            drawn = self.record(record, &colour);
            let style = entrance.take().unwrap_or_default();
            for source in record.reads.iter().filter_map(|&slot| slots.get(slot)?.as_ref()) {
                self.connect(source, drawn, &style);
            }
            slots.push(Some(Source::Node(drawn)));
        }
        if fused {
            self.text += "}\n";
        }
        self.subgraphs(graph, id, sources, drawn);
        drawn
    }

    fn subgraphs(&mut self, graph: &Graph, id: NodeId, sources: &[Source], owner: usize) {
        let node = &graph[id];
        let captures = node.captures.iter().map(|value| sources[value.index()].clone()).collect_vec();
        for (role, subgraph) in record::subgraph_roles(&node.op).into_iter().zip(node.op.subgraphs()) {
            self.open_cluster(&format!("{} {role}", node.op.name()));
            let inner = self.graph(subgraph, &captures, None);
            self.text += "}\n";
            for port in &subgraph.outputs {
                self.connect(&inner[port.value.index()], owner, " [style=dashed]");
            }
        }
    }

    /// Begins a cluster, and gives its number.
    fn open_cluster(&mut self, label: &str) -> usize {
        let label: String = wrapped(label).iter().map(|line| escaped(line) + "\\l").collect();
        let number = self.next_number();
        self.text += &format!("subgraph cluster{number} {{\nlabel=\"{label}\";\n");
        number
    }

    fn record(&mut self, record: &Record, colour: &str) -> usize {
        let number = self.next_number();
        self.text += &format!("{number} [fillcolor=\"{colour}\" label=\"{}\"];\n", record.label());
        number
    }

    /// Stands for nodes that are not drawn.
    fn ellipsis(&mut self) -> usize {
        let number = self.next_number();
        self.outside.push(format!("{number} [shape=plain style=\"\" fontsize=16 label=\"…\"];\n"));
        number
    }

    fn connect(&mut self, source: &Source, user: usize, style: &str) {
        let producer = match source {
            Source::Node(producer) => *producer,
            Source::Hidden => self.ellipsis(),
            Source::Weight(_) => return,
        };
        self.outside.push(format!("{producer} -> {user}{style};\n"));
    }

    fn next_number(&mut self) -> usize {
        self.count += 1;
        self.count - 1
    }

    /// From white for no time to red for the slowest node, as hue, saturation and value.
    fn heat(&self, time: f64) -> String {
        format!("0.03 {:.3} 1.0", 0.75 * (time / self.slowest.max(f64::MIN_POSITIVE)).min(1.0))
    }
}
