//! The C API, used from C programs and through the runtime.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use kiln_graph::expand::expand;
use kiln_llvm::{Artifact, Cpu};
use kiln_loops::Data;
use kiln_runtime::{Library, RuntimeError};
use kiln_schedule::{Precision, Program, Target, program};
use kiln_tensor::Tensor;
use tempfile::TempDir;

const STREAM: &str = "g (float[n] x, float[n] state) => (float[n] next, float[n] previous) {
    doubled = Add(state, state) next = Add(doubled, x) previous = Identity(state)
}";
const GROW: &str = "g (float[n] x, int64[1] more) => (float[?] y) {
    zeros = ConstantOfShape(more) y = Concat<axis = 0>(zeros, x)
}";
/// Large inputs give it enough work for many threads.
const WIDE: &str = "g (float[n] x, int64[n] at) => (float[n] y) { a = Exp(x) b = Gather(a, at) y = Log(b) }";
/// A product, a softmax, and a result whose size depends on the data.
const LAYER: &str = "g (float[n, 64] x, float[64, 64] w) => (float[n, 64] y, int64[2, ?] places) {
    p = MatMul(x, w) y = Softmax(p) r = Relu(x) places = NonZero(r)
}";
const AWKWARD: &str = r#"g (float["*/ int", "??/"] "a/*b", bool "a.b", int8[?] "a b", float[1] "int") => (
    float["*/ int", "??/"] "@NAME@ */ é", bool "a.b", int8[?] "a b"
) <float[1] "int" = {2}> { "@NAME@ */ é" = Mul("a/*b", "int") }"#;

fn compile(name: &str, graph: &str) -> Program {
    let text = format!("<ir_version: 10, opset_import: [\"\": 21]> {graph}");
    let (graph, cpu) = (expand(&kiln_grammar::parse(&text, None).unwrap()).unwrap(), Cpu::host());
    program(&graph, &Target::describe(&cpu.triple, &cpu.name, &cpu.features), name, Precision::default()).unwrap()
}

fn link(program: &Program, artifact: Artifact, path: PathBuf) -> PathBuf {
    kiln_llvm::link(&program.module, &Cpu::host(), artifact, &path).unwrap();
    path
}

fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
}

/// Builds one of the C programs beside this file against some models, and runs it.
fn run_c(compiler: &[&str], source: &str, models: &[(&str, &str)]) {
    let folder = TempDir::new().unwrap();
    let executable = folder.path().join("main");
    let mut command = Command::new(compiler[0]);
    command
        .args(&compiler[1..])
        .args(["-Wall", "-Wextra", "-Werror", "-pedantic", "-pthread", "-I"])
        .arg(folder.path());
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/c_api").join(source)).args(["-x", "none"]);
    for (name, graph) in models {
        let program = compile(name, graph);
        let stem = folder.path().join(&program.descriptor.name);
        fs::write(stem.with_extension("h"), &program.header).unwrap();
        command.arg(link(&program, Artifact::Object, stem.with_extension("o")));
    }
    succeed(command.arg("-o").arg(&executable));
    succeed(&mut Command::new(executable));
}

#[test]
fn two_headers_with_awkward_names_build_as_c_and_as_cpp() {
    let models = [("7 up*/", AWKWARD), ("grow", GROW)];
    run_c(&["cc", "-std=c99"], "headers.c", &models);
    run_c(&["c++", "-std=c++11", "-x", "c++"], "headers.c", &models);
}

#[test]
fn bad_arguments_give_error_codes() {
    run_c(&["cc"], "arguments.c", &[("stream", STREAM)]);
}

#[test]
fn streaming_state_needs_no_allocation() {
    run_c(&["cc", "-Wl,--wrap=aligned_alloc"], "streaming.c", &[("stream", STREAM), ("grow", GROW)]);
}

#[test]
fn the_pool_gives_the_same_results_with_any_threads() {
    run_c(&["cc", "-Wl,--wrap=pthread_create"], "threads.c", &[("wide", WIDE)]);
}

#[test]
fn the_pool_works_in_the_child_of_a_fork() {
    run_c(&["cc", "-Wl,--wrap=pthread_create"], "fork.c", &[("wide", WIDE)]);
}

#[test]
fn many_runs_with_changing_shapes_repeat_their_results_in_the_same_memory() {
    run_c(&["cc", "-O1"], "endurance.c", &[("layer", LAYER)]);
}

#[test]
fn the_runtime_finds_any_prefix() {
    let (folder, program) = (TempDir::new().unwrap(), compile("some-model", GROW));
    let library = Library::open(link(&program, Artifact::Shared, folder.path().join("other.so"))).unwrap();
    assert_eq!(*library.descriptor(), program.descriptor);
    let mut context = library.context(2).unwrap();
    drop(library);
    let mut call = context.prepare(&[Tensor::vector(&[5f32]).into(), Tensor::vector(&[2i64]).into()]).unwrap();
    for _ in 0..3 {
        call.run().unwrap();
    }
    assert_eq!(call.outputs().unwrap(), [Tensor::vector(&[0f32, 0.0, 5.0]).into()]);
}

#[test]
fn the_runtime_refuses_other_files() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("model.so");
    assert!(matches!(Library::open(&path), Err(RuntimeError::Load { .. })));
    fs::write(&path, "text").unwrap();
    assert!(matches!(Library::open(&path), Err(RuntimeError::NotALibrary { .. })));
    assert!(matches!(Library::open(std::env::current_exe().unwrap()), Err(RuntimeError::NotALibrary { .. })));

    let mut program = compile("model", GROW);
    let descriptor = program.module.data.iter_mut().find(|data| data.name.ends_with("descriptor")).unwrap();
    *descriptor = Data::new(&descriptor.name.clone(), "{\"format\": 99}\0");
    let newer = Library::open(link(&program, Artifact::Shared, path));
    assert!(matches!(newer, Err(RuntimeError::NewerFormat { format: 99, .. })));
}
