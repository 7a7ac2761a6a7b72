//! Products whose factors are rounded to words or bytes.

use itertools::iproduct;
use kiln::Precision;
use kiln_tests::Check;

use crate::accuracy::{Product, wild};
use crate::convolutions::inner;
use crate::products::layer;
use crate::{assert_right_everywhere, assert_scheduled, schedules};

const MODES: [(Precision, &str); 2] = [(Precision::Fast, "words"), (Precision::Int8, "bytes")];

/// Half again as much as the error to expect from rounding both factors of a sum of random terms. The norm of words is
/// 45,000, and bytes are spread over their range.
pub fn bound(precision: Precision, depth: usize) -> f64 {
    let magnitude = if precision == Precision::Fast { 45_000.0 / (depth as f64).sqrt() } else { 127.0 / 3f64.sqrt() };
    1.5 * (2.0 / 12f64).sqrt() / magnitude
}

fn rounded(check: Check, precision: Precision, depth: usize) -> Check {
    check.precision(precision).tolerance(bound(precision, depth))
}

#[test]
fn sums_of_any_length_and_ragged_tiles() {
    for ((precision, schedule), (rows, depth, columns)) in
        iproduct!(MODES, [("27", 205, 200), ("1", 301, 130), ("16", 98, 256), ("16", 99, 250), ("9", 4510, 70)])
    {
        assert_scheduled(schedule, rounded(layer(rows, depth, columns), precision, depth));
    }
}

#[test]
fn one_library_serves_every_number_of_rows() {
    for ((precision, schedule), rows) in iproduct!(MODES, [0, 1, 23]) {
        assert_scheduled(schedule, rounded(layer("n", 196, 130), precision, 196).dim("n", rows));
    }
}

#[test]
fn vectors_of_four_lanes() {
    rounded(layer("27", 205, 50), Precision::Fast, 205).cpu("x86-64-v2").assert_right();
}

#[test]
fn arm_multiplies_bfloat16() {
    for depth in [204, 205, 4500] {
        let check = layer("n", depth, 50).dim("n", 9).precision(Precision::Fast).tolerance(4e-3);
        check.target("aarch64-unknown-linux-gnu", "neoverse-v2").assert_right_interpreted();
    }
}

#[test]
fn windows_are_gathered_and_then_rounded() {
    for (precision, schedule) in MODES {
        let strided = inner("1, 4, 13, 10", [24, 80], "3, 3", "pads = [1, 1, 1, 1], strides = [2, 2]");
        // A convolution gave these data, so their peak is further from their mean.
        assert_scheduled(schedule, strided.precision(precision).tolerance(2.0 * bound(precision, 9 * 24)));
    }
}

#[test]
fn winograd_multiplies_words() {
    let check = inner("1, 4, 20, 18", [97, 112], "3, 3", "pads = [1, 1, 1, 1]");
    let bytes = |check: &Check| check.clone().cpu("znver5").program().descriptor().weight_bytes;
    assert!(bytes(&check.clone().precision(Precision::Fast)) * 10 < bytes(&check) * 6);
    // Its transforms amplify the rounding.
    assert_scheduled("winograd", check.precision(Precision::Fast).tolerance(2e-3));
}

#[test]
fn both_factors_of_attention_are_rounded_at_run_time() {
    let text = "m (float[2, n, 64] q, float[2, 64, s] k, float[2, s, 48] v) => (y) {
        scores = MatMul (q, k)
        p = Softmax (scores)
        y = MatMul (p, v)
    }";
    let check = Check::new(text).precision(Precision::Fast).tolerance(5e-4);
    let module = check.clone().cpu("znver5").program().module().to_string();
    assert!(module.contains("round."));
    for (queries, keys) in [(1, 41), (21, 7), (3, 0), (30, 203)] {
        assert_right_everywhere(&check.clone().dim("n", queries).dim("s", keys));
    }
}

#[test]
fn shallow_products_stay_in_float() {
    assert_eq!(schedules(&layer("100", 3, 16).precision(Precision::Fast)), ["product"]);
}

#[test]
fn rounding_withstands_badly_scaled_rows_columns_and_features() {
    for (precision, schedule) in MODES {
        let products = [
            Product::new(|row, _, x| x * wild(row).powi(3), |_, column, w| w * wild(column)),
            Product::new(|row, _, x| [0.0, x.abs(), -x.abs()][row % 3], |_, column, w| [0.0, w][column % 2]),
            Product::new(|_, k, x| x * wild(k), |k, _, w| w / wild(k)),
        ];
        for product in products {
            assert_eq!(product.check("w", precision, 4.0 * bound(precision, Product::DEPTH)), [schedule]);
        }
    }
}

#[test]
fn the_largest_sums_do_not_overflow() {
    let product = Product::new(|row, _, _| [1.0, -1.0][row % 2], |_, _, _| 3.0);
    for ((precision, _), name) in iproduct!(MODES, ["w", "v"]) {
        product.check(name, precision, bound(precision, Product::DEPTH));
    }
}

#[test]
fn what_is_not_finite_spoils_its_own_row_and_no_other() {
    for ((precision, _), odd) in iproduct!(MODES, [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY]) {
        let product = Product::new(|row, k, x| if (row, k) == (7, 5) { odd } else { x }, |_, _, w| w);
        for (row, sums) in product.run("w", precision).0.chunks(Product::COLUMNS).enumerate() {
            assert!(sums.iter().all(|sum| if row == 7 { sum.is_nan() } else { sum.is_finite() }), "{odd} {row}");
        }
    }
}
