//! Running totals along an axis.

use kiln_loops::math;

use super::prelude::*;
use super::routines::{Val, routine};

/// The most totals that advance together, so that they stay in the nearest cache while memory is read in order.
const WIDEST_STRIP: usize = 1024;

operators! {
    /// Which elements a running total covers: those up to each one, or from it on, with or without itself.
    Prefix { exclusive: bool = false, reverse: bool = false }
    /// Running sums.
    CumSum { prefix: Prefix }
    /// Running products.
    CumProd { prefix: Prefix }
    /// The logarithms of running sums of exponentials.
    LogCumSumExp { axis: i64 = 0 }
}

impl Prefix {
    const INCLUSIVE: Prefix = Prefix { exclusive: false, reverse: false };

    fn totals(
        &self,
        b: &mut Builder,
        x: &Array,
        along: i64,
        identity: f64,
        combine: for<'b> fn(Val<'b>, Val<'b>) -> Val<'b>,
    ) -> Result<Array> {
        ensure!(MapOp::Add.accepts(x.dtype()), "{} are not numbers", x.dtype());
        let (shape, axis) = (x.shape(), axis(along, x.rank())?);
        let (outer, inner): (Dim, Dim) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
        let strip = inner.minimum(WIDEST_STRIP);
        let [totals] = routine(b, "accumulate", [x], [x.ty().clone()], |f, [data], [totals]| {
            let (length, strips) = (&shape[axis], inner.div_ceil(WIDEST_STRIP));
            let running = f.scratch(if x.dtype().is_narrow_float() { DType::F32 } else { x.dtype() }, &strip);
            f.each_shared(outer * &strips, (length * &strip).div_ceil(4), |task| {
                let [length, strips, stride] = [length, &strips, &inner].map(|size| f.size(size));
                let (block, first) = (task / strips, task % strips * WIDEST_STRIP);
                let advance = |step, column, before| {
                    let position = if self.reverse { length - 1 - step } else { step };
                    let at = (block * length + position) * stride + first + column;
                    let after = combine(before, data.get_lanes(at, Val::lanes(before), None));
                    totals.set(at, if self.exclusive { before } else { after });
                    after
                };
                let initial = running.number(identity);
                if inner == 1 {
                    f.fold(length, initial, |step, before| advance(step, f.size(0), before));
                    return;
                }
                let width = (stride - first).min(WIDEST_STRIP);
                running.in_vectors(width, |column, lanes| running.set(column, initial.splat(lanes)));
                f.each(length, |step| {
                    running.in_vectors(width, |column, lanes| {
                        running.set(column, advance(step, column, running.get_lanes(column, lanes, None)));
                    });
                });
            });
        })?;
        Ok(totals)
    }
}

impl Expand for CumSum {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let axis = b.int(&call.input(1)?, "the axis")?;
        Ok(self.prefix.totals(b, &call.input(0)?, axis, 0.0, |total, x| total + x)?.into())
    }
}

impl Expand for CumProd {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let axis = b.int(&call.input(1)?, "the axis")?;
        Ok(self.prefix.totals(b, &call.input(0)?, axis, 1.0, |total, x| total * x)?.into())
    }
}

impl Expand for LogCumSumExp {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        ensure!(x.dtype().is_float(), "{} are not floats", x.dtype());
        let totals = Prefix::INCLUSIVE.totals(b, &x, self.axis, f64::NEG_INFINITY, |total, x| {
            // Equal infinities are no distance apart.
            let gap = total.ne(x).select((total - x).abs(), 0.0);
            total.max(x) + math::log1p(math::exp(-gap))
        });
        Ok(totals?.into())
    }
}

/// The running sums along the last axis.
pub(crate) fn running_sums(b: &mut Builder, x: &Array) -> Result<Array> {
    Prefix::INCLUSIVE.totals(b, x, -1, 0.0, |total, x| total + x)
}
