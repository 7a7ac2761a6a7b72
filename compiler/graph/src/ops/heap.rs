//! Ordering and searching inside routines.

use super::routines::{Buffer, Frame, Val};

/// Whether `a` sorts after `b`, with NaN after every number.
pub(crate) fn exceeds<'b>(a: Val<'b>, b: Val<'b>) -> Val<'b> {
    match a.scalar() {
        kiln_loops::Scalar::Bool => a & !b,
        scalar if scalar.is_float() => !a.le(b) & b.eq(b),
        _ => a.gt(b),
    }
}

/// A binary heap of indices, in a buffer of `int64`.
pub(crate) struct Heap<'f, 'b> {
    pub(crate) frame: &'f Frame<'b>,
    pub(crate) slots: Buffer<'b>,
    /// Whether the first index belongs nearer the root than the second.
    pub(crate) above: &'f dyn Fn(Val<'b>, Val<'b>) -> Val<'b>,
}

impl<'b> Heap<'_, 'b> {
    /// Makes a heap of the first `size` slots.
    pub(crate) fn build(&self, size: Val<'b>) {
        self.frame.each(size / 2, |step| {
            let slot = size / 2 - 1 - step;
            self.sink(self.slots.get(slot), slot, size);
        });
    }

    /// Makes a heap of the indices below `size`.
    pub(crate) fn fill(&self, size: Val<'b>) {
        self.frame.each(size, |index| self.slots.set(index, index));
        self.build(size);
    }

    /// Moves the root of a heap that is not empty to its last slot, which leaves the heap, and gives it.
    pub(crate) fn pop(&self, size: Val<'b>) -> Val<'b> {
        let root = self.slots.get(0);
        self.sink(self.slots.get(size - 1), self.frame.size(0), size - 1);
        self.slots.set(size - 1, root);
        root
    }

    /// Turns a heap into a sorted list, with the root last.
    pub(crate) fn sort(&self, size: Val<'b>) {
        self.frame.each(size - 1, |step| {
            self.pop(size - step);
        });
    }

    /// Fills the slot `hole` or one below it with `item`, moving up the entries that belong above that.
    fn sink(&self, item: Val<'b>, hole: Val<'b>, size: Val<'b>) {
        let (f, slots) = (self.frame, self.slots);
        f.code().repeat(&[hole], |carried| {
            let (hole, left) = (carried[0], carried[0] * 2 + 1);
            let with_children = || {
                let right = (left + 1).min(size - 1);
                let child = (self.above)(slots.get(right), slots.get(left)).select(right, left);
                (self.above)(slots.get(child), item).select(child, hole)
            };
            let next = f.then_or(left.lt(size), with_children, hole);
            slots.set(hole, next.ne(hole).select(slots.get(next), item));
            (next.ne(hole), vec![next])
        });
    }
}

/// The last position of `key` among `count` sorted keys, or else `count`. NaN matches NaN.
pub(crate) fn position_of<'b>(f: &Frame<'b>, keys: Buffer<'b>, count: usize, key: Val<'b>) -> Val<'b> {
    let Some(last) = count.checked_sub(1) else { return f.size(0) };
    let halvings = count.next_power_of_two().ilog2() as usize;
    let found = f.fold(halvings, f.size(0), |round, found| {
        let probe = (found + (f.size(count.next_power_of_two() / 2) >> round)).min(last);
        exceeds(keys.get(probe), key).select(found, probe)
    });
    let nearest = keys.get(found);
    (!(exceeds(nearest, key) | exceeds(key, nearest))).select(found, count)
}
