//! Normalisations of tensors laid out as batch, channels and any further axes.

use super::norm::{centre, inverse_root, mean_square, stashed};
use super::prelude::*;

operators! {
    /// Standardises each channel with given statistics or, in training, with those of the batch.
    BatchNormalization { epsilon: f32 = 1e-5, momentum: f32 = 0.9, training_mode: bool = false, spatial: bool = true }
    /// Standardises each channel of each item.
    InstanceNormalization { epsilon: f32 = 1e-5 }
    /// Standardises each group of channels of each item. Before opset 21 a group has one scale and bias.
    GroupNormalization { num_groups: i64, epsilon: f32 = 1e-5, stash_type: DType = DType::F32 }
    /// Divides by a power of the sum of squares over neighbouring channels.
    Lrn { size: i64, alpha: f32 = 1e-4, beta: f32 = 0.75, bias: f32 = 1.0 }
}

fn channels(x: &Array) -> Result<&Dim> {
    x.shape().get(1).ok_or_else(|| invalid!("{} has no channels", x.ty()))
}

impl Expand for BatchNormalization {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [given, scale, bias, mean, variance] = call.inputs()?;
        let x =
            if given.rank() == 1 { b.reshape(&given, [given.shape()[0].clone(), Dim::ONE])? } else { given.clone() };
        channels(&x)?;
        let features = 1..if self.spatial { 2 } else { x.rank() };
        let sizes = &x.shape()[features.clone()];
        for (array, what) in [(&scale, "scale"), (&bias, "B"), (&mean, "the mean"), (&variance, "the variance")] {
            b.require_shape(array, sizes, what)?;
        }

        // Before opset 14, asking for the statistics is what selects training.
        let training =
            self.training_mode || call.opset < 14 && (1..call.result_count()).any(|result| call.wants(result));
        let mut used = [mean.clone(), variance.clone()];
        if training {
            let axes = (0..x.rank()).filter(|axis| !features.contains(axis)).collect_vec();
            let (mean, centred) = centre(b, &x, &axes)?;
            let variance = mean_square(b, &centred, &axes, |variance| variance)?;
            used = [b.reshape(&mean, sizes)?, b.reshape(&variance, sizes)?];
        }
        let precise = widened_type(x.dtype());
        let factor = b.map([&scale, &used[1]], |[scale, variance]| {
            scale.cast(precise) / (variance.cast(precise) + self.epsilon).sqrt()
        })?;
        let shift =
            b.map([&bias, &used[0], &factor], |[bias, mean, factor]| bias.cast(precise) - mean.cast(precise) * factor)?;
        let y = b.compute(x.shape(), |i| {
            (widened(x.at(i)) * factor.at(&i[features.clone()]) + shift.at(&i[features])).cast(x.dtype())
        })?;

        let mut results = vec![b.reshape(&y, given.shape())?];
        if training {
            for (old, new) in [&mean, &variance].into_iter().zip(&used) {
                let blend = |[old, new]: [Expr; 2]| old.cast(precise) * self.momentum + new * (1.0 - self.momentum);
                results.push(b.map([old, new], |pair| blend(pair).cast(old.dtype()))?);
            }
            results.extend([b.cast(&used[0], mean.dtype())?, b.cast(&used[1], variance.dtype())?]);
        }
        Ok(results.into_iter().collect())
    }
}

/// Standardises over the axes from 2 on, then scales and shifts by the entries that `entry(index)` picks.
fn standardise_items(
    b: &mut Builder,
    x: &Array,
    epsilon: f32,
    [scale, bias]: [&Array; 2],
    entry: impl Fn(&[Dim]) -> Dim,
) -> Result<Array> {
    let axes = (2..x.rank()).collect_vec();
    let (_, centred) = centre(b, x, &axes)?;
    let factor = mean_square(b, &centred, &axes, |variance| inverse_root(variance, epsilon))?;
    b.compute(x.shape(), |i| {
        (centred.at(i) * factor.at(&collapsed(i, &axes))).cast(scale.dtype()) * scale.at(&[entry(i)])
            + bias.at(&[entry(i)])
    })
}

impl Expand for InstanceNormalization {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, scale, bias] = call.inputs()?;
        let entries = [channels(&x)?.clone()];
        b.require_shape(&scale, &entries, "scale")?;
        b.require_shape(&bias, &entries, "B")?;
        Ok(standardise_items(b, &x, self.epsilon, [&scale, &bias], |i| i[1].clone())?.into())
    }
}

impl Expand for GroupNormalization {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, scale, bias] = call.inputs()?;
        let members = super::conv::Groups::share(b, channels(&x)?, self.num_groups)?;
        let per_channel = call.opset >= 21;
        let entries = [if per_channel { channels(&x)?.clone() } else { self.num_groups.into() }];
        b.require_shape(&scale, &entries, "scale")?;
        b.require_shape(&bias, &entries, "bias")?;
        let precise = stashed(b, &x, self.stash_type)?;
        let grouped = b.reshape(&precise, spliced(x.shape(), 1..2, &[self.num_groups.into(), members.clone()]))?;
        let entry = |i: &[Dim]| if per_channel { &i[1] * &members + &i[2] } else { i[1].clone() };
        let normalised = standardise_items(b, &grouped, self.epsilon, [&scale, &bias], entry)?;
        Ok(b.reshape(&normalised, x.shape())?.into())
    }
}

impl Expand for Lrn {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        channels(&x)?;
        ensure!((1..=i32::MAX.into()).contains(&self.size), "size cannot be {}", self.size);
        let normalised = b.compute(x.shape(), |i| {
            let energy = Expr::sum(&[self.size.into()], |k| {
                let neighbour = replaced(i, 1, &i[1] + &k[0] - (self.size - 1) / 2);
                let neighbour = widened(x.at_or(&neighbour, Expr::int(x.dtype(), 0)));
                &neighbour * &neighbour
            });
            let divisor = (energy * (f64::from(self.alpha) / self.size as f64) + self.bias).pow(self.beta);
            (widened(x.at(i)) / divisor).cast(x.dtype())
        });
        Ok(normalised?.into())
    }
}
