//! Failures of every OpenCL call, from a loader that only pretends.

use std::path::Path;
use std::process::Command;

use crate::on_gpu;

#[track_caller]
fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
}

#[test]
fn each_failure_is_explained_and_leaks_nothing() {
    let model = "m (float[n] x, int64[1] at, float[4] w) => (y) <int64 trips = {3}, bool yes = {1}> {
        y = Loop <body = body (int64 i, bool going) => (bool again, float[1] item) {
            item = Gather (w, at)
            again = Less (i, trips)
        }> (trips, yes)
    }";
    let folder = tempfile::tempdir().unwrap();
    on_gpu(model).program().write(folder.path().join("libmodel.so")).unwrap();
    let cc = |source: &str| {
        let mut command = Command::new("cc");
        command.current_dir(&folder).args(["-Wall", "-Werror", "-I.", "-L.", "-fsanitize=leak"]);
        command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/opencl").join(source));
        command
    };
    succeed(cc("loader.c").args(["-shared", "-fPIC", "-o", "libOpenCL.so.1"]));
    succeed(cc("failures.c").args(["-lmodel", "-l:libOpenCL.so.1", "-o", "main"]));
    let mut main = Command::new(folder.path().join("main"));
    succeed(main.env("LD_LIBRARY_PATH", folder.path()).env("KILN_CACHE_DIR", folder.path().join("new/cache")));
}
