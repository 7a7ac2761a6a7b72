//! Merges formulas into kernels, in two steps.
//!
//! First a formula with one user is substituted into it wherever that repeats no work, which gives products their
//! prologues and epilogues. Then formulas that work along the same rows become stages of one kernel, which covers
//! softmax, every spelling of a norm, and attention, with no pattern for any of them.

mod inline;
mod obstacle;
mod products;
mod rows;
mod traits;

use std::collections::BTreeSet;
use std::mem;
use std::rc::Rc;

use kiln_graph::{Array, Expr, Formula, Graph, Model, Node, NodeId, Origin, Rewriter, Value};
use kiln_tensor::Tensor;

use crate::applied::{Applied, Memo, Numbering};
use crate::pass::rewrite_all;
use crate::{Pass, PassError, Remark};
use obstacle::{Obstacle, Refusal};
use rows::{Group, Kernels, Stage};
use traits::Traits;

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
            Some(kernel) => rewriter.replace(id, rewriter.translate(*kernel)),
            None if entry.is_absorbed => {}
            None => rewriter.keep(id),
        }
    }
    rewriter.finish()
}

/// A node's part in the fusion so far.
struct Entry {
    /// None once it has gone into another node, and for what is not a formula. It may no longer read every operand.
    applied: Option<Applied>,
    /// The number of its formula's parts, or [`LARGEST`] if that is less.
    parts: usize,
    origins: Vec<Origin>,
    users: BTreeSet<NodeId>,
    is_output: bool,
    is_absorbed: bool,
    /// Why it has not gone into another node.
    refusal: Refusal,
    /// The kernel that ends in it, once that is complete.
    kernel: Option<Box<Node>>,
}

/// Each merged formula with the number of its parts, by the consumer, the number of the array and its producer.
type Merges = Memo<(Applied<usize>, usize, Formula), Result<(Formula, usize), Obstacle>>;

struct Fusion<'g> {
    graph: &'g Graph,
    entries: Vec<Entry>,
    merges: Merges,
    traits: Memo<Formula, Rc<Traits>>,
    kernels: Kernels,
}

impl<'g> Fusion<'g> {
    fn of(graph: &'g Graph) -> Fusion<'g> {
        let entry = |(id, node): (NodeId, &Node)| {
            let applied = Applied::of(node);
            Entry {
                parts: applied.as_ref().map_or(LARGEST, |applied| count_parts(&applied.formula)),
                applied,
                origins: node.origins.clone(),
                users: graph.users(id).collect(),
                is_output: false,
                is_absorbed: false,
                refusal: Refusal::default(),
                kernel: None,
            }
        };
        let mut entries: Vec<Entry> = graph.nodes().map(entry).collect();
        graph.outputs.iter().for_each(|port| entries[graph.producer(port.value).index()].is_output = true);
        let (merges, traits, kernels) = Default::default();
        let mut fusion = Fusion { graph, entries, merges, traits, kernels };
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

    fn refusal(&mut self, value: Value) -> &mut Refusal {
        &mut self.entries[self.graph.producer(value).index()].refusal
    }

    /// Lets `user` compute a value itself.
    fn absorb(&mut self, user: NodeId, value: Value) {
        let producer = self.graph.producer(value);
        let entry = &mut self.entries[producer.index()];
        entry.is_absorbed = true;
        let (applied, mut origins) = (entry.applied.take(), mem::take(&mut entry.origins));
        for operand in applied.into_iter().flat_map(|applied| applied.operands) {
            let users = &mut self.entries[self.graph.producer(operand).index()].users;
            users.remove(&producer);
            users.insert(user);
        }
        let entry = &mut self.entries[user.index()];
        origins.append(&mut entry.origins);
        entry.origins = origins;
    }

    fn inline_producers(&mut self, user: NodeId) {
        let Some(mut consumer) = self.entries[user.index()].applied.take() else { return };
        while let Some((value, merged, parts)) = self.next_merge(user, &consumer) {
            (consumer, self.entries[user.index()].parts) = (merged, parts);
            self.absorb(user, value);
        }
        if let Some(cheaper) = self.cheapen(&consumer) {
            (self.entries[user.index()].parts, consumer.formula) = (count_parts(&cheaper), cheaper);
        }
        self.entries[user.index()].applied = Some(consumer);
    }

    /// A value that can be inlined into a node's formula, the formula that this gives, and the number of its parts.
    fn next_merge(&mut self, user: NodeId, consumer: &Applied) -> Option<(Value, Applied, usize)> {
        let mut candidates = consumer.operands.clone();
        candidates.sort_unstable();
        // The latest first: of two products that are added, the earlier is then finished before the later begins.
        candidates.into_iter().rev().find_map(|value| {
            let entry = &self.entries[self.graph.producer(value).index()];
            // Its reader has only grown since.
            if entry.refusal.inlining == Some(Obstacle::TooLarge(LARGEST)) {
                return None;
            }
            let merged = entry.attempt(user, |producer| {
                Obstacle::TooLarge(LARGEST).unless(self.entries[user.index()].parts + entry.parts <= LARGEST)?;
                merge(&mut self.merges, consumer, value, producer)
            })?;
            let (merged, parts) = merged.inspect_err(|&obstacle| self.refusal(value).inlining = Some(obstacle)).ok()?;
            Some((value, merged, parts))
        })
    }

    fn cheapen(&mut self, applied: &Applied) -> Option<Formula> {
        applied.formula.reduces().then_some(())?;
        let traits = traits_of(&mut self.traits, &applied.formula);
        let (product, _) = traits.product.as_deref()?;
        let mut around = Neighbours { fusion: self, numbering: Numbering::default() };
        around.numbering.number_all(applied);
        products::cheapen(&applied.formula, product, &mut around)
    }

    /// The kernel that ends in this node, if it still has a formula.
    fn gather_stages(&mut self, root: NodeId) -> Option<Box<Node>> {
        let result = self.entries[root.index()].applied.take()?;
        let (graph, node) = (self.graph, &self.graph[root]);
        let has_formula = |&value: &Value| self.entries[graph.producer(value).index()].applied.is_some();
        if !result.operands.iter().any(has_formula) && result.is_all_of(node) {
            return Some(node.clone().into());
        }
        let mut group = Group::new(self.graph, stage(&mut self.traits, result));
        while let Some(candidate @ (value, _)) = group.next_candidate() {
            let admit = |applied: &Applied| group.admit(candidate, || stage(&mut self.traits, applied.clone()));
            match self.entries[self.graph.producer(value).index()].attempt(root, admit) {
                Some(Ok(())) => self.absorb(root, value),
                Some(Err(obstacle)) => self.refusal(value).staging = Some(obstacle),
                None => {}
            }
        }
        Some(group.into_node(&mut self.kernels).with_origins(mem::take(&mut self.entries[root.index()].origins)).into())
    }
}

impl Entry {
    /// Tries a step on its formula, which nothing but `user` may need. None if it has no formula.
    fn attempt<T>(
        &self,
        user: NodeId,
        step: impl FnOnce(&Applied) -> Result<T, Obstacle>,
    ) -> Option<Result<T, Obstacle>> {
        self.applied.as_ref().map(|applied| {
            Obstacle::Output.unless(!self.is_output)?;
            Obstacle::Shared(self.users.len()).unless(self.users.iter().all(|&id| id == user))?;
            step(applied)
        })
    }
}

/// `consumer` with `producer` in the place of `value`, and the number of parts in that.
fn merge(
    merges: &mut Merges,
    consumer: &Applied,
    value: Value,
    producer: &Applied,
) -> Result<(Applied, usize), Obstacle> {
    // The producer may be the end of a long chain, so it keeps its slots. The slot that vanishes comes last.
    let mut numbering = Numbering::default();
    let producer = numbering.number_all(producer).formula;
    consumer.operands.iter().filter(|&&operand| operand != value).for_each(|&operand| _ = numbering.number(operand));
    let operands = numbering.values().collect();
    let key = (numbering.number_all(consumer), numbering.number(value), producer);
    let merged = merges.get(key, |(consumer, id, producer)| {
        let merged = inline::merge(&consumer.over_numbers(), *id, producer)?;
        let parts = count_parts(&merged);
        Ok((merged, parts))
    });
    merged.clone().map(|(formula, parts)| (Applied { formula, operands }, parts))
}

fn count_parts(formula: &Formula) -> usize {
    formula.body().count_parts(LARGEST)
}

fn traits_of(known: &mut Memo<Formula, Rc<Traits>>, formula: &Formula) -> Rc<Traits> {
    known.get(formula.clone(), |formula| Traits::of(formula).into()).clone()
}

fn stage(known: &mut Memo<Formula, Rc<Traits>>, applied: Applied) -> Stage {
    Stage { traits: traits_of(known, &applied.formula), applied }
}

/// The formulas around one, over arrays that are numbered on from its slots.
struct Neighbours<'f> {
    fusion: &'f Fusion<'f>,
    numbering: Numbering,
}

impl products::Surroundings for Neighbours<'_> {
    fn definition(&mut self, load: &Expr) -> Option<Expr> {
        let (array, index) = load.as_load()?;
        let producer = self.fusion.graph.producer(self.numbering.value(array.id()));
        Some(
            self.numbering.number_all(self.fusion.entries[producer.index()].applied.as_ref()?).over_numbers().at(index),
        )
    }

    fn constant(&self, array: &Array) -> Option<&Tensor> {
        self.fusion.graph.constant(self.numbering.value(array.id()))
    }
}
