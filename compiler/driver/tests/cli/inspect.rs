//! `kiln opt`, `kiln dot` and `kiln info`

use crate::{Desk, LAYER, assert_contains};

#[test]
fn opt_keeps_onnx_operators_for_a_binary_file() {
    let desk =
        Desk::with("m (float x) => (y) <float four = {4}> { two = Sqrt (four)  y = Mul (x, two)  dead = Neg (x) }");
    desk.kiln("opt model.onnxtxt -o simpler.onnx");
    let text = desk.kiln("opt simpler.onnx --passes none");
    assert_contains(&text, &["float two = {2.0}", "y = Mul (x, two)"]);
    assert!(!text.contains("Sqrt") && !text.contains("Neg"), "{text}");
}

#[test]
fn opt_lists_times_and_dumps_passes() {
    let desk = Desk::with(LAYER);
    assert_contains(&desk.kiln("opt --list"), &["fold", "fuse", "standard"]);
    let run = desk.execute(env!("CARGO_BIN_EXE_kiln"), "opt model.onnxtxt --passes expand,fuse --time --dump-dir dump");
    assert_contains(&String::from_utf8(run.stderr).unwrap(), &["expand", "fuse", " ms"]);
    assert_eq!(desk.read("dump/02-fuse.onnxtxt"), run.stdout);
    for file in ["dump/00-input.dot", "dump/01-expand.dot"] {
        assert!(desk.read(file).starts_with(b"digraph"));
    }
}

#[test]
fn opt_says_why_a_fusion_was_declined() {
    let desk = Desk::with("m (float[8] x) => (a, y) { a = Exp (x)  y = Neg (a) }");
    let run = desk.execute(env!("CARGO_BIN_EXE_kiln"), "opt model.onnxtxt --explain");
    assert_contains(&String::from_utf8(run.stderr).unwrap(), &[r#"fuse: node "a" (Exp)"#, "it is an output"]);
}

#[test]
fn a_model_without_its_weights_is_inspected_drawn_and_optimised_but_not_compiled() {
    let weights = r#"<float[3] w = ["data": "omitted"], float[3] v = ["data": "omitted"]>"#;
    let desk =
        Desk::with(&format!("m (float[3] x) => (y) {weights} {{ t = Add (w, v)  y = Mul (x, t)  dead = Neg (x) }}"));
    assert_contains(&desk.kiln("info model.onnxtxt"), &["6 in 24 B", r#"["w", "v"]"#]);
    assert_contains(&desk.kiln("dot model.onnxtxt"), &["in1: float[3] = omitted"]);
    let text = desk.kiln("opt model.onnxtxt");
    assert!(text.contains("t = Add (w, v)") && !text.contains("Neg"), "{text}");
    desk.assert_fails("compile model.onnxtxt -o lib.so", 1, &["leaves out the data", "\"w\"", "\"v\""]);
}

#[test]
fn graphviz_shows_any_name_as_it_is() {
    let desk = Desk::with(r#"m (float "a|b{c}<d> &amp; \\N \"q\"") => (y) { y = Relu ("a|b{c}<d> &amp; \\N \"q\"") }"#);
    desk.kiln("dot model.onnxtxt -o model.svg");
    let picture = String::from_utf8(desk.read("model.svg")).unwrap();
    assert_contains(&picture, &[r">a|b{c}&lt;d&gt; &amp;amp; \N &quot;q&quot;</text>"]);
}

#[test]
fn dot_cuts_a_graph_down() {
    let text = Desk::with(LAYER).kiln("dot model.onnxtxt --around y --depth 1");
    assert_contains(&text, &["{Relu", "{Add", "…"]);
    assert!(!text.contains("MatMul"), "{text}");
}

#[test]
fn dot_shows_measured_times() {
    assert_contains(
        &Desk::with(LAYER).kiln("dot model.onnxtxt --passes standard --profile"),
        &[" ms", "0.03 0.750 1.0"],
    );
}

#[test]
fn info_describes_a_model() {
    let text = Desk::with(LAYER).kiln("info model.onnxtxt --dim n=1000");
    assert_contains(&text, &["x: float[1000, 2]", "6 in 24 B", "8.0 kFLOP", "1 Add, 1 MatMul, 1 Relu"]);
}

#[test]
fn info_names_every_unsupported_operator() {
    let text = Desk::with("m (float x) => (y) { t = custom.Blend (x)  y = Frobnicate (t) }").kiln("info model.onnxtxt");
    assert_contains(&text, &["custom.Blend at", "Frobnicate at"]);
}
