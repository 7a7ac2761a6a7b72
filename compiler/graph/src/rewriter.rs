//! The one way to change a graph: copy it, node by node, in linear time.

use crate::{Formula, Graph, Node, NodeId, Port, Type, Value, ValueInfo};

/// Builds a new graph from an old one. Each old node, in order, is kept, replaced or left out.
pub struct Rewriter<'g> {
    /// The graph being read.
    pub old: &'g Graph,
    /// The graph being written.
    pub new: Graph,
    successors: Vec<Option<Value>>,
}

impl<'g> Rewriter<'g> {
    /// Starts a rewrite of `old`.
    pub fn new(old: &'g Graph) -> Rewriter<'g> {
        Rewriter { old, new: old.emptied(), successors: vec![None; old.value_count()] }
    }

    /// The new value that stands for an old one.
    ///
    /// # Panics
    /// If its node was left out.
    pub fn successor(&self, old: Value) -> Value {
        self.successors[old.0].unwrap_or_else(|| panic!("{:?} is used, but was left out", self.old[old].name))
    }

    /// A node over old values as one over their successors.
    pub fn translate(&self, mut node: Node) -> Node {
        for value in node.operands.iter_mut().flatten().chain(&mut node.captures) {
            *value = self.successor(*value);
        }
        node
    }

    /// Copies an old node.
    pub fn keep(&mut self, id: NodeId) {
        self.replace(id, self.translate(self.old[id].clone()));
    }

    /// Puts a node over new values in the place of an old one, with the same results.
    pub fn replace(&mut self, id: NodeId, node: Node) {
        let results = self.new.add(node, self.old.results(id).map(|value| self.old[value].clone()));
        self.forward(id, results);
    }

    /// Lets new values stand for the results of an old node.
    pub fn forward(&mut self, id: NodeId, values: impl IntoIterator<Item = Value>) {
        for (old, new) in self.old.results(id).zip(values) {
            self.successors[old.0] = Some(new);
        }
    }

    /// Adds a formula over new values, with the name and origins of an old node.
    pub fn compute(&mut self, like: NodeId, formula: Formula) -> Value {
        let ty = formula.ty();
        self.add_like(like, Node::compute(formula), ty)
    }

    /// Adds a node over new values that has one result, with the name and origins of an old node.
    pub fn add_like(&mut self, like: NodeId, node: Node, ty: impl Into<Type>) -> Value {
        let name = self.old.results(like).next().map(|value| self.old[value].name.clone()).unwrap_or_default();
        self.new.add(Node { origins: self.old[like].origins.clone(), ..node }, [ValueInfo::new(name, ty)])[0]
    }

    /// The new graph, with the old one's outputs.
    pub fn finish(mut self) -> Graph {
        let outputs = self.old.outputs.iter().map(|port| Port { value: self.successor(port.value), ..port.clone() });
        self.new.outputs = outputs.collect();
        self.new
    }
}
