//! Narrow floats: every pattern, and both sides of every rounding boundary.

use half::{bf16, f16};
use itertools::Itertools;
use kiln_loops::Scalar;
use kiln_loops::math::{self, Rounding};
use kiln_tensor::DType;

use crate::map;

const INFINITY: f32 = f32::INFINITY;
const NAN: f32 = f32::NAN;

/// Each signed format with its least and greatest positive number, and how many of its patterns are not finite.
const FORMATS: [(DType, f32, f32, usize); 9] = [
    (DType::F16, 1.0 / 16_777_216.0, 65_504.0, 2048),
    (DType::BF16, f32::from_bits(0x1_0000), f32::from_bits(0x7f7f_0000), 256),
    (DType::F8E4M3Fn, 1.0 / 512.0, 448.0, 2),
    (DType::F8E4M3Fnuz, 1.0 / 1024.0, 240.0, 1),
    (DType::F8E5M2, 1.0 / 65_536.0, 57_344.0, 8),
    (DType::F8E5M2Fnuz, 1.0 / 131_072.0, 57_344.0, 1),
    (DType::F6E2M3, 0.125, 7.5, 0),
    (DType::F6E3M2, 0.0625, 28.0, 0),
    (DType::F4E2M1, 0.5, 6.0, 0),
];

fn every_value(dtype: DType) -> Vec<f32> {
    let codes = (0..1_u32 << dtype.bits()).collect_vec();
    map(Scalar::U32, &codes, &codes, |code, _| math::widen(dtype, code.cast(Scalar::storing(dtype))))
}

fn round_trip(dtype: DType, xs: &[f32], saturate: bool) -> Vec<f32> {
    map(Scalar::F32, xs, xs, |x, _| math::widen(dtype, math::narrow(dtype, x, saturate)))
}

/// Tells zeros apart, but not NaNs.
#[track_caller]
fn assert_same(dtype: DType, got: &[f32], expected: impl IntoIterator<Item = f32>) {
    for (index, (got, expected)) in got.iter().zip_eq(expected).enumerate() {
        let same = got.to_bits() == expected.to_bits() || (got.is_nan() && expected.is_nan());
        assert!(same, "{dtype}, case {index}: {got:e} is not {expected:e}");
    }
}

#[test]
fn sixteen_bit_patterns_agree_with_half() {
    assert_same(DType::F16, &every_value(DType::F16), (0..=u16::MAX).map(|code| f16::from_bits(code).into()));
    assert_same(DType::BF16, &every_value(DType::BF16), (0..=u16::MAX).map(|code| bf16::from_bits(code).into()));
}

#[test]
fn patterns_count_up_through_the_range() {
    for (dtype, least, greatest, not_finite) in FORMATS {
        let values = every_value(dtype);
        assert_eq!(values.iter().filter(|x| !x.is_finite()).count(), not_finite, "{dtype}");
        let (positive, negative) = values.split_at(values.len() / 2);
        assert_same(dtype, &negative[1..], positive[1..].iter().map(|x| -x));
        let finite = positive.iter().copied().take_while(|x| x.is_finite()).collect_vec();
        assert_eq!((finite[0], finite[1], finite[finite.len() - 1]), (0.0, least, greatest), "{dtype}");
        let mut steps = finite.iter().tuple_windows().map(|(a, b)| b - a).tuple_windows();
        assert!(steps.all(|(step, next)| next == step || next == 2.0 * step), "{dtype}");
    }
}

#[test]
fn rounds_to_nearest_even() {
    for (dtype, ..) in FORMATS {
        let values = every_value(dtype);
        assert_same(dtype, &round_trip(dtype, &values, false), values.iter().copied());
        let positive = values[..values.len() / 2].iter().copied().take_while(|x| x.is_finite());
        let cases = positive.tuple_windows().enumerate().flat_map(|(code, (below, above))| {
            let tie = below.midpoint(above);
            [(tie.next_down(), below), (tie, if code % 2 == 0 { below } else { above }), (tie.next_up(), above)]
        });
        let (xs, expected): (Vec<f32>, Vec<f32>) = cases.unzip();
        assert_same(dtype, &round_trip(dtype, &xs, false), expected);
    }
}

#[test]
fn out_of_range_follows_onnx() {
    for (dtype, _, greatest, _) in FORMATS {
        for saturate in [false, true] {
            let overflow = match dtype {
                DType::F16 | DType::BF16 => INFINITY,
                _ if saturate || dtype.bits() < 8 => greatest,
                DType::F8E5M2 => INFINITY,
                _ => NAN,
            };
            let zero = if matches!(dtype, DType::F8E4M3Fnuz | DType::F8E5M2Fnuz) { 0.0 } else { -0.0 };
            let nan = if dtype.bits() < 8 { -0.0 } else { NAN };
            let xs = [greatest.next_up(), greatest * 1.25, f32::MAX, INFINITY, -INFINITY, -0.0, -1e-44, NAN];
            let expected = [greatest, overflow, overflow, overflow, -overflow, zero, zero, nan];
            assert_same(dtype, &round_trip(dtype, &xs, saturate), expected);
        }
    }
}

#[test]
fn e8m0_holds_powers_of_two() {
    let dtype = DType::F8E8M0;
    let values = every_value(dtype);
    assert_same(dtype, &values, (-127..128).map(|exponent| libm::ldexpf(1.0, exponent)).chain([NAN]));
    assert_same(dtype, &round_trip(dtype, &values, false), values.iter().copied());

    let outside = [0.0, 1e-44, f32::MAX, INFINITY, NAN];
    assert_same(dtype, &round_trip(dtype, &outside, true), [values[0], values[0], values[254], values[254], NAN]);
    assert_same(dtype, &round_trip(dtype, &outside, false), [NAN; 5]);

    let xs = values[..254].iter().flat_map(|&x| [x, x.next_up(), (x * 1.5).next_down(), x * 1.5]).collect_vec();
    for (rounding, rise) in [(Rounding::Up, [0, 1, 1, 1]), (Rounding::Down, [0; 4]), (Rounding::Nearest, [0, 0, 0, 1])]
    {
        let codes: Vec<u8> = map(Scalar::F32, &xs, &xs, |x, _| math::narrow_to_e8m0(x, rounding, true));
        assert_eq!(codes, (0..254).flat_map(|code| rise.map(|rise| code + rise)).collect_vec(), "{rounding:?}");
    }
}
