//! Products with weights that are quantised in blocks.

use kiln::Precision;
use kiln_tests::Check;

use crate::products::layer;
use crate::rounding::bound;
use crate::{assert_scheduled, schedules};

/// `data` defines the left factor `a` from `x`.
fn quantised(rows: &str, [depth, columns]: [usize; 2], [bits, block]: [usize; 2], data: &str) -> Check {
    let (blocks, bytes) = (depth.div_ceil(block), block * bits / 8);
    Check::new(&format!(
        r#"<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        m (float[{rows}, {depth}] x, uint8[{columns}, {blocks}, {bytes}] w, float[{columns}, {blocks}] w_scales,
           uint8[{columns}, {}] w_zeros) => (y) {{
            a = {data} (x)
            y = com.microsoft.MatMulNBits <K = {depth}, N = {columns}, bits = {bits}, block_size = {block}> (a, w, w_scales, w_zeros)
        }}"#,
        (blocks * bits).div_ceil(8)
    ))
}

#[test]
fn they_take_no_more_space_than_in_the_model() {
    for bits in [4, 8] {
        let program = quantised("n", [512, 256], [bits, 128], "Identity").cpu("znver5").program();
        assert!(program.descriptor().weight_bytes < (512 * 256 * (bits + 1) / 8) as _);
    }
}

#[test]
fn one_library_serves_every_number_of_rows() {
    for rows in [0, 1, 4, 5, 23] {
        assert_scheduled("codes", quantised("n", [320, 210], [4, 128], "Identity").dim("n", rows));
    }
}

#[test]
fn bytes_small_blocks_and_deep_sums() {
    assert_scheduled("codes", quantised("2", [336, 210], [8, 16], "Tanh"));
    for rows in [2, 9] {
        assert_scheduled("codes", quantised("n", [2304, 40], [4, 32], "Tanh").dim("n", rows));
    }
}

#[test]
fn they_are_decoded_to_words_and_bytes() {
    for precision in [Precision::Fast, Precision::Int8] {
        for (rows, shape, data) in [
            (1, [320, 210], "Identity"),
            (11, [320, 210], "Tanh"),
            (3, [4608, 16], "Tanh"),
            (5, [4608, 16], "Identity"),
        ] {
            let check = quantised("n", shape, [4, 64], data).dim("n", rows);
            // Blocks differ in scale, so the peak of a column is further from its mean.
            assert_scheduled("codes", check.precision(precision).tolerance(2.0 * bound(precision, shape[0])));
        }
    }
}

#[test]
fn int8_stores_bytes_where_it_cannot_multiply_them() {
    for rows in [1, 9] {
        let check = layer("n", 320, 210).dim("n", rows).cpu("x86-64-v3").precision(Precision::Int8);
        assert!(check.program().descriptor().weight_bytes < 320 * 210 * 5 / 4);
        check.tolerance(bound(Precision::Int8, 320)).assert_right();
    }
}

#[test]
fn other_weights_are_not_taken_for_codes() {
    assert_eq!(schedules(&layer("n", 320, 210)), ["paired"]);
}
