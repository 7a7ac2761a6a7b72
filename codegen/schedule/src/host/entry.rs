//! The functions that a library exports.

use std::sync::Arc;

use kiln_loops::{Builder, Function, Linkage, Op, Scalar, System, Val};
use kiln_runtime::abi::MAX_THREADS;
use kiln_runtime::{Entry, Status};

use super::arguments::{Mode, call_main};
use super::failure::{propagate, status};
use super::layout::{
    CELL_SIZE, LINE, MESSAGE, PARALLEL_FOR, PARALLEL_USER, PROFILE, REGION_USED, SCRATCH, THREADS, VARIANT, capacity,
};
use super::offload::Offload;
use super::plan::Cell;
use super::weights::WeightsFile;
use super::{mapping, memory, pool, region, state, system};

/// The name of the data that holds the descriptor.
pub const DESCRIPTOR: &str = "host.descriptor";
/// The name of the data that holds what `error` says of a null context.
pub const NO_CONTEXT: &str = "host.no_context";

/// What decides how a library looks from outside, whatever CPU it runs on.
pub struct Interface {
    pub prefix: String,
    pub system: System,
    pub file: Option<WeightsFile>,
    pub has_state: bool,
    pub can_truncate: bool,
}

impl Interface {
    /// The functions that the library exports.
    pub fn entries(&self) -> Vec<Entry> {
        let is_freestanding = self.system == System::Freestanding;
        let exists = |entry: &Entry| match entry {
            Entry::Create => !is_freestanding,
            Entry::CreateWith => self.system.has_threads(),
            Entry::CreateFrom => self.file.is_some(),
            Entry::CreateIn | Entry::ArenaUsed => is_freestanding,
            Entry::Reset | Entry::ReserveState => self.has_state,
            Entry::Truncate => self.can_truncate,
            _ => true,
        };
        Entry::ALL.iter().chain(Entry::OPTIONAL).copied().filter(exists).collect()
    }
}

/// What the entry points need to know of the rest of the program.
pub struct Entries<'a> {
    pub interface: &'a Interface,
    /// The position of their CPU among the library's.
    pub variant: usize,
    /// A multiple of [`LINE`].
    pub context_size: usize,
    pub cells: usize,
    /// How many of the first cells hold the state.
    pub lasting_cells: usize,
    /// The functions that finish setting up a new context.
    pub initialisers: &'a [Arc<str>],
    pub offload: Option<&'a Offload<'a>>,
}

impl Entries<'_> {
    pub fn function(&self, entry: Entry) -> Function {
        Builder::function(&entry.symbol(&self.interface.prefix), Linkage::Exported, |b| {
            let (pointer, null) = (|| b.param(Scalar::Ptr), b.int(Scalar::Ptr, 0));
            match entry {
                Entry::Create => Some(self.create(pointer(), b.param(Scalar::I32), [null; 3])),
                Entry::CreateWith => Some(self.create(pointer(), b.param(Scalar::I32), [pointer(), pointer(), null])),
                Entry::CreateFrom => {
                    Some(self.create(pointer(), b.param(Scalar::I32), [pointer(), pointer(), pointer()]))
                }
                Entry::CreateIn => Some(self.create_in(pointer(), pointer(), b.param(Scalar::I64))),
                Entry::ArenaUsed => {
                    let context = pointer();
                    Some(b.branch(context.eq(0), || vec![b.index(0)], || vec![REGION_USED.get(context)])[0])
                }
                Entry::Destroy => unless_null(pointer(), |context| self.destroy(context)),
                Entry::Run => Some(self.main([pointer(), pointer(), pointer()], Mode::Run, None)),
                Entry::OutputShapes => Some(call_main([pointer(), pointer(), pointer()], Mode::OutputShapes, None)),
                Entry::Reserve => Some(self.reserve(pointer(), pointer(), None)),
                Entry::ReserveState => Some(self.reserve(pointer(), pointer(), Some(b.param(Scalar::I64)))),
                Entry::Reset => unless_null(pointer(), state::call_reset),
                Entry::Truncate => Some(state::call_truncate(pointer(), b.param(Scalar::I64))),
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
    fn main<'b>(&self, pointers @ [context, ..]: [Val<'b>; 3], mode: Mode, length: Option<Val<'b>>) -> Val<'b> {
        let status = call_main(pointers, mode, length);
        self.offload.map_or(status, |offload| offload.settle(context, status))
    }

    fn reserve<'b>(&self, context: Val<'b>, inputs: Val<'b>, length: Option<Val<'b>>) -> Val<'b> {
        propagate(self.main([context, inputs, context.like(0)], Mode::Reserve, length));
        // Touching the pages now spares the first run their faults.
        self.for_each_cell(context, Cell(self.lasting_cells), memory::clear);
        status(context.builder(), Status::Ok)
    }

    /// Makes a context on the heap, with the weights at `path` if they are in a file.
    fn create<'b>(&self, result: Val<'b>, threads: Val<'b>, [parallel_for, user, path]: [Val<'b>; 3]) -> Val<'b> {
        let b = result.builder();
        let context = self
            .new_context(result, threads.lt(0), |size| b.call("aligned_alloc", &[b.index(LINE), size], Scalar::Ptr));
        if self.interface.file.is_some() {
            let outcome = mapping::map(context, path);
            b.when(outcome.ne(Status::Ok as i32), || {
                b.call_void("free", &[context]);
                b.ret(Some(outcome));
            });
        }
        if self.interface.system.has_threads() {
            let threads = b.branch(threads.eq(0), || vec![system::cores(b)], || vec![threads.cast(Scalar::I64)])[0];
            let threads = threads.min(MAX_THREADS);
            THREADS.set(context, threads);
            PARALLEL_FOR.set(context, parallel_for);
            PARALLEL_USER.set(context, user);
            b.when(parallel_for.eq(0) & threads.gt(1), || pool::start(context, threads));
        }
        self.hand_over(context, result)
    }

    fn create_in<'b>(&self, result: Val<'b>, arena: Val<'b>, bytes: Val<'b>) -> Val<'b> {
        let context = self.new_context(result, arena.eq(0), |size| region::place_context(arena, bytes, size));
        region::open(context, arena, bytes, bytes.like(self.context_size));
        self.hand_over(context, result)
    }

    /// A context for one thread, in the memory that `allocate` gives. Returns from the function if there can be none.
    fn new_context<'b>(
        &self,
        result: Val<'b>,
        is_misused: Val<'b>,
        allocate: impl FnOnce(Val<'b>) -> Val<'b>,
    ) -> Val<'b> {
        let b = result.builder();
        let refuse = |condition, code| b.when(condition, || b.ret(Some(status(b, code))));
        refuse(result.eq(0), Status::Argument);
        result.store(b.int(Scalar::Ptr, 0));
        refuse(is_misused, Status::Argument);
        refuse(!b.pure(Op::CpuSupported, &[], Scalar::Bool.into()), Status::Cpu);

        let size = b.index(self.context_size);
        let context = allocate(size);
        refuse(context.eq(0), Status::Memory);
        memory::clear(context, size);
        THREADS.set(context, b.index(1));
        VARIANT.set(context, b.index(self.variant));
        context
    }

    fn hand_over<'b>(&self, context: Val<'b>, result: Val<'b>) -> Val<'b> {
        let b = context.builder();
        for initialiser in self.initialisers {
            b.call_void(initialiser, &[context]);
        }
        result.store(context);
        status(b, Status::Ok)
    }

    fn destroy(&self, context: Val) {
        let b = context.builder();
        if self.interface.system.has_threads() {
            pool::stop(context);
        }
        self.offload.inspect(|offload| offload.close(context));
        self.interface.file.iter().for_each(|file| mapping::unmap(context, file));
        self.for_each_cell(context, Cell(0), |memory, _| b.call_void("free", &[memory]));
        b.call_void("free", &[context]);
    }

    /// Visits the memory of the scratch cell and of those from `first` on, with its size.
    fn for_each_cell<'b>(&self, context: Val<'b>, first: Cell, visit: impl Fn(Val<'b>, Val<'b>)) {
        let visit = |cell: Val<'b>| visit(cell.load(Scalar::Ptr), capacity(cell).load(Scalar::I64));
        visit(SCRATCH.of(context));
        context
            .builder()
            .for_range(first.offset(), Cell(self.cells).offset(), CELL_SIZE, |at| visit(context.offset(at)));
    }
}

/// The body of a function without a result that does nothing for a null context.
fn unless_null<'b>(context: Val<'b>, body: impl FnOnce(Val<'b>)) -> Option<Val<'b>> {
    context.builder().when(context.ne(0), || body(context));
    None
}
