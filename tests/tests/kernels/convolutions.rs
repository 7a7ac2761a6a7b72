use itertools::Itertools;
use kiln::Precision;
use kiln_tests::Check;

use crate::{assert_right_everywhere, assert_scheduled, schedules};

/// A convolution between two pointwise ones, which make its input and output channels-last.
pub fn inner(size: &str, [channels, filters]: [usize; 2], taps: &str, attributes: &str) -> Check {
    let ones = vec!["1"; taps.split(',').count()].join(", ");
    Check::new(&format!(
        "m (float[{size}] x, float[{channels}, 4, {ones}] w_in, float[{filters}, {channels}, {taps}] w, float[{filters}] w_bias) => (y) {{
            a = Conv (x, w_in)
            b = Conv <{attributes}> (a, w, w_bias)
            y = Relu (b)
        }}"
    ))
}

#[test]
fn winograd_in_two_dimensions_with_tiles_that_overhang() {
    assert_scheduled("winograd", inner("2, 4, 13, 10", [40, 56], "3, 3", "pads = [1, 1, 1, 1]"));
}

#[test]
fn winograd_without_padding_and_with_symbolic_sizes() {
    for (height, width) in [(3, 3), (9, 14)] {
        assert_scheduled(
            "winograd",
            inner("1, 4, h, v", [32, 32], "3, 3", "group = 1").dim("h", height).dim("v", width),
        );
    }
}

#[test]
fn winograd_on_long_and_dilated_filters() {
    for (taps, dilation, pad) in [(3, 1, 1), (5, 2, 4), (7, 3, 9), (11, 5, 50)] {
        let attributes = format!("dilations = [{dilation}], pads = [{pad}, {}]", pad / 2);
        assert_scheduled("winograd", inner("1, 4, 301", [48, 64], &taps.to_string(), &attributes));
    }
}

#[test]
fn winograd_with_paired_products() {
    assert_scheduled("winograd", inner("1, 4, 90", [192, 200], "3", "pads = [1, 1]"));
}

#[test]
fn winograd_declines_outputs_that_read_only_padding() {
    for (pads, is_used) in [("2, 2", true), ("3, 0", false), ("0, 3", false)] {
        let check = inner("1, 4, n", [64, 64], "3", &format!("pads = [{pads}]"));
        assert_eq!(schedules(&check).contains(&"winograd".to_owned()), is_used, "{pads}");
    }
}

#[test]
fn strided_windows_are_gathered() {
    assert_right_everywhere(&inner("1, 4, 11, 12", [20, 24], "3, 3", "strides = [2, 2], pads = [1, 0, 1, 2]"));
}

#[test]
fn a_stem_reads_channels_first() {
    let text = "m (float[2, 3, h, 21] x, float[16, 3, 7, 7] w) => (y) { y = Conv <strides = [2, 2], pads = [3, 3, 3, 3]> (x, w) }";
    assert_right_everywhere(&Check::new(text).dim("h", 10));
}

#[test]
fn a_thin_stem_is_a_stencil() {
    let text = "m (float[2, 3, h, v] x, float[24, 3, 3, 3] w) => (y) { y = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, w) }";
    assert_scheduled("stencil", Check::new(text).dim("h", 10).dim("v", 51));
}

#[test]
fn groups_and_depthwise() {
    for (filters, group) in [("30, 8", 3), ("24, 1", 24), ("72, 1", 24)] {
        let text = format!(
            "m (float[1, 4, 9, 11] x, float[24, 4, 1, 1] w_in, float[{filters}, 3, 3] w) => (y) {{
                a = Conv (x, w_in)
                b = Conv <group = {group}, pads = [1, 1, 1, 1]> (a, w)
                y = HardSwish (b)
            }}"
        );
        assert_right_everywhere(&Check::new(&text));
    }
}

#[test]
fn a_transposed_convolution_is_one_product_for_all_phases() {
    let text = "m (float[1, 32, 13, 15] x, float[32, 24, 4, 4] w, float[24] w_bias) => (y) {
        y = ConvTranspose <strides = [2, 2], pads = [1, 1, 1, 1]> (x, w, w_bias)
    }";
    assert_scheduled("winograd", Check::new(text));
}

#[test]
fn stencils_with_edges_of_every_width() {
    let attributes =
        ["pads = [2, 2, 2, 2]", "pads = [0, 3, 4, 1], strides = [2, 2]", "pads = [7, 4, 1, 9], dilations = [2, 2]"];
    for (attributes, (size, width)) in attributes.iter().cartesian_product([("9, 27", 0), ("h, v", 1), ("h, v", 35)]) {
        let text = format!(
            "m (float[1, 4, {size}] x, float[24, 4, 1, 1] w_in, float[24, 1, 5, 5] w) => (y) {{
                a = Conv (x, w_in)
                y = Conv <group = 24, {attributes}> (a, w)
            }}"
        );
        let check = if width == 0 { Check::new(&text) } else { Check::new(&text).dim("h", 6).dim("v", width) };
        assert_scheduled("stencil", check);
    }
}

#[test]
fn small_groups_share_a_vector() {
    for (filters, group) in [("24, 4", 6), ("24, 8", 3), ("48, 8", 3), ("48, 1", 24)] {
        let text = format!(
            "m (float[1, 4, 5, 19] x, float[24, 4, 1, 1] w_in, float[{filters}, 3, 3] w) => (y) {{
                a = Conv (x, w_in)
                y = Conv <group = {group}, pads = [1, 1, 1, 1]> (a, w)
            }}"
        );
        assert_scheduled("stencil", Check::new(&text));
    }
}

#[test]
fn pooling_is_a_stencil() {
    for pool in ["MaxPool", "AveragePool"] {
        let text = format!(
            "m (float[2, 4, 10, 41] x, float[20, 4, 1, 1] w_in) => (y) {{
                a = Conv (x, w_in)
                y = {pool} <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (a)
            }}"
        );
        assert_scheduled("stencil", Check::new(&text));
    }
}

#[test]
fn a_fourier_basis_under_a_periodic_window_takes_half_the_space() {
    let [taps, bins] = [64, 33];
    let weight = |(row, tap): (i32, i32)| {
        let (near, sign) = if 2 * tap > taps { (taps - tap, -1.0) } else { (tap, 1.0) };
        let angle = std::f64::consts::TAU * f64::from(near) / f64::from(taps);
        let (sine, cosine) = (angle * f64::from(row % bins)).sin_cos();
        format!("{:.4}", (1.1 - angle.cos()) * if row < bins { cosine } else { sign * sine })
    };
    let basis = (0..2 * bins).cartesian_product(0..taps).map(weight).join(", ");
    let check = Check::new(&format!(
        "m (float[2, 1, n] x) => (y) <float[66, 1, 64] basis = {{{basis}}}, int64[6] pads = {{0, 0, 32, 0, 0, 32}}> {{
            padded = Pad <mode = \"reflect\"> (x, pads)
            y = Conv <strides = [16]> (padded, basis)
        }}"
    ));
    let bytes = |check: &Check| check.clone().cpu("x86-64-v2").program().descriptor().weight_bytes;
    assert!(bytes(&check) * 10 < bytes(&check.clone().precision(Precision::Exact)) * 7);
    assert_right_everywhere(&check.dim("n", 200));
}
