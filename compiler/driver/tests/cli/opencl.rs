//! The OpenCL back end on PoCL, and without any driver.

use std::fs;

use crate::{Desk, LAYER, assert_contains, rows};

const POCL: &str = concat!(
    "OCL_ICD_VENDORS=/etc/OpenCL/vendors/pocl.icd KILN_CACHE_DIR=cache POCL_CACHE_DIR=",
    env!("CARGO_TARGET_TMPDIR"),
    "/pocl"
);

impl Desk {
    /// The exit status and all the output of kiln, with some variables in its environment.
    fn kiln_in(&self, variables: &str, arguments: &str) -> (Option<i32>, String) {
        let run = self.execute("env", &format!("{variables} {} {arguments}", env!("CARGO_BIN_EXE_kiln")));
        let text = String::from_utf8([run.stdout, run.stderr].concat()).unwrap();
        (run.status.code(), text.split_whitespace().filter(|&word| word != "│").collect::<Vec<_>>().join(" "))
    }

    #[track_caller]
    fn assert_ends(&self, variables: &str, arguments: &str, status: i32, expected: &[&str]) {
        let (found, text) = self.kiln_in(variables, arguments);
        assert_eq!(found, Some(status), "{text}");
        assert_contains(&text, expected);
    }
}

#[test]
fn a_library_runs_on_the_device_and_caches_its_program() {
    let desk = Desk::with(LAYER);
    desk.set_inputs([("x", rows(&[1.0, 0.0, 2.0, 2.0]))]);
    desk.assert_ends(POCL, "devices", 0, &["host", "platform Portable", "device 0", "kind CPU", "cl_khr_fp64"]);
    desk.assert_ends(POCL, "compile model.onnxtxt --backend opencl --device 0 -o libm.so", 0, &[]);
    desk.assert_ends(POCL, "info libm.so", 0, &["for 1 of 1 launches"]);
    for _ in 0..2 {
        desk.assert_ends(POCL, "run libm.so --inputs in.npz", 0, &["[0.0, 2.0, 3.0, 12.0]"]);
        assert_eq!(fs::read_dir(desk.path("cache/opencl")).unwrap().count(), 1);
    }
    desk.assert_ends(POCL, "run libm.so --inputs in.npz --device 1", 1, &["numbered from 0 to 0"]);
    desk.assert_ends(POCL, "run model.onnxtxt --inputs in.npz --backend opencl --device 1", 1, &["no OpenCL device 1"]);
    desk.assert_ends(POCL, "run model.onnxtxt --inputs in.npz --device 0", 1, &["only the `opencl` back end"]);
}

#[test]
fn without_a_driver_or_a_loader_kiln_says_what_to_install() {
    let desk = Desk::with(LAYER);
    desk.set_inputs([("x", rows(&[1.0, 0.0]))]);
    fs::create_dir(desk.path("none")).unwrap();
    desk.write("libOpenCL.so.1", "not a library");
    for (variables, package) in
        [("OCL_ICD_VENDORS=none", "pocl-opencl-icd"), ("LD_LIBRARY_PATH=.", "ocl-icd-libopencl1")]
    {
        desk.assert_ends(variables, "devices", 0, &["host", package]);
        desk.assert_ends(variables, "compile model.onnxtxt --backend opencl -o libm.so", 1, &[package]);
        desk.assert_ends(variables, "compile model.onnxtxt --backend opencl --device gpu -o libm.so", 0, &[]);
        desk.assert_ends(variables, "run libm.so --inputs in.npz", 1, &[package]);
    }
}

#[test]
fn info_names_native_code_and_names_stay_in_comments() {
    let desk =
        Desk::with(r#"m (float[4] x) => (y) { ["a\\"] a = Neg (x) ["b ??/"] b = Abs (a) ["sort"] y = Unique (b) }"#);
    let source = desk.kiln("compile model.onnxtxt --emit opencl --device gpu");
    assert_contains(&source, &["// Neg a_\n// Abs b __/\nkernel "]);
    desk.kiln("compile model.onnxtxt --backend opencl --device gpu -o libm.so");
    assert_contains(&desk.kiln("info libm.so"), &["any GPU, for ", "native code  sort (Unique)"]);
    desk.assert_fails("compile model.onnxtxt --backend opencl --device gpu -o m.wasm", 1, &["Linux"]);
}
