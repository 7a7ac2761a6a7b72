//! TVM's graphs, params and libraries.

use kiln::tensor::npy::load_npz;
use kiln::tvm::{Params, params};

use crate::{Desk, SUM, assert_contains, rows};

/// `x + w`, as TVM compiles it.
const COMPILED: &str = r#"{
  "nodes": [
    {"op": "null", "name": "x", "inputs": []},
    {"op": "null", "name": "w", "inputs": []},
    {"op": "tvm_op", "name": "y", "inputs": [[0, 0, 0], [1, 0, 0]],
     "attrs": {"func_name": "add", "num_inputs": "2", "num_outputs": "1", "flatten_data": "0"}}],
  "arg_nodes": [0, 1], "heads": [[2, 0, 0]], "node_row_ptr": [0, 1, 2, 3],
  "attrs": {"dltype": ["list_str", ["float32", "float32", "float32"]],
            "shape": ["list_shape", [[2, 2], [2, 2], [2, 2]]], "storage_id": ["list_int", [0, 1, 2]]}
}"#;

/// `x · wᵀ`, in NNVM's operators.
const NAMED: &str = r#"{
  "nodes": [
    {"op": "null", "name": "x", "inputs": []},
    {"op": "null", "name": "w", "inputs": []},
    {"op": "dense", "name": "y", "inputs": [[0, 0], [1, 0]], "attrs": {"units": "2", "use_bias": "False"}}],
  "arg_nodes": [0, 1], "heads": [[2, 0]]
}"#;

/// A desk with `graph.json`, `graph.params` and `in.npz`.
fn desk(graph: &str) -> Desk {
    let desk = Desk::with(SUM);
    desk.write("graph.json", graph);
    desk.write("graph.params", params::to_bytes(&Params::from([("w".into(), rows(&[1., 2., 3., 4.]))])).unwrap());
    desk.set_inputs([("x", rows(&[10., 20., 30., 40.]))]);
    desk
}

fn desk_with_library() -> Desk {
    let desk = desk(COMPILED);
    desk.write("model.c", include_str!("../../../tvm/tests/tvm/library.c"));
    desk.succeed("cc", "-shared -fPIC -DPLAIN_NAMES model.c -o model.so");
    desk
}

#[test]
fn a_compiled_graph_is_described_drawn_and_printed() {
    let desk = desk(COMPILED);
    let info = desk.kiln("info graph.json --params graph.params");
    assert_contains(&info, &["x: float[2", "y: float[2", "1 add", "4 in 16", "only in the library"]);
    assert_contains(&desk.kiln("dot graph.json --params graph.params"), &["add", "float[2"]);
    assert_contains(
        &desk.kiln("opt graph.json --params graph.params"),
        &["y = tvm.add (x, w)", "w = {1.0, 2.0, 3.0, 4.0}"],
    );
}

#[test]
fn a_compiled_graph_is_never_compiled_again() {
    let desk = desk(&COMPILED.replace("\"add\"", "\"Add\""));
    desk.kiln("opt graph.json -o graph.onnx");
    for command in ["compile graph.json -o libm.so", "compile graph.onnx --emit ir", "bench graph.json"] {
        desk.assert_fails(command, 1, &["cannot be compiled", "node \"y\" calls \"Add\"", "--lib"]);
    }
}

#[test]
fn a_bundle_runs_and_is_timed() {
    let desk = desk_with_library();
    let bundle = "graph.json --params graph.params --lib model.so";
    assert_eq!(desk.result(bundle), rows(&[11., 22., 33., 44.]).into());
    desk.assert_fails("run graph.json --lib model.so --inputs in.npz", 1, &["graph.json", "\"w\" is missing"]);
    desk.assert_fails("run model.onnxtxt --lib model.so", 1, &["model.onnxtxt", "not a TVM graph"]);
    assert_contains(&desk.kiln(&format!("bench {bundle} --profile --seconds 0")), &["add", "median"]);

    desk.set_inputs([("x", rows(&[1.; 4])), ("w", rows(&[2.; 4]))]);
    assert_eq!(desk.result(bundle), rows(&[3.; 4]).into());
    desk.write("graph.json", COMPILED.replace("\"add\"", "\"free_stranger\""));
    for command in ["run", "bench"] {
        desk.assert_fails(&format!("{command} {bundle} --inputs in.npz"), 1, &["node 2 \"y\"", "invalid pointer"]);
    }
}

#[test]
fn a_graph_of_named_operators_compiles() {
    let desk = desk(NAMED);
    let expected = rows(&[50., 110., 110., 250.]).into();
    assert_eq!(desk.result("graph.json --params graph.params"), expected);
    desk.kiln("compile graph.json --params graph.params --shape x=2x2 -o libdense.so");
    assert_eq!(desk.result("libdense.so"), expected);
    desk.assert_fails("compile graph.json --params graph.params -o libdense.so", 1, &["node \"y\" (dense)", "--shape"]);
    assert_contains(&desk.kiln("opt graph.json --params graph.params"), &["y = Gemm"]);
    assert_contains(&desk.kiln("verify graph.json --params graph.params --shape x=3x2"), &["ok"]);

    desk.write("graph.json", NAMED.replace("dense", "lrn"));
    desk.assert_fails("compile graph.json --emit ir", 1, &["unsupported operator", "node \"y\" (lrn)"]);
}

#[test]
fn params_convert_to_and_from_npz() {
    let desk = desk(NAMED);
    desk.kiln("opt graph.params -o weights.npz");
    assert_eq!(load_npz(desk.path("weights.npz")).unwrap()["w"], rows(&[1., 2., 3., 4.]).into());
    desk.kiln("opt weights.npz -o again.params");
    assert_eq!(desk.read("again.params"), desk.read("graph.params"));
    assert_eq!(desk.result("graph.json --params weights.npz"), desk.result("graph.json --params graph.params"));
}

#[test]
fn errors_name_their_file() {
    let desk = desk(NAMED);
    desk.write("cut.params", &desk.read("graph.params")[..100]);
    desk.assert_fails("info graph.json --params cut.params", 1, &["cut.params: the params are truncated: param \"w\""]);
    for text in [&NAMED[..50], "", "nodes"] {
        desk.write("bad.json", text);
        desk.assert_fails("info bad.json", 1, &["bad.json: bad graph JSON", "line"]);
    }
}
