//! The remainder of floats.

use super::float::{FRACTION_BITS, bits, decompose, times_sign, two_to};
use crate::{BinaryOp, Scalar, Val};

/// The exact remainder of `x / y` with the sign of `x`, like C's `fmod`.
///
/// It is a long division, which loops for as many steps as the lane with the largest quotient needs.
pub fn fmod<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let fraction_bits = FRACTION_BITS.of(x);
    let ((dividend, x_field), (divisor, y_field)) = (decompose(x), decompose(y));
    let is_defined = x.abs().lt(f64::INFINITY) & y.abs().gt(0);
    let distance = is_defined.select(x_field - y_field, 0);
    let step = 63 - fraction_bits;
    let remainder = x.builder().fold(0, distance.reduce(BinaryOp::Max), step, &[dividend % divisor], |done, rest| {
        vec![(rest[0] << (distance - done).max(0).min(step).cast(Scalar::U64)) % divisor]
    })[0];

    let y_scale = (y_field << fraction_bits).cast(bits(y).scalar()).bitcast(y.scalar());
    let magnitude = remainder.cast(x.scalar()) * two_to(-fraction_bits) * y_scale;
    is_defined.select(x.abs().lt(y.abs()).select(x, times_sign(magnitude, x)), f64::NAN)
}
