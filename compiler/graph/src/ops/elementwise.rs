//! Arithmetic, comparisons and logic on broadcast elements.

use super::prelude::*;

/// Declares operators that are one expression of their attributes and of the elements of their operands.
macro_rules! elementwise {
    ($($name:ident $({ $($field:ident: $type:ty = $default:expr),* })? ($($operand:ident),*) => $element:expr;)*) => {$(
        operators! {
            #[doc = concat!("`", stringify!($element), "`, element by element.")]
            $name { $($($field: $type = $default),*)? }
        }

        impl Expand for $name {
            fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
                let $name { $($($field),*)? } = *self;
                Ok(b.map(call.inputs()?.each_ref(), |[$($operand),*]| $element)?.into())
            }
        }
    )*};
}

/// Declares operators that combine any number of operands, two at a time.
macro_rules! variadic {
    ($($name:ident => $op:ident;)*) => {$(
        operators! {
            #[doc = concat!("[`MapOp::", stringify!($op), "`] of all its operands.")]
            $name {}
        }

        impl Expand for $name {
            fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
                Ok(fold(b, MapOp::$op, &call.variadic()?)?.into())
            }
        }
    )*};
}

pub(crate) use elementwise;

elementwise! {
    Abs(x) => x.abs();
    Neg(x) => -x;
    Sign(x) => x.gt(0).select(x.like(1), x.lt(0).select(x.like(-1), &x));
    Reciprocal(x) => x.like(1) / x;
    Sqrt(x) => x.sqrt();
    Floor(x) => x.floor();
    Ceil(x) => x.ceil();
    Round(x) => x.round();
    Exp(x) => x.exp();
    Expm1(x) => x.expm1();
    Log(x) => x.log();
    Log1p(x) => x.log1p();
    Erf(x) => in_floats(&x, Expr::erf);
    Sin(x) => x.sin();
    Cos(x) => x.cos();
    Tan(x) => Expr::map(MapOp::Tan, [x]);
    Asin(x) => Expr::map(MapOp::Asin, [x]);
    Acos(x) => Expr::map(MapOp::Acos, [x]);
    Atan(x) => Expr::map(MapOp::Atan, [x]);
    Sinh(x) => Expr::map(MapOp::Sinh, [x]);
    Cosh(x) => Expr::map(MapOp::Cosh, [x]);
    Tanh(x) => x.tanh();
    Asinh(x) => Expr::map(MapOp::Asinh, [x]);
    Acosh(x) => Expr::map(MapOp::Acosh, [x]);
    Atanh(x) => Expr::map(MapOp::Atanh, [x]);
    IsNan(x) => x.differs(&x);
    IsInf { detect_negative: bool = true, detect_positive: bool = true } (x) =>
        is_infinity(&x, -1.0, detect_negative) | is_infinity(&x, 1.0, detect_positive);
    Add(x, y) => x + y;
    Sub(x, y) => x - y;
    Mul(x, y) => x * y;
    Div(x, y) => x / y;
    Mod { fmod: bool = false } (x, y) => if fmod { x % y } else { floored_remainder(&x, &y) };
    Equal(x, y) => x.equals(y);
    Less(x, y) => x.lt(y);
    LessOrEqual(x, y) => x.le(y);
    Greater(x, y) => x.gt(y);
    GreaterOrEqual(x, y) => x.ge(y);
    Not(x) => !x;
    And(x, y) => x & y;
    Or(x, y) => x | y;
    Xor(x, y) => x ^ y;
    BitwiseNot(x) => !x;
    BitwiseAnd(x, y) => x & y;
    BitwiseOr(x, y) => x | y;
    BitwiseXor(x, y) => x ^ y;
    Where(condition, x, y) => condition.select(x, y);
}

variadic! {
    Sum => Add;
    Min => Min;
    Max => Max;
}

operators! {
    /// The mean of all its operands.
    Mean {}
    /// Raises to a power, which may have another type.
    Pow {}
    /// Shifts the bits of integers.
    BitShift { direction: Direction }
    /// Limits elements to a range. The upper bound wins where the two cross.
    Clip { min: Option<f32>, max: Option<f32> }
}

choices! {
    /// Where [`BitShift`] moves bits.
    Direction { Left = "LEFT", Right = "RIGHT" }
}

/// Applies a function that is defined on floats to a number of any type.
pub(crate) fn in_floats(x: &Expr, function: impl FnOnce(&Expr) -> Expr) -> Expr {
    if x.dtype().is_integer() { function(&x.cast(DType::F64)).cast(x.dtype()) } else { function(x) }
}

fn is_infinity(x: &Expr, sign: f64, detect: bool) -> Expr {
    if detect { widened(x.clone()).equals(sign * f64::INFINITY) } else { Expr::int(DType::Bool, 0) }
}

/// The remainder with the sign of the divisor.
fn floored_remainder(x: &Expr, y: &Expr) -> Expr {
    let rest = x % y;
    let rest = (rest.differs(0) & (rest.lt(0) ^ y.lt(0))).select(&rest + y, &rest);
    // A float's zero has a sign too.
    if x.dtype().is_float() { y.lt(0).select(-rest.abs(), rest.abs()) } else { rest }
}

fn fold(b: &mut Builder, op: MapOp, operands: &[Array]) -> Result<Array> {
    operands[1..].iter().try_fold(operands[0].clone(), |total, next| b.map([&total, next], |pair| Expr::map(op, pair)))
}

impl Expand for Mean {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let operands = call.variadic()?;
        let total = fold(b, MapOp::Add, &operands)?;
        Ok(b.map([&total], |[total]| total / operands.len() as i64)?.into())
    }
}

impl Expand for Pow {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [base, exponent] = call.inputs()?;
        let constant = b.number(&exponent);
        let power = b.map([&base, &exponent], |[x, y]| match constant {
            Some(1.0) => x,
            Some(2.0) => &x * &x,
            Some(3.0) => &x * &x * &x,
            _ if x.dtype().is_integer() && y.dtype().is_integer() => integer_power(&x, &y.cast(DType::I64)),
            _ if x.dtype() == y.dtype() => x.pow(y),
            _ => {
                let exact = |dtype: DType| dtype.is_float() && dtype != DType::F64;
                let common = if exact(x.dtype()) && exact(y.dtype()) { DType::F32 } else { DType::F64 };
                x.cast(common).pow(y.cast(common)).cast(x.dtype())
            }
        });
        Ok(power?.into())
    }
}

/// Exact wherever the result fits. Past an exponent of 63 only 0, 1 and -1 have such a power, so parity is enough.
fn integer_power(base: &Expr, exponent: &Expr) -> Expr {
    let magnitude = exponent.abs().min((exponent & 1) + 62);
    let squares = std::iter::successors(Some(base.clone()), |square| Some(square * square));
    let factors = squares.zip(0..6).map(|(square, bit)| (&magnitude & (1 << bit)).differs(0).select(square, 1));
    let power = factors.fold(base.like(1), |power, factor| power * factor);
    exponent.lt(0).select(base.abs().equals(1).select(power.clone(), 0), power)
}

impl Expand for BitShift {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let shifted = b.map(call.inputs()?.each_ref(), |[x, count]| {
            let last = x.dtype().bits() as i64 - 1;
            let (shifted, emptied) = match self.direction {
                Direction::Left => (&x << &count, x.like(0)),
                Direction::Right => (&x >> &count, &x >> last >> 1),
            };
            (count.ge(0) & count.le(last)).select(shifted, emptied)
        });
        Ok(shifted?.into())
    }
}

impl Expand for Clip {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let mut bound = |attribute: Option<f32>, default: f32, position, what| match attribute {
            None if call.opset >= 11 => call.optional(position)?.map(|bound| b.only_element(&bound, what)).transpose(),
            _ => Ok(Some(Expr::float(x.dtype(), attribute.unwrap_or(default).into()))),
        };
        let (low, high) = (bound(self.min, f32::MIN, 1, "min")?, bound(self.max, f32::MAX, 2, "max")?);
        let clipped = b.map([&x], |[x]| {
            let raised = low.map_or(x.clone(), |low| x.max(low));
            high.map_or(raised.clone(), |high| raised.min(high))
        });
        Ok(clipped?.into())
    }
}
