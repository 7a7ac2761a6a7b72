//! The onnx-std dialect.

use kiln_formats::to_bytes;
use kiln_grammar::{onnx_std, parse, print};
use kiln_graph::{Model, Op};
use kiln_tensor::Tensor;

const HEADER: &str = "<\n  ir_version: 10,\n  opset_import: [\"\" : 21, \"acme\" : 1]\n>\n";

const WITHOUT_DATA: &str = r#"main (float64[N, "a b"] in:0, bool[] c) => (float64[N, 2] /fc/out) {
  // initializers
  // float64[4, 2] fc.w = <inline data omitted>
  // float[9000, 9000] huge = <external data omitted>
  k = Constant <value = <tensor int64[[]]>>()
  %v0, t = acme.Mix <a = []:floats, b = [0.5, 2.0], c = "a\n\u{7f}", d = <3 bytes>, e = <type>>(in:0, , unlisted, )
  /fc/out = acme.Switch(c)
  cases[0] = graph
   () => (float64[N, 2] p) {
    p = MatMul(t, fc.w)
  }
  cases[1] = graph
   () => (float64[N, 2] t) {
  }
}
"#;

fn omitted(model: &Model) -> Vec<&str> {
    model.omitted().into_iter().map(|origin| &*origin.name).collect()
}

#[test]
fn a_body_is_recognised_and_printed_as_it_was_read() {
    let text = format!("{HEADER}{WITHOUT_DATA}");
    let model = parse(&text, None).unwrap();
    let printed = onnx_std::print(&model).unwrap();
    assert_eq!(printed.split("__onnx_extensions_begin__").next(), Some(&*text));
    assert_eq!(omitted(&parse(&printed, None).unwrap()), omitted(&model));
    insta::assert_snapshot!(print(&model));
    let windows = format!("\u{FEFF}{}", text.replace('\n', "\r\n").replace("  ", "\t"));
    assert_eq!(print(&parse(&windows, None).unwrap()), print(&model));
}

#[test]
fn omitted_data_is_named_and_is_never_a_constant() {
    let model = parse(&format!("{HEADER}{WITHOUT_DATA}"), None).unwrap();
    for model in [&model, &kiln_formats::from_bytes(to_bytes(&model).unwrap(), None).unwrap()] {
        assert_eq!(omitted(model), ["fc.w", "huge", "k", "unlisted", "t"]);
        assert!(!model.graph.nodes().any(|(_, node)| matches!(node.op, Op::Constant(_))));
    }
}

#[test]
fn the_extension_block_fills_placeholders_by_position() {
    let text = format!(
        "{HEADER}g () => (float[2] a) {{
           // float[2] a = <inline data omitted>
           // float[2] b = <inline data omitted>
         }}
         __onnx_extensions_begin__
         graph {{ initializer {{ float_data: 1 float_data: 2.5 }} }}  # b has no patch
         __onnx_extensions_end__"
    );
    let model = parse(&text, None).unwrap();
    assert_eq!(model.graph.constant(model.graph.outputs[0].value), Some(&Tensor::vector(&[1.0f32, 2.5])));
    assert_eq!(omitted(&model), ["b"]);
}

#[test]
fn the_extension_block_carries_all_that_the_body_cannot() {
    let official = r#"<ir_version: 10, opset_import: ["" : 21, "acme" : 1], producer_name: "p">
        g (float[] any, seq(int8[2]) "a, b", untyped, double d = {0.1}) => (y) <int4[2] w = {143}, bool[2] t> {
            [n] t = acme.F:v2 <z = 0, p = map(int64, float), ts = [string {"s"}], a = float[0] {}> (any, "a, b", w)
            y = If (t) <then_branch = a () => (k) { k = Constant <value = int8 {0}> () }, else_branch = b () => (d) {}>
        }
        <domain: "acme", overload: "v2"> F <z> (p, q, r) => (s) { s = G <a: int = @z, b = 0> (p) }"#;
    let model = parse(official, None).unwrap();
    let text = onnx_std::print_in_full(&model).unwrap();
    assert_eq!(to_bytes(&parse(&text, None).unwrap()).unwrap(), to_bytes(&model).unwrap());
}

#[test]
fn a_text_that_is_valid_in_both_dialects_is_official_unless_asked_otherwise() {
    let text = format!("{HEADER}g (float[] x) => (float[] x) {{\n}}");
    let input = |model: Model| model.graph[model.graph.inputs().next().unwrap()].ty.to_string();
    assert_eq!(input(parse(&text, None).unwrap()), "float[..]");
    assert_eq!(input(onnx_std::parse(&text, None).unwrap()), "float[]");
}

#[test]
fn errors_say_where_and_what() {
    let extension = |block: &str| format!("}}\n__onnx_extensions_begin__\n{block}\n__onnx_extensions_end__");
    let rests = [
        "y = Relu(x\n}".into(),
        "// a note\n}".into(),
        "// double[2] w = <inline data omitted>\n}".into(),
        "// float[9000, 9000] w = <inline data omitted>\n}".into(),
        "y = Op <a = <2000000 tensors>>()\n}".into(),
        "y = Op <a = [1]:ints>()\n}".into(),
        "y = Op <a = \"\\q\">()\n}".into(),
        "y = Op()\na[70000] = graph\n() => () {\n}\n}".into(),
        "a = graph\n}".into(),
        "y = Op()".into(),
        "}\n__onnx_extensions_begin__".into(),
        extension("graph { nodes: [] }"),
        extension(&"graph { ".repeat(200)),
    ];
    let report = rests.map(|rest| {
        let text = format!("{HEADER}g () => () {{\n{rest}");
        let error = onnx_std::parse(&text, None).unwrap_err();
        format!("{error}\n  at `{}`\n", &text[error.span.clone()])
    });
    insta::assert_snapshot!(report.concat());
}

#[test]
fn no_damage_to_a_text_causes_a_panic() {
    let text = onnx_std::print(&parse(&format!("{HEADER}{WITHOUT_DATA}"), None).unwrap()).unwrap();
    for position in (0..text.len()).step_by(3) {
        let damaged = [&text[..position], &text[position + 1..]].concat();
        match parse(&damaged, None) {
            Ok(model) => assert!(parse(&onnx_std::print(&model).unwrap(), None).is_ok(), "{damaged}"),
            Err(error) => assert!(damaged.get(error.span).is_some()),
        }
    }
}
