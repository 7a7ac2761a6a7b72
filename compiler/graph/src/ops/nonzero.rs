//! Operators that keep the places where a condition holds, so that the data decides their size.

use super::prelude::*;
use super::routines::{Frame, Val, int64s, routine};

operators! {
    /// The index of each element that is not zero, as a column.
    NonZero {}
    /// The slices of an axis for which a condition holds; without an axis, the elements.
    Compress { axis: Option<i64> }
}

/// Folds `body(index, carried)` over every index that begins with `outer` and goes on below `sizes`, in order.
fn fold_indices<'b>(
    f: &Frame<'b>,
    outer: &[Val<'b>],
    sizes: &[Val<'b>],
    initial: Val<'b>,
    body: &dyn Fn(&[Val<'b>], Val<'b>) -> Val<'b>,
) -> Val<'b> {
    let Some((&size, inner)) = sizes.split_first() else { return body(outer, initial) };
    f.fold(size, initial, |at, carried| fold_indices(f, &[outer, &[at]].concat(), inner, carried, body))
}

/// The matrix `[rank, count]` of the indices at which `x` is not zero.
fn nonzero(b: &mut Builder, x: &Array) -> Result<Array> {
    let holds = b.cast(x, DType::Bool)?;
    let count = b.size(&Expr::sum(x.shape(), |i| holds.at(i).cast(DType::I64)))?;
    let result = int64s([x.rank().into(), count.clone()]);
    let [indices] = routine(b, "nonzero", [&holds], [result], |f, [holds], [indices]| {
        let (sizes, count) = (x.shape().iter().map(|size| f.size(size)).collect_vec(), f.size(count));
        fold_indices(f, &[], &sizes, f.size(0), &|index, found| {
            let offset = index.iter().zip(&sizes).fold(f.size(0), |offset, (&at, &size)| offset * size + at);
            let record = || {
                f.checked(found, count, || {
                    index.iter().enumerate().for_each(|(axis, &at)| indices.set(count * axis + found, at));
                });
                found + 1
            };
            f.then_or(holds.get(offset), record, found)
        });
    })?;
    Ok(indices)
}

impl Expand for NonZero {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        Ok(nonzero(b, &call.input(0)?)?.into())
    }
}

impl Expand for Compress {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, condition] = call.inputs()?;
        ensure!(condition.rank() == 1, "the condition must be a vector, not {}", condition.ty());
        let (x, axis) = along_or_flat(b, x, self.axis)?;
        let kept = nonzero(b, &condition)?;
        Ok(take(b, &x, axis, &kept.shape()[1], |k| kept.at(&[Dim::ZERO, k]))?.into())
    }
}

/// A tensor and the given axis of it, or else its elements as a vector.
pub(crate) fn along_or_flat(b: &mut Builder, x: Array, given: Option<i64>) -> Result<(Array, usize)> {
    match given {
        Some(given) => axis(given, x.rank()).map(|axis| (x, axis)),
        None => Ok((b.reshape(&x, [x.shape().count()])?, 0)),
    }
}

/// The `count` slices of an axis at `position(0)`, `position(1)` and so on.
pub(crate) fn take(
    b: &mut Builder,
    x: &Array,
    axis: usize,
    count: &Dim,
    position: impl FnOnce(Dim) -> Expr,
) -> Result<Array> {
    b.compute(replaced(x.shape(), axis, count), |i| {
        Expr::lookup(position(i[axis].clone()), &x.shape()[axis], |at| x.at(&replaced(i, axis, at)))
    })
}
