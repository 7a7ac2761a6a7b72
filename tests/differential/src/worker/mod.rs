//! The processes that run models, as a campaign sees them.

mod guarded;
mod join;
mod pages;
mod serve;
mod wire;

use std::io::{BufReader, BufWriter};
use std::process::{Child, Command, Stdio};

pub use self::serve::serve;
pub use self::wire::{Outcome, Trial};
use crate::Result;

/// A command that answers trials. It is started when it is needed, and again after a crash.
pub struct Worker {
    command: Command,
    child: Option<Child>,
}

impl Worker {
    /// The worker that a command starts.
    pub fn new(mut command: Command) -> Worker {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        Worker { command, child: None }
    }

    /// The outcome of each trial. A crash is the outcome of the trial that causes it when it is run alone.
    pub fn run(&mut self, trials: &[&Trial]) -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::new();
        let mut child = self.child.take().map_or_else(|| self.command.spawn(), Ok)?;
        if trials.is_empty() || exchange(&mut child, trials, &mut outcomes).is_ok() {
            self.child = Some(child);
            return Ok(outcomes);
        }
        child.stdout = None;
        let status = child.wait()?;
        let rest = &trials[outcomes.len()..];
        if trials.len() == 1 {
            outcomes.push(Outcome::failed("the worker ended", status));
        } else {
            for half in rest.chunks(rest.len().div_ceil(2)) {
                outcomes.extend(self.run(half)?);
            }
        }
        Ok(outcomes)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        self.child.take().map(|mut child| child.wait());
    }
}

fn exchange(child: &mut Child, trials: &[&Trial], outcomes: &mut Vec<Outcome>) -> Result<()> {
    let (input, output) = child.stdin.as_mut().zip(child.stdout.as_mut()).ok_or("the pipes are closed")?;
    wire::write_batch(&mut BufWriter::new(input), trials)?;
    let mut output = BufReader::new(output);
    for _ in trials {
        outcomes.push(wire::read_outcome(&mut output)?);
    }
    Ok(())
}
