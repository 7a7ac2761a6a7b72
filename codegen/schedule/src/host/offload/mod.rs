//! The host program of a model that runs on a device.
//!
//! Every tensor lies on the device, where its "pointer" is a buffer: each slot of the arena has one of its own, so
//! that none is larger than a tensor or starts at an offset. Inputs are copied there and outputs back. The host waits
//! only for what it has to read: a size, a condition, or the operands of a kernel that it runs itself.

mod functions;
mod steps;

use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use kiln_loops::{Module, Scalar, Val};
use rustc_hash::FxHashMap;

use super::failure::propagate;
use super::launch::{Register, Table};
use super::layout::{CELL_SIZE, THREADS, capacity};
use super::plan::{Cell, Home, Plan};
use crate::device::{Call, DeviceCode, DeviceKind};
use crate::kernels::Argument;

/// Where a context keeps what it has on the device.
pub struct Offload<'c> {
    code: &'c DeviceCode,
    kind: DeviceKind,
    driver: Register,
    /// Whether every constant has been uploaded.
    is_loaded: Register,
    /// The last value that was read from `fault`.
    last_fault: Register,
    /// The last size or condition that was read.
    last_read: Register,
    /// The first cell of a buffer. Those that stand for the plan's cells come first, and all others follow.
    cells: Register,
    /// The cell of the first slot of each segment.
    slots: Vec<Register>,
    /// The cell and the size of each piece of data that the device reads.
    constants: IndexMap<Arc<str>, (Register, usize)>,
    scratch: Register,
    /// Holds 0, or one more than the offset of the message of the first launch that met an index out of range.
    fault: Register,
    end_of_cells: Register,
}

impl<'c> Offload<'c> {
    /// Takes the registers for a plan whose data is in `module`.
    pub fn new(plan: &Plan, module: &Module, code: &'c DeviceCode, kind: DeviceKind, table: &mut Table) -> Self {
        let [driver, is_loaded, last_fault, last_read] = [(); 4].map(|()| table.register());
        let mut take = |count: usize| table.registers(count * CELL_SIZE / Scalar::I64.size());
        let cells = take(plan.cells);
        let slots = plan.segments.iter().map(|segment| take(segment.slots.len())).collect();
        let sizes: FxHashMap<&Arc<str>, usize> = module.data.iter().map(|data| (&data.name, data.size)).collect();
        let constants = constants(plan).map(|name| (name.clone(), (take(1), sizes[name]))).collect();
        let [scratch, fault, end_of_cells] = [1, 1, 0].map(take);
        Offload {
            code,
            kind,
            driver,
            is_loaded,
            last_fault,
            last_read,
            cells,
            slots,
            constants,
            scratch,
            fault,
            end_of_cells,
        }
    }

    /// The address of the cell on the device that stands for one of the plan.
    pub fn cell<'b>(&self, context: Val<'b>, cell: Cell) -> Val<'b> {
        at(context, self.cells).offset(cell.0 * CELL_SIZE)
    }

    /// The register that holds the buffer of some data.
    pub fn constant(&self, name: &str) -> Register {
        self.constants[name].0
    }

    /// As [`memory::grow`](super::memory::grow), for a cell on the device.
    pub fn grow<'b>(&self, context: Val<'b>, cell: Val<'b>, bytes: Val<'b>, kept: Val<'b>) -> Val<'b> {
        let is_small = capacity(cell).load(Scalar::I64).lt(bytes);
        context.builder().when(is_small, || self.call(context, Call::Grow, &[cell, bytes, kept]));
        cell.load(Scalar::Ptr)
    }

    /// Gives back the status of a run, once no command can touch the caller's memory any more.
    pub fn settle<'b>(&self, context: Val<'b>, status: Val<'b>) -> Val<'b> {
        context.builder().when(status.ne(0) & context.ne(0), || self.call_if_open(context, Call::Abandon, &[]));
        status
    }

    /// Frees all that a context has on the device.
    pub fn close(&self, context: Val) {
        self.call_if_open(context, Call::Close, &[at(context, self.cells), at(context, self.end_of_cells)]);
    }

    /// The most parts of a launch, if the device is a CPU. A GPU starts as many as a launch can use.
    fn threads<'b>(&self, context: Val<'b>) -> Option<Val<'b>> {
        matches!(self.kind, DeviceKind::Cpu { .. }).then(|| THREADS.get(context))
    }

    fn checks_indices(&self) -> bool {
        self.code.kernels.iter().any(|kernel| kernel.checks_indices)
    }

    /// Calls the driver. Returns from the function if that fails.
    fn call<'b>(&self, context: Val<'b>, call: Call, args: &[Val<'b>]) {
        propagate(self.attempt(context, call, args));
    }

    fn call_if_open<'b>(&self, context: Val<'b>, call: Call, args: &[Val<'b>]) {
        let is_open = at(context, self.driver).load(Scalar::Ptr).ne(0);
        context.builder().when(is_open, || _ = self.attempt(context, call, args));
    }

    fn attempt<'b>(&self, context: Val<'b>, call: Call, args: &[Val<'b>]) -> Val<'b> {
        let driver = at(context, self.driver).load(Scalar::Ptr);
        context.builder().call(&call.name(), &[&[driver], args].concat(), Scalar::I32)
    }
}

/// The address of a register.
fn at(context: Val, register: Register) -> Val {
    context.offset(register as usize)
}

/// The names of the data that has to be on the device.
fn constants(plan: &Plan) -> impl Iterator<Item = &Arc<str>> {
    let tensors = plan.homes.iter().filter_map(|home| if let Home::Data(name) = home { Some(name) } else { None });
    let offloaded = plan.launches.iter().filter(|step| step.device_kernel.is_some());
    let arguments = offloaded.flat_map(|step| &step.launch.arguments);
    let weights = arguments.filter_map(|argument| if let Argument::Data(name) = argument { Some(name) } else { None });
    tensors.chain(weights).unique()
}
