//! Runs the steps of a program.

use std::ops::Range;

use smallvec::SmallVec;

use super::memory::{Memory, Origin, POISON};
use super::program::{Access, Program, Register, Slot, Step, Target};
use super::{Fault, libc};

const DEEPEST_CALL: usize = 200;

/// Runs the function with this index, called from `depth` others.
pub fn call(programs: &[Program], memory: &mut Memory, index: usize, args: &[u64], depth: usize) -> Result<u64, Fault> {
    let program = &programs[index];
    if args.len() != program.params.len() {
        return Err(Fault::UnknownFunction { name: program.name.clone(), arity: args.len() });
    }
    if depth > DEEPEST_CALL {
        return Err(Fault::StackOverflow);
    }
    let mut words = vec![0_u64; program.frame_size / 8];
    let mut frame = Frame { bytes: bytemuck::cast_slice_mut(&mut words), allocas: Vec::new() };
    program.params.iter().zip(args).for_each(|(&param, &arg)| frame.set(param, arg));
    let result = frame.run(&program.steps, programs, memory, depth);
    frame.allocas.iter().try_for_each(|&pointer| memory.free(pointer, Origin::Stack))?;
    result.map_err(|fault| match fault {
        Fault::In { .. } => fault,
        _ => Fault::In { function: program.name.clone(), fault: fault.into() },
    })
}

struct Frame<'a> {
    bytes: &'a mut [u8],
    allocas: Vec<u64>,
}

impl Frame<'_> {
    fn run(&mut self, steps: &[Step], programs: &[Program], memory: &mut Memory, depth: usize) -> Result<u64, Fault> {
        let mut next = 0;
        loop {
            next += 1;
            match steps[next - 1] {
                Step::Compute { routine, args: [a, b, c], result } => {
                    let (earlier, rest) = self.bytes.split_at_mut(result.start);
                    routine(&mut rest[..result.len], [&earlier[a.range()], &earlier[b.range()], &earlier[c.range()]]);
                }
                Step::Constant { bits, lane_size, result } => {
                    let lanes = self.bytes[result.range()].chunks_exact_mut(lane_size);
                    lanes.for_each(|lane| lane.copy_from_slice(&bits.to_le_bytes()[..lane_size]));
                }
                Step::Copy { from, to } => self.bytes.copy_within(from.range(), to.start),
                Step::Alloca { size, result } => {
                    if self.word(result) == 0 {
                        let pointer = memory.allocate(size, POISON, Origin::Stack)?;
                        self.allocas.push(pointer);
                        self.set(result, pointer);
                    }
                }
                Step::Read(ref access) => {
                    if access.mask.is_some() {
                        self.bytes[access.value.range()].fill(0);
                    }
                    self.transfer(access, |pointer, lanes| {
                        lanes.copy_from_slice(memory.read(pointer, lanes.len())?);
                        Ok(())
                    })?;
                }
                Step::Write(ref access) => self.transfer(access, |pointer, lanes| memory.write(pointer, lanes))?,
                Step::Call { ref target, ref args, result } => {
                    let args: SmallVec<[u64; 8]> = args.iter().map(|&arg| self.scalar(arg)).collect();
                    let value = match target {
                        Target::Function(index) => call(programs, memory, *index, &args, depth + 1)?,
                        Target::Pointer(pointer) => {
                            let index = memory.function(self.word(*pointer))?;
                            call(programs, memory, index, &args, depth + 1)?
                        }
                        Target::Library(name) => libc::call(memory, name, &args)?,
                    };
                    self.set(result.unwrap_or_default(), value);
                }
                Step::Jump(to) => next = to,
                Step::JumpUnless { condition, to } => {
                    if self.bytes[condition.start] == 0 {
                        next = to;
                    }
                }
                Step::LoopTest { index, end, exit } => {
                    if self.word(index) as i64 >= self.word(end) as i64 {
                        next = exit;
                    }
                }
                Step::LoopNext { index, step, test } => {
                    let step = self.word(step) as i64;
                    let advanced = (self.word(index) as i64).checked_add(step).filter(|_| step > 0);
                    self.set(index, advanced.ok_or(Fault::BadStep(step))? as u64);
                    next = test;
                }
                Step::Return(result) => return Ok(result.map_or(0, |slot| self.scalar(slot))),
            }
        }
    }

    /// Calls `visit` with the address and the register bytes of each stretch of lanes that an access touches.
    fn transfer(
        &mut self,
        access: &Access,
        mut visit: impl FnMut(u64, &mut [u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let &Access { pointer, indices, mask, value, lane_size } = access;
        let base = self.word(pointer);
        let mask = mask.map(Register::range).filter(|mask| self.bytes[mask.clone()].contains(&0));
        if indices.is_none() && mask.is_none() {
            return visit(base, &mut self.bytes[value.range()]);
        }
        let is_on = |bytes: &[u8], lane: usize| {
            mask.as_ref().is_none_or(|mask: &Range<usize>| mask.len() > 1 && bytes[mask.start + lane] != 0)
        };
        let (lanes, mut lane) = (value.len / lane_size, 0);
        while lane < lanes {
            if !is_on(self.bytes, lane) {
                lane += 1;
                continue;
            }
            let (element, count) = match indices {
                Some(indices) => (self.word(Register { start: indices.start + 8 * lane, len: 8 }), 1),
                None => (lane as u64, (lane..lanes).take_while(|&lane| is_on(self.bytes, lane)).count()),
            };
            let stretch = &mut self.bytes[value.start + lane * lane_size..][..count * lane_size];
            visit(base.wrapping_add(element.wrapping_mul(lane_size as u64)), stretch)?;
            lane += count;
        }
        Ok(())
    }

    /// The eight bytes at the start of a register.
    fn word(&self, register: Register) -> u64 {
        bytemuck::pod_read_unaligned(&self.bytes[register.start..register.start + 8])
    }

    fn scalar(&self, (register, scalar): Slot) -> u64 {
        let unused = 64 - 8 * register.len;
        let raised = self.word(register) << unused;
        if scalar.is_signed() { (raised as i64 >> unused) as u64 } else { raised >> unused }
    }

    fn set(&mut self, register: Register, bits: u64) {
        self.bytes[register.range()].copy_from_slice(&bits.to_le_bytes()[..register.len]);
    }
}
