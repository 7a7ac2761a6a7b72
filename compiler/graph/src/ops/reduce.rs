//! Reductions along axes.

use super::elementwise::in_floats;
use super::prelude::*;

/// Declares reductions, each by a function of the builder, the data, the axes and whether to keep them.
macro_rules! reductions {
    ($($(#[$doc:meta])* $name:ident => $reduce:expr;)*) => {$(
        operators! {
            $(#[$doc])*
            $name { over: ReducedAxes }
        }

        impl Expand for $name {
            fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
                self.over.expand(b, call, $reduce)
            }
        }
    )*};
}

reductions! {
    /// The sum.
    ReduceSum => |b, x, axes, keep| b.reduce(ReduceOp::Sum, x, axes, keep);
    /// The product.
    ReduceProd => |b, x, axes, keep| b.reduce(ReduceOp::Product, x, axes, keep);
    /// The least element.
    ReduceMin => |b, x, axes, keep| b.reduce(ReduceOp::Min, x, axes, keep);
    /// The greatest element.
    ReduceMax => |b, x, axes, keep| b.reduce(ReduceOp::Max, x, axes, keep);
    /// The mean.
    ReduceMean => mean;
    /// The sum of magnitudes.
    ReduceL1 => |b, x, axes, keep| sum(b, x, axes, keep, |x| x.abs(), |sum| sum);
    /// The Euclidean norm.
    ReduceL2 => |b, x, axes, keep| sum(b, x, axes, keep, |x| &x * &x, |sum| in_floats(&sum, Expr::sqrt));
    /// The sum of squares.
    ReduceSumSquare => |b, x, axes, keep| sum(b, x, axes, keep, |x| &x * &x, |sum| sum);
    /// The logarithm of the sum.
    ReduceLogSum => |b, x, axes, keep| sum(b, x, axes, keep, |x| x, |sum| in_floats(&sum, Expr::log));
    /// The logarithm of the sum of exponentials.
    ReduceLogSumExp => log_sum_exp;
}

operators! {
    /// The attributes that say which axes a reduction takes. Newer opsets give `axes` as an operand.
    ReducedAxes { axes: Option<Vec<i64>>, keepdims: bool = true, noop_with_empty_axes: bool = false }
    /// The position of the greatest element along an axis.
    ArgMax { search: Search }
    /// The position of the least element along an axis.
    ArgMin { search: Search }
    /// The attributes of a search for an extreme.
    Search { axis: i64 = 0, keepdims: bool = true, select_last_index: bool = false }
}

impl ReducedAxes {
    fn expand(
        &self,
        b: &mut Builder,
        call: &Call,
        reduce: impl FnOnce(&mut Builder, &Array, &[usize], bool) -> Result<Array>,
    ) -> Result<Results> {
        let x = call.input(0)?;
        let given = attribute_or_operand(b, &self.axes, call, 1, "the axes")?.unwrap_or_default();
        let axes: Vec<usize> = match given.is_empty() && !self.noop_with_empty_axes {
            true => (0..x.rank()).collect(),
            false => {
                given.iter().map(|&given| axis(given, x.rank())).process_results(|axes| axes.unique().collect())?
            }
        };
        Ok(reduce(b, &x, &axes, self.keepdims)?.into())
    }
}

/// `finish` of the sum of `term` of each element, with narrow floats rounded only at the end.
fn sum(
    b: &mut Builder,
    x: &Array,
    axes: &[usize],
    keep: bool,
    term: impl FnOnce(Expr) -> Expr,
    finish: impl FnOnce(Expr) -> Expr,
) -> Result<Array> {
    b.reduce_with(
        ReduceOp::Sum,
        x.shape(),
        axes,
        keep,
        |i| term(widened(x.at(i))),
        |sum, _| finish(sum).cast(x.dtype()),
    )
}

/// The mean along some axes.
pub(crate) fn mean(b: &mut Builder, x: &Array, axes: &[usize], keep: bool) -> Result<Array> {
    sum(b, x, axes, keep, |x| x, |sum| &sum / number(count_along(x.shape(), axes), sum.dtype()))
}

fn log_sum_exp(b: &mut Builder, x: &Array, axes: &[usize], keep: bool) -> Result<Array> {
    let real = |i: &[Dim]| if x.dtype().is_integer() { x.at(i).cast(DType::F64) } else { widened(x.at(i)) };
    // Subtracting an infinite peak would turn the result into NaN.
    let finite = |peak: Expr, _: &[Dim]| peak.abs().lt(f64::INFINITY).select(peak, 0);
    let peak = b.reduce_with(ReduceOp::Max, x.shape(), axes, true, real, finite)?;
    let term = |i: &[Dim]| (real(i) - peak.at(&collapsed(i, axes))).exp();
    b.reduce_with(ReduceOp::Sum, x.shape(), axes, keep, term, |sum, i| (sum.log() + peak.at(i)).cast(x.dtype()))
}

impl Search {
    /// The position of the extreme that `op` finds. A NaN counts as the extreme.
    pub(crate) fn position(&self, b: &mut Builder, op: ReduceOp, x: &Array) -> Result<Array> {
        b.require_at_most(1, &x.shape()[axis(self.axis, x.rank())?], "the axis to search is empty")?;
        self.position_if_any(b, op, x)
    }

    /// As [`Search::position`], but an empty axis gives a position outside it.
    pub(crate) fn position_if_any(&self, b: &mut Builder, op: ReduceOp, x: &Array) -> Result<Array> {
        let axis = axis(self.axis, x.rank())?;
        let extreme = b.reduce(op, x, &[axis], true)?;
        let pick = if self.select_last_index { ReduceOp::Max } else { ReduceOp::Min };
        let candidate = |i: &[Dim]| {
            let is_extreme = x.at(i).equals(extreme.at(&collapsed(i, &[axis]))) | x.at(i).differs(x.at(i));
            is_extreme.select(Expr::index(&i[axis]), pick.identity(DType::I64))
        };
        b.reduce_with(pick, x.shape(), &[axis], self.keepdims, candidate, |position, _| position)
    }
}

impl Expand for ArgMax {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        Ok(self.search.position(b, ReduceOp::Max, &call.input(0)?)?.into())
    }
}

impl Expand for ArgMin {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        Ok(self.search.position(b, ReduceOp::Min, &call.input(0)?)?.into())
    }
}
