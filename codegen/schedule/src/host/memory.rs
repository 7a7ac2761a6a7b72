//! Sizes that cannot wrap, and the cells that hold a context's memory.

use kiln_graph::lower::Indices;
use kiln_loops::{Builder, Function, Linkage, Scalar, System, Val};
use kiln_runtime::Status;
use kiln_tensor::{Atom, Dim};

use super::failure::{Messages, NUMBER, propagate, status};
use super::layout::{CELL_SIZE, SCRATCH, SCRATCH_STRIDE, THREADS, capacity};
use super::region;

/// What every size is a multiple of and every allocation is aligned to.
pub const ALIGNMENT: i64 = 64;
/// Stands for every size in bytes that is too large to allocate. No smaller one has too many elements.
pub const TOO_LARGE: i64 = Dim::LIMIT;

const HUGE_PAGE: i64 = 2 << 20;
const MADV_HUGEPAGE: i64 = 14;
const GROW: &str = "host.grow";

/// The value of a size in bytes, clamped to `0..=TOO_LARGE` as if there were no overflow.
pub fn size<'b>(b: &'b Builder, indices: &Indices<'b>, bytes: &Dim) -> Val<'b> {
    is_exact(b, indices, bytes).select(indices.value(bytes).max(0).min(TOO_LARGE), TOO_LARGE)
}

/// Whether no step in computing `dim` wraps, judged by the same sum in floats.
fn is_exact<'b>(b: &'b Builder, indices: &Indices<'b>, dim: &Dim) -> Val<'b> {
    let inner = dim.terms().iter().flat_map(|term| &term.factors).flat_map(Atom::operands);
    let inside = inner.fold(b.int(Scalar::Bool, 1), |exact, inner| exact & is_exact(b, indices, inner));
    let (low, high) = dim.interval();
    if low >= i64::MIN.into() && high <= i64::MAX.into() {
        return inside;
    }
    let magnitude = dim.terms().iter().fold(b.int(Scalar::F64, dim.constant_term()).abs(), |sum, term| {
        let factors = term.factors.iter().map(|atom| indices.value(&atom.clone().into()).cast(Scalar::F64));
        sum + factors.fold(b.int(Scalar::F64, term.coefficient), |product, factor| product * factor).abs()
    });
    inside & magnitude.lt(1i64 << 62)
}

/// The least multiple of `step` that is not below `bytes`.
pub fn round_up<'b>(bytes: Val<'b>, step: impl kiln_loops::Operand<'b>) -> Val<'b> {
    bytes.div_ceil(step) * step
}

/// The memory of a cell, after making it hold `bytes`, of which the first `kept` stay as they are. Returns from the
/// function if that fails.
pub fn grow<'b>(context: Val<'b>, cell: Val<'b>, bytes: Val<'b>, kept: Val<'b>) -> Val<'b> {
    let b = context.builder();
    b.when(capacity(cell).load(Scalar::I64).lt(bytes), || {
        propagate(b.call(GROW, &[context, cell, bytes, kept], Scalar::I32));
    });
    cell.load(Scalar::Ptr)
}

/// The memory of a cell, after making it hold `bytes` of anything. Returns from the function if that fails.
pub fn reserve<'b>(context: Val<'b>, cell: Val<'b>, bytes: Val<'b>) -> Val<'b> {
    grow(context, cell, bytes, context.builder().index(0))
}

/// What to allocate for `bytes` that have outgrown a cell. Growing by half keeps the cost linear when sizes creep up.
pub fn with_headroom<'b>(cell: Val<'b>, bytes: Val<'b>) -> Val<'b> {
    bytes.max(capacity(cell).load(Scalar::I64) * 3 / 2)
}

/// Exchanges the memory of two cells.
pub fn swap<'b>(first: Val<'b>, second: Val<'b>) {
    for word in (0..CELL_SIZE).step_by(Scalar::I64.size()) {
        let [a, b] = [first, second].map(|cell| cell.offset(word));
        let held = a.load(Scalar::I64);
        a.store(b.load(Scalar::I64));
        b.store(held);
    }
}

/// Frees the memory of a cell, which is then empty.
pub fn release(cell: Val) {
    let b = cell.builder();
    b.call_void("free", &[cell.load(Scalar::Ptr)]);
    clear(cell, b.index(CELL_SIZE));
}

/// Gives each part at least `bytes` of scratch memory. A part keeps its place from launch to launch, and so its cache.
pub fn reserve_scratch<'b>(context: Val<'b>, bytes: Val<'b>) {
    context.builder().when(SCRATCH_STRIDE.get(context).lt(bytes), || {
        reserve(context, SCRATCH.of(context), bytes * THREADS.get(context));
        SCRATCH_STRIDE.set(context, bytes);
    });
}

/// Copies bytes, unless they are already in place.
pub fn copy<'b>(to: Val<'b>, from: Val<'b>, bytes: Val<'b>) {
    let b = to.builder();
    if to.id() != from.id() {
        b.when(to.ne(from) & bytes.gt(0), || _ = b.call("memcpy", &[to, from, bytes], Scalar::Ptr));
    }
}

/// Sets bytes to zero.
pub fn clear<'b>(memory: Val<'b>, bytes: Val<'b>) {
    let b = memory.builder();
    b.when(bytes.gt(0), || _ = b.call("memset", &[memory, b.int(Scalar::I32, 0), bytes], Scalar::Ptr));
}

/// `(context, cell, bytes, kept) -> status`. A cell that cannot grow stays as it was.
pub fn grow_function(messages: &Messages, system: System) -> Function {
    Builder::function(GROW, Linkage::Internal, |b| {
        let [context, cell, bytes, kept] = [Scalar::Ptr, Scalar::Ptr, Scalar::I64, Scalar::I64].map(|ty| b.param(ty));
        let too_large = "these shapes need 2^47 bytes of memory or more";
        messages.require(context, bytes.lt(TOO_LARGE), Status::TooLarge, too_large, &[]);

        let wanted = with_headroom(cell, bytes);
        let is_huge = if system == System::Linux { wanted.ge(HUGE_PAGE) } else { b.int(Scalar::Bool, 0) };
        let alignment = is_huge.select(b.index(HUGE_PAGE), ALIGNMENT);
        let size = round_up(wanted, alignment);
        let memory = match system {
            System::Freestanding => region::allocate(context, size),
            _ => b.call("aligned_alloc", &[alignment, size], Scalar::Ptr),
        };
        messages.require(context, memory.ne(0), Status::Memory, &format!("cannot allocate {NUMBER} bytes"), &[size]);
        b.when(is_huge, || _ = b.call("madvise", &[memory, size, b.int(Scalar::I32, MADV_HUGEPAGE)], Scalar::I32));

        let old = cell.load(Scalar::Ptr);
        copy(memory, old, kept);
        b.call_void("free", &[old]);
        cell.store(memory);
        // Rounding must not let the size that stands for an overflow fit.
        capacity(cell).store(size.min(TOO_LARGE - 1));
        Some(status(b, Status::Ok))
    })
}
