//! Graphs, their nodes and their values.

use std::fmt;
use std::ops::Index;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use kiln_tensor::{Printer, Repr, Tensor};
use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use crate::ops::{Attributes, Constant};
use crate::{Array, Bundle, Details, Fact, Formula, Kernel, Op, Type};

/// A node of a graph. Ids order as the nodes run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(NodeIndex);

impl NodeId {
    /// Its position in the graph, for side tables.
    pub fn index(self) -> usize {
        self.0.index()
    }
}

/// A result of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub(crate) usize);

impl Value {
    /// Its position among the graph's values, for side tables.
    pub fn index(self) -> usize {
        self.0
    }
}

/// The name and type of a value.
#[derive(Clone, Debug, Default)]
pub struct ValueInfo {
    /// Need not be unique; printers make it so. Empty for a result that an ONNX node omits.
    pub name: Arc<str>,
    /// Exact for the results of core operators, and only a hint for those of ONNX operators.
    pub ty: Type,
    /// What else the model says of it.
    pub details: Details,
}

impl ValueInfo {
    /// A value's name and type.
    pub fn new(name: impl Into<Arc<str>>, ty: impl Into<Type>) -> ValueInfo {
        ValueInfo { name: name.into(), ty: ty.into(), details: Details::default() }
    }
}

/// A node of the source model.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    /// Its name, or else that of its first result.
    pub name: Arc<str>,
    /// Its operator.
    pub op_type: Arc<str>,
    /// Its line, if the model is text.
    pub line: Option<usize>,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "node {:?} ({})", self.name, self.op_type)?;
        self.line.map_or(Ok(()), |line| write!(f, " on line {line}"))
    }
}

/// An operator applied to operands.
#[derive(Clone, Debug)]
pub struct Node {
    /// Its name in the model, often empty.
    pub name: Arc<str>,
    /// What it does.
    pub op: Op,
    /// In order. Only ONNX operators omit any.
    pub operands: Vec<Option<Value>>,
    /// The values of this graph that its subgraphs read through [`Op::Capture`].
    pub captures: Vec<Value>,
    /// The source nodes it came from.
    pub origins: Vec<Origin>,
    /// What else the model says of it.
    pub details: Details,
}

impl Node {
    /// A nameless node with no omitted operand.
    pub fn new(op: Op, operands: impl IntoIterator<Item = Value>) -> Node {
        let operands = operands.into_iter().map(Some).collect();
        let (name, details) = Default::default();
        Node { name, op, operands, captures: Vec::new(), origins: Vec::new(), details }
    }

    /// A kernel of one formula over the graph's values.
    pub fn compute(formula: Formula) -> Node {
        let (kernel, operands) = Kernel::gather(0, &[], &formula);
        Node::new(Op::Kernel(kernel), operands.into_iter().map(Value))
    }

    /// The same node, remembering where it came from.
    pub fn with_origins(self, origins: impl IntoIterator<Item = Origin>) -> Node {
        let mut origins = Vec::from_iter(origins);
        if origins.len() > 1 {
            origins = IndexSet::<_, FxBuildHasher>::from_iter(origins).into_iter().collect();
        }
        Node { origins, ..self }
    }

    /// Every value it reads: operands, then captures.
    pub fn inputs(&self) -> impl Iterator<Item = Value> {
        self.operands.iter().flatten().chain(&self.captures).copied()
    }

    /// The formula of a kernel of one stage, over the graph's values.
    pub fn formula(&self) -> Option<Formula> {
        let Op::Kernel(kernel) = &self.op else { return None };
        let [formula] = kernel.stages() else { return None };
        let operands: SmallVec<[Value; 4]> = self.inputs().collect();
        Some(formula.renumber_arrays(|slot| operands[slot].0))
    }
}

/// An output of a graph.
#[derive(Clone, Debug)]
pub struct Port {
    /// What it gives.
    pub value: Value,
    /// Its name, which outlasts any rewriting of the value, and the type that the model declares for it.
    pub info: ValueInfo,
}

#[derive(Clone, Debug)]
struct Entry {
    node: Node,
    results: std::ops::Range<usize>,
}

/// A dataflow graph. Nodes are only ever appended, after their operands, so it has no cycle and is always sorted;
/// a [`Rewriter`](crate::Rewriter) makes every other change. A clone shares the nodes until either changes.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// Its name.
    pub name: Arc<str>,
    /// What it gives, in order.
    pub outputs: Vec<Port>,
    /// What it assumes of its symbols.
    pub facts: IndexSet<Fact>,
    /// What else the model says of it.
    pub details: Details,
    /// In a graph of core operators, the inputs and outputs that begin a sequence or an optional, by name.
    pub bundles: IndexMap<Arc<str>, Bundle>,
    /// In a graph of core operators, the [`class_table`](crate::ops::ml::class_table) of each output that has one.
    pub classes: IndexMap<Arc<str>, Vec<String>>,
    /// An edge leads from a producer to each of its users.
    dag: Arc<DiGraph<Entry, ()>>,
    values: Arc<Vec<(NodeId, ValueInfo)>>,
}

impl Graph {
    /// Appends a node with these results.
    ///
    /// # Panics
    /// If it reads a value that is not in this graph.
    pub fn add(&mut self, node: Node, results: impl IntoIterator<Item = ValueInfo>) -> Vec<Value> {
        let mut producers: SmallVec<[NodeId; 4]> = node.inputs().map(|value| self.producer(value)).collect();
        producers.sort_unstable();
        producers.dedup();
        let (dag, values) = (Arc::make_mut(&mut self.dag), Arc::make_mut(&mut self.values));
        let (id, first) = (NodeId(NodeIndex::new(dag.node_count())), values.len());
        values.extend(results.into_iter().map(|info| (id, info)));
        dag.add_node(Entry { node, results: first..values.len() });
        for producer in producers {
            dag.add_edge(producer.0, id.0, ());
        }
        self.results(id).collect()
    }

    /// Takes back the nodes after the first `len`, which no output may be a result of.
    pub(crate) fn truncate(&mut self, len: usize) {
        let (dag, values) = (Arc::make_mut(&mut self.dag), Arc::make_mut(&mut self.values));
        for index in (len..dag.node_count()).rev() {
            let removed = dag.remove_node(NodeIndex::new(index));
            values.truncate(removed.map_or(values.len(), |entry| entry.results.start));
        }
    }

    /// Appends a constant.
    pub fn add_constant(&mut self, name: impl Into<Arc<str>>, tensor: Tensor) -> Value {
        let info = ValueInfo::new(name, tensor.ty());
        self.add(Node::new(Op::Constant(tensor), []), [info])[0]
    }

    /// The number of nodes.
    pub fn len(&self) -> usize {
        self.dag.node_count()
    }

    /// Whether there are no nodes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of values.
    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    /// Every node, each after those it reads.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> + ExactSizeIterator {
        self.dag.node_indices().map(|index| (NodeId(index), &self.dag[index].node))
    }

    /// The inputs, in order.
    pub fn inputs(&self) -> impl Iterator<Item = Value> {
        self.nodes().filter(|(_, node)| matches!(node.op, Op::Input { .. })).flat_map(|(id, _)| self.results(id))
    }

    /// The results of a node, in order.
    pub fn results(&self, node: NodeId) -> impl ExactSizeIterator<Item = Value> + Clone + use<> {
        self.dag[node.0].results.clone().map(Value)
    }

    /// The result of a node that has exactly one.
    pub fn sole_result(&self, node: NodeId) -> Option<Value> {
        self.results(node).exactly_one().ok()
    }

    /// The name of a node, or else that of its first result.
    pub fn name_of(&self, node: NodeId) -> &Arc<str> {
        let own = &self[node].name;
        self.results(node).next().filter(|_| own.is_empty()).map_or(own, |value| &self[value].name)
    }

    /// The source node that a node stands for: the first of its origins, or else itself.
    pub fn origin(&self, node: NodeId) -> Origin {
        let itself = || Origin { name: self.name_of(node).clone(), op_type: self[node].op.name().into(), line: None };
        self[node].origins.first().cloned().unwrap_or_else(itself)
    }

    /// The node that defines a value.
    pub fn producer(&self, value: Value) -> NodeId {
        self.values[value.0].0
    }

    /// The distinct nodes whose results this one reads, latest first.
    pub fn producers(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.dag.neighbors_directed(node.0, Direction::Incoming).map(NodeId)
    }

    /// The distinct nodes that read a result of this one, latest first.
    pub fn users(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.dag.neighbors(node.0).map(NodeId)
    }

    /// The tensor behind a value, if it is a constant.
    pub fn constant(&self, value: Value) -> Option<&Tensor> {
        if let Op::Constant(tensor) = &self[self.producer(value)].op { Some(tensor) } else { None }
    }

    /// The tensor behind a value, if it is a constant or the result of an ONNX `Constant` node.
    pub fn literal(&self, value: Value) -> Option<Tensor> {
        match &self[self.producer(value)].op {
            Op::Onnx(op) if op.is("Constant") => Attributes::parse::<Constant>(op).ok()?.tensor(),
            _ => self.constant(value).cloned(),
        }
    }

    /// A value as something that formulas can read, if it is a tensor of known rank.
    pub fn array(&self, value: Value) -> Option<Array> {
        Some(Array::new(value.0, self[value].ty.as_tensor()?.clone()))
    }

    /// The name and type of a value, to change.
    pub fn info_mut(&mut self, value: Value) -> &mut ValueInfo {
        &mut Arc::make_mut(&mut self.values)[value.0].1
    }

    /// The graphs directly inside the nodes, to change.
    pub fn subgraphs_mut(&mut self) -> impl Iterator<Item = &mut Graph> {
        Arc::make_mut(&mut self.dag).node_weights_mut().flat_map(|entry| entry.node.op.subgraphs_mut())
    }

    /// A graph with this one's name, facts and details, and room for as many nodes, but no nodes or outputs.
    pub fn emptied(&self) -> Graph {
        let (name, facts) = (self.name.clone(), self.facts.clone());
        let (bundles, classes) = (self.bundles.clone(), self.classes.clone());
        let dag = Arc::new(DiGraph::with_capacity(self.len(), self.dag.edge_count()));
        let values = Arc::new(Vec::with_capacity(self.value_count()));
        Graph { name, outputs: Vec::new(), facts, details: self.details.clone(), bundles, classes, dag, values }
    }
}

/// `graph "body"`
impl Repr for Graph {
    fn repr(&self, printer: &mut Printer) -> fmt::Result {
        write!(printer, "graph ")?;
        self.name.repr(printer)
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.dag[node.0].node
    }
}

impl Index<Value> for Graph {
    type Output = ValueInfo;

    fn index(&self, value: Value) -> &ValueInfo {
        &self.values[value.0].1
    }
}
