//! Scales are powers of two wherever a result is rounded, so that both spellings round the same number.

use crate::{QUANTISED_Y, assert_refused, assert_same, real};

const BYTE_PAIRS: [(&str, &str); 4] = [("uint8", "int8"), ("uint8", "uint8"), ("int8", "int8"), ("int8", "uint8")];

#[test]
fn integer_products_subtract_zero_points_of_rows_and_columns() {
    for (left, right) in BYTE_PAIRS {
        assert_same(
            &format!(
                "({left}[2, n, 37] x, {left}[2, n, 1] x_zero, {right}[37, 19] w, {right}[19] w_zero) => (y)
                 <float x_scale = {{1}}, float w_scale = {{1}}>"
            ),
            "y = MatMulInteger (x, w, x_zero, w_zero)",
            &format!("{} {} sums = MatMul (x_real, w_real)  y = Cast <to = 6> (sums)", real("x"), real("w")),
        );
    }
}

#[test]
fn integer_convolutions_pad_with_the_zero_point() {
    for ((left, right), groups) in BYTE_PAIRS.into_iter().zip([1, 2, 6, 3]) {
        let window = format!("<group = {groups}, pads = [1, 2, 0, 1], strides = [2, 1]>");
        assert_same(
            &format!(
                "({left}[1, 6, 7, n] x, {right}[6, {}, 3, 3] w, {right}[6, 1, 1, 1] w_zero) => (y)
                 <float x_scale = {{1}}, float w_scale = {{1}}, {left} x_zero = {{77}}>",
                6 / groups
            ),
            &format!("zeros = Squeeze (w_zero)  y = ConvInteger {window} (x, w, x_zero, zeros)"),
            &format!("{} {} sums = Conv {window} (x_real, w_real)  y = Cast <to = 6> (sums)", real("x"), real("w")),
        );
    }
}

#[test]
fn a_quantised_convolution_scales_each_filter_and_its_bias() {
    assert_same(
        "(uint8[1, 4, n, 6] x, int8[2, 4, 3, 3] w) => (y)
         <float x_scale = {0.5}, uint8 x_zero = {3}, float[2, 1, 1, 1] w_scale = {0.25, 0.125}, int8 w_zero = {0},
          float y_scale = {16}, uint8 y_zero = {101}, int32[2] bias = {800, -1600}, float[2] real_bias = {100, -100}>",
        "scales = Squeeze (w_scale)
         y = QLinearConv <pads = [1, 1, 1, 1]> (x, x_scale, x_zero, w, scales, w_zero, y_scale, y_zero, bias)",
        &(real("x") + &real("w") + "y_real = Conv <pads = [1, 1, 1, 1]> (x_real, w_real, real_bias)" + QUANTISED_Y),
    );
}

#[test]
fn quantising_rounds_ties_to_even_before_adding_the_zero_point() {
    assert_same(
        "(float[n, 1] x) => (y) <float[6] ties = {-1000, -0.5, 0.5, 1.5, 2.5, 1000}, float y_scale = {1}, uint8 y_zero = {7}>",
        "whole = Round (x)  y_real = Add (whole, ties)  y = QuantizeLinear (y_real, y_scale, y_zero)",
        &format!("whole = Round (x)  y_real = Add (whole, ties) {QUANTISED_Y}"),
    );
}

#[test]
fn the_last_block_may_be_short() {
    assert_same(
        "(int8[n, 5] x, float[n, 3] scales, int8[n, 3] zeros) => (x_real) <int64[5] blocks = {0, 0, 1, 1, 2}>",
        "x_real = DequantizeLinear <block_size = 2> (x, scales, zeros)",
        &format!(
            "x_scale = Gather <axis = 1> (scales, blocks) x_zero = Gather <axis = 1> (zeros, blocks) {}",
            real("x")
        ),
    );
}

#[test]
fn the_dynamic_range_includes_zero() {
    assert_same(
        "(float[n, 9] x) => (y, y_scale, y_zero) <float top = {255}, uint8 none = {0}>",
        "y_real = Exp (x)  y, y_scale, y_zero = DynamicQuantizeLinear (y_real)",
        &format!(
            "y_real = Exp (x)  peak = ReduceMax <keepdims = 0> (y_real)  y_scale = Div (peak, top)
             y_zero = Identity (none) {QUANTISED_Y}"
        ),
    );
}

#[test]
fn parameters_must_fit_their_codes() {
    let body = "y = DequantizeLinear (x, s, z)";
    assert_refused("(int8[2, 3] x, float s, uint8 z) => (y)", body, "int8 codes cannot have a uint8 zero point");
    assert_refused("(int8[2, 3] x, float[2] s, int8[2] z) => (y)", body, "along axis 1 must be [3]");
}
