//! What models do to their scores last.

use std::f64::consts::{PI, SQRT_2};

use crate::ops::prelude::*;
use crate::ops::softmax::softmax;

choices! {
    /// A function of each row of scores.
    PostTransform {
        None = "NONE",
        Softmax = "SOFTMAX",
        Logistic = "LOGISTIC",
        SoftmaxZero = "SOFTMAX_ZERO",
        Probit = "PROBIT",
    }
}

/// The magnitude up to which `SOFTMAX_ZERO` leaves a score out.
const NEGLIGIBLE: f64 = 1e-7;

impl PostTransform {
    /// In the order of their codes.
    pub(super) const ALL: [PostTransform; 5] =
        [Self::None, Self::Softmax, Self::Logistic, Self::SoftmaxZero, Self::Probit];

    pub(super) fn apply(self, b: &mut Builder, scores: &Array) -> Result<Array> {
        match self {
            PostTransform::None => Ok(scores.clone()),
            PostTransform::Softmax => softmax(b, scores, &[1]),
            PostTransform::Logistic => b.map([scores], |[score]| score.sigmoid()),
            PostTransform::SoftmaxZero => {
                let counts = |score: &Expr| score.abs().gt(NEGLIGIBLE);
                let masked = b.map([scores], |[score]| counts(&score).select(score, f64::NEG_INFINITY))?;
                let shares = softmax(b, &masked, &[1])?;
                b.map([scores, &shares], |[score, share]| counts(&score).select(share, 0))
            }
            PostTransform::Probit => b.map([scores], |[score]| inverse_erf(score * 2 - 1) * SQRT_2),
        }
    }
}

/// Winitzki's approximation, which is what ONNX's reference and other runtimes give.
fn inverse_erf(x: Expr) -> Expr {
    const SHAPE: f64 = 0.147;
    let log = (-(&x * &x)).log1p();
    let middle = &log * 0.5 + 2.0 / (PI * SHAPE);
    let magnitude = ((&middle * &middle - log / SHAPE).sqrt() - middle).max(0).sqrt();
    x.lt(0).select(-&magnitude, magnitude)
}

/// The scores of two classes that sum to `total`, from a column with those of the second.
pub(super) fn both_classes(b: &mut Builder, second: &Array, total: f64) -> Result<Array> {
    let first = b.map([second], |[score]| -score + total)?;
    b.concat(&[first, second.clone()], 1)
}
