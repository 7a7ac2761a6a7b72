use kiln::Precision;
use kiln_tests::Check;

use crate::{assert_right_everywhere, assert_scheduled, schedules};

pub fn layer(rows: &str, depth: usize, columns: usize) -> Check {
    Check::new(&format!(
        "m (float[{rows}, {depth}] x, float[{depth}, {columns}] w, float[{columns}] w_bias, float[{rows}, {columns}] r) => (y) {{
            p = Gemm (x, w, w_bias)
            s = Add (p, r)
            y = Relu (s)
        }}"
    ))
}

#[test]
fn ragged_tiles_and_panels() {
    for (rows, depth, columns) in
        [("1", 33, 130), ("7", 5, 17), ("29", 20, 72), ("13", 1, 40), ("1", 700, 20), ("1", 300, 200)]
    {
        assert_right_everywhere(&layer(rows, depth, columns));
    }
}

#[test]
fn paired_products_with_a_short_last_panel_and_leftover_steps() {
    assert_scheduled("paired", layer("27", 205, 200));
}

#[test]
fn pairs_are_formed_in_a_last_run_of_any_length() {
    for depth in [47, 48, 49, 50, 51, 64] {
        assert_scheduled("paired", layer("16", depth, 256));
    }
}

#[test]
fn exact_precision_does_not_pair() {
    assert_eq!(schedules(&layer("27", 205, 200).precision(Precision::Exact)), ["product"]);
}

#[test]
fn one_library_serves_every_number_of_rows() {
    for rows in [0, 1, 5, 23] {
        assert_right_everywhere(&layer("n", 96, 130).dim("n", rows));
    }
}

#[test]
fn deep_products_are_summed_in_chunks() {
    assert_right_everywhere(&layer("9", 4500, 70));
    assert_scheduled("paired", layer("67", 1100, 100));
}

#[test]
fn weights_that_are_exactly_bfloat16_take_half_the_space() {
    let layer = |to: u32| {
        Check::new(&format!(
            "m (float[n, 300] x, float[300, 330] w) => (y) {{
                rounded = Cast <to = {to}> (w)
                wide = Cast <to = 1> (rounded)
                y = MatMul (x, wide)
            }}"
        ))
    };
    let bytes = |check: Check| check.cpu("znver5").program().descriptor().weight_bytes;
    assert!(bytes(layer(16)) * 10 < bytes(layer(1)) * 7);
    for rows in [3, 50] {
        assert_right_everywhere(&layer(16).dim("n", rows));
    }
}

#[test]
fn both_factors_vary_and_every_size_is_symbolic() {
    let text =
        "m (float[b, m, k] p, float[b, n, k] q) => (y) { t = Transpose <perm = [0, 2, 1]> (q) y = MatMul (p, t) }";
    for [b, m, k, n] in [[2, 19, 37, 45], [1, 3, 0, 5], [3, 1, 16, 1]] {
        assert_scheduled("product", Check::new(text).dim("b", b).dim("m", m).dim("k", k).dim("n", n));
    }
}

#[test]
fn each_batch_item_has_its_own_weights() {
    assert_scheduled("product", Check::new("m (float[3, 10, 12] x, float[3, 12, 20] w) => (y) { y = MatMul (x, w) }"));
}

#[test]
fn other_element_types() {
    for (dtype, tolerance) in [("double", 1e-12), ("float16", 1e-3), ("int32", 0.0), ("int64", 0.0)] {
        let text = format!("m ({dtype}[9, 21] x, {dtype}[21, 35] w) => (y) {{ y = MatMul (x, w) }}");
        assert_scheduled("product", Check::new(&text).tolerance(tolerance));
    }
}

#[test]
fn bytes_use_dot_instructions() {
    for (left, right, depth) in [("uint8", "int8", 64), ("int8", "int8", 37), ("uint8", "uint8", 30)] {
        let text = format!("m ({left}[11, {depth}] x, {right}[{depth}, 50] w) => (y) {{ y = MatMulInteger (x, w) }}");
        assert_scheduled("dot", Check::new(&text));
    }
}

#[test]
fn attention_is_one_kernel() {
    let text = "m (float[2, 3, n, 24] q, float[2, 3, s, 24] k, float[2, 3, s, 20] v, float[s] mask) => (y) {
        t = Transpose <perm = [0, 1, 3, 2]> (k)
        scores = MatMul (q, t)
        masked = Add (scores, mask)
        p = Softmax (masked)
        y = MatMul (p, v)
    }";
    assert_eq!(schedules(&Check::new(text)), ["products"]);
    for (queries, keys) in [(1, 40), (21, 7), (3, 0)] {
        assert_right_everywhere(&Check::new(text).dim("n", queries).dim("s", keys));
    }
}

#[test]
fn attention_that_is_long_enough_to_pair() {
    let text = "m (float[2, 203, 64] q, float[2, 64, 210] k, float[2, 210, 64] v) => (y) {
        scores = MatMul (q, k)
        p = Softmax (scores)
        y = MatMul (p, v)
    }";
    assert_scheduled("products", Check::new(text));
}

#[test]
fn heads_that_share_their_keys_share_their_panels() {
    let text = "m (float[2, 2, 3, n, 24] q, float[2, 2, 1, 24, s] k) => (y) {
        heads = Constant <value_ints = [2, 6, -1, 24]> ()
        repeats = Constant <value_ints = [1, 1, 3, 1, 1]> ()
        keys = Constant <value_ints = [2, 6, 24, -1]> ()
        queries = Reshape (q, heads)
        repeated = Expand (k, repeats)
        merged = Reshape (repeated, keys)
        y = MatMul (queries, merged)
    }";
    assert_scheduled("product", Check::new(text).dim("n", 5).dim("s", 37));
}

#[test]
fn a_result_replaces_a_residual_only_at_its_last_use() {
    let text = |last: &str| {
        format!(
            "m (float[n, 40] x, float[40, 40] w) => (y) {{
                a = MatMul (x, w)
                b = Tanh (a)
                c = MatMul (b, w)
                d = Add (c, a)
                e = MatMul (d, w)
                y = Add (e, {last})
            }}"
        )
    };
    for last in ["a", "b", "d", "x"] {
        assert_right_everywhere(&Check::new(&text(last)).dim("n", 21));
    }
}
