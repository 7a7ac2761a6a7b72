//! Writing a [`Routine`] in terms of typed tensors rather than pointers.

use std::cell::RefCell;

pub(crate) use kiln_loops::{BinaryOp, Val};
use kiln_loops::{Operand, Scalar};
pub(crate) use kiln_tensor::TensorType;

use super::prelude::*;
use crate::lower::{Indices, from_storage, to_storage};
use crate::{Part, Routine};

/// The lanes of the vectors in routines, which are the same for every target.
pub(crate) const LANES: usize = 8;
/// Each piece of scratch memory starts at a multiple of this many bytes.
const ALIGNMENT: usize = 64;

/// The function being written.
pub(crate) struct Frame<'b> {
    builder: &'b kiln_loops::Builder,
    symbols: Indices<'b>,
    /// Points to whether an index was out of range.
    fault: Val<'b>,
    part: Part<'b>,
    /// [`Routine::scratch`] so far.
    scratch: RefCell<Dim>,
    /// [`Routine::work`] so far.
    work: RefCell<Dim>,
}

impl<'b> Frame<'b> {
    /// The builder of its instructions.
    pub(crate) fn code(&self) -> &'b kiln_loops::Builder {
        self.builder
    }

    /// The value of a dim whose symbols all occur in the shapes of the operands and results.
    pub(crate) fn size(&self, dim: impl Into<Dim>) -> Val<'b> {
        self.symbols.value(&dim.into())
    }

    /// `for index in 0..end`
    pub(crate) fn each(&self, end: impl Operand<'b>, body: impl FnOnce(Val<'b>)) {
        self.builder.for_range(0, end, 1, body);
    }

    /// Memory for `count` elements that no other part uses.
    pub(crate) fn scratch(&self, dtype: DType, count: impl Into<Dim>) -> Buffer<'b> {
        let bytes = (count.into() * dtype.size()).round_up(ALIGNMENT);
        let start = self.scratch.replace_with(|used| &*used + bytes);
        Buffer { pointer: self.part.scratch.offset(self.size(start)), dtype }
    }

    /// The start and end of this part's share of `count` tasks, each of about `cost` instructions. A routine that asks
    /// may run in several parts at once, so it must write only what belongs to its own tasks.
    pub(crate) fn share(&self, count: impl Into<Dim>, cost: impl Into<Dim>) -> [Val<'b>; 2] {
        let count = count.into();
        self.work.replace_with(|work| &*work + (&count - 1) * cost.into());
        if count == 1 {
            [0, 1].map(|end| self.size(end))
        } else {
            Part::range(self.size(count), self.part.number, self.part.count)
        }
    }

    /// Runs `body` on each task of a [`Frame::share`].
    pub(crate) fn each_shared(&self, count: impl Into<Dim>, cost: impl Into<Dim>, body: impl FnOnce(Val<'b>)) {
        let [start, end] = self.share(count, cost);
        self.builder.for_range(start, end, 1, body);
    }

    /// `(0..end).fold(initial, body)`
    pub(crate) fn fold(
        &self,
        end: impl Operand<'b>,
        initial: Val<'b>,
        body: impl FnOnce(Val<'b>, Val<'b>) -> Val<'b>,
    ) -> Val<'b> {
        self.builder.fold(0, end, 1, &[initial], |index, carried| vec![body(index, carried[0])])[0]
    }

    /// `if condition { then() } else { otherwise }`
    pub(crate) fn then_or(&self, condition: Val<'b>, then: impl FnOnce() -> Val<'b>, otherwise: Val<'b>) -> Val<'b> {
        self.builder.branch(condition, || vec![then()], || vec![otherwise])[0]
    }

    /// Runs `body` if `index` is in `0..end`, and otherwise fails the run.
    pub(crate) fn checked(&self, index: Val<'b>, end: Val<'b>, body: impl FnOnce()) {
        let fail = || self.fault.store(self.builder.int(Scalar::Bool, 1));
        self.builder.either(index.ge(0) & index.lt(end), body, fail);
    }
}

/// Consecutive elements of an operand or a result. Values read and written have the type they are computed in.
#[derive(Clone, Copy)]
pub(crate) struct Buffer<'b> {
    pointer: Val<'b>,
    dtype: DType,
}

impl<'b> Buffer<'b> {
    /// The elements from this offset on.
    pub(crate) fn skip(self, offset: impl Operand<'b>) -> Buffer<'b> {
        Buffer { pointer: self.pointer.element(self.stored(), offset), ..self }
    }

    /// A number of the type of its values.
    pub(crate) fn number(self, value: f64) -> Val<'b> {
        self.pointer.builder().float(Scalar::computing(self.dtype), value)
    }

    pub(crate) fn get(self, offset: impl Operand<'b>) -> Val<'b> {
        self.get_lanes(offset, 1, None)
    }

    /// An element of any integer type, as an index.
    pub(crate) fn index(self, offset: Val<'b>) -> Val<'b> {
        self.get(offset).cast(Scalar::I64)
    }

    /// Consecutive elements, and zero where the mask is false.
    pub(crate) fn get_lanes(self, offset: impl Operand<'b>, lanes: usize, mask: Option<Val<'b>>) -> Val<'b> {
        from_storage(self.dtype, self.skip(offset).pointer.load_masked(self.stored().x(lanes), mask))
    }

    /// The element at each lane's offset.
    pub(crate) fn gather(self, offsets: Val<'b>) -> Val<'b> {
        from_storage(self.dtype, self.pointer.gather(self.stored(), offsets.cast(Scalar::I64), None))
    }

    /// Writes a scalar, or a vector's lanes to consecutive elements.
    pub(crate) fn set(self, offset: impl Operand<'b>, value: impl Operand<'b>) {
        self.set_masked(offset, value, None);
    }

    pub(crate) fn set_masked(self, offset: impl Operand<'b>, value: impl Operand<'b>, mask: Option<Val<'b>>) {
        let value = value.into_val(self.pointer.builder(), Scalar::computing(self.dtype));
        self.skip(offset).pointer.store_masked(to_storage(self.dtype, value), mask);
    }

    /// Replaces an element by a function of it.
    pub(crate) fn update(self, offset: Val<'b>, change: impl FnOnce(Val<'b>) -> Val<'b>) {
        self.set(offset, change(self.get(offset)));
    }

    /// Copies the bits of the first `count` elements of another buffer of the same type.
    pub(crate) fn copy_from(self, source: Buffer<'b>, count: Val<'b>) {
        self.in_vectors(count, |at, lanes| {
            self.skip(at).pointer.store(source.skip(at).pointer.load(self.stored().x(lanes)));
        });
    }

    /// Covers its first `count` elements with `body(offset, lanes)`: by vectors, and the rest one by one.
    pub(crate) fn in_vectors(self, count: Val<'b>, body: impl Fn(Val<'b>, usize)) {
        let (code, line) = (self.pointer.builder(), ALIGNMENT / Scalar::computing(self.dtype).size().max(4));
        let whole = count - count % line;
        code.for_range(0, whole, line, |at| body(at, line));
        code.for_range(whole, count, 1, |at| body(at, 1));
    }

    fn stored(self) -> Scalar {
        Scalar::storing(self.dtype)
    }
}

/// The type of an `int64` tensor.
pub(crate) fn int64s(shape: impl Into<Shape>) -> TensorType {
    TensorType::new(DType::I64, shape)
}

/// Adds a routine whose `body` reads the operands and writes the results.
pub(crate) fn routine<const N: usize, const M: usize>(
    b: &mut Builder,
    name: &str,
    operands: [&Array; N],
    results: [TensorType; M],
    body: impl for<'b> FnOnce(&Frame<'b>, [Buffer<'b>; N], [Buffer<'b>; M]),
) -> Result<[Array; M]> {
    let types = operands.iter().map(|array| array.ty()).chain(&results).collect_vec();
    if let Some(ty) = types.iter().find(|ty| !ty.dtype.is_computable()) {
        return Err(crate::formula::FormulaError::Incomputable(ty.dtype).into());
    }
    let symbols = types.iter().flat_map(|ty| ty.shape.iter()).flat_map(Dim::symbols).unique().collect_vec();
    let dims = symbols.iter().cloned().map(Dim::from).collect();
    let (mut scratch, mut work) = (Dim::ZERO, Dim::ZERO);
    let routine = Routine::new(name, N + M, dims, |builder, pointers, values, part| {
        let (fault, none) = (builder.alloca(1), || RefCell::new(Dim::ZERO));
        let mut frame = Frame { builder, symbols: Indices::new(builder), fault, part, scratch: none(), work: none() };
        symbols.into_iter().zip(values).for_each(|(symbol, &value)| frame.symbols.bind_symbol(symbol, value));
        let buffer = |slot: usize| Buffer { pointer: pointers[slot], dtype: types[slot].dtype };
        fault.store(builder.int(Scalar::Bool, 0));
        body(&frame, std::array::from_fn(buffer), std::array::from_fn(|result| buffer(N + result)));
        (scratch, work) = (frame.scratch.into_inner(), frame.work.into_inner());
        fault.load(Scalar::Bool)
    });
    let arrays = b.routine(Routine { scratch, work, ..routine }, &operands, &results)?;
    Ok(std::array::from_fn(|result| arrays[result].clone()))
}
