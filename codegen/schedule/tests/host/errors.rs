//! Each error code, and what its message names.

use kiln_loops::Op;

use super::*;

const ADD: &str = "g (float[n, 2] x, float[n, 2] y) => (float[n, 2] z) { z = Add(x, y) }";
const FILL: &str = "g (int64[4] shape) => (float[?, ?, ?, ?] y) { y = ConstantOfShape(shape) }";

fn zeros(shape: &[usize]) -> Datum {
    floats(shape, &vec![0.0; shape.iter().product()])
}

#[test]
fn a_wrong_type_or_shape_names_the_input() {
    let mut context = context(ADD);
    let mut check = |y: Datum, status, problem: &str| {
        let message = format!("input \"y\" must be float[n, 2], but {problem}");
        assert_eq!(failure(&mut context, &[zeros(&[3, 2]), y]), (status, message));
    };
    check(Tensor::new(&[1, 2], &[1i64, 2]).into(), Status::Type, "its element type is int64");
    check(zeros(&[6]), Status::Shape, "its rank is 1");
    check(zeros(&[3, 120]), Status::Shape, "axis 1 has size 120, not 2");
    check(zeros(&[0, 2]), Status::Shape, "axis 0 has size 0, not 3 as in input \"x\"");
    assert_eq!(context.run(&[zeros(&[3, 2]), zeros(&[3, 2])]).unwrap(), [zeros(&[3, 2])]);
}

#[test]
fn missing_and_surplus_inputs_are_refused() {
    let mut context = context(ADD);
    assert_eq!(context.run(&[zeros(&[1, 2])]).unwrap_err().to_string(), "input \"y\" is missing");
    assert!(matches!(context.run(&vec![zeros(&[1, 2]); 3]), Err(RuntimeError::InputCount { expected: 2, found: 3 })));
}

#[test]
fn a_failed_fact_names_the_node_and_the_sizes() {
    let mut context = context("g (float[1, k] a, float[m, 1] b) => (float[1, 1] product) { product = MatMul(a, b) }");
    let (status, message) = failure(&mut context, &[zeros(&[1, 3]), zeros(&[4, 1])]);
    assert_eq!(status, Status::Requirement);
    assert!(message.starts_with("node \"product\" (MatMul)") && message.ends_with("3 and 4"), "{message}");
}

#[test]
fn a_fact_about_the_data_is_checked_midway() {
    let (status, message) = failure(&mut context(FILL), &[Tensor::vector(&[1i64, -25, 1, 1]).into()]);
    assert_eq!(status, Status::Requirement);
    assert!(message.ends_with("0 and -25"), "{message}");
}

#[test]
fn an_index_out_of_range_names_the_node() {
    let mut context = context("g (float[2] x, int64 at) => (float y) { picked = Gather(x, at) y = Neg(picked) }");
    let (status, message) = failure(&mut context, &[vector(&[1.0, 2.0]), integer(2)]);
    assert_eq!(status, Status::Index);
    assert!(message.contains("\"picked\" (Gather)"), "{message}");
    assert_eq!(context.run(&[vector(&[1.0, 2.0]), integer(-1)]).unwrap(), [floats(&[], &[-2.0])]);
}

#[test]
fn sizes_that_would_wrap_are_too_large() {
    let mut context = context(FILL);
    for shape in [[1i64 << 16; 4], [1 << 32, 1 << 30, 1, 1], [i64::MAX; 4], [1 << 45, 1, 1, 1]] {
        assert_eq!(failure(&mut context, &[Tensor::vector(&shape).into()]).0, Status::TooLarge, "{shape:?}");
    }
}

#[test]
fn a_failed_allocation_leaves_the_context_usable() {
    let mut context = context(FILL);
    let failed = failure(&mut context, &[Tensor::vector(&[1i64 << 44, 1, 1, 1]).into()]);
    assert_eq!(failed, (Status::Memory, format!("cannot allocate {} bytes", 1i64 << 46)));
    assert_eq!(context.run(&[Tensor::vector(&[2i64, 1, 1, 1]).into()]).unwrap(), [zeros(&[2, 1, 1, 1])]);
}

#[test]
fn a_long_name_is_cut_short_in_a_message() {
    let name = "é".repeat(2000);
    let mut context = context(&format!("g (float[1] \"{name}\") => (float[1] y) {{ y = Neg(\"{name}\") }}"));
    let (status, message) = failure(&mut context, &[zeros(&[2])]);
    assert!(status == Status::Shape && message.starts_with("input \"éé") && message.len() < 1024);
}

#[test]
fn a_cpu_that_lacks_instructions_gets_no_context() {
    let mut program = compile(ADD);
    let insts = program.module.functions.iter_mut().flat_map(|function| &mut function.body.insts);
    insts.filter(|inst| inst.op == Op::CpuSupported).for_each(|inst| inst.op = Op::Const(0));
    assert!(matches!(program.interpret(), Err(RuntimeError::Failed { status: Status::Cpu, .. })));
}
