//! Lists of tensors, written in tensors.

use itertools::Itertools;
use kiln_tensor::{DType, Dim, Shape, Symbol};
use rustc_hash::FxHashSet;

use super::{Builder, Iteration, MAX_RANK, Result, ensure, invalid, replaced};
use crate::formula::ReduceOp;
use crate::{Array, Expr, Value};

/// Pads a row of shapes.
const NO_AXIS: i64 = -1;
/// A sequence of known length is built item by item up to this length, and by a loop beyond it.
const MAX_LISTED: usize = 256;
const TOO_FEW_ELEMENTS: &str = "the sequence has fewer elements than its shapes need";

/// A list of tensors of one element type.
#[derive(Clone)]
pub enum Sequence {
    /// One whose items are known, and so costs nothing.
    Listed(DType, Vec<Array>),
    /// One that only a run can tell.
    Packed(Packed),
}

/// A sequence as the two tensors of a [`Bundle`](crate::Bundle).
#[derive(Clone)]
pub struct Packed {
    pub(super) elements: Array,
    pub(super) shapes: Array,
    pub(super) items: Items,
}

/// What all the items of a sequence have in common.
#[derive(Clone, PartialEq)]
pub(super) enum Items {
    /// Everything, since there are none.
    None,
    /// Their rank, and the sizes that are given.
    Ranked(Vec<Option<Dim>>),
    Unranked,
}

impl Items {
    fn of(shape: &[Dim]) -> Items {
        Items::Ranked(shape.iter().cloned().map(Some).collect())
    }

    pub(super) fn join(&self, other: &Items) -> Items {
        match (self, other) {
            (Items::None, items) | (items, Items::None) => items.clone(),
            (Items::Ranked(a), Items::Ranked(b)) if a.len() == b.len() => {
                Items::Ranked(a.iter().zip(b).map(|(a, b)| a.clone().filter(|_| a == b)).collect())
            }
            _ => Items::Unranked,
        }
    }

    /// Forgets the sizes that mention symbols which go out of scope.
    pub(super) fn forget_sizes(&mut self, symbols: &FxHashSet<Symbol>) {
        if let Items::Ranked(sizes) = self {
            for size in sizes {
                size.take_if(|size| size.symbols().iter().any(|symbol| symbols.contains(symbol)));
            }
        }
    }

    fn uniform_shape(&self) -> Option<Shape> {
        if let Items::Ranked(sizes) = self { sizes.iter().cloned().collect() } else { None }
    }
}

impl Sequence {
    /// The slices of a tensor along its first axis.
    pub fn unstack(b: &mut Builder, stack: &Array) -> Result<Sequence> {
        let (count, shape) = stack.shape().split_first().ok_or_else(|| invalid!("a scalar has no slices"))?;
        if let Some(count) = count.as_usize().filter(|count| (1..=MAX_LISTED).contains(count)) {
            return Ok(Sequence::Listed(stack.dtype(), (0..count).map(|at| b.row(stack, &at.into())).try_collect()?));
        }
        let elements = b.reshape(stack, [stack.shape().count()])?;
        let shapes = b.compute([count.clone(), MAX_RANK.into()], |i| row(shape, &i[1]))?;
        Ok(Sequence::Packed(Packed { elements, shapes, items: Items::of(shape) }))
    }

    /// One sequence for each of the tensors that `items` gives for every position below `count`.
    pub fn collect(
        b: &mut Builder,
        count: Dim,
        items: impl Fn(&mut Builder, Dim) -> Result<Vec<Array>>,
    ) -> Result<Vec<Value>> {
        let as_sequences = |b: &mut Builder, position: Dim| -> Result<Vec<Sequence>> {
            Ok(items(b, position)?.into_iter().map(|item| Sequence::Listed(item.dtype(), vec![item])).collect())
        };
        let Some(count) = count.as_usize().filter(|&count| count <= MAX_LISTED) else {
            let step = |b: &mut Builder, position, _: &[Value]| {
                Ok(Iteration { appended: as_sequences(b, position)?, ..Iteration::default() })
            };
            let joined = b.repeat(count, None, &[], step)?.joined;
            return Ok(joined.into_iter().map(|sequence| b.sequence(sequence)).collect());
        };
        // A trial tells the element types.
        let mark = b.mark();
        let any_position = if count > 0 { Dim::ZERO } else { b.fresh_symbol(false).into() };
        let dtypes = items(b, any_position)?.iter().map(Array::dtype).collect_vec();
        b.undo(&mark);
        let mut sequences = dtypes.into_iter().map(|dtype| Sequence::Listed(dtype, Vec::new())).collect_vec();
        for position in 0..count {
            for (sequence, next) in sequences.iter_mut().zip(as_sequences(b, position.into())?) {
                *sequence = sequence.extend(b, next)?;
            }
        }
        Ok(sequences.into_iter().map(|sequence| b.sequence(sequence)).collect())
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        match self {
            Sequence::Listed(dtype, _) => *dtype,
            Sequence::Packed(packed) => packed.elements.dtype(),
        }
    }

    /// The number of items.
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> Dim {
        match self {
            Sequence::Listed(_, items) => items.len().into(),
            Sequence::Packed(packed) => packed.shapes.shape()[0].clone(),
        }
    }

    /// The rank of the items.
    pub fn rank(&self) -> Result<usize> {
        Ok(self.sizes()?.len())
    }

    /// The item at a position that the caller knows to exist.
    pub fn at(&self, b: &mut Builder, position: &Dim) -> Result<Array> {
        if let (Sequence::Listed(_, items), Some(position)) = (self, position.as_usize()) {
            return items.get(position).cloned().ok_or_else(|| invalid!("there is no item {position}"));
        }
        let (sizes, packed) = (self.sizes()?, self.pack(b)?);
        let entry = |axis: &Dim| packed.shapes.at(&[position.clone(), axis.clone()]);
        // A caller's sequence may differ from its declared type.
        if packed.trusted_shape().is_none() {
            let rank = b.size(&Expr::sum(&[MAX_RANK.into()], |axis| entry(&axis[0]).ge(0).cast(DType::I64)))?;
            b.require_equal(rank, sizes.len(), "an item of the sequence has the wrong rank")?;
        }
        let size = |(axis, size): (usize, Option<Dim>)| size.map_or_else(|| b.size(&entry(&axis.into())), Ok);
        let shape: Shape = sizes.into_iter().enumerate().map(size).try_collect()?;
        let start = packed.start(b, position)?;
        b.require_at_most(&start + shape.count(), &packed.elements.shape()[0], TOO_FEW_ELEMENTS)?;
        b.compute(&shape, |i| packed.elements.at(&[start + shape.offset(i)]))
    }

    /// The sequence with another item, at a position that the caller knows to be at most its length.
    pub fn insert(&self, b: &mut Builder, position: &Dim, item: Array) -> Result<Sequence> {
        ensure!(item.dtype() == self.dtype(), "a sequence of {} cannot hold {}", self.dtype(), item.ty());
        self.splice(b, position, 0, Sequence::Listed(self.dtype(), vec![item]))
    }

    /// The sequence followed by another of the same element type.
    pub fn extend(&self, b: &mut Builder, more: Sequence) -> Result<Sequence> {
        self.splice(b, &self.len(), 0, more)
    }

    /// The sequence without the item at a position that the caller knows to exist.
    pub fn erase(&self, b: &mut Builder, position: &Dim) -> Result<Sequence> {
        self.splice(b, position, 1, Sequence::Listed(self.dtype(), Vec::new()))
    }

    /// The items, which must have one shape, along a new first axis.
    pub fn stack(&self, b: &mut Builder) -> Result<Array> {
        match self {
            Sequence::Listed(_, items) => {
                let row = |item: &Array| b.reshape(item, [&[Dim::ONE], &item.shape()[..]].concat());
                let rows: Vec<Array> = items.iter().map(row).try_collect()?;
                b.concat(&rows, 0)
            }
            Sequence::Packed(packed) if let Some(shape) = packed.items.uniform_shape() => {
                b.reshape(&packed.elements, [&[self.len()], &shape[..]].concat())
            }
            Sequence::Packed(_) => {
                let step = |b: &mut Builder, position, _: &[Value]| {
                    Ok(Iteration { items: vec![self.at(b, &position)?], ..Iteration::default() })
                };
                Ok(b.repeat(self.len(), None, &[], step)?.stacks.remove(0))
            }
        }
    }

    /// The items joined along one of their axes.
    pub fn concat(&self, b: &mut Builder, axis: usize) -> Result<Array> {
        if let Sequence::Listed(_, items) = self {
            return b.concat(items, axis);
        }
        if let Some(size) = self.sizes()?.swap_remove(axis) {
            let stack = self.stack(b)?;
            let shape = replaced(&stack.shape()[1..], axis, self.len() * &size);
            let beside = b.move_axis(&stack, 0, axis)?;
            return b.reshape(&beside, shape);
        }
        b.require_at_most(1, self.len(), "there is nothing to join")?;
        let first = self.at(b, &Dim::ZERO)?;
        let step = |b: &mut Builder, position: Dim, so_far: &[Value]| {
            let parts = [b.as_tensor(so_far[0])?, self.at(b, &(position + 1))?];
            Ok(Iteration { carried: vec![b.concat(&parts, axis)?.value()], ..Iteration::default() })
        };
        let joined = b.repeat(self.len() - 1, None, &[first.value()], step)?;
        b.as_tensor(joined.carried[0])
    }

    pub(super) fn uniform_shape(&self) -> Option<Shape> {
        self.items().uniform_shape()
    }

    pub(super) fn pack(&self, b: &mut Builder) -> Result<Packed> {
        let (dtype, items) = match self {
            Sequence::Packed(packed) => return Ok(packed.clone()),
            Sequence::Listed(dtype, items) => (*dtype, items),
        };
        let mut elements = vec![b.compute([Dim::ZERO], |_| Expr::int(dtype, 0))?];
        let mut shapes = vec![b.compute([Dim::ZERO, MAX_RANK.into()], |_| Expr::index(0))?];
        for item in items {
            elements.push(b.reshape(item, [item.shape().count()])?);
            shapes.push(b.compute([Dim::ONE, MAX_RANK.into()], |i| row(item.shape(), &i[1]))?);
        }
        Ok(Packed { elements: b.concat(&elements, 0)?, shapes: b.concat(&shapes, 0)?, items: self.items() })
    }

    fn items(&self) -> Items {
        match self {
            Sequence::Listed(_, items) => {
                items.iter().fold(Items::None, |all, item| all.join(&Items::of(item.shape())))
            }
            Sequence::Packed(packed) => packed.items.clone(),
        }
    }

    /// For each axis of the items, its size if they share it.
    fn sizes(&self) -> Result<Vec<Option<Dim>>> {
        match self.items() {
            Items::Ranked(sizes) => Ok(sizes),
            Items::None => Err(invalid!("the sequence is empty")),
            Items::Unranked => Err(invalid!("the items of the sequence must have one rank, known at compile time")),
        }
    }

    /// The sequence with `added` in the place of `removed` items from `position` on.
    fn splice(&self, b: &mut Builder, position: &Dim, removed: usize, added: Sequence) -> Result<Sequence> {
        if let (Sequence::Listed(dtype, items), Sequence::Listed(_, added), Some(at)) =
            (self, &added, position.as_usize())
        {
            let (before, after) =
                items.get(..at).zip(items.get(at + removed..)).ok_or_else(|| invalid!("there is no item {at}"))?;
            return Ok(Sequence::Listed(*dtype, [before, added, after].concat()));
        }
        let (old, new) = (self.pack(b)?, added.pack(b)?);
        let rows = [position.clone(), position + removed];
        let offsets = [old.start(b, &rows[0])?, old.start(b, &rows[1])?];
        let mut splice = |old: &Array, [from, to]: [Dim; 2], new: Array| {
            let length = &old.shape()[0];
            b.require_at_most(&from, &to, TOO_FEW_ELEMENTS).and(b.require_at_most(&to, length, TOO_FEW_ELEMENTS))?;
            let parts = [b.narrow(old, 0, 0, from)?, new, b.narrow(old, 0, &to, length - &to)?];
            b.concat(&parts, 0)
        };
        let (elements, shapes) =
            (splice(&old.elements, offsets, new.elements)?, splice(&old.shapes, rows, new.shapes)?);
        Ok(Sequence::Packed(Packed { elements, shapes, items: old.items.join(&new.items) }))
    }
}

impl Packed {
    /// Its elements and its shapes as vectors. Joining those of two sequences joins the sequences.
    pub(super) fn to_vectors(&self, b: &mut Builder) -> Result<[Array; 2]> {
        Ok([self.elements.clone(), b.reshape(&self.shapes, [self.shapes.shape().count()])?])
    }

    /// Undoes [`Packed::to_vectors`].
    pub(super) fn from_vectors(b: &mut Builder, [elements, entries]: [Array; 2], items: Items) -> Result<Packed> {
        let shape = Shape::from([entries.shape()[0].div_floor(MAX_RANK), MAX_RANK.into()]);
        Ok(Packed { elements, shapes: b.compute(&shape, |i| entries.at(&[shape.offset(i)]))?, items })
    }

    /// The shape of every item. That of scalars could come from a declared rank alone, and so be wrong.
    fn trusted_shape(&self) -> Option<Shape> {
        self.items.uniform_shape().filter(|shape| !shape.is_empty())
    }

    /// The number of elements in the items before a position.
    fn start(&self, b: &mut Builder, position: &Dim) -> Result<Dim> {
        if *position == self.shapes.shape()[0] {
            return Ok(self.elements.shape()[0].clone());
        }
        if let Some(shape) = self.trusted_shape() {
            return Ok(position * shape.count());
        }
        let size = |item: &Dim, axis: &Dim| self.shapes.at(&[item.clone(), axis.clone()]).abs();
        let count = |item: &[Dim]| Expr::reduce(ReduceOp::Product, &[MAX_RANK.into()], |axis| size(&item[0], &axis[0]));
        b.size(&Expr::sum(std::slice::from_ref(position), count))
    }
}

/// An entry of the row of shapes for an item.
fn row(shape: &[Dim], axis: &Dim) -> Expr {
    Expr::table(axis, &[shape, &[NO_AXIS.into()]].concat())
}
