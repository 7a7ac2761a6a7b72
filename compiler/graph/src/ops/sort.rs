//! Operators that put elements in order.

use super::heap::{Heap, exceeds};
use super::nonzero::{along_or_flat, take};
use super::prelude::*;
use super::ranking::rank;
use super::routines::{Buffer, Frame, Val, int64s, routine};

operators! {
    /// The greatest or least few along an axis, and their positions. They are always sorted, ties by position.
    TopK { axis: i64 = -1, largest: bool = true, sorted: bool = true, k: Option<i64> }
    /// The distinct elements or slices; where each first occurs; which of them each original is; and their counts.
    Unique { axis: Option<i64>, sorted: bool = true }
}

/// The tensor with one axis moved to another place.
pub(crate) fn move_axis(b: &mut Builder, x: &Array, from: usize, to: usize) -> Result<Array> {
    let mut order = (0..x.rank()).filter(|&axis| axis != from).collect_vec();
    order.insert(to, from);
    if from == to { Ok(x.clone()) } else { b.transpose(x, &order) }
}

impl Expand for TopK {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let axis = axis(self.axis, x.rank())?;
        let k = match self.k {
            Some(k) => Expr::index(k),
            None => b.only_element(&call.input(1)?, "k")?,
        };
        let (k, length, last) = (b.checked_size(&k, "k is negative")?, &x.shape()[axis], x.rank() - 1);
        b.require_at_most(&k, length, "the axis is shorter than k")?;
        let rows = move_axis(b, &x, axis, last)?;
        let best = rank(b, &rows, &k, self.largest)?;
        let positions = move_axis(b, &best, last, axis)?;
        let value = |i: &[Dim]| Expr::lookup(positions.at(i), length, |at| x.at(&replaced(i, axis, at)));
        Ok([b.compute(positions.shape(), value)?, positions].into())
    }
}

/// -1, 0 or 1, as one row of `width` elements sorts before, with or after another.
fn compare<'b>(f: &Frame<'b>, x: Buffer<'b>, rows: [Val<'b>; 2], width: Val<'b>) -> Val<'b> {
    let [a, b] = rows.map(|row| x.skip(row * width));
    let sign = |at: Val<'b>| {
        let (a, b) = (a.get(at), b.get(at));
        exceeds(a, b).cast(at.scalar()) - exceeds(b, a).cast(at.scalar())
    };
    let zero = f.size(0);
    if width.as_int() == Some(1) {
        return sign(zero);
    }
    let first_difference = || {
        f.code().repeat(&[zero, zero], |carried| {
            let (next, sign) = (carried[0] + 1, sign(carried[0]));
            (sign.eq(0) & next.lt(width), vec![next, sign])
        })[1]
    };
    f.then_or(width.gt(0), first_difference, zero)
}

/// The positions along the first axis in sorted order, and for each position the first one with an equal slice.
fn sort_slices(b: &mut Builder, x: &Array) -> Result<[Array; 2]> {
    let (count, width): (_, Dim) = (&x.shape()[0], x.shape()[1..].iter().product());
    let list = int64s([count.clone()]);
    let order = if width == 1 {
        let elements = b.reshape(x, [count.clone()])?;
        rank(b, &elements, count, false)?
    } else {
        let [order] = routine(b, "sort", [x], [list.clone()], |f, [x], [order]| {
            let count = f.size(count);
            let above = |i, j| (compare(f, x, [i, j], f.size(&width)) * count + i).gt(j);
            let heap = Heap { frame: f, slots: order, above: &above };
            heap.fill(count);
            heap.sort(count);
        })?;
        order
    };
    let [leaders] = routine(b, "group", [x, &order], [list], |f, [x, order], [leaders]| {
        f.fold(f.size(count), f.size(0), |place, leader| {
            let position = order.get(place);
            let is_alike = compare(f, x, [position, leader], f.size(&width)).eq(0);
            let leader = (place.gt(0) & is_alike).select(leader, position);
            leaders.set(position, leader);
            leader
        });
    })?;
    Ok([order, leaders])
}

impl Expand for Unique {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let (x, axis) = along_or_flat(b, call.input(0)?, self.axis)?;
        let slices = move_axis(b, &x, axis, 0)?;
        let [order, leaders] = sort_slices(b, &slices)?;
        let leads = |i: &[Dim]| leaders.at(i).equals(Expr::index(&i[0])).cast(DType::I64);
        let distinct = b.size(&Expr::sum(leaders.shape(), leads))?;
        let results = [int64s([distinct.clone()]), leaders.ty().clone(), int64s([distinct.clone()])];
        let [firsts, inverse, counts] =
            routine(b, "unique", [&order, &leaders], results, |f, [order, leaders], [firsts, inverse, counts]| {
                // In either order a leader comes before the slices that equal it.
                f.fold(f.size(&x.shape()[axis]), f.size(0), |step, found| {
                    let position = if self.sorted { order.get(step) } else { step };
                    let leader = leaders.get(position);
                    let open_group = || {
                        inverse.set(position, found);
                        firsts.set(found, position);
                        counts.set(found, 0);
                        found + 1
                    };
                    let found = f.then_or(leader.eq(position), open_group, found);
                    let group = inverse.get(leader);
                    inverse.set(position, group);
                    counts.update(group, |count| count + 1);
                    found
                });
            })?;
        Ok([take(b, &x, axis, &distinct, |k| firsts.at(&[k]))?, firsts, inverse, counts].into())
    }
}
