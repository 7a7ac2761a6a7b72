//! Building subgraphs, and undoing an expansion.
//!
//! A subgraph is written at the end of the graph being built, like any other nodes, and then cut out. So the code that
//! writes it reads outer arrays directly, and all that is known of them holds inside.

use indexmap::IndexSet;
use itertools::Itertools;
use kiln_tensor::Symbol;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Builder;
use super::constants::ancestors;
use crate::{Array, Graph, Node, NodeId, Op, Port, Value, ValueInfo};

/// A point in the expansion.
pub(super) struct Mark {
    nodes: usize,
    facts: usize,
    typings: usize,
    bounds: usize,
    symbols: [usize; 2],
}

impl Builder<'_> {
    pub(super) fn mark(&self) -> Mark {
        let (nodes, facts, typings) = (self.graph.len(), self.graph.facts.len(), self.typings.len());
        Mark { nodes, facts, typings, bounds: self.bounds.mark(), symbols: self.symbols.mark() }
    }

    /// Forgets all that was added or learnt since a mark. The names of symbols stay taken.
    pub(super) fn undo(&mut self, mark: &Mark) {
        self.typings.truncate(mark.typings);
        self.remove_since(mark);
    }

    /// Removes the nodes since a mark, and what is known of their values and sizes.
    fn remove_since(&mut self, mark: &Mark) {
        for id in self.nodes_since(mark) {
            for value in self.graph.results(id) {
                self.known.forget(value);
                self.constants.forget(value);
                self.containers.remove(&value);
                self.lower_ranks.remove(&value);
            }
        }
        self.graph.truncate(mark.nodes);
        self.graph.facts.truncate(mark.facts);
        self.bounds.restore(mark.bounds);
        self.symbols.restore(mark.symbols);
    }

    /// The symbols that the nodes since a mark bind.
    pub(super) fn symbols_since(&self, mark: &Mark) -> FxHashSet<Symbol> {
        self.nodes_since(mark).into_iter().flat_map(|id| self.graph[id].op.bound_symbols()).cloned().collect()
    }

    /// Moves all that was added since a mark into a graph of its own. The outer values that it reads join `captures`,
    /// but constants are copied, so that weights can still be packed for the kernels that read them.
    pub(super) fn cut(&mut self, mark: &Mark, outputs: &[Array], captures: &mut IndexSet<Value>) -> Graph {
        let is_container = |id: &NodeId| self.graph.results(*id).any(|value| self.containers.contains_key(&value));
        let inside = self.nodes_since(mark).into_iter().filter(|id| !is_container(id)).collect_vec();
        let read = inside.iter().flat_map(|&id| self.graph[id].inputs()).chain(outputs.iter().map(Array::value));
        let outer = read.filter(|&value| self.graph.producer(value).index() < mark.nodes).unique().collect_vec();

        let mut copy = Copier { from: &self.graph, to: Graph::default(), values: FxHashMap::default() };
        for value in outer {
            if self.constants.is_computable(value) {
                let needed = ancestors(&self.graph, value, |value| !copy.values.contains_key(&value));
                needed.into_iter().for_each(|id| copy.node(id));
            } else {
                let capture = Node::new(Op::Capture(captures.insert_full(value).0), []);
                copy.values.insert(value, copy.to.add(capture, [self.graph[value].clone()])[0]);
            }
        }
        inside.into_iter().for_each(|id| copy.node(id));
        let port = |output: &Array| Port {
            value: copy.values[&output.value()],
            info: ValueInfo::new("", output.ty().clone()),
        };
        let (outputs, mut graph) = (outputs.iter().map(port).collect(), copy.to);
        graph.outputs = outputs;
        graph.facts = self.graph.facts[mark.facts..].iter().cloned().collect();
        self.remove_since(mark);
        graph
    }

    fn nodes_since(&self, mark: &Mark) -> Vec<NodeId> {
        let mut nodes = self.graph.nodes().rev().map(|(id, _)| id).take(self.graph.len() - mark.nodes).collect_vec();
        nodes.reverse();
        nodes
    }
}

/// Copies nodes from one graph to another.
struct Copier<'g> {
    from: &'g Graph,
    to: Graph,
    values: FxHashMap<Value, Value>,
}

impl Copier<'_> {
    fn node(&mut self, id: NodeId) {
        let mut node = self.from[id].clone();
        for value in node.operands.iter_mut().flatten().chain(&mut node.captures) {
            *value = self.values[value];
        }
        let results = self.to.add(node, self.from.results(id).map(|value| self.from[value].clone()));
        self.values.extend(self.from.results(id).zip(results));
    }
}
