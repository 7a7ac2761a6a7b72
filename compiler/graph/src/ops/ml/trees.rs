//! The three ways in which ONNX spells a forest.

use rustc_hash::FxHashMap;

use super::classes::Labels;
use super::forest::{Aggregate, Branch, COMPARISONS, EQUAL, Forest, Node};
use super::scores::{PostTransform, both_classes};
use super::{samples, shifted};
use crate::ops::prelude::*;

operators! {
    /// Trees whose branches and leaves are listed apart.
    TreeEnsemble {
        tree_roots: Vec<i64>,
        n_targets: i64 = 1,
        aggregate_function: i64 = 1,
        post_transform: i64 = 0,
        nodes_featureids: Vec<i64>,
        nodes_modes: Tensor,
        nodes_splits: Tensor,
        nodes_truenodeids: Vec<i64>,
        nodes_trueleafs: Vec<i64>,
        nodes_falsenodeids: Vec<i64>,
        nodes_falseleafs: Vec<i64>,
        nodes_missing_value_tracks_true: Vec<i64> = Vec::new(),
        nodes_hitrates: Option<Tensor>,
        membership_values: Option<Tensor>,
        leaf_targetids: Vec<i64>,
        leaf_weights: Tensor,
    }
    /// Nodes that are named by a tree and a number in it, and the values that scores start from.
    ListedNodes {
        nodes_treeids: Vec<i64>,
        nodes_nodeids: Vec<i64>,
        nodes_featureids: Vec<i64>,
        nodes_modes: Vec<String>,
        nodes_values: Vec<f32> = Vec::new(),
        nodes_values_as_tensor: Option<Tensor>,
        nodes_truenodeids: Vec<i64>,
        nodes_falsenodeids: Vec<i64>,
        nodes_missing_value_tracks_true: Vec<i64> = Vec::new(),
        nodes_hitrates: Option<Vec<f32>>,
        nodes_hitrates_as_tensor: Option<Tensor>,
        base_values: Vec<f32> = Vec::new(),
        base_values_as_tensor: Option<Tensor>,
    }
    /// Trees that vote on targets.
    TreeEnsembleRegressor {
        nodes: ListedNodes,
        n_targets: i64 = 1,
        target_treeids: Vec<i64>,
        target_nodeids: Vec<i64>,
        target_ids: Vec<i64>,
        target_weights: Vec<f32> = Vec::new(),
        target_weights_as_tensor: Option<Tensor>,
        aggregate_function: Aggregate = Aggregate::Sum,
        post_transform: PostTransform = PostTransform::None,
    }
    /// The label of the class that trees vote most for, and the scores.
    TreeEnsembleClassifier {
        nodes: ListedNodes,
        classlabels_int64s: Vec<i64> = Vec::new(),
        classlabels_strings: Vec<String> = Vec::new(),
        class_treeids: Vec<i64>,
        class_nodeids: Vec<i64>,
        class_ids: Vec<i64>,
        class_weights: Vec<f32> = Vec::new(),
        class_weights_as_tensor: Option<Tensor>,
        post_transform: PostTransform = PostTransform::None,
    }
}

/// The code in `nodes_modes` of a test for membership of a set.
const MEMBER: i64 = 6;

fn numbers(tensor: &Tensor) -> Result<Vec<f64>> {
    tensor.to_f64s().ok_or_else(|| invalid!("an attribute of {} must hold numbers", tensor.ty()))
}

/// A list that is given as floats, or more precisely as a tensor.
fn floats_or_tensor(floats: &[f32], tensor: &Option<Tensor>) -> Result<Vec<f64>> {
    tensor.as_ref().map_or_else(|| Ok(floats.iter().copied().map(f64::from).collect()), numbers)
}

fn decode<T: Copy>(choices: &[T], code: i64, name: &str) -> Result<T> {
    choices.get(code as usize).copied().ok_or_else(|| invalid!("{name} cannot be {code}"))
}

/// The common length of the lists that describe `what`.
fn common_length<const N: usize>(lengths: [usize; N], what: &str) -> Result<usize> {
    lengths.into_iter().all_equal_value().map_err(|_| invalid!("the lists that describe the {what} differ in length"))
}

/// Whether each of `count` nodes takes its true branch for NaN.
fn missing_flags(given: &[i64], count: usize) -> Result<Vec<bool>> {
    if given.is_empty() {
        return Ok(vec![false; count]);
    }
    common_length([given.len(), count], "nodes").map(|_| given.iter().map(|&flag| flag != 0).collect())
}

impl TreeEnsemble {
    /// The branches come first and then the leaves. A test for membership becomes a chain of tests for equality.
    fn forest(&self) -> Result<Forest> {
        let (splits, weights) = (numbers(&self.nodes_splits)?, numbers(&self.leaf_weights)?);
        let modes = self.nodes_modes.to_i64s().ok_or_else(|| invalid!("nodes_modes must hold integers"))?;
        let sides =
            [(&self.nodes_falsenodeids, &self.nodes_falseleafs), (&self.nodes_truenodeids, &self.nodes_trueleafs)];
        let count = common_length([splits.len(), modes.len(), self.nodes_featureids.len()], "nodes")?;
        sides.iter().try_for_each(|(ids, flags)| common_length([count, ids.len(), flags.len()], "nodes").map(drop))?;
        let leaves = common_length([weights.len(), self.leaf_targetids.len()], "leaves")?;
        let missing = missing_flags(&self.nodes_missing_value_tracks_true, count)?;
        let members = floats_or_tensor(&[], &self.membership_values)?;
        let mut sets = members.split(|member| member.is_nan());
        let position = |id: i64, is_leaf: bool| {
            let (start, length, kind) = if is_leaf { (count, leaves, "leaf") } else { (0, count, "node") };
            let offset = usize::try_from(id).ok().filter(|&offset| offset < length);
            offset.map(|offset| start + offset).ok_or_else(|| invalid!("there is no {kind} {id}"))
        };

        let (mut nodes, mut chained) = (Vec::new(), Vec::new());
        for at in 0..count {
            let [otherwise, then] = sides.map(|(ids, flags)| position(ids[at], flags[at] != 0));
            let mut branch = Branch {
                feature: self.nodes_featureids[at],
                outcomes: EQUAL,
                threshold: splits[at],
                missing_holds: missing[at],
                next: [otherwise?, then?],
            };
            if modes[at] == MEMBER {
                let set = sets.next().and_then(<[f64]>::split_first);
                let (&first, others) = set.ok_or_else(|| invalid!("membership_values has no set for node {at}"))?;
                for &threshold in others {
                    chained.push(Node::Branch(Branch { threshold, ..branch }));
                    branch.next[0] = count + leaves + chained.len() - 1;
                }
                branch.threshold = first;
            } else {
                branch.outcomes = decode(&COMPARISONS, modes[at], "an entry of nodes_modes")?.1;
            }
            nodes.push(Node::Branch(branch));
        }
        nodes.extend(self.leaf_targetids.iter().copied().zip(weights).map(|vote| Node::Leaf(vec![vote])));
        nodes.extend(chained);
        let roots = self.tree_roots.iter().map(|&root| position(root, false)).try_collect()?;
        Ok(Forest { nodes, roots, targets: self.n_targets })
    }
}

impl Expand for TreeEnsemble {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        ensure!(x.dtype().is_float(), "{} must hold floats", x.ty());
        let features = samples(b, &x, widened_type(x.dtype()))?;
        let aggregate = decode(&Aggregate::ALL, self.aggregate_function, "aggregate_function")?;
        let scores = self.forest()?.scores(b, &features, aggregate)?;
        let scores = decode(&PostTransform::ALL, self.post_transform, "post_transform")?.apply(b, &scores)?;
        Ok(b.cast(&scores, x.dtype())?.into())
    }
}

impl ListedNodes {
    /// The forest in which each weight is a vote of the leaf `(tree, node)` for a target. A tree's first node is its
    /// root.
    fn forest(&self, [trees, leaves, voted]: [&[i64]; 3], weights: &[f64], targets: i64) -> Result<Forest> {
        let values = floats_or_tensor(&self.nodes_values, &self.nodes_values_as_tensor)?;
        let (owners, sides) = (&self.nodes_treeids, [&self.nodes_falsenodeids, &self.nodes_truenodeids]);
        let count =
            common_length([owners.len(), self.nodes_nodeids.len(), values.len(), self.nodes_modes.len()], "nodes")?;
        common_length([count, self.nodes_featureids.len(), sides[0].len(), sides[1].len()], "nodes")?;
        common_length([trees.len(), leaves.len(), voted.len(), weights.len()], "votes")?;
        let missing = missing_flags(&self.nodes_missing_value_tracks_true, count)?;
        let named: FxHashMap<_, usize> =
            owners.iter().copied().zip(self.nodes_nodeids.iter().copied()).zip(0..).collect();
        ensure!(named.len() == count, "two nodes of a tree have the same id");
        let find = |tree, id| named.get(&(tree, id)).copied().ok_or_else(|| invalid!("tree {tree} has no node {id}"));

        let node = |at: usize| -> Result<Node> {
            let mode = &self.nodes_modes[at];
            if mode == "LEAF" {
                return Ok(Node::Leaf(Vec::new()));
            }
            let comparison = COMPARISONS.iter().find(|(name, _)| name == mode);
            Ok(Node::Branch(Branch {
                feature: self.nodes_featureids[at],
                outcomes: comparison.ok_or_else(|| invalid!("a node's mode cannot be {mode:?}"))?.1,
                threshold: values[at],
                missing_holds: missing[at],
                next: [find(owners[at], sides[0][at])?, find(owners[at], sides[1][at])?],
            }))
        };
        let mut nodes: Vec<Node> = (0..count).map(node).try_collect()?;
        for (&tree, &leaf, &target, &weight) in itertools::izip!(trees, leaves, voted, weights) {
            if let Node::Leaf(votes) = &mut nodes[find(tree, leaf)?] {
                votes.push((target, weight));
            }
        }
        Ok(Forest { nodes, roots: (0..count).unique_by(|&at| owners[at]).collect(), targets })
    }

    fn base(&self) -> Result<Vec<f64>> {
        floats_or_tensor(&self.base_values, &self.base_values_as_tensor)
    }

    /// The `float` scores that a forest gives, counted from `base`.
    fn scores(&self, b: &mut Builder, x: &Array, forest: &Forest, aggregate: Aggregate, base: &[f64]) -> Result<Array> {
        let precise = x.dtype() == DType::F64 || self.nodes_values_as_tensor.is_some();
        let features = samples(b, x, if precise { DType::F64 } else { DType::F32 })?;
        let scores = forest.scores(b, &features, aggregate)?;
        let scores = shifted(b, &scores, Tensor::vector(base), "base_values")?;
        b.cast(&scores, DType::F32)
    }
}

impl Expand for TreeEnsembleRegressor {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let weights = floats_or_tensor(&self.target_weights, &self.target_weights_as_tensor)?;
        let votes = [&self.target_treeids[..], &self.target_nodeids, &self.target_ids];
        let forest = self.nodes.forest(votes, &weights, self.n_targets)?;
        let scores = self.nodes.scores(b, &call.input(0)?, &forest, self.aggregate_function, &self.nodes.base()?)?;
        Ok(self.post_transform.apply(b, &scores)?.into())
    }
}

impl Expand for TreeEnsembleClassifier {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let (x, base) = (call.input(0)?, self.nodes.base()?);
        let labels = Labels::new(&self.classlabels_int64s, &self.classlabels_strings)?;
        let weights = floats_or_tensor(&self.class_weights, &self.class_weights_as_tensor)?;
        let mut scores = |voted: &[i64], targets: usize, base: &[f64]| {
            let forest =
                self.nodes.forest([&self.class_treeids, &self.class_nodeids, voted], &weights, targets as i64)?;
            self.nodes.scores(b, &x, &forest, Aggregate::Sum, base)
        };
        // Converters spell two classes with votes for only one. They are the second's probability or its margin.
        let scores = if labels.count() == 2 && self.class_ids.iter().all_equal() {
            let second = scores(&vec![0; self.class_ids.len()], 1, &base[base.len().saturating_sub(1)..])?;
            let is_probability = self.post_transform == PostTransform::None && weights.iter().all(|&vote| vote >= 0.0);
            both_classes(b, &second, if is_probability { 1.0 } else { 0.0 })?
        } else {
            scores(&self.class_ids, labels.count(), &base)?
        };
        Ok([labels.of_best(b, &scores)?, self.post_transform.apply(b, &scores)?].into())
    }
}
