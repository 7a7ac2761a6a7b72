//! Transposed convolution, as dense products.
//!
//! Input `i` adds to output `i * stride + tap * dilation - before`. Read from the output's side that is a sum in which
//! most terms are missing, so both forms here first regroup it into a product that has no gaps.

use super::conv::{Groups, biased};
use super::prelude::*;
use super::window::{AutoPad, Slide, Window, padded, per_axis, spatial, within};

operators! {
    /// The gradient of a convolution with respect to its input, plus a bias.
    ConvTranspose {
        window: Window,
        group: i64 = 1,
        output_padding: Vec<i64> = Vec::new(),
        output_shape: Vec<i64> = Vec::new(),
    }
}

impl Expand for ConvTranspose {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let ([x, w], bias) = (call.inputs()?, call.optional(2)?);
        let problem = format!("weights of shape {} do not fit an input of shape {}", w.shape(), x.shape());
        ensure!(x.rank() == w.rank(), "{problem}");
        let slides = self.slides(b, spatial(&x)?, spatial(&w)?)?;
        let channels = b.require_equal(&x.shape()[1], &w.shape()[0], &problem)?;
        let inputs = Groups::share(b, &channels, self.group)?;
        let groups = Groups { count: self.group, inputs, outputs: w.shape()[1].clone() };
        bias.iter().try_for_each(|bias| b.require_shape(bias, &[&groups.outputs * groups.count], "the bias"))?;

        let is_even =
            |slide: &Slide| slide.stride == 1 || slide.dilation == 1 && slide.kernel.modulo(slide.stride) == 0;
        let evenly = slides.iter().all(is_even);
        let transposed = Transposed { x, w, bias, groups, slides };
        Ok(if evenly { transposed.by_phase(b)? } else { transposed.by_tap(b)? }.into())
    }
}

impl ConvTranspose {
    /// The slides of the convolution that this is the transpose of, but with the sizes of the result as their places.
    fn slides(&self, b: &mut Builder, sizes: &[Dim], kernel: &[Dim]) -> Result<Vec<Slide>> {
        let mut slides = self.window.unplaced(b, kernel)?;
        let extra = per_axis(&self.output_padding, sizes.len(), 0, "output_padding")?;
        // Some exporters put the batch and the channels in front.
        let stated = &self.output_shape[if self.output_shape.len() == sizes.len() + 2 { 2 } else { 0 }..];
        let stated = (!stated.is_empty()).then(|| per_axis(stated, sizes.len(), 0, "output_shape")).transpose()?;
        for (axis, (slide, size)) in slides.iter_mut().zip(sizes).enumerate() {
            let full = (size - 1) * slide.stride + slide.reach() + extra[axis];
            slide.places = match (&stated, self.window.auto_pad) {
                (Some(stated), _) => stated[axis].into(),
                (None, AutoPad::SameUpper | AutoPad::SameLower) => size * slide.stride,
                (None, AutoPad::NotSet | AutoPad::Valid) => {
                    slide.places = full - &slide.before - &slide.after;
                    continue;
                }
            };
            slide.share_padding(full - &slide.places, self.window.auto_pad);
        }
        Ok(slides)
    }
}

/// A transposed convolution whose operands have been checked.
struct Transposed {
    x: Array,
    w: Array,
    bias: Option<Array>,
    groups: Groups,
    slides: Vec<Slide>,
}

impl Transposed {
    /// For strides that divide the kernel. Outputs of one phase, their position modulo the stride, all use the same
    /// taps, so the phases are further output channels of a plain convolution, and the result interleaves them.
    fn by_phase(&self, b: &mut Builder) -> Result<Array> {
        let Transposed { x, w, groups, slides, .. } = self;
        let phases = self.each(|slide| slide.stride.into());
        let first = self.each(|slide| slide.before.div_floor(slide.stride));
        let steps = self.each(|slide| (&slide.places + slide.before.modulo(slide.stride)).div_ceil(slide.stride));
        let extents = [vec![groups.inputs.clone()], self.each(|slide| slide.kernel.div_floor(slide.stride))].concat();
        let products = self.products(b, &phases, &steps, |item, group, phase, output, step| {
            let sum = Expr::sum(&extents, |k| {
                let input = group * &groups.inputs + &k[0];
                let (mut data, mut weight) = (vec![item.clone(), input.clone()], vec![input, output.clone()]);
                for (axis, slide) in slides.iter().enumerate() {
                    // The taps run backwards so that the data is read forwards.
                    let back = &extents[axis + 1] - 1 - &k[axis + 1];
                    data.push(&first[axis] + &step[axis] - &back * slide.dilation);
                    weight.push(&phase[axis] + back * slide.stride);
                }
                padded(x, &data, Expr::int(x.dtype(), 0)) * w.at(&weight)
            });
            biased(sum, self.bias.as_ref(), &(group * &groups.outputs + output))
        })?;
        groups.compute(b, &x.shape()[0], &self.each(|slide| slide.places.clone()), |item, group, output, place| {
            let shifted =
                slides.iter().zip(place).map(|(slide, at)| (at + slide.before.modulo(slide.stride), slide.stride));
            let (phase, step): (Vec<Dim>, Vec<Dim>) = shifted.map(|(at, by)| (at.modulo(by), at.div_floor(by))).unzip();
            products.at(&product_index(item, group, &phase, output, &step))
        })
    }

    /// For any stride. Each input is multiplied by every tap, and each output then sums the products that land on it.
    fn by_tap(&self, b: &mut Builder) -> Result<Array> {
        let Transposed { x, w, groups, slides, .. } = self;
        let (kernel, sizes) = (&w.shape()[2..], &x.shape()[2..]);
        let products = self.products(b, kernel, sizes, |item, group, tap, output, position| {
            Expr::sum(std::slice::from_ref(&groups.inputs), |k| {
                let input = group * &groups.inputs + &k[0];
                x.at(&[&[item.clone(), input.clone()], position].concat())
                    * w.at(&[&[input, output.clone()], tap].concat())
            })
        })?;
        // Without dilation only one tap in each stride can land on an output.
        let skip = |slide: &Slide| if slide.dilation == 1 { slide.stride } else { 1 };
        let candidates = self.each(|slide| slide.kernel.div_ceil(skip(slide)));
        groups.compute(b, &x.shape()[0], &self.each(|slide| slide.places.clone()), |item, group, output, place| {
            let sum = Expr::sum(&candidates, |k| {
                let (mut taps, mut positions, mut bounds) = (Vec::new(), Vec::new(), Vec::new());
                for (slide, at, k) in itertools::izip!(slides, place, k) {
                    let tap = (at + &slide.before).modulo(skip(slide)) + k * skip(slide);
                    let start = at + &slide.before - &tap * slide.dilation;
                    bounds.push(-start.modulo(slide.stride));
                    positions.push(start.div_floor(slide.stride));
                    taps.push(tap);
                }
                bounds.extend([within(&taps, kernel), within(&positions, sizes)].concat());
                let product = products.at(&product_index(item, group, &taps, output, &positions));
                Expr::guard(bounds, product, Expr::int(x.dtype(), 0))
            });
            biased(sum, self.bias.as_ref(), &(group * &groups.outputs + output))
        })
    }

    fn each(&self, dim: impl Fn(&Slide) -> Dim) -> Vec<Dim> {
        self.slides.iter().map(dim).collect()
    }

    /// The tensor of `element(item, group, part of the kernel, output in the group, position)`.
    fn products(
        &self,
        b: &mut Builder,
        parts: &[Dim],
        sizes: &[Dim],
        element: impl FnOnce(&Dim, &Dim, &[Dim], &Dim, &[Dim]) -> Expr,
    ) -> Result<Array> {
        let shape = product_index(&self.x.shape()[0], &self.groups.count.into(), parts, &self.groups.outputs, sizes);
        let output = 2 + parts.len();
        b.compute(shape, |i| element(&i[0], &i[1], &i[2..output], &i[output], &i[output + 1..]))
    }
}

fn product_index(item: &Dim, group: &Dim, part: &[Dim], output: &Dim, position: &[Dim]) -> Vec<Dim> {
    [item, group].into_iter().chain(part).chain([output]).chain(position).cloned().collect()
}
