//! Rewrites a graph so that its caches lie as the context stores them, and only their new entries are computed.
//!
//! The stored form of a tensor has a capacity as the size of its growing axis. A formula reads it at the same indices
//! as before, so no schedule knows of caches. Any other reader gets a dense copy.

use std::sync::Arc;

use itertools::Itertools;
use kiln_graph::expand::replaced;
use kiln_graph::{Array, Formula, Graph, Kernel, Node, NodeId, Op, Port, Rewriter, Value, ValueInfo};
use kiln_tensor::{Symbol, TensorType};
use rustc_hash::{FxHashMap, FxHashSet};

use super::cache::{Cache, Member};
use super::pairs::Pair;

/// The graph that [`State::of`](super::State::of) gives, and its nodes that write into each cache.
pub fn rewrite(graph: &Graph, pairs: &[Pair], caches: &[Cache]) -> (Graph, FxHashMap<NodeId, usize>) {
    // The input and the output of each member.
    let mut members = FxHashMap::default();
    for (number, cache) in caches.iter().enumerate() {
        for member in &cache.members {
            members.extend([pairs[member.pair].input, pairs[member.pair].output].map(|it| (it, (number, member))));
        }
    }
    let is_member = |pair: &Pair| members.contains_key(&pair.input);
    let fed: FxHashSet<&Arc<str>> = pairs.iter().map(|pair| &pair.output_name).collect();
    let given = graph.outputs.iter().filter(|port| !fed.contains(&port.info.name)).collect_vec();
    let needed_dense: FxHashSet<Value> = (graph.nodes().filter(|(_, node)| !matches!(node.op, Op::Kernel(_))))
        .flat_map(|(_, node)| node.inputs())
        .chain(given.iter().map(|port| port.value))
        .chain(pairs.iter().filter(|pair| !is_member(pair)).map(|pair| pair.output))
        .collect();

    let mut storage = Storage { rewriter: Rewriter::new(graph), stored: FxHashMap::default() };
    let (mut writers, mut begun) = (FxHashMap::default(), FxHashSet::default());
    for (id, node) in graph.nodes() {
        let Some((value, &(number, member))) = graph.sole_result(id).and_then(|it| Some((it, members.get(&it)?)))
        else {
            storage.rewriter.replace(id, storage.translate(node));
            continue;
        };
        let (cache, pair) = (&caches[number], &pairs[member.pair]);
        let stored = if value == pair.input {
            storage.add_stored(id, node.clone(), &pair.takes, member, &cache.capacities[0])
        } else {
            if let Some((position, symbol)) = cache.first_replaced.as_ref().filter(|_| begun.insert(number)) {
                storage.bind(id, symbol, position);
            }
            let writer = Node::new(Op::Routine(cache.writer(member).into()), [storage.new_entries(id, cache, member)]);
            let stored = storage.add_stored(id, writer, &pair.takes, member, &cache.capacities[1]);
            writers.insert(storage.rewriter.new.producer(stored.value()), number);
            stored
        };
        if let Some(dense) = graph.array(value).filter(|_| needed_dense.contains(&value)) {
            let copy = storage.rewriter.compute(id, Formula::new(dense.shape(), |index| stored.at(index)));
            storage.rewriter.forward(id, [copy]);
        }
    }

    let Storage { rewriter, stored } = storage;
    let next = |pair: &Pair| Port {
        value: if is_member(pair) { stored[&pair.output].value() } else { rewriter.successor(pair.output) },
        info: ValueInfo::new(pair.output_name.clone(), pair.gives.clone()),
    };
    let given = given.into_iter().map(|port| Port { value: rewriter.successor(port.value), ..port.clone() });
    let outputs = given.chain(pairs.iter().map(next)).collect();
    let mut graph = rewriter.new;
    graph.outputs = outputs;
    (graph, writers)
}

struct Storage<'g> {
    rewriter: Rewriter<'g>,
    /// The stored form of each old value that has one.
    stored: FxHashMap<Value, Array>,
}

impl Storage<'_> {
    /// A node over old values as one over new ones. A kernel reads the stored forms.
    fn translate(&self, node: &Node) -> Node {
        let stored = node.inputs().map(|value| self.stored.get(&value)).collect_vec();
        let kernel = match &node.op {
            Op::Kernel(kernel) if stored.iter().any(Option::is_some) => kernel,
            _ => return self.rewriter.translate(node.clone()),
        };
        let load = |array: &Array, index: &[_]| {
            Some(Array::new(array.id(), (*stored.get(array.id())?)?.ty().clone()).at(index))
        };
        let stages = kernel.stages().iter().map(|stage| stage.map_body(|body| body.replace_loads(load)));
        let operand = |(old, stored): (Value, &Option<&Array>)| {
            Some(stored.map_or_else(|| self.rewriter.successor(old), Array::value))
        };
        let operands = node.inputs().zip(&stored).map(operand).collect();
        Node { op: with_stages(kernel, stages.collect()), operands, ..node.clone() }
    }

    /// Adds a node that gives the stored form of an old node's result.
    fn add_stored(&mut self, old: NodeId, node: Node, ty: &TensorType, member: &Member, capacity: &Symbol) -> Array {
        let ty = TensorType::new(ty.dtype, replaced(&ty.shape, member.axis, capacity.clone()));
        let stored = Array::new(self.add(old, node, ty.clone()).index(), ty);
        self.stored.extend(self.rewriter.old.sole_result(old).map(|value| (value, stored.clone())));
        stored
    }

    /// Adds the part of an old kernel that computes the entries which a cache does not keep.
    fn new_entries(&mut self, old: NodeId, cache: &Cache, &Member { axis, .. }: &Member) -> Value {
        let node = self.translate(&self.rewriter.old[old]);
        let Op::Kernel(kernel) = &node.op else { unreachable!("only a kernel is found to append") };
        let (whole, earlier) = kernel.stages().split_last().expect("a kernel has a stage");
        let shape = replaced(whole.shape(), axis, &cache.next - cache.kept());
        let part = Formula::new(shape, |index| whole.at(&replaced(index, axis, &index[axis] + cache.kept())));
        let (ty, op) = (part.ty(), with_stages(kernel, earlier.iter().cloned().chain([part]).collect()));
        self.add(old, Node { op, ..node }, ty)
    }

    /// Binds a symbol to a scalar over old values.
    fn bind(&mut self, like: NodeId, symbol: &Symbol, scalar: &Formula) {
        let value = self.add(like, self.translate(&Node::compute(scalar.clone())), scalar.ty());
        self.rewriter.new.add(Node::new(Op::Size(symbol.clone()), [value]), []);
    }

    /// Adds a node with the origins of an old one, and the name of its result.
    fn add(&mut self, like: NodeId, node: Node, ty: TensorType) -> Value {
        let old = self.rewriter.old;
        let name = old.sole_result(like).map(|value| old[value].name.clone()).unwrap_or_default();
        self.rewriter.new.add(node.with_origins(old[like].origins.clone()), [ValueInfo::new(name, ty)])[0]
    }
}

fn with_stages(kernel: &Kernel, stages: Vec<Formula>) -> Op {
    Op::Kernel(Kernel::new(kernel.operands(), kernel.rows(), stages).expect("it has as many stages as before"))
}
