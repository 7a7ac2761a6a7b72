//! A short campaign. `make differential` runs a long one.

use std::process::Command;

fn assert_no_failure(arguments: &[&str]) {
    let folder = concat!(env!("CARGO_TARGET_TMPDIR"), "/differential");
    let mut command = Command::new(env!("CARGO_BIN_EXE_kiln-differential"));
    command.env("OCL_ICD_VENDORS", "/etc/OpenCL/vendors/pocl.icd").env("POCL_CACHE_DIR", format!("{folder}/pocl"));
    let run = command.args(arguments).args(["--failures", folder, "--shrink", "1"]).output().unwrap();
    let [report, errors] = [run.stdout, run.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(run.status.success(), "{report}{errors}\nThe models that failed are in {folder}.");
}

#[test]
fn native_code_agrees_with_the_interpreter() {
    assert_no_failure(&["--count", "100", "native,x86-64-v2"]);
}

#[test]
fn opencl_agrees_with_the_interpreter() {
    assert_no_failure(&["--first", "147", "--count", "6", "opencl,gpu"]);
}
