//! The table of launches, and the loop that runs it.
//!
//! Each launch is a record of 32-bit words that name *registers*: words of the context which hold its function, its
//! pointers and its sizes. So a launch adds data and no code, and handing one to the workers is storing one pointer.
//! Registers that hold constants and addresses are set once, when the context is made.

use std::mem::offset_of;
use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use kiln_loops::{Builder, Callee, Data, Function, Linkage, Module, Op, Scalar, System, Val};
use kiln_runtime::{KernelProfile, Status};

use super::failure::{fail, propagate, status};
use super::layout::{PROFILE, SCRATCH, SCRATCH_STRIDE, THREADS};
use super::weights::Addresses;
use super::{pool, system};

const RECORDS: &str = "host.launches";
const EXECUTE: &str = "host.execute";
/// LLVM's time grows faster than the length of a block, so no function sets more registers than this.
const REGISTERS_PER_FUNCTION: usize = 64;

/// The offset of a register in the context.
pub type Register = u32;

/// The words that start a record. The registers of the arguments follow.
#[derive(Clone, Copy)]
pub enum Word {
    Length,
    Number,
    Message,
    Code,
    MaxParts,
    Flops,
    Bytes,
    Arguments,
}

impl Word {
    fn read(self, record: Val) -> Val {
        word(record, self as usize)
    }

    /// The value of the register that it names.
    pub fn register<'b>(self, context: Val<'b>, record: Val<'b>, scalar: Scalar) -> Val<'b> {
        context.offset(self.read(record)).load(scalar)
    }
}

fn word(record: Val, position: usize) -> Val {
    record.element(Scalar::U32, position).load(Scalar::U32).cast(Scalar::I64)
}

/// What a register holds for the whole life of a context.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Constant {
    Integer(i64),
    Address(Arc<str>),
}

/// What a launch runs.
pub enum Code {
    /// The function of this name.
    Native(Arc<str>),
    /// The device's kernel at this position.
    Device(usize),
}

/// One launch.
pub struct Record {
    /// Its position in the descriptor's kernels.
    pub number: usize,
    /// The offset of what to say if an index is out of range.
    pub message: usize,
    pub code: Code,
    pub max_parts: Register,
    pub flops: Register,
    pub bytes: Register,
    pub arguments: Vec<(Register, Scalar)>,
}

/// The launches of a program.
pub struct Table {
    pub addresses: Addresses,
    words: Vec<u32>,
    /// The number of words that [`Table::flush`] has dealt with.
    flushed: usize,
    constants: IndexMap<Constant, Register>,
    /// The types of each kernel's arguments.
    kernels: IndexMap<Arc<str>, Vec<Scalar>>,
    context_size: usize,
}

impl Table {
    /// A table whose registers start at this offset of the context.
    pub fn new(first_register: usize, addresses: Addresses) -> Table {
        let (constants, kernels) = Default::default();
        Table { addresses, words: Vec::new(), flushed: 0, constants, kernels, context_size: first_register }
    }

    /// The offset after the last register.
    pub fn context_size(&self) -> usize {
        self.context_size
    }

    /// A new register, for the caller to set.
    pub fn register(&mut self) -> Register {
        self.registers(1)
    }

    /// The first of some new registers that lie side by side.
    pub fn registers(&mut self, count: usize) -> Register {
        self.context_size += 8 * count;
        (self.context_size - 8 * count) as Register
    }

    /// The register that always holds `constant`.
    pub fn constant(&mut self, constant: Constant) -> Register {
        self.constants.get(&constant).copied().unwrap_or_else(|| {
            let register = self.register();
            self.constants.insert(constant, register);
            register
        })
    }

    /// Adds a launch, which runs at the next [`Table::flush`].
    pub fn push(&mut self, record: Record) {
        let Record { number, message, code, max_parts, flops, bytes, arguments } = record;
        let code = match code {
            Code::Native(function) => {
                self.kernels.insert(function.clone(), arguments.iter().map(|&(_, scalar)| scalar).collect());
                self.constant(Constant::Address(thunk_name(&function).into()))
            }
            Code::Device(position) => self.constant(Constant::Integer(position as i64)),
        };
        let length = size_of::<u32>() * (Word::Arguments as usize + arguments.len());
        self.words.extend([length as u32, number as u32, message as u32, code, max_parts, flops, bytes]);
        self.words.extend(arguments.iter().map(|&(register, _)| register));
    }

    /// Runs the launches added since the last time. Returns from the function if one fails.
    pub fn flush(&mut self, context: Val) {
        self.flush_to(context, EXECUTE);
    }

    /// As [`Table::flush`], with a function of `(context, first record, end)` that gives a status.
    pub fn flush_to(&mut self, context: Val, function: &str) {
        let b = context.builder();
        if self.flushed < self.words.len() {
            let [first, end] = [self.flushed, self.words.len()].map(|at| b.address(RECORDS).element(Scalar::U32, at));
            propagate(b.call(function, &[context, first, end], Scalar::I32));
            self.flushed = self.words.len();
        }
    }

    /// Adds the table and its functions. Gives the names of those that set the constant registers of a context.
    pub fn add_to(self, module: &mut Module, system: System) -> Vec<Arc<str>> {
        module.data.push(Data::new(RECORDS, self.words.iter().flat_map(|word| word.to_le_bytes()).collect_vec()));
        module.functions.push(execute(system));
        module.functions.extend(self.kernels.iter().map(|(kernel, arguments)| thunk(kernel, arguments)));
        let constants = self.constants.into_iter().collect_vec();
        let setters = constants.chunks(REGISTERS_PER_FUNCTION).enumerate();
        let setters =
            setters.map(|(number, constants)| set_registers(number, constants, &self.addresses)).collect_vec();
        let names = setters.iter().map(|setter| setter.name.clone()).collect();
        module.functions.extend(setters);
        names
    }
}

/// Runs one part of a launch, and gives whether an index was out of range.
pub fn call_kernel<'b>(context: Val<'b>, record: Val<'b>, part: Val<'b>, parts: Val<'b>) -> Val<'b> {
    let args = [Word::Code.register(context, record, Scalar::Ptr), context, record, part, parts];
    context.builder().effect(Op::Call(Callee::Indirect), &args, &[Scalar::Bool.into()])[0]
}

fn thunk_name(kernel: &str) -> String {
    format!("{kernel}.launch")
}

/// `(context, record, part, parts) -> whether an index was out of range`
fn thunk(kernel: &str, arguments: &[Scalar]) -> Function {
    Builder::function(&thunk_name(kernel), Linkage::Internal, |b| {
        let [context, record, part, parts] = [Scalar::Ptr, Scalar::Ptr, Scalar::I64, Scalar::I64].map(|ty| b.param(ty));
        let argument = |(&scalar, position)| context.offset(word(record, position)).load(scalar);
        let mut args = arguments.iter().zip(Word::Arguments as usize..).map(argument).collect_vec();
        args.extend([SCRATCH.get(context).offset(part * SCRATCH_STRIDE.get(context)), part, parts]);
        Some(b.call(kernel, &args, Scalar::Bool))
    })
}

/// `(context)`
fn set_registers(number: usize, constants: &[(Constant, Register)], addresses: &Addresses) -> Function {
    Builder::function(&format!("host.set_registers{number}"), Linkage::Internal, |b| {
        let context = b.param(Scalar::Ptr);
        for (constant, register) in constants {
            context.offset(*register as usize).store(match constant {
                Constant::Integer(value) => b.index(*value),
                Constant::Address(name) => addresses.of(context, name),
            });
        }
        None
    })
}

/// `(context, first record, end) -> status`, for at least one record.
fn execute(system: System) -> Function {
    Builder::function(EXECUTE, Linkage::Internal, |b| {
        let [context, first, end] = [Scalar::Ptr; 3].map(|ty| b.param(ty));
        let (threads, profile) = (THREADS.get(context), PROFILE.get(context));
        for_each_record(first, end, |record| {
            let start = b.branch(profile.ne(0), || vec![system::now(b)], || vec![b.index(0)])[0];
            let parts = Word::MaxParts.register(context, record, Scalar::I64).min(threads);
            let alone = || vec![call_kernel(context, record, b.index(0), b.index(1))];
            let is_alone = if system.has_threads() { parts.le(1) } else { b.int(Scalar::Bool, 1) };
            let failed = b.branch(is_alone, alone, || vec![pool::dispatch(context, record, parts)])[0];
            b.when(profile.ne(0), || {
                let elapsed = system::now(b) - start;
                add(account(context, record, profile), elapsed);
            });
            b.when(failed, || fail(context, Status::Index, Word::Message.read(record), &[]));
        });
        Some(status(b, Status::Ok))
    })
}

/// Visits the records from `first` to `end`, of which there is at least one.
pub fn for_each_record<'b>(first: Val<'b>, end: Val<'b>, visit: impl FnOnce(Val<'b>)) {
    first.builder().repeat(&[first], |record| {
        visit(record[0]);
        let next = record[0].offset(Word::Length.read(record[0]));
        (next.ne(end), vec![next])
    });
}

/// Visits the position of each argument of a record, and the address of its value.
pub fn for_each_argument<'b>(context: Val<'b>, record: Val<'b>, visit: impl FnOnce(Val<'b>, Val<'b>)) {
    let count = Word::Length.read(record) / size_of::<u32>() - Word::Arguments as usize;
    context.builder().for_range(0, count, 1, |position| {
        visit(position, context.offset(Word::Arguments.read(record.element(Scalar::U32, position))));
    });
}

/// Adds a launch to the profile, but for its time. Gives the address of the total to add that to.
pub fn account<'b>(context: Val<'b>, record: Val<'b>, profile: Val<'b>) -> Val<'b> {
    let totals = profile.offset(Word::Number.read(record) * size_of::<KernelProfile>());
    for (field, amount) in [
        (offset_of!(KernelProfile, launches), context.builder().index(1)),
        (offset_of!(KernelProfile, flops), Word::Flops.register(context, record, Scalar::I64)),
        (offset_of!(KernelProfile, bytes), Word::Bytes.register(context, record, Scalar::I64)),
    ] {
        add(totals.offset(field), amount);
    }
    totals.offset(offset_of!(KernelProfile, nanoseconds))
}

fn add<'b>(total: Val<'b>, amount: Val<'b>) {
    total.store(total.load(Scalar::I64) + amount);
}
