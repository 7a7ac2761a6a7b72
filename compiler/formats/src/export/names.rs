//! Unique names. Each value keeps its own unless that is taken.

use std::ops::Index;
use std::sync::Arc;

use kiln_graph::{Graph, Op, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::proto::NodeProto;

/// The names under which a graph's values and outputs are written.
pub(super) struct Names {
    values: Vec<Arc<str>>,
    /// One that differs from its value's name needs an `Identity`.
    pub ports: Vec<Arc<str>>,
}

impl Names {
    /// Inputs choose first, then outputs, which rename their values where they can, and then the other values.
    pub fn choose(graph: &Graph, captures: &[Arc<str>], outer: &[FxHashSet<Arc<str>>]) -> Names {
        let values = || graph.nodes().flat_map(|(id, node)| graph.results(id).map(move |value| (value, &node.op)));
        let wanted = values().map(|(value, _)| &graph[value]).chain(graph.outputs.iter().map(|port| &port.info));
        let mut pool = Pool::new(wanted.map(|info| info.name.clone()), outer);
        let mut chosen: Vec<Option<Arc<str>>> = vec![None; graph.value_count()];
        for (value, op) in values() {
            match op {
                Op::Capture(slot) => chosen[value.index()] = captures.get(*slot).cloned(),
                Op::Input { .. } => chosen[value.index()] = Some(pool.claim(&graph[value].name)),
                _ => {}
            }
        }
        let mut repeated = FxHashMap::default();
        let mut ports = Vec::new();
        for port in &graph.outputs {
            let name = repeated.entry((port.value, &port.info.name)).or_insert_with(|| {
                match &mut chosen[port.value.index()] {
                    Some(name) if *name == port.info.name => name.clone(),
                    Some(_) => pool.claim(&port.info.name),
                    unnamed => unnamed.insert(pool.claim(&port.info.name)).clone(),
                }
            });
            ports.push(name.clone());
        }
        let mut is_read = vec![false; graph.value_count()];
        graph.nodes().flat_map(|(_, node)| node.inputs()).for_each(|value| is_read[value.index()] = true);
        let name = |((value, op), chosen): ((Value, &Op), Option<Arc<str>>)| {
            let own = &graph[value].name;
            let is_omitted = own.is_empty() && matches!(op, Op::Onnx(_)) && !is_read[value.index()];
            chosen.unwrap_or_else(|| if is_omitted { own.clone() } else { pool.claim(own) })
        };
        Names { values: values().zip(chosen).map(name).collect(), ports }
    }
}

impl Index<Value> for Names {
    type Output = Arc<str>;

    fn index(&self, value: Value) -> &Arc<str> {
        &self.values[value.index()]
    }
}

/// Renames nodes that share a name, which ONNX Runtime refuses.
pub(super) fn separate_nodes(nodes: &mut [NodeProto]) {
    let mut named: Vec<&mut String> = nodes.iter_mut().map(|node| &mut node.name).collect();
    named.retain(|name| !name.is_empty());
    let mut pool = Pool::new(named.iter().map(|name| name.as_str().into()), &[]);
    for name in named {
        *name = pool.claim(&name.as_str().into()).to_string();
    }
}

struct Pool<'o> {
    /// Each name that something has or wants, and whether it has been given out.
    claimed: FxHashMap<Arc<str>, bool>,
    outer: &'o [FxHashSet<Arc<str>>],
    /// The last suffix tried after each name, so that many values of one name take linear time.
    suffixes: FxHashMap<Arc<str>, usize>,
}

impl<'o> Pool<'o> {
    fn new(wanted: impl Iterator<Item = Arc<str>>, outer: &'o [FxHashSet<Arc<str>>]) -> Pool<'o> {
        Pool { claimed: wanted.map(|name| (name, false)).collect(), outer, suffixes: FxHashMap::default() }
    }

    /// `wanted` if it is free, and otherwise that with a suffix that nothing else wants.
    fn claim(&mut self, wanted: &Arc<str>) -> Arc<str> {
        let is_outer = |name: &str| self.outer.iter().any(|names| names.contains(name));
        if !wanted.is_empty() && !is_outer(wanted) && self.claimed.insert(wanted.clone(), true) != Some(true) {
            return wanted.clone();
        }
        let suffix = self.suffixes.entry(wanted.clone()).or_default();
        loop {
            *suffix += 1;
            let name: Arc<str> =
                if wanted.is_empty() { format!("v{suffix}") } else { format!("{wanted}_{suffix}") }.into();
            if !is_outer(&name) && !self.claimed.contains_key(&name) {
                self.claimed.insert(name.clone(), true);
                return name;
            }
        }
    }
}
