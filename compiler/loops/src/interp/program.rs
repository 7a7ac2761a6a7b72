//! Flattens a verified function into steps on the registers of a frame.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::lanewise::{self, Routine};
use crate::{AtomicOp, BinaryOp, Block, Callee, CompareOp, Function, Inst, Op, Scalar, Type, ValueId};

/// What a name of the module stands for.
pub struct Symbol {
    pub address: u64,
    pub function: Option<usize>,
}

/// Some bytes of a frame. Registers are laid out in order of definition, so a result lies after its arguments.
#[derive(Clone, Copy, Default)]
pub struct Register {
    pub start: usize,
    pub len: usize,
}

impl Register {
    pub fn range(self) -> Range<usize> {
        self.start..self.start + self.len
    }

    fn lanes(self, scalar: Scalar, lanes: Range<usize>) -> Register {
        Register { start: self.start + lanes.start * scalar.size(), len: lanes.len() * scalar.size() }
    }
}

/// A register that holds a scalar of a known type.
pub type Slot = (Register, Scalar);

/// The operands of a load, a store, a gather or a scatter.
pub struct Access {
    pub pointer: Register,
    pub indices: Option<Register>,
    pub mask: Option<Register>,
    pub value: Register,
    pub lane_size: usize,
}

pub enum Target {
    Function(usize),
    Pointer(Register),
    Library(Arc<str>),
}

pub enum Step {
    Compute {
        routine: Routine,
        args: [Register; 3],
        result: Register,
    },
    Constant {
        bits: u64,
        lane_size: usize,
        result: Register,
    },
    Copy {
        from: Register,
        to: Register,
    },
    /// Allocates on first use, which the frame's initial zero in `result` marks.
    Alloca {
        size: usize,
        result: Register,
    },
    Read(Access),
    Write(Access),
    Call {
        target: Target,
        args: Vec<Slot>,
        result: Option<Register>,
    },
    Jump(usize),
    JumpUnless {
        condition: Register,
        to: usize,
    },
    /// Leaves a counted loop that is over.
    LoopTest {
        index: Register,
        end: Register,
        exit: usize,
    },
    LoopNext {
        index: Register,
        step: Register,
        test: usize,
    },
    Return(Option<Slot>),
}

pub struct Program {
    pub name: Arc<str>,
    pub params: Vec<Register>,
    pub steps: Vec<Step>,
    /// In bytes, a multiple of 8.
    pub frame_size: usize,
}

impl Program {
    pub fn new(function: &Function, symbols: &FxHashMap<Arc<str>, Symbol>) -> Program {
        let registers = vec![Register::default(); function.types.len()];
        let mut flattener = Flattener { function, symbols, registers, steps: Vec::new(), frame_size: 0 };
        let params = flattener.define(&function.body.params).into_vec();
        flattener.insts(&function.body);
        flattener.leave(&function.body.yields);
        Program { name: function.name.clone(), params, steps: flattener.steps, frame_size: flattener.frame_size }
    }
}

type Registers = SmallVec<[Register; 4]>;

struct Flattener<'a> {
    function: &'a Function,
    symbols: &'a FxHashMap<Arc<str>, Symbol>,
    registers: Vec<Register>,
    steps: Vec<Step>,
    frame_size: usize,
}

impl Flattener<'_> {
    fn temporary(&mut self, len: usize) -> Register {
        let start = self.frame_size;
        self.frame_size += len.next_multiple_of(8);
        Register { start, len }
    }

    fn define(&mut self, values: &[ValueId]) -> Registers {
        for &value in values {
            self.registers[value.0 as usize] = self.temporary(self.function.type_of(value).size());
        }
        self.lookup(values)
    }

    fn lookup(&self, values: &[ValueId]) -> Registers {
        values.iter().map(|value| self.registers[value.0 as usize]).collect()
    }

    fn slot(&self, value: ValueId) -> Slot {
        (self.registers[value.0 as usize], self.function.type_of(value).scalar)
    }

    fn copy(&mut self, from: &[Register], to: &[Register]) {
        self.steps.extend(from.iter().zip(to).map(|(&from, &to)| Step::Copy { from, to }));
    }

    fn compute(&mut self, routine: Option<Routine>, args: &[Register], result: Register) {
        let routine = routine.expect("the verifier admits only operations that have a routine");
        let args = std::array::from_fn(|index| args.get(index).copied().unwrap_or_default());
        self.steps.push(Step::Compute { routine, args, result });
    }

    fn leave(&mut self, result: &[ValueId]) {
        self.steps.push(Step::Return(result.first().map(|&value| self.slot(value))));
    }

    /// Keeps a place for a jump whose destination is not known yet.
    fn placeholder(&mut self) -> usize {
        self.steps.push(Step::Jump(0));
        self.steps.len() - 1
    }

    fn insts(&mut self, block: &Block) {
        block.insts.iter().for_each(|inst| self.inst(inst));
    }

    fn block(&mut self, block: &Block, results: &[Register]) {
        self.insts(block);
        if !block.returns() {
            self.copy(&self.lookup(&block.yields), results);
        }
    }

    fn inst(&mut self, inst: &Inst) {
        let (args, results) = (self.lookup(&inst.args), self.define(&inst.results));
        let types: SmallVec<[Type; 4]> = inst.args.iter().map(|&arg| self.function.type_of(arg)).collect();
        let (result, scalar) = inst.results.first().map_or((Register::default(), Scalar::I64), |&id| self.slot(id));
        let constant = |bits| Step::Constant { bits, lane_size: scalar.size(), result };
        let access = |indices: Option<&Register>, value, scalar: Scalar, mask: Option<&Register>| Access {
            pointer: args[0],
            indices: indices.copied(),
            mask: mask.copied(),
            value,
            lane_size: scalar.size(),
        };
        match &inst.op {
            Op::Const(bits) => self.steps.push(constant(*bits)),
            Op::Address(name) => self.steps.push(constant(self.symbols[name].address)),
            Op::CpuSupported => self.steps.push(constant(1)),
            Op::Prefetch(_) | Op::Pause => {}
            Op::Shuffle(lanes) => self.shuffle(&args, types[0], lanes, result),
            Op::Reduce(op) => self.reduce(*op, args[0], types[0], result),
            Op::Alloca(size) => self.steps.push(Step::Alloca { size: *size, result }),
            Op::Load | Op::Atomic(AtomicOp::Load) => self.read(access(None, result, scalar, args.get(1)), scalar),
            Op::Gather => self.read(access(args.get(1), result, scalar, args.get(2)), scalar),
            Op::Store | Op::Atomic(AtomicOp::Store) => {
                self.steps.push(Step::Write(access(None, args[1], types[1].scalar, args.get(2))));
            }
            Op::Scatter => self.steps.push(Step::Write(access(args.get(1), args[2], types[2].scalar, args.get(3)))),
            Op::Atomic(AtomicOp::Add) => {
                let (old, sum) = (self.temporary(8), self.temporary(8));
                self.read(access(None, old, Scalar::I64, None), Scalar::I64);
                self.compute(lanewise::binary(BinaryOp::Add, Scalar::I64), &[old, args[1]], sum);
                self.steps.push(Step::Write(access(None, sum, Scalar::I64, None)));
                self.copy(&[old], &results);
            }
            Op::Atomic(AtomicOp::CompareExchange) => {
                let (old, same) = (self.temporary(8), self.temporary(1));
                self.read(access(None, old, Scalar::I64, None), Scalar::I64);
                self.compute(Some(lanewise::compare(CompareOp::Eq, Scalar::I64)), &[old, args[1]], same);
                self.steps.push(Step::Write(access(None, args[2], Scalar::I64, Some(&same))));
                self.copy(&[same], &results);
            }
            Op::Call(callee) => self.call(callee, &inst.args, results.first().copied()),
            Op::For(body) => self.counted_loop(body, &args, &results),
            Op::Loop(body) => self.repeat(body, &args, &results),
            Op::If(branches) => self.branch(args[0], branches, &results),
            Op::Return => self.leave(&inst.args),
            op => self.compute(lanewise::routine(op, &types, scalar), &args, result),
        }
    }

    fn read(&mut self, access: Access, scalar: Scalar) {
        if scalar != Scalar::Bool {
            return self.steps.push(Step::Read(access));
        }
        let (bytes, truths) = (self.temporary(access.value.len), self.temporary(access.value.len));
        self.steps.push(Step::Read(Access { value: bytes, ..access }));
        self.compute(Some(lanewise::cast(Scalar::U8, Scalar::Bool)), &[bytes], truths);
        self.copy(&[truths], &[access.value]);
    }

    /// Copies each run of consecutive lanes at once.
    fn shuffle(&mut self, args: &[Register], ty: Type, lanes: &[usize], result: Register) {
        let mut done = 0;
        for run in lanes.chunk_by(|&a, &b| b == a + 1 && b != ty.lanes) {
            let first = run[0] % ty.lanes;
            let from = args[run[0] / ty.lanes].lanes(ty.scalar, first..first + run.len());
            self.copy(&[from], &[result.lanes(ty.scalar, done..done + run.len())]);
            done += run.len();
        }
    }

    fn reduce(&mut self, op: BinaryOp, mut vector: Register, Type { scalar, mut lanes }: Type, result: Register) {
        while lanes > 1 {
            let (pairs, kept) = (lanes / 2, lanes.div_ceil(2));
            let next = self.temporary(kept * scalar.size());
            let halves = [vector.lanes(scalar, 0..pairs), vector.lanes(scalar, kept..lanes)];
            self.compute(lanewise::binary(op, scalar), &halves, next.lanes(scalar, 0..pairs));
            if kept > pairs {
                self.copy(&[vector.lanes(scalar, pairs..kept)], &[next.lanes(scalar, pairs..kept)]);
            }
            (vector, lanes) = (next, kept);
        }
        self.copy(&[vector], &[result]);
    }

    fn call(&mut self, callee: &Callee, args: &[ValueId], result: Option<Register>) {
        let mut args: Vec<Slot> = args.iter().map(|&arg| self.slot(arg)).collect();
        let target = match callee {
            Callee::Indirect => Target::Pointer(args.remove(0).0),
            Callee::Named(name) => match self.symbols.get(name).and_then(|symbol| symbol.function) {
                Some(index) => Target::Function(index),
                None => Target::Library(name.clone()),
            },
        };
        self.steps.push(Step::Call { target, args, result });
    }

    /// Carried values pass through the results, so that a body may yield its parameters in another order.
    fn counted_loop(&mut self, body: &Block, args: &[Register], results: &[Register]) {
        let params = self.define(&body.params);
        let index = params[0];
        self.copy(&args[..1], &[index]);
        self.copy(&args[3..], results);
        let test = self.placeholder();
        self.copy(results, &params[1..]);
        self.block(body, results);
        self.steps.push(Step::LoopNext { index, step: args[2], test });
        self.steps[test] = Step::LoopTest { index, end: args[1], exit: self.steps.len() };
    }

    fn repeat(&mut self, body: &Block, initial: &[Register], results: &[Register]) {
        let (params, again) = (self.define(&body.params), self.temporary(1));
        self.copy(initial, results);
        let start = self.steps.len();
        self.copy(results, &params);
        self.block(body, &[&[again], results].concat());
        self.steps.extend([Step::JumpUnless { condition: again, to: self.steps.len() + 2 }, Step::Jump(start)]);
    }

    fn branch(&mut self, condition: Register, [then, otherwise]: &[Block; 2], results: &[Register]) {
        let test = self.placeholder();
        self.block(then, results);
        let skip = self.placeholder();
        self.block(otherwise, results);
        self.steps[test] = Step::JumpUnless { condition, to: skip + 1 };
        self.steps[skip] = Step::Jump(self.steps.len());
    }
}
