//! The pass manager.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kiln_graph::{Model, verify};

use crate::fuse::Fuse;
use crate::registry::{CSE, DCE, EXPAND, FOLD, INTEGER, LAYOUT, MIRROR, SIMPLIFY, TRIM};
use crate::{Pass, PassError, Remark};

/// A place in the standard pipeline where a user's passes can go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// First of all. The operators are ONNX's.
    Onnx,
    /// The operators are core ones, as they were expanded.
    Expanded,
    /// Constants are folded and views are gone, but layouts are still the model's.
    Simplified,
    /// Last of all. Each kernel is one launch.
    Fused,
}

#[derive(Clone)]
enum Step {
    Run(Arc<dyn Pass>),
    Mark(Stage),
}

/// What an observer is told after each pass.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'p> {
    /// How many passes have run, this one included.
    pub number: usize,
    /// The name of the pass.
    pub pass: &'p str,
    /// How long it took.
    pub elapsed: Duration,
    /// What it declined to do, if the pipeline is [`explained`](Pipeline::explained).
    pub remarks: &'p [Remark],
}

/// A sequence of passes. The default one is empty.
#[derive(Clone, Default)]
pub struct Pipeline {
    steps: Vec<Step>,
    verify: bool,
    explain: bool,
}

impl Pipeline {
    /// The passes that take a model from ONNX operators to fused kernels.
    pub fn standard() -> Pipeline {
        Pipeline::default()
            .mark(Stage::Onnx)
            .then(INTEGER)
            .then(EXPAND)
            .then(DCE)
            .mark(Stage::Expanded)
            .then(SIMPLIFY)
            .then(DCE)
            .then(FOLD)
            .then(SIMPLIFY)
            .then(CSE)
            .then(DCE)
            .mark(Stage::Simplified)
            .then(TRIM)
            .then(MIRROR)
            .then(LAYOUT)
            .then(DCE)
            .then(Fuse)
            .mark(Stage::Fused)
    }

    /// The least that makes a model runnable. Its results are what optimised ones are judged by.
    pub fn unoptimised() -> Pipeline {
        Pipeline::default().then(EXPAND).then(DCE)
    }

    /// Adds a pass at the end.
    pub fn then(self, pass: impl Pass + 'static) -> Pipeline {
        self.then_shared(Arc::new(pass))
    }

    pub(crate) fn then_shared(mut self, pass: Arc<dyn Pass>) -> Pipeline {
        self.steps.push(Step::Run(pass));
        self
    }

    /// Adds the passes and stages of another pipeline at the end.
    pub fn chain(mut self, other: Pipeline) -> Pipeline {
        self.steps.extend(other.steps);
        self
    }

    /// Adds a pass at a stage, after those added there before; at the end if the pipeline has no such stage.
    pub fn insert(mut self, stage: Stage, pass: impl Pass + 'static) -> Pipeline {
        let mark = self.steps.iter().position(|step| matches!(step, Step::Mark(mark) if *mark == stage));
        self.steps.insert(mark.unwrap_or(self.steps.len()), Step::Run(Arc::new(pass)));
        self
    }

    /// Leaves out every pass of this name.
    pub fn without(mut self, name: &str) -> Pipeline {
        self.steps.retain(|step| !matches!(step, Step::Run(pass) if pass.name() == name));
        self
    }

    /// Verifies the graph after each pass, as debug builds always do.
    pub fn verified(self) -> Pipeline {
        Pipeline { verify: true, ..self }
    }

    /// Asks each pass what it declines to do, and tells the observer.
    pub fn explained(self) -> Pipeline {
        Pipeline { explain: true, ..self }
    }

    /// The passes, in order.
    pub fn passes(&self) -> impl Iterator<Item = &dyn Pass> {
        self.steps.iter().filter_map(|step| if let Step::Run(pass) = step { Some(&**pass) } else { None })
    }

    /// Runs every pass.
    pub fn run(&self, model: &mut Model) -> Result<(), PassError> {
        self.run_observed(model, |_, _| Ok(()))
    }

    /// Runs every pass, and shows `observe` the model after each, even one that then fails verification.
    pub fn run_observed<E: From<PassError>>(
        &self,
        model: &mut Model,
        mut observe: impl FnMut(Progress, &Model) -> Result<(), E>,
    ) -> Result<(), E> {
        for (pass, number) in self.passes().zip(1..) {
            let remarks = if self.explain { pass.explain(model) } else { Vec::new() };
            let start = Instant::now();
            pass.run(model)?;
            observe(Progress { number, pass: pass.name(), elapsed: start.elapsed(), remarks: &remarks }, model)?;
            if self.verify || cfg!(debug_assertions) {
                verify(&model.graph).map_err(|cause| PassError::Invalid { pass: pass.name().into(), cause })?;
            }
        }
        Ok(())
    }

    fn mark(mut self, stage: Stage) -> Pipeline {
        self.steps.push(Step::Mark(stage));
        self
    }
}
