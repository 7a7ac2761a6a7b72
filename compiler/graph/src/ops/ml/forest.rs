//! Decision trees in one form, and the loops that evaluate them.

use kiln_loops::Scalar;

use crate::ops::prelude::*;
use crate::ops::routines::{BinaryOp, Buffer, TensorType, Val, routine};

choices! {
    /// How the votes for one target combine.
    Aggregate { Average = "AVERAGE", Sum = "SUM", Min = "MIN", Max = "MAX" }
}

impl Aggregate {
    /// In the order of their codes.
    pub(super) const ALL: [Aggregate; 4] = [Self::Average, Self::Sum, Self::Min, Self::Max];
}

/// How many trees a sample descends together, to hide the latency of each step's loads.
const TREES_AT_ONCE: usize = 16;

// The ways in which a feature can relate to a threshold, as bits.
const LESS: i64 = 1;
pub(super) const EQUAL: i64 = 2;
const GREATER: i64 = 4;
const MISSING: i64 = 8;
/// The number of those bits, above which a node's feature is packed.
const OUTCOME_BITS: i64 = 4;

/// The name of each comparison and the outcomes for which it holds, in the order of their codes.
pub(super) const COMPARISONS: [(&str, i64); 6] = [
    ("BRANCH_LEQ", LESS | EQUAL),
    ("BRANCH_LT", LESS),
    ("BRANCH_GTE", EQUAL | GREATER),
    ("BRANCH_GT", GREATER),
    ("BRANCH_EQ", EQUAL),
    ("BRANCH_NEQ", LESS | GREATER),
];

/// A node that asks about a feature.
#[derive(Clone, Copy)]
pub(super) struct Branch {
    pub feature: i64,
    /// The outcomes that count as true.
    pub outcomes: i64,
    pub threshold: f64,
    /// Whether NaN counts as true.
    pub missing_holds: bool,
    /// The nodes that follow if it is false and if it is true.
    pub next: [usize; 2],
}

pub(super) enum Node {
    Branch(Branch),
    /// Weights, each for a target.
    Leaf(Vec<(i64, f64)>),
}

/// Trees that vote on some targets.
pub(super) struct Forest {
    pub nodes: Vec<Node>,
    pub roots: Vec<usize>,
    pub targets: i64,
}

/// A forest as flat lists. A leaf is followed by itself, so that lanes may run on after they have reached one.
#[derive(Default)]
struct Tables {
    /// By node, its feature and the outcomes that count as true.
    questions: Vec<i32>,
    thresholds: Vec<f64>,
    /// By node, the two that follow it.
    next: Vec<i32>,
    /// By node, where its votes start; and then where the last ones end.
    starts: Vec<i32>,
    targets: Vec<i32>,
    weights: Vec<f64>,
}

impl Forest {
    fn branches(&self) -> impl Iterator<Item = &Branch> {
        self.nodes.iter().filter_map(|node| if let Node::Branch(branch) = node { Some(branch) } else { None })
    }

    /// Checks that every path ends in a leaf.
    fn check_paths(&self) -> Result<()> {
        let mut parents = vec![0usize; self.nodes.len()];
        for &node in self.branches().flat_map(|branch| &branch.next) {
            *parents.get_mut(node).ok_or_else(|| invalid!("a branch leads to no node"))? += 1;
        }
        let mut ready = parents.iter().positions(|&count| count == 0).collect_vec();
        while let Some(node) = ready.pop() {
            let Node::Branch(branch) = &self.nodes[node] else { continue };
            for child in branch.next {
                parents[child] -= 1;
                ready.extend((parents[child] == 0).then_some(child));
            }
        }
        ensure!(parents.iter().all(|&count| count == 0), "the nodes of a tree form a cycle");
        ensure!(self.roots.iter().all(|&root| root < self.nodes.len()), "a root is not a node");
        Ok(())
    }

    fn tables(&self) -> Result<Tables> {
        let small = |number: i64| i32::try_from(number).map_err(|_| invalid!("the trees are too large"));
        let mut tables = Tables { starts: vec![0], ..Tables::default() };
        for (position, node) in self.nodes.iter().enumerate() {
            let (question, threshold, next) = match node {
                Node::Branch(Branch { feature, outcomes, threshold, missing_holds, next }) => {
                    ensure!(*feature >= 0, "there is no feature {feature}");
                    let outcomes = outcomes | if *missing_holds { MISSING } else { 0 };
                    (feature.saturating_mul(1 << OUTCOME_BITS) | outcomes, *threshold, *next)
                }
                Node::Leaf(votes) => {
                    for &(target, weight) in votes {
                        ensure!((0..self.targets).contains(&target), "there is no target {target}");
                        tables.targets.push(small(target)?);
                        tables.weights.push(weight);
                    }
                    (0, 0.0, [position; 2])
                }
            };
            tables.questions.push(small(question)?);
            tables.thresholds.push(threshold);
            tables.next.extend([small(next[0] as i64)?, small(next[1] as i64)?]);
            tables.starts.push(small(tables.weights.len() as i64)?);
        }
        Ok(tables)
    }

    /// The `double` score of each sample for each target, which is 0 if it gets no vote.
    ///
    /// One sample descends a tree in each lane, so nothing branches on the data. The same few trees serve all the
    /// samples in turn while they are in cache.
    pub(super) fn scores(&self, b: &mut Builder, x: &Array, aggregate: Aggregate) -> Result<Array> {
        self.check_paths()?;
        let tables = self.tables()?;
        let needed = self.branches().map(|branch| branch.feature + 1).max().unwrap_or(1);
        b.require_at_most(needed, &x.shape()[1], "there are too few features")?;
        let (rows, trees) = (&x.shape()[0], self.roots.len());
        let roots = self
            .roots
            .iter()
            .cycle()
            .take(trees.next_multiple_of(TREES_AT_ONCE))
            .map(|&root| root as i32)
            .collect_vec();
        let [roots, questions, next, starts, targets] =
            [&roots, &tables.questions, &tables.next, &tables.starts, &tables.targets]
                .map(|table| b.constant(Tensor::vector(table)));
        let [thresholds, weights] =
            [&tables.thresholds, &tables.weights].map(|table| b.constant(Tensor::vector(table)));
        let thresholds = b.cast(&thresholds, x.dtype())?;
        let (combine, identity) = match aggregate {
            Aggregate::Sum | Aggregate::Average => (BinaryOp::Add, 0.0),
            Aggregate::Min => (BinaryOp::Min, f64::INFINITY),
            Aggregate::Max => (BinaryOp::Max, f64::NEG_INFINITY),
        };

        let operands = [x, &roots, &questions, &thresholds, &next, &starts, &targets, &weights];
        let result = TensorType::new(DType::F64, [rows.clone(), self.targets.into()]);
        let [totals] = routine(b, "forest", operands, [result], |f, operands, [totals]| {
            let [samples, roots, questions, thresholds, next, starts, targets, weights] = operands;
            let (leaves, features) = (f.scratch(DType::I32, TREES_AT_ONCE), f.size(&x.shape()[1]));
            let [start, end] = f.share(rows, 64 * trees);
            f.code().for_range(start * self.targets, end * self.targets, 1, |at| totals.set(at, identity));
            f.code().for_range(0, trees, TREES_AT_ONCE, |first| {
                f.code().for_range(start, end, 1, |row| {
                    let (sample, totals) = (samples.skip(row * features), totals.skip(row * self.targets));
                    leaves.set(
                        0,
                        descend(roots.get_lanes(first, TREES_AT_ONCE, None), sample, [questions, thresholds, next]),
                    );
                    f.each((f.size(trees) - first).min(TREES_AT_ONCE), |lane| {
                        let leaf = leaves.index(lane);
                        f.code().for_range(starts.index(leaf), starts.index(leaf + 1), 1, |vote| {
                            totals.update(targets.index(vote), |total| total.binary(combine, weights.get(vote)));
                        });
                    });
                });
            });
        })?;
        b.map([&totals], |[total]| match aggregate {
            Aggregate::Sum => total,
            Aggregate::Average => total / trees.max(1) as f64,
            Aggregate::Min | Aggregate::Max => total.differs(identity).select(total, 0),
        })
    }
}

/// The leaves that a sample reaches from some nodes.
fn descend<'b>(nodes: Val<'b>, sample: Buffer<'b>, [questions, thresholds, next]: [Buffer<'b>; 3]) -> Val<'b> {
    nodes.builder().repeat(&[nodes], |carried| {
        let (nodes, question) = (carried[0], questions.gather(carried[0]));
        let (feature, threshold) = (sample.gather(question >> OUTCOME_BITS), thresholds.gather(nodes));
        let relations =
            [(feature.lt(threshold), LESS), (feature.eq(threshold), EQUAL), (feature.gt(threshold), GREATER)];
        let outcome =
            relations.into_iter().fold(nodes.like(MISSING), |other, (holds, bit)| holds.select(nodes.like(bit), other));
        let following = next.gather(nodes.cast(Scalar::I64) * 2 + (question & outcome).ne(0).cast(Scalar::I64));
        (following.ne(nodes).reduce(BinaryOp::Or), vec![following])
    })[0]
}
