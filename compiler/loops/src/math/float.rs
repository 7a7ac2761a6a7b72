//! The anatomy of `F32` and `F64`, and steps that many functions share.

use std::f64::consts::LN_2;

use crate::{BinaryOp, Operand, Scalar, Val};

/// Something that differs between the two float types.
#[derive(Clone, Copy)]
pub struct ByWidth<T> {
    pub f32: T,
    pub f64: T,
}

impl<T> ByWidth<T> {
    /// The one for the type of `x`.
    pub fn of(self, x: Val) -> T {
        if x.scalar() == Scalar::F32 { self.f32 } else { self.f64 }
    }
}

/// The stored bits of the significand.
pub const FRACTION_BITS: ByWidth<i64> = ByWidth { f32: 23, f64: 52 };
/// The exponent field of 1.
pub const BIAS: ByWidth<i64> = ByWidth { f32: 127, f64: 1023 };

/// `ln(2)` as a head, short enough that its product with any exponent is exact, and a tail.
pub const LN_2_PARTS: ByWidth<(f64, f64)> = ByWidth {
    f32: (22_713.0 / 32_768.0, LN_2 - 22_713.0 / 32_768.0),
    f64: (2_977_044_472.0 / 4_294_967_296.0, -4.200_915_072_681_084_6e-11),
};

/// `2^exponent`, which must be a normal `f64`.
pub fn two_to(exponent: i64) -> f64 {
    f64::from_bits(((exponent + BIAS.f64) as u64) << FRACTION_BITS.f64)
}

/// The bits of `x` as a signed integer.
pub fn bits(x: Val) -> Val {
    x.bitcast(Scalar::integer(x.scalar().size(), true))
}

/// The whole significand of `|x|` and its exponent field, as 64-bit integers. Denormals have the field of their scale, 1.
pub fn decompose(x: Val) -> (Val, Val) {
    let fraction_bits = FRACTION_BITS.of(x);
    let magnitude = bits(x.abs()).cast(Scalar::I64);
    let field = (magnitude >> fraction_bits).max(1);
    ((magnitude - ((field - 1) << fraction_bits)).cast(Scalar::U64), field)
}

/// `value`, negated where the sign bit of `sign` is set.
pub fn times_sign<'b>(value: Val<'b>, sign: Val<'b>) -> Val<'b> {
    (bits(value) ^ bits(sign) ^ bits(sign.abs())).bitcast(value.scalar())
}

/// `x` within bounds; NaN stays.
pub fn clamp(x: Val, least: f64, greatest: f64) -> Val {
    x.max(least).min(greatest)
}

/// `x * 2^exponent`
pub fn scale<'b>(x: Val<'b>, exponent: impl Operand<'b>) -> Val<'b> {
    x.binary(BinaryOp::Scale, exponent)
}

/// Horner's rule, with the constant term listed first.
pub fn polynomial<'b>(x: Val<'b>, coefficients: &[f64]) -> Val<'b> {
    let terms = coefficients.iter().rev().map(|&coefficient| x.like(coefficient));
    terms.reduce(|sum, coefficient| sum.mul_add(x, coefficient)).unwrap_or_else(|| x.like(0))
}

/// `x + x³ P(x²)`, given `x²`.
pub fn odd_series<'b>(x: Val<'b>, square: Val<'b>, tail: ByWidth<&[f64]>) -> Val<'b> {
    (x * square).mul_add(polynomial(square, tail.of(x)), x)
}

/// `x P(x²) / Q(x²)` for a function that levels off at ±1. The ratio must have reached 1 at `limit`.
pub fn saturating_ratio<'b>(x: Val<'b>, limit: f64, numerator: &[f64], denominator: &[f64]) -> Val<'b> {
    let x = clamp(x, -limit, limit);
    let square = x * x;
    clamp(x * polynomial(square, numerator) / polynomial(square, denominator), -1.0, 1.0)
}
