//! Hyperbolic functions and their inverses.

use std::f64::consts::LN_2;

use super::coefficients::{TANH_F32_DENOMINATOR, TANH_F32_NUMERATOR};
use super::exponential::scaled_exp;
use super::float::{saturating_ratio, times_sign, two_to};
use super::{expm1, log1p};
use crate::{Scalar, Val};

/// From here on, `e^-x` is lost beside `e^x`.
const ONE_SIDED: f64 = 20.0;

/// The hyperbolic sine.
pub fn sinh(x: Val) -> Val {
    let a = x.abs();
    let e = expm1(a);
    times_sign(a.lt(ONE_SIDED).select((e + e / (e + 1)) * 0.5, scaled_exp(a, -1)), x)
}

/// The hyperbolic cosine.
pub fn cosh(x: Val) -> Val {
    let half = scaled_exp(x.abs(), -1);
    half + x.like(0.25) / half
}

/// The hyperbolic tangent.
pub fn tanh(x: Val) -> Val {
    if x.scalar() == Scalar::F32 {
        return saturating_ratio(x, 11.0, TANH_F32_NUMERATOR, TANH_F32_DENOMINATOR);
    }
    let e = expm1(x.abs().min(ONE_SIDED) * 2);
    times_sign(e / (e + 2), x)
}

/// The inverse hyperbolic sine.
pub fn asinh(x: Val) -> Val {
    let a = x.abs();
    times_sign(inverse(a, a + a * a / (a.mul_add(a, 1).sqrt() + 1)), x)
}

/// The inverse hyperbolic cosine.
pub fn acosh(x: Val) -> Val {
    let t = x - 1;
    x.ge(1).select(inverse(x, t + (t * (t + 2)).sqrt()), f64::NAN)
}

/// The inverse hyperbolic tangent.
pub fn atanh(x: Val) -> Val {
    let a = x.abs();
    times_sign(log1p((a + a) / (x.like(1) - a)) * 0.5, x)
}

/// `log1p(argument)`, or its asymptote `log(2 x)` where squaring `x` could have overflowed.
fn inverse<'b>(x: Val<'b>, argument: Val<'b>) -> Val<'b> {
    let is_huge = x.gt(two_to(60));
    log1p(is_huge.select(x, argument)) + is_huge.select(x.like(LN_2), 0)
}
