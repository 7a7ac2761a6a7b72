//! A line on the terminal that says what a long compilation is doing.

use std::fmt::Write;
use std::io::{self, IsTerminal};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressState, ProgressStyle};
use kiln::{Observer, Step};

/// A compilation that is shorter than this shows nothing.
const PATIENCE: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);

/// Shows each step on standard error, if that is a terminal, and leaves nothing there.
pub fn observer() -> Observer {
    if !io::stderr().is_terminal() {
        return Observer::default();
    }
    let (start, line) = (Instant::now(), Mutex::new(None));
    Observer::new(move |step| {
        let mut line = line.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(old) = std::mem::replace(&mut *line, step.map(|step| hidden_line(step, start))) {
            old.finish_and_clear();
        }
        line.iter().for_each(|new| new.enable_steady_tick(TICK));
    })
}

/// It is drawn from its first tick on.
fn hidden_line(step: Step, start: Instant) -> ProgressBar {
    let step = step.to_string();
    let status = move |_: &ProgressState, line: &mut dyn Write| {
        if start.elapsed() >= PATIENCE {
            _ = write!(line, "[{:.1} s] {step}", start.elapsed().as_secs_f64());
        }
    };
    let style = ProgressStyle::with_template("{status}").expect("the template is valid");
    ProgressBar::new_spinner().with_style(style.with_key("status", status))
}
