//! Runs a graph of `tvm_op` nodes with the library that TVM built for it.

mod buffer;
mod exports;
mod host;
mod library;
mod packed;
mod parallel;
mod storage;

use std::time::{Duration, Instant};

use itertools::Itertools;
use kiln_tensor::Tensor;
use rayon::ThreadPool;

use crate::graph::{Kind, Node};
use crate::{Graph, Params, Place, Result, TvmError};
use host::Host;
pub use library::Library;
use storage::Storage;

/// A bundle with the memory and threads for one run at a time.
pub struct Executor {
    steps: Vec<Step>,
    heads: Vec<usize>,
    storage: Storage,
    host: Host,
    pool: Option<ThreadPool>,
    _library: Library,
}

/// What a node took in the last run.
#[derive(Clone, Debug)]
pub struct Timing {
    /// The name of the node.
    pub node: String,
    /// The function that it calls.
    pub function: String,
    /// The size of its arguments.
    pub bytes: usize,
    /// How long the call took.
    pub elapsed: Duration,
}

struct Step {
    place: Place,
    action: Action,
    timing: Timing,
}

enum Action {
    Call(packed::Call),
    Copy { from: usize, to: usize },
}

impl Executor {
    /// Finds the graph's functions and allocates its storage. 0 threads means one for each core, and 1 starts none.
    pub fn new(graph: &Graph, library: &Library, threads: usize) -> Result<Executor> {
        for node in &graph.nodes {
            if let Kind::Named(operator) = &node.kind {
                return Err(TvmError::UnsupportedOperator { place: node.place().clone(), operator: operator.clone() });
            }
        }
        let mut storage = Storage::new(graph)?;
        storage.set_linked_params(library)?;
        let steps = graph.nodes.iter().map(|node| Step::new(node, &storage, library)).flatten_ok().try_collect()?;
        let (heads, pool) = (graph.heads.clone(), parallel::pool(threads)?);
        Ok(Executor { steps, heads, storage, host: Host::default(), pool, _library: library.clone() })
    }

    /// Sets each input that has the name of a param. Other params are ignored.
    pub fn set_params(&mut self, params: &Params) -> Result<()> {
        params.iter().try_for_each(|(name, tensor)| match self.set_input(name, tensor) {
            Err(TvmError::UnknownInput(_)) => Ok(()),
            outcome => outcome,
        })
    }

    /// Sets an input or a weight for all later runs. The tensor must have the type and shape that the graph gives it.
    pub fn set_input(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        self.storage.set_input(name, tensor)
    }

    /// Runs the nodes in order, and gives the graph's outputs. The executor can run again after a failure.
    pub fn run(&mut self) -> Result<Vec<Tensor>> {
        let Executor { steps, storage, host, pool, .. } = self;
        storage.restore_inputs()?;
        let work = || host.serve(|| steps.iter_mut().try_for_each(|step| step.run(storage, host)));
        parallel::with_pool(pool.as_ref(), work)?;
        Ok(self.heads.iter().map(|&entry| self.storage.read(entry)).collect())
    }

    /// What each node that does any work took in the last run.
    pub fn timings(&self) -> impl Iterator<Item = &Timing> {
        self.steps.iter().map(|step| &step.timing)
    }
}

impl Step {
    /// What a node does, if anything.
    fn new(node: &Node, storage: &Storage, library: &Library) -> Result<Option<Step>> {
        let Kind::Call { function, flatten } = &node.kind else { return Ok(None) };
        let place = node.place().clone();
        let entries = node.operands.iter().copied().chain(node.results.clone()).collect_vec();
        let arguments = entries.iter().map(|&entry| (storage.entry(entry), storage.address(entry))).collect_vec();
        let action = match (&**function, &node.operands[..], &arguments[..]) {
            ("__nop", [_], [(_, from), (_, to)]) if from != to => {
                return Err(place.inconsistent("the result of __nop must have the storage_id of its input"));
            }
            ("__nop", ..) => return Ok(None),
            ("__copy", &[from], [(source, _), (target, _)]) if source.bytes() == target.bytes() => {
                Action::Copy { from, to: node.results.start }
            }
            ("__copy", ..) => return Err(place.inconsistent("__copy needs one input, and one result of the same size")),
            _ => match library.function(function) {
                Some(function) => Action::Call(packed::Call::new(function, &arguments, *flatten)),
                None => {
                    let (function, library) = (function.clone(), library.path().into());
                    return Err(TvmError::FunctionNotFound { place, function, library });
                }
            },
        };
        let bytes = arguments.iter().fold(0, |bytes, (entry, _)| entry.bytes().saturating_add(bytes));
        let timing = Timing { node: node.name.clone(), function: function.clone(), bytes, elapsed: Duration::ZERO };
        Ok(Some(Step { place, action, timing }))
    }

    fn run(&mut self, storage: &mut Storage, host: &Host) -> Result<()> {
        let start = Instant::now();
        match &mut self.action {
            Action::Copy { from, to } => storage.copy(*from, *to),
            // SAFETY: the executor holds the library, and this is the only reference to the storage.
            Action::Call(call) => host.conclude(unsafe { call.run() }, &self.place, &self.timing.function)?,
        }
        self.timing.elapsed = start.elapsed();
        Ok(())
    }
}
