//! Attention with few queries, which reads its keys and values where they lie.

use kiln_tests::Check;

use crate::{assert_right_everywhere, assert_scheduled};

fn attention([heads, shared]: [usize; 2], queries: &str, [size, value_size]: [usize; 2], dtype: &str) -> Check {
    Check::new(&format!(
        r#"<ir_version: 10, opset_import: ["" : 23]>
        m ({dtype}[2, {heads}, {queries}, {size}] q, {dtype}[2, {shared}, s, {size}] k,
           {dtype}[2, {shared}, s, {value_size}] v, {dtype}[{queries}, s] mask) => (y) {{
            y = Attention (q, k, v, mask)
        }}"#
    ))
}

#[test]
fn the_number_of_queries_chooses_the_loops_at_run_time() {
    let check = attention([6, 2], "n", [32, 32], "float");
    for (queries, keys) in [(1, 1), (3, 37), (4, 37)] {
        assert_right_everywhere(&check.clone().dim("n", queries).dim("s", keys));
    }
}

#[test]
fn heads_go_in_groups_of_any_size() {
    for heads in [[2, 2], [7, 1], [16, 2]] {
        assert_scheduled("streams", attention(heads, "1", [16, 80], "float").dim("s", 19));
    }
}

#[test]
fn lines_may_end_inside_a_vector_and_hold_narrow_floats() {
    assert_scheduled("streams", attention([4, 2], "2", [21, 9], "float16").dim("s", 33).tolerance(2e-3));
}

#[test]
fn lanes_past_the_end_of_a_line_add_nothing() {
    let text = "m (float[3, 1, 10] q, float[3, s, 10] k) => (y) <float one = {1}> {
        inverse = Div (one, k)
        t = Transpose <perm = [0, 2, 1]> (inverse)
        scores = MatMul (q, t)
        y = LpNormalization (scores)
    }";
    assert_scheduled("streams", Check::new(text).dim("s", 5));
}
