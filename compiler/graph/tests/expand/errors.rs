//! What is said of models that do not expand.

use kiln_graph::expand::ExpandError;
use kiln_graph::{Attribute, Node, Op, ValueInfo};
use kiln_tensor::DType::{F32, I64};
use kiln_tensor::Tensor;

use crate::model::*;

/// The error of one node on inputs of these shapes.
fn error<const N: usize>(op_type: &str, shapes: &[&str], attributes: [(&str, Attribute); N]) -> String {
    let mut m = Sketch::new();
    let operands: Vec<_> = shapes.iter().map(|shape| m.input("x", F32, shape)).collect();
    m.node_with(op_type, &operands, attributes);
    let message = m.error().to_string();
    let node = format!("node {:?} ({op_type}): ", op_type.to_lowercase());
    message.strip_prefix(&node).unwrap_or_else(|| panic!("{message:?} does not name the node")).into()
}

#[test]
fn attributes_are_checked() {
    assert_eq!(error("Relu", &["2"], [("alpha", Attribute::Float(1.0))]), "the attribute \"alpha\" is not supported");
    assert_eq!(error("Elu", &["2"], [("alpha", Attribute::Int(1))]), "the attribute \"alpha\" must be a float, not 1");
    assert_eq!(error("Concat", &["2"], []), "the attribute \"axis\" is missing");
    assert_eq!(
        error("Gelu", &["2"], [("approximate", Attribute::String("fast".into()))]),
        "the attribute \"approximate\" must be one of \"none\" \"tanh\", not \"fast\""
    );
}

#[test]
fn operands_are_counted() {
    assert_eq!(error("Add", &["2"], []), "input 1 is missing");
    assert_eq!(error("Add", &["2", "2", "2"], []), "it takes at most 2 inputs, not 3");
}

#[test]
fn shapes_are_checked() {
    assert_eq!(error("MatMul", &["2 3", "4 5"], []), "the shapes [2, 3] and [4, 5] do not multiply: 3 is not 4");
    assert_eq!(error("Add", &["2", "3"], []), "the shape [3] does not broadcast to [2]: 3 is not 2");
    assert_eq!(
        error("Softmax", &["2"], [("axis", Attribute::Int(i64::MIN))]),
        format!("there is no axis {} in a tensor of rank 1", i64::MIN)
    );
    assert_eq!(error("Not", &["2"], []), "not is not defined on float");
    assert_eq!(
        error("Add", &["100000000 1", "100000000"], []),
        "a tensor of shape [100000000, 100000000] has more than 2^47 elements"
    );
}

#[test]
fn every_unsupported_operator_is_listed() {
    let mut m = Sketch::new();
    let x = m.input("x", F32, "2");
    ["Foo", "Relu", "Bar", "Foo"].into_iter().fold(x, |x, op_type| m.node(op_type, &[x]));
    let expected = "unsupported operators: Foo at node \"foo\" (Foo) and 1 more; Bar at node \"bar\" (Bar)";
    assert_eq!(m.error().to_string(), expected);
}

#[test]
fn a_run_time_axis_names_its_inputs() {
    let mut m = Sketch::new();
    let (x, axis) = (m.input("x", F32, "2 3"), m.input("axis", I64, "1"));
    let (last, negated) = (m.size_of(x, 1), m.node("Neg", &[axis]));
    let axes = m.node("Add", &[last, negated]);
    m.node("ReduceSum", &[x, axes]);
    let ExpandError::NeedsConstant { inputs, .. } = m.error() else { panic!("{}", m.error()) };
    assert_eq!(inputs, [std::sync::Arc::<str>::from("axis")]);
}

#[test]
fn a_default_is_constant_only_in_old_models() {
    let mut m = Sketch::new();
    let (x, default) = (m.input("x", F32, "2 3"), Tensor::vector(&[1i64]));
    let info = ValueInfo::new("axes", default.ty());
    let axes = m.0.graph.add(Node::new(Op::Input { default: Some(default) }, []), [info])[0];
    m.node("ReduceSum", &[x, axes]);
    assert!(matches!(m.error(), ExpandError::NeedsConstant { .. }));
    m.0.ir_version = 3;
    assert_eq!(output_type(&m.expanded()), "float[2, 1]");
}
