//! The command line, used as a user would.
#![cfg(feature = "native")]

mod compile;
mod errors;
mod files;
mod guidance;
mod inspect;
mod limits;
mod names;
mod opencl;
mod precision;
mod run;
mod state;
mod tvm;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Output};

use kiln::Values;
use kiln::tensor::npy::{load_npz, write_npz};
use kiln::tensor::{Datum, Tensor};
use tempfile::TempDir;

const HEADER: &str = r#"<ir_version: 10, opset_import: ["" : 21, "custom" : 1]>"#;

/// `y = max(x · [[1, 2], [3, 4]] + [-5, 0], 0)`
const LAYER: &str = "layer (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, 2, 3, 4}, float[2] b = {-5, 0}> {
   product = MatMul (x, w)
   biased = Add (product, b)
   y = Relu (biased)
}";

/// An axis that only an input decides.
const SUM: &str = "sum (float[2, 2] x, int64[1] axis) => (y) { y = ReduceSum <keepdims = 0> (x, axis) }";

/// A folder to work in.
struct Desk(TempDir);

impl Desk {
    /// One that holds `graph` as `model.onnxtxt`, from its second line on.
    fn with(graph: &str) -> Desk {
        let desk = Desk(tempfile::tempdir().unwrap());
        desk.write("model.onnxtxt", format!("{HEADER}\n{graph}\n"));
        desk
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(file), contents).unwrap();
    }

    fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.path(file)).unwrap()
    }

    /// Writes `in.npz`.
    fn set_inputs<const N: usize>(&self, inputs: [(&str, Tensor); N]) {
        let inputs: Values = inputs.into_iter().map(|(name, tensor)| (name.into(), tensor.into())).collect();
        write_npz(File::create(self.path("in.npz")).unwrap(), &inputs).unwrap();
    }

    /// The output `y` of `kiln run` on `in.npz`.
    #[track_caller]
    fn result(&self, arguments: &str) -> Datum {
        self.kiln(&format!("run {arguments} --inputs in.npz -o out.npz"));
        load_npz(self.path("out.npz")).unwrap()["y"].clone()
    }

    fn execute(&self, program: &str, arguments: &str) -> Output {
        Command::new(program).args(arguments.split_whitespace()).current_dir(self.0.path()).output().unwrap()
    }

    /// The standard output of a program that must succeed.
    #[track_caller]
    fn succeed(&self, program: &str, arguments: &str) -> String {
        let run = self.execute(program, arguments);
        assert!(
            run.status.success(),
            "{program} {arguments}: {}\n{}",
            run.status,
            String::from_utf8_lossy(&run.stderr)
        );
        String::from_utf8(run.stdout).unwrap()
    }

    #[track_caller]
    fn kiln(&self, arguments: &str) -> String {
        self.succeed(env!("CARGO_BIN_EXE_kiln"), arguments)
    }

    /// Asserts that kiln exits with `status`, says all of `expected` on standard error, and prints nothing else.
    #[track_caller]
    fn assert_fails(&self, arguments: &str, status: i32, expected: &[&str]) {
        let run = self.execute(env!("CARGO_BIN_EXE_kiln"), arguments);
        let message = String::from_utf8_lossy(&run.stderr);
        assert_eq!((run.status.code(), &run.stdout[..]), (Some(status), &[][..]), "{message}");
        assert_contains(&message, expected);
    }
}

#[track_caller]
fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in\n{text}");
    }
}

fn rows(elements: &[f32]) -> Tensor {
    Tensor::new(&[elements.len() / 2, 2], elements)
}
