//! Core-level graphs as text, and the verifier's view of them.

use kiln_grammar::{parse, parse_dim, parse_formula, parse_loops, print};
use kiln_graph::{Routine, verify};
use kiln_loops::Scalar;
use kiln_tensor::{DType, Dim, TensorType};

const EVERY_OPERATOR: &str = r#"net (float[n, 8] x, int64 k, bool c, float['?0'] z) => (float[n, 8] y, chosen, stacked) {
  = kiln.Bundle <name = "z", optional = 1> ()
  = kiln.Fact <holds = "n <= 512", message = "node \"a\" needs it"> ()
  float[n, 8] y = kiln.Kernel (x) <rows = 1, stages = [
    "[i0 < n] greatest[i1 < 8]($0[i0, i1])",  # $1
    "[i0 < n, i1 < 8] t0 = sub($0[i0, i1], $1[i0]); mul(t0, exp(t0))"
  ]>
  = kiln.Size <symbol = "~s"> (k)
  [flat] int64[8*n + max(~s, 0)] f = kiln.Kernel <formula = "[i0 < 8*n + max(~s, 0)] index(i0)"> ()
  float[n, 8] r = kiln.Routine (y) <dims = ["8*n"], scratch = "64", work = "n", loops = "
    kernel @copy(%0: ptr, %1: ptr, %2: i64, %3: ptr, %4: i64, %5: i64) {
      %6: bool = const false
      yield %6
    }
  ">
  float[m, 8] chosen = kiln.If (c) <sizes = ["m"], then_branch = a () => (float[n, 8] r) {
  }, else_branch = b () => (float[1, 8] e) {
    = kiln.Fact <holds = "1 <= n", message = ""> ()
    float[1, 8] e = kiln.Kernel <formula = "[i0 < 1, i1 < 8] $0[0, i1]"> (y)
  }>
  int64[n] stacked = kiln.Loop () <trips = "n", iteration = "step", body = body () => (int64 item) {
    int64 item = kiln.Kernel <formula = "[] index(step)"> ()
  }>
}
"#;

#[test]
fn every_core_operator_prints_as_it_was_read() {
    let model = parse(EVERY_OPERATOR, None).unwrap();
    verify(&model.graph).unwrap();
    let typed = EVERY_OPERATOR.replacen("chosen, stacked", "float[m, 8] chosen, int64[n] stacked", 1);
    assert_eq!(print(&model), typed);
    assert!(kiln_formats::to_bytes(&model).unwrap_err().to_string().contains("has no ONNX form"));
}

#[test]
fn an_unknown_size_differs_from_every_spelled_out_one() {
    let model = parse("g (float['?0', ?] x) => () {}", None).unwrap();
    let shape = &model.graph[model.graph.inputs().next().unwrap()].ty.as_tensor().unwrap().shape;
    assert_ne!(shape[0], shape[1]);
}

#[test]
fn dims_read_back() {
    let texts =
        ["-9223372036854775808", "-a*b + 2*c - 1", "~d + 'i0' + 'it''s'", "broadcast(n, min(n, 512))", "div(n + 1, 2)"];
    for text in texts {
        assert_eq!(parse_dim(text).unwrap().to_string(), text);
    }
    assert_eq!(parse_dim("div(4*n, 2) - n").unwrap(), Dim::symbol("n"));
}

#[test]
fn formulas_read_back() {
    let slots =
        [TensorType::new(DType::F32, [Dim::symbol("n"), 4.into()]), TensorType::new(DType::I64, [Dim::from(3)])];
    let texts = [
        "[i0 < n] t0 = $0[i0, i1]; sum[i1 < 4](mul(t0, t0))",
        "[i0 < 3, i1 < 4] lookup[i2 < n]($1[i0], $0[i2, i1])",
        "[i0 < n, i1 < 6] guard[i1 - 1 >= 0, -i1 + 4 >= 0]($0[i0, i1 - 1], -inf)",
        "[] select(lt(1e-7, NaN), cast<int32>(0.1:double), -3:int32)",
        "[i0 < 3] add(saturate<float8e5m2>(index(div(i0, 2))), 0.5:float8e5m2)",
    ];
    for text in texts {
        assert_eq!(parse_formula(text, &slots).unwrap().to_string(), text);
    }
}

#[test]
fn loops_read_back() {
    let text = r#"exported @"a \"b\""(%0: ptr, %1: i64) {
  %2: i64 = const -1
  %3: f32x4 = const 1e-7
  %4: f32 = const 0x7fc00000
  %5: f32x4 = for %2, %1, %2, %3 (%6: i64, %7: f32x4) {
    %8: f32x4 = shuffle [0, 5, 2, 7] %7, %3
    prefetch.1 %0
    yield %8
  }
  %9: bool = lt %1, %2
  if %9 {
    return
  } else {
    pause
    %10: ptr = alloca 64
    %11: i64 = atomic.add %10, %1
  }
  %12: f32 = reduce.max %5
  call @lib.f %12
}"#;
    assert_eq!(parse_loops(text).unwrap().to_string(), text);
    let routine = Routine::new("exp", 2, Vec::new(), |_, pointers, _, _| {
        let x = pointers[0].load(Scalar::F32);
        pointers[1].store(kiln_loops::math::exp(x));
        x.lt(x)
    });
    assert_eq!(parse_loops(&routine.function.to_string()).unwrap(), routine.function);
}

fn graph(nodes: &str) -> String {
    format!("g (float[n, 4] x, int64 k, bool c) => () {{\n  {nodes}\n}}")
}

fn kernel(formula: &str) -> String {
    format!("y = kiln.Kernel <formula = \"{formula}\"> (x)")
}

#[test]
fn errors_point_inside_strings() {
    let formulas = [
        "[i0 < n] add($0[i0, 0] 1.0)",
        "[i0 < n] $0[i0, i1]",
        "[i1 < n] 0",
        "[i0 < n] sum[i0 < n](1)",
        "[] $1[]",
        "[] add(1)",
        "[] add(1, 1.0)",
        "[] frob(1)",
        "[] t0",
        "[i0 < i0] 0",
    ];
    let nodes = ["y = kiln.Frob ()", "y = kiln.Size <symbol = \"s\"> (k)", "= kiln.Size <symbol = \"s\", x = 1> (k)"];
    let report = formulas.map(kernel).into_iter().chain(nodes.map(Into::into)).map(|node| {
        let error = parse(&graph(&node), None).unwrap_err();
        format!("{node}\n  {error}\n  at `{}`\n", &graph(&node)[error.span.clone()])
    });
    insta::assert_snapshot!(report.collect::<String>());
}

#[test]
fn expressions_are_limited_in_height_and_size() {
    let error = |formula: String| parse_formula(&formula, &[]).unwrap_err().message;
    let nested = |depth| format!("[] {}1{}", "neg(".repeat(depth), ")".repeat(depth));
    assert_eq!(parse_formula(&nested(255), &[]).unwrap().to_string(), nested(255));
    assert_eq!(error(nested(256)), "this is nested more than 256 deep");
    assert_eq!(error(nested(100_000)), "this is nested too deeply");
    assert_eq!(error(format!("[] t = 1; {}t", "t = neg(t); ".repeat(1000))), "this is nested more than 256 deep");
    let product: String = (0..40).map(|n| format!("div(a{n} + b{n}, 1)*")).collect();
    assert_eq!(error(format!("[] index({product}1)")), "this expands to more than 4096 terms");
    assert_eq!(error(format!("[] index({}n)", "n*".repeat(64))), "this product has more than 64 factors");
    let doubling = (0..30).fold("n".into(), |inner: String, level| format!("max(a, broadcast(b{level} + c)*{inner})"));
    let ranges = String::from_iter((0..50).map(|outer| format!("sum[i{} < i{outer} + min(i{outer}, m)](", outer + 1)));
    for text in [format!("[] index({doubling})"), format!("[i0 < n] {ranges}1{}", ")".repeat(50))] {
        assert_eq!(error(text), "this expands to more than 4096 factors");
    }
}

#[test]
fn the_verifier_names_the_node_and_the_rule() {
    let stages =
        |first: &str, second: &str| format!("y = kiln.Kernel <rows = 1, stages = [\"{first}\", \"{second}\"]> (x)");
    let branch =
        |nodes: &str| format!("= kiln.If (c) <then_branch = a () => () {{ {nodes} }}, else_branch = b () => () {{}}>");
    let size = "= kiln.Size <symbol = \"m\"> (k)";
    let nodes = [
        kernel("[i0 < m] 0"),
        format!("{} {size}", kernel("[i0 < m] 0")),
        format!("{} {}", branch(size), kernel("[i0 < m] 0")),
        branch(&kernel("[i0 < m] 0")),
        "= kiln.Fact <holds = \"m == n\"> ()".into(),
        "= kiln.Size <symbol = \"m\"> (x)".into(),
        branch("").replace("(c)", "(k)"),
        format!("y {}", branch("")),
        stages("[i0 < 4] $0[0, i0]", "[i0 < n] $1[0]"),
        stages("[i0 < n] $0[i0, 0]", "[i0 < n] $1[n - i0 - 1]"),
    ];
    let texts = nodes
        .iter()
        .map(|nodes| graph(nodes))
        .chain(["g (float[2] x = {1, 2}, int8 y = {1}) => (x, x) { = kiln.Size <symbol = \"m\"> (\"\") }".into()]);
    let report = texts.map(|text| format!("{}\n", verify(&parse(&text, None).unwrap().graph).unwrap_err()));
    insta::assert_snapshot!(report.collect::<String>());
    verify(&parse(&graph(&format!("{size} {}", branch(&kernel("[i0 < m] 0")))), None).unwrap().graph).unwrap();
}

#[test]
fn the_verifier_sees_types_and_names_that_a_pass_changed() {
    let text = "g (float[2] x = {1, 2}) => (x, y) <float w = {1}> { y = kiln.Kernel <formula = \"[] $0[]\"> (w) }";
    let graph = parse(text, None).unwrap().graph;
    let errors = graph.nodes().flat_map(|(id, _)| graph.results(id)).map(|value| {
        let mut broken = graph.clone();
        broken.info_mut(value).ty = TensorType::new(DType::I8, []).into();
        verify(&broken).unwrap_err().to_string()
    });
    let expected = [
        r#"node "x" (Input): its initializer should be int8[], but is float[2]"#,
        r#"node "w" (Constant): its type should be float[], but is int8[]"#,
        r#"node "y" (Kernel) on line 1: its result should be float[], but is int8[]"#,
    ];
    assert_eq!(errors.collect::<Vec<_>>(), expected);
    let mut renamed = graph.clone();
    renamed.outputs[1].info.name = "x".into();
    assert_eq!(verify(&renamed).unwrap_err().to_string(), r#"output "x": another value is an output of that name"#);
}
