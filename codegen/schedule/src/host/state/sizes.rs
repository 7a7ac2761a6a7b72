//! Where the sizes of the state come from, and how runs change them.

use std::sync::Arc;

use indexmap::IndexMap;
use indexmap::map::Entry;
use kiln_graph::{Fact, Graph, Relation, Value};
use kiln_tensor::{Dim, Symbol};
use rustc_hash::{FxHashMap, FxHashSet};

use super::StateError;
use super::cache::Cache;
use super::pairs::Pair;

/// A size that the context remembers.
#[derive(Clone)]
pub struct Size {
    /// Its value after a run.
    pub next: Dim,
    /// Whether the shapes at the start of a run decide that.
    pub is_foreseen: bool,
    /// One of the caller's inputs that has this size too.
    pub shared_with: Option<Arc<str>>,
    /// Whether it starts at 0. Otherwise the first run takes it from that input.
    pub is_length: bool,
}

/// The sizes of some pairs, and what must hold for each output to fit its input.
pub fn relate(
    graph: &Graph,
    pairs: &[Pair],
    caches: &[Cache],
) -> Result<(IndexMap<Symbol, Size>, Vec<Fact>), StateError> {
    let sharers = sharers(graph, pairs);
    let lengths: FxHashSet<&Symbol> = caches.iter().map(|cache| &cache.length).collect();
    let (mut sizes, mut facts) = (IndexMap::<Symbol, Size>::new(), Vec::new());
    for pair in pairs {
        let message: Arc<str> = format!("output {:?} must fit the state {:?}", pair.output_name, pair.name).into();
        for (dim, next) in pair.takes.shape.iter().zip(pair.gives.shape.iter()) {
            let next = if are_equal(graph, dim, next) { dim } else { next };
            let (relation, bound) = match dim.as_symbol().map(|symbol| sizes.entry(symbol.clone())) {
                None => (Relation::Equal, dim.clone()),
                Some(Entry::Occupied(size)) => (Relation::Equal, size.get().next.clone()),
                Some(Entry::Vacant(size)) => {
                    let shared_with = sharers[size.key()].clone();
                    let is_foreseen = next.symbols().iter().all(|symbol| sharers.contains_key(symbol));
                    let is_length = shared_with.is_none() || lengths.contains(size.key());
                    size.insert(Size { next: next.clone(), is_foreseen, shared_with, is_length });
                    (Relation::AtMost, Dim::LIMIT.into())
                }
            };
            if let Some(symbol) = dim.as_symbol().filter(|&symbol| sizes[symbol].is_length && next == dim) {
                return Err(StateError::Undecided { input: pair.name.clone(), size: symbol.clone() });
            }
            let fact = Fact { left: next.clone(), relation, right: bound, message: message.clone() };
            match fact.decide() {
                Some(true) => {}
                Some(false) => return Err(pair.mismatch()),
                None => facts.push(fact),
            }
        }
    }
    Ok((sizes, facts))
}

/// Each symbol in the shapes of the inputs, with the first of those that has it and is not state.
fn sharers(graph: &Graph, pairs: &[Pair]) -> FxHashMap<Symbol, Option<Arc<str>>> {
    let fed: FxHashSet<Value> = pairs.iter().map(|pair| pair.input).collect();
    let mut sharers: FxHashMap<Symbol, Option<Arc<str>>> = FxHashMap::default();
    for input in graph.inputs() {
        let dims = graph[input].ty.as_tensor().into_iter().flat_map(|ty| ty.shape.iter());
        for symbol in dims.flat_map(Dim::symbols) {
            let sharer = sharers.entry(symbol).or_default();
            if !fed.contains(&input) {
                sharer.get_or_insert_with(|| graph[input].name.clone());
            }
        }
    }
    sharers
}

/// Whether two sizes are the same in every run that meets the graph's facts.
pub fn are_equal(graph: &Graph, a: &Dim, b: &Dim) -> bool {
    let says_so = |Fact { left, relation, right, .. }: &Fact| {
        *relation == Relation::Equal && [(a, b), (b, a)].contains(&(left, right))
    };
    a == b || graph.facts.iter().any(says_so)
}
