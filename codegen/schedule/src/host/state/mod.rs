//! State: outputs that stay in the context, and are inputs of its next run.
//!
//! A tensor of state has two cells. A run reads the first and writes the second, and they change places once nothing
//! can fail any more. A tensor whose output only [`appends`] to its input belongs to a [`Cache`] instead, where the
//! growing axis has room to spare. A run writes just past the old entries, so that it too changes nothing until it ends.

mod appends;
mod cache;
mod code;
mod pairs;
mod sizes;
mod storage;

use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use kiln_graph::{Fact, Graph, NodeId};
use kiln_tensor::{Symbol, TensorType, repr};
use rustc_hash::FxHashMap;

use self::cache::Cache;
pub use self::code::{call_reset, call_truncate, end_of_words, functions};
pub use self::pairs::Feedback;
use self::pairs::Pair;
use self::sizes::Size;
use super::plan::Cell;

/// Why some outputs cannot be the state of a model.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum StateError {
    #[error("expected INPUT=OUTPUT, with one * in both names or in neither")]
    Pattern,
    #[error("no input matches the state {pattern:?}; the inputs are {}", repr(known).abridged(8))]
    NoInput { pattern: String, known: Vec<String> },
    #[error("there is no output {output:?} to feed the input {input:?}; the outputs are {}", repr(known).abridged(8))]
    NoOutput { input: Arc<str>, output: String, known: Vec<String> },
    #[error("the input {0:?} is given as state more than once")]
    Repeated(Arc<str>),
    #[error("{0:?} is a sequence or an optional, but only tensors can be state")]
    NotATensor(Arc<str>),
    #[error("the output {output:?} is {gives}, so it cannot feed the input {input:?}, which is {takes}")]
    Mismatch { input: Arc<str>, takes: TensorType, output: Arc<str>, gives: TensorType },
    #[error("the size {size} of the state {input:?} would always be 0: fix it, or the shape of that input")]
    Undecided { input: Arc<str>, size: Symbol },
    #[error("the state {0:?} starts from its initializer, so its shape must be fixed")]
    OpenInitializer(Arc<str>),
}

/// What a context keeps from run to run.
#[derive(Clone, Default)]
pub struct State {
    pub pairs: Vec<Pair>,
    /// The positions among the pairs of those that are in no cache.
    pub carried: Vec<usize>,
    pub caches: Vec<Cache>,
    /// The symbols in the shapes of the pairs' inputs.
    pub sizes: IndexMap<Symbol, Size>,
    /// What makes the outputs fit the inputs.
    pub facts: Vec<Fact>,
    /// The nodes that write new entries, and the cache of each.
    pub writers: FxHashMap<NodeId, usize>,
}

impl State {
    /// The state of a graph of core operators, and the graph to run. That has its caches as the context stores them,
    /// and one output for each pair after those that the caller gets.
    pub fn of(graph: &Graph, feedback: &[Feedback]) -> Result<(State, Graph), StateError> {
        if feedback.is_empty() {
            return Ok((State::default(), graph.clone()));
        }
        let pairs = pairs::resolve(graph, feedback)?;
        let appends = pairs.iter().map(|pair| appends::find(graph, pair)).collect_vec();
        let carried = appends.iter().positions(Option::is_none).collect();
        let caches = cache::group(graph, &pairs, appends);
        let (sizes, facts) = sizes::relate(graph, &pairs, &caches)?;
        let (stored, writers) = storage::rewrite(graph, &pairs, &caches);
        Ok((State { pairs, carried, caches, sizes, facts, writers }, stored))
    }

    /// Whether going back to an earlier length restores all of it.
    pub fn can_truncate(&self) -> bool {
        self.carried.is_empty() && !self.caches.is_empty()
    }

    /// The axis along which each pair grows in place, by its position, if it does.
    pub fn growing_axes(&self) -> FxHashMap<usize, usize> {
        self.caches.iter().flat_map(|cache| &cache.members).map(|member| (member.pair, member.axis)).collect()
    }

    /// The number of the context's first cells, whose contents must outlast a call. As many spare ones follow.
    pub fn lasting_cells(&self) -> usize {
        self.caches.len() + self.carried.len()
    }

    /// The lasting and the spare cell of a cache or, counting on, of a carried pair.
    fn cells(&self, number: usize) -> [Cell; 2] {
        [Cell(number), Cell(self.lasting_cells() + number)]
    }
}
