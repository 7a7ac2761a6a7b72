//! Running graphs with `library.c`.

use std::process::Command;
use std::sync::LazyLock;
use std::thread;

use kiln_tensor::Tensor;
use kiln_tvm::{Executor, Library, Params, Result};
use serde_json::{Value, json};

use crate::{assert_error, call, compiled, input, matrix, parse, sum};

static WITH_SLOTS: LazyLock<Library> = LazyLock::new(|| build(&[]).unwrap());
static WITH_PLAIN_NAMES: LazyLock<Library> = LazyLock::new(|| build(&["-DPLAIN_NAMES", "-Wl,-z,now"]).unwrap());

fn build(flags: &[&str]) -> Result<Library> {
    let folder = tempfile::tempdir().unwrap();
    let (source, library) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tvm/library.c"), folder.path().join("model.so"));
    let status = Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&library).args(flags).status();
    assert!(status.unwrap().success());
    Library::open(library)
}

/// An executor whose input `x` counts from 1.
fn executor(graph: &Value, library: &Library, threads: usize) -> Result<Executor> {
    let mut executor = Executor::new(&parse(graph)?, library, threads)?;
    executor.set_input("x", &matrix([1, 2, 3, 4, 5, 6]))?;
    Ok(executor)
}

fn unary(function: &str) -> Value {
    compiled([(input("x"), 0), (call(function, &[0]), 1)])
}

fn run(graph: &Value) -> Result<Vec<Tensor>> {
    executor(graph, &WITH_SLOTS, 1)?.run()
}

/// What a function of one operand gives with each way of linking, on 1, 2 and 4 threads.
fn outcomes(function: &str) -> impl Iterator<Item = (usize, Result<Vec<Tensor>>)> {
    let cases = itertools::iproduct!([&*WITH_SLOTS, &*WITH_PLAIN_NAMES], [1, 2, 4]);
    cases.map(move |(library, threads)| (threads, executor(&unary(function), library, threads).unwrap().run()))
}

#[test]
fn params_and_inputs_last_between_runs() {
    let mut executor = executor(&sum(), &WITH_SLOTS, 1).unwrap();
    assert_error!(executor.run(), MissingInput, "\"w\"");
    executor
        .set_params(&Params::from([("unused".into(), Tensor::scalar(1u8)), ("w".into(), matrix([10; 6]))]))
        .unwrap();
    assert_eq!(executor.run().unwrap(), [matrix([11, 12, 13, 14, 15, 16])]);
    executor.set_input("x", &matrix([0; 6])).unwrap();
    assert_eq!(executor.run().unwrap(), [matrix([10; 6])]);
    assert_error!(executor.set_input("y", &matrix([0; 6])), UnknownInput, "\"y\"");
    assert_error!(executor.set_input("x", &Tensor::vector(&[0f32; 6])), InputType, "\"x\" must be float[2");
}

#[test]
fn entries_with_one_id_share_storage_even_with_an_input() {
    let mut graph = compiled([
        (input("x"), 5),
        (call("add", &[0, 0]), 1 << 40),
        (call("__nop", &[1]), 1 << 40),
        (call("__copy", &[2]), 5),
        (call("add", &[3, 2]), 0),
    ]);
    graph["attrs"]["shape"][1][2] = json!([6]);
    graph["heads"] = json!([[4, 0], [2, 0], [0, 0]]);
    let mut executor = executor(&graph, &WITH_SLOTS, 1).unwrap();
    let doubled = matrix([2, 4, 6, 8, 10, 12]);
    let expected = [matrix([4, 8, 12, 16, 20, 24]), doubled.reshaped(vec![6]).unwrap(), doubled];
    assert_eq!([executor.run().unwrap(), executor.run().unwrap()], [expected.clone(), expected]);
    assert_eq!(Vec::from_iter(executor.timings().map(|timing| &*timing.function)), ["add", "__copy", "add"]);
}

#[test]
fn flatten_data_passes_vectors() {
    let mut graph = unary("exp2_of_vector");
    assert_error!(run(&graph), Failed, "ndim == 1");
    graph["nodes"][1]["attrs"]["flatten_data"] = "1".into();
    assert_eq!(run(&graph).unwrap(), [matrix([2, 4, 8, 16, 32, 64])]);
}

#[test]
fn linked_params_come_from_the_library() {
    let graph = compiled([(input("x"), 0), (input("w"), 77), (call("add", &[0, 1]), 2)]);
    assert_eq!(run(&graph).unwrap(), [matrix([11, 22, 33, 44, 55, 66])]);
}

#[test]
fn tasks_have_their_own_threads_and_meet_at_barriers() {
    for (threads, outputs) in outcomes("count_threads") {
        assert_eq!(outputs.unwrap(), [matrix([threads as i16; 6])]);
    }
    for (_, outputs) in ["reverse", "reverse_in_three", "reverse_nested"].into_iter().flat_map(outcomes) {
        assert_eq!(outputs.unwrap(), [matrix([6, 5, 4, 3, 2, 1])]);
    }
}

#[test]
fn failures_give_the_node_and_the_reason() {
    for (function, reason) in [
        ("fail_before_barrier", "not so: task != team->tasks - 1"),
        ("allocate_too_much", "cannot allocate"),
        ("call_cblas", "it needs \"tvm.contrib.cblas.matmul\""),
    ] {
        for (_, outcome) in outcomes(function) {
            assert_error!(outcome, Failed, &format!("node 1 \"step\": {function} failed with status -1: {reason}"));
        }
    }
}

#[test]
fn freeing_an_invalid_pointer_fails_whatever_the_function_returns() {
    for (_, outcome) in ["free_stranger", "free_twice_and_succeed"].into_iter().flat_map(outcomes) {
        assert_error!(outcome, InvalidFree, "node 1 \"step\": free_");
    }
}

#[test]
fn a_failure_spares_other_executors_and_later_runs() {
    let alternate = |mut executor: Executor| {
        for round in 1..100 {
            executor.set_input("x", &matrix([-1; 6])).unwrap();
            assert_error!(executor.run(), Failed, "data[0] >= 0");
            executor.set_input("x", &matrix([round, 0, 0, 0, 0, 0])).unwrap();
            assert_eq!(executor.run().unwrap(), [matrix([0, 0, 0, 0, 0, round])]);
        }
    };
    thread::scope(|scope| {
        for threads in [1, 2, 3] {
            let executor = executor(&unary("fail_if_negative"), &WITH_SLOTS, threads).unwrap();
            scope.spawn(move || alternate(executor));
        }
    });
}

#[test]
fn only_the_librarys_own_functions_are_found() {
    for function in ["absent", "abort", "__TVMAPISetLastError", "a\0dd"] {
        assert_error!(run(&unary(function)), FunctionNotFound, "node 1 \"step\": function \"");
    }
}

#[test]
fn graphs_that_cannot_run_are_refused() {
    let changed = |pointer: &str, value: Value| {
        let mut graph = compiled([(input("x"), 0), (call("__nop", &[0]), 0), (call("__copy", &[1]), 1)]);
        *graph.pointer_mut(pointer).unwrap() = value;
        run(&graph)
    };
    assert_error!(
        changed("/nodes/1/op", json!("relu")),
        UnsupportedOperator,
        "node 1 \"step\": unsupported operator \"relu\""
    );
    assert_error!(changed("/attrs/storage_id/1/1", json!(2)), Inconsistent, "__nop");
    assert_error!(changed("/attrs/shape/1/2", json!([5])), Inconsistent, "__copy");
    assert_error!(changed("/attrs/storage_id/1/2", json!(-1)), BadAttribute, "node 2");
    assert_error!(changed("/attrs/shape/1/2", json!([1i64 << 47])), Memory, "cannot allocate");
    assert_error!(changed("/nodes/1", input("w")), Inconsistent, "the same storage_id as node 0 \"x\"");
}

#[test]
fn libraries_that_cannot_load_are_refused() {
    assert_error!(build(&["-Dexp2f=nowhere"]), InFile, "undefined symbol: nowhere");
    assert_error!(Library::open("Cargo.toml"), InFile, "Cargo.toml: cannot load the library: it is not an ELF");
}
