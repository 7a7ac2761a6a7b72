//! Checks that a module means something: names, scoping, arity and types.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{AtomicOp, BinaryOp, Block, Callee, Data, Function, Inst, Module, Op, Scalar, Type, UnaryOp, ValueId};

const BOOL: Type = Type { scalar: Scalar::Bool, lanes: 1 };
const I64: Type = Type { scalar: Scalar::I64, lanes: 1 };
const PTR: Type = Type { scalar: Scalar::Ptr, lanes: 1 };

/// Why a module is malformed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum VerifyError {
    /// Two functions or data share a name.
    #[error("`{0}` is defined twice")]
    Duplicate(Arc<str>),
    /// A function breaks a rule of the IR.
    #[error("in function `{function}`: {problem}")]
    Function {
        /// Its name.
        function: Arc<str>,
        /// The place and the rule.
        problem: String,
    },
}

type Types = SmallVec<[Type; 4]>;
/// Each name of the module, with its function unless it is data.
type Symbols<'m> = FxHashMap<&'m str, Option<&'m Function>>;

/// Checks everything that back ends assume about a module.
pub fn verify(module: &Module) -> Result<(), VerifyError> {
    verify_parts(&module.functions, &module.data)
}

pub(crate) fn verify_parts(functions: &[Function], data: &[Data]) -> Result<(), VerifyError> {
    let mut symbols = Symbols::default();
    let named_functions = functions.iter().map(|function| (&function.name, Some(function)));
    for (name, function) in named_functions.chain(data.iter().map(|data| (&data.name, None))) {
        if symbols.insert(name, function).is_some() {
            return Err(VerifyError::Duplicate(name.clone()));
        }
    }
    let each = |check: &dyn Fn(&Function) -> Result<(), String>| {
        functions.iter().try_for_each(|function| {
            check(function).map_err(|problem| VerifyError::Function { function: function.name.clone(), problem })
        })
    };
    each(&check_signature)?;
    each(&|function| {
        let mut checker = Checker { symbols: &symbols, function, scopes: vec![Scope::Undefined; function.types.len()] };
        checker.block(&function.body).map(drop)
    })
}

fn check_signature(function: &Function) -> Result<(), String> {
    if let Some(ty) = function.types.iter().find(|ty| ty.lanes == 0 || (ty.scalar == Scalar::Ptr && ty.lanes > 1)) {
        return Err(format!("there is no type {ty}"));
    }
    let is_scalar = |value: &ValueId| function.types.get(value.0 as usize).is_some_and(|ty| ty.lanes == 1);
    let Block { params, yields, .. } = &function.body;
    if yields.len() > 1 || !params.iter().chain(yields).all(is_scalar) {
        return Err("a function takes scalars and gives at most one".into());
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Undefined,
    Visible,
    Ended,
}

struct Checker<'m> {
    symbols: &'m Symbols<'m>,
    function: &'m Function,
    scopes: Vec<Scope>,
}

/// What a block takes, and what it yields unless it leaves the function.
struct BlockType {
    params: Types,
    yields: Option<Types>,
}

impl BlockType {
    fn is(&self, params: &[Type], yields: &[Type]) -> bool {
        *self.params == *params && self.yields.as_deref().is_none_or(|own| own == yields)
    }
}

impl Checker<'_> {
    fn block(&mut self, block: &Block) -> Result<BlockType, String> {
        let params = self.define(&block.params)?;
        for (index, inst) in block.insts.iter().enumerate() {
            if inst.op == Op::Return && index + 1 < block.insts.len() {
                return Err("an instruction follows a return".into());
            }
            self.inst(inst)?;
        }
        let yields = if block.returns() { None } else { Some(self.read(&block.yields)?) };
        for value in block.params.iter().chain(block.insts.iter().flat_map(|inst| &inst.results)) {
            self.scopes[value.0 as usize] = Scope::Ended;
        }
        Ok(BlockType { params, yields })
    }

    fn inst(&mut self, inst: &Inst) -> Result<(), String> {
        let function = self.function;
        let here = |problem: String| format!("`{}`: {problem}", function.headline(inst));
        let args = self.read(&inst.args).map_err(here)?;
        let blocks: Vec<BlockType> = inst.op.blocks().iter().map(|block| self.block(block)).try_collect()?;
        let results = self.define(&inst.results).map_err(here)?;
        if let Op::Address(name) = &inst.op
            && !self.symbols.contains_key(&**name)
        {
            return Err(here("the module has nothing of that name".into()));
        }
        if !self.accepts(&inst.op, &args, &blocks, &results) {
            let yields = blocks.iter().filter_map(|block| block.yields.as_ref());
            let yields = yields.map(|types| format!(", yielding ({})", types.iter().format(", "))).join("");
            return Err(here(format!("it cannot be applied to ({}){yields}", args.iter().format(", "))));
        }
        Ok(())
    }

    fn define(&mut self, values: &[ValueId]) -> Result<Types, String> {
        for value in values {
            match self.scopes.get_mut(value.0 as usize) {
                Some(scope @ Scope::Undefined) => *scope = Scope::Visible,
                Some(_) => return Err(format!("{value} is defined twice")),
                None => return Err(format!("{value} has no type")),
            }
        }
        self.read(values)
    }

    fn read(&self, values: &[ValueId]) -> Result<Types, String> {
        let read = |&value: &ValueId| match self.scopes.get(value.0 as usize) {
            Some(Scope::Visible) => Ok(self.function.type_of(value)),
            _ => Err(format!("{value} is not in scope")),
        };
        values.iter().map(read).collect()
    }

    fn accepts(&self, op: &Op, args: &[Type], blocks: &[BlockType], results: &[Type]) -> bool {
        let is_foreign_call = || results.len() <= 1 && args.iter().chain(results).all(|ty| ty.lanes == 1);
        match (op, args, results) {
            (Op::For(_), [I64, I64, I64, carried @ ..], _) => {
                carried == results && blocks[0].is(&[&[I64], carried].concat(), carried)
            }
            (Op::Loop(_), _, _) => args == results && blocks[0].is(args, &[&[BOOL], args].concat()),
            (Op::If(_), [BOOL], _) => blocks.iter().all(|block| block.is(&[], results)),
            (Op::Return, _, []) => args == self.function.result().as_slice(),
            (Op::Call(Callee::Indirect), [PTR, ..], _) => is_foreign_call(),
            (Op::Call(Callee::Named(name)), _, _) => match self.symbols.get(&**name) {
                Some(Some(callee)) => {
                    callee.body.params.iter().map(|&param| callee.type_of(param)).eq(args.iter().copied())
                        && (results.is_empty() || results == callee.result().as_slice())
                }
                Some(None) => false,
                None => is_foreign_call(),
            },
            _ => accepts_access(op, args, results) || matches!(results, &[result] if computes(op, args, result)),
        }
    }
}

/// Whether these are the types of an operation on memory or on the machine.
fn accepts_access(op: &Op, args: &[Type], results: &[Type]) -> bool {
    let masks = |mask: &[Type], value: &Type| mask.len() <= 1 && mask.iter().all(|&mask| selects(mask, *value));
    match (op, args, results) {
        (Op::Load, [PTR, mask @ ..], [value]) | (Op::Store, [PTR, value, mask @ ..], []) => masks(mask, value),
        (Op::Gather, [PTR, indices, mask @ ..], [value]) | (Op::Scatter, [PTR, indices, value, mask @ ..], []) => {
            *indices == Scalar::I64.x(value.lanes) && masks(mask, value)
        }
        (Op::Offset, [PTR, I64], [PTR])
        | (Op::Address(_) | Op::Alloca(_), [], [PTR])
        | (Op::Prefetch(1 | 2), [PTR], [])
        | (Op::Atomic(AtomicOp::Load), [PTR], [I64])
        | (Op::Atomic(AtomicOp::Store), [PTR, I64], [])
        | (Op::Atomic(AtomicOp::Add), [PTR, I64], [I64] | [])
        | (Op::Atomic(AtomicOp::CompareExchange), [PTR, I64, I64], [BOOL])
        | (Op::Pause, [], [])
        | (Op::CpuSupported, [], [BOOL]) => true,
        _ => false,
    }
}

/// Whether these are the types of an operation on values alone.
fn computes(op: &Op, args: &[Type], result: Type) -> bool {
    use BinaryOp::{Add, And, Max, Min, Mul, Or};
    let Type { scalar, lanes } = result;
    match (op, args) {
        (Op::Const(_), []) => true,
        (Op::LaneIndex, []) => scalar.is_integer() || scalar.is_float(),
        (Op::LanesBelow, [I64]) => scalar == Scalar::Bool,
        (Op::Unary(op), &[x]) => x == result && has_unary(scalar, *op),
        (Op::Binary(op), &[a, b]) => [a, b] == [result; 2] && has_binary(scalar, *op),
        (Op::Compare(_), [a, b]) => a == b && result == Scalar::Bool.x(a.lanes),
        (Op::MulAdd, &[a, b, c]) => [a, b, c] == [result; 3] && scalar.is_float(),
        (Op::Dot, &[sum, a, b]) => {
            let is_factor = |x: Type| x.scalar.is_integer() && x.scalar.size() <= 2 && x.size() == sum.size();
            let suits =
                scalar == Scalar::I32 || [scalar, a.scalar, b.scalar] == [Scalar::F32, Scalar::U16, Scalar::U16];
            sum == result && suits && is_factor(a) && is_factor(b) && a.lanes == b.lanes
        }
        (Op::Select, &[condition, a, b]) => [a, b] == [result; 2] && selects(condition, result),
        (Op::Cast, [x]) => x.lanes == lanes,
        (Op::Bitcast, [x]) => x.size() == result.size() && x.scalar != Scalar::Bool && scalar != Scalar::Bool,
        (Op::Splat, &[x]) => x == scalar.into(),
        (Op::Shuffle(picks), [a, b]) => {
            a == b && result == a.scalar.x(picks.len()) && picks.iter().all(|&lane| lane < 2 * a.lanes)
        }
        (Op::Reduce(op @ (Add | Mul | Min | Max | And | Or)), [x]) => {
            result == x.scalar.into() && has_binary(scalar, *op)
        }
        _ => false,
    }
}

fn selects(condition: Type, value: Type) -> bool {
    condition == BOOL || condition == Scalar::Bool.x(value.lanes)
}

fn has_unary(scalar: Scalar, op: UnaryOp) -> bool {
    match op {
        UnaryOp::Not => scalar.is_integer() || scalar == Scalar::Bool,
        UnaryOp::Neg | UnaryOp::Abs => scalar.is_integer() || scalar.is_float(),
        UnaryOp::Sqrt | UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Trunc | UnaryOp::Round => scalar.is_float(),
    }
}

fn has_binary(scalar: Scalar, op: BinaryOp) -> bool {
    match op {
        BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul | BinaryOp::Div => scalar.is_integer() || scalar.is_float(),
        BinaryOp::Min | BinaryOp::Max => scalar != Scalar::Ptr,
        BinaryOp::And | BinaryOp::Or | BinaryOp::Xor => scalar.is_integer() || scalar == Scalar::Bool,
        BinaryOp::Rem | BinaryOp::Shl | BinaryOp::Shr => scalar.is_integer(),
        BinaryOp::Scale => scalar.is_float(),
    }
}
