//! What a campaign has run and reached.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use kiln::graph::{Graph, Op};
use serde::{Deserialize, Serialize};

use crate::judge::Agreement;

/// How many times each thing occurred.
type Tally = BTreeMap<String, usize>;

/// The totals of a campaign, or of several.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    graphs: usize,
    operators: Tally,
    types: Tally,
    /// How each executor's graphs agreed with the reference.
    agreements: BTreeMap<String, Tally>,
    /// The kernels of each executor.
    schedules: BTreeMap<String, Tally>,
    /// A line for each failure.
    pub failures: Vec<String>,
}

impl Report {
    /// Counts a graph, with the element types of its values.
    pub fn add_graph(&mut self, graph: &Graph, types: impl Iterator<Item = String>) {
        self.graphs += 1;
        add(&mut self.types, types.unique());
        let mut pending = vec![graph];
        while let Some(graph) = pending.pop() {
            for (_, node) in graph.nodes() {
                pending.extend(node.op.subgraphs());
                if let Op::Onnx(op) = &node.op {
                    add(&mut self.operators, [op.full_name()]);
                }
            }
        }
    }

    /// Counts a graph that an executor has run, rightly if there is an agreement.
    pub fn add_run(&mut self, executor: &str, agreement: Option<Agreement>, schedules: &[String]) {
        let verdict = agreement.map_or("wrong".into(), |agreement| format!("{agreement:?}").to_lowercase());
        add(self.agreements.entry(executor.into()).or_default(), [verdict]);
        add(self.schedules.entry(executor.into()).or_default(), schedules.iter().cloned());
    }
}

fn add(tally: &mut Tally, keys: impl IntoIterator<Item = String>) {
    keys.into_iter().for_each(|key| *tally.entry(key).or_default() += 1);
}

fn listed(tally: &Tally) -> String {
    tally.iter().map(|(key, count)| format!("{key} {count}")).join(", ")
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{} operators: {}\n", self.operators.len(), listed(&self.operators))?;
        writeln!(f, "{} element types: {}\n", self.types.len(), listed(&self.types))?;
        for (executor, agreements) in &self.agreements {
            writeln!(f, "{executor} ran {} graphs: {}", agreements.values().sum::<usize>(), listed(agreements))?;
            if !self.schedules[executor].is_empty() {
                writeln!(f, "  kernels: {}", listed(&self.schedules[executor]))?;
            }
        }
        writeln!(f, "\n{} graphs, {} failures", self.graphs, self.failures.len())
    }
}
