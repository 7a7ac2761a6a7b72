//! Operators that read images at points from the data.

use super::interpolate::{Filter, Interpolation, Taps, zero_outside};
use super::prelude::*;
use super::window::spatial;

operators! {
    /// Reads each image at a grid of points, whose coordinates run from -1 to 1 and name the last axis first.
    GridSample {
        mode: Interpolation = Interpolation::Linear,
        padding_mode: Outside = Outside::Zeros,
        align_corners: bool = false,
    }
    /// The grid for [`GridSample`] that applies an affine map to each image.
    AffineGrid { align_corners: bool = false }
    /// Divides each region `[left, top, right, bottom]` into a grid of bins, and pools interpolated points of each.
    RoiAlign {
        mode: RoiPooling = RoiPooling::Average,
        output_height: i64 = 1,
        output_width: i64 = 1,
        sampling_ratio: i64 = 0,
        spatial_scale: f32 = 1.0,
        shift as "coordinate_transformation_mode": Option<RoiShift>,
    }
}

choices! {
    /// What lies outside an image.
    Outside { Zeros = "zeros", Border = "border", Reflection = "reflection" }
    /// How [`RoiAlign`] pools the points of a bin.
    RoiPooling { Average = "avg", Max = "max" }
    /// Whether regions move back by half a pixel. Before opset 16 they do not.
    RoiShift { HalfPixel = "half_pixel", None = "output_half_pixel" }
}

/// The slope of the cubic filter in [`GridSample`].
const CUBIC_SLOPE: f32 = -0.75;

fn require_floats(arrays: &[&Array]) -> Result<()> {
    let other = arrays.iter().find(|array| !array.dtype().is_float());
    other.map_or(Ok(()), |array| Err(invalid!("{} must hold floats", array.ty())))
}

impl GridSample {
    /// The position that coordinate -1 stands for, and the distance from there to coordinate 1.
    fn span(&self, size: &Dim, dtype: DType) -> (f64, Expr) {
        if self.align_corners { (0.0, number(size - 1, dtype)) } else { (-0.5, number(size, dtype)) }
    }

    /// The position and weight of a tap around a coordinate.
    fn tap(&self, filter: Option<Filter>, size: &Dim, coordinate: Expr, tap: &Dim) -> (Expr, Expr) {
        let (start, length) = self.span(size, coordinate.dtype());
        let point = (coordinate + 1) * &length * 0.5 + start;
        // So far out, every tap already reads the same thing, and infinities become harmless.
        let point = match self.padding_mode {
            Outside::Reflection => point,
            Outside::Zeros | Outside::Border => point.max(-3).min(&length + 3),
        };
        let (position, weight) =
            filter.map_or_else(|| (point.round(), point.like(1)), |filter| filter.tap(&point, tap));
        match self.padding_mode {
            Outside::Zeros => (position.clone(), zero_outside(&position, weight, size)),
            Outside::Border => (position, weight),
            Outside::Reflection => {
                let (distance, period) = (position - start, (&length * 2).max(1));
                ((&distance - (&distance / &period).round() * period).abs() + start, weight)
            }
        }
    }
}

impl Expand for GridSample {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, grid] = call.inputs()?;
        let sizes = spatial(&x)?;
        ensure!(grid.rank() == x.rank(), "a grid of shape {} does not fit images of shape {}", grid.shape(), x.shape());
        let places = replaced(&grid.shape()[..=sizes.len()], 0, &x.shape()[0]);
        b.require_shape(&grid, &[&places[..], &[sizes.len().into()]].concat(), "the grid")?;
        require_floats(&[&grid])?;
        let precise = if x.dtype().is_float() { widened_type(x.dtype()) } else { DType::F64 };
        let filter = match self.mode {
            Interpolation::Nearest => None,
            Interpolation::Linear => Some(Filter::Linear),
            Interpolation::Cubic => Some(Filter::Cubic(CUBIC_SLOPE)),
        };
        let taps = sizes.iter().enumerate().map(|(axis, size)| {
            Taps::new(b, size, filter.map_or(1, |filter| 2 * filter.radius()), &places, |tap, place| {
                let coordinate = widened(grid.at(&[place, &[(sizes.len() - 1 - axis).into()]].concat()));
                let (position, weight) = self.tap(filter, size, coordinate, tap);
                (position, weight.cast(precise))
            })
        });
        let taps: Vec<Taps> = taps.try_collect()?;
        let sampled = b.compute(spliced(&places, 1..1, &x.shape()[1..2]), |i| {
            let place = spliced(i, 1..2, &[]);
            let axes = taps.iter().map(|taps| (taps, &place[..])).collect_vec();
            Taps::combine(ReduceOp::Sum, &axes, |at| x.at(&[&i[..2], at].concat()).cast(precise)).cast(x.dtype())
        });
        Ok(sampled?.into())
    }
}

impl Expand for AffineGrid {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [theta, size] = call.inputs()?;
        let [batch, _, sizes @ ..] = &b.sizes(&size, "the size")?[..] else {
            return Err(invalid!("the size must have a batch, channels and spatial axes"));
        };
        let rank = sizes.len();
        b.require_shape(&theta, &[batch.clone(), rank.into(), (rank + 1).into()], "theta")?;
        require_floats(&[&theta])?;
        let coordinate = |at: &Dim, size: &Dim| {
            let real = |dim: Dim| number(dim, DType::F64);
            if self.align_corners {
                real(at * 2) / real((size - 1).maximum(1)) - 1
            } else {
                real(at * 2 + 1) / real(size.clone()) - 1
            }
        };
        let grid = b.compute([std::slice::from_ref(batch), sizes, &[rank.into()]].concat(), |i| {
            let entry = |column: usize| theta.at(&[i[0].clone(), i[rank + 1].clone(), column.into()]).cast(DType::F64);
            let terms = (0..rank).map(|axis| entry(rank - 1 - axis) * coordinate(&i[axis + 1], &sizes[axis]));
            terms.fold(entry(rank), |sum, term| sum + term).cast(theta.dtype())
        });
        Ok(grid?.into())
    }
}

impl RoiAlign {
    /// The taps, by region and bin, along the axis whose lower edge is in the given column of the regions.
    fn taps(&self, b: &mut Builder, regions: &Array, column: usize, size: &Dim, shift: RoiShift) -> Result<Taps> {
        let (count, bins) = (&regions.shape()[0], [self.output_width, self.output_height][column]);
        ensure!(bins >= 1, "the output's height and width must be positive");
        let edge = |region: &Dim, column: usize| {
            let scaled = widened(regions.at(&[region.clone(), column.into()])) * self.spatial_scale;
            if shift == RoiShift::HalfPixel { scaled - 0.5 } else { scaled }
        };
        let bin_length = |region: &Dim| {
            let length = edge(region, column + 2) - edge(region, column);
            (if shift == RoiShift::HalfPixel { length } else { length.max(1) }) / bins
        };
        let samples =
            |length: Expr| if self.sampling_ratio > 0 { length.like(self.sampling_ratio) } else { length.ceil() };
        let most = if self.sampling_ratio > 0 {
            self.sampling_ratio.min(Dim::LIMIT).into()
        } else {
            let in_region = |region: &[Dim]| samples(bin_length(&region[0])).cast(DType::I64);
            b.size(&Expr::reduce(ReduceOp::Max, std::slice::from_ref(count), in_region).max(1))?
        };
        Taps::new(b, size, most * 2, &[count.clone(), bins.into()], |tap, place| {
            let length = bin_length(&place[0]);
            let real = |dim: Dim| number(dim, length.dtype());
            let (samples, sample) = (samples(length.clone()), real(tap.div_floor(2)));
            // A region with fewer samples than the most repeats its last one.
            let within_bin = (sample.min(&samples - 1) + 0.5) * &length / &samples;
            let point = edge(&place[0], column) + real(place[1].clone()) * &length + within_bin;
            let (position, weight) = Filter::Linear.tap(&point.max(0).min(real(size - 1)), &tap.modulo(2));
            let (counts, weight) = match self.mode {
                RoiPooling::Average => (sample.lt(&samples), weight / samples),
                RoiPooling::Max => (samples.gt(0), weight),
            };
            (position, (counts & point.ge(-1) & point.le(real(size.clone()))).select(weight, 0))
        })
    }
}

impl Expand for RoiAlign {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, regions, owners] = call.inputs()?;
        let ([items, channels, height, width], [count]) = (&x.shape()[..], &owners.shape()[..]) else {
            return Err(invalid!("{} must have 4 axes, and {} must have 1", x.ty(), owners.ty()));
        };
        b.require_shape(&regions, &[count.clone(), 4.into()], "the regions")?;
        require_floats(&[&x, &regions])?;
        let shift = self.shift.unwrap_or(if call.opset >= 16 { RoiShift::HalfPixel } else { RoiShift::None });
        let (rows, columns) = (self.taps(b, &regions, 1, height, shift)?, self.taps(b, &regions, 0, width, shift)?);
        let op = if self.mode == RoiPooling::Max { ReduceOp::Max } else { ReduceOp::Sum };
        let shape = [count.clone(), channels.clone(), self.output_height.into(), self.output_width.into()];
        let pooled = b.compute(shape, |i| {
            let [row, column] = [2, 3].map(|axis| [i[0].clone(), i[axis].clone()]);
            Expr::lookup(owners.at(&i[..1]).cast(DType::I64), items, |item| {
                let element = |at: &[Dim]| widened(x.at(&[&[item, i[1].clone()], at].concat()));
                Taps::combine(op, &[(&rows, &row), (&columns, &column)], element).cast(x.dtype())
            })
        });
        Ok(pooled?.into())
    }
}
