//! The fields of a context.

use kiln_loops::{AtomicOp, Op, Scalar, Val};

use super::plan::Cell;

/// Fields that different threads write lie this far apart, since processors fetch cache lines in pairs.
pub const LINE: usize = 128;

/// A field of the context.
#[derive(Clone, Copy)]
pub struct Field {
    offset: usize,
    scalar: Scalar,
}

const fn integer(line: usize, word: usize) -> Field {
    Field { offset: line * LINE + word * 8, scalar: Scalar::I64 }
}

const fn pointer(line: usize, word: usize) -> Field {
    Field { scalar: Scalar::Ptr, ..integer(line, word) }
}

/// The most parts of a launch.
pub const THREADS: Field = integer(0, 0);
/// The caller's parallel-for, or null.
pub const PARALLEL_FOR: Field = pointer(0, 1);
/// Its first argument.
pub const PARALLEL_USER: Field = pointer(0, 2);
/// The caller's array of `kiln_kernel_profile`, or null.
pub const PROFILE: Field = pointer(0, 3);
/// An array of `pthread_t`.
pub const WORKERS: Field = pointer(0, 4);
/// The number of workers that started.
pub const WORKER_COUNT: Field = integer(0, 5);
/// The bytes of scratch memory for each part.
pub const SCRATCH_STRIDE: Field = integer(0, 6);
/// The cell of scratch memory.
pub const SCRATCH: Field = pointer(0, 7);
/// Which of the library's CPUs the context runs the code of.
pub const VARIANT: Field = integer(0, 9);
/// The mapped file of weights.
pub const WEIGHTS: Field = pointer(0, 10);
/// The caller's arena, in a freestanding program.
pub const REGION: Field = pointer(0, 11);
/// Its length.
pub const REGION_SIZE: Field = integer(0, 12);
/// How much of it has been handed out.
pub const REGION_USED: Field = integer(0, 13);
/// The process that the workers belong to.
pub const PROCESS: Field = integer(0, 14);

/// How many parts of the current launch no thread has taken; it may fall below zero.
pub const UNCLAIMED: Field = integer(1, 0);
/// The current launch's record.
pub const LAUNCH: Field = pointer(1, 1);
/// The current launch's number of parts.
pub const PARTS: Field = integer(1, 2);
/// Whether the workers should end.
pub const STOPPING: Field = integer(1, 3);

/// How many parts, beyond the first, have not ended.
pub const UNFINISHED: Field = integer(2, 0);
/// Whether a part met an index out of range.
pub const FAILED: Field = integer(2, 1);

/// Whether a worker may be waiting for [`WAKE`].
pub const SLEEPING: Field = integer(3, 0);
/// A `pthread_mutex_t`, of at most 64 bytes.
pub const MUTEX: Field = integer(4, 0);
/// A `pthread_cond_t`, of at most 64 bytes.
pub const WAKE: Field = integer(4, 8);

/// The text of the last error.
pub const MESSAGE: Field = integer(5, 0);
/// The bytes for it.
pub const MESSAGE_SIZE: usize = 8 * LINE;

/// The offset of the cells, which the registers of the launch table follow.
const CELLS: usize = MESSAGE.offset + MESSAGE_SIZE;
/// A cell is a pointer and then the number of bytes there.
pub const CELL_SIZE: usize = 16;

impl Field {
    /// Its address in a context.
    pub fn of(self, context: Val) -> Val {
        context.offset(self.offset)
    }

    pub fn get(self, context: Val) -> Val {
        self.of(context).load(self.scalar)
    }

    pub fn set<'b>(self, context: Val<'b>, value: Val<'b>) {
        self.of(context).store(value);
    }

    pub fn get_atomic(self, context: Val) -> Val {
        context.builder().effect(Op::Atomic(AtomicOp::Load), &[self.of(context)], &[self.scalar.into()])[0]
    }

    pub fn set_atomic<'b>(self, context: Val<'b>, value: Val<'b>) {
        context.builder().effect(Op::Atomic(AtomicOp::Store), &[self.of(context), value], &[]);
    }

    /// Subtracts 1 atomically, and gives the old value.
    pub fn decrement(self, context: Val) -> Val {
        let b = context.builder();
        b.effect(Op::Atomic(AtomicOp::Add), &[self.of(context), b.index(-1)], &[self.scalar.into()])[0]
    }
}

impl Cell {
    /// Its offset in a context.
    pub fn offset(self) -> usize {
        CELLS + self.0 * CELL_SIZE
    }

    /// Its address in a context.
    pub fn of(self, context: Val) -> Val {
        context.offset(self.offset())
    }
}

/// The address of the number of bytes that a cell holds.
pub fn capacity(cell: Val) -> Val {
    cell.offset(8)
}
