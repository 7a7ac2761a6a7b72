//! Sorting nodes, which files need not have done.

use rustc_hash::{FxHashMap, FxHashSet};

use super::origin;
use crate::proto::{GraphProto, NodeProto};
use crate::{ImportError, Place, Problem};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unseen,
    Waiting,
    Placed,
}

/// The nodes in their own order, except that each is moved before the first that reads it.
pub(super) fn sorted(nodes: Vec<NodeProto>) -> Result<impl Iterator<Item = NodeProto>, ImportError> {
    let order = order(&nodes)?;
    let mut nodes: Vec<Option<NodeProto>> = nodes.into_iter().map(Some).collect();
    Ok(order.into_iter().filter_map(move |position| nodes[position].take()))
}

fn order(nodes: &[NodeProto]) -> Result<Vec<usize>, ImportError> {
    let mut producers = FxHashMap::default();
    for (position, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            if producers.insert(name.as_str(), position).is_some() {
                return Err(Place::Node(origin(node)).error(Problem::Redefined(name.clone())));
            }
        }
    }
    let mut states = vec![State::Unseen; nodes.len()];
    let (mut order, mut waiting) = (Vec::with_capacity(nodes.len()), Vec::new());
    for first in 0..nodes.len() {
        if states[first] == State::Unseen {
            waiting.push((first, reads(&nodes[first]).into_iter()));
        }
        while let Some((position, names)) = waiting.last_mut() {
            let position = *position;
            states[position] = State::Waiting;
            let mut needed = names.filter_map(|name| Some((name, *producers.get(name)?)));
            match needed.find(|&(_, producer)| states[producer] != State::Placed) {
                Some((name, producer)) if states[producer] == State::Waiting => {
                    return Err(Place::Node(origin(&nodes[position])).error(Problem::Cycle(name.into())));
                }
                Some((_, producer)) => waiting.push((producer, reads(&nodes[producer]).into_iter())),
                None => {
                    states[position] = State::Placed;
                    order.push(position);
                    waiting.pop();
                }
            }
        }
    }
    Ok(order)
}

/// The names that a node reads, itself or in its subgraphs.
fn reads(node: &NodeProto) -> Vec<&str> {
    node.input.iter().map(String::as_str).chain(node.subgraphs().flat_map(free_names)).collect()
}

/// The names that a graph reads and does not define.
fn free_names(graph: &GraphProto) -> Vec<&str> {
    let sparse = graph.sparse_initializer.iter().flat_map(|sparse| &sparse.values);
    let initializers = graph.initializer.iter().chain(sparse).map(|tensor| &tensor.name);
    let results = graph.node.iter().flat_map(|node| &node.output);
    let defined = graph.input.iter().map(|input| &input.name).chain(initializers).chain(results);
    let defined: FxHashSet<&str> = defined.map(String::as_str).collect();
    let read = graph.node.iter().flat_map(reads).chain(graph.output.iter().map(|output| output.name.as_str()));
    read.filter(|name| !defined.contains(name)).collect()
}
