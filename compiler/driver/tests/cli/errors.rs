//! Each fault in the input gets a message that names the place and the cause, and the status 1.

use kiln::tensor::Tensor;

use crate::{Desk, LAYER, rows};

#[test]
fn a_missing_file() {
    let desk = Desk::with(LAYER);
    for command in ["compile -o lib.so", "run", "bench", "opt", "dot", "info", "verify"] {
        desk.assert_fails(&format!("{command} absent.onnx"), 1, &["absent.onnx", "No such file"]);
    }
    desk.assert_fails("run absent.so", 1, &["absent.so", "No such file"]);
    desk.assert_fails("run model.onnxtxt --inputs absent.npz", 1, &["absent.npz", "No such file"]);
    desk.assert_fails("compile model.onnxtxt -o absent/lib.so", 1, &["absent/lib.so", "No such file"]);
}

#[test]
fn a_damaged_file() {
    let desk = Desk::with(LAYER);
    desk.kiln("opt model.onnxtxt --passes none -o whole.onnx");
    desk.write("half.onnx", &desk.read("whole.onnx")[..60]);
    desk.write("empty.onnx", "");
    desk.write("text.so", "not a library");
    desk.assert_fails("info half.onnx", 1, &["half.onnx", "truncated"]);
    desk.assert_fails("info empty.onnx", 1, &["empty.onnx", "empty"]);
    desk.assert_fails("info text.so", 1, &["text.so", "not a library"]);
}

#[test]
fn a_syntax_error() {
    let desk = Desk::with("m (float[2] x) => (y) {\n   y = Relu (x,, ]\n}");
    desk.assert_fails("compile model.onnxtxt -o lib.so", 1, &["model.onnxtxt:3:", "y = Relu (x,, ]", "expected"]);
}

#[test]
fn unsupported_operators_all_at_once() {
    let desk = Desk::with("m (float[2] x) => (y) {\n   t = custom.Blend (x)\n   y = Frobnicate (t)\n}");
    let expected = ["model.onnxtxt:3:", "custom.Blend at node \"t\"", "Frobnicate at node \"y\"", "line 4"];
    desk.assert_fails("compile model.onnxtxt -o lib.so", 1, &expected);
}

#[test]
fn a_node_whose_shapes_disagree() {
    let desk = Desk::with("m (float[2, 3] a, float[4, 5] b) => (y) {\n   y = MatMul (a, b)\n}");
    desk.assert_fails("compile model.onnxtxt -o lib.so", 1, &["model.onnxtxt:3:", "node \"y\" (MatMul)"]);
}

#[test]
fn a_wrong_input_shape() {
    let desk = Desk::with(LAYER);
    desk.set_inputs([("x", Tensor::new(&[1, 3], &[1.0f32, 2.0, 3.0]))]);
    desk.assert_fails("run model.onnxtxt --inputs in.npz", 1, &["model.onnxtxt", "\"x\"", "[n, 2], not [1, 3]"]);
    desk.assert_fails("compile model.onnxtxt -o lib.so --shape x=1x3", 1, &["\"x\"", "[n, 2], not [1, 3]"]);
    desk.kiln("compile model.onnxtxt -o liblayer.so");
    for command in ["run", "bench"] {
        desk.assert_fails(&format!("{command} liblayer.so --inputs in.npz"), 1, &["liblayer.so", "\"x\"", "3"]);
    }
}

#[test]
fn a_wrong_name() {
    let desk = Desk::with(LAYER);
    desk.set_inputs([("z", rows(&[1.0, 2.0]))]);
    desk.assert_fails("run model.onnxtxt --inputs in.npz", 1, &["no input \"z\"", "[\"x\"]"]);
    desk.assert_fails("run model.onnxtxt", 1, &["\"x\" is missing"]);
    desk.assert_fails("info model.onnxtxt --dim batch=1", 1, &["\"batch\"", "[\"n\"]"]);
    desk.assert_fails("opt model.onnxtxt --passes flod", 1, &["\"flod\"", "fold"]);
    desk.assert_fails("dot model.onnxtxt --around nowhere", 1, &["\"nowhere\""]);
    desk.assert_fails("compile model.onnxtxt -o layer.dll", 1, &["layer.dll", ".so"]);
}

#[test]
fn options_that_contradict() {
    let desk = Desk::with(LAYER);
    desk.assert_fails("info model.onnxtxt --dim n=1 --shape x=2x2", 1, &["\"n\"", "fixed to 1"]);
    desk.assert_fails("compile model.onnxtxt -o lib.so --backend interp", 1, &["no native code"]);
}

#[test]
fn core_operators_keep_their_shapes() {
    let desk = Desk::with(LAYER);
    desk.write("fused.onnxtxt", desk.kiln("opt model.onnxtxt"));
    desk.assert_fails("compile fused.onnxtxt -o lib.so --dim n=3", 1, &["fused.onnxtxt", "\"x\" cannot change"]);
    desk.write("edited.onnxtxt", desk.kiln("opt model.onnxtxt").replace("$0[", "$7["));
    desk.assert_fails("compile edited.onnxtxt -o lib.so", 1, &["edited.onnxtxt", "$7"]);
}

#[test]
fn omitted_weights() {
    let desk = Desk::with(r#"m (float[2] x) => (y) <float[2] bias = ["data" : "omitted"]> { y = Add (x, bias) }"#);
    desk.assert_fails("compile model.onnxtxt -o lib.so", 1, &["leaves out", "\"bias\""]);
}

#[test]
fn wrong_usage_has_the_status_2() {
    let desk = Desk::with(LAYER);
    desk.assert_fails("compile model.onnxtxt", 2, &["--output"]);
    desk.assert_fails("compile model.onnxtxt -o lib.so --shape x=1xtwo", 2, &["\"two\" is not a size"]);
    desk.assert_fails("run model.onnxtxt --threads many", 2, &["--threads"]);
    desk.assert_fails("bake", 2, &["bake"]);
}

#[test]
fn text_in_another_encoding_or_with_old_line_ends() {
    let desk = Desk::with(LAYER);
    let text = String::from_utf8(desk.read("model.onnxtxt")).unwrap();
    desk.write("latin.txt", b"m (float x) => (y) {\n  [\"caf\xE9\"] y = Relu (x)\n}");
    desk.write("old.txt", desk.kiln("opt model.onnxtxt --dialect onnx-std").replace('\n', "\r"));
    desk.assert_fails("info latin.txt", 1, &["line 2, column 8", "not UTF-8"]);
    desk.assert_fails("info old.txt", 1, &["CR alone"]);
    desk.write("official.txt", format!("# a comment\n{text}").replace('\n', "\r"));
    assert_eq!(desk.kiln("info official.txt"), desk.kiln("info model.onnxtxt"));
}
