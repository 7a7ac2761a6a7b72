//! The memory of a freestanding program: the caller's arena, handed out from the front and never taken back.

use kiln_loops::{Scalar, Val};
use kiln_tensor::Dim;

use super::layout::{REGION, REGION_SIZE, REGION_USED};
use super::memory::{ALIGNMENT, round_up};
use super::plan::Plan;

/// The first aligned address of an arena of `bytes`, or null if a context of `size` does not fit there.
pub fn place_context<'b>(arena: Val<'b>, bytes: Val<'b>, size: Val<'b>) -> Val<'b> {
    let address = arena.cast(Scalar::I64);
    let padding = round_up(address, ALIGNMENT) - address;
    (padding + size).le(bytes).select(arena.offset(padding), arena.like(0))
}

/// Records the arena of a context that [`place_context`] put there.
pub fn open<'b>(context: Val<'b>, arena: Val<'b>, bytes: Val<'b>, size: Val<'b>) {
    REGION.set(context, arena);
    REGION_SIZE.set(context, bytes);
    REGION_USED.set(context, context.cast(Scalar::I64) - arena.cast(Scalar::I64) + size);
}

/// The next `size` bytes, a multiple of [`ALIGNMENT`], or null.
pub fn allocate<'b>(context: Val<'b>, size: Val<'b>) -> Val<'b> {
    let used = REGION_USED.get(context);
    let fits = size.le(REGION_SIZE.get(context) - used);
    REGION_USED.set(context, fits.select(used + size, used));
    fits.select(REGION.get(context).offset(used), context.like(0))
}

/// An arena that is enough for any calls, if every size is fixed.
pub fn bound(plan: &Plan, context_size: usize) -> Option<usize> {
    fn largest<'d>(sizes: impl IntoIterator<Item = &'d Dim>) -> Option<usize> {
        let most = sizes.into_iter().try_fold(0, |most, size| Some(size.as_usize()?.max(most)))?;
        Some(most.next_multiple_of(ALIGNMENT as usize))
    }

    // Any other cell is one that grows during a loop, or a cache's.
    let output_cells: usize = plan.outputs.iter().map(|output| output.cells.len()).sum();
    if plan.cells != plan.segments.len() + output_cells + 2 * plan.state.carried.len() {
        return None;
    }
    let slots = plan.segments.iter().flat_map(|segment| &segment.slots).map(|slot| largest(&slot.sizes));
    // A later segment may outgrow the scratch memory, which then gets some room to spare.
    let scratch = plan.segments.iter().enumerate().map(|(at, it)| Some(largest(&it.scratch)? * (1 + at.min(1))));
    let outputs = plan.outputs.iter().map(|output| Some(largest([&output.tensor.ty.bytes()])? * output.cells.len()));
    let state = plan.held.iter().map(|held| Some(largest([&held.input.tensor.ty.bytes()])? * 2));
    let mut sizes = slots.chain(scratch).chain(outputs).chain(state);
    sizes.try_fold(ALIGNMENT as usize + context_size, |total, size| total.checked_add(size?))
}
