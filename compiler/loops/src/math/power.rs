//! Powers.

use super::coefficients::{EXP, LOG};
use super::exponential::{RANGE, binary_exponent};
use super::float::{ByWidth, LN_2_PARTS, clamp, polynomial, scale, times_sign, two_to};
use super::logarithm::normalize;
use super::pair::Pair;
use crate::Val;

/// What rounding takes from two thirds.
const TWO_THIRDS_TAIL: ByWidth<f64> = ByWidth { f32: 2.0 / 3.0 - (2.0_f32 / 3.0) as f64, f64: f64::EPSILON / 6.0 };

/// `x^y` with the special cases of C's `pow`. Powers of small whole numbers are exact where the type can hold them.
pub fn pow<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let a = x.abs();
    let is_ordinary = a.gt(0) & a.lt(f64::INFINITY);
    // Any base but 1 is out of range long before this, and the product stays finite.
    let bounded = clamp(y, -two_to(70), two_to(70));
    let extreme = (a.eq(0) ^ y.lt(0)).select(x.like(0), f64::INFINITY);
    let magnitude = is_ordinary.select(precise_exp(precise_log(a) * bounded), extreme);

    let is_whole = |y: Val<'b>| y.trunc().eq(y);
    let signed = (is_whole(y) & !is_whole(y * 0.5)).select(times_sign(magnitude, x), magnitude);
    let is_undefined = x.ne(x) | y.ne(y) | (x.lt(0) & is_ordinary & !is_whole(y));
    (x.eq(1) | y.eq(0)).select(x.like(1), is_undefined.select(x.like(f64::NAN), signed))
}

/// The exponential magnifies the error of the logarithm by the size of the result's exponent, hence the pairs.
fn precise_log(x: Val) -> Pair {
    let (k, m) = normalize(x);
    let s = Pair::quotient(m - 1, Pair::sum(m, x.like(1)));
    let square = s * s;
    let series =
        Pair::sum(x.like(2.0 / 3.0), square.head.mul_add(polynomial(square.head, LOG.of(x)), TWO_THIRDS_TAIL.of(x)));
    let (head, tail) = LN_2_PARTS.of(x);
    Pair::sum(k * head, k * tail) + Pair { head: s.head * 2, tail: s.tail * 2 } + s * square * series
}

fn precise_exp(x: Pair) -> Val {
    let (least, greatest) = RANGE.of(x.head);
    let (head, tail) = LN_2_PARTS.of(x.head);
    let bounded = clamp(x.head, least, greatest);
    let n = binary_exponent(bounded);
    let r = Pair::sum(n.mul_add(-head, bounded), n.mul_add(-tail, bounded.eq(x.head).select(x.tail, 0)));
    let linear = Pair::sum(n.like(1), r.head);
    let rest = (r.head * r.head).mul_add(polynomial(r.head, EXP.of(n)), r.tail.mul_add(linear.head, linear.tail));
    scale(linear.head + rest, n)
}
