//! Merges formulas into kernels, in two steps.
//!
//! First a formula with one user is substituted into it wherever that repeats no work, which gives products their
//! prologues and epilogues. Then formulas that work along the same rows become stages of one kernel, which covers
//! softmax, every spelling of a norm, and attention, with no pattern for any of them.

mod inline;
mod obstacle;
mod products;
mod rows;

use std::collections::BTreeSet;
use std::mem;

use kiln_graph::{Array, Formula, Graph, Model, Node, NodeId, Origin, Rewriter, Value};

use crate::pass::rewrite_all;
use crate::{Pass, PassError, Remark};
use obstacle::{Obstacle, Refusal};

/// The most parts in a merged formula. It bounds the depth of recursion, and keeps fusing a long chain linear.
const LARGEST: usize = 128;

/// [`fuse`] as a pass, which can say why it keeps formulas apart.
pub(crate) struct Fuse;

impl Pass for Fuse {
    fn name(&self) -> &str {
        "fuse"
    }

    fn description(&self) -> &str {
        "Merges formulas into kernels"
    }

    fn run(&self, model: &mut Model) -> Result<(), PassError> {
        rewrite_all(&mut model.graph, &fuse);
        Ok(())
    }

    fn explain(&self, model: &Model) -> Vec<Remark> {
        model.graphs().flat_map(|graph| Fusion::of(graph).remarks()).collect()
    }
}

/// Fuses the formulas of a graph.
pub fn fuse(graph: &Graph) -> Graph {
    let mut rewriter = Rewriter::new(graph);
    for ((id, _), entry) in graph.nodes().zip(Fusion::of(graph).entries) {
        match entry.kernel {
            Some(kernel) => rewriter.replace(id, rewriter.translate(kernel)),
            None if entry.is_absorbed => {}
            None => rewriter.keep(id),
        }
    }
    rewriter.finish()
}

/// A node's part in the fusion so far.
struct Entry {
    /// None once it has gone into another node, and for what is not a formula.
    formula: Option<Formula>,
    /// No fewer than its formula's parts, or else [`LARGEST`]. Counting them at each merge would take most of the time.
    parts: usize,
    /// What its formula reads, and perhaps what it no longer does.
    operands: BTreeSet<Value>,
    origins: Vec<Origin>,
    users: BTreeSet<NodeId>,
    is_output: bool,
    is_absorbed: bool,
    /// Why it has not gone into another node.
    refusal: Refusal,
    /// The kernel that ends in it, once that is complete.
    kernel: Option<Node>,
}

struct Fusion<'g> {
    graph: &'g Graph,
    entries: Vec<Entry>,
}

impl<'g> Fusion<'g> {
    fn of(graph: &'g Graph) -> Fusion<'g> {
        let entry = |(id, node): (NodeId, &Node)| Entry {
            formula: node.formula(),
            parts: LARGEST,
            operands: node.inputs().collect(),
            origins: node.origins.clone(),
            users: graph.users(id).collect(),
            is_output: false,
            is_absorbed: false,
            refusal: Refusal::default(),
            kernel: None,
        };
        let mut entries: Vec<Entry> = graph.nodes().map(entry).collect();
        graph.outputs.iter().for_each(|port| entries[graph.producer(port.value).index()].is_output = true);
        let mut fusion = Fusion { graph, entries };
        graph.nodes().for_each(|(id, _)| fusion.inline_producers(id));
        graph.nodes().rev().for_each(|(id, _)| fusion.entries[id.index()].kernel = fusion.gather_stages(id));
        fusion
    }

    /// Why each kernel that another reads is not part of it.
    fn remarks(self) -> Vec<Remark> {
        let remark = |((id, _), entry): ((NodeId, &Node), &Entry)| {
            let (reader, reasons) = (self.graph.origin(*entry.users.first()?), entry.refusal.reasons()?);
            let message = format!("not fused into {reader}: {reasons}");
            entry.kernel.is_some().then(|| Remark { node: self.graph.origin(id), message })
        };
        self.graph.nodes().zip(&self.entries).filter_map(remark).collect()
    }

    /// Tries a step on the formula of a value, which nothing but `user` may need. None if it has no formula.
    fn attempt<T>(
        &self,
        value: Value,
        user: NodeId,
        step: impl FnOnce(&Formula) -> Result<T, Obstacle>,
    ) -> Option<Result<T, Obstacle>> {
        let entry = &self.entries[self.graph.producer(value).index()];
        entry.formula.as_ref().map(|formula| {
            Obstacle::Output.unless(!entry.is_output)?;
            Obstacle::Shared(entry.users.len()).unless(entry.users.iter().all(|&id| id == user))?;
            step(formula)
        })
    }

    fn refusal(&mut self, value: Value) -> &mut Refusal {
        &mut self.entries[self.graph.producer(value).index()].refusal
    }

    /// Lets `user` compute a value itself.
    fn absorb(&mut self, user: NodeId, value: Value) {
        let producer = self.graph.producer(value);
        let entry = &mut self.entries[producer.index()];
        (entry.formula, entry.is_absorbed) = (None, true);
        let (operands, mut origins) = (mem::take(&mut entry.operands), mem::take(&mut entry.origins));
        for &operand in &operands {
            let users = &mut self.entries[self.graph.producer(operand).index()].users;
            users.remove(&producer);
            users.insert(user);
        }
        let entry = &mut self.entries[user.index()];
        entry.operands.remove(&value);
        entry.operands.extend(operands);
        origins.append(&mut entry.origins);
        entry.origins = origins;
    }

    fn inline_producers(&mut self, user: NodeId) {
        while let Some((value, merged)) = self.next_merge(user) {
            self.entries[user.index()].formula = Some(merged);
            self.absorb(user, value);
        }
        let formula_of = |array: &Array| self.entries[self.graph.producer(array.value()).index()].formula.as_ref();
        let formula = self.entries[user.index()].formula.as_ref();
        if let Some(cheaper) = formula.and_then(|formula| products::cheapen(self.graph, formula, formula_of)) {
            let entry = &mut self.entries[user.index()];
            (entry.formula, entry.parts) = (Some(cheaper), LARGEST);
        }
    }

    /// A value that can be inlined into a node's formula, and the formula that this gives.
    fn next_merge(&mut self, user: NodeId) -> Option<(Value, Formula)> {
        let consumer = self.entries[user.index()].formula.clone()?;
        // The latest first: of two products that are added, the earlier is then finished before the later begins.
        let candidates = self.entries[user.index()].operands.clone();
        candidates.into_iter().rev().find_map(|value| {
            // Its reader has only grown since.
            if self.refusal(value).inlining == Some(Obstacle::TooLarge(LARGEST)) {
                return None;
            }
            let parts = self.parts_together([user, self.graph.producer(value)])?;
            let merged = self.attempt(value, user, |producer| {
                Obstacle::TooLarge(LARGEST).unless(parts <= LARGEST)?;
                inline::merge(&consumer, value, producer)
            })?;
            let merged = merged.inspect_err(|&obstacle| self.refusal(value).inlining = Some(obstacle)).ok()?;
            self.entries[user.index()].parts = parts;
            Some((value, merged))
        })
    }

    /// No fewer than the parts of two nodes' formulas, and more than [`LARGEST`] only if they are.
    fn parts_together(&mut self, nodes: [NodeId; 2]) -> Option<usize> {
        let [a, b] = self.entries.get_disjoint_mut(nodes.map(NodeId::index)).ok()?;
        let mut total = a.parts + b.parts;
        for (formula, parts) in [(a.formula.as_ref()?, &mut a.parts), (b.formula.as_ref()?, &mut b.parts)] {
            if total > LARGEST {
                let exact = formula.body().count_parts(LARGEST);
                total = total - mem::replace(parts, exact) + exact;
            }
        }
        Some(total)
    }

    /// The kernel that ends in this node, if it still has a formula.
    fn gather_stages(&mut self, root: NodeId) -> Option<Node> {
        let result = self.entries[root.index()].formula.take()?;
        let mut candidates: BTreeSet<Value> = result.arrays().iter().map(|array| array.value()).collect();
        let mut group = rows::Group::new(self.graph, result);
        while let Some(value) = candidates.pop_last() {
            match self.attempt(value, root, |stage| group.admit(value, stage).map(|()| stage.arrays())) {
                Some(Ok(arrays)) => {
                    candidates.extend(arrays.iter().map(|array| array.value()));
                    self.absorb(root, value);
                }
                Some(Err(obstacle)) => self.refusal(value).staging = Some(obstacle),
                None => {}
            }
        }
        Some(group.into_node().with_origins(mem::take(&mut self.entries[root.index()].origins)))
    }
}
