use kiln_tests::Check;

use crate::{assert_right_everywhere, assert_scheduled};

#[test]
fn maps_with_remainders_and_broadcasts() {
    let text = "m (float[n, 37] x, float[37] row, float[n, 1] column) => (y) { a = Add (x, row) t = Tanh (a) y = Mul (t, column) }";
    for rows in [0, 1, 700] {
        assert_scheduled("map", Check::new(text).dim("n", rows));
    }
}

#[test]
fn transposes_in_square_blocks() {
    let text = "m (float[2, n, 35] x) => (y) { y = Transpose <perm = [0, 2, 1]> (x) }";
    assert_scheduled("map", Check::new(text).dim("n", 41).tolerance(0.0));
}

#[test]
fn reductions_along_each_axis() {
    for (operator, axes) in
        [("ReduceSum", "1] axes = {2"), ("ReduceMax", "1] axes = {1"), ("ReduceMin", "2] axes = {0, 2")]
    {
        let text = format!("m (float[5, n, 150] x) => (y) <int64[{axes}}}> {{ y = {operator} (x, axes) }}");
        assert_scheduled("reduce", Check::new(&text).dim("n", 9));
    }
}

#[test]
fn rows_go_through_every_stage() {
    let text = "m (float[b, 7, n] x) => (y) { e = Erf (x) s = Softmax (e) y = Mul (s, e) }";
    for (batch, length) in [(1, 1), (30, 53)] {
        assert_scheduled("rows", Check::new(text).dim("b", batch).dim("n", length));
    }
}

#[test]
fn concatenation_and_padding_within_a_vector() {
    let text = "m (float[3, n] a, float[3, 5] b) => (y) <int64[4] pads = {1, 2, 0, 3}> { c = Concat <axis = 1> (a, b) y = Pad (c, pads) }";
    assert_right_everywhere(&Check::new(text).dim("n", 19).tolerance(0.0));
}

#[test]
fn gathers_by_row_and_by_lane() {
    for axis in [0, 1] {
        let text = format!("m (float[20, 20] x, int64[19] at) => (y) {{ y = Gather <axis = {axis}> (x, at) }}");
        assert_right_everywhere(&Check::new(&text).tolerance(0.0));
    }
}

#[test]
fn concatenations_are_cut_into_pieces() {
    let concat = "c = Concat <axis = 1> (a, b, a)";
    for rest in ["y = Relu (c)", "y = Softmax (c)", "t = Transpose (c) y = MatMul (c, t)"] {
        let text = format!("m (float[5, n] a, float[5, 40] b) => (y) {{ {concat} {rest} }}");
        [0, 19].into_iter().for_each(|length| assert_right_everywhere(&Check::new(&text).dim("n", length)));
    }
}

#[test]
fn short_strides_are_picked_from_whole_vectors() {
    for stride in 2..=5 {
        let pool = format!("MaxPool <kernel_shape = [3], strides = [{stride}], pads = [1, 1]>");
        let text = format!("m (float[1, 2, n] x) => (y) {{ y = {pool} (x) }}");
        assert_right_everywhere(&Check::new(&text).dim("n", 101).tolerance(0.0));
    }
}

#[test]
fn a_long_chain_of_views_does_not_compose_without_bound() {
    let step = |at: usize| {
        format!("r{at} = Reshape (t{at}, s{}) t{} = Transpose <perm = [2, 0, 1]> (r{at})\n", at % 3, at + 1)
    };
    let shapes = "int64[3] s0 = {6, 10, 14}, int64[3] s1 = {21, 8, 5}, int64[3] s2 = {12, 7, 10}";
    let body: String = (0..30).map(step).collect();
    Check::new(&format!("m (float[840] t0) => (t30) <{shapes}> {{ {body} }}")).tolerance(0.0).assert_right();
}

#[test]
fn bytes_fill_whole_vectors() {
    let text = "m (int8[3, n] x, int8[3, n] v) => (y) { l = Less (x, v) a = Abs (v) y = Where (l, x, a) }";
    assert_right_everywhere(&Check::new(text).dim("n", 151).tolerance(0.0));
}

#[test]
fn mirrored_and_repeated_edges_are_cut_from_their_rows() {
    for (mode, width) in [("reflect", "40"), ("reflect", "n"), ("edge", "n")] {
        let pad = format!(r#"y = Pad <mode = "{mode}"> (x, pads)"#);
        let text = format!("m (float[4, {width}] x) => (y) <int64[4] pads = {{1, 2, 2, 3}}> {{ {pad} }}");
        let check = Check::new(&text).tolerance(0.0);
        assert_right_everywhere(&if width == "n" { check.dim("n", 4) } else { check });
    }
}

#[test]
fn routines_divide_their_work_among_threads() {
    for text in [
        "m (float[3, 70, 1100] x) => (y) <int64 axis = {1}> { y = CumSum <reverse = 1> (x, axis) }",
        "m (float[700, 5, 5] x) => (y) { y = Det (x) }",
        "m (float[6, 1024, 2] x) => (y) { y = DFT (x) }",
        r#"m (float[9, 20001] x, float[4, 20001] u) => (y) <int64[4, 1] at = {8, 0, 4, 8}> {
            y = ScatterND <reduction = "add"> (x, at, u) }"#,
    ] {
        assert_scheduled("routine", Check::new(text));
    }
}
