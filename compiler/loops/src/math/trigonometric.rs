//! Trigonometric functions and their inverses.

use std::array;
use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, PI};

use super::coefficients::{ASIN, ATAN, COS, SIN, TWO_OVER_PI};
use super::float::{BIAS, FRACTION_BITS, bits, decompose, odd_series, polynomial, times_sign, two_to};
use crate::{BinaryOp, Scalar, Val};

/// Angles below this have fewer than 2^20 quarter turns.
const MODERATE: f64 = 1_048_576.0;
/// `π/2` as a head of 33 bits, whose product with a [`MODERATE`] number of quarter turns is exact, and a tail.
const FRAC_PI_2_PARTS: (f64, f64) = (6_746_518_852.0 / 4_294_967_296.0, 6.077_100_506_506_192e-11);

/// The sine.
pub fn sin(x: Val) -> Val {
    let (quadrant, r) = reduce(x.abs());
    times_sign(turned_sin(quadrant, r), x)
}

/// The cosine.
pub fn cos(x: Val) -> Val {
    let (quadrant, r) = reduce(x.abs());
    turned_sin(quadrant + 1, r)
}

/// The tangent.
pub fn tan(x: Val) -> Val {
    sin(x) / cos(x)
}

/// The inverse sine.
pub fn asin(x: Val) -> Val {
    let (is_small, angle) = reduced_asin(x.abs());
    times_sign(is_small.select(angle, angle.mul_add(-2, FRAC_PI_2)), x)
}

/// The inverse cosine.
pub fn acos(x: Val) -> Val {
    let (is_small, angle) = reduced_asin(x.abs());
    is_small.select(x.like(FRAC_PI_2) - times_sign(angle, x), x.lt(0).select(angle.mul_add(-2, PI), angle * 2))
}

/// The inverse tangent.
pub fn atan(x: Val) -> Val {
    let a = x.abs();
    let is_steep = a.gt(1);
    let t = is_steep.select(x.like(1) / a, a);
    let angle = odd_series(t, t * t, ATAN);
    times_sign(is_steep.select(x.like(FRAC_PI_2) - angle, angle), x)
}

/// Whether `a` is at most a half, and then `asin(a)`; otherwise `acos(a) / 2`.
fn reduced_asin(a: Val) -> (Val, Val) {
    let is_small = a.le(0.5);
    let square = is_small.select(a * a, a.mul_add(-0.5, 0.5));
    (is_small, odd_series(is_small.select(a, square.sqrt()), square, ASIN))
}

/// `sin(quadrant π/2 + r)`
fn turned_sin<'b>(quadrant: Val<'b>, r: Val<'b>) -> Val<'b> {
    let square = r * r;
    let cosine = square.mul_add(polynomial(square, COS.of(r)), 1);
    let value = (quadrant & 1).eq(0).select(odd_series(r, square, SIN), cosine);
    (quadrant & 2).eq(0).select(value, -value)
}

/// The quadrant and the `r` within `±π/4` such that `a = quadrant π/2 + r` up to whole turns, for any `a ≥ 0`.
fn reduce(a: Val) -> (Val, Val) {
    if a.scalar() != Scalar::F32 {
        return reduce_any(a);
    }
    let (is_huge, (quadrant, r)) = (a.ge(MODERATE), reduce_moderate(a));
    // Each lane keeps its own method, so that no result depends on its neighbours.
    let mend = || {
        let (far_quadrant, far_r) = reduce_any(a);
        vec![is_huge.select(far_quadrant, quadrant), is_huge.select(far_r, r)]
    };
    let reduced = a.builder().branch(is_huge.reduce(BinaryOp::Or), mend, || vec![quadrant, r]);
    (reduced[0], reduced[1])
}

/// Cody and Waite's method, in `F64`, for an `F32` below [`MODERATE`].
fn reduce_moderate(a: Val) -> (Val, Val) {
    let wide = a.cast(Scalar::F64);
    // At this magnitude the last place is 1, so the sum rounds to a whole number and shows it in its low bits.
    let offset = two_to(FRACTION_BITS.f64);
    let shifted = wide.mul_add(FRAC_2_PI, offset);
    let (quarters, (head, tail)) = (shifted - offset, FRAC_PI_2_PARTS);
    (bits(shifted).cast(Scalar::I32), quarters.mul_add(-tail, quarters.mul_add(-head, wide)).cast(Scalar::F32))
}

/// Payne and Hanek's method: the significand times just those bits of `2/π` that matter at its exponent.
fn reduce_any(a: Val) -> (Val, Val) {
    let (significand, field) = decompose(a);
    // Earlier bits only add whole turns, so the product has two bits before the point and wraps at a turn.
    let first_bit = |field: i64| field - BIAS.of(a) - FRACTION_BITS.of(a) + 62;
    let [first, second, third] = window((field + first_bit(0)).max(0), first_bit(2 * BIAS.of(a)));
    let carried = multiply_high(significand, third);
    let low = significand * second + carried;
    let high = significand * first + multiply_high(significand, second) + low.lt(carried).cast(Scalar::U64);

    let quadrant = ((high + (1_i64 << 61)) >> 62).cast(Scalar::I32);
    let head = ((high << 2) | (low >> 62)).cast(Scalar::I64).cast(a.scalar());
    let tail = ((low << 2) >> 1).cast(Scalar::I64).cast(a.scalar());
    let r = tail.mul_add(two_to(-63), head) * (FRAC_PI_2 * two_to(-64));

    let is_reduced = a.lt(FRAC_PI_4);
    // The product with zero makes NaN of infinity.
    (is_reduced.select(quadrant.like(0), quadrant), is_reduced.select(a, a.mul_add(0, r)))
}

/// Three words of [`TWO_OVER_PI`] from the bit numbered `first`, which is at most `limit`.
fn window(first: Val, limit: i64) -> [Val; 3] {
    let first = first.cast(Scalar::U64);
    let (index, shift) = (first >> 6, first & 63);
    let words: [Val; 4] = array::from_fn(|offset| {
        let word = |at: usize| first.like(TWO_OVER_PI[at + offset] as i64);
        (1..=limit as usize / 64).fold(word(0), |chosen, at| index.eq(at).select(word(at), chosen))
    });
    array::from_fn(|at| (words[at] << shift) | (words[at + 1] >> 1 >> (shift ^ 63)))
}

/// The upper half of a product of two `U64`s.
fn multiply_high<'b>(a: Val<'b>, b: Val<'b>) -> Val<'b> {
    let halves = |x: Val<'b>| (x >> 32, x & 0xffff_ffff_i64);
    let ((a_high, a_low), (b_high, b_low)) = (halves(a), halves(b));
    let (carry, middle) = halves(a_high * b_low + ((a_low * b_low) >> 32));
    a_high * b_high + carry + ((a_low * b_high + middle) >> 32)
}
