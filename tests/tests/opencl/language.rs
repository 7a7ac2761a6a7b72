//! Where OpenCL C means something other than the loop IR, or nothing at all.

use itertools::iproduct;
use kiln::Values;
use kiln::tensor::{Element, Tensor};
use kiln::testing::interpret;

use crate::{on_device, on_gpu};

/// Asserts that `nodes`, which make `y` from `a` and `b`, give the interpreter's very bits for every pair of `values`,
/// both in vectors and one element at a time.
#[track_caller]
fn assert_exact<T: Element>(ty: &str, values: &[T], nodes: &str) {
    let (a, b): (Vec<T>, Vec<T>) = iproduct!(values.iter().copied(), values.iter().copied()).unzip();
    let inputs = Values::from([("a".into(), Tensor::vector(&a).into()), ("b".into(), Tensor::vector(&b).into())]);
    let text = format!("m ({ty}[n] a, {ty}[n] b) => (y) {{ {nodes} }}");
    let expected = interpret(&kiln::parse(&format!("{}{text}", kiln_tests::models::HEADER)).unwrap(), &inputs).unwrap();
    for check in [on_device(&text), on_gpu(&text)] {
        let found = check.program().session(1).unwrap().run(&inputs).unwrap();
        let [found, expected] = [&found, &expected].map(|outputs| outputs["y"].as_tensor().unwrap().bytes().clone());
        assert_eq!(found, expected, "for {ty}");
    }
}

#[test]
fn integers_wrap_and_divide_by_anything() {
    let nodes = "q = Div (a, b) r = Mod <fmod = 1> (a, b) p = Mul (a, b) s = Add (a, b) m = Abs (a)
        grew = Less (a, s) mixed = BitwiseXor (q, r) other = BitwiseXor (p, m) y = Where (grew, mixed, other)";
    assert_exact("int8", &[i8::MIN, -7, -1, 0, 1, 3, i8::MAX], nodes);
    assert_exact("int64", &[i64::MIN, -7, -1, 0, 1, 3, i64::MAX], nodes);
}

#[test]
fn casts_saturate_and_extremes_keep_nan() {
    let values = [f32::NAN, f32::INFINITY, -3e9, -2.5, -0.0, 1e-40, 0.5, 300.7];
    assert_exact("float", &values, "m = Max (a, b) r = Round (m) y = Cast <to = 6> (r)");
}
