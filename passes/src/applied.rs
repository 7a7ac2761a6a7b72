//! Formulas apart from the values that they read.
//!
//! The layers of a model apply the same few formulas to different values. A pass that works on formulas over slots
//! can remember each answer, and do its work once for all layers.

use std::collections::hash_map::Entry;
use std::hash::Hash;

use indexmap::IndexSet;
use itertools::Itertools;
use kiln_graph::{Formula, Kernel, Node, Op, Value};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

/// A formula over slots, and what is in each slot: a value, or the number that a [`Numbering`] gave to one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Applied<T = Value> {
    pub formula: Formula,
    pub operands: SmallVec<[T; 4]>,
}

impl Applied {
    /// What a kernel of one stage computes. No value is in two of its slots.
    pub fn of(node: &Node) -> Option<Applied> {
        let Op::Kernel(kernel) = &node.op else { return None };
        let [formula] = kernel.stages() else { return None };
        let applied = Applied { formula: formula.clone(), operands: node.inputs().collect() };
        let mut sorted = applied.operands.clone();
        sorted.sort_unstable();
        if sorted.iter().tuple_windows().all(|(a, b)| a != b) {
            return Some(applied);
        }
        let mut numbering = Numbering::default();
        let formula = numbering.number_all(&applied).over_numbers();
        Some(Applied { formula, operands: numbering.values().collect() })
    }

    /// Whether this is just what a node computes.
    pub fn is_all_of(&self, node: &Node) -> bool {
        matches!(&node.op, Op::Kernel(kernel) if matches!(kernel.stages(), [only] if *only == self.formula))
            && node.inputs().eq(self.operands.iter().copied())
    }
}

impl Applied<usize> {
    /// A formula over arrays with any ids, with a slot for each of those in order of appearance.
    pub fn gather(formula: &Formula) -> Applied<usize> {
        let (kernel, operands) = Kernel::gather(0, &[], formula);
        Applied { formula: kernel.result().clone(), operands: operands.into() }
    }

    /// The formula over arrays whose ids are the numbers in its slots.
    pub fn over_numbers(&self) -> Formula {
        let is_in_place = self.operands.iter().copied().eq(0..self.operands.len());
        if is_in_place { self.formula.clone() } else { self.formula.renumber_arrays(|slot| self.operands[slot]) }
    }
}

/// Numbers values in the order in which they are met, so that alike parts of a graph get equal numbers.
#[derive(Default)]
pub struct Numbering(IndexSet<Value, FxBuildHasher>);

impl Numbering {
    pub fn number(&mut self, value: Value) -> usize {
        self.0.insert_full(value).0
    }

    pub fn number_all(&mut self, applied: &Applied) -> Applied<usize> {
        let operands = applied.operands.iter().map(|&value| self.number(value)).collect();
        Applied { formula: applied.formula.clone(), operands }
    }

    pub fn value(&self, number: usize) -> Value {
        self.0[number]
    }

    pub fn values(&self) -> impl Iterator<Item = Value> {
        self.0.iter().copied()
    }
}

/// The answers that a function has given.
pub struct Memo<K, V>(FxHashMap<K, V>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Memo<K, V> {
        Memo(FxHashMap::default())
    }
}

impl<K: Eq + Hash, V> Memo<K, V> {
    /// The answer for `key`. `compute` must depend on nothing else.
    pub fn get(&mut self, key: K, compute: impl FnOnce(&K) -> V) -> &V {
        match self.0.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let answer = compute(entry.key());
                entry.insert(answer)
            }
        }
    }
}
