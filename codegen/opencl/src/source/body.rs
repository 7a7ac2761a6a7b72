//! The statements of one function.

use std::fmt::{Display, Write};

use itertools::Itertools;
use kiln_loops::{Block, Callee, Function, Inst, Op, Scalar, Type, ValueId};
use kiln_schedule::device::{Builtin, DeviceKernel};

use super::Unit;
use super::term::{Term, pieces};
use super::uses::Uses;
use super::value::{Space, Value};
use crate::{Error, Result};

/// An expression with more characters than this gets a variable, even if it is used once.
const LONGEST_TERM: usize = 48;

pub struct Body<'u, 'c> {
    pub unit: &'u mut Unit<'c>,
    pub function: &'c Function,
    /// The entry point that it is the body of, if any.
    kernel: Option<&'u DeviceKernel>,
    uses: Uses,
    values: Vec<Option<Value>>,
    /// The arrays, which go first since local ones may be declared nowhere else.
    arrays: String,
    statements: String,
    pub depth: usize,
    variables: usize,
}

impl<'u, 'c> Body<'u, 'c> {
    pub fn new(unit: &'u mut Unit<'c>, function: &'c Function, kernel: Option<&'u DeviceKernel>) -> Self {
        let uses = Uses::of(function, kernel.is_none_or(|kernel| kernel.checks_indices));
        let (values, arrays, statements) = (vec![None; function.types.len()], String::new(), String::new());
        Body { unit, function, kernel, uses, values, arrays, statements, depth: 1, variables: 0 }
    }

    /// The text between the braces of the function, whose parameters are `args`.
    pub fn finish(mut self, args: &[Value]) -> Result<String> {
        let body = &self.function.body;
        if self.function.types.iter().any(|ty| ty.scalar == Scalar::F64) {
            self.unit.enable_doubles();
        }
        self.block(body, args)?;
        if !body.returns() {
            self.give(body.yields.first());
        }
        Ok(self.arrays + &self.statements)
    }

    pub fn line(&mut self, text: impl Display) {
        writeln!(self.statements, "{:1$}{text}", "", 4 * self.depth).expect("a string takes any text");
    }

    /// Writes the instructions of a block on `params`.
    pub fn block(&mut self, block: &Block, params: &[Value]) -> Result<()> {
        self.bind(&block.params, params.iter().cloned());
        for inst in &block.insts {
            if self.uses.needs(inst) {
                let results = self.inst(inst)?;
                self.bind(&inst.results, results);
            }
        }
        Ok(())
    }

    pub fn lookup(&self, ids: &[ValueId]) -> Vec<Value> {
        ids.iter().map(|id| self.values[id.0 as usize].clone().expect("a value is defined before its use")).collect()
    }

    pub fn fresh_name(&mut self) -> Term {
        self.variables += 1;
        Term::simple(format!("v{}", self.variables))
    }

    /// New variables that hold a value as it is now.
    pub fn copy(&mut self, value: &Value) -> Value {
        let terms = value.terms.iter().zip(pieces(value.ty)).map(|(term, (_, ty))| {
            let name = self.fresh_name();
            self.line(format_args!("{}{name} = {};", value.declarator(ty), term.assigned()));
            name
        });
        Value { terms: terms.collect(), ..value.clone() }
    }

    /// The value in a form that costs nothing to repeat.
    pub fn named(&mut self, value: &Value) -> Value {
        let is_free = value.constant.is_some() || value.terms.iter().all(Term::is_simple);
        if is_free { value.clone() } else { self.copy(value) }
    }

    pub fn refusal(&self, what: impl ToString) -> Error {
        Error::Inexpressible { function: self.function.name.clone(), what: what.to_string() }
    }

    fn bind(&mut self, ids: &[ValueId], values: impl IntoIterator<Item = Value>) {
        ids.iter().zip(values).for_each(|(id, value)| self.values[id.0 as usize] = Some(value));
    }

    fn inst(&mut self, inst: &Inst) -> Result<Vec<Value>> {
        if inst.op == Op::Return {
            self.give(inst.args.first());
            if self.kernel.is_some() || inst.args.is_empty() {
                self.line("return;");
            }
            return Ok(Vec::new());
        }
        let args = self.lookup(&inst.args);
        let types = inst.results.iter().map(|&id| self.function.type_of(id)).collect_vec();
        let moves_pointer =
            types.iter().chain(args.iter().skip(1).map(|arg| &arg.ty)).any(|ty| ty.scalar == Scalar::Ptr);
        let value = match &inst.op {
            Op::For(body) => return self.counted_loop(body, &args),
            Op::Loop(body) => return self.repeat(body, &args),
            Op::If(branches) => return self.branch(&args[0], branches),
            Op::Call(Callee::Named(name)) => self.call(name, &args, types.first().copied())?,
            Op::Alloca(bytes) => Some(self.array(Space::Private, *bytes, bytes.next_power_of_two().min(64))),
            op @ (Op::Load | Op::Store | Op::Gather | Op::Scatter) if moves_pointer => return Err(self.refusal(op)),
            Op::Load => Some(self.load(&args[0], types[0], args.get(1))),
            Op::Gather => Some(self.gather(&args[0], &args[1], types[0], args.get(2))),
            Op::Store | Op::Scatter | Op::Prefetch(_) | Op::Pause => {
                match &inst.op {
                    Op::Store => self.store(&args[0], &args[1], args.get(2)),
                    Op::Scatter => self.scatter(&args[0], &args[1], &args[2], args.get(3)),
                    Op::Prefetch(level) => self.prefetch(&args[0], *level),
                    _ => {}
                }
                None
            }
            op => {
                let value = self.compute(op, &args, types.first().copied()).ok_or_else(|| self.refusal(op))?;
                let is_short = value.terms.iter().all(|term| term.assigned().len() <= LONGEST_TERM);
                Some(if is_short && self.uses.is_used_beside(inst.results[0]) { value } else { self.named(&value) })
            }
        };
        Ok(Vec::from_iter(value))
    }

    /// The result of an operation on values alone.
    fn compute(&mut self, op: &Op, args: &[Value], result: Option<Type>) -> Option<Value> {
        let ty = result?;
        let is_pointer = ty.scalar == Scalar::Ptr;
        Some(match (op, args) {
            (Op::Offset, [pointer, bytes]) => pointer.offset(bytes),
            (Op::Select, [condition, a, b]) if a.space == b.space => self.select(condition, a, b),
            (Op::Const(0), []) if is_pointer => Value::scalar(Scalar::Ptr, Term::simple("(global uchar *)0")),
            _ if is_pointer => return None,
            (Op::Const(bits), []) => Value::constant(ty, *bits),
            (Op::LaneIndex, []) => Value::lane_numbers(ty),
            (Op::LanesBelow, [count]) => self.lanes_below(count, ty.lanes),
            (Op::Unary(op), [x]) => self.unary(*op, x),
            (Op::Binary(op), [a, b]) => self.binary(*op, a, b),
            (Op::Compare(op), [a, b]) => self.compare(*op, a, b),
            (Op::MulAdd, [a, b, c]) => Value::zip(ty.scalar, [a, b, c], |_, terms| Term::call("fma", terms)),
            (Op::Dot, [sum, a, b]) if sum.ty.scalar == Scalar::I32 => self.dot(sum, a, b),
            (Op::Cast, [x]) => self.cast(x, ty.scalar),
            (Op::Bitcast, [x]) if x.ty.scalar != Scalar::Ptr => self.bitcast(x, ty),
            (Op::Splat, [x]) => self.splat(x, ty.lanes),
            (Op::Shuffle(lanes), [a, b]) => Value::pick(&[&self.named(a), &self.named(b)], lanes),
            (Op::Reduce(op), [x]) => self.reduce(*op, x),
            _ => return None,
        })
    }

    fn call(&mut self, name: &str, args: &[Value], result: Option<Type>) -> Result<Option<Value>> {
        let call = match (self.unit.functions.get(name), Builtin::named(name).zip(self.kernel)) {
            (Some(&callee), _) if result.is_none_or(|ty| ty.scalar != Scalar::Ptr) => {
                Term::call(self.unit.callee(callee, args)?, args.iter().map(Value::term))
            }
            (None, Some((Builtin::Item, _))) => Term::simple("get_local_id(0)"),
            (None, Some((Builtin::Barrier, kernel))) if kernel.has_scratch => {
                Term::simple("barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)")
            }
            (None, Some((Builtin::Barrier, _))) => Term::simple("barrier(CLK_LOCAL_MEM_FENCE)"),
            (None, Some((Builtin::LocalMemory, _))) if let [Value { constant: Some(bytes), .. }] = args => {
                return Ok(Some(self.array(Space::Local, *bytes as usize, Builtin::LOCAL_ALIGNMENT)));
            }
            _ => return Err(self.refusal(format_args!("call {name}"))),
        };
        if result.is_none() {
            self.line(format_args!("{call};"));
        }
        Ok(result.map(|ty| self.copy(&Value::scalar(ty.scalar, call))))
    }

    fn array(&mut self, space: Space, bytes: usize, alignment: usize) -> Value {
        let name = self.fresh_name();
        self.arrays += &format!("    {space} uchar {name}[{}] __attribute__((aligned({alignment})));\n", bytes.max(1));
        Value::pointer(name, space, alignment)
    }

    /// Hands over the function's result, which for an entry point says whether an index was out of range.
    fn give(&mut self, result: Option<&ValueId>) {
        let Some(&id) = result.filter(|_| self.kernel.is_none_or(|kernel| kernel.checks_indices)) else { return };
        let result = self.lookup(&[id])[0].term().bare();
        match self.kernel {
            Some(_) => self.line(format_args!("if ({result}) atomic_cmpxchg(fault, 0, (int)mark);")),
            None => self.line(format_args!("return {result};")),
        }
    }
}
