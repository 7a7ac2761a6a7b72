//! Patterns, and the patches that replace what they find.

use kiln::graph::formula::MapOp;
use kiln::graph::{Graph, ops};
use kiln::passes::pattern::{Pattern, any, constant, number, op, op_with};
use kiln::passes::{GraphPass, Pipeline, dce};
use kiln::testing::snapshot;
use kiln_tests::models::HEADER;

/// What the names stand for, if the pattern fits `y`.
fn find<const N: usize>(pattern: &Pattern, nodes: &str, names: [&str; N]) -> Option<[String; N]> {
    let locals = "<float two = {2}, float[1] twos = {2}>";
    let text = format!("{HEADER}m (float[2, 2] a, float[2, 2] b, float given = {{2}}) => (y) {locals} {{ {nodes} }}");
    let graph = kiln::parse(&text).unwrap().graph;
    let found = pattern.find(&graph, graph.outputs[0].value)?;
    Some(names.map(|name| found.get(name).map(|value| graph[value].name.to_string()).unwrap_or_default()))
}

fn fits(pattern: &Pattern, nodes: &str) -> bool {
    find(pattern, nodes, []).is_some()
}

#[test]
fn a_name_stands_for_one_value() {
    let swish = any("x") * op("Sigmoid", [any("x")]);
    assert_eq!(find(&swish, "s = Sigmoid (a)  y = Mul (a, s)", ["x"]).unwrap(), ["a"]);
    assert!(!fits(&swish, "s = Sigmoid (a)  y = Mul (b, s)"));
}

#[test]
fn only_commutative_operands_swap() {
    assert!(fits(&(any("x") + number(2.0)), "y = Add (two, a)"));
    assert!(!fits(&(any("x") - number(2.0)), "y = Sub (two, a)"));
}

#[test]
fn a_later_operand_can_undo_an_earlier_choice() {
    let pattern = (any("p") + any("q")) / any("p");
    assert_eq!(find(&pattern, "s = Add (a, b)  y = Div (s, b)", ["p", "q"]).unwrap(), ["b", "a"]);
}

#[test]
fn a_number_is_a_scalar_that_no_caller_can_change() {
    let square = op("Pow", [any("x"), number(2.0)]);
    assert!(fits(&square, "k = Constant <value_int = 2> ()  y = Pow (a, k)"));
    assert!(!fits(&square, "k = Constant <value_int = 3> ()  y = Pow (a, k)"));
    assert!(!fits(&square, "y = Pow (a, given)"));
    assert!(!fits(&square, "y = Pow (a, twos)"));
    assert!(fits(&op("Pow", [any("x"), constant()]), "y = Pow (a, twos)"));
}

#[test]
fn nothing_about_a_node_is_ignored_unasked() {
    let plain = op("Gemm", [any("x"), any("w")]);
    assert!(fits(&plain, "y = Gemm (a, b)"));
    assert!(!fits(&plain, "y = Gemm <alpha = 2.0> (a, b)"));
    assert!(!fits(&plain, "y = Gemm (a, b, two)"));
    assert!(!fits(&plain, "y = acme.Gemm (a, b)"));
    assert!(!fits(&op("Dropout", [any("x")]), "kept, y = Dropout (a)"));
}

#[test]
fn attributes_are_tested_with_their_defaults() {
    let unscaled = op_with("Gemm", [any("x"), any("w"), any("bias").optional()], |gemm: &ops::Gemm| gemm.alpha == 1.0);
    assert_eq!(find(&unscaled, "y = Gemm <transB = 1> (a, b)", ["bias"]).unwrap(), [""]);
    assert_eq!(find(&unscaled, "y = Gemm <alpha = 1.0> (a, b, two)", ["bias"]).unwrap(), ["two"]);
    assert!(!fits(&unscaled, "y = Gemm <alpha = 2.0> (a, b)"));
}

#[test]
fn an_unshared_value_has_no_other_reader() {
    let pattern = op("Relu", [op("Neg", [any("x")]).unshared()]);
    assert!(fits(&pattern, "n = Neg (a)  y = Relu (n)"));
    assert!(!fits(&pattern, "n = Neg (a)  y = Relu (n)  z = Abs (n)"));
}

fn rewritten(rewrite: fn(&Graph) -> Graph, before: Pipeline, graph: &str) -> String {
    let passes = before.then(GraphPass { name: "test", description: "", rewrite });
    snapshot(&format!("{HEADER}{graph}"), passes).lines().skip(1).collect::<Vec<_>>().join("\n")
}

#[test]
fn a_patch_may_give_an_old_value_or_new_nodes_or_nothing() {
    let rewrite = |graph: &Graph| {
        let twice = op("Neg", [op("Neg", [any("x")])]).rewrite(graph, |found, _| Some(found["x"]));
        dce(&(any("p") - any("q")).rewrite(&twice, |found, patch| {
            let negated = patch.op("Neg", [found["q"]]);
            (found["p"] != found["q"]).then(|| patch.op("Add", [found["p"], negated]))
        }))
    };
    let graph = "m (float[2] x, float[2] z) => (y, zero) {
        a = Neg (x)  b = Neg (a)  c = Neg (b)  d = Neg (c)  [minus] y = Sub (z, d)  zero = Sub (x, x)
    }";
    insta::assert_snapshot!(rewritten(rewrite, Pipeline::default(), graph), @r"
    m (float[2] x, float[2] z) => (y, zero) {
      y_neg = Neg (x)
      [minus] y = Add (z, y_neg)
      zero = Sub (x, x)
    }
    ");
}

#[test]
fn a_patch_may_add_formulas() {
    let rewrite = |graph: &Graph| {
        graph.patched(|id, patch| {
            let formula = graph[id].formula()?;
            let argument = formula.body().as_map(MapOp::Sigmoid)?[0].clone();
            let powers = patch.compute(formula.map_body(|_| (-argument).exp()));
            Some(patch.compute(formula.map_body(|body| body.like(1) / (powers.at(&formula.index()) + 1))).value())
        })
    };
    insta::assert_snapshot!(rewritten(rewrite, Pipeline::unoptimised(), "m (float[n] x) => (y) { y = Sigmoid (x) }"), @r#"
    m (float[n] x) => (float[n] y) {
      float[n] y_kernel = kiln.Kernel <formula = "[i0 < n] exp(neg($0[i0]))"> (x)
      float[n] y = kiln.Kernel <formula = "[i0 < n] div(1.0, add($0[i0], 1.0))"> (y_kernel)
    }
    "#);
}
