//! Reshaping, joining and reducing, and the arithmetic of axes that goes with them.

use itertools::Itertools;
use kiln_tensor::{Dim, Shape, repr};

use super::{Builder, Result, ensure, invalid};
use crate::formula::ReduceOp;
use crate::{Array, Expr};

/// An axis of a tensor of this rank, counted from the end if negative.
pub fn axis(axis: i64, rank: usize) -> Result<usize> {
    let wrapped = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok();
    wrapped.filter(|&axis| axis < rank).ok_or_else(|| invalid!("there is no axis {axis} in a tensor of rank {rank}"))
}

/// Distinct axes of a tensor of this rank, in the order given.
pub fn axes(given: &[i64], rank: usize) -> Result<Vec<usize>> {
    let axes: Vec<usize> = given.iter().map(|&given| axis(given, rank)).try_collect()?;
    ensure!(axes.iter().all_unique(), "an axis is repeated in {}", repr(given));
    Ok(axes)
}

/// An index or a shape with another entry at one axis.
pub fn replaced(dims: &[Dim], axis: usize, dim: impl Into<Dim>) -> Vec<Dim> {
    spliced(dims, axis..axis + 1, &[dim.into()])
}

/// An index or a shape with other entries in the place of a run of axes.
pub fn spliced(dims: &[Dim], axes: std::ops::Range<usize>, with: &[Dim]) -> Vec<Dim> {
    [&dims[..axes.start], with, &dims[axes.end..]].concat()
}

impl Expr {
    /// The one of several runs along an axis that `position` falls in. Each is paired with its start, in order, and is
    /// evaluated only where it is chosen.
    ///
    /// # Panics
    /// If there are none.
    pub fn piecewise(position: &Dim, pieces: &[(Dim, Expr)]) -> Expr {
        if let [(_, only)] = pieces {
            return only.clone();
        }
        let (before, after) = pieces.split_at(pieces.len() / 2);
        Expr::guard([&after[0].0 - 1 - position], Expr::piecewise(position, before), Expr::piecewise(position, after))
    }

    /// The entry of a list at `position`, as `int64`.
    pub fn table(position: &Dim, entries: &[Dim]) -> Expr {
        let pieces = entries.iter().enumerate().map(|(at, entry)| (at.into(), Expr::index(entry))).collect_vec();
        if pieces.is_empty() { Expr::index(0) } else { Expr::piecewise(position, &pieces) }
    }
}

impl Builder<'_> {
    /// The `int64` vector of these dims.
    pub fn vector(&mut self, dims: &[Dim]) -> Result<Array> {
        self.compute([dims.len().into()], |i| Expr::table(&i[0], dims))
    }

    /// The same elements in the same order under another shape.
    pub fn reshape(&mut self, x: &Array, shape: impl Into<Shape>) -> Result<Array> {
        let (old, new) = (x.shape(), shape.into());
        if *old == new {
            return Ok(x.clone());
        }
        self.check_shape(&new)?;
        let problem = format_args!("the shapes {old} and {new} have different numbers of elements");
        self.require_equal(old.count(), new.count(), problem)?;
        let leading = old.iter().zip(new.iter()).take_while(|(a, b)| a == b).count();
        let trailing = old[leading..].iter().rev().zip(new[leading..].iter().rev()).take_while(|(a, b)| a == b).count();
        let (from, to) = (leading..old.len() - trailing, leading..new.len() - trailing);
        self.compute(&new, |i| {
            let offset = Shape::from(&new[to.clone()]).offset(&i[to.clone()]);
            x.at(&spliced(i, to, &Shape::from(&old[from]).index(&offset)))
        })
    }

    /// The array whose axis `k` is axis `order[k]` of `x`.
    pub fn transpose(&mut self, x: &Array, order: &[usize]) -> Result<Array> {
        ensure!(order.iter().copied().sorted().eq(0..x.rank()), "{} is not an order of {} axes", repr(order), x.rank());
        let shape: Shape = order.iter().map(|&axis| &x.shape()[axis]).collect();
        let inverse = (0..x.rank()).sorted_by_key(|&axis| order[axis]);
        self.compute(shape, |i| x.at(&inverse.map(|axis| i[axis].clone()).collect_vec()))
    }

    /// The array with one axis moved to another position, and the others in their order.
    pub fn move_axis(&mut self, x: &Array, from: usize, to: usize) -> Result<Array> {
        let mut order = (0..x.rank()).filter(|&axis| axis != from).collect_vec();
        order.insert(to, from);
        if from == to { Ok(x.clone()) } else { self.transpose(x, &order) }
    }

    /// The array read backwards along an axis.
    pub fn reverse(&mut self, x: &Array, axis: usize) -> Result<Array> {
        self.compute(x.shape(), |i| x.at(&replaced(i, axis, &x.shape()[axis] - 1 - &i[axis])))
    }

    /// The slice at a position of the first axis, which the caller knows to exist.
    pub fn row(&mut self, x: &Array, position: &Dim) -> Result<Array> {
        self.compute(&x.shape()[1..], |i| x.at(&[std::slice::from_ref(position), i].concat()))
    }

    /// The `length` entries of an axis from `start` on, which the caller knows to exist.
    pub fn narrow(&mut self, x: &Array, axis: usize, start: impl Into<Dim>, length: impl Into<Dim>) -> Result<Array> {
        self.compute(replaced(x.shape(), axis, length), |i| x.at(&replaced(i, axis, &i[axis] + start)))
    }

    /// Arrays joined along an axis.
    pub fn concat(&mut self, parts: &[Array], axis: usize) -> Result<Array> {
        let first = parts.first().ok_or_else(|| invalid!("there is nothing to join"))?;
        let mut shape = replaced(first.shape(), axis, 0);
        let mut starts = Vec::new();
        for part in parts {
            let problem = format_args!("{} and {} cannot be joined along axis {axis}", first.ty(), part.ty());
            ensure!(part.rank() == first.rank() && part.dtype() == first.dtype(), "{problem}");
            for other in (0..shape.len()).filter(|&other| other != axis) {
                shape[other] = self.require_equal(&shape[other], &part.shape()[other], problem)?;
            }
            starts.push(shape[axis].clone());
            shape[axis] = &shape[axis] + &part.shape()[axis];
            self.check_shape(&shape[..].into())?;
        }
        self.compute(shape, |i| {
            let filled = parts.iter().zip(starts).filter(|(part, _)| part.shape()[axis] != 0);
            let piece = |(part, start): (&Array, Dim)| (start.clone(), part.at(&replaced(i, axis, &i[axis] - start)));
            let pieces = filled.map(piece).collect_vec();
            if pieces.is_empty() { first.at(i) } else { Expr::piecewise(&i[axis], &pieces) }
        })
    }

    /// Combines the elements of `x` along some axes, which stay with size 1 if `keep` is set.
    pub fn reduce(&mut self, op: ReduceOp, x: &Array, axes: &[usize], keep: bool) -> Result<Array> {
        self.reduce_with(op, x.shape(), axes, keep, |i| x.at(i), |total, _| total)
    }

    /// Combines `element(index)` along some axes of a shape. `finish` gets each total, and its index in `shape` with
    /// 0 along those axes.
    pub fn reduce_with(
        &mut self,
        op: ReduceOp,
        shape: &[Dim],
        axes: &[usize],
        keep: bool,
        element: impl FnOnce(&[Dim]) -> Expr,
        finish: impl FnOnce(Expr, &[Dim]) -> Expr,
    ) -> Result<Array> {
        let (reduced, kept): (Vec<usize>, Vec<usize>) = (0..shape.len()).partition(|axis| axes.contains(axis));
        let result_axes = if keep { (0..shape.len()).collect() } else { kept };
        let size = |axis: &usize| if reduced.contains(axis) { Dim::ONE } else { shape[*axis].clone() };
        let place = |mut index: Vec<Dim>, axes: &[usize], entries: &[Dim]| {
            axes.iter().zip(entries).for_each(|(&axis, entry)| index[axis] = entry.clone());
            index
        };
        self.compute(result_axes.iter().map(size).collect_vec(), |i| {
            let index = place(vec![Dim::ZERO; shape.len()], &result_axes, i);
            let extents = reduced.iter().map(|&axis| shape[axis].clone()).collect_vec();
            finish(Expr::reduce(op, &extents, |k| element(&place(index.clone(), &reduced, k))), &index)
        })
    }
}
