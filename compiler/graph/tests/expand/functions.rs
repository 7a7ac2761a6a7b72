//! Inlining the model's own functions.

use kiln_graph::{Attribute, Function};
use kiln_tensor::DType::F32;

use crate::model::*;

/// A function of one input that applies an operator with `attribute` set to its own `slope`.
fn function(name: &str, op_type: &str, attribute: &str, default: Option<f32>) -> Function {
    let mut body = Sketch::new();
    let x = body.input("x", F32, "");
    body.node_with(op_type, &[x], [(attribute, Attribute::Reference { name: "slope".into(), kind: 1 })]);
    body.0.graph.name = name.into();
    let attributes = [("slope".into(), default.map(Attribute::Float))].into();
    Function { body: body.0.graph, attributes, ..Function::default() }
}

fn caller<const N: usize>(functions: Vec<Function>, attributes: [(&str, Attribute); N]) -> Sketch {
    let mut m = Sketch::new();
    let x = m.input("x", F32, "n");
    m.node_with("Outer", &[x], attributes);
    m.0.functions = functions;
    m
}

#[test]
fn attributes_come_from_the_caller_then_the_function_then_the_operator() {
    let functions =
        |default| vec![function("Outer", "Inner", "slope", None), function("Inner", "LeakyRelu", "alpha", default)];
    let leaky = |slope| format!("[i0 < n] t0 = $0[i0]; select(lt(t0, 0.0), mul(t0, {slope}), t0)");
    let given = caller(functions(Some(0.25)), [("slope", Attribute::Float(0.5))]);
    assert_eq!(output_formula(&given.expanded()), leaky(0.5));
    assert_eq!(output_formula(&caller(functions(Some(0.25)), []).expanded()), leaky(0.25));
    assert_eq!(output_formula(&caller(functions(None), []).expanded()), leaky(0.01));
}

#[test]
fn an_error_names_the_call_and_the_node() {
    let m = caller(vec![function("Outer", "Relu", "alpha", Some(1.0))], []);
    let expected = "node \"outer\" (Outer): node \"relu\" (Relu): the attribute \"alpha\" is not supported";
    assert_eq!(m.error().to_string(), expected);
}

#[test]
fn recursion_is_an_error() {
    let m = caller(vec![function("Outer", "Outer", "slope", None)], []);
    assert!(m.error().to_string().ends_with("(Outer): the function \"Outer\" calls itself"));
}
