//! Padding and cropping.

use super::prelude::*;

operators! {
    /// Adds elements at the ends of axes, or removes them for a negative amount. Before opset 11 its arguments are
    /// attributes.
    Pad { mode: PadMode = PadMode::Constant, pads: Option<Vec<i64>>, value: Option<f32> }
    /// Crops or pads with zeros to given sizes, keeping the centre.
    CenterCropPad { axes: Option<Vec<i64>> }
}

choices! {
    /// What [`Pad`] adds.
    PadMode { Constant = "constant", Reflect = "reflect", Edge = "edge", Wrap = "wrap" }
}

/// The given axes, or else all of them.
fn axes_or_all(given: Option<&Vec<i64>>, rank: usize) -> Result<Vec<usize>> {
    given.map_or_else(|| Ok((0..rank).collect()), |given| axes(given, rank))
}

/// An axis with its padding.
struct Margins {
    axis: usize,
    /// The first entry of the data that is not cropped.
    start: Dim,
    /// The number of entries that are not cropped.
    kept: Dim,
    /// The number of entries added in front of them.
    added: Dim,
}

impl PadMode {
    /// Checks that the data has the entries that this mode copies.
    fn margins(self, b: &mut Builder, axis: usize, size: &Dim, before: &Expr, after: &Expr) -> Result<Margins> {
        let (start, added, appended) = (b.size(&-before)?, b.size(before)?, b.size(after)?);
        let kept = size - &start - b.size(&-after)?;
        let widest = added.maximum(appended);
        let needed = if self == PadMode::Reflect { &widest + widest.minimum(1) } else { widest.minimum(1) };
        b.require_at_most(needed, &kept, format_args!("axis {axis} is too short for its padding"))?;
        Ok(Margins { axis, start, kept, added })
    }

    /// The entry of the data that an entry of the result copies.
    fn source(self, margins: &Margins, at: &Dim) -> Dim {
        let (at, last) = (at - &margins.added, &margins.kept - 1);
        let within_kept = match self {
            PadMode::Constant => at,
            PadMode::Edge => at.maximum(0).minimum(last),
            PadMode::Wrap => at.modulo(&margins.kept),
            PadMode::Reflect => at.maximum(-at.clone()).minimum(last * 2 - at),
        };
        within_kept + &margins.start
    }
}

impl Expand for Pad {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let pads = attribute_or_elements(b, &self.pads, call, 1, "pads")?;
        let fill = match call.optional(2)?.filter(|value| value.shape().count() != 0) {
            Some(value) => b.only_element(&value, "constant_value")?,
            None => Expr::float(x.dtype(), self.value.unwrap_or(0.0).into()),
        };
        let axes = axes_or_all(attribute_or_operand(b, &None, call, 3, "the axes")?.as_ref(), x.rank())?;
        ensure!(pads.len() == 2 * axes.len(), "pads must have {} entries, not {}", 2 * axes.len(), pads.len());

        let (mut shape, mut shifts, mut margins) = (x.shape().to_vec(), vec![Dim::ZERO; x.rank()], Vec::new());
        for (&axis, before, after) in itertools::izip!(&axes, &pads, &pads[axes.len()..]) {
            let (size, clamp) = (&x.shape()[axis], |pad: &Expr| pad.max(-Dim::LIMIT).min(Dim::LIMIT));
            let padded = Expr::index(size) + clamp(before) + clamp(after);
            shape[axis] = b.checked_size(&padded, &format!("axis {axis} is cropped by more than its size"))?;
            match self.mode {
                PadMode::Constant => shifts[axis] = b.integer(&clamp(before))?,
                mode => margins.push(mode.margins(b, axis, size, &clamp(before), &clamp(after))?),
            }
        }
        let padded = b.compute(shape, |i| {
            let mut index = i.iter().zip(&shifts).map(|(at, shift)| at - shift).collect_vec();
            margins.iter().for_each(|margins| index[margins.axis] = self.mode.source(margins, &i[margins.axis]));
            if self.mode == PadMode::Constant { x.at_or(&index, fill) } else { x.at(&index) }
        });
        Ok(padded?.into())
    }
}

impl Expand for CenterCropPad {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, sizes] = call.inputs()?;
        let (axes, sizes) = (axes_or_all(self.axes.as_ref(), x.rank())?, b.sizes(&sizes, "the shape")?);
        ensure!(sizes.len() == axes.len(), "the shape must have {} entries, not {}", axes.len(), sizes.len());
        let shape =
            axes.iter().zip(sizes).fold(x.shape().to_vec(), |shape, (&axis, size)| replaced(&shape, axis, size));
        let half_excess = |a: &Dim, b: &Dim| (a - b).maximum(0).div_floor(2);
        let source = |(at, old, new): (&Dim, &Dim, &Dim)| at + half_excess(old, new) - half_excess(new, old);
        let index = |i: &[Dim]| itertools::izip!(i, x.shape().iter(), &shape).map(source).collect_vec();
        Ok(b.compute(&shape[..], |i| x.at_or(&index(i), Expr::int(x.dtype(), 0)))?.into())
    }
}
