//! Builds functions through closures that read like the loops they make.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{Block, Callee, Function, Inst, Linkage, Op, Operand, Scalar, Type, Val, ValueId};

type Args = SmallVec<[ValueId; 3]>;

/// Builds one function.
///
/// An operation without effects is made once, outside every loop that it does not depend on, so callers may
/// recompute indices and constants freely.
pub struct Builder {
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    values: Vec<Definition>,
    /// The blocks being built, outermost first.
    open: Vec<OpenBlock>,
}

struct Definition {
    ty: Type,
    depth: usize,
    constant: Option<u64>,
}

#[derive(Default)]
struct OpenBlock {
    block: Block,
    is_loop: bool,
    made: FxHashMap<(Op, Args, Type), ValueId>,
}

impl State {
    fn define(&mut self, ty: Type, depth: usize, constant: Option<u64>) -> ValueId {
        self.values.push(Definition { ty, depth, constant });
        ValueId(self.values.len() as u32 - 1)
    }
}

impl Default for Builder {
    fn default() -> Builder {
        Builder { state: RefCell::new(State { values: Vec::new(), open: vec![OpenBlock::default()] }) }
    }
}

impl Builder {
    /// Builds a function whose `body` declares the parameters and gives the result.
    pub fn function(name: &str, linkage: Linkage, body: impl FnOnce(&Builder) -> Option<Val<'_>>) -> Function {
        let builder = Builder::default();
        let result = body(&builder).map(Val::id);
        builder.finish(name, linkage, result)
    }

    /// The function built so far.
    pub fn finish(self, name: &str, linkage: Linkage, result: Option<ValueId>) -> Function {
        let mut state = self.state.into_inner();
        let body = Block { yields: result.into_iter().collect(), ..state.open.swap_remove(0).block };
        let types = state.values.iter().map(|value| value.ty).collect();
        Function { name: name.into(), linkage, cpu: 0, types, body }
    }

    /// Appends a parameter to the function, from any depth.
    pub fn param(&self, ty: impl Into<Type>) -> Val<'_> {
        let mut state = self.state.borrow_mut();
        let id = state.define(ty.into(), 0, None);
        state.open[0].block.params.push(id);
        Val::new(self, id)
    }

    /// An integer, converted to `ty`.
    pub fn int(&self, ty: impl Into<Type>, value: i64) -> Val<'_> {
        let ty = ty.into();
        let unused = 64 - 8 * ty.scalar.size();
        let bits = match ty.scalar {
            Scalar::F32 => (value as f32).to_bits().into(),
            Scalar::F64 => (value as f64).to_bits(),
            Scalar::Bool => (value != 0).into(),
            scalar if scalar.is_signed() => (value << unused >> unused) as u64,
            _ => (value as u64) << unused >> unused,
        };
        self.pure(Op::Const(bits), &[], ty)
    }

    /// A float, converted to `ty`.
    pub fn float(&self, ty: impl Into<Type>, value: f64) -> Val<'_> {
        let ty = ty.into();
        match ty.scalar {
            Scalar::F32 => self.pure(Op::Const((value as f32).to_bits().into()), &[], ty),
            Scalar::F64 => self.pure(Op::Const(value.to_bits()), &[], ty),
            _ => self.int(ty, value as i64),
        }
    }

    /// A scalar `I64`, the type of indices and sizes.
    pub fn index<'b>(&'b self, value: impl Operand<'b>) -> Val<'b> {
        value.into_val(self, Scalar::I64)
    }

    /// A vector of each lane's number.
    pub fn lane_index(&self, ty: Type) -> Val<'_> {
        if ty.lanes == 1 { self.int(ty, 0) } else { self.pure(Op::LaneIndex, &[], ty) }
    }

    /// A mask of the first `count` of `lanes` lanes.
    pub fn lanes_below<'b>(&'b self, lanes: usize, count: impl Operand<'b>) -> Val<'b> {
        let count = self.index(count);
        if lanes == 1 { count.gt(0) } else { self.pure(Op::LanesBelow, &[count], Scalar::Bool.x(lanes)) }
    }

    /// The address of a function or of data.
    pub fn address(&self, name: &str) -> Val<'_> {
        self.pure(Op::Address(name.into()), &[], Scalar::Ptr.into())
    }

    /// Uninitialised memory on the stack.
    pub fn alloca(&self, bytes: usize) -> Val<'_> {
        self.effect(Op::Alloca(bytes), &[], &[Scalar::Ptr.into()])[0]
    }

    /// Calls a function that has a result.
    pub fn call(&self, name: &str, args: &[Val], result: impl Into<Type>) -> Val<'_> {
        self.effect(Op::Call(Callee::Named(name.into())), args, &[result.into()])[0]
    }

    /// Calls a function that has no result.
    pub fn call_void(&self, name: &str, args: &[Val]) {
        self.effect(Op::Call(Callee::Named(name.into())), args, &[]);
    }

    /// Leaves the function. Nothing may follow in the current block.
    pub fn ret(&self, result: Option<Val>) {
        self.effect(Op::Return, result.as_slice(), &[]);
    }

    /// `for index in (start..end).step_by(step)`
    pub fn for_range<'b>(
        &'b self,
        start: impl Operand<'b>,
        end: impl Operand<'b>,
        step: impl Operand<'b>,
        body: impl FnOnce(Val<'b>),
    ) {
        self.fold(start, end, step, &[], |index, _| {
            body(index);
            Vec::new()
        });
    }

    /// A counted loop that carries values. One that is known to run at most once makes no loop.
    pub fn fold<'b>(
        &'b self,
        start: impl Operand<'b>,
        end: impl Operand<'b>,
        step: impl Operand<'b>,
        initial: &[Val<'b>],
        body: impl FnOnce(Val<'b>, &[Val<'b>]) -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let range = [self.index(start), self.index(end), self.index(step)];
        match range.map(Val::as_int) {
            _ if range[0].id() == range[1].id() => return initial.to_vec(),
            [Some(start), Some(end), _] if start >= end => return initial.to_vec(),
            [Some(start), Some(end), Some(step)] if start.saturating_add(step) >= end => {
                return body(range[0], initial);
            }
            _ => {}
        }
        let carried = types(initial);
        let params = [&[Scalar::I64.into()], &carried[..]].concat();
        let block = self.block(true, &params, |params| body(params[0], &params[1..]));
        self.effect(Op::For(block.into()), &[&range, initial].concat(), &carried)
    }

    /// A loop that runs at least once: `body` gives whether to go again, and the carried values.
    pub fn repeat<'b>(
        &'b self,
        initial: &[Val<'b>],
        body: impl FnOnce(&[Val<'b>]) -> (Val<'b>, Vec<Val<'b>>),
    ) -> Vec<Val<'b>> {
        let carried = types(initial);
        let block = self.block(true, &carried, |params| {
            let (again, next) = body(params);
            [vec![again], next].concat()
        });
        self.effect(Op::Loop(block.into()), initial, &carried)
    }

    /// `if condition { body }`
    pub fn when<'b>(&'b self, condition: Val<'b>, body: impl FnOnce()) {
        self.either(condition, body, || ());
    }

    /// `if condition { then } else { otherwise }`, for effects.
    pub fn either<'b>(&'b self, condition: Val<'b>, then: impl FnOnce(), otherwise: impl FnOnce()) {
        self.branch(condition, yielding_nothing(then), yielding_nothing(otherwise));
    }

    /// `if condition { then } else { otherwise }`, for values. A constant condition builds only one branch.
    pub fn branch<'b>(
        &'b self,
        condition: Val<'b>,
        then: impl FnOnce() -> Vec<Val<'b>>,
        otherwise: impl FnOnce() -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        if let Some(holds) = condition.as_int() {
            return if holds != 0 { then() } else { otherwise() };
        }
        let blocks = [self.block(false, &[], |_| then()), self.block(false, &[], |_| otherwise())];
        let results: Vec<Type> = blocks[0].yields.iter().map(|&id| self.type_of(id)).collect();
        self.effect(Op::If(blocks.into()), &[condition], &results)
    }

    /// Appends an instruction to the current block.
    pub fn effect(&self, op: Op, args: &[Val], results: &[Type]) -> Vec<Val<'_>> {
        let mut state = self.state.borrow_mut();
        let depth = state.open.len() - 1;
        let results: SmallVec<_> = results.iter().map(|&ty| state.define(ty, depth, None)).collect();
        let values = results.iter().map(|&id| Val::new(self, id)).collect();
        state.open[depth].block.insts.push(Inst { op, args: args.iter().map(|arg| arg.id()).collect(), results });
        values
    }

    /// The result of an operation that has no effect and reads no memory.
    pub fn pure(&self, op: Op, args: &[Val], ty: Type) -> Val<'_> {
        let mut state = self.state.borrow_mut();
        let key = (op, args.iter().map(|arg| arg.id()).collect::<Args>(), ty);
        let earliest = key.1.iter().map(|id| state.values[id.0 as usize].depth).max().unwrap_or(0);
        if let Some(&made) = state.open[earliest..].iter().find_map(|open| open.made.get(&key)) {
            return Val::new(self, made);
        }
        let constant = if let Op::Const(bits) = key.0 { Some(bits) } else { None };
        // Work leaves loops but stays inside the branch that needs it.
        let branch = state.open.iter().rposition(|open| !open.is_loop).unwrap_or(0);
        let depth = if constant.is_some() { 0 } else { earliest.max(branch) };
        let id = state.define(ty, depth, constant);
        let open = &mut state.open[depth];
        open.block.insts.push(Inst { op: key.0.clone(), args: key.1.clone(), results: [id].into() });
        open.made.insert(key, id);
        Val::new(self, id)
    }

    pub(crate) fn type_of(&self, id: ValueId) -> Type {
        self.state.borrow().values[id.0 as usize].ty
    }

    pub(crate) fn constant_bits(&self, id: ValueId) -> Option<u64> {
        self.state.borrow().values[id.0 as usize].constant
    }

    fn block<'b>(&'b self, is_loop: bool, params: &[Type], body: impl FnOnce(&[Val<'b>]) -> Vec<Val<'b>>) -> Block {
        let params: Vec<Val> = {
            let mut state = self.state.borrow_mut();
            let depth = state.open.len();
            state.open.push(OpenBlock { is_loop, ..OpenBlock::default() });
            params.iter().map(|&ty| Val::new(self, state.define(ty, depth, None))).collect()
        };
        let yields = body(&params).into_iter().map(Val::id).collect();
        let insts = self.state.borrow_mut().open.pop().expect("the block pushed above").block.insts;
        Block { params: params.into_iter().map(Val::id).collect(), insts, yields }
    }
}

fn yielding_nothing<'b>(body: impl FnOnce()) -> impl FnOnce() -> Vec<Val<'b>> {
    || {
        body();
        Vec::new()
    }
}

fn types(values: &[Val]) -> Vec<Type> {
    values.iter().map(|value| value.ty()).collect()
}
