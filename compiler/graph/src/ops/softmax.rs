//! Softmax and its kin.

use super::prelude::*;
use super::reduce::Search;
use super::shape::flatten;

operators! {
    /// Exponentials that sum to 1 along an axis; before opset 13, along that axis and all later ones.
    Softmax { axis: Option<i64> }
    /// The logarithm of [`Softmax`].
    LogSoftmax { axis: Option<i64> }
    /// 1 at the first greatest element and 0 elsewhere, along the same axes as [`Softmax`].
    Hardmax { axis: Option<i64> }
}

/// The axes that a softmax of some opset runs along.
pub(crate) fn normalised_axes(given: Option<i64>, opset: i64, rank: usize) -> Result<Vec<usize>> {
    Ok(if opset >= 13 {
        vec![axis(given.unwrap_or(-1), rank)?]
    } else {
        (axis(given.unwrap_or(1), rank)?..rank).collect()
    })
}

/// The softmax along some axes.
pub(crate) fn softmax(b: &mut Builder, x: &Array, axes: &[usize]) -> Result<Array> {
    let peak = b.reduce(ReduceOp::Max, x, axes, true)?;
    let weights = b.map([x, &peak], |[x, peak]| (widened(x) - widened(peak)).exp())?;
    let total = b.reduce(ReduceOp::Sum, &weights, axes, true)?;
    b.map([&weights, &total], |[weight, total]| (weight / total).cast(x.dtype()))
}

/// The logarithm of the softmax along some axes.
pub(crate) fn log_softmax(b: &mut Builder, x: &Array, axes: &[usize]) -> Result<Array> {
    let peak = b.reduce(ReduceOp::Max, x, axes, true)?;
    let shifted = |i: &[Dim]| widened(x.at(i)) - widened(peak.at(&collapsed(i, axes)));
    // The peak's own term of 1 stays out of the sum, where it would swallow the digits of a near-certain class.
    let is_peak = |i: &[Dim]| shifted(i).equals(0).cast(shifted(i).dtype());
    let peaks = b.reduce_with(ReduceOp::Sum, x.shape(), axes, true, is_peak, |count, _| count)?;
    let below_peak = |i: &[Dim]| shifted(i).differs(0).select(shifted(i).exp(), 0);
    let log_total =
        b.reduce_with(ReduceOp::Sum, x.shape(), axes, true, below_peak, |sum, i| (sum + (peaks.at(i) - 1)).log1p())?;
    b.compute(x.shape(), |i| (shifted(i) - log_total.at(&collapsed(i, axes))).cast(x.dtype()))
}

impl Expand for Softmax {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        Ok(softmax(b, &x, &normalised_axes(self.axis, call.opset, x.rank())?)?.into())
    }
}

impl Expand for LogSoftmax {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        Ok(log_softmax(b, &x, &normalised_axes(self.axis, call.opset, x.rank())?)?.into())
    }
}

impl Expand for Hardmax {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let axes = normalised_axes(self.axis, call.opset, x.rank())?;
        let (rows, axis) = if axes.len() == 1 { (x.clone(), axes[0]) } else { (flatten(b, &x, axes[0])?, 1) };
        let search = Search { axis: axis as i64, keepdims: true, select_last_index: false };
        let first = search.position_if_any(b, ReduceOp::Max, &rows)?;
        let is_first = |i: &[Dim]| first.at(&collapsed(i, &[axis])).equals(Expr::index(&i[axis]));
        let marks = b.compute(rows.shape(), |i| is_first(i).cast(x.dtype()))?;
        Ok(b.reshape(&marks, x.shape())?.into())
    }
}
