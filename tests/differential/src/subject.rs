//! A case that is ready to be run and judged.

use std::panic::{self, AssertUnwindSafe};

use kiln::Values;

use crate::case::Case;
use crate::executor::Executor;
use crate::judge::{Agreement, Arithmetic, Reference};
use crate::worker::{Outcome, Trial};

/// What went wrong with a case.
pub struct Failure {
    /// The position of the data that it went wrong on.
    pub inputs: usize,
    /// Whether there were results, and not an error or a crash.
    pub has_results: bool,
    /// What happened.
    pub message: String,
}

impl Failure {
    fn of_reference(error: impl ToString) -> Failure {
        Failure { inputs: 0, has_results: false, message: error.to_string() }
    }
}

/// A case with its right results.
pub struct Subject {
    /// What to run.
    pub trial: Trial,
    reference: Reference,
    /// The results for each set of inputs, if the graph takes them.
    expected: Vec<Option<Values>>,
}

impl Subject {
    /// Interprets a case, which must work and agree with its steps, and perhaps `further` inputs, which need not.
    pub fn new(case: &Case, further: Option<Values>) -> Result<Subject, Failure> {
        let prepare = || -> kiln::Result<Subject> {
            let (model, inputs) = (case.model()?, case.inputs());
            let mut reference = Reference::new(&model)?;
            let mut expected = vec![Some(reference.run(&inputs)?)];
            expected.extend(further.iter().map(|inputs| reference.run(inputs).ok()));
            Ok(Subject {
                trial: Trial { model, inputs: [inputs].into_iter().chain(further).collect() },
                reference,
                expected,
            })
        };
        let subject =
            panic::catch_unwind(AssertUnwindSafe(prepare)).map_err(|_| Failure::of_reference("it panicked"))?;
        let subject = subject.map_err(Failure::of_reference)?;
        match subject.compare(0, "step by step", &Ok(case.results()), Arithmetic::Own) {
            Err(failure) if !subject.is_within_rounding_of(case) => Err(failure),
            _ => Ok(subject),
        }
    }

    /// With its sizes known an operator may take another algorithm, whose rounding must be allowed for too.
    fn is_within_rounding_of(&self, case: &Case) -> bool {
        let reference = case.constant_model().and_then(|model| Reference::new(&model));
        let (Ok(reference), Some(found)) = (reference, &self.expected[0]) else { return false };
        reference.judge(&Values::new(), &case.results(), found, Arithmetic::Own).is_ok()
    }

    /// The worst agreement among the runs of an executor. There is none if it does not support the model.
    pub fn judge(&self, executor: &Executor, outcome: &Outcome) -> Result<Option<Agreement>, Failure> {
        let is_never_rounded = |name: &String| matches!(&**name, "map" | "reduce" | "rows" | "routine" | "stencil");
        let arithmetic = match executor.arithmetic {
            Arithmetic::Own if outcome.schedules.iter().any(|name| name == "winograd") => Arithmetic::Winograd,
            Arithmetic::Words | Arithmetic::Bytes if outcome.schedules.iter().all(is_never_rounded) => Arithmetic::Own,
            other => other,
        };
        let mut worst = None;
        // Where another runtime crashes, kiln is not at fault.
        for run in outcome.runs.iter().filter(|run| run.outputs.is_ok() || arithmetic != Arithmetic::Foreign) {
            worst = worst.max(self.compare(run.inputs, &run.setting, &run.outputs, arithmetic)?);
        }
        Ok(worst)
    }

    /// Inputs that the graph does not take may give anything but a crash.
    fn compare(
        &self,
        inputs: usize,
        setting: &str,
        found: &Result<Values, String>,
        arithmetic: Arithmetic,
    ) -> Result<Option<Agreement>, Failure> {
        let Some(expected) = &self.expected[inputs] else { return Ok(None) };
        let judge = |found| self.reference.judge(&self.trial.inputs[inputs], expected, found, arithmetic);
        let failure =
            |problem| Failure { inputs, has_results: found.is_ok(), message: format!("{setting}: {problem}") };
        found.as_ref().map_err(String::clone).and_then(judge).map(Some).map_err(failure)
    }
}
