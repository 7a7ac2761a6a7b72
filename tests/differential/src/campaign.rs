//! Running the graphs of many seeds, and keeping those that fail.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use itertools::Itertools;
use kiln::graph::{Model, Node, Op, Rewriter};

use crate::Result;
use crate::case::Case;
use crate::executor::Executor;
use crate::generate::{Book, generate, resized_inputs};
use crate::judge::Arithmetic;
use crate::report::Report;
use crate::shrink::shrink;
use crate::subject::{Failure, Subject};

/// How many graphs share a library.
const BATCH: u64 = 50;

/// A campaign in progress.
pub struct Campaign {
    /// What graphs are made of.
    pub book: Book,
    /// How many graphs in a hundred are large.
    pub large_percent: u8,
    /// Each graph runs on one executor of each group. Those of a group take turns, batch by batch.
    pub groups: Vec<Vec<Executor>>,
    /// What keeps the failures.
    pub failures: Failures,
    /// The totals so far.
    pub report: Report,
}

/// Where failures go.
pub struct Failures {
    /// The folder of their text models.
    pub folder: PathBuf,
    /// How many more are to be shrunk.
    pub to_shrink: usize,
}

impl Campaign {
    /// Runs the graphs of some seeds.
    pub fn run(&mut self, seeds: Range<u64>) -> Result<()> {
        for (batch, seeds) in &seeds.chunk_by(|seed| seed / BATCH) {
            let mut subjects = Vec::new();
            for seed in seeds {
                let case = generate(&self.book, self.large_percent, seed);
                match Subject::new(&case, resized_inputs(&case, seed)) {
                    Ok(subject) => {
                        let types = case.values.iter().map(|value| value.tensor.dtype().to_string());
                        self.report.add_graph(&subject.trial.model.graph, types);
                        subjects.push((seed, case, subject));
                    }
                    Err(failure) => self.report.failures.push(self.failures.keep(seed, case, failure, None)?),
                }
            }
            for group in &mut self.groups {
                let turn = batch as usize % group.len();
                run_on(&mut group[turn], &subjects, &mut self.report, &mut self.failures)?;
            }
        }
        Ok(())
    }
}

fn run_on(
    executor: &mut Executor,
    subjects: &[(u64, Case, Subject)],
    report: &mut Report,
    failures: &mut Failures,
) -> Result<()> {
    let subjects = subjects.iter().filter(|(_, case, _)| suits(executor, case)).collect_vec();
    let outcomes = executor.worker.run(&subjects.iter().map(|(.., subject)| &subject.trial).collect_vec())?;
    for ((seed, case, subject), outcome) in subjects.into_iter().zip(outcomes) {
        match subject.judge(executor, &outcome) {
            Ok(None) => {}
            Ok(agreement) => report.add_run(&executor.name, agreement, &outcome.schedules),
            Err(failure) => {
                report.add_run(&executor.name, None, &outcome.schedules);
                let case = case.clone().with_inputs(&subject.trial.inputs[failure.inputs]).unwrap_or(case.clone());
                report.failures.push(failures.keep(*seed, case, failure, Some(executor))?);
            }
        }
    }
    Ok(())
}

fn suits(executor: &Executor, case: &Case) -> bool {
    executor.arithmetic != Arithmetic::Foreign || case.is_portable()
}

impl Failures {
    /// Writes a case that fails on an executor, or else in the reference, and gives the line that it prints about it.
    fn keep(
        &mut self,
        seed: u64,
        mut case: Case,
        mut failure: Failure,
        mut on: Option<&mut Executor>,
    ) -> Result<String> {
        if self.to_shrink > 0 {
            self.to_shrink -= 1;
            case = shrink(case, |case| match retry(case, on.as_deref_mut()) {
                Some(again) if again.has_results == failure.has_results => {
                    failure = again;
                    true
                }
                _ => false,
            });
        }
        let executor = on.map_or("reference", |executor| &executor.name);
        let line = format!("seed {seed} on {executor}: {}", failure.message.lines().join(" "));
        let path = self.folder.join(format!("{seed}-{executor}.onnxtxt"));
        fs::create_dir_all(&self.folder)?;
        match case.model() {
            Ok(model) => kiln::save(&with_defaults(&model, &case), &path)?,
            Err(_) => fs::write(&path, case.steps.iter().map(|step| &step.text).join("\n"))?,
        }
        fs::write(&path, format!("# {line}\n{}", fs::read_to_string(&path)?))?;
        println!("{line}");
        Ok(line)
    }
}

fn retry(case: &Case, executor: Option<&mut Executor>) -> Option<Failure> {
    match (Subject::new(case, None), executor) {
        (Err(failure), None) => Some(failure),
        (Ok(subject), Some(executor)) if suits(executor, case) => {
            let outcomes = executor.worker.run(&[&subject.trial]).ok()?;
            subject.judge(executor, &outcomes[0]).err()
        }
        _ => None,
    }
}

/// The model with the case's data as the initializers of its inputs, so that one file holds all.
fn with_defaults(model: &Model, case: &Case) -> Model {
    let (mut rewriter, inputs) = (Rewriter::new(&model.graph), case.inputs());
    for (id, node) in model.graph.nodes() {
        match node.op {
            Op::Input { .. } => {
                let default = inputs[&**model.graph.name_of(id)].as_tensor().cloned();
                rewriter.replace(id, Node { op: Op::Input { default }, ..node.clone() });
            }
            _ => rewriter.keep(id),
        }
    }
    Model { graph: rewriter.finish(), ..model.clone() }
}
