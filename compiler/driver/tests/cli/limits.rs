//! Small models that ask for too much. Each is refused, or optimised, in little memory and time.

use std::process::{Command, Output};

use itertools::Itertools;
use kiln::tensor::Tensor;

use crate::{Desk, assert_contains};

/// More elements than fit in memory.
const VAST: u64 = 1 << 36;

/// `kiln opt` within 1 GB of address space. The limit on its time only stops a run that would never end.
fn optimise(graph: &str) -> Output {
    let (desk, script) = (Desk::with(graph), r#"ulimit -v 1000000 -t 60; exec "$0" opt model.onnxtxt"#);
    Command::new("bash").args(["-c", script, env!("CARGO_BIN_EXE_kiln")]).current_dir(desk.path("")).output().unwrap()
}

#[track_caller]
fn assert_refused(graph: &str, expected: &str) {
    let run = optimise(graph);
    let message = String::from_utf8_lossy(&run.stderr);
    assert_eq!(run.status.code(), Some(1), "{message}");
    assert_contains(&message, &[expected]);
}

#[track_caller]
fn optimised(graph: &str) -> String {
    let run = optimise(graph);
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    String::from_utf8(run.stdout).unwrap()
}

/// A call of the first of `depth` functions. In the `body` of each, `NEXT` is the next one.
fn calls(depth: usize, body: &str) -> String {
    let function = |level: usize| {
        let body =
            body.replace("NEXT", &if level + 1 < depth { format!("custom.F{}", level + 1) } else { "Relu".into() });
        format!(r#"<domain: "custom", opset_import: ["" : 21, "custom" : 1]> F{level} (x) => (y) {{ {body} }}"#)
    };
    format!("m (float[4] x) => (y) {{ y = custom.F0 (x) }}\n{}", (0..depth).map(function).join("\n"))
}

/// `count` copies of some nodes that take `IN` to `OUT`, from `t0` to `y`. Each copy has its number for `@`.
fn repeated(count: usize, nodes: &str) -> String {
    let copy = |at: usize| {
        nodes.replace("IN", &format!("t{at}")).replace("OUT", &format!("t{}", at + 1)).replace('@', &at.to_string())
    };
    format!("{{\n{}\ny = Identity (t{count}) }}", (0..count).map(copy).join("\n"))
}

#[test]
fn functions_that_each_call_the_next_twice() {
    let expected = "node \"y\" (F0) on line 2: with its subgraphs and its functions inlined, the model has more than 1048576 nodes";
    assert_refused(&calls(40, "t = NEXT (x)  y = NEXT (t)"), expected);
}

#[test]
fn functions_nest_64_deep() {
    assert_contains(&optimised(&calls(64, "y = NEXT (x)")), &["max($0[i0], 0.0)"]);
    assert_refused(&calls(65, "y = NEXT (x)"), "functions and subgraphs nest more than 64 deep");
}

#[test]
fn recursion_is_refused_even_in_a_branch() {
    let body = "s = ReduceMax (x)  c = Cast <to = 9> (s)
        y = If (c) <then_branch = a () => (u) { u = custom.F0 (x) }, else_branch = b () => (v) { v = Neg (x) }>";
    assert_refused(&calls(1, body), "the function \"F0\" calls itself");
}

#[test]
fn branches_that_are_each_expanded_twice() {
    // No else branch checks, so each then branch is expanded once to try it and once to keep it.
    let nested = |depth: usize| {
        let wrap = |inner: String, level: usize| {
            format!(
                "r{level} = If (c) <then_branch = a () => (r{}) {{ {inner} }},
                                    else_branch = b () => (e{level}) {{ e{level} = MatMul (x, w) }}>",
                level - 1
            )
        };
        let body = (1..=depth).fold("r0 = Relu (x)".into(), wrap);
        format!("m (float[4] x, float[3] w, bool c) => (r{depth}) {{ {body} }}")
    };
    assert_contains(&optimised(&nested(6)), &["the else branch cannot run"]);
    assert_refused(&nested(25), "settling the shapes in nested subgraphs takes more than");
}

#[test]
fn ranks_and_numbers_of_elements() {
    let expand = |sizes: &[u64]| {
        let (rank, sizes) = (sizes.len(), sizes.iter().join(", "));
        format!("m (float x) => (y) <int64[{rank}] shape = {{{sizes}}}> {{ y = Expand (x, shape) }}")
    };
    assert_contains(&optimised(&expand(&[2; 16])), &["i15 < 2"]);
    assert_refused(&expand(&[2; 17]), "a tensor of rank 17 has more than 16 axes");
    assert_contains(&optimised(&expand(&[VAST, 1 << 11])), &["i1 < 2048"]);
    assert_refused(&expand(&[VAST, 1 << 12]), "has more than 2^47 elements");
}

#[test]
fn long_lists() {
    let axes = "m (float x) => (y) <int64 zero = {0}, int64 count = {16000000}, int64 one = {1}> {
        axes = Range (zero, count, one)  y = Unsqueeze (x, axes) }";
    assert_refused(axes, "16000000 entries are given for the axes, which is more than 65536");
    assert_refused(&format!("m (float x, int64[{VAST}] s) => (y) {{ y = Reshape (x, s) }}"), "more than 65536");
    let split = format!("m (float[{VAST}] x) => (y) {{ y = Split <num_outputs = {VAST}> (x) }}");
    assert_refused(&split, "num_outputs must be 1");
}

#[test]
fn vast_windows() {
    let pool = format!("m (float[1, 1, 4] x) => (y) {{ y = MaxPool <kernel_shape = [{VAST}]> (x) }}");
    assert_refused(&pool, "is outside 1..=2147483647");
    let filter = format!(
        r#"m (float[1, 1, 4] x) => (y) <float[1, 1, 2] v = {{1, 2}}, int64[3] repeats = {{1, 1, {VAST}}}> {{
            w = Tile (v, repeats)  y = Conv <auto_pad = "SAME_UPPER"> (x, w) }}"#
    );
    assert_contains(&optimised(&filter), &[&format!("< {}]", 2 * VAST)]);
}

#[test]
fn a_shape_of_many_sums() {
    let (sizes, pads) = ((0..16).map(|axis| format!("n{axis}")).join(", "), ["1"; 32].join(", "));
    let padded = format!("m (float[{sizes}] x) => (y) <int64[32] pads = {{{pads}}}> {{ y = Pad (x, pads) }}");
    assert_refused(&padded, "its number of elements multiplies out to more than 1024 terms");
}

#[test]
fn a_size_of_many_parts() {
    let sum = (0..200).map(|term| format!("n{term}")).join(" + ");
    let inputs = (0..90).map(|at| format!("float[min({sum}, m{at})] x{at}")).join(", ");
    let parts = (0..90).map(|at| format!("x{at}")).join(", ");
    let joined = format!("m ({inputs}) => (y) {{ y = Concat <axis = 0> ({parts}) }}");
    assert_refused(&joined, "one of its sizes has more than 16384 parts");
}

#[test]
fn sizes_that_double_at_each_node_become_symbols() {
    let body = repeated(14, "p@ = MaxPool <kernel_shape = [3], strides = [3]> (IN)  OUT = Concat <axis = 2> (p@, IN)");
    let desk = Desk::with(&format!("m (float[1, 1, n] t0) => (y) {body}"));
    let text = desk.kiln("opt model.onnxtxt");
    assert!(text.contains("kiln.Size") && text.lines().all(|line| line.len() < 50_000), "{text}");
    desk.set_inputs([("t0", Tensor::new(&[1, 1, 5], &[3.0f32, 1.0, 4.0, 1.0, 5.0]))]);
    desk.kiln("compile model.onnxtxt -o libopen.so");
    // Given a model, `run` fixes its shapes.
    assert_eq!(desk.result("libopen.so"), desk.result("model.onnxtxt --backend interp"));
}

#[test]
fn what_is_too_costly_to_fold_stays() {
    let constants =
        format!("<int64[1] count = {{{VAST}}}, int64[2] repeats = {{10000, 10000}}, float[2, 2] v = {{1, 2, 3, 4}}>");
    let sum = "ones = ConstantOfShape <value = float[1] {1}> (count)  y = ReduceSum (ones)";
    assert_contains(&optimised(&format!("m () => (y) {constants} {{ {sum} }}")), &[&format!("< {VAST}](1.0)")]);
    let product = "tiled = Tile (v, repeats)  w = Sin (tiled)  y = MatMul (x, w)";
    assert_contains(&optimised(&format!("m (float[2, 20000] x) => (y) {constants} {{ {product} }}")), &["sin("]);
}

#[test]
fn an_axis_that_is_too_costly_to_compute() {
    let model = "m (float[4] x) => (y) <int64[2] shape = {1024, 1024}, float zero = {0}> {
        zeros = Expand (zero, shape)  square = MatMul (zeros, zeros)  least = ReduceMin <keepdims = 0> (square)
        axis = Cast <to = 7> (least)  y = CumSum (x, axis) }";
    assert_refused(model, "the axis must be known at compile time, but takes more memory or time to compute");
}

#[test]
fn a_host_program_that_is_too_large_to_optimise_runs() {
    let branch = "OUT = If (c) <then_branch = a () => (u@) { u@ = Add (IN, one) }, else_branch = b () => (v@) { v@ = Neg (IN) }>";
    let body = repeated(1401, branch).replacen('{', "{ c = Cast <to = 9> (flag)", 1);
    let desk = Desk::with(&format!("m (float[n] t0, int64 flag) => (y) <float one = {{1}}> {body}"));
    desk.kiln("compile model.onnxtxt -o libbranches.so");
    for (flag, expected) in [(1i64, 1403.0f32), (0, -2.0)] {
        desk.set_inputs([("t0", Tensor::vector(&[2.0f32])), ("flag", Tensor::new(&[], &[flag]))]);
        assert_eq!(desk.result("libbranches.so"), Tensor::vector(&[expected]).into());
    }
}
