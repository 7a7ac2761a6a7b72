//! Scalar expressions. Their constructors never fail: [`Formula::check`](super::Formula::check) finds type errors.

use std::ops;
use std::sync::Arc;

use itertools::Itertools;
use kiln_tensor::{DType, Dim, Var};

use super::shared::Shared;
use super::{Array, MapOp, ReduceOp};

/// The value of one element. Cheap to clone and to hash. Equality is structural.
#[derive(Clone)]
pub struct Expr(pub(super) Arc<Shared>);

/// The forms of expression.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Kind {
    Literal(Literal),
    /// An index or a size, as `int64`.
    Index(Dim),
    /// An element of an array.
    Load {
        array: Array,
        index: Vec<Dim>,
    },
    /// A function of elements.
    Map {
        op: MapOp,
        args: Vec<Expr>,
    },
    /// `inside` where no bound is negative and `outside` elsewhere. Each is evaluated only where it is chosen.
    Guard {
        bounds: Vec<Dim>,
        inside: Expr,
        outside: Expr,
    },
    /// Combines `body` over all values of `vars`.
    Reduce {
        op: ReduceOp,
        vars: Vec<Var>,
        body: Expr,
    },
    /// `body` with `var` set to an `int64` from the data. A position outside the variable's range fails the run.
    Lookup {
        var: Var,
        position: Expr,
        body: Expr,
    },
}

/// A constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Literal {
    /// Of an integer type or `bool`.
    Int(i64),
    /// Of a float type: the bits of an `f64`.
    Float(u64),
}

/// An expression, or a number that can become one.
pub trait IntoExpr {
    /// The expression; a number gets the type `dtype`.
    fn into_expr(self, dtype: DType) -> Expr;
}

impl IntoExpr for Expr {
    fn into_expr(self, _: DType) -> Expr {
        self
    }
}

impl IntoExpr for &Expr {
    fn into_expr(self, _: DType) -> Expr {
        self.clone()
    }
}

macro_rules! numbers {
    ($($number:ty => $constructor:ident),*) => {$(
        impl IntoExpr for $number {
            fn into_expr(self, dtype: DType) -> Expr {
                Expr::$constructor(dtype, self.into())
            }
        }
    )*};
}

numbers!(i32 => int, i64 => int, f32 => float, f64 => float);

macro_rules! methods {
    (unary: $($unary:ident $unary_op:ident),*; binary: $($binary:ident $binary_op:ident),*) => {
        $(
            #[doc = concat!("[`MapOp::", stringify!($unary_op), "`]")]
            pub fn $unary(&self) -> Expr {
                Expr::map(MapOp::$unary_op, [self.clone()])
            }
        )*
        $(
            #[doc = concat!("[`MapOp::", stringify!($binary_op), "`]")]
            pub fn $binary(&self, other: impl IntoExpr) -> Expr {
                Expr::map(MapOp::$binary_op, [self.clone(), self.like(other)])
            }
        )*
    };
}

impl Expr {
    pub(super) fn new(dtype: DType, kind: Kind) -> Expr {
        Expr(Arc::new(Shared::new(dtype, kind)))
    }

    /// The type of its value.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// Its form.
    pub fn kind(&self) -> &Kind {
        &self.0.kind
    }

    /// A constant, converted to `dtype`. Narrow floats keep the precision of `float`.
    pub fn literal(dtype: DType, value: Literal) -> Expr {
        let literal = match (value, dtype.integer_range()) {
            (Literal::Int(value), Some(_)) if dtype == DType::Bool => Literal::Int((value != 0).into()),
            (Literal::Int(value), Some((least, greatest))) => {
                Literal::Int((least + (i128::from(value) - least).rem_euclid(greatest - least + 1)) as i64)
            }
            (Literal::Float(bits), Some(_)) if dtype == DType::Bool => {
                Literal::Int((f64::from_bits(bits) != 0.0).into())
            }
            (Literal::Float(bits), Some((least, greatest))) => {
                Literal::Int((f64::from_bits(bits) as i128).clamp(least, greatest) as i64)
            }
            (Literal::Int(value), None) => return Expr::float(dtype, value as f64),
            (Literal::Float(_), None) if dtype == DType::F64 => value,
            (Literal::Float(bits), None) => Literal::Float(f64::from(f64::from_bits(bits) as f32).to_bits()),
        };
        Expr::new(dtype, Kind::Literal(literal))
    }

    /// An integer, converted to `dtype`.
    pub fn int(dtype: DType, value: i64) -> Expr {
        Expr::literal(dtype, Literal::Int(value))
    }

    /// A float, converted to `dtype`.
    pub fn float(dtype: DType, value: f64) -> Expr {
        Expr::literal(dtype, Literal::Float(value.to_bits()))
    }

    /// An index or a size, as `int64`.
    pub fn index(dim: impl Into<Dim>) -> Expr {
        let dim = dim.into();
        dim.as_i64().map_or_else(|| Expr::new(DType::I64, Kind::Index(dim)), |value| Expr::int(DType::I64, value))
    }

    /// `other` as an expression; a number gets this expression's type.
    pub fn like(&self, other: impl IntoExpr) -> Expr {
        other.into_expr(self.dtype())
    }

    /// Applies an operation that is not a conversion.
    pub fn map(op: MapOp, args: impl IntoIterator<Item = Expr>) -> Expr {
        let args = args.into_iter().collect_vec();
        let dtype = args.last().filter(|_| !op.is_comparison()).map_or(DType::Bool, Expr::dtype);
        Expr::new(dtype, Kind::Map { op, args })
    }

    /// Applies a conversion.
    pub fn convert(&self, op: MapOp, to: DType) -> Expr {
        if to == self.dtype() { self.clone() } else { Expr::new(to, Kind::Map { op, args: vec![self.clone()] }) }
    }

    /// [`MapOp::Cast`]
    pub fn cast(&self, to: DType) -> Expr {
        self.convert(MapOp::Cast, to)
    }

    methods!(
        unary: abs Abs, sqrt Sqrt, floor Floor, ceil Ceil, trunc Trunc, round Round, exp Exp, expm1 Expm1, log Log,
            log1p Log1p, sigmoid Sigmoid, erf Erf, tanh Tanh, sin Sin, cos Cos;
        binary: pow Pow, min Min, max Max, equals Eq, differs Ne, lt Lt, le Le
    );

    /// `self > other`
    pub fn gt(&self, other: impl IntoExpr) -> Expr {
        self.like(other).lt(self)
    }

    /// `self >= other`
    pub fn ge(&self, other: impl IntoExpr) -> Expr {
        self.like(other).le(self)
    }

    /// `if self { then } else { otherwise }`, evaluating both.
    pub fn select(&self, then: Expr, otherwise: impl IntoExpr) -> Expr {
        let otherwise = then.like(otherwise);
        Expr::map(MapOp::Select, [self.clone(), then, otherwise])
    }

    /// [`Kind::Guard`], without the bounds that are proved either way.
    pub fn guard(bounds: impl IntoIterator<Item = Dim>, inside: Expr, outside: Expr) -> Expr {
        let bounds = bounds.into_iter().filter(|bound| !bound.at_least(0)).unique().collect_vec();
        if bounds.is_empty() {
            inside
        } else if bounds.iter().any(|bound| bound.at_most(-1)) {
            outside
        } else {
            Expr::new(inside.dtype(), Kind::Guard { bounds, inside, outside })
        }
    }

    /// Combines `body(index)` over every index below `extents`.
    pub fn reduce(op: ReduceOp, extents: &[Dim], body: impl FnOnce(&[Dim]) -> Expr) -> Expr {
        let vars = extents.iter().map(Var::fresh).collect_vec();
        body(&vars.iter().map(Var::index).collect_vec()).reduce_over(op, vars)
    }

    /// The sum of `body(index)` over every index below `extents`.
    pub fn sum(extents: &[Dim], body: impl FnOnce(&[Dim]) -> Expr) -> Expr {
        Expr::reduce(ReduceOp::Sum, extents, body)
    }

    /// [`Kind::Reduce`], without the variables that have one value.
    pub fn reduce_over(self, op: ReduceOp, mut vars: Vec<Var>) -> Expr {
        vars.retain(|var| var.extent != 1);
        if vars.is_empty() {
            self
        } else if vars.iter().any(|var| var.extent == 0) {
            op.identity(self.dtype())
        } else {
            Expr::new(self.dtype(), Kind::Reduce { op, vars, body: self })
        }
    }

    /// `body(position)` for a position from the data, which fails the run unless it is in `0..extent`.
    pub fn lookup(position: Expr, extent: &Dim, body: impl FnOnce(Dim) -> Expr) -> Expr {
        let var = Var::fresh(extent);
        body(var.index()).looked_up(var, position)
    }

    /// [`Kind::Lookup`], or plain substitution if the position is an index that is provably in range.
    pub fn looked_up(self, var: Var, position: Expr) -> Expr {
        match position.as_dim().filter(|index| index.is_within(&var.extent)) {
            Some(index) => self.replace_vars(&[(var, index)]),
            None => Expr::new(self.dtype(), Kind::Lookup { var, position, body: self }),
        }
    }

    /// The array and index, if it is a load.
    pub fn as_load(&self) -> Option<(&Array, &[Dim])> {
        if let Kind::Load { array, index } = self.kind() { Some((array, index)) } else { None }
    }

    /// The arguments, if it applies `op`.
    pub fn as_map(&self, op: MapOp) -> Option<&[Expr]> {
        match self.kind() {
            Kind::Map { op: applied, args } if *applied == op => Some(args),
            _ => None,
        }
    }

    /// The value of a constant.
    pub fn as_number(&self) -> Option<f64> {
        match *self.kind() {
            Kind::Literal(Literal::Int(value)) if self.dtype() == DType::U64 => Some(value as u64 as f64),
            Kind::Literal(Literal::Int(value)) => Some(value as f64),
            Kind::Literal(Literal::Float(bits)) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    /// The value of an index or of an integer constant.
    pub fn as_dim(&self) -> Option<Dim> {
        match self.kind() {
            Kind::Literal(Literal::Int(value)) => Some((*value).into()),
            Kind::Index(dim) => Some(dim.clone()),
            _ => None,
        }
    }
}

macro_rules! operators {
    (unary: $($unary:ident $unary_method:ident),*; binary: $($binary:ident $method:ident $op:ident),*) => {
        operators!(@for Expr; $($unary $unary_method),*; $($binary $method $op),*);
        operators!(@for &Expr; $($unary $unary_method),*; $($binary $method $op),*);
    };
    (@for $receiver:ty; $($unary:ident $unary_method:ident),*; $($binary:ident $method:ident $op:ident),*) => {
        $(impl ops::$unary for $receiver {
            type Output = Expr;

            fn $unary_method(self) -> Expr {
                Expr::map(MapOp::$unary, [self.clone()])
            }
        })*
        $(impl<T: IntoExpr> ops::$binary<T> for $receiver {
            type Output = Expr;

            fn $method(self, other: T) -> Expr {
                Expr::map(MapOp::$op, [self.clone(), self.like(other)])
            }
        })*
    };
}

operators!(
    unary: Neg neg, Not not;
    binary: Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, BitAnd bitand And, BitOr bitor Or,
        BitXor bitxor Xor, Shl shl Shl, Shr shr Shr
);
