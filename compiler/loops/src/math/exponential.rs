//! The exponential function and its near relatives.

use std::f64::consts::LOG2_E;

use super::coefficients::{EXP, EXP_F32};
use super::float::{ByWidth, FRACTION_BITS, LN_2_PARTS, clamp, polynomial, scale, two_to};
use crate::{Scalar, Val};

/// Past these, `exp(x)` is zero and even half of it is infinite.
pub(super) const RANGE: ByWidth<(f64, f64)> = ByWidth { f32: (-110.0, 90.0), f64: (-760.0, 711.0) };

/// `e^x`
pub fn exp(x: Val) -> Val {
    scaled_exp(x, 0)
}

/// `e^x * 2^shift`, for a shift of 0 or -1, without overflow on the way.
pub(super) fn scaled_exp(x: Val, shift: i32) -> Val {
    let (n, r) = reduce(x);
    let power = if x.scalar() == Scalar::F32 { polynomial(r, EXP_F32) } else { reduced_expm1(r) + 1 };
    scale(power, if shift == 0 { n } else { n + shift })
}

/// `e^x - 1`, accurate near zero.
pub fn expm1(x: Val) -> Val {
    // Below -40 the result is -1, and `2^-n` would overflow.
    let (n, r) = reduce(x.max(-40));
    let one = x.like(1);
    x.eq(0).select(x, scale(reduced_expm1(r) + (one - scale(one, -n)), n))
}

/// `1 / (1 + e^-x)`. Results below the least normal number may become zero.
pub fn sigmoid(x: Val) -> Val {
    x.like(1) / (exp(-x) + 1)
}

/// The whole number nearest to `x / ln(2)`.
pub(super) fn binary_exponent(x: Val) -> Val {
    // Numbers of this size have no bits for a fraction.
    let shifter = 1.5 * two_to(FRACTION_BITS.of(x));
    x.mul_add(LOG2_E, shifter) - shifter
}

/// `n` and `r` such that `e^x = 2^n e^r`.
fn reduce(x: Val) -> (Val, Val) {
    let (least, greatest) = RANGE.of(x);
    let (head, tail) = LN_2_PARTS.of(x);
    let x = clamp(x, least, greatest);
    let n = binary_exponent(x);
    (n, n.mul_add(-tail, n.mul_add(-head, x)))
}

fn reduced_expm1(r: Val) -> Val {
    (r * r).mul_add(polynomial(r, EXP.of(r)), r)
}
