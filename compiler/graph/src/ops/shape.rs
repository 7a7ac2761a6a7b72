//! Operators that read or change the shape of a tensor and keep its elements.

use super::prelude::*;
use crate::expand::OpError;

operators! {
    /// Its operand, of any type.
    Identity {}
    /// The sizes of a run of axes.
    ShapeOf { start: i64 = 0, end: i64 = i64::MAX }
    /// The number of elements.
    SizeOf {}
    /// The same elements under another shape, in which -1 is inferred and 0 copies a size unless `allowzero` is set.
    Reshape { allowzero: bool = false }
    /// A matrix whose rows are the axes before `axis`.
    Flatten { axis: i64 = 1 }
    /// Removes axes of size 1.
    Squeeze { axes: Option<Vec<i64>> }
    /// Inserts axes of size 1.
    Unsqueeze { axes: Option<Vec<i64>> }
    /// Reorders the axes; by default, reverses them.
    Transpose { perm: Option<Vec<i64>> }
    /// Broadcasts a tensor together with a shape.
    ExpandTo {}
    /// Joins tensors along an axis.
    Concat { axis: i64 }
}

impl Expand for Identity {
    fn expand(&self, _: &mut Builder, call: &Call) -> Result<Results> {
        Ok(Results(vec![call.value(0).ok_or(OpError::MissingOperand(0))?]))
    }
}

impl Expand for ShapeOf {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let rank = x.rank() as i64;
        let clamp = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
        let sizes = x.shape().get(clamp(self.start)..clamp(self.end)).unwrap_or_default();
        Ok(b.vector(sizes)?.into())
    }
}

impl Expand for SizeOf {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        Ok(b.scalar(Expr::index(call.input(0)?.shape().count()))?.into())
    }
}

impl Expand for Reshape {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, target] = call.inputs()?;
        let entries = b.elements(&target, "the shape")?;
        b.check_shape(&vec![Dim::ONE; entries.len()].into())?;
        let entries: Vec<Expr> = entries
            .iter()
            .enumerate()
            .map(|(axis, entry)| self.copy_zero(b, entry, x.shape().get(axis)))
            .try_collect()?;
        let mut inferred = entries.iter().positions(|entry| entry.as_dim().is_some_and(|size| size == -1));
        let (inferred, another) = (inferred.next(), inferred.next());
        ensure!(another.is_none(), "only one entry of the shape may be -1");

        let count = x.shape().count();
        let mut shape = Vec::new();
        for (axis, entry) in entries.iter().enumerate() {
            shape.push(match (entry.as_dim(), inferred) {
                _ if inferred == Some(axis) => Dim::ONE,
                (Some(size), _) => size,
                (None, Some(_)) => b.size(entry)?,
                (None, None) => {
                    // If this entry turns out to be -1, the others multiply to minus the product of all.
                    let others = entries.iter().fold(Expr::index(-1), |product, entry| product * entry);
                    b.size(&entry.equals(-1).select(Expr::index(&count) / others, entry))?
                }
            });
        }
        if let Some(axis) = inferred {
            b.check_shape(&shape[..].into())?;
            let others: Dim = shape.iter().product();
            ensure!(others != 0, "-1 cannot be inferred beside a size of 0");
            shape[axis] = count.div_floor(others);
        }
        Ok(b.reshape(&x, shape)?.into())
    }
}

impl Reshape {
    /// An entry of the shape with 0 replaced by the old size. One that is made of other sizes is taken as it stands.
    fn copy_zero(&self, b: &mut Builder, entry: &Expr, old: Option<&Dim>) -> Result<Expr> {
        Ok(match (b.known(entry).filter(|size| size.symbols().iter().all(|symbol| !symbol.signed)), old) {
            (Some(size), _) if size == 0 && !self.allowzero => {
                Expr::index(old.ok_or_else(|| invalid!("a 0 in the shape has no size to copy"))?)
            }
            (Some(size), _) => Expr::index(size),
            (None, Some(old)) if !self.allowzero => entry.equals(0).select(Expr::index(old), entry),
            (None, _) => entry.clone(),
        })
    }
}

/// A matrix whose rows are the first `split` axes.
pub(crate) fn flatten(b: &mut Builder, x: &Array, split: usize) -> Result<Array> {
    let (rows, columns) = x.shape().split_at(split);
    b.reshape(x, [rows.iter().product(), columns.iter().product()])
}

impl Expand for Flatten {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let split = if self.axis == x.rank() as i64 { x.rank() } else { axis(self.axis, x.rank())? };
        Ok(flatten(b, &x, split)?.into())
    }
}

impl Expand for Squeeze {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let given = attribute_or_operand(b, &self.axes, call, 1, "the axes")?;
        let removed = match &given {
            Some(given) => axes(given, x.rank())?,
            None => x.shape().iter().positions(|size| b.proves_equal(size, &Dim::ONE)).collect(),
        };
        let mut shape = Vec::new();
        for (axis, size) in x.shape().iter().enumerate() {
            if removed.contains(&axis) {
                b.require_equal(size, 1, format_args!("axis {axis} cannot be squeezed"))?;
                continue;
            }
            if given.is_none() {
                let distance = (size - 1).maximum(Dim::ONE - size);
                b.require_at_most(1, distance, format_args!("without axes, the rank depends on whether {size} is 1"))?;
            }
            shape.push(size.clone());
        }
        let squeezed = b.compute(shape, |i| {
            let mut index = i.to_vec();
            removed.iter().sorted().for_each(|&axis| index.insert(axis, Dim::ZERO));
            x.at(&index)
        });
        Ok(squeezed?.into())
    }
}

impl Expand for Unsqueeze {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let given = attribute_or_operand(b, &self.axes, call, 1, "the axes")?.ok_or(OpError::MissingOperand(1))?;
        let added = axes(&given, x.rank() + given.len())?;
        let mut shape = x.shape().to_vec();
        added.iter().sorted().for_each(|&axis| shape.insert(axis, Dim::ONE));
        let kept = |i: &[Dim]| (0..i.len()).filter(|axis| !added.contains(axis)).map(|k| i[k].clone()).collect_vec();
        Ok(b.compute(shape, |i| x.at(&kept(i)))?.into())
    }
}

impl Expand for Transpose {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let order =
            self.perm.as_ref().map_or_else(|| Ok((0..x.rank()).rev().collect()), |perm| axes(perm, x.rank()))?;
        Ok(b.transpose(&x, &order)?.into())
    }
}

impl Expand for ExpandTo {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, target] = call.inputs()?;
        let target = b.sizes(&target, "the shape")?;
        let shape = b.common_shape([&x.shape()[..], &target]);
        b.stretch(&target, &shape)?;
        let x = b.broadcast(&x, &shape)?;
        Ok(b.compute(shape, |i| x.at(i))?.into())
    }
}

impl Expand for Concat {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let parts = call.variadic()?;
        Ok(b.concat(&parts, axis(self.axis, parts[0].rank())?)?.into())
    }
}
