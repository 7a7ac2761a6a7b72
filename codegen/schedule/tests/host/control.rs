//! Branches and loops.

use kiln_graph::Op;

use super::*;

#[test]
fn branches_read_outer_values_and_may_differ_in_size() {
    let mut context = context(
        "g (bool c, float[n] x) => (float[?] y, float[n] z) {
            outer = Neg(x)
            picked, z = If(c) <
                then_branch = a () => (twice, square) { twice = Concat<axis = 0>(x, outer) square = Mul(x, x) },
                else_branch = b () => (same, input) { same = Identity(outer) input = Identity(x) }
            >
            clobber = Add(x, x)
            total = ReduceSum(clobber)
            y = Add(picked, total)
        }",
    );
    let x = vector(&[1.0, 2.0]);
    let outputs = context.run(&[boolean(true), x.clone()]).unwrap();
    assert_eq!(outputs, [vector(&[7.0, 8.0, 5.0, 4.0]), vector(&[1.0, 4.0])]);
    assert_eq!(context.run(&[boolean(false), x.clone()]).unwrap(), [vector(&[5.0, 4.0]), x]);
}

#[test]
fn a_known_condition_leaves_no_branch_and_weights_move_into_those_that_stay() {
    let branches = |condition: &str| -> Vec<usize> {
        let text = format!(
            "<ir_version: 10, opset_import: [\"\": 21]> g (bool given, float[1] x) => (float[1] y)
            <bool fixed = {{1}}, float[1] w = {{3}}> {{
                y = If({condition}) <then_branch = a () => (p) {{ p = Mul(x, w) }}, else_branch = b () => (q) {{ q = Neg(x) }}>
            }}"
        );
        let graph = expand(&kiln_grammar::parse(&text, None).unwrap()).unwrap();
        graph.nodes().filter(|(_, node)| matches!(node.op, Op::If(_))).map(|(_, node)| node.captures.len()).collect()
    };
    assert_eq!([branches("fixed"), branches("given")], [vec![], vec![1]]);
}

#[test]
fn a_branch_that_cannot_run_fails_only_when_it_is_taken() {
    let mut context = context(
        "g (bool c, float[2] x) => (float[2] y) <float[3] w = {1, 2, 3}> {
            y = If(c) <then_branch = a () => (sum) { sum = Add(x, w) }, else_branch = b () => (q) { q = Neg(x) }>
        }",
    );
    assert_eq!(context.run(&[boolean(false), vector(&[1.0, 2.0])]).unwrap(), [vector(&[-1.0, -2.0])]);
    let (status, message) = failure(&mut context, &[boolean(true), vector(&[1.0, 2.0])]);
    assert!(status == Status::Requirement && message.contains("\"sum\" (Add)"), "{message}");
}

#[test]
fn of_branches_that_differ_in_rank_the_one_that_fits_later_nodes_stays() {
    let (flat, same) = ("a () => (p) { p = Flatten(x) }", "b () => (q) { q = Identity(x) }");
    for (then, otherwise, fits) in [(flat, same, true), (same, flat, false)] {
        let mut context = context(&format!(
            "g (bool c, float[1, 2, 1] x) => (float[1, 1] y) {{
                m = If(c) <then_branch = {then}, else_branch = {otherwise}>
                y = Gemm<transB = 1>(m, m)
            }}"
        ));
        let x = floats(&[1, 2, 1], &[3.0, 4.0]);
        assert_eq!(context.run(&[boolean(fits), x.clone()]).unwrap(), [floats(&[1, 1], &[25.0])]);
        assert_eq!(failure(&mut context, &[boolean(!fits), x]).0, Status::Requirement);
    }
}

#[test]
fn single_elements_may_differ_in_rank_until_a_node_could_tell() {
    let context = |last: &str| {
        context(&format!(
            "g (bool c, float s, float[1] v, float[2] x) => (y) {{
                m = If(c) <then_branch = a () => (p) {{ p = Identity(s) }}, else_branch = b () => (q) {{ q = Neg(v) }}>
                square = Mul(m, m)
                y = {last}
            }}"
        ))
    };
    let inputs = |holds| [boolean(holds), floats(&[], &[2.0]), vector(&[3.0]), vector(&[1.0, 10.0])];
    let mut broadcasts = context("Mul(square, x)");
    assert_eq!(broadcasts.run(&inputs(true)).unwrap(), [vector(&[4.0, 40.0])]);
    assert_eq!(broadcasts.run(&inputs(false)).unwrap(), [vector(&[9.0, 90.0])]);
    for (last, expected) in
        [("Neg(square)", floats(&[], &[-4.0])), ("Shape(square)", Tensor::vector::<i64>(&[]).into())]
    {
        assert_eq!(context(last).run(&inputs(true)).unwrap(), [expected]);
        assert_eq!(failure(&mut context(last), &inputs(false)).0, Status::Requirement);
    }
}

#[test]
fn carried_values_may_change_places() {
    let mut context = context(
        "g (int64 n, float a, float b) => (float c, float d, float[?] all) {
            c, d, all = Loop(n, , a, b) <body = step (int64 i, bool go, float p, float q) => (go, q, sum, p) {
                sum = Add(p, q)
            }>
        }",
    );
    let fibonacci = [0.0, 1.0, 1.0, 2.0, 3.0, 5.0, 8.0];
    for count in [5, 0, 1, 2] {
        let outputs = context.run(&[integer(count as i64), floats(&[], &[0.0]), floats(&[], &[1.0])]).unwrap();
        let last = [count, count + 1].map(|at| floats(&[], &[fibonacci[at]]));
        assert_eq!(outputs, [&last[..], &[vector(&fibonacci[..count])]].concat());
    }
}

#[test]
fn a_loop_may_grow_a_tensor_until_its_condition_fails() {
    let mut context = context(
        "g (float[1] x, float[1] limit) => (float[?] grown, float[?, 1] totals) {
            start = Less(x, limit)
            grown, totals = Loop(, start, x) <body = step (int64 i, bool go, float[?] so_far) => (again, next, total) {
                total = ReduceSum(so_far)
                next = Concat<axis = 0>(so_far, total)
                again = Less(total, limit)
            }>
        }",
    );
    for count in [3, 0, 22] {
        let totals: Vec<f32> = (0..count).map(|step| 2f32.powi(step)).collect();
        let outputs = context.run(&[vector(&[1.0]), vector(&[2f32.powi(count - 1)])]).unwrap();
        assert_eq!(outputs, [vector(&[&[1.0], &totals[..]].concat()), floats(&[totals.len(), 1], &totals)]);
    }
}

#[test]
fn stacked_items_must_keep_their_size() {
    let mut context = context(
        "g (int64 n, float[1] x) => (float[?] last, float[?, ?] all) {
            last, all = Loop(n, , x) <body = step (int64 i, bool go, float[?] v) => (go, longer, v) {
                longer = Concat<axis = 0>(v, x)
            }>
        }",
    );
    assert_eq!(context.run(&[integer(1), vector(&[4.0])]).unwrap(), [vector(&[4.0, 4.0]), floats(&[1, 1], &[4.0])]);
    let (status, message) = failure(&mut context, &[integer(2), vector(&[4.0])]);
    assert!(status == Status::Requirement && message.ends_with("different sizes, 1 and 2"), "{message}");
}

#[test]
fn loops_and_branches_nest() {
    let mut context = context(
        "g (int64 n) => (int64 total) <int64 zero = {0}, int64 two = {2}> {
            total = Loop(n, , zero) <body = outer (int64 i, bool go, int64 before) => (go, after) {
                after = Loop(i, , before) <body = inner (int64 j, bool on, int64 sum) => (on, next) {
                    rest = Mod(j, two)
                    even = Equal(rest, zero)
                    next = If(even) <
                        then_branch = a () => (more) { more = Add(sum, i) },
                        else_branch = b () => (same) { same = Identity(sum) }
                    >
                }>
            }>
        }",
    );
    let expected = (0..7).map(|i| i * ((i + 1) / 2)).sum();
    assert_eq!(context.run(&[integer(7)]).unwrap(), [integer(expected)]);
}

#[test]
fn a_scan_follows_its_axes_and_directions() {
    let mut context = context(
        "g (float[2] s, float[2, t] x) => (float[2] last, float[2, t] y) {
            last, y = Scan(s, x) <
                num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [-1], scan_output_directions = [1],
                body = step (float[2] state, float[2] column) => (sum, sum) { sum = Add(state, column) }
            >
        }",
    );
    let outputs = context.run(&[vector(&[0.0, 10.0]), floats(&[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])]).unwrap();
    assert_eq!(outputs, [vector(&[6.0, 25.0]), floats(&[2, 3], &[6.0, 5.0, 3.0, 25.0, 21.0, 16.0])]);
}
