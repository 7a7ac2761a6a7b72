//! Dead code elimination.

use std::collections::BTreeSet;

use kiln_graph::{Fact, Graph, Node, NodeId, Op, Rewriter};
use kiln_tensor::{Dim, Symbol};
use rustc_hash::FxHashSet;

/// Removes the nodes that no output depends on, and the captures that no subgraph reads.
///
/// Inputs stay, and so does a node that binds a symbol which a fact or a live node mentions.
pub fn dce(graph: &Graph) -> Graph {
    let live = liveness(graph);
    if graph.nodes().all(|(id, node)| live[id.index()] && read_captures(node).len() == node.captures.len()) {
        return graph.clone();
    }
    let mut rewriter = Rewriter::new(graph);
    for (id, node) in graph.nodes().filter(|(id, _)| live[id.index()]) {
        rewriter.replace(id, rewriter.translate(without_unread_captures(node)));
    }
    rewriter.finish()
}

fn liveness(graph: &Graph) -> Vec<bool> {
    let mut live = vec![false; graph.len()];
    for port in &graph.outputs {
        live[graph.producer(port.value).index()] = true;
    }
    let binds_symbols = graph.nodes().any(|(_, node)| !node.op.bound_symbols().is_empty());
    let mut symbols: FxHashSet<Symbol> = graph.facts.iter().flat_map(Fact::symbols).collect();
    for (id, node) in graph.nodes().rev() {
        live[id.index()] |= matches!(node.op, Op::Input { .. })
            || node.op.bound_symbols().iter().any(|symbol| symbols.contains(symbol));
        if live[id.index()] {
            let captures = read_captures(node).into_iter().map(|slot| node.captures[slot]);
            for value in node.operands.iter().flatten().copied().chain(captures) {
                live[graph.producer(value).index()] = true;
            }
            if binds_symbols {
                collect_symbols(graph, id, &mut symbols);
            }
        }
    }
    live
}

fn collect_symbols(graph: &Graph, id: NodeId, symbols: &mut FxHashSet<Symbol>) {
    let types = graph.results(id).filter_map(|value| graph[value].ty.as_tensor());
    symbols.extend(types.flat_map(|ty| ty.shape.iter()).flat_map(Dim::symbols));
    match &graph[id].op {
        Op::Kernel(kernel) => symbols.extend(kernel.symbols()),
        Op::Routine(routine) => symbols.extend(routine.symbols()),
        Op::Loop(repeat) => symbols.extend(repeat.trips.symbols()),
        _ => {}
    }
    for subgraph in graph[id].op.subgraphs() {
        symbols.extend(subgraph.facts.iter().flat_map(Fact::symbols));
        subgraph.nodes().for_each(|(id, _)| collect_symbols(subgraph, id, symbols));
    }
}

/// The positions among a node's captures that its subgraphs read.
fn read_captures(node: &Node) -> BTreeSet<usize> {
    if node.captures.is_empty() {
        return BTreeSet::new();
    }
    let inner = node.op.subgraphs().into_iter().flat_map(Graph::nodes);
    inner.filter_map(|(_, node)| if let Op::Capture(slot) = node.op { Some(slot) } else { None }).collect()
}

fn without_unread_captures(node: &Node) -> Node {
    let read = Vec::from_iter(read_captures(node));
    let mut node = node.clone();
    if read.len() == node.captures.len() {
        return node;
    }
    node.captures = read.iter().map(|&slot| node.captures[slot]).collect();
    for subgraph in node.op.subgraphs_mut() {
        let mut rewriter = Rewriter::new(subgraph);
        for (id, inner) in subgraph.nodes() {
            match inner.op {
                Op::Capture(slot) => {
                    let op = Op::Capture(read.partition_point(|&earlier| earlier < slot));
                    rewriter.replace(id, Node { op, ..inner.clone() });
                }
                _ => rewriter.keep(id),
            }
        }
        *subgraph = rewriter.finish();
    }
    node
}
