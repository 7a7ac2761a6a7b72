//! Where tensors lie.

use super::*;

#[test]
fn a_chain_needs_two_buffers_and_writes_its_output_in_place() {
    let nodes: String = (0..40).map(|step| format!("v{} = Transpose(v{step}) ", step + 1)).collect();
    let program = compile(&format!("g (float[16, 16] v0) => (float[16, 16] v40) {{ {nodes} }}"));
    assert_eq!((program.descriptor.arena_bytes, program.descriptor.kernels.len()), (2 * 1024, 40));
    let square = [floats(&[16, 16], &(0..=255u8).map(f32::from).collect::<Vec<_>>())];
    assert_eq!(program.interpret().unwrap().run(&square).unwrap(), square);
    assert_eq!(compile("g (float[256] x) => (float[256] y) { y = Neg(x) }").descriptor.arena_bytes, 0);
}

#[test]
fn a_chain_of_maps_replaces_each_value_where_it_lies() {
    let nodes: String = (0..40).map(|step| format!("v{} = Neg(v{step}) ", step + 1)).collect();
    let program = compile(&format!("g (float[256] v0) => (float[256] v40) {{ {nodes} }}"));
    assert_eq!((program.descriptor.arena_bytes, program.descriptor.kernels.len()), (0, 40));
    assert_eq!(program.interpret().unwrap().run(&[vector(&[3.0; 256])]).unwrap(), [vector(&[3.0; 256])]);
}

#[test]
fn a_reshape_is_no_launch_and_keeps_its_source_alive() {
    let program = compile(
        "g (float[2, 2] x) => (float[1, 4] y) {
            a = Neg(x) flat = Flatten<axis = 0>(a) b = Mul(x, x) c = Neg(b) d = Flatten<axis = 0>(c) y = Add(flat, d)
        }",
    );
    assert_eq!(program.descriptor.kernels.len(), 4);
    let outputs = program.interpret().unwrap().run(&[floats(&[2, 2], &[1.0, 2.0, 3.0, 4.0])]).unwrap();
    assert_eq!(outputs, [floats(&[1, 4], &[-2.0, -6.0, -12.0, -20.0])]);
}

#[test]
fn one_context_serves_every_size() {
    let mut context = context("g (float[n] x) => (float[n] y) { a = Neg(x) b = Mul(a, x) y = Sub(a, b) }");
    for size in [3, 1000, 0, 17] {
        assert_eq!(context.run(&[vector(&vec![3.0; size])]).unwrap(), [vector(&vec![6.0; size])]);
    }
}

#[test]
fn outputs_may_be_inputs_constants_or_repeated() {
    let mut context = context(
        "g (float[n] x) => (float[n] x, float[1] c, float[n] a, float[n] b) <float[1] c = {7}> {
            a = Neg(x) b = Identity(a)
        }",
    );
    assert_eq!(context.run(&[vector(&[2.0])]).unwrap(), [2.0, 7.0, -2.0, -2.0].map(|x| vector(&[x])));
}

#[test]
fn an_input_with_a_default_may_be_left_out() {
    let mut context = context("g (float[n] w) => (float[n] y) <float[2] w = {1, 2}> { y = Neg(w) }");
    assert_eq!(context.run(&[]).unwrap(), [vector(&[-1.0, -2.0])]);
    assert_eq!(context.run(&[vector(&[5.0])]).unwrap(), [vector(&[-5.0])]);
}

#[test]
fn a_profile_counts_the_launches_and_work_of_actual_runs() {
    let mut context = context("g (float[n] x) => (float[n] y) { a = Neg(x) y = Mul(a, x) }");
    context.run(&[vector(&[1.0; 100])]).unwrap();
    context.start_profile().unwrap();
    for size in [3, 4] {
        context.run(&[vector(&vec![1.0; size])]).unwrap();
    }
    let totals: Vec<_> = context.finish_profile().unwrap().iter().map(|t| (t.launches, t.flops, t.bytes)).collect();
    assert_eq!(totals, [(2, 7, 7 * 8), (2, 7, 7 * 12)]);
    assert_eq!(context.finish_profile().unwrap(), []);
}
