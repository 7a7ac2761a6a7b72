//! Scatters, running totals, selection and sorting.

use crate::{assert_fails, assert_gives};

#[test]
fn scatters_apply_updates_in_order() {
    let graph = |reduction: &str| {
        format!(
            r#"m (int64[3] x = {{1, -2, 3}}, int64[3, 1] at = {{1, -2, 0}}, int64[3] u = {{4, -9, 6}}) => (y) {{
                y = ScatterND <reduction = "{reduction}"> (x, at, u) }}"#
        )
    };
    assert_gives(&graph("none"), &[&[6.0, -9.0, 3.0]]);
    assert_gives(&graph("mul"), &[&[6.0, 72.0, 3.0]]);
    assert_gives(&graph("mean"), &[&[3.0, -3.0, 3.0]]);
}

#[test]
fn bad_indices_fail_the_run() {
    let nodes = [
        // Inside the tensor, but past the end of its row.
        "i = Constant <value = int64[1, 2] {0, 2}> () j = Mul (i, one) y = ScatterND (x, j, u)",
        "i = Constant <value = int64[2, 2] {0, 0, -3, 0}> () j = Mul (i, one) y = ScatterElements (x, j, x)",
        "i = Constant <value_ints = [0, 1]> () j = Mul (i, one) y = TensorScatter <axis = 1> (x, x, j)",
        "i = Constant <value_ints = [0, 1, 1]> () j = Equal (i, one) y = Compress <axis = 0> (x, j)",
    ];
    for nodes in nodes {
        let inputs = "float[2, 2] x = {1, 2, 3, 4}, float[1] u = {5}, int64 one = {1}";
        assert_fails(&format!("m ({inputs}) => (y) {{ {nodes} }}"), "out of range");
    }
}

#[test]
fn running_totals_go_either_way() {
    assert_gives(
        "m (float[3, 2] x = {1, 2, 3, 4, 5, 6}) => (s, p) <int64 down = {0}, int64 across = {-1}> {
            s = CumSum <reverse = 1, exclusive = 1> (x, down)
            p = CumProd (x, across) }",
        &[&[8.0, 10.0, 5.0, 6.0, 0.0, 0.0], &[1.0, 2.0, 3.0, 12.0, 5.0, 30.0]],
    );
}

#[test]
fn nonzero_counts_nan_and_may_find_nothing() {
    assert_gives(
        "m (float[2, 2] x = {0, nan, 2, -0.0}, float[2] z = {0, 0}) => (y, none) { y = NonZero (x) none = NonZero (z) }",
        &[&[0.0, 1.0, 1.0, 0.0], &[]],
    );
}

#[test]
fn top_k_breaks_ties_by_position_and_ranks_nan_highest() {
    assert_gives(
        "m (float[12] x = {3, 7, 1, 7, 0, 1, 2, 2, 5, nan, 7, 1}, int64[1] k = {3}) => (v, i, least) {
            v, i = TopK (x, k)
            u, least = TopK <largest = 0> (x, k) }",
        &[&[f64::NAN, 7.0, 7.0], &[9.0, 1.0, 3.0], &[4.0, 2.0, 5.0]],
    );
    assert_fails("m (float[2] x = {1, 2}, int64[1] k = {3}) => (v) { v, i = TopK (x, k) }", "shorter than k");
}

#[test]
fn unique_numbers_its_groups_in_either_order() {
    let graph = |sorted: i32| {
        format!(
            "m (int32[4, 2] x = {{2, 1, 1, 5, 2, 1, 2, 0}}) => (y, first, inverse, counts) {{
                y, first, inverse, counts = Unique <axis = 0, sorted = {sorted}> (x) }}"
        )
    };
    assert_gives(&graph(1), &[&[1., 5., 2., 0., 2., 1.], &[1., 3., 0.], &[2., 0., 2., 1.], &[1., 1., 2.]]);
    assert_gives(&graph(0), &[&[2., 1., 1., 5., 2., 0.], &[0., 1., 3.], &[0., 1., 0., 2.], &[2., 1., 1.]]);
}

#[test]
fn only_a_box_that_was_taken_suppresses() {
    assert_gives(
        "m (float[1, 4, 4] boxes = {0, 0, 1, 4,  0, 1, 1, 5,  1, 6, 0, 2,  9, 9, 10, 10},
            float[1, 1, 4] scores = {0.9, 0.8, 0.7, 0.1}, int64 most = {9}, float iou = {0.5}, float least = {0.2}) => (y) {
            y = NonMaxSuppression (boxes, scores, most, iou, least) }",
        &[&[0.0, 0.0, 0.0, 0.0, 0.0, 2.0]],
    );
}

#[test]
fn determinants_pivot() {
    assert_gives("m (float[2, 2, 2] x = {0, 2, 3, 4, 0, 1, 0, 2}) => (y) { y = Det (x) }", &[&[-6.0, 0.0]]);
}

#[test]
fn skipping_counts_single_tokens_once() {
    assert_gives(
        r#"m (int64[5] x = {1, 2, 2, 9, 1}) => (y) {
            y = TfIdfVectorizer <mode = "TF", min_gram_length = 1, max_gram_length = 2, max_skip_count = 1,
                pool_int64s = [1, 1, 2, 2, 1], ngram_counts = [0, 1], ngram_indexes = [2, 0, 1]> (x) }"#,
        &[&[2.0, 1.0, 2.0]],
    );
}

#[test]
fn codes_straddle_words() {
    assert_gives(
        "m (uint8[3] x = {31, 0, 17}, int64 count = {3}) => (words, codes) {
            words = Pack <bits = 5> (x)
            codes = Unpack <bits = 5> (words, count) }",
        &[&[31.0, 68.0], &[31.0, 0.0, 17.0]],
    );
}

#[test]
fn a_block_holds_its_low_nibbles_first() {
    // The scale is 2, and byte k holds k and 15 - k.
    let bytes: Vec<u8> = [0, 0x40].into_iter().chain((0..16).map(|k| k | (15 - k) << 4)).collect();
    let expected: Vec<f64> = (0..16).chain((0..16).rev()).map(|code| f64::from(2 * (code - 8))).collect();
    let listed = format!("{bytes:?}").replace('[', "{").replace(']', "}");
    let graph = format!(
        r#"m (uint8[18] x = {listed}) => (y) {{ y = DequantizePacked <format = "gguf:q4_0", shape = [32]> (x) }}"#
    );
    assert_gives(&graph, &[&expected]);
}
