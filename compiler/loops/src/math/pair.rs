//! Arithmetic at nearly twice the precision of a float, which does not need fused multiply-adds.

use std::ops::{Add, Mul};

use super::float::{FRACTION_BITS, bits};
use crate::Val;

/// The unevaluated sum of a float and a much smaller one.
#[derive(Clone, Copy)]
pub struct Pair<'b> {
    pub head: Val<'b>,
    pub tail: Val<'b>,
}

impl<'b> Pair<'b> {
    /// `a + b` with its rounding error.
    pub fn sum(a: Val<'b>, b: Val<'b>) -> Pair<'b> {
        let head = a + b;
        let from_b = head - a;
        Pair { head, tail: (a - (head - from_b)) + (b - from_b) }
    }

    /// `a * b` with its rounding error.
    pub fn product(a: Val<'b>, b: Val<'b>) -> Pair<'b> {
        let ((a_high, a_low), (b_high, b_low)) = (split(a), split(b));
        let head = a * b;
        let error = a_low.mul_add(b_high, a_high.mul_add(b_low, a_high.mul_add(b_high, -head)));
        Pair { head, tail: a_low.mul_add(b_low, error) }
    }

    /// `a / b`
    pub fn quotient(a: Val<'b>, b: Pair<'b>) -> Pair<'b> {
        let head = a / b.head;
        let back = b * head;
        Pair { head, tail: (a - back.head - back.tail) / b.head }
    }

    fn plus_small(self, small: Val<'b>) -> Pair<'b> {
        Pair { head: self.head, tail: self.tail + small }
    }
}

/// The upper and lower half of the significand.
fn split(x: Val) -> (Val, Val) {
    let high = (bits(x) & (-1_i64 << (FRACTION_BITS.of(x) / 2 + 1))).bitcast(x.scalar());
    (high, x - high)
}

impl<'b> Add for Pair<'b> {
    type Output = Pair<'b>;

    fn add(self, other: Pair<'b>) -> Pair<'b> {
        Pair::sum(self.head, other.head).plus_small(self.tail + other.tail)
    }
}

impl<'b> Mul<Val<'b>> for Pair<'b> {
    type Output = Pair<'b>;

    fn mul(self, other: Val<'b>) -> Pair<'b> {
        Pair::product(self.head, other).plus_small(self.tail * other)
    }
}

impl<'b> Mul for Pair<'b> {
    type Output = Pair<'b>;

    fn mul(self, other: Pair<'b>) -> Pair<'b> {
        (self * other.head).plus_small(self.head * other.tail)
    }
}
