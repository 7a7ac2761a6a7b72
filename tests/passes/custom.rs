//! Operators that users define.

use kiln::graph::expand::{self, OpError};
use kiln::graph::{Expr, Model};
use kiln::passes::Pipeline;
use kiln::tensor::Tensor;
use kiln::testing::{interpret, snapshot_model};
use kiln::{Values, grammar};
use kiln_tests::models::HEADER;

const SCALE: &str = r#"
    <domain: "acme.nn", opset_import: ["" : 21]>
    Scale <by: float = 2.0> (x) => (y) { k = Constant <value_float: float = @by> ()  y = Mul (x, k) }"#;

/// A model in which `acme.nn.Total` sums the rows of a matrix, and multiplies the sums by `by`.
fn model(nodes: &str) -> Model {
    let mut model = kiln::parse(&format!("{HEADER}m (float[n, 2] x) => (y) {{ {nodes} }}")).unwrap();
    model.define("acme.nn.Total", |b, call, attributes| {
        let (x, by) = (call.input(0)?, attributes.optional("by")?.unwrap_or(1.0f32));
        let [rows, columns] = &x.shape()[..] else { return Err(OpError::Invalid("it takes a matrix".into())) };
        let total = |row| Expr::sum(std::slice::from_ref(columns), |k| x.at(&[row, k[0].clone()]));
        Ok(b.compute([rows.clone()], |i| total(i[0].clone()) * by)?.into())
    });
    grammar::parse_functions(SCALE).unwrap().into_iter().for_each(|function| model.define_function(function));
    model
}

fn output(model: &Model) -> Vec<f64> {
    let inputs = Values::from([("x".into(), Tensor::new(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0]).into())]);
    interpret(model, &inputs).unwrap()["y"].as_tensor().unwrap().to_f64s().unwrap()
}

#[test]
fn an_expansion_gives_values_and_shapes_and_fuses() {
    let model = model("a = Neg (x)  t = acme.nn.Total <by = 0.5> (a)  y = acme.nn.Scale <by = 10.0> (t)");
    assert_eq!(output(&model), [-15.0, -35.0]);
    let typed = expand::infer(&model).unwrap();
    assert_eq!(typed[typed.outputs[0].value].ty.to_string(), "float[n]");
    assert_eq!(snapshot_model(&model, Pipeline::standard()).matches("kiln.Kernel").count(), 1);
}

#[test]
fn what_an_expansion_does_not_ask_for_is_an_error() {
    let error = |nodes| expand::expand(&model(nodes)).unwrap_err().to_string();
    assert!(error("y = acme.nn.Total <axis = 0> (x)").ends_with("the attribute \"axis\" is not supported"));
    assert!(error("y = acme.nn.Total <by = [1, 2]> (x)").ends_with("\"by\" must be a float, not [1, 2]"));
    assert!(error("y = acme.nn.Total (x, x)").ends_with("it takes at most 1 inputs, not 2"));
    assert!(error("t = acme.nn.Total (x)  y = acme.nn.Total (t)").ends_with("(Total) on line 1: it takes a matrix"));
    assert!(error("y = acme.Total (x)").starts_with("unsupported operator: acme.Total"));
}

#[test]
fn a_function_is_saved_with_the_model() {
    let mut model = model("y = acme.nn.Scale (x)");
    model.ir_version = 7;
    let saved = kiln::formats::from_bytes(kiln::formats::to_bytes(&model).unwrap(), None).unwrap();
    assert_eq!((saved.ir_version, saved.opsets["acme.nn"]), (8, 1));
    assert_eq!(output(&saved), [2.0, 4.0, 6.0, 8.0]);
}

#[test]
fn a_later_function_replaces_an_earlier_one() {
    let mut model = model("y = acme.nn.Scale (x)");
    model.define_function(grammar::parse_functions(&SCALE.replace("2.0", "3.0")).unwrap().remove(0));
    assert_eq!((model.functions.len(), output(&model)), (1, vec![3.0, 6.0, 9.0, 12.0]));
}
