//! Symbolic shapes and values.

use kiln_graph::{Attribute, expand};
use kiln_tensor::DType::{F32, I32, I64};
use kiln_tensor::Tensor;

use crate::model::*;

#[test]
fn a_shape_chain_vanishes() {
    let mut m = Sketch::new();
    let x = m.input("x", F32, "b n 384");
    let parts = [m.size_of(x, 0), m.size_of(x, 1), m.ints(&[-1, 32])];
    let shape = m.concat(&parts);
    m.node("Reshape", &[x, shape]);
    let graph = m.expanded();
    assert_eq!(output_formula(&graph), "[i0 < b, i1 < n, i2 < 12, i3 < 32] $0[i0, i1, 32*i2 + i3]");
    assert_eq!((facts(&graph).len(), run_time_symbols(&graph)), (0, 0));
}

#[test]
fn comparisons_of_sizes_are_decided() {
    let mut m = Sketch::new();
    let x = m.input("x", F32, "n 1");
    let parts = [m.size_of(x, 0), m.ints(&[-1])];
    let (shape, minus_one, one) = (m.concat(&parts), m.ints(&[-1]), m.ints(&[1]));
    let is_open = m.node("Equal", &[shape, minus_one]);
    m.node("Where", &[is_open, one, shape]);
    assert_eq!(output_formula(&m.expanded()), "[i0 < 2] guard[-i0 >= 0](index(n), 1)");
}

#[test]
fn sizes_survive_int32() {
    let mut m = Sketch::new();
    let x = m.input("x", F32, "n 4");
    let shape = m.node("Shape", &[x]);
    let narrow = m.node_with("Cast", &[shape], [("to", Attribute::Int(I32.code().into()))]);
    let wide = m.node_with("Cast", &[narrow], [("to", Attribute::Int(I64.code().into()))]);
    m.node("ConstantOfShape", &[wide]);
    let graph = m.expanded();
    assert_eq!(output_type(&graph), "float[n, 4]");
    assert_eq!(facts(&graph), ["n <= 2147483647"]);
}

#[test]
fn a_capped_length_must_equal_the_length() {
    let mut m = Sketch::new();
    let (x, table) = (m.input("x", F32, "n"), m.input("table", F32, "512"));
    let (start, end) = (m.ints(&[0]), m.size_of(x, 0));
    let positions = m.node("Slice", &[table, start, end]);
    m.node("Add", &[positions, x]);
    let graph = m.expanded();
    assert_eq!(output_formula(&graph), "[i0 < n] add($0[i0], $1[i0])");
    assert_eq!(facts(&graph), ["min(n, 512) == n"]);
}

#[test]
fn unrelated_sizes_broadcast_at_run_time() {
    let mut m = Sketch::new();
    let operands = [m.input("x", F32, "n"), m.input("y", F32, "4")];
    m.node("Add", &operands);
    let graph = m.expanded();
    assert_eq!(output_formula(&graph), "[i0 < 4] add($0[i0*min(n - 1, 1)], $1[i0])");
    assert_eq!(facts(&graph), ["n broadcasts to 4"]);
    assert!(graph.facts[0].message.starts_with("node \"add\" (Add): the shape [n] does not broadcast to [4]"));
}

#[test]
fn a_doubled_size_is_never_repeated() {
    let mut m = Sketch::new();
    let (x, y) = (m.input("x", F32, "n"), m.input("y", F32, "m"));
    let doubled = m.concat(&[x, x]);
    m.node("Add", &[doubled, y]);
    let graph = m.expanded();
    assert_eq!(output_type(&graph), "float[2*n]");
    assert_eq!(facts(&graph), ["m broadcasts to 2*n"]);
}

#[test]
fn an_open_slice_keeps_the_size() {
    let mut m = Sketch::new();
    let operands = [m.input("x", F32, "n"), m.ints(&[-1]), m.ints(&[i64::MIN]), m.ints(&[0]), m.ints(&[-1])];
    m.node("Slice", &operands);
    assert_eq!(output_type(&m.expanded()), "float[n]");
}

#[test]
fn copies_of_a_run_time_size_share_a_symbol() {
    let mut m = Sketch::new();
    let (length, three) = (m.input("length", I64, "1"), m.ints(&[3]));
    let shape = m.concat(&[three, length]);
    let operands = [m.node("ConstantOfShape", &[shape]), m.node("ConstantOfShape", &[length])];
    m.node("Add", &operands);
    assert_eq!(output_type(&m.expanded()), "float[3, '?s1']");
}

#[test]
fn constants_are_evaluated_on_demand() {
    let mut m = Sketch::new();
    let operands = [0.5f32, 2.0, 0.25].map(|number| m.constant(Tensor::scalar(number)));
    m.node("Range", &operands);
    let graph = m.expanded();
    assert_eq!((output_type(&graph).as_str(), run_time_symbols(&graph)), ("float[6]", 0));
}

#[test]
fn repeated_squaring_stays_small() {
    let mut m = Sketch::new();
    let (x, one) = (m.input("x", F32, "n"), m.ints(&[1]));
    let mut size = m.size_of(x, 0);
    for _ in 0..100 {
        let next = m.node("Add", &[size, one]);
        size = m.node("Mul", &[next, next]);
    }
    assert_eq!(output_formula(&m.expanded()), "[i0 < 1] t0 = $0[0]; mul(t0, t0)");
}

#[test]
fn a_wide_concat_is_a_shallow_formula() {
    let mut m = Sketch::new();
    let x = m.input("x", F32, "2");
    m.concat(&[x; 4096]);
    let graph = m.expanded();
    let formula = graph[graph.producer(graph.outputs[0].value)].formula().unwrap();
    assert_eq!(formula.body().fold(|_, depths: Vec<usize>| depths.into_iter().max().map_or(0, |d| d + 1)), 12);
}

#[test]
fn inference_goes_around_unknown_operators() {
    let mut m = Sketch::new();
    let x = m.input("x", F32, "n 3");
    let mystery = m.node("Mystery", &[x]);
    let (after, beside) = (m.node("Relu", &[mystery]), m.node("Transpose", &[x]));
    let graph = expand::infer(&m.0).unwrap();
    assert_eq!([after, beside].map(|value| graph[value].ty.to_string()), ["?", "float[3, n]"]);
}
