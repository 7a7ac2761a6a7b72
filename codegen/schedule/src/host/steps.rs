//! The code for the steps of a plan.

use itertools::Itertools;
use kiln_graph::lower::Indices;
use kiln_graph::{Fact, Origin, Relation};
use kiln_loops::{Builder, Scalar, Val, ValueId};
use kiln_runtime::Status;
use kiln_tensor::{Dim, TensorType};
use rustc_hash::FxHashMap;

use super::failure::{Messages, NUMBER, plain};
use super::launch::{Code, Constant, Record, Register, Table};
use super::memory::{self, ALIGNMENT, TOO_LARGE};
use super::offload::Offload;
use super::plan::{Buffer, Cell, Destination, Home, KernelLaunch, Placed, Plan, Segment, Step};
use crate::kernels::Argument;

/// The most origins that a message lists.
const NAMED_ORIGINS: usize = 8;

/// The memory behind a [`Destination`].
#[derive(Clone, Copy)]
pub enum Place<'b> {
    /// This memory at this offset, where there is room.
    Fixed(Val<'b>, Val<'b>),
    /// The cell at this address, once it has grown.
    Cell(Val<'b>),
}

/// Writes the body of the function that runs a model.
pub struct Emitter<'a, 'b> {
    pub b: &'b Builder,
    pub context: Val<'b>,
    pub plan: &'a Plan,
    pub indices: Indices<'b>,
    pub places: FxHashMap<Destination, Place<'b>>,
    pub pointers: FxHashMap<Buffer, Val<'b>>,
    /// Present if the tensors lie on a device.
    pub offload: Option<&'a Offload<'a>>,
    pub table: &'a mut Table,
    messages: &'a Messages,
    /// The slots of each open segment.
    slots: FxHashMap<usize, Vec<Val<'b>>>,
    /// The values that are in registers on every path to here.
    registers: indexmap::IndexMap<ValueId, Register>,
}

impl<'a, 'b> Emitter<'a, 'b> {
    pub fn new(
        context: Val<'b>,
        plan: &'a Plan,
        offload: Option<&'a Offload>,
        messages: &'a Messages,
        table: &'a mut Table,
    ) -> Emitter<'a, 'b> {
        let b = context.builder();
        let (places, pointers, slots, registers) = Default::default();
        Emitter {
            b,
            context,
            plan,
            indices: Indices::new(b),
            places,
            pointers,
            offload,
            table,
            messages,
            slots,
            registers,
        }
    }

    /// Runs steps to their end.
    pub fn steps(&mut self, steps: &[Step]) {
        for step in steps {
            if !matches!(step, Step::Check(_) | Step::Open(_) | Step::Launch(_)) {
                self.flush();
            }
            match step {
                Step::Check(fact) => self.check(fact),
                Step::Open(segment) => self.open(*segment),
                Step::Extend(cache) => self.extend_cache(*cache),
                Step::Launch(number) => self.launch(*number),
                Step::Size(symbol, buffer) => {
                    let least = if symbol.signed { -Dim::LIMIT } else { 0 };
                    let size = self.read(self.pointer(*buffer), Scalar::I64).max(least).min(Dim::LIMIT);
                    self.indices.bind_symbol(symbol.clone(), size);
                }
                Step::If(step) => self.branch(step),
                Step::Loop(step) => self.repeat(step),
            }
        }
        self.flush();
    }

    fn flush(&mut self) {
        match self.offload {
            Some(offload) => offload.flush(self),
            None => self.table.flush(self.context),
        }
    }

    /// The element of a tensor that has one.
    pub fn read(&self, pointer: Val<'b>, scalar: Scalar) -> Val<'b> {
        self.offload.map_or_else(|| pointer.load(scalar), |offload| offload.read(self.context, pointer, scalar))
    }

    /// The address of a cell that holds tensors.
    pub fn cell(&self, cell: Cell) -> Val<'b> {
        self.offload.map_or_else(|| cell.of(self.context), |offload| offload.cell(self.context, cell))
    }

    /// [`memory::grow`], for what [`Emitter::cell`] gave.
    pub fn grow(&self, cell: Val<'b>, bytes: Val<'b>, kept: Val<'b>) -> Val<'b> {
        match self.offload {
            Some(offload) => offload.grow(self.context, cell, bytes, kept),
            None => memory::grow(self.context, cell, bytes, kept),
        }
    }

    /// Writes the inside of a branch or a loop, and then forgets the values that it defined.
    pub fn nested<T>(&mut self, inside: impl FnOnce(&mut Self) -> T) -> T {
        let (indices, registers) = (self.indices.clone(), self.registers.len());
        let result = inside(self);
        self.indices = indices;
        self.registers.truncate(registers);
        result
    }

    /// Fails the run unless `condition` holds.
    pub fn require(&self, condition: Val<'b>, code: Status, text: &str, numbers: &[Val<'b>]) {
        self.messages.require(self.context, condition, code, text, numbers);
    }

    pub fn check(&self, fact: &Fact) {
        let (left, right) = (self.indices.value(&fact.left), self.indices.value(&fact.right));
        let holds = match fact.relation {
            Relation::Equal => left.eq(right),
            Relation::AtMost => left.le(right),
            Relation::BroadcastsTo => left.eq(right) | left.eq(1),
        };
        let text = format!("{}: it needs {}, but those are {NUMBER} and {NUMBER}", plain(&fact.message), plain(fact));
        self.require(holds, Status::Requirement, &text, &[left, right]);
    }

    /// Lays out a segment for the current values of the symbols, and makes room for it.
    pub fn open(&mut self, number: usize) {
        let segment = &self.plan.segments[number];
        let slots = self.offload.map_or_else(|| self.lay_out(segment), |offload| offload.open(self, number));
        self.slots.insert(number, slots);
        if !segment.scratch.is_empty() {
            memory::reserve_scratch(self.context, self.largest(segment.scratch.iter().unique()));
        }
    }

    /// The address of each slot of a segment in the host's memory.
    fn lay_out(&self, segment: &Segment) -> Vec<Val<'b>> {
        let (mut starts, mut end) = (Vec::new(), self.b.index(0));
        for slot in &segment.slots {
            starts.push(end);
            end = (end + self.largest(&slot.sizes)).min(TOO_LARGE);
        }
        if starts.is_empty() {
            return starts;
        }
        let memory = memory::reserve(self.context, segment.cell.of(self.context), end);
        starts.into_iter().map(|start| memory.offset(start)).collect()
    }

    /// The size of a tensor in memory, or [`TOO_LARGE`].
    pub fn bytes(&self, ty: &TensorType) -> Val<'b> {
        memory::size(self.b, &self.indices, &ty.bytes())
    }

    /// Where a buffer is.
    pub fn pointer(&self, buffer: Buffer) -> Val<'b> {
        match &self.plan.homes[buffer.0] {
            Home::Data(name) if let Some(offload) = self.offload => {
                self.context.offset(offload.constant(name) as usize).load(Scalar::Ptr)
            }
            Home::Data(name) => self.table.addresses.of(self.context, name),
            Home::Arena { segment, slot } => self.slots[segment][*slot],
            Home::Given | Home::Destination(_) => self.pointers[&buffer],
        }
    }

    /// Where to write a tensor that is about to be computed.
    pub fn prepare(&mut self, tensor: &Placed) -> Val<'b> {
        if let Home::Destination(destination) = self.plan.homes[tensor.buffer.0] {
            let [memory, offset] = self.room_at(destination, &tensor.ty);
            self.pointers.insert(tensor.buffer, memory.offset(offset));
        }
        self.pointer(tensor.buffer)
    }

    /// Makes sure that a tensor is at its destination, and gives that.
    pub fn deliver(&self, tensor: &Placed, destination: Destination) -> Val<'b> {
        if self.plan.homes[tensor.buffer.0] == Home::Destination(destination) {
            return self.pointer(tensor.buffer);
        }
        let [memory, offset] = self.room_at(destination, &tensor.ty);
        let (from, bytes) = (self.pointer(tensor.buffer), self.bytes(&tensor.ty));
        match self.offload {
            Some(offload) => offload.copy(self.context, [memory, offset], from, bytes),
            None => memory::copy(memory.offset(offset), from, bytes),
        }
        memory.offset(offset)
    }

    /// Some memory, and an offset in it.
    fn room_at(&self, destination: Destination, ty: &TensorType) -> [Val<'b>; 2] {
        let zero = self.b.index(0);
        match self.places[&destination] {
            Place::Fixed(memory, offset) => [memory, offset],
            Place::Cell(cell) => [self.grow(cell, self.bytes(ty), zero), zero],
        }
    }

    /// Room for any of some sizes in bytes.
    pub fn largest<'d>(&self, sizes: impl IntoIterator<Item = &'d Dim>) -> Val<'b> {
        let sizes = sizes.into_iter().map(|size| memory::size(self.b, &self.indices, size));
        memory::round_up(sizes.reduce(Val::max).unwrap_or(self.b.index(0)), ALIGNMENT)
    }

    fn launch(&mut self, number: usize) {
        let step = &self.plan.launches[number];
        for result in &step.results {
            self.prepare(result);
        }
        if let Some(offload) = self.offload {
            return offload.launch(self, number);
        }
        let arguments = step.launch.arguments.iter().map(|argument| self.argument(step, argument)).collect();
        self.push(number, Code::Native(step.launch.function.clone()), arguments);
    }

    /// The register that holds an argument of a launch, and its type.
    pub fn argument(&mut self, step: &KernelLaunch, argument: &Argument) -> (Register, Scalar) {
        match argument {
            Argument::Data(name) => (self.table.constant(Constant::Address(name.clone())), Scalar::Ptr),
            Argument::Size(dim) => (self.register(self.indices.value(dim)), Scalar::I64),
            Argument::Operand(_) | Argument::Result(_) => {
                let tensor = step.tensor(argument).expect("the planner reads each operand");
                (self.buffer_register(tensor.buffer), Scalar::Ptr)
            }
        }
    }

    /// Adds one of the plan's launches to the table.
    pub fn push(&mut self, number: usize, code: Code, arguments: Vec<(Register, Scalar)>) {
        let step @ KernelLaunch { launch, .. } = &self.plan.launches[number];
        let [max_parts, flops, bytes] =
            [&launch.max_parts, &launch.flops, &launch.bytes].map(|dim| self.register(self.indices.value(dim)));
        self.table.push(Record { number, message: self.index_message(step), code, max_parts, flops, bytes, arguments });
    }

    /// The offset of what to say if a launch meets an index that is out of range.
    pub fn index_message(&self, step: &KernelLaunch) -> usize {
        self.messages.intern(&format!("an index is out of range in {}", name_origins(&step.origins)))
    }

    fn buffer_register(&mut self, buffer: Buffer) -> Register {
        match (&self.plan.homes[buffer.0], self.offload) {
            (Home::Data(name), Some(offload)) => offload.constant(name),
            (Home::Data(name), None) => self.table.constant(Constant::Address(name.clone())),
            _ => self.register(self.pointer(buffer)),
        }
    }

    /// A register that holds a value.
    pub fn register(&mut self, value: Val<'b>) -> Register {
        if let Some(constant) = value.as_int() {
            return self.table.constant(Constant::Integer(constant));
        }
        *self.registers.entry(value.id()).or_insert_with(|| {
            let register = self.table.register();
            self.context.offset(register as usize).store(value);
            register
        })
    }
}

/// Some source nodes, for a message.
pub fn name_origins(origins: &[Origin]) -> String {
    match origins.split_at(origins.len().min(NAMED_ORIGINS)) {
        ([], _) => "a node without a name".into(),
        (named, []) => plain(named.iter().format(" or ")),
        (named, rest) => plain(format!("{} or {} more", named.iter().format(" or "), rest.len())),
    }
}
