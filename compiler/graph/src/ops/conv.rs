//! Convolution.

use super::prelude::*;
use super::window::{Fit, Slide, Window, padded, positions, spatial};

operators! {
    /// Convolves groups of channels with filters, and adds a bias to each output channel.
    Conv { window: Window, group: i64 = 1 }
}

/// How the channels of a convolution divide into groups.
pub(crate) struct Groups {
    /// The number of groups.
    pub(crate) count: i64,
    /// The input channels in each.
    pub(crate) inputs: Dim,
    /// The output channels in each.
    pub(crate) outputs: Dim,
}

impl Groups {
    /// One of `count` equal parts of some channels.
    pub(crate) fn share(b: &mut Builder, channels: &Dim, count: i64) -> Result<Dim> {
        ensure!((1..=i32::MAX.into()).contains(&count), "there cannot be {count} groups");
        b.exact_quotient(channels, count, &format!("the channels do not divide into {count} groups"))
    }

    /// The tensor `[batch, count * outputs, sizes..]` of `element(item, group, output in the group, place)`.
    ///
    /// The group has an axis of its own while it is computed, so that each group is a plain product.
    pub(crate) fn compute(
        &self,
        b: &mut Builder,
        batch: &Dim,
        sizes: &[Dim],
        element: impl FnOnce(&Dim, &Dim, &Dim, &[Dim]) -> Expr,
    ) -> Result<Array> {
        let shape = [&[batch.clone(), &self.outputs * self.count], sizes].concat();
        if self.count == 1 {
            b.compute(shape, |i| element(&i[0], &Dim::ZERO, &i[1], &i[2..]))
        } else if self.outputs == 1 {
            b.compute(shape, |i| element(&i[0], &i[1], &Dim::ZERO, &i[2..]))
        } else {
            let split = spliced(&shape, 1..2, &[self.count.into(), self.outputs.clone()]);
            let grouped = b.compute(split, |i| element(&i[0], &i[1], &i[2], &i[3..]))?;
            b.reshape(&grouped, shape)
        }
    }
}

/// The index maps of a convolution.
pub(crate) struct Convolution {
    pub(crate) groups: Groups,
    pub(crate) slides: Vec<Slide>,
    batch: Dim,
}

impl Convolution {
    /// Checks that the data and the weights fit each other and the attributes.
    pub(crate) fn new(b: &mut Builder, window: &Window, group: i64, x: &Array, w: &Array) -> Result<Convolution> {
        let problem = format!("weights of shape {} do not fit an input of shape {}", w.shape(), x.shape());
        ensure!(x.rank() == w.rank(), "{problem}");
        let slides = window.slides(b, spatial(x)?, spatial(w)?, Fit::Inside)?;
        let outputs = Groups::share(b, &w.shape()[0], group)?;
        b.require_equal(&x.shape()[1], &w.shape()[1] * group, &problem)?;
        let groups = Groups { count: group, inputs: w.shape()[1].clone(), outputs };
        Ok(Convolution { groups, slides, batch: x.shape()[0].clone() })
    }

    /// Sums `term(index in the data, index in the weights)` for each element, where the first may lie in the padding.
    /// `finish` gets the sum and its output channel.
    pub(crate) fn compute(
        &self,
        b: &mut Builder,
        term: impl FnOnce(&[Dim], &[Dim]) -> Expr,
        finish: impl FnOnce(Expr, &Dim) -> Expr,
    ) -> Result<Array> {
        let Convolution { groups, slides, batch } = self;
        let sizes = slides.iter().map(|slide| slide.places.clone()).collect_vec();
        let extents =
            [&groups.inputs].into_iter().chain(slides.iter().map(|slide| &slide.kernel)).cloned().collect_vec();
        groups.compute(b, batch, &sizes, |item, group, output, place| {
            let channel = group * &groups.outputs + output;
            let sum = Expr::sum(&extents, |k| {
                let data = [vec![item.clone(), group * &groups.inputs + &k[0]], positions(slides, place, &k[1..])];
                term(&data.concat(), &[std::slice::from_ref(&channel), k].concat())
            });
            finish(sum, &channel)
        })
    }
}

/// `sum` plus the bias of a channel, if there is a bias.
pub(crate) fn biased(sum: Expr, bias: Option<&Array>, channel: &Dim) -> Expr {
    bias.iter().fold(sum, |sum, bias| sum + bias.at(std::slice::from_ref(channel)))
}

impl Conv {
    /// The convolution of `x` with the weights `w`.
    pub fn apply(&self, b: &mut Builder, x: &Array, w: &Array, bias: Option<&Array>) -> Result<Array> {
        let convolution = Convolution::new(b, &self.window, self.group, x, w)?;
        bias.iter().try_for_each(|bias| b.require_shape(bias, &w.shape()[..1], "the bias"))?;
        let term = |data: &[Dim], weight: &[Dim]| padded(x, data, Expr::int(x.dtype(), 0)) * w.at(weight);
        convolution.compute(b, term, |sum, channel| biased(sum, bias, channel))
    }
}

impl Expand for Conv {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, w] = call.inputs()?;
        Ok(self.apply(b, &x, &w, call.optional(2)?.as_ref())?.into())
    }
}
