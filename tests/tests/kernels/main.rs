//! Every schedule against the unoptimised interpreter, at each vector width.

mod accuracy;
mod codes;
mod convolutions;
mod loops;
mod products;
mod rounding;
mod streams;

use kiln_tests::Check;

/// Checks native code for AVX-512 with pairing and for AVX2, and the accesses of those and of NEON in the interpreter.
#[track_caller]
fn assert_right_everywhere(check: &Check) {
    check.clone().cpu("znver5").threads(3).assert_right();
    check.clone().cpu("x86-64-v3").threads(2).assert_right();
    check.clone().cpu("znver5").assert_right_interpreted();
    check.clone().target("aarch64-unknown-linux-gnu", "neoverse-n1").assert_right_interpreted();
}

/// The schedule of each kernel on a processor that has every method.
fn schedules(check: &Check) -> Vec<String> {
    check.clone().cpu("znver5").program().descriptor().kernels.iter().map(|kernel| kernel.schedule.clone()).collect()
}

/// Asserts that a model uses a schedule, and is right.
#[track_caller]
fn assert_scheduled(schedule: &str, check: Check) {
    let chosen = schedules(&check);
    assert!(chosen.iter().any(|name| name == schedule), "expected {schedule}, found {chosen:?}");
    assert_right_everywhere(&check);
}
