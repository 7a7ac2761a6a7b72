//! The code for the steps of a plan, where that differs on a device.

use indexmap::IndexMap;
use itertools::{Itertools, izip};
use kiln_loops::{Scalar, Val};

use super::functions::ENQUEUE;
use super::{Offload, at};
use crate::device::Call;
use crate::host::launch::{Code, Constant};
use crate::host::layout::CELL_SIZE;
use crate::host::memory::{self, ALIGNMENT, TOO_LARGE};
use crate::host::plan::{Buffer, KernelLaunch};
use crate::host::steps::{Emitter, Place};
use crate::kernels::Argument;

impl Offload<'_> {
    /// Hands the device the launches that are pending.
    pub fn flush(&self, emitter: &mut Emitter) {
        emitter.table.flush_to(emitter.context, ENQUEUE);
    }

    /// Makes room for a segment, and gives the buffer of each slot.
    pub fn open<'b>(&self, emitter: &Emitter<'_, 'b>, number: usize) -> Vec<Val<'b>> {
        let (context, segment) = (emitter.context, &emitter.plan.segments[number]);
        let reserve = |cell, bytes: Val<'b>| self.grow(context, cell, bytes.max(ALIGNMENT), emitter.b.index(0));
        if !segment.device_scratch.is_empty() {
            let each = emitter.largest(segment.device_scratch.iter().unique());
            reserve(at(context, self.scratch), self.threads(context).map_or(each, |threads| each * threads));
        }
        let cells = (0usize..).map(|slot| at(context, self.slots[number]).offset(slot * CELL_SIZE));
        izip!(cells, &segment.slots).map(|(cell, slot)| reserve(cell, emitter.largest(&slot.sizes))).collect()
    }

    /// Starts copying the caller's inputs to the device.
    pub fn upload_inputs(&self, emitter: &Emitter) {
        for tensor in emitter.plan.inputs.iter().map(|input| &input.tensor) {
            let args = [emitter.pointer(tensor.buffer), emitter.pointers[&tensor.buffer], emitter.bytes(&tensor.ty)];
            self.call(emitter.context, Call::Upload, &args);
        }
    }

    /// Ends a run by copying each output to its destination, which is on the host, and gives those.
    pub fn download_outputs<'b>(&self, emitter: &Emitter<'_, 'b>) -> Vec<Val<'b>> {
        let outputs = emitter.plan.outputs.iter().map(|output| {
            let bytes = emitter.bytes(&output.tensor.ty);
            let to = match emitter.places[&output.destination] {
                Place::Cell(cell) => memory::reserve(emitter.context, cell, bytes),
                Place::Fixed(memory, offset) => memory.offset(offset),
            };
            self.call(emitter.context, Call::Download, &[to, emitter.pointer(output.tensor.buffer), bytes]);
            to
        });
        let outputs = outputs.collect();
        self.wait(emitter.context);
        outputs
    }

    /// The scalar at the start of a buffer.
    pub fn read<'b>(&self, context: Val<'b>, buffer: Val<'b>, scalar: Scalar) -> Val<'b> {
        // A failure returns before the copy has ended, so its target must outlive the function.
        let (to, bytes) = (at(context, self.last_read), context.builder().index(scalar.size()));
        self.call(context, Call::Download, &[to, buffer, bytes]);
        self.wait(context);
        to.load(scalar)
    }

    /// Copies the start of one buffer to an offset in another, unless they are the same.
    pub fn copy<'b>(&self, context: Val<'b>, [to, offset]: [Val<'b>; 2], from: Val<'b>, bytes: Val<'b>) {
        context.builder().when(to.ne(from), || self.call(context, Call::Copy, &[to, offset, from, bytes]));
    }

    /// Adds one of the plan's launches, whose results have their places.
    pub fn launch(&self, emitter: &mut Emitter, number: usize) {
        let step = &emitter.plan.launches[number];
        let Some(position) = step.device_kernel else { return self.launch_on_host(emitter, number) };
        let argument = |argument: &Argument| match argument {
            Argument::Data(name) => (self.constant(name), Scalar::Ptr),
            _ => emitter.argument(step, argument),
        };
        let mut arguments = step.launch.arguments.iter().map(argument).collect_vec();
        let kernel = &self.code.kernels[position];
        if kernel.has_scratch {
            let stride = emitter.register(emitter.indices.value(&step.launch.scratch));
            arguments.extend([(self.scratch, Scalar::Ptr), (stride, Scalar::I64)]);
        }
        if kernel.checks_indices {
            let mark = Constant::Integer(emitter.index_message(step) as i64 + 1);
            arguments.extend([(self.fault, Scalar::Ptr), (emitter.table.constant(mark), Scalar::I64)]);
        }
        emitter.push(number, Code::Device(position), arguments);
    }

    /// Runs native code on copies of the operands, and copies its results to the device.
    fn launch_on_host(&self, emitter: &mut Emitter, number: usize) {
        let (context, step) = (emitter.context, &emitter.plan.launches[number]);
        self.flush(emitter);
        // The results of the last such launch may still be on their way from the memory that this one takes.
        self.wait(context);
        let copies = stage(emitter, step);
        let is_result = |buffer: &Buffer| step.results.iter().any(|result| result.buffer == *buffer);
        for (&buffer, &[copy, bytes]) in copies.iter().filter(|(buffer, _)| !is_result(buffer)) {
            self.call(context, Call::Download, &[copy, emitter.pointer(buffer), bytes]);
        }
        self.call(context, Call::Wait, &[]);

        let argument = |argument: &Argument| match step.tensor(argument) {
            Some(tensor) => (emitter.register(copies[&tensor.buffer][0]), Scalar::Ptr),
            None => emitter.argument(step, argument),
        };
        let arguments = step.launch.arguments.iter().map(argument).collect();
        emitter.push(number, Code::Native(step.launch.function.clone()), arguments);
        emitter.table.flush(context);
        for (&buffer, &[copy, bytes]) in copies.iter().filter(|(buffer, _)| is_result(buffer)) {
            self.call(context, Call::Upload, &[emitter.pointer(buffer), copy, bytes]);
        }
    }
}

/// Makes room on the host for the tensors of a launch, and gives the address and the size of each.
fn stage<'b>(emitter: &Emitter<'_, 'b>, step: &KernelLaunch) -> IndexMap<Buffer, [Val<'b>; 2]> {
    let (mut end, mut copies) = (emitter.b.index(0), IndexMap::new());
    for tensor in step.operands.iter().flatten().chain(&step.results).unique_by(|tensor| tensor.buffer) {
        let bytes = emitter.bytes(&tensor.ty);
        copies.insert(tensor.buffer, [end, bytes]);
        end = (end + memory::round_up(bytes, ALIGNMENT)).min(TOO_LARGE);
    }
    // The slots are on the device, which leaves the first segment's cell free.
    let memory = memory::reserve(emitter.context, emitter.plan.segments[0].cell.of(emitter.context), end);
    copies.values_mut().for_each(|[start, _]| *start = memory.offset(*start));
    copies
}
