//! Every node test passes on both back ends, unless `refusals.txt` or `inexact.txt` lists it.
//!
//! `KILN_CASES=test_conv` runs only the cases whose names begin so.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fs, panic, thread};

use kiln::Backend;

use crate::case::{Verdict, judge};
use crate::{assert_up_to_date, in_repository};

const REFUSALS: &str = "tests/onnx/refusals.txt";
const REFUSALS_HEADING: &str = "# The node tests that kiln refuses with a message. This list may only shrink.\n";

#[test]
#[ignore = "`make test` generates the cases and runs this"]
fn node_tests_pass_or_are_listed() {
    let (refusals, inexact) = (names(REFUSALS), names("tests/onnx/inexact.txt"));
    let prefix = env::var("KILN_CASES").unwrap_or_default();
    let not_run = refusals.iter().filter(|name| !name.starts_with(&prefix));
    let mut still_refused: BTreeSet<String> = not_run.map(|name| format!("{name}\n")).collect();
    let mut failures = BTreeSet::new();
    for (name, backend, verdict) in verdicts(&prefix) {
        let failure = match verdict {
            Verdict::Passed => continue,
            Verdict::Inexact if inexact.contains(&name) => continue,
            Verdict::Refused(_) if refusals.contains(&name) => {
                still_refused.insert(name + "\n");
                continue;
            }
            Verdict::Refused(error) => format!("refused: {error}"),
            Verdict::Inexact => "wrong elements".into(),
            Verdict::Wrong(how) => how,
        };
        failures.insert(format!("{name} on {backend:?}: {failure}\n"));
    }
    assert!(failures.is_empty(), "{} failures:\n{}", failures.len(), String::from_iter(failures));
    assert_up_to_date(REFUSALS, &(REFUSALS_HEADING.to_owned() + &String::from_iter(still_refused)));
}

fn names(list: &str) -> BTreeSet<String> {
    let text = fs::read_to_string(in_repository(list)).unwrap();
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(String::from).collect()
}

/// The node tests whose names begin with a prefix.
pub fn case_folders(prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(in_repository("target/node-tests")).expect("`make test` has generated the cases");
    let chosen = entries.map(Result::unwrap).filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let folders: Vec<PathBuf> = chosen.map(|entry| entry.path()).filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty(), "no case begins with {prefix:?}");
    folders
}

fn verdicts(prefix: &str) -> Vec<(String, Backend, Verdict)> {
    let folders = case_folders(prefix);
    let jobs = Mutex::new(folders.iter().flat_map(|folder| [(folder, Backend::Interp), (folder, Backend::Llvm)]));
    let work = || Vec::from_iter(std::iter::from_fn(|| jobs.lock().unwrap().next()).map(|(case, on)| run(case, on)));
    thread::scope(|scope| {
        let workers = Vec::from_iter((0..thread::available_parallelism().unwrap().get()).map(|_| scope.spawn(work)));
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    })
}

fn run(folder: &Path, backend: Backend) -> (String, Backend, Verdict) {
    let verdict = panic::catch_unwind(|| judge(folder, backend)).unwrap_or_else(|_| Verdict::Wrong("panicked".into()));
    (folder.file_name().unwrap().to_string_lossy().into(), backend, verdict)
}
