//! Logarithms.

use std::f64::consts::FRAC_1_SQRT_2;

use super::coefficients::LOG;
use super::float::{BIAS, FRACTION_BITS, LN_2_PARTS, bits, polynomial, times_sign, two_to};
use crate::{Scalar, Val};

/// The natural logarithm.
pub fn log(x: Val) -> Val {
    with_special_cases(x, finite_log(x))
}

/// `log(1 + x)`, accurate near zero.
pub fn log1p(x: Val) -> Val {
    let sum = x + 1;
    let rounding_error = x - (sum - 1);
    with_special_cases(sum, times_sign((finite_log(sum) + rounding_error / sum).abs(), x))
}

/// `k` and `m` such that a positive, finite `x` is `2^k m`, with `m` between `√½` and `√2`.
pub(super) fn normalize(x: Val) -> (Val, Val) {
    let fraction_bits = FRACTION_BITS.of(x);
    let is_denormal = x.lt(two_to(1 - BIAS.of(x)));
    let normal = bits(is_denormal.select(x * two_to(fraction_bits), x));
    let k = (normal - bits(x.like(FRAC_1_SQRT_2))) >> fraction_bits;
    let m = (normal - (k << fraction_bits)).bitcast(x.scalar());
    let k = k.cast(Scalar::I32).cast(x.scalar());
    (is_denormal.select(k - fraction_bits, k), m)
}

fn finite_log(x: Val) -> Val {
    let (k, m) = normalize(x);
    // log(1 + f) = 2 atanh(s), whose first term 2 s is f - s f: that keeps the rounding of s out of the leading term.
    let f = m - 1;
    let s = f / (f + 2);
    let square = s * s;
    let series = square.mul_add(polynomial(square, LOG.of(x)), 2.0 / 3.0);
    let log_m = s.mul_add(square.mul_add(series, -f), f);
    let (head, tail) = LN_2_PARTS.of(x);
    k.mul_add(head, k.mul_add(tail, log_m))
}

/// `finite` where `x` is positive and finite, and the logarithm of `x` elsewhere.
fn with_special_cases<'b>(x: Val<'b>, finite: Val<'b>) -> Val<'b> {
    let otherwise = x.eq(0).select(x.like(f64::NEG_INFINITY), f64::NAN);
    x.gt(0).select(x.lt(f64::INFINITY).select(finite, x), otherwise)
}
