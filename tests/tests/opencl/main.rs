//! The OpenCL back end, against the unoptimised interpreter. `make test` installs the two drivers that this needs.

mod failures;
mod host;
mod language;
mod schedules;

use std::env;
use std::process::Command;
use std::sync::Once;

use kiln::opencl::DeviceChoice;
use kiln_tests::Check;

/// Debian's drivers.
const POCL: &str = "/etc/OpenCL/vendors/pocl.icd";
const OCLGRIND: &str = "/usr/lib/oclgrind/liboclgrind-rt-icd.so";
/// Names the only driver that the loader opens.
const VENDORS: &str = "OCL_ICD_VENDORS";

/// Keeps the tests from this machine's own drivers and from the user's caches.
fn isolate() {
    static DONE: Once = Once::new();
    DONE.call_once(|| {
        let driver = env::var(VENDORS).unwrap_or(POCL.into());
        let cache = concat!(env!("CARGO_TARGET_TMPDIR"), "/pocl");
        for (name, value) in [(VENDORS, &*driver), ("KILN_CACHE_DIR", "/dev/null"), ("POCL_CACHE_DIR", cache)] {
            // SAFETY: every test waits here before it runs C code, and Rust's own readers take a lock.
            unsafe { env::set_var(name, value) };
        }
    });
}

/// A model with the schedules for the device itself: those of a CPU on PoCL, and those of a GPU on Oclgrind.
fn on_device(text: &str) -> Check {
    isolate();
    Check::new(text).opencl(DeviceChoice::Best).threads(3)
}

/// A model with the schedules for any GPU, which either driver runs.
fn on_gpu(text: &str) -> Check {
    on_device(text).opencl(DeviceChoice::any_gpu())
}

/// The schedule of each launch, in brackets if it is native code.
fn schedules(check: &Check) -> Vec<String> {
    let schedule = |kernel: &kiln::runtime::KernelInfo| match kernel.on_device {
        true => kernel.schedule.clone(),
        false => format!("({})", kernel.schedule),
    };
    check.program().descriptor().kernels.iter().map(schedule).collect()
}

/// Oclgrind simulates a device, and reports races, accesses out of bounds, diverging barriers and misused calls.
#[test]
fn oclgrind_has_nothing_to_report() {
    isolate();
    let mut tests = Command::new(env::current_exe().unwrap());
    tests.args(["schedules::gpu", "host::", "--test-threads=1"]).env(VENDORS, OCLGRIND);
    tests.envs(["DATA_RACES", "UNIFORM_WRITES", "CHECK_API"].map(|check| (format!("OCLGRIND_{check}"), "1")));
    let run = tests.output().unwrap();
    let [results, reports] = [run.stdout, run.stderr].map(|text| String::from_utf8(text).unwrap());
    let is_quiet = reports.lines().all(|line| line.contains("warning") && line.ends_with("generated."));
    assert!(run.status.success() && is_quiet, "{results}\n{reports}");
    assert!(!results.contains(" 0 passed"), "{results}");
}
