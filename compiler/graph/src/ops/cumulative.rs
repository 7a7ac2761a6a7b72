//! Running totals along an axis.

use kiln_loops::math;

use super::prelude::*;
use super::routines::{LANES, Val, routine};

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
        let lanes = if inner == 1 { 1 } else { LANES };
        let [totals] = routine(b, "accumulate", [x], [x.ty().clone()], |f, [x], [totals]| {
            let (length, inner) = (f.size(&shape[axis]), f.size(inner));
            f.each(f.size(outer), |block| {
                f.code().for_range(0, inner, lanes, |column| {
                    let mask = Some(f.code().lanes_below(lanes, inner - column));
                    f.fold(length, x.number(identity).splat(lanes), |step, before| {
                        let position = if self.reverse { length - 1 - step } else { step };
                        let at = (block * length + position) * inner + column;
                        let after = combine(before, x.get_lanes(at, lanes, mask));
                        totals.set_masked(at, if self.exclusive { before } else { after }, mask);
                        after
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
