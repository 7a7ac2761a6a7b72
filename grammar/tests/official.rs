//! The official syntax.

use kiln_formats::to_bytes;
use kiln_grammar::{parse, print, print_in_full};

const EVERY_FORM: &str = r#"
<ir_version: 10, opset_import: ["" : 21, "acme.nn" : 1], model_version: 3, doc_string: "two
lines", metadata_props: ["k" : "a \"b\" \\"]>
# A comment.
"my net" (float[N, ?, "n + 1"] x, float[] unranked, int64 k = {-3}, seq(optional(bool[2])) s,
          map(string, double) m, sparse_tensor(float[4]) sp, opaque(acme.io, Handle) h, untyped)
    => (float[N] "out:0", "float")
<float16[2] half = {15360, 0}, int4[3] nibbles = {143, 7}, string[2] words = {"a", "größe"}, float[N] t,
 float[4] special = {1., -1e-3, # inside
    INF, nan}, complex64 z = {1, 2}, uint64 big = {18446744073709551615}, float[0] none = {}>
{
    [first] t, , größe = acme.nn.Mix:v2 (x, , k,) <a = 1, b: float = 1, c = [1.0, 2], d: ints = [], e = ["x"]>
    = Log <t = int8[2] named = {-1, 1}, p = seq(float[2]), ts = [bool {1}, bool {0}]> ("")
    "out:0" = If (k) <then_branch = "then one" () => (a) { a = Neg (t) }, else_branch = inf_else () => (t) {}>
    "float" = Identity (half)
}
<domain: "acme.nn", overload: "v2", opset_import: ["" : 21]>
Mix <a, b = 2.5> (float[N] p, q, r) => (u, v, w) <int64 n> {
    u = LeakyRelu <alpha: float = @b> (p)
    v, w, n = Other (q, r)
}
"#;

fn reprinted(text: &str) -> String {
    print(&parse(text, None).unwrap())
}

/// An error, above the text that it points at.
fn error(text: &str) -> String {
    let error = parse(text, None).unwrap_err();
    format!("{error}\n  at `{}`", &text[error.span.clone()])
}

#[test]
fn every_form_is_read_and_printed() {
    let printed = reprinted(EVERY_FORM);
    insta::assert_snapshot!(printed);
    assert_eq!(reprinted(&printed), printed);
}

#[test]
fn text_survives_the_binary_format() {
    let binary = to_bytes(&parse(EVERY_FORM, None).unwrap()).unwrap();
    assert_eq!(print(&kiln_formats::from_bytes(binary, None).unwrap()), reprinted(EVERY_FORM));
}

#[test]
fn a_file_from_a_windows_editor_reads_as_a_clean_one() {
    let windows = format!("\u{FEFF}{}", EVERY_FORM.replace('\n', "\r\n").replace("    ", "\t"));
    assert_eq!(reprinted(&windows), reprinted(EVERY_FORM));
    assert_eq!(reprinted(&EVERY_FORM.replace(" = ", "\u{A0}=\u{A0}")), reprinted(EVERY_FORM));
}

#[test]
fn origins_have_lines() {
    let model = parse("g (float x) => (y) {\n  t = Neg (x)\n\n  [last] y = Abs (t)\n}", None).unwrap();
    let origins: Vec<_> = model.graph.nodes().flat_map(|(_, node)| &node.origins).map(ToString::to_string).collect();
    assert_eq!(origins, [r#"node "t" (Neg) on line 2"#, r#"node "last" (Abs) on line 4"#]);
}

#[test]
fn errors_say_where_and_what() {
    let nodes = [
        "y = Relu (x",
        "y = Add (x x)",
        "y Relu (x)",
        "y = (x)",
        "y = Relu (z)",
        "y = Relu (x) // note",
        "y = Op <a = > (x)",
        "y = Op <a = \"open> (x)",
        "y = Op <a = []> (x)",
        "y = Op <a = [1, 2.0]> (x)",
        "y = Op <a: int = [1]> (x)",
        "y = Op <a: integer = 1> (x)",
        "y = Op <a = 1, a = 2> (x)",
        "y = Op <a = 99999999999999999999> (x)",
        "y = Op <a = 1e39> (x)",
        "y = Op <a = float16 {1.5}> (x)",
        "y = Op <a = float[n] {1}> (x)",
        "y = Op <a = float[3] {1, 2}> (x)",
        "y = Op <a = uint8[2] {1, 2.5}> (x)",
    ];
    let models = [
        "",
        "<version: 1> g () => () {}",
        "g (float32[2] x) => () {}",
        "g (float[2 x) => () {}",
        "g (float x) -> (y) {}",
        "g (float é) => (y) {}",
        "g () => (w) <float w = [\"location\": \"w.bin\"]> {}",
        "g () => () {",
    ];
    let texts =
        nodes.map(|node| format!("g (float x) => (y) {{\n  {node}\n}}")).into_iter().chain(models.map(Into::into));
    let report = nodes.iter().chain(&models).zip(texts).map(|(shown, text)| format!("{shown}\n  {}\n", error(&text)));
    insta::assert_snapshot!(report.collect::<String>());
}

#[test]
fn nesting_is_limited() {
    let graphs =
        |depth| format!("{}g () => () {{}}{}", "g () => () { = Op <a = ".repeat(depth), "> () }".repeat(depth));
    let types = |depth| format!("g ({}float{} x) => () {{}}", "seq(".repeat(depth), ")".repeat(depth));
    for nested in [graphs, types] {
        let deepest = to_bytes(&parse(&nested(30), None).unwrap()).unwrap();
        assert!(kiln_formats::from_bytes(deepest, None).is_ok());
        assert!(error(&nested(31)).contains("nested more than 30 deep"));
        assert!(error(&nested(100_000)).contains("nested too deeply"));
    }
}

#[test]
fn large_tensors_are_saved_beside_the_text_or_marked_as_omitted() {
    let model = parse(&format!("g () => (w) <int8[2000] w = {{{}1}}> {{}}", "1, ".repeat(1999)), None).unwrap();
    assert_eq!(to_bytes(&parse(&print_in_full(&model), None).unwrap()).unwrap(), to_bytes(&model).unwrap());

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.onnxtxt");
    kiln_grammar::save(&model, &path).unwrap();
    let text = std::fs::read_to_string(path).unwrap();
    assert!(text.contains(r#"w = ["location": "m.onnxtxt.data", "offset": "0", "length": "2000"]"#), "{text}");
    assert_eq!(to_bytes(&parse(&text, Some(folder.path())).unwrap()).unwrap(), to_bytes(&model).unwrap());

    let shown = parse(&print(&model), None).unwrap();
    assert_eq!(shown.omitted().iter().map(|origin| &*origin.name).collect::<Vec<_>>(), ["w"]);
    assert_eq!(print(&shown), print(&model));
}

#[test]
fn no_damage_to_a_text_causes_a_panic() {
    for (position, c) in EVERY_FORM.char_indices().step_by(3) {
        let damaged = [&EVERY_FORM[..position], &EVERY_FORM[position + c.len_utf8()..]].concat();
        match parse(&damaged, None) {
            Ok(model) => assert!(parse(&print(&model), None).is_ok(), "{damaged}"),
            Err(error) => assert!(damaged.get(error.span).is_some()),
        }
    }
}
