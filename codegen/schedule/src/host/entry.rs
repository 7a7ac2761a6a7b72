//! The functions that a library exports.

use std::sync::Arc;

use kiln_loops::{Builder, Function, Linkage, Op, Scalar, Val};
use kiln_runtime::abi::MAX_THREADS;
use kiln_runtime::{Entry, Status};

use super::arguments::{Mode, call_main};
use super::failure::{propagate, status};
use super::layout::{CELL_SIZE, LINE, MESSAGE, PARALLEL_FOR, PARALLEL_USER, PROFILE, SCRATCH, THREADS, capacity};
use super::offload::Offload;
use super::plan::Cell;
use super::{memory, pool};

/// The name of the data that holds the descriptor.
pub const DESCRIPTOR: &str = "host.descriptor";
/// The name of the data that holds what `error` says of a null context.
pub const NO_CONTEXT: &str = "host.no_context";

/// What the entry points need to know of the rest of the program.
pub struct Entries<'a> {
    pub prefix: &'a str,
    pub context_size: usize,
    pub cells: usize,
    /// The functions that finish setting up a new context.
    pub initialisers: &'a [Arc<str>],
    pub offload: Option<&'a Offload<'a>>,
}

impl Entries<'_> {
    pub fn function(&self, entry: Entry) -> Function {
        Builder::function(&entry.symbol(self.prefix), Linkage::Exported, |b| {
            let (pointer, null) = (|| b.param(Scalar::Ptr), b.int(Scalar::Ptr, 0));
            match entry {
                Entry::Create => {
                    let args = [pointer(), b.param(Scalar::I32), null, null];
                    Some(b.call(&Entry::CreateWith.symbol(self.prefix), &args, Scalar::I32))
                }
                Entry::CreateWith => Some(self.create(pointer(), b.param(Scalar::I32), pointer(), pointer())),
                Entry::Destroy => unless_null(pointer(), |context| self.destroy(context)),
                Entry::Run => Some(self.main(pointer(), pointer(), pointer(), Mode::Run)),
                Entry::OutputShapes => Some(call_main(pointer(), pointer(), pointer(), Mode::OutputShapes)),
                Entry::Reserve => {
                    let context = pointer();
                    propagate(self.main(context, pointer(), null, Mode::Reserve));
                    // Touching the pages now spares the first run their faults.
                    self.for_each_cell(context, memory::clear);
                    Some(status(b, Status::Ok))
                }
                Entry::Error => {
                    let context = pointer();
                    Some(context.eq(0).select(b.address(NO_CONTEXT), MESSAGE.of(context)))
                }
                Entry::Profile => unless_null(pointer(), |context| PROFILE.set(context, pointer())),
                Entry::Descriptor => Some(b.address(DESCRIPTOR)),
            }
        })
    }

    /// Calls the main function in a mode that may give a device commands.
    fn main<'b>(&self, context: Val<'b>, inputs: Val<'b>, outputs: Val<'b>, mode: Mode) -> Val<'b> {
        let status = call_main(context, inputs, outputs, mode);
        self.offload.map_or(status, |offload| offload.settle(context, status))
    }

    fn create<'b>(&self, result: Val<'b>, threads: Val<'b>, parallel_for: Val<'b>, user: Val<'b>) -> Val<'b> {
        let b = result.builder();
        let refuse = |condition, code| b.when(condition, || b.ret(Some(status(b, code))));
        refuse(result.eq(0), Status::Argument);
        result.store(b.int(Scalar::Ptr, 0));
        refuse(threads.lt(0), Status::Argument);
        refuse(!b.pure(Op::CpuSupported, &[], Scalar::Bool.into()), Status::Cpu);

        let size = b.index(self.context_size.next_multiple_of(LINE));
        let context = b.call("aligned_alloc", &[b.index(LINE), size], Scalar::Ptr);
        refuse(context.eq(0), Status::Memory);
        memory::clear(context, size);
        for initialiser in self.initialisers {
            b.call_void(initialiser, &[context]);
        }
        let threads = b.branch(threads.eq(0), || vec![pool::cores(b)], || vec![threads.cast(Scalar::I64)])[0];
        let threads = threads.min(MAX_THREADS);
        THREADS.set(context, threads);
        PARALLEL_FOR.set(context, parallel_for);
        PARALLEL_USER.set(context, user);
        b.when(parallel_for.eq(0) & threads.gt(1), || pool::start(context, threads));
        result.store(context);
        status(b, Status::Ok)
    }

    fn destroy(&self, context: Val) {
        let b = context.builder();
        pool::stop(context);
        self.offload.inspect(|offload| offload.close(context));
        self.for_each_cell(context, |memory, _| b.call_void("free", &[memory]));
        b.call_void("free", &[context]);
    }

    /// Visits the memory of every cell, with its size.
    fn for_each_cell<'b>(&self, context: Val<'b>, visit: impl Fn(Val<'b>, Val<'b>)) {
        let visit = |cell: Val<'b>| visit(cell.load(Scalar::Ptr), capacity(cell).load(Scalar::I64));
        visit(SCRATCH.of(context));
        context
            .builder()
            .for_range(Cell(0).offset(), Cell(self.cells).offset(), CELL_SIZE, |at| visit(context.offset(at)));
    }
}

/// The body of a function without a result that does nothing for a null context.
fn unless_null<'b>(context: Val<'b>, body: impl FnOnce(Val<'b>)) -> Option<Val<'b>> {
    context.builder().when(context.ne(0), || body(context));
    None
}
