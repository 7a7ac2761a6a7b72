//! The functions of formulas as loop IR.

use kiln_loops::{BinaryOp, Builder, Scalar, Val, math};
use kiln_tensor::DType;

use crate::Expr;
use crate::formula::{Literal, MapOp, ReduceOp};

/// An element as it is computed with, from its bits in memory.
pub fn from_storage(dtype: DType, bits: Val) -> Val {
    if dtype.is_narrow_float() { math::widen(dtype, bits) } else { bits }
}

/// The bits in memory of an element as it is computed with.
pub fn to_storage(dtype: DType, value: Val) -> Val {
    if dtype.is_narrow_float() { math::narrow(dtype, value, false) } else { value }
}

pub(super) fn literal(builder: &Builder, dtype: DType, value: Literal) -> Val<'_> {
    match value {
        Literal::Int(value) => builder.int(Scalar::computing(dtype), value),
        Literal::Float(bits) => builder.float(Scalar::computing(dtype), f64::from_bits(bits)),
    }
}

/// Applies `op`, giving `dtype`, to `values`, which are those of the expressions `args`.
pub fn apply<'b>(op: MapOp, dtype: DType, args: &[Expr], values: &[Val<'b>]) -> Val<'b> {
    let (x, y) = (values[0], values[values.len() - 1]);
    let lanes = x.lanes().max(y.lanes());
    match op {
        MapOp::Cast if dtype.is_narrow_float() && dtype.bits() == 16 => x.cast(Scalar::F32),
        MapOp::Cast | MapOp::RoundingCast => cast(x, dtype, false),
        MapOp::SaturatingCast => cast(x, dtype, true),
        MapOp::Bitcast => {
            let bits = to_storage(args[0].dtype(), x);
            let to = Scalar::storing(dtype);
            from_storage(dtype, if dtype.size() == 1 { wrap(bits.cast(to), dtype) } else { bits.bitcast(to) })
        }
        MapOp::Neg => -x,
        MapOp::Abs => x.abs(),
        MapOp::Not => !x,
        MapOp::Sqrt => x.sqrt(),
        MapOp::Floor => x.floor(),
        MapOp::Ceil => x.ceil(),
        MapOp::Trunc => x.trunc(),
        MapOp::Round => x.round(),
        MapOp::Exp => math::exp(x),
        MapOp::Expm1 => math::expm1(x),
        MapOp::Log => math::log(x),
        MapOp::Log1p => math::log1p(x),
        MapOp::Sigmoid => math::sigmoid(x),
        MapOp::Erf => math::erf(x),
        MapOp::Sin => math::sin(x),
        MapOp::Cos => math::cos(x),
        MapOp::Tan => math::tan(x),
        MapOp::Asin => math::asin(x),
        MapOp::Acos => math::acos(x),
        MapOp::Atan => math::atan(x),
        MapOp::Sinh => math::sinh(x),
        MapOp::Cosh => math::cosh(x),
        MapOp::Tanh => math::tanh(x),
        MapOp::Asinh => math::asinh(x),
        MapOp::Acosh => math::acosh(x),
        MapOp::Atanh => math::atanh(x),
        MapOp::Add => x + y,
        MapOp::Sub => x - y,
        MapOp::Mul => x * y,
        MapOp::Div => x / y,
        MapOp::Rem if dtype.is_float() => math::fmod(x.splat(lanes), y.splat(lanes)),
        MapOp::Rem => x % y,
        MapOp::Pow => math::pow(x.splat(lanes), y.splat(lanes)),
        MapOp::Min => extreme(BinaryOp::Min, args, x, y),
        MapOp::Max => extreme(BinaryOp::Max, args, x, y),
        MapOp::And => x & y,
        MapOp::Or => x | y,
        MapOp::Xor => x ^ y,
        MapOp::Shl => x << y,
        MapOp::Shr => x >> y,
        MapOp::Eq => x.eq(y),
        MapOp::Ne => x.ne(y),
        MapOp::Lt => x.lt(y),
        MapOp::Le => x.le(y),
        MapOp::Select => x.select(values[1], y),
    }
}

/// Combines the lanes of a vector of partial results.
pub(super) fn combine_lanes(op: ReduceOp, dtype: DType, partial: Val) -> Val {
    let combiner = match op.combiner(dtype) {
        MapOp::Add => return partial.reduce(BinaryOp::Add),
        MapOp::Mul => return partial.reduce(BinaryOp::Mul),
        MapOp::And => BinaryOp::And,
        MapOp::Or => BinaryOp::Or,
        MapOp::Min => BinaryOp::Min,
        _ => BinaryOp::Max,
    };
    let combined = partial.reduce(combiner);
    if dtype.is_float() {
        partial.ne(partial).reduce(BinaryOp::Or).select(combined.like(f64::NAN), combined)
    } else {
        combined
    }
}

/// The instruction keeps a NaN only in its first operand, which is enough when the other is a number.
fn extreme<'b>(op: BinaryOp, args: &[Expr], x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let never_nan = |arg: &Expr| !arg.dtype().is_float() || arg.as_number().is_some_and(|number| !number.is_nan());
    match (never_nan(&args[0]), never_nan(&args[1])) {
        (_, true) => x.binary(op, y),
        (true, false) => y.binary(op, x),
        // With `y` in the place of this NaN, LLVM would merge the two choices and lose the instruction.
        (false, false) => y.eq(y).select(x.binary(op, y), f64::NAN),
    }
}

fn cast(x: Val, to: DType, saturate: bool) -> Val {
    if to.is_narrow_float() {
        math::widen(to, math::narrow(to, x.cast(Scalar::F32), saturate))
    } else if to.is_float() && x.scalar() == Scalar::Bool {
        x.select(x.builder().int(Scalar::storing(to), 1), 0)
    } else if to.is_integer() && to.size() < 4 && x.scalar().is_float() {
        // Out of range, other runtimes wrap the 32-bit result.
        wrap(x.cast(Scalar::I32).cast(Scalar::storing(to)), to)
    } else {
        wrap(x.cast(Scalar::storing(to)), to)
    }
}

/// Extends the low bits of a type narrower than a byte through the byte.
fn wrap(x: Val, dtype: DType) -> Val {
    match 8usize.saturating_sub(dtype.bits()) {
        0 => x,
        unused => (x << unused) >> unused,
    }
}
