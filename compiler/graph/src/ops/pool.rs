//! Pooling: reductions over a sliding window, or over all of the spatial axes.

use std::ops::Range;

use super::prelude::*;
use super::reduce::mean;
use super::window::{Fit, Slide, Window, positions, spatial, within};

operators! {
    /// The greatest element of each window and, on request, its offset in the input.
    MaxPool { window: Window, ceil_mode: bool = false, storage_order: bool = false }
    /// The mean of each window.
    AveragePool { window: Window, ceil_mode: bool = false, count_include_pad: bool = false }
    /// The p-norm of each window.
    LpPool { window: Window, ceil_mode: bool = false, p: i64 = 2 }
    /// The greatest element of each channel.
    GlobalMaxPool {}
    /// The mean of each channel.
    GlobalAveragePool {}
    /// The p-norm of each channel.
    GlobalLpPool { p: i64 = 2 }
}

/// Where this many windows share a row, it pays to pool the rows first and store them.
const SEPARATED_OVERLAP: i64 = 5;

/// The index maps of a pooling.
pub(crate) struct Pooling {
    slides: Vec<Slide>,
    kernel: Vec<Dim>,
    /// The spatial sizes of the data.
    sizes: Shape,
    /// The shape of the result.
    pub(crate) shape: Shape,
}

impl Pooling {
    /// Checks that the window fits the data.
    pub(crate) fn new(b: &mut Builder, window: &Window, ceil_mode: bool, x: &Array) -> Result<Pooling> {
        let sizes = spatial(x)?;
        let kernel = window.kernel(sizes.len())?;
        let slides =
            window.slides(b, sizes, &kernel, if ceil_mode { Fit::LastOverhangs } else { Fit::FirstOverhangs })?;
        let shape = x.shape()[..2].iter().chain(slides.iter().map(|slide| &slide.places)).collect();
        Ok(Pooling { slides, kernel, sizes: sizes.into(), shape })
    }

    /// Combines `element(index in the data)` over some spatial axes of the window at the index `i`, without the padding.
    ///
    /// Each row of the window is a reduction of its own, which the windows above and below it can share.
    fn reduce(&self, op: ReduceOp, axes: Range<usize>, i: &[Dim], element: impl FnOnce(&[Dim]) -> Expr) -> Expr {
        let (rows, row) = self.kernel[axes.clone()].split_at(axes.len() - 1);
        let window = 2 + axes.start..2 + axes.end;
        Expr::reduce(op, rows, |outer| {
            Expr::reduce(op, row, |inner| {
                let place = positions(&self.slides[axes.clone()], &i[window.clone()], &[outer, inner].concat());
                let value = element(&spliced(i, window, &place));
                let identity = op.identity(value.dtype());
                Expr::guard(within(&place, &self.sizes[axes]), value, identity)
            })
        })
    }

    /// Combines `term` of each element of each window, and applies `finish` to the total and its index.
    fn apply(
        &self,
        b: &mut Builder,
        op: ReduceOp,
        x: &Array,
        term: impl FnOnce(Expr) -> Expr,
        finish: impl FnOnce(Expr, &[Dim]) -> Expr,
    ) -> Result<Array> {
        let last = self.kernel.len() - 1;
        // How many windows read each element.
        let overlap = |slide: &Slide| slide.kernel.estimate() / slide.stride;
        if self.slides[..last].iter().map(overlap).max() < Some(SEPARATED_OVERLAP) {
            return b.compute(&self.shape, |i| finish(self.reduce(op, 0..last + 1, i, |at| term(x.at(at))), i));
        }
        let across = b.compute(replaced(x.shape(), 2 + last, &self.shape[2 + last]), |i| {
            self.reduce(op, last..last + 1, i, |at| term(x.at(at)))
        })?;
        b.compute(&self.shape, |i| finish(self.reduce(op, 0..last, i, |at| across.at(at)), i))
    }

    /// The number of taps of the window of the result's element `i` that fall in the data, or also in its padding.
    ///
    /// ONNX's text does not say whether taps that `ceil_mode` puts past the padding count as padding. Models come from
    /// PyTorch, where they do not. It has no dilated mean, so that follows ONNX's reference, where they do.
    fn count(&self, i: &[Dim], with_padding: bool, dtype: DType) -> Expr {
        if with_padding && self.slides.iter().any(|slide| slide.dilation > 1) {
            return number(self.kernel.iter().product::<Dim>(), dtype);
        }
        let along = |(slide, place, size): (&Slide, &Dim, &Dim)| {
            let (low, high) =
                if with_padding { (-slide.before.clone(), size + &slide.after) } else { (0.into(), size.clone()) };
            let start = slide.position(place, &Dim::ZERO);
            let skipped = (low - &start).maximum(0).div_ceil(slide.dilation);
            (high - start).div_ceil(slide.dilation).minimum(&slide.kernel) - skipped
        };
        let factors = itertools::izip!(&self.slides, &i[2..], self.sizes.iter()).map(along);
        factors.fold(Expr::int(dtype, 1), |count, factor| count * number(factor, dtype))
    }
}

impl Expand for MaxPool {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let pooling = Pooling::new(b, &self.window, self.ceil_mode, &x)?;
        let greatest = pooling.apply(b, ReduceOp::Max, &x, |x| x, |greatest, _| greatest)?;
        if !call.wants(1) {
            return Ok(greatest.into());
        }
        let (none, sizes) = (ReduceOp::Min.identity(DType::I64), &pooling.sizes);
        let offsets = b.compute(&pooling.shape, |i| {
            let first = pooling.reduce(ReduceOp::Min, 0..sizes.len(), i, |at| {
                let is_greatest = x.at(at).equals(greatest.at(i)) | x.at(at).differs(x.at(at));
                is_greatest.select(Expr::index(sizes.offset(&at[2..])), none)
            });
            let plane = Shape::from(&x.shape()[..2]).offset(&i[..2]) * sizes.count();
            Expr::index(plane) + if self.storage_order { column_major(first, sizes) } else { first }
        })?;
        Ok([greatest, offsets].into())
    }
}

/// The column-major offset of the element with this row-major one.
fn column_major(mut offset: Expr, sizes: &[Dim]) -> Expr {
    let mut transposed = Expr::index(0);
    for size in sizes.iter().rev().map(Expr::index) {
        transposed = transposed * &size + &offset % &size;
        offset = offset / size;
    }
    transposed
}

impl AveragePool {
    /// The means of the windows of `x`.
    pub fn apply(&self, b: &mut Builder, x: &Array) -> Result<Array> {
        let pooling = Pooling::new(b, &self.window, self.ceil_mode, x)?;
        pooling.apply(b, ReduceOp::Sum, x, widened, |sum, i| {
            (&sum / pooling.count(i, self.count_include_pad, sum.dtype())).cast(x.dtype())
        })
    }
}

impl Expand for AveragePool {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        Ok(self.apply(b, &call.input(0)?)?.into())
    }
}

/// `|x|` to the power `p`.
fn magnitude(x: Expr, p: i64) -> Expr {
    match (widened(x), p) {
        (x, 1) => x.abs(),
        (x, 2) => &x * &x,
        (x, _) => x.abs().pow(p),
    }
}

/// The inverse of [`magnitude`].
fn root(x: Expr, p: i64) -> Expr {
    match p {
        1 => x,
        2 => x.sqrt(),
        _ => x.pow(1.0 / p as f64),
    }
}

/// The p-norm along some axes, which stay with size 1. Narrow floats give `float`.
pub(crate) fn norm(b: &mut Builder, x: &Array, axes: &[usize], p: i64) -> Result<Array> {
    ensure!(p > 0, "p must be positive, not {p}");
    b.reduce_with(ReduceOp::Sum, x.shape(), axes, true, |i| magnitude(x.at(i), p), |sum, _| root(sum, p))
}

impl Expand for LpPool {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let (x, p) = (call.input(0)?, self.p);
        ensure!(p > 0, "p must be positive, not {p}");
        let pooling = Pooling::new(b, &self.window, self.ceil_mode, &x)?;
        Ok(pooling.apply(b, ReduceOp::Sum, &x, |x| magnitude(x, p), |sum, _| root(sum, p).cast(x.dtype()))?.into())
    }
}

fn spatial_axes(x: &Array) -> Result<Vec<usize>> {
    ensure!(x.rank() >= 2, "{} has no channels", x.ty());
    Ok((2..x.rank()).collect())
}

impl Expand for GlobalMaxPool {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        Ok(b.reduce(ReduceOp::Max, &x, &spatial_axes(&x)?, true)?.into())
    }
}

impl GlobalAveragePool {
    /// The mean of each channel of `x`.
    pub fn apply(b: &mut Builder, x: &Array) -> Result<Array> {
        mean(b, x, &spatial_axes(x)?, true)
    }
}

impl Expand for GlobalAveragePool {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        Ok(GlobalAveragePool::apply(b, &call.input(0)?)?.into())
    }
}

impl Expand for GlobalLpPool {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let norms = norm(b, &x, &spatial_axes(&x)?, self.p)?;
        Ok(b.cast(&norms, x.dtype())?.into())
    }
}
