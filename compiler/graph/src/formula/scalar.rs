//! The functions on single elements that formulas are made of.

use kiln_tensor::DType;

use super::{Expr, Literal};

/// The element types that an operation takes.
#[derive(Clone, Copy)]
enum Domain {
    Any,
    Numbers,
    Floats,
    Integers,
    Bits,
}

macro_rules! map_ops {
    ($($(#[$doc:meta])* $variant:ident $name:literal $arity:literal $domain:ident,)*) => {
        /// A function of single elements. Its arguments have one type, which is the result's unless stated.
        ///
        /// Integers wrap. Narrow floats are computed with as `float`, and rounded only by a store or as stated.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum MapOp {
            $(#[doc = concat!("`", $name, "`.")] $(#[$doc])* $variant,)*
        }

        impl MapOp {
            /// The operation with this name in text.
            pub fn from_name(name: &str) -> Option<MapOp> {
                match name { $($name => Some(MapOp::$variant),)* _ => None }
            }

            /// Its name in text.
            pub fn name(self) -> &'static str {
                match self { $(MapOp::$variant => $name,)* }
            }

            /// Its number of arguments.
            pub fn arity(self) -> usize {
                match self { $(MapOp::$variant => $arity,)* }
            }

            fn domain(self) -> Domain {
                match self { $(MapOp::$variant => Domain::$domain,)* }
            }
        }
    };
}

map_ops! {
    /// Converts to the expression's type. Floats truncate to integers, and those of up to 8 bits overflow as their format
    /// does. A 16-bit float keeps the precision of `float` until it is stored.
    Cast "cast" 1 Any,
    /// Converts to the expression's type, a narrow float, rounding at once.
    RoundingCast "narrow" 1 Any,
    /// Converts to the expression's type, a narrow float, giving its largest value on overflow.
    SaturatingCast "saturate" 1 Any,
    /// The same bits as the expression's type, which has the same width.
    Bitcast "bitcast" 1 Any,
    Neg "neg" 1 Numbers,
    Abs "abs" 1 Numbers,
    Not "not" 1 Bits,
    Sqrt "sqrt" 1 Floats,
    Floor "floor" 1 Floats,
    Ceil "ceil" 1 Floats,
    Trunc "trunc" 1 Floats,
    /// Ties go to even.
    Round "round" 1 Floats,
    Exp "exp" 1 Floats,
    Expm1 "expm1" 1 Floats,
    Log "log" 1 Floats,
    Log1p "log1p" 1 Floats,
    Sigmoid "sigmoid" 1 Floats,
    Erf "erf" 1 Floats,
    Sin "sin" 1 Floats,
    Cos "cos" 1 Floats,
    Tan "tan" 1 Floats,
    Asin "asin" 1 Floats,
    Acos "acos" 1 Floats,
    Atan "atan" 1 Floats,
    Sinh "sinh" 1 Floats,
    Cosh "cosh" 1 Floats,
    Tanh "tanh" 1 Floats,
    Asinh "asinh" 1 Floats,
    Acosh "acosh" 1 Floats,
    Atanh "atanh" 1 Floats,
    Add "add" 2 Numbers,
    Sub "sub" 2 Numbers,
    Mul "mul" 2 Numbers,
    /// Truncates on integers, where a divisor of 0 gives 0.
    Div "div" 2 Numbers,
    /// Has the sign of the dividend.
    Rem "rem" 2 Numbers,
    Pow "pow" 2 Floats,
    /// Keeps a NaN in either argument.
    Min "min" 2 Numbers,
    /// Keeps a NaN in either argument.
    Max "max" 2 Numbers,
    And "and" 2 Bits,
    Or "or" 2 Bits,
    Xor "xor" 2 Bits,
    /// The count is taken modulo the width.
    Shl "shl" 2 Integers,
    /// The count is taken modulo the width.
    Shr "shr" 2 Integers,
    /// Gives `bool`.
    Eq "eq" 2 Any,
    /// Gives `bool`.
    Ne "ne" 2 Any,
    /// Gives `bool`.
    Lt "lt" 2 Numbers,
    /// Gives `bool`.
    Le "le" 2 Numbers,
    /// Takes a `bool` and then the two values to choose from. Both are evaluated.
    Select "select" 3 Any,
}

impl MapOp {
    /// Whether the result's type is the expression's own, and not decided by the arguments.
    pub fn is_conversion(self) -> bool {
        matches!(self, MapOp::Cast | MapOp::RoundingCast | MapOp::SaturatingCast | MapOp::Bitcast)
    }

    /// Whether it gives `bool`.
    pub fn is_comparison(self) -> bool {
        matches!(self, MapOp::Eq | MapOp::Ne | MapOp::Lt | MapOp::Le)
    }

    /// Whether it is defined on arguments of this type.
    pub fn accepts(self, dtype: DType) -> bool {
        match self.domain() {
            Domain::Any => dtype.is_computable(),
            Domain::Numbers => dtype.is_float() || dtype.is_integer(),
            Domain::Floats => dtype.is_float(),
            Domain::Integers => dtype.is_integer(),
            Domain::Bits => dtype.is_integer() || dtype == DType::Bool,
        }
    }

    /// Roughly the number of vector instructions it takes.
    pub fn cost(self) -> i64 {
        match (self, self.domain()) {
            (MapOp::Floor | MapOp::Ceil | MapOp::Trunc | MapOp::Round, _) => 1,
            (MapOp::Div | MapOp::Rem | MapOp::Sqrt, _) => 8,
            (_, Domain::Floats) => 16,
            _ => 1,
        }
    }
}

/// A way to combine many elements. The order in which it does so is not specified.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum ReduceOp {
    Sum,
    Product,
    /// On `bool`, whether all hold.
    Min,
    /// On `bool`, whether any holds.
    Max,
}

impl ReduceOp {
    /// Every reduction.
    pub const ALL: [ReduceOp; 4] = [ReduceOp::Sum, ReduceOp::Product, ReduceOp::Min, ReduceOp::Max];

    /// Its name in text.
    pub fn name(self) -> &'static str {
        match self {
            ReduceOp::Sum => "sum",
            ReduceOp::Product => "product",
            ReduceOp::Min => "least",
            ReduceOp::Max => "greatest",
        }
    }

    /// The function that combines two elements.
    pub fn combiner(self, dtype: DType) -> MapOp {
        match (self, dtype) {
            (ReduceOp::Sum, _) => MapOp::Add,
            (ReduceOp::Product, _) => MapOp::Mul,
            (ReduceOp::Min, DType::Bool) => MapOp::And,
            (ReduceOp::Max, DType::Bool) => MapOp::Or,
            (ReduceOp::Min, _) => MapOp::Min,
            (ReduceOp::Max, _) => MapOp::Max,
        }
    }

    /// The result for no elements.
    pub fn identity(self, dtype: DType) -> Expr {
        match (self, dtype.integer_range()) {
            (ReduceOp::Sum, _) => Expr::int(dtype, 0),
            (ReduceOp::Product, _) => Expr::int(dtype, 1),
            (ReduceOp::Min, Some((_, greatest))) => Expr::literal(dtype, Literal::Int(greatest as i64)),
            (ReduceOp::Max, Some((least, _))) => Expr::literal(dtype, Literal::Int(least as i64)),
            (ReduceOp::Min, None) => Expr::float(dtype, f64::INFINITY),
            (ReduceOp::Max, None) => Expr::float(dtype, f64::NEG_INFINITY),
        }
    }
}
