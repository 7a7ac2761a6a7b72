//! The text form, and the verifier's messages, which quote it.

use insta::assert_snapshot;
use kiln_loops::Scalar::{F32, I64, Ptr};
use kiln_loops::{BinaryOp, Builder, Data, Linkage, Module, Val, verify};

fn module(body: impl FnOnce(&Builder) -> Option<Val<'_>>) -> Module {
    Module { functions: vec![Builder::function("f", Linkage::Kernel, body)], data: vec![Data::new("a \"b\"", [0; 64])] }
}

fn complaint(body: impl FnOnce(&Builder) -> Option<Val<'_>>) -> String {
    verify(&module(body)).unwrap_err().to_string()
}

#[test]
fn prints() {
    let module = module(|b| {
        let count = b.param(I64);
        b.when(count.lt(0), || b.ret(Some(b.float(F32, f64::NAN))));
        let sums = b.fold(0, count, 4, &[b.float(F32.x(4), -0.5)], |i, sums| {
            let mask = b.lanes_below(4, count - i);
            vec![sums[0] + b.address("a \"b\"").element(F32, i).load_masked(F32.x(4), Some(mask))]
        });
        Some(sums[0].reduce(BinaryOp::Add))
    });
    verify(&module).unwrap();
    assert_snapshot!(module);
}

#[test]
fn rejects_wrong_types() {
    assert_eq!(
        complaint(|b| Some(b.param(I64) + b.param(F32))),
        "in function `f`: `%2: i64 = add %0, %1`: it cannot be applied to (i64, f32)"
    );
    assert_eq!(
        complaint(|b| Some(b.repeat(&[b.param(I64)], |x| (x[0].lt(x[0]), vec![x[0].cast(F32)]))[0])),
        "in function `f`: `%4: i64 = loop %0`: it cannot be applied to (i64), yielding (bool, f32)"
    );
    assert_eq!(
        complaint(|b| Some(b.call("f", &[], b.param(I64).ty()))),
        "in function `f`: `%1: i64 = call @f`: it cannot be applied to ()"
    );
}

#[test]
fn rejects_a_value_that_escapes_its_block() {
    let message = complaint(|b| {
        let mut escaped = None;
        b.for_range(0, b.param(I64), 1, |i| escaped = Some(i));
        escaped
    });
    assert_eq!(message, "in function `f`: %3 is not in scope");
}

#[test]
fn rejects_bad_names() {
    assert_eq!(
        complaint(|b| Some(b.address("g"))),
        "in function `f`: `%0: ptr = address @g`: the module has nothing of that name"
    );
    let mut twice = module(|b| Some(b.param(Ptr)));
    twice.data.push(Data::new("f", []));
    assert_eq!(verify(&twice).unwrap_err().to_string(), "`f` is defined twice");
}
