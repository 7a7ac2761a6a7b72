//! Operators that work on the windows of an image laid out as columns.

use super::conv::{Convolution, Groups, biased};
use super::interpolate::{Filter, Taps, zero_outside};
use super::prelude::*;
use super::window::{Fit, Window, spatial, within};

operators! {
    /// Adds up overlapping blocks, given as columns, into images.
    Col2Im { strides: Vec<i64> = Vec::new(), dilations: Vec<i64> = Vec::new(), pads: Vec<i64> = Vec::new() }
    /// A convolution in which each tap of each window moves by an offset from the data, and is scaled by a mask.
    DeformConv { window: Window, group: i64 = 1, offset_group: i64 = 1 }
}

impl Expand for Col2Im {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, image, block] = call.inputs()?;
        let [batch, rows, columns] = &x.shape()[..] else { return Err(invalid!("{} must have 3 axes", x.ty())) };
        let (sizes, block) = (b.sizes(&image, "image_shape")?, Shape::from(b.sizes(&block, "block_shape")?));
        ensure!(sizes.len() == block.len(), "image_shape and block_shape differ in length");
        b.check_shape(&block)?;
        let slides =
            Window::explicit(&[], &self.strides, &self.dilations, &self.pads).slides(b, &sizes, &block, Fit::Inside)?;
        let places: Shape = slides.iter().map(|slide| &slide.places).collect();
        b.require_equal(columns, places.count(), "the number of columns differs from the number of blocks")?;
        let channels = b.exact_quotient(rows, block.count(), "the rows do not divide into blocks")?;
        let images = b.compute([&[batch.clone(), channels], &sizes[..]].concat(), |i| {
            Expr::sum(&block, |tap| {
                // The block that has this tap here starts this far into the padded image, if there is such a block.
                let starts = itertools::izip!(&slides, &i[2..], tap)
                    .map(|(slide, at, tap)| (at - slide.position(&Dim::ZERO, tap), slide.stride));
                let (place, on_stride): (Vec<Dim>, Vec<Dim>) =
                    starts.map(|(start, stride)| (start.div_floor(stride), -start.modulo(stride))).unzip();
                let element = x.at(&[i[0].clone(), &i[1] * block.count() + block.offset(tap), places.offset(&place)]);
                Expr::guard([within(&place, &places), on_stride].concat(), element, Expr::int(x.dtype(), 0))
            })
        });
        Ok(images?.into())
    }
}

impl Expand for DeformConv {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let ([x, w, offsets], bias, mask) = (call.inputs()?, call.optional(3)?, call.optional(4)?);
        let Convolution { groups, slides, .. } = Convolution::new(b, &self.window, self.group, &x, &w)?;
        let (batch, sizes, kernel) = (&x.shape()[0], spatial(&x)?, Shape::from(spatial(&w)?));
        let places = slides.iter().map(|slide| slide.places.clone()).collect_vec();
        let shared_by = Groups::share(b, &x.shape()[1], self.offset_group)?;
        let over_places = |leading: &[Dim]| [std::slice::from_ref(batch), leading, &places].concat();
        let moved = kernel.count() * self.offset_group;
        b.require_shape(&offsets, &over_places(&[&moved * sizes.len()]), "the offsets")?;
        mask.iter()
            .try_for_each(|mask| b.require_shape(mask, &over_places(std::slice::from_ref(&moved)), "the mask"))?;
        bias.iter().try_for_each(|bias| b.require_shape(bias, &w.shape()[..1], "the bias"))?;

        let points = over_places(&[self.offset_group.into(), kernel.count()]);
        let by_point = |array: &Array, point: &[Dim], entries: usize, entry: usize| {
            widened(array.at(&spliced(point, 1..3, &[(&point[1] * kernel.count() + &point[2]) * entries + entry])))
        };
        let taps = slides.iter().zip(sizes).enumerate().map(|(axis, (slide, size))| {
            Taps::new(b, size, 2, &points, |tap, point| {
                let offset = by_point(&offsets, point, sizes.len(), axis);
                let regular = slide.position(&point[3 + axis], &kernel.index(&point[2])[axis]);
                let (position, weight) = Filter::Linear.tap(&(number(regular, offset.dtype()) + offset), tap);
                (position.clone(), zero_outside(&position, weight, size))
            })
        });
        let taps: Vec<Taps> = taps.try_collect()?;
        let columns = b.compute(spliced(&points, 2..2, std::slice::from_ref(&shared_by)), |i| {
            let (point, channel) = (spliced(i, 2..3, &[]), [i[0].clone(), &i[1] * &shared_by + &i[2]]);
            let axes = taps.iter().map(|taps| (taps, &point[..])).collect_vec();
            let value = Taps::combine(ReduceOp::Sum, &axes, |at| widened(x.at(&[&channel, at].concat())));
            mask.iter().fold(value, |value, mask| value * by_point(mask, &point, 1, 0))
        })?;

        let depth = &groups.inputs * kernel.count();
        let columns = b.reshape(&columns, over_places(&[self.group.into(), depth.clone()]))?;
        let filters = b.reshape(&w, [w.shape()[0].clone(), depth.clone()])?;
        let result = groups.compute(b, batch, &places, |item, group, output, place| {
            let channel = group * &groups.outputs + output;
            let sum = Expr::sum(&[depth], |k| {
                let column = columns.at(&[&[item.clone(), group.clone()], k, place].concat());
                column * widened(filters.at(&[channel.clone(), k[0].clone()]))
            });
            biased(sum.cast(x.dtype()), bias.as_ref(), &channel)
        });
        Ok(result?.into())
    }
}
