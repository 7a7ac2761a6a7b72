//! A cargo package outside the checkout that compiles models in its `build.rs`.
//!
//! Building kiln again as its dependency takes minutes, and is left to `make test-install`. Here its build script is
//! part of this program, and cargo runs one that only starts it.

use std::path::Path;
use std::process::{Command, Output};
use std::{env, fs};

mod build_script {
    include!("../consumers/embedded/build.rs");

    #[test]
    #[ignore = "it works only when cargo runs it as a build script"]
    fn run() {
        if std::env::var_os("CARGO_CFG_TARGET_OS").is_some() {
            main();
        }
    }
}

const STARTER: &str = r#"fn main() {
    let arguments = ["build_script::run", "--ignored", "--nocapture", "--quiet"];
    assert!(std::process::Command::new(env!("BUILD_SCRIPT")).args(arguments).status().unwrap().success());
}"#;

fn cargo_run(package: &Path) -> (Output, String) {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["run", "--offline", "--target-dir", "target"]).current_dir(package);
    let run = cargo.env("BUILD_SCRIPT", env::current_exe().unwrap()).env("CARGO_TERM_COLOR", "never").output().unwrap();
    let log = String::from_utf8_lossy(&run.stderr).into_owned();
    (run, log)
}

#[test]
fn a_package_runs_its_models_and_follows_their_changes() {
    let folder = tempfile::tempdir().unwrap();
    let package = folder.path();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/consumers/embedded/.");
    assert!(Command::new("cp").args(["-r", source]).arg(package).status().unwrap().success());
    let manifest = fs::read_to_string(package.join("Cargo.toml")).unwrap();
    fs::write(package.join("Cargo.toml"), manifest.split("[build-dependencies]").next().unwrap()).unwrap();
    fs::write(package.join("build.rs"), STARTER).unwrap();

    let (run, log) = cargo_run(package);
    assert_eq!(run.stdout, b"all is well\n", "{log}");
    assert!(!cargo_run(package).1.contains("Compiling"));

    let model = package.join("models/layer.onnxtxt");
    fs::write(&model, fs::read_to_string(&model).unwrap().replace("Relu", "Frobnicate")).unwrap();
    let (run, log) = cargo_run(package);
    assert!(!run.status.success() && log.contains("models/layer.onnxtxt: unsupported operator: Frobnicate"), "{log}");
}
