//! The printer of values.

use indexmap::IndexMap;
use kiln_tensor::{DType, Datum, Dim, Shape, Tensor, repr};

#[test]
fn containers_nest_in_their_own_order() {
    let value = IndexMap::from([("z", vec![Some([1.0f32, 1e-7]), None]), ("a \"b\"\n", Vec::new())]);
    assert_eq!(repr(value).to_string(), r#"{"z": [[1.0, 1e-7], none], "a \"b\"\n": []}"#);
    assert_eq!(repr(IndexMap::<i64, bool>::new()).to_string(), "{}");
}

#[test]
fn a_style_reaches_every_depth_but_leaves_shapes_whole() {
    let shape = Shape::from([Dim::symbol("n") * 2, 3.into(), 224.into()]);
    assert_eq!(repr([&shape, &shape]).abridged(1).to_string(), "[[2*n, 3, 224], … 1 more]");
    assert_eq!(repr([1, 2]).abridged(0).to_string(), "[… 2 more]");
    assert_eq!(repr([["a"]]).quoting(|text, f| write!(f, "'{text}'")).to_string(), "[['a']]");
}

#[test]
fn tensors_show_their_elements_exactly() {
    let text = |tensor: Tensor| repr(tensor).abridged(2).to_string();
    assert_eq!(text(Tensor::new(&[3, 1], &[0.1f32, f32::NAN, 3.0])), "float[3, 1] = [0.1, NaN, … 1 more]");
    assert_eq!(text(Tensor::scalar(0.123456789012f64)), "double[] = [0.123456789012]");
    assert_eq!(text(Tensor::scalar(u64::MAX)), "uint64[] = [18446744073709551615]");
    assert_eq!(text(Tensor::from_strings(vec![1], &["é"]).unwrap()), "string[1] = [\"é\"]");
    assert_eq!(text(Tensor::from_bytes(DType::Complex64, vec![1], vec![0; 8]).unwrap()), "complex64[1]");
    let sequence = Datum::Sequence(vec![Tensor::vector(&[-1i8]).into(), Datum::Optional(None)]);
    assert_eq!(repr(sequence).to_string(), "[int8[1] = [-1], none]");
}
