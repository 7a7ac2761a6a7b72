//! Merges formulas into kernels, in two steps.
//!
//! First a formula with one user is substituted into it wherever that repeats no work, which gives products their
//! prologues and epilogues. Then formulas that work along the same rows become stages of one kernel, which covers
//! softmax, every spelling of a norm, and attention, with no pattern for any of them.

mod inline;
mod products;
mod rows;

use std::collections::BTreeSet;
use std::mem;

use kiln_graph::{Array, Formula, Graph, Node, NodeId, Origin, Rewriter, Value};

/// Fuses the formulas of a graph.
pub fn fuse(graph: &Graph) -> Graph {
    let mut fusion = Fusion::new(graph);
    graph.nodes().for_each(|(id, _)| fusion.inline_producers(id));
    let mut kernels: Vec<Option<Node>> = graph.nodes().rev().map(|(id, _)| fusion.gather_stages(id)).collect();

    let mut rewriter = Rewriter::new(graph);
    for (id, node) in graph.nodes() {
        match kernels.pop().flatten() {
            Some(kernel) => rewriter.replace(id, rewriter.translate(kernel)),
            None if node.formula().is_none() => rewriter.keep(id),
            None => {}
        }
    }
    rewriter.finish()
}

/// A node's part in the fusion so far.
struct Entry {
    /// None once it has gone into another node, and for what is not a formula.
    formula: Option<Formula>,
    origins: Vec<Origin>,
    users: BTreeSet<NodeId>,
    is_output: bool,
}

struct Fusion<'g> {
    graph: &'g Graph,
    entries: Vec<Entry>,
}

impl<'g> Fusion<'g> {
    fn new(graph: &'g Graph) -> Fusion<'g> {
        let entry = |(id, node): (NodeId, &Node)| Entry {
            formula: node.formula(),
            origins: node.origins.clone(),
            users: graph.users(id).collect(),
            is_output: false,
        };
        let mut entries: Vec<Entry> = graph.nodes().map(entry).collect();
        graph.outputs.iter().for_each(|port| entries[graph.producer(port.value).index()].is_output = true);
        Fusion { graph, entries }
    }

    /// The formula of a value that nothing but `user` needs.
    fn private_formula(&self, value: Value, user: NodeId) -> Option<&Formula> {
        let entry = &self.entries[self.graph.producer(value).index()];
        entry.formula.as_ref().filter(|_| !entry.is_output && entry.users.iter().all(|&id| id == user))
    }

    /// Lets `user` compute a value itself.
    fn absorb(&mut self, user: NodeId, value: Value) {
        let producer = self.graph.producer(value);
        let entry = &mut self.entries[producer.index()];
        let (formula, mut origins) = (entry.formula.take(), mem::take(&mut entry.origins));
        for array in formula.iter().flat_map(Formula::arrays) {
            let users = &mut self.entries[self.graph.producer(array.value()).index()].users;
            users.remove(&producer);
            users.insert(user);
        }
        origins.append(&mut self.entries[user.index()].origins);
        self.entries[user.index()].origins = origins;
    }

    fn inline_producers(&mut self, user: NodeId) {
        while let Some(consumer) = &self.entries[user.index()].formula {
            // The latest first: of two products that are added, the earlier is then finished before the later begins.
            let candidates: BTreeSet<Value> = consumer.arrays().iter().map(|array| array.value()).collect();
            let merge =
                |value: Value| Some((value, inline::merge(consumer, value, self.private_formula(value, user)?)?));
            let Some((value, merged)) = candidates.into_iter().rev().find_map(merge) else { break };
            self.entries[user.index()].formula = Some(merged);
            self.absorb(user, value);
        }
        let formula_of = |array: &Array| self.entries[self.graph.producer(array.value()).index()].formula.as_ref();
        let formula = self.entries[user.index()].formula.as_ref();
        if let Some(cheaper) = formula.and_then(|formula| products::cheapen(self.graph, formula, formula_of)) {
            self.entries[user.index()].formula = Some(cheaper);
        }
    }

    /// The kernel that ends in this node, if it still has a formula.
    fn gather_stages(&mut self, root: NodeId) -> Option<Node> {
        let result = self.entries[root.index()].formula.take()?;
        let mut candidates: BTreeSet<Value> = result.arrays().iter().map(|array| array.value()).collect();
        let mut group = rows::Group::new(self.graph, result);
        while let Some(value) = candidates.pop_last() {
            if let Some(stage) = self.private_formula(value, root)
                && group.admit(value, stage)
            {
                candidates.extend(stage.arrays().iter().map(|array| array.value()));
                self.absorb(root, value);
            }
        }
        Some(group.into_node().with_origins(mem::take(&mut self.entries[root.index()].origins)))
    }
}
