//! Operators that read a tensor at indices from the data.

use super::prelude::*;

operators! {
    /// Takes the slices of an axis that a tensor of indices names.
    Gather { axis: i64 = 0 }
    /// Takes one element for each index, at that index along an axis.
    GatherElements { axis: i64 = 0 }
    /// Takes the slices that tuples of indices name.
    GatherNd { batch_dims: i64 = 0 }
}

/// The data and its indices, which must be integers.
fn operands(call: &Call) -> Result<[Array; 2]> {
    let [x, indices] = call.inputs()?;
    ensure!(indices.dtype().is_integer(), "the indices must be integers, not {}", indices.dtype());
    Ok([x, indices])
}

impl Expand for Gather {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, indices] = operands(call)?;
        let axis = axis(self.axis, x.rank())?;
        let (size, taken) = (&x.shape()[axis], axis..axis + indices.rank());
        let shape = spliced(x.shape(), axis..axis + 1, indices.shape());
        let only = (indices.shape().count() == 1).then(|| indices.at(&vec![Dim::ZERO; indices.rank()]));
        if let Some(index) = only.and_then(|only| b.known(&only)?.as_i64()) {
            let least_size = if index < 0 { index.saturating_neg() } else { index.saturating_add(1) };
            b.require_at_most(least_size, size, format_args!("axis {axis} is too short for the index {index}"))?;
            let position = if index < 0 { size + index } else { index.into() };
            return Ok(b.compute(shape, |i| x.at(&spliced(i, taken, &[position])))?.into());
        }
        let gathered = b.compute(shape, |i| {
            lookup_wrapped(indices.at(&i[taken.clone()]), size, |position| x.at(&spliced(i, taken, &[position])))
        });
        Ok(gathered?.into())
    }
}

impl Expand for GatherElements {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, indices] = operands(call)?;
        let axis = axis(self.axis, x.rank())?;
        let problem = format!("indices of shape {} do not fit data of shape {}", indices.shape(), x.shape());
        ensure!(indices.rank() == x.rank(), "{problem}");
        for other in (0..x.rank()).filter(|&other| other != axis) {
            b.require_at_most(&indices.shape()[other], &x.shape()[other], &problem)?;
        }
        let element = |i: &[Dim]| lookup_wrapped(indices.at(i), &x.shape()[axis], |at| x.at(&replaced(i, axis, at)));
        Ok(b.compute(indices.shape(), element)?.into())
    }
}

impl Expand for GatherNd {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, indices] = operands(call)?;
        let problem = format!("indices of shape {} do not fit data of shape {}", indices.shape(), x.shape());
        let (length, tuples) = indices.shape().split_last().ok_or_else(|| invalid!("{problem}"))?;
        let length = length.as_usize().ok_or_else(|| b.needs_constant(&indices, "the length of an index"))?;
        let batch = usize::try_from(self.batch_dims).ok().filter(|&batch| batch <= tuples.len());
        let batch = batch.ok_or_else(|| invalid!("batch_dims is {}", self.batch_dims))?;
        ensure!(batch + length <= x.rank(), "{problem}");
        for (ours, theirs) in tuples.iter().zip(&x.shape()[..batch]) {
            b.require_equal(ours, theirs, &problem)?;
        }
        let gathered = b.compute([tuples, &x.shape()[batch + length..]].concat(), |i| {
            let (tuple, rest) = i.split_at(tuples.len());
            let positions = (0..length).map(|k| indices.at(&[tuple, &[k.into()]].concat())).collect_vec();
            element_at(&x, tuple[..batch].to_vec(), &positions, rest)
        });
        Ok(gathered?.into())
    }
}

/// The element of `x` whose index is `before`, then `positions` from the data, then `after`.
fn element_at(x: &Array, before: Vec<Dim>, positions: &[Expr], after: &[Dim]) -> Expr {
    let Some((position, later)) = positions.split_first() else { return x.at(&[&before, after].concat()) };
    lookup_wrapped(position.clone(), &x.shape()[before.len()], |at| {
        element_at(x, [before, vec![at]].concat(), later, after)
    })
}
