//! Resizing: the nearest element in one step, or an interpolation along one axis after another.

use super::interpolate::{Filter, Interpolation, Taps, clamped, lookup_all, zero_outside};
use super::prelude::*;
use crate::expand::OpError;

operators! {
    /// Resamples axes, by given factors or to given sizes.
    Resize {
        mode: Interpolation = Interpolation::Nearest,
        alignment as "coordinate_transformation_mode": Alignment = Alignment::HalfPixel,
        nearest_mode: Option<Rounding>,
        cubic_coeff_a: f32 = -0.75,
        antialias: bool = false,
        exclude_outside: bool = false,
        extrapolation_value: f32 = 0.0,
        axes: Option<Vec<i64>>,
        aspect as "keep_aspect_ratio_policy": Aspect = Aspect::Stretch,
    }
    /// The older form of [`Resize`]. Before opset 9 the factors are an attribute.
    Upsample { mode: Interpolation = Interpolation::Nearest, scales: Option<Vec<f32>> }
}

choices! {
    /// How the places of the result lie over the input.
    Alignment {
        HalfPixel = "half_pixel",
        HalfPixelSymmetric = "half_pixel_symmetric",
        PytorchHalfPixel = "pytorch_half_pixel",
        TfHalfPixelForNn = "tf_half_pixel_for_nn",
        AlignCorners = "align_corners",
        Asymmetric = "asymmetric",
        Crop = "tf_crop_and_resize",
    }
    /// Which element counts as the nearest.
    Rounding { HalfDown = "round_prefer_floor", HalfUp = "round_prefer_ceil", Floor = "floor", Ceil = "ceil" }
    /// Whether given sizes are met exactly, or bound a result that has the proportions of the input.
    Aspect { Stretch = "stretch", NotLarger = "not_larger", NotSmaller = "not_smaller" }
}

/// The greatest denominator of a constant factor that gives a symbolic size rather than a run-time one.
const FINEST_FRACTION: i64 = 1 << 10;

/// How one axis changes. Expressions are `double` unless stated.
struct Change {
    axis: usize,
    old: Dim,
    new: Dim,
    scale: Scale,
    /// The whole number that the scale is known to be.
    repeats: Option<i64>,
    /// The start and end of the part that is read, as fractions of the axis, unless it is all read.
    region: Option<[Expr; 2]>,
}

enum Scale {
    /// A `float` from the model.
    Factor(Expr),
    /// A quotient, kept apart so that a place that falls on an element does so exactly.
    Ratio(Expr, Expr),
}

fn real(size: impl Into<Dim>) -> Expr {
    number(size, DType::F64)
}

impl Scale {
    fn value(&self) -> Expr {
        match self {
            Scale::Factor(factor) => factor.cast(DType::F64),
            Scale::Ratio(new, old) => new / old,
        }
    }

    /// A length in the result as one in the input. Where it decides between elements, the quotient is no more precise
    /// than the factor, so that 3 / 0.6 is 5.
    fn undo(&self, length: Expr, mode: Interpolation) -> Expr {
        match self {
            Scale::Factor(factor) if mode == Interpolation::Nearest => {
                (length.cast(DType::F32) / factor).cast(DType::F64)
            }
            Scale::Factor(_) => length / self.value(),
            Scale::Ratio(new, old) => length * old / new,
        }
    }
}

impl Change {
    fn by_factor(b: &mut Builder, axis: usize, old: &Dim, factor: Expr) -> Result<Change> {
        let factor = factor.cast(DType::F32);
        let positive = b.integer(&factor.gt(0))?;
        b.require_equal(positive, 1, "a scale is not positive")?;
        let parts = factor.as_number().map(|factor| factor * FINEST_FRACTION as f64);
        let parts = parts.filter(|&parts| parts.fract() == 0.0 && parts <= i32::MAX.into()).map(|parts| parts as i64);
        let new = match parts {
            Some(parts) => (old * parts).div_floor(FINEST_FRACTION),
            None => {
                let scaled = (number(old, DType::F32) * &factor).cast(DType::I64);
                b.size(&factor.equals(1).select(Expr::index(old), scaled))?
            }
        };
        let repeats = parts.filter(|parts| parts % FINEST_FRACTION == 0).map(|parts| parts / FINEST_FRACTION);
        Ok(Change { axis, old: old.clone(), new, scale: Scale::Factor(factor), repeats, region: None })
    }

    fn to_size(b: &Builder, axis: usize, old: &Dim, new: Dim) -> Change {
        let guess = new.estimate().checked_div(old.estimate()).unwrap_or(1).max(1);
        let repeats = b.proves_equal(&new, &(old * guess)).then_some(guess);
        Change { axis, old: old.clone(), scale: Scale::Ratio(real(&new), real(old)), new, repeats, region: None }
    }

    /// The order of the passes. They shrink the tensor early and grow it late, and the one along the innermost axis,
    /// which is the slowest, runs while the tensor is smallest.
    fn turn(&self) -> (bool, i64) {
        let grows = self.new.estimate() >= self.old.estimate();
        (grows, if grows { -(self.axis as i64) } else { self.axis as i64 })
    }
}

/// The entries of a list of `length` floats, as literals if they are known.
fn floats(b: &mut Builder, list: &Array, length: usize, what: &str) -> Result<Vec<Expr>> {
    ensure!(list.dtype().is_float(), "{what} must be floats, not {}", list.dtype());
    b.require_shape(list, &[length.into()], what)?;
    Ok(match b.value(list).and_then(|list| list.to_f64s()) {
        Some(entries) => entries.into_iter().map(|entry| Expr::float(widened_type(list.dtype()), entry)).collect(),
        None => (0..length).map(|at| widened(list.at(&[at.into()]))).collect(),
    })
}

impl Resize {
    /// What opset 10 and `Upsample` mean.
    fn legacy(mode: Interpolation) -> Resize {
        Resize {
            mode,
            alignment: Alignment::Asymmetric,
            nearest_mode: None,
            cubic_coeff_a: -0.75,
            antialias: false,
            exclude_outside: false,
            extrapolation_value: 0.0,
            axes: None,
            aspect: Aspect::Stretch,
        }
    }

    fn by_factors(b: &mut Builder, x: &Array, axes: &[usize], scales: &Array) -> Result<Vec<Change>> {
        let factors = floats(b, scales, axes.len(), "the scales")?;
        axes.iter().zip(factors).map(|(&axis, factor)| Change::by_factor(b, axis, &x.shape()[axis], factor)).collect()
    }

    fn to_sizes(&self, b: &mut Builder, x: &Array, axes: &[usize], sizes: &Array) -> Result<Vec<Change>> {
        let sizes = b.sizes(sizes, "the sizes")?;
        ensure!(sizes.len() == axes.len(), "the sizes must have {} entries, not {}", axes.len(), sizes.len());
        let changes = axes.iter().zip(sizes).map(|(&axis, new)| Change::to_size(b, axis, &x.shape()[axis], new));
        let changes = changes.collect_vec();
        let ratios = changes.iter().map(|change| change.scale.value());
        let common = match self.aspect {
            Aspect::Stretch => None,
            Aspect::NotLarger => ratios.reduce(|a, b| a.min(b)),
            Aspect::NotSmaller => ratios.reduce(|a, b| a.max(b)),
        };
        let Some(common) = common else { return Ok(changes) };
        let proportional = |change: Change| {
            let new = b.size(&(&common * real(&change.old) + 0.5))?;
            Ok(Change { new, scale: Scale::Ratio(common.clone(), real(1)), repeats: None, ..change })
        };
        changes.into_iter().map(proportional).collect()
    }

    /// The point of the input that a place of the result stands for.
    fn point(&self, change: &Change, place: &Dim) -> Expr {
        let (at, last, steps) = (real(place), real(&change.old - 1), real(&change.new - 1));
        let centre = change.scale.undo(&at + 0.5, self.mode);
        match (self.alignment, &change.region) {
            (Alignment::Asymmetric, _) => change.scale.undo(at, self.mode),
            (Alignment::HalfPixel, _) => centre - 0.5,
            (Alignment::TfHalfPixelForNn, _) => centre,
            (Alignment::PytorchHalfPixel, _) => steps.gt(0).select(centre - 0.5, 0),
            (Alignment::HalfPixelSymmetric, _) => {
                centre - 0.5 + (real(&change.old) - change.scale.undo(real(&change.new), self.mode)) * 0.5
            }
            (Alignment::AlignCorners, _) => at * last / steps.max(1),
            (Alignment::Crop, region) => {
                let [start, end] = region.clone().unwrap_or([real(0), real(1)]);
                let length = (end - &start) * &last;
                start * last + steps.gt(0).select(at * &length / &steps, &length * 0.5)
            }
        }
    }

    /// Whether the axis is known to stay as it is.
    fn keeps(&self, change: &Change) -> bool {
        change.repeats == Some(1) && change.region.is_none() && self.alignment != Alignment::TfHalfPixelForNn
    }

    /// How many times in a row each element is the nearest, if that is known to be the same for all.
    fn run_length(&self, change: &Change) -> Option<i64> {
        use Alignment::{Asymmetric, HalfPixel, HalfPixelSymmetric, PytorchHalfPixel, TfHalfPixelForNn};
        change.repeats.filter(|_| match self.nearest_mode {
            None | Some(Rounding::Floor) => matches!(self.alignment, Asymmetric | TfHalfPixelForNn),
            Some(Rounding::Ceil) => false,
            Some(_) => matches!(self.alignment, HalfPixel | HalfPixelSymmetric | PytorchHalfPixel),
        })
    }

    fn nearest_position(&self, change: &Change, place: &Dim) -> Expr {
        let point = self.point(change, place);
        let position = match self.nearest_mode {
            Some(Rounding::HalfDown) => (point - 0.5).ceil(),
            Some(Rounding::HalfUp) => (point + 0.5).floor(),
            Some(Rounding::Floor) => point.floor(),
            Some(Rounding::Ceil) => point.ceil(),
            None => change.scale.value().lt(1).select(point.ceil(), point.floor()),
        };
        clamped(position, &change.old)
    }

    fn nearest(&self, b: &mut Builder, x: &Array, changes: &[Change]) -> Result<Array> {
        let (mut shape, mut runs, mut tables) = (x.shape().to_vec(), vec![1; x.rank()], Vec::new());
        for change in changes {
            shape[change.axis] = change.new.clone();
            match self.run_length(change) {
                Some(length) => runs[change.axis] = length,
                None => {
                    tables.push((change, b.compute([change.new.clone()], |i| self.nearest_position(change, &i[0]))?))
                }
            }
        }
        b.compute(shape, |i| {
            let mut index = i.iter().zip(runs).map(|(at, length)| at.div_floor(length)).collect_vec();
            let positions = tables.iter().map(|(change, table)| (table.at(&[i[change.axis].clone()]), &change.old));
            lookup_all(&positions.collect_vec(), |found| {
                tables.iter().zip(found).for_each(|((change, _), at)| index[change.axis] = at.clone());
                x.at(&index)
            })
        })
    }

    fn taps(&self, b: &mut Builder, change: &Change, filter: Filter, dtype: DType) -> Result<Taps> {
        // Against aliasing, the filter widens as much as the axis shrinks.
        let (squeeze, reach) = if self.antialias {
            let squeeze = change.scale.value().max(real(1) / real(&change.old * 2 + 1)).min(1);
            let reach = b.size(&(real(filter.radius()) / &squeeze).ceil())?;
            (squeeze, reach)
        } else {
            (real(1), filter.radius().into())
        };
        let taps = Taps::new(b, &change.old, &reach * 2, std::slice::from_ref(&change.new), |tap, place| {
            let point = self.point(change, &place[0]);
            let position = point.floor() + real(tap + 1 - &reach);
            let weight = filter.weight((&position - point) * &squeeze).cast(dtype);
            let weight = if self.exclude_outside { zero_outside(&position, weight, &change.old) } else { weight };
            (position, weight)
        })?;
        if self.antialias || self.exclude_outside { taps.normalised(b) } else { Ok(taps) }
    }

    fn interpolated(&self, b: &mut Builder, x: &Array, changes: &[Change], filter: Filter) -> Result<Array> {
        let dtype = x.dtype();
        ensure!(MapOp::Add.accepts(dtype), "{dtype} cannot be interpolated");
        let precise = if dtype.size() >= 4 && dtype != DType::F32 { DType::F64 } else { DType::F32 };
        let mut result = b.cast(x, precise)?;
        for change in changes.iter().sorted_by_key(|change| change.turn()) {
            let (taps, axis) = (self.taps(b, change, filter, precise)?, change.axis);
            result = b.compute(replaced(result.shape(), axis, &change.new), |i| {
                Taps::combine(ReduceOp::Sum, &[(&taps, &i[axis..=axis])], |at| result.at(&replaced(i, axis, &at[0])))
            })?;
        }
        match dtype.integer_range() {
            Some((least, greatest)) => {
                b.map([&result], |[x]| x.round().max(least as f64).min(greatest as f64).cast(dtype))
            }
            None => b.cast(&result, dtype),
        }
    }

    fn apply(&self, b: &mut Builder, x: &Array, mut changes: Vec<Change>) -> Result<Array> {
        changes.retain(|change| !self.keeps(change));
        let resized = match self.mode {
            _ if changes.is_empty() => return Ok(x.clone()),
            Interpolation::Nearest => self.nearest(b, x, &changes)?,
            Interpolation::Linear => self.interpolated(b, x, &changes, Filter::Linear)?,
            Interpolation::Cubic => self.interpolated(b, x, &changes, Filter::Cubic(self.cubic_coeff_a))?,
        };
        if self.alignment != Alignment::Crop {
            return Ok(resized);
        }
        b.compute(resized.shape(), |i| {
            changes.iter().fold(resized.at(i), |element, change| {
                let point = self.point(change, &i[change.axis]);
                (point.ge(0) & point.le(real(&change.old - 1))).select(element, self.extrapolation_value)
            })
        })
    }
}

impl Expand for Resize {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        if call.opset < 11 {
            return Upsample { mode: self.mode, scales: None }.expand(b, call);
        }
        let x = call.input(0)?;
        let axes = self.axes.as_ref().map_or_else(|| Ok((0..x.rank()).collect()), |given| axes(given, x.rank()))?;
        let list = |position| Ok::<_, OpError>(call.optional(position)?.filter(|list| list.shape().count() != 0));
        let region = list(1)?.filter(|_| self.alignment == Alignment::Crop);
        let mut changes = match (list(2)?, list(3)?) {
            (Some(scales), None) => Resize::by_factors(b, &x, &axes, &scales)?,
            (None, Some(sizes)) => self.to_sizes(b, &x, &axes, &sizes)?,
            (Some(scales), Some(sizes)) if scales.shape().to_static().is_none() => {
                b.require_equal(scales.shape().count(), 0, "the scales must be empty when there are sizes")?;
                self.to_sizes(b, &x, &axes, &sizes)?
            }
            _ => return Err(invalid!("it needs either scales or sizes")),
        };
        if let Some(region) = region {
            let bounds = floats(b, &region, 2 * axes.len(), "roi")?;
            for (change, start, end) in itertools::izip!(&mut changes, &bounds, &bounds[axes.len()..]) {
                let whole = start.as_number() == Some(0.0) && end.as_number() == Some(1.0);
                change.region = (!whole).then(|| [start, end].map(|bound| bound.cast(DType::F64)));
            }
        }
        let nearest_mode = self.nearest_mode.or(Some(Rounding::HalfDown));
        Ok(Resize { nearest_mode, ..self.clone() }.apply(b, &x, changes)?.into())
    }
}

impl Expand for Upsample {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let scales = match &self.scales {
            Some(scales) => b.constant(Tensor::vector(scales)),
            None => call.input(1)?,
        };
        let changes = Resize::by_factors(b, &x, &(0..x.rank()).collect_vec(), &scales)?;
        Ok(Resize::legacy(self.mode).apply(b, &x, changes)?.into())
    }
}
