//! Values under construction, with Rust's operators. Scalars widen to vectors and literals take the other side's type.

use std::ops;

use crate::{BinaryOp, Builder, CompareOp, Op, Scalar, Type, UnaryOp, ValueId};

/// A value of the function being built.
#[derive(Clone, Copy)]
pub struct Val<'b> {
    builder: &'b Builder,
    id: ValueId,
}

/// A value, or a literal that can become one.
pub trait Operand<'b>: Copy {
    /// The value; a literal gets the type `scalar`.
    fn into_val(self, builder: &'b Builder, scalar: Scalar) -> Val<'b>;
}

impl<'b> Operand<'b> for Val<'b> {
    fn into_val(self, _: &'b Builder, _: Scalar) -> Val<'b> {
        self
    }
}

macro_rules! literals {
    ($($literal:ty => $method:ident),*) => {$(
        impl<'b> Operand<'b> for $literal {
            fn into_val(self, builder: &'b Builder, scalar: Scalar) -> Val<'b> {
                builder.$method(scalar, self as _)
            }
        }
    )*};
}

literals!(i32 => int, i64 => int, usize => int, f64 => float);

macro_rules! unary_methods {
    ($($method:ident $op:ident),*) => {$(
        #[doc = concat!("[`UnaryOp::", stringify!($op), "`]")]
        pub fn $method(self) -> Val<'b> {
            self.unary(UnaryOp::$op)
        }
    )*};
}

macro_rules! comparisons {
    ($($method:ident $op:ident $swapped:literal $symbol:literal),*) => {$(
        #[doc = concat!("`self ", $symbol, " other`")]
        pub fn $method(self, other: impl Operand<'b>) -> Val<'b> {
            let other = self.like(other);
            if $swapped { other.compare(CompareOp::$op, self) } else { self.compare(CompareOp::$op, other) }
        }
    )*};
}

impl<'b> Val<'b> {
    pub(crate) fn new(builder: &'b Builder, id: ValueId) -> Val<'b> {
        Val { builder, id }
    }

    /// The builder it belongs to.
    pub fn builder(self) -> &'b Builder {
        self.builder
    }

    /// Its number in the function.
    pub fn id(self) -> ValueId {
        self.id
    }

    /// Its type.
    pub fn ty(self) -> Type {
        self.builder.type_of(self.id)
    }

    /// The type of its lanes.
    pub fn scalar(self) -> Scalar {
        self.ty().scalar
    }

    /// Its number of lanes.
    pub fn lanes(self) -> usize {
        self.ty().lanes
    }

    /// The value of every lane, if it is a constant and not a float.
    pub fn as_int(self) -> Option<i64> {
        self.builder.constant_bits(self.id).filter(|_| !self.scalar().is_float()).map(|bits| bits as i64)
    }

    /// `other` as a value; a literal gets this value's lane type.
    pub fn like(self, other: impl Operand<'b>) -> Val<'b> {
        other.into_val(self.builder, self.scalar())
    }

    /// A scalar in each of `lanes` lanes. A vector stays as it is.
    pub fn splat(self, lanes: usize) -> Val<'b> {
        let ty = self.scalar().x(lanes);
        match self.builder.constant_bits(self.id) {
            _ if self.lanes() != 1 || lanes == 1 => self,
            Some(bits) => self.builder.pure(Op::Const(bits), &[], ty),
            None => self.builder.pure(Op::Splat, &[self], ty),
        }
    }

    /// Applies a function of one value.
    pub fn unary(self, op: UnaryOp) -> Val<'b> {
        match (op, self.as_int()) {
            (UnaryOp::Not, Some(holds)) if self.scalar() == Scalar::Bool => self.builder.int(self.ty(), 1 - holds),
            _ => self.builder.pure(Op::Unary(op), &[self], self.ty()),
        }
    }

    unary_methods!(abs Abs, sqrt Sqrt, floor Floor, ceil Ceil, trunc Trunc, round Round);

    /// Applies a function of two values.
    pub fn binary(self, op: BinaryOp, other: impl Operand<'b>) -> Val<'b> {
        let [a, b] = widen([self, self.like(other)]);
        a.fold_binary(op, b).unwrap_or_else(|| self.builder.pure(Op::Binary(op), &[a, b], a.ty()))
    }

    /// [`BinaryOp::Min`]
    pub fn min(self, other: impl Operand<'b>) -> Val<'b> {
        self.binary(BinaryOp::Min, other)
    }

    /// [`BinaryOp::Max`]
    pub fn max(self, other: impl Operand<'b>) -> Val<'b> {
        self.binary(BinaryOp::Max, other)
    }

    /// The quotient of a value that is not negative by a positive one, rounded up.
    pub fn div_ceil(self, divisor: impl Operand<'b>) -> Val<'b> {
        (self + (self.like(divisor) - 1)) / divisor
    }

    /// Compares two values.
    pub fn compare(self, op: CompareOp, other: Val<'b>) -> Val<'b> {
        let [a, b] = widen([self, other]);
        let ty = Scalar::Bool.x(a.lanes());
        match (a.as_int(), b.as_int()) {
            (Some(x), Some(y)) if a.scalar() == Scalar::I64 => {
                let holds = match op {
                    CompareOp::Eq => x == y,
                    CompareOp::Ne => x != y,
                    CompareOp::Lt => x < y,
                    CompareOp::Le => x <= y,
                };
                self.builder.int(ty, holds.into())
            }
            _ => self.builder.pure(Op::Compare(op), &[a, b], ty),
        }
    }

    comparisons!(eq Eq false "==", ne Ne false "!=", lt Lt false "<", le Le false "<=", gt Lt true ">", ge Le true ">=");

    /// `self * factor + addend`
    pub fn mul_add(self, factor: impl Operand<'b>, addend: impl Operand<'b>) -> Val<'b> {
        if !self.scalar().is_float() {
            return self * factor + addend;
        }
        let args = widen([self, self.like(factor), self.like(addend)]);
        self.builder.pure(Op::MulAdd, &args, args[0].ty())
    }

    /// [`Op::Dot`], with this as the sum.
    pub fn add_dot(self, a: Val<'b>, b: Val<'b>) -> Val<'b> {
        self.builder.pure(Op::Dot, &[self, a, b], self.ty())
    }

    /// `if self { then } else { otherwise }`, lane by lane.
    pub fn select(self, then: Val<'b>, otherwise: impl Operand<'b>) -> Val<'b> {
        let [a, b] = widen([then.splat(self.lanes()), then.like(otherwise)]);
        match self.as_int() {
            Some(0) => b,
            Some(_) => a,
            None => self.builder.pure(Op::Select, &[self, a, b], a.ty()),
        }
    }

    /// [`Op::Cast`]
    pub fn cast(self, to: Scalar) -> Val<'b> {
        let ty = to.x(self.lanes());
        match self.as_int() {
            _ if to == self.scalar() => self,
            Some(value) if self.scalar() != Scalar::U64 => self.builder.int(ty, value),
            _ => self.builder.pure(Op::Cast, &[self], ty),
        }
    }

    /// The same bytes as lanes of another type.
    pub fn bitcast(self, to: Scalar) -> Val<'b> {
        if to == self.scalar() {
            self
        } else {
            self.builder.pure(Op::Bitcast, &[self], to.x(self.ty().size() / to.size()))
        }
    }

    /// The listed lanes of this vector followed by `other`.
    pub fn shuffle(self, other: Val<'b>, lanes: impl IntoIterator<Item = usize>) -> Val<'b> {
        let lanes: std::sync::Arc<[usize]> = lanes.into_iter().collect();
        let ty = self.scalar().x(lanes.len());
        self.builder.pure(Op::Shuffle(lanes), &[self, other], ty)
    }

    /// [`Op::Reduce`]
    pub fn reduce(self, op: BinaryOp) -> Val<'b> {
        if self.lanes() == 1 { self } else { self.builder.pure(Op::Reduce(op), &[self], self.scalar().into()) }
    }

    /// This pointer moved by some bytes.
    pub fn offset(self, bytes: impl Operand<'b>) -> Val<'b> {
        let bytes = self.builder.index(bytes);
        if bytes.as_int() == Some(0) { self } else { self.builder.pure(Op::Offset, &[self, bytes], self.ty()) }
    }

    /// This pointer moved by some elements.
    pub fn element(self, scalar: Scalar, index: impl Operand<'b>) -> Val<'b> {
        self.offset(self.builder.index(index) * scalar.size())
    }

    /// Reads through this pointer.
    pub fn load(self, ty: impl Into<Type>) -> Val<'b> {
        self.load_masked(ty, None)
    }

    /// Reads through this pointer, giving zero where the mask is false.
    pub fn load_masked(self, ty: impl Into<Type>, mask: Option<Val<'b>>) -> Val<'b> {
        self.access(Op::Load, &[], mask, &[ty.into()])[0]
    }

    /// Writes through this pointer.
    pub fn store(self, value: Val<'b>) {
        self.store_masked(value, None);
    }

    /// Writes through this pointer where the mask holds.
    pub fn store_masked(self, value: Val<'b>, mask: Option<Val<'b>>) {
        self.access(Op::Store, &[value], mask, &[]);
    }

    /// [`Op::Gather`] from this pointer.
    pub fn gather(self, scalar: Scalar, indices: Val<'b>, mask: Option<Val<'b>>) -> Val<'b> {
        self.access(Op::Gather, &[indices], mask, &[scalar.x(indices.lanes())])[0]
    }

    /// [`Op::Scatter`] to this pointer.
    pub fn scatter(self, indices: Val<'b>, value: Val<'b>, mask: Option<Val<'b>>) {
        self.access(Op::Scatter, &widen([indices, value]), mask, &[]);
    }

    /// [`Op::Prefetch`]
    pub fn prefetch(self, level: u8) {
        self.access(Op::Prefetch(level), &[], None, &[]);
    }

    fn access(self, op: Op, args: &[Val<'b>], mask: Option<Val<'b>>, results: &[Type]) -> Vec<Val<'b>> {
        let mask = mask.filter(|mask| mask.as_int() != Some(1));
        self.builder.effect(op, &[&[self], args, mask.as_slice()].concat(), results)
    }

    /// Folds the index arithmetic and conditions of static shapes, so that the builder can see constant trip counts.
    fn fold_binary(self, op: BinaryOp, other: Val<'b>) -> Option<Val<'b>> {
        use BinaryOp::{Add, And, Div, Max, Min, Mul, Or, Rem, Sub};
        let value = match (self.scalar(), op, self.as_int(), other.as_int()) {
            (Scalar::I64, Add | Sub, _, Some(0)) | (Scalar::I64, Mul | Div, _, Some(1)) => return Some(self),
            (Scalar::I64, Add, Some(0), _) | (Scalar::I64, Mul, Some(1), _) => return Some(other),
            (Scalar::Bool, And, _, Some(1)) | (Scalar::Bool, Or, _, Some(0)) => return Some(self),
            (Scalar::Bool, And, Some(1), _) | (Scalar::Bool, Or, Some(0), _) => return Some(other),
            (Scalar::I64, Mul, Some(0), _) | (Scalar::I64, Mul, _, Some(0)) | (Scalar::I64, Rem, _, Some(1)) => 0,
            (Scalar::Bool, And, Some(0), _) | (Scalar::Bool, And, _, Some(0)) => 0,
            (Scalar::I64, _, Some(a), Some(b)) => match op {
                Add => a.wrapping_add(b),
                Sub => a.wrapping_sub(b),
                Mul => a.wrapping_mul(b),
                Div => a.checked_div(b)?,
                Rem => a.checked_rem(b)?,
                Min => a.min(b),
                Max => a.max(b),
                _ => return None,
            },
            _ => return None,
        };
        Some(self.builder.int(self.ty(), value))
    }
}

/// The values with the same number of lanes.
fn widen<const N: usize>(values: [Val; N]) -> [Val; N] {
    let lanes = values.iter().map(|value| value.lanes()).max().unwrap_or(1);
    values.map(|value| value.splat(lanes))
}

macro_rules! binary_operators {
    ($($operator:ident $method:ident $op:ident),*) => {$(
        impl<'b, T: Operand<'b>> ops::$operator<T> for Val<'b> {
            type Output = Val<'b>;

            fn $method(self, other: T) -> Val<'b> {
                self.binary(BinaryOp::$op, other)
            }
        }
    )*};
}

binary_operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem);
binary_operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr);

impl<'b> ops::Neg for Val<'b> {
    type Output = Val<'b>;

    fn neg(self) -> Val<'b> {
        self.unary(UnaryOp::Neg)
    }
}

impl<'b> ops::Not for Val<'b> {
    type Output = Val<'b>;

    fn not(self) -> Val<'b> {
        self.unary(UnaryOp::Not)
    }
}
