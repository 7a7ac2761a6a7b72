//! The process that compiles and runs models. A stray access ends it, and not the campaign.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use itertools::Itertools;
use kiln::loops::Data;
use kiln::runtime::Descriptor;
use kiln::{Backend, Options, Session};
use kiln_llvm::{Artifact, Cpu};

use super::guarded::{Guarded, redirect};
use super::join::Joined;
use super::pages::Placement;
use super::wire::{self, Outcome, Run, Trial};
use crate::Result;

/// The threads and the placement of each run.
const RUNS: [(usize, Placement); 4] =
    [(1, Placement::Back), (2, Placement::Unaligned), (3, Placement::Front), (8, Placement::Back)];

/// The seconds after which a batch counts as hanging.
const PATIENCE: u32 = 600;

/// Answers batches of trials on standard input until it ends.
pub fn serve(options: &Options) -> Result<()> {
    let host = Cpu::host();
    let cpu = options.cpu.as_ref().map_or(Ok(host.clone()), |name| Cpu::named(&host.triple, name))?;
    // Each context builds its program anew on a device, which takes too long to repeat.
    let settings = if options.backend == Backend::OpenCl { &RUNS[3..] } else { &RUNS };
    let (mut input, mut output) = (io::stdin().lock(), BufWriter::new(io::stdout().lock()));
    while let Ok(trials) = wire::read_batch(&mut input) {
        // SAFETY: this only sets a timer.
        unsafe { libc::alarm(PATIENCE) };
        let mut joined = Joined::default();
        let compile = |(number, trial): (usize, &Trial)| -> kiln::Result<(Descriptor, Vec<Data>)> {
            let program =
                kiln::compile(trial.model.clone(), &Options { name: format!("m{number}"), ..options.clone() })?;
            let mut module = program.module().clone();
            let data = redirect(&mut module);
            joined.add(&module, &program.descriptor().name);
            Ok((program.descriptor().clone(), data))
        };
        let programs = trials.iter().enumerate().map(compile).collect_vec();
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("libbatch.so");
        kiln_llvm::link(&joined.finish(), &cpu, Artifact::Shared, &path)?;
        // SAFETY: a library of kiln's has no initialisers or finalisers.
        let library = Arc::new(unsafe { libloading::Library::new(&path) }?);
        drop(folder);

        for (trial, program) in trials.iter().zip(programs) {
            let outcome = match program {
                Ok((descriptor, data)) => Outcome {
                    schedules: descriptor.kernels.iter().map(|kernel| kernel.schedule.clone()).collect(),
                    runs: runs(&Guarded::new(library.clone(), descriptor, &data), trial, settings)?,
                },
                Err(error) => Outcome::failed("compiling", error),
            };
            wire::write_outcome(&mut output, &outcome)?;
            output.flush()?;
        }
        // SAFETY: as above.
        unsafe { libc::alarm(0) };
    }
    Ok(())
}

/// The runs with distinct results.
fn runs(program: &Guarded, trial: &Trial, settings: &[(usize, Placement)]) -> Result<Vec<Run>> {
    let mut runs: Vec<Run> = Vec::new();
    for &(threads, placement) in settings {
        let mut session = Session::from(program.context(threads, placement)?);
        for (inputs, values) in trial.inputs.iter().enumerate() {
            let outputs = session.run(values).map_err(|error| error.to_string());
            if !runs.iter().any(|run| run.inputs == inputs && run.outputs == outputs) {
                runs.push(Run { inputs, setting: format!("{threads} threads, {placement:?}"), outputs });
            }
        }
    }
    Ok(runs)
}
