//! The error function.

use super::coefficients::{ERF_F32_DENOMINATOR, ERF_F32_NUMERATOR, ERF_F64_FAR, ERF_F64_NEAR};
use super::exp;
use super::float::{polynomial, saturating_ratio, times_sign};
use crate::{Scalar, Val};

/// The error function.
pub fn erf(x: Val) -> Val {
    if x.scalar() == Scalar::F32 {
        return saturating_ratio(x, 4.4, ERF_F32_NUMERATOR, ERF_F32_DENOMINATOR);
    }
    let a = x.abs().min(6);
    let near = a.mul_add(polynomial(a * a, ERF_F64_NEAR), a);
    let far = (-exp(-(a * a))).mul_add(polynomial((a - 3) / (a + 3), ERF_F64_FAR), 1);
    times_sign(a.lt(1).select(near, far), x)
}
