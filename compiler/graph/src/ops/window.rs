//! The geometry of a window that slides over the spatial axes, shared by convolution and pooling.

use super::prelude::*;

operators! {
    /// The attributes that place a sliding window. An empty list stands for its default.
    Window {
        auto_pad: AutoPad = AutoPad::NotSet,
        kernel_shape: Vec<i64> = Vec::new(),
        strides: Vec<i64> = Vec::new(),
        dilations: Vec<i64> = Vec::new(),
        pads: Vec<i64> = Vec::new(),
    }
}

choices! {
    /// How the padding is chosen.
    AutoPad { NotSet = "NOTSET" | "", Valid = "VALID", SameUpper = "SAME_UPPER", SameLower = "SAME_LOWER" }
}

/// Where a window may overhang the padding at the end of an axis.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fit {
    /// Nowhere, and it must have a place.
    Inside,
    /// At its first place, by less than a stride. ONNX's shape inference and ONNX Runtime allow this of a pooling.
    FirstOverhangs,
    /// At its last place, as long as that starts before the padding: `ceil_mode`.
    LastOverhangs,
}

/// How a window slides along one axis.
#[derive(Clone, Debug)]
pub(crate) struct Slide {
    /// The number of taps.
    pub(crate) kernel: Dim,
    pub(crate) stride: i64,
    pub(crate) dilation: i64,
    /// The padding at the start of the axis.
    pub(crate) before: Dim,
    /// The padding at its end.
    pub(crate) after: Dim,
    /// The number of places that the window takes.
    pub(crate) places: Dim,
}

impl Slide {
    /// The distance that the window covers.
    pub(crate) fn reach(&self) -> Dim {
        (&self.kernel - 1) * self.dilation + 1
    }

    /// Pads both ends alike, if `total` is positive. An odd element goes to the start unless `auto_pad` says otherwise.
    pub(crate) fn share_padding(&mut self, total: Dim, auto_pad: AutoPad) {
        let total = total.maximum(0);
        self.before = if auto_pad == AutoPad::SameUpper { total.div_floor(2) } else { total.div_ceil(2) };
        self.after = total - &self.before;
    }

    /// The position in the unpadded axis of a tap of the window at a place.
    pub(crate) fn position(&self, place: &Dim, tap: &Dim) -> Dim {
        place * self.stride + tap * self.dilation - &self.before
    }
}

/// [`Slide::position`] along each axis.
pub(crate) fn positions(slides: &[Slide], places: &[Dim], taps: &[Dim]) -> Vec<Dim> {
    itertools::izip!(slides, places, taps).map(|(slide, place, tap)| slide.position(place, tap)).collect()
}

/// The spatial sizes of a tensor laid out as batch, channels and at least one more axis.
pub(crate) fn spatial(x: &Array) -> Result<&[Dim]> {
    ensure!(x.rank() >= 3, "{} has no spatial axis", x.ty());
    Ok(&x.shape()[2..])
}

/// The element of `x` at an index, or `fill` if that is outside its spatial axes.
pub(crate) fn padded(x: &Array, index: &[Dim], fill: Expr) -> Expr {
    Expr::guard(within(&index[2..], &x.shape()[2..]), x.at(index), fill)
}

/// The bounds of a guard that holds where an index is in range.
pub(crate) fn within(index: &[Dim], sizes: &[Dim]) -> Vec<Dim> {
    index.iter().zip(sizes).flat_map(|(at, size)| [at.clone(), size - 1 - at]).collect()
}

/// A list attribute with `length` entries of at least `least`, which is also their default.
pub(crate) fn per_axis(list: &[i64], length: usize, least: i64, name: &str) -> Result<Vec<i64>> {
    ensure!(list.is_empty() || list.len() == length, "{name} must have {length} entries, not {}", list.len());
    let range = least..=i32::MAX.into();
    ensure!(list.iter().all(|entry| range.contains(entry)), "an entry of {name} {} is outside {range:?}", repr(list));
    Ok(if list.is_empty() { vec![least; length] } else { list.to_vec() })
}

impl Window {
    /// The window of an operator that has no `auto_pad`.
    pub(crate) fn explicit(kernel_shape: &[i64], strides: &[i64], dilations: &[i64], pads: &[i64]) -> Window {
        let [kernel_shape, strides, dilations, pads] = [kernel_shape, strides, dilations, pads].map(<[i64]>::to_vec);
        Window { auto_pad: AutoPad::NotSet, kernel_shape, strides, dilations, pads }
    }

    /// The size of the window along each of `rank` axes, as the attribute gives it.
    pub(crate) fn kernel(&self, rank: usize) -> Result<Vec<Dim>> {
        ensure!(!self.kernel_shape.is_empty(), "the attribute \"kernel_shape\" is missing");
        Ok(per_axis(&self.kernel_shape, rank, 1, "kernel_shape")?.into_iter().map(Dim::from).collect())
    }

    /// The attributes along each axis, with the explicit padding and no places yet.
    pub(crate) fn unplaced(&self, b: &mut Builder, kernel: &[Dim]) -> Result<Vec<Slide>> {
        let rank = kernel.len();
        if !self.kernel_shape.is_empty() {
            for (stated, size) in self.kernel(rank)?.iter().zip(kernel) {
                b.require_equal(stated, size, "kernel_shape differs from the shape of the weights")?;
            }
        }
        kernel.iter().try_for_each(|size| b.require_at_most(1, size, "the window is empty"))?;
        let strides = per_axis(&self.strides, rank, 1, "strides")?;
        let dilations = per_axis(&self.dilations, rank, 1, "dilations")?;
        let pads = per_axis(if self.auto_pad == AutoPad::NotSet { &self.pads } else { &[] }, 2 * rank, 0, "pads")?;
        let slide = |axis: usize| Slide {
            kernel: kernel[axis].clone(),
            stride: strides[axis],
            dilation: dilations[axis],
            before: pads[axis].into(),
            after: pads[rank + axis].into(),
            places: Dim::ZERO,
        };
        Ok((0..rank).map(slide).collect())
    }

    /// How a window of this size slides over axes of these sizes.
    pub(crate) fn slides(&self, b: &mut Builder, sizes: &[Dim], kernel: &[Dim], fit: Fit) -> Result<Vec<Slide>> {
        let mut slides = self.unplaced(b, kernel)?;
        for (slide, size) in slides.iter_mut().zip(sizes) {
            if matches!(self.auto_pad, AutoPad::SameUpper | AutoPad::SameLower) {
                slide.places = size.div_ceil(slide.stride);
                slide.share_padding((&slide.places - 1) * slide.stride + slide.reach() - size, self.auto_pad);
                continue;
            }
            let room = size + &slide.before + &slide.after - slide.reach();
            let inside = room.div_floor(slide.stride) + 1;
            let always_fits = (&slide.before + &slide.after + 1).at_least(slide.reach());
            let problem = "the window does not fit in the padded input";
            slide.places = match fit {
                Fit::LastOverhangs if self.auto_pad == AutoPad::NotSet => {
                    (room + slide.stride - 1).minimum(size + &slide.before - 1).div_floor(slide.stride) + 1
                }
                Fit::Inside => inside,
                _ if always_fits || slide.stride == 1 => inside,
                _ if room.as_i64().is_none()
                    && (&slide.before + &slide.after + slide.stride).at_least(slide.reach()) =>
                {
                    b.require_at_most(1 - slide.stride, room, problem).map(|()| inside.maximum(1))?
                }
                // Here even data that is not empty may leave no place, since the quotient is truncated.
                _ => (&room + slide.stride - 1).minimum(room.maximum(0)).div_floor(slide.stride) + 1,
            };
            b.require_at_most(i64::from(fit == Fit::Inside), &slide.places, problem)?;
        }
        Ok(slides)
    }
}
