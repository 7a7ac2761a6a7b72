//! Translates one function of loop IR into LLVM IR, promising LLVM nothing that the loop IR does not.

mod arithmetic;
mod calls;
mod control;
mod convert;
mod cpu_check;
mod dot;
mod lanes;
mod memory;
mod values;

use inkwell::builder::Builder;
use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::values::FunctionValue;
use itertools::Itertools;
use kiln_loops::{Architecture, Block, Function, Inst, Linkage, Op, Scalar, Type, ValueId};

use self::values::Value;
use crate::Result;
use crate::compile::Compilation;
use crate::cpu::Target;

/// Defines a verified function in `module`.
pub fn emit<'c>(context: &'c Context, module: &Module<'c>, unit: &Compilation, source: &Function) -> Result<()> {
    let function = calls::define(context, module, unit, source);
    let builder = context.create_builder();
    builder.position_at_end(context.append_basic_block(function, ""));
    let mut emitter =
        Emitter { context, module, builder, unit, source, function, values: vec![None; source.types.len()] };
    let params = function.get_param_iter().zip(&source.body.params);
    let params = params.map(|(llvm, &id)| Value { llvm, ty: source.type_of(id) }).collect_vec();
    let result = emitter.block(&source.body, &params, source.result().as_slice())?;
    emitter.leave(result.first())
}

struct Emitter<'c, 'a> {
    context: &'c Context,
    module: &'a Module<'c>,
    builder: Builder<'c>,
    unit: &'a Compilation<'a>,
    source: &'a Function,
    function: FunctionValue<'c>,
    values: Vec<Option<Value<'c>>>,
}

impl<'c> Emitter<'c, '_> {
    fn architecture(&self) -> Architecture {
        self.unit.platform.architecture
    }

    fn is_x86(&self) -> bool {
        self.architecture() == Architecture::X86_64
    }

    fn target(&self) -> &Target {
        &self.unit.targets[self.source.cpu]
    }

    /// Whether this function may use an optional feature.
    fn has(&self, feature: &str) -> bool {
        self.source.linkage == Linkage::Kernel && self.target().has(feature)
    }

    fn bind(&mut self, ids: &[ValueId], values: &[Value<'c>]) {
        ids.iter().zip(values).for_each(|(id, &value)| self.values[id.0 as usize] = Some(value));
    }

    fn lookup(&self, ids: &[ValueId]) -> Vec<Value<'c>> {
        ids.iter().map(|id| self.values[id.0 as usize].expect("the verifier checked scopes")).collect()
    }

    /// Emits a block on `params`, and gives what it yields, which has the types `yields`.
    fn block(&mut self, block: &Block, params: &[Value<'c>], yields: &[Type]) -> Result<Vec<Value<'c>>> {
        self.bind(&block.params, params);
        for inst in &block.insts {
            let results = self.inst(inst)?;
            self.bind(&inst.results, &results);
        }
        Ok(if block.returns() { yields.iter().map(|&ty| self.zero(ty)).collect() } else { self.lookup(&block.yields) })
    }

    fn inst(&mut self, inst: &Inst) -> Result<Vec<Value<'c>>> {
        let args = self.lookup(&inst.args);
        let results = inst.results.iter().map(|&id| self.source.type_of(id)).collect_vec();
        let ty = results.first().copied().unwrap_or(Scalar::I64.into());
        let nothing = |()| Vec::new();
        let value = match &inst.op {
            Op::Const(bits) => self.constant(ty, *bits),
            Op::LaneIndex => self.cast(self.lane_numbers(0..ty.lanes), ty.scalar),
            Op::LanesBelow => self.lanes_below(args[0], ty.lanes),
            Op::Unary(op) => self.unary(*op, args[0]),
            Op::Binary(op) => self.binary(*op, args[0], args[1]),
            Op::Compare(op) => self.compare(*op, args[0], args[1]),
            Op::MulAdd => self.multiply_add(&args),
            Op::Dot => self.dot(args[0], args[1], args[2]),
            Op::Select => self.select(args[0], args[1], args[2]),
            Op::Cast => self.cast(args[0], ty.scalar),
            Op::Bitcast => self.bitcast(args[0], ty.scalar),
            Op::Splat => self.splat(args[0], ty.lanes),
            Op::Shuffle(lanes) => self.shuffle(args[0], args[1], lanes.iter().copied()),
            Op::Reduce(op) => self.reduce(*op, args[0]),
            Op::Offset => Ok(Value { llvm: self.elements(args[0], Scalar::U8, args[1]), ty }),
            Op::Address(name) => Ok(self.address(name)),
            Op::Alloca(bytes) => self.alloca(*bytes),
            Op::Load => self.load(args[0], ty, args.get(1).copied()),
            Op::Gather => self.gather(args[0], args[1], ty, args.get(2).copied()),
            Op::CpuSupported => self.cpu_supported(),
            Op::Store => return self.store(args[0], args[1], args.get(2).copied()).map(nothing),
            Op::Scatter => return self.scatter(args[0], args[1], args[2], args.get(3).copied()).map(nothing),
            Op::Prefetch(level) => return self.prefetch(args[0], *level).map(nothing),
            Op::Pause => return self.pause().map(nothing),
            Op::Atomic(op) => return self.atomic(*op, &args).map(Vec::from_iter),
            Op::Call(callee) => return self.call(callee, &args, results.first().copied()).map(Vec::from_iter),
            Op::For(body) => return self.counted_loop(body, &args),
            Op::Loop(body) => return self.repeat(body, &args),
            Op::If(branches) => return self.branch(args[0], branches, &results),
            Op::Return => return self.leave_early(args.first()).map(nothing),
        };
        Ok(vec![value?])
    }
}
