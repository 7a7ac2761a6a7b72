//! Normalisations.

use super::prelude::*;

operators! {
    /// Standardises over the axes from `axis` on, then scales and shifts. Also gives the mean and inverse deviation.
    LayerNormalization { axis: i64 = -1, epsilon: f32 = 1e-5, stash_type: DType = DType::F32 }
    /// Divides by the root mean square over the axes from `axis` on, then scales.
    RmsNormalization { axis: i64 = -1, epsilon: f32 = 1e-5, stash_type: DType = DType::F32 }
    /// Standardises over some axes, or over all if there are none.
    MeanVarianceNormalization { axes: Vec<i64> = vec![0, 2, 3], epsilon: f32 = 1e-9 }
    /// Divides by the p-norm along an axis, where that is not 0.
    LpNormalization { axis: i64 = -1, p: i64 = 2 }
}

/// The mean of `element(index)` along some axes of a shape, which stay with size 1, passed through `finish`.
fn average(
    b: &mut Builder,
    shape: &[Dim],
    axes: &[usize],
    element: impl FnOnce(&[Dim]) -> Expr,
    finish: impl FnOnce(Expr) -> Expr,
) -> Result<Array> {
    let mean = |sum: Expr, _: &[Dim]| finish(&sum / number(count_along(shape, axes), sum.dtype()));
    b.reduce_with(ReduceOp::Sum, shape, axes, true, element, mean)
}

/// The mean along some axes, and the distance of each element from it. Narrow floats give `float`.
pub(crate) fn centre(b: &mut Builder, x: &Array, axes: &[usize]) -> Result<(Array, Array)> {
    let mean = average(b, x.shape(), axes, |i| widened(x.at(i)), |mean| mean)?;
    let centred = b.map([x, &mean], |[x, mean]| widened(x) - mean)?;
    Ok((mean, centred))
}

/// `finish` of the mean square along some axes. Narrow floats give `float`.
pub(crate) fn mean_square(
    b: &mut Builder,
    x: &Array,
    axes: &[usize],
    finish: impl FnOnce(Expr) -> Expr,
) -> Result<Array> {
    average(b, x.shape(), axes, |i| widened(x.at(i)) * widened(x.at(i)), finish)
}

pub(crate) fn inverse_root(variance: Expr, epsilon: f32) -> Expr {
    variance.like(1) / (variance + epsilon).sqrt()
}

/// `x` over its root mean square along some axes, times `scale` plus `bias`, as `dtype`; and the factor of each row.
pub(crate) fn rms_normalise(
    b: &mut Builder,
    x: &Array,
    axes: &[usize],
    epsilon: f32,
    (scale, bias): (&Array, Option<&Array>),
    dtype: DType,
) -> Result<(Array, Array)> {
    let factor = mean_square(b, x, axes, |variance| inverse_root(variance, epsilon))?;
    let scale = b.broadcast(scale, x.shape())?;
    let bias = bias.map(|bias| b.broadcast(bias, x.shape())).transpose()?;
    let result = b.compute(x.shape(), |i| {
        let scaled = (widened(x.at(i)) * factor.at(&collapsed(i, axes))).cast(dtype) * scale.at(i);
        bias.iter().fold(scaled, |scaled, bias| scaled + bias.at(i))
    })?;
    Ok((result, factor))
}

/// `x` in the type that its statistics are computed in: the stash type, but never a narrower one than its own.
pub(crate) fn stashed(b: &mut Builder, x: &Array, stash_type: DType) -> Result<Array> {
    ensure!(stash_type.is_float(), "stash_type must be a float type, not {stash_type}");
    if stash_type == DType::F64 { b.cast(x, stash_type) } else { Ok(x.clone()) }
}

impl LayerNormalization {
    /// The normalised tensor, the mean and the inverse standard deviation.
    pub fn apply(&self, b: &mut Builder, x: &Array, scale: &Array, bias: Option<&Array>) -> Result<[Array; 3]> {
        let axes = (axis(self.axis, x.rank())?..x.rank()).collect_vec();
        let precise = stashed(b, x, self.stash_type)?;
        let (mean, centred) = centre(b, &precise, &axes)?;
        let (result, factor) = rms_normalise(b, &centred, &axes, self.epsilon, (scale, bias), x.dtype())?;
        Ok([result, b.cast(&mean, self.stash_type)?, b.cast(&factor, self.stash_type)?])
    }
}

impl Expand for LayerNormalization {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, scale] = call.inputs()?;
        Ok(self.apply(b, &x, &scale, call.optional(2)?.as_ref())?.into())
    }
}

impl Expand for RmsNormalization {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, scale] = call.inputs()?;
        let axes = (axis(self.axis, x.rank())?..x.rank()).collect_vec();
        let precise = stashed(b, &x, self.stash_type)?;
        Ok(rms_normalise(b, &precise, &axes, self.epsilon, (&scale, None), scale.dtype())?.0.into())
    }
}

impl Expand for MeanVarianceNormalization {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let axes = if self.axes.is_empty() { (0..x.rank()).collect() } else { axes(&self.axes, x.rank())? };
        let (_, centred) = centre(b, &x, &axes)?;
        let deviation = mean_square(b, &centred, &axes, |variance| variance.sqrt() + self.epsilon)?;
        Ok(b.map([&centred, &deviation], |[centred, deviation]| (centred / deviation).cast(x.dtype()))?.into())
    }
}

impl Expand for LpNormalization {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let axes = [axis(self.axis, x.rank())?];
        // Dividing by the greatest magnitude first keeps the powers from overflowing or vanishing.
        let usable = |peak: Expr, _: &[Dim]| (peak.gt(0) & peak.lt(f64::INFINITY)).select(peak, 1);
        let peak = b.reduce_with(ReduceOp::Max, x.shape(), &axes, true, |i| widened(x.at(i)).abs(), usable)?;
        let scaled = b.map([&x, &peak], |[x, peak]| widened(x) / peak)?;
        let norm = super::pool::norm(b, &scaled, &axes, self.p)?;
        Ok(b.map([&scaled, &norm], |[scaled, norm]| norm.differs(0).select(scaled / &norm, 0).cast(x.dtype()))?.into())
    }
}
