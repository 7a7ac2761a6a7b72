//! Following a compilation as it goes.

use std::fmt;
use std::sync::Arc;

use kiln_graph::Model;
use kiln_passes::{PassError, Pipeline};

/// A part of compiling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step<'a> {
    /// A pass over the graph.
    Pass {
        /// Its name.
        name: &'a str,
        /// Its place in the pipeline, from 1.
        number: usize,
        /// The length of the pipeline.
        count: usize,
    },
    /// Choosing the loops of kernels, and packing their weights.
    Schedule,
    /// Making machine code, and linking it.
    Generate,
}

impl fmt::Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Step::Pass { name, number, count } => write!(f, "running pass {number} of {count}, {name}"),
            Step::Schedule => f.write_str("scheduling kernels and packing weights"),
            Step::Generate => f.write_str("generating machine code"),
        }
    }
}

/// Is told of each step as it begins, and of `None` when the work stops, well or badly. The default does nothing.
#[derive(Clone)]
pub struct Observer(Arc<Listener>);

type Listener = dyn Fn(Option<Step>) + Send + Sync;

impl Default for Observer {
    fn default() -> Observer {
        Observer::new(|_| ())
    }
}

impl Observer {
    /// One that calls a function.
    pub fn new(listen: impl Fn(Option<Step>) + Send + Sync + 'static) -> Observer {
        Observer(Arc::new(listen))
    }

    /// Runs a pipeline, with each pass as a step.
    pub fn run_passes(&self, pipeline: &Pipeline, model: &mut Model) -> Result<(), PassError> {
        let count = pipeline.passes().count();
        let mut steps =
            pipeline.passes().zip(1..).map(|(pass, number)| Step::Pass { name: pass.name(), number, count });
        let Some(first) = steps.next() else { return Ok(()) };
        self.during(first, || {
            pipeline.run_observed(model, |_, _| {
                steps.next().inspect(|&next| self.0(Some(next)));
                Ok(())
            })
        })
    }

    pub(crate) fn during<T>(&self, step: Step, work: impl FnOnce() -> T) -> T {
        self.0(Some(step));
        let result = work();
        self.0(None);
        result
    }
}
