//! Operations across the lanes of vectors.

use inkwell::types::VectorType;
use inkwell::values::VectorValue;
use itertools::Itertools;
use kiln_loops::{BinaryOp, CompareOp, Scalar, Type};

use super::Emitter;
use super::values::{Value, vector_type};
use crate::Result;

/// The bits of the narrowest vector register.
const NARROWEST: usize = 128;

/// Emits an instruction on arguments that fill registers of so many bits.
type Native<'a, 'c> = &'a dyn Fn(usize, &[Value<'c>]) -> Result<Value<'c>>;

impl<'c> Emitter<'c, '_> {
    /// A constant of `I32` lanes.
    pub fn lane_numbers(&self, numbers: impl IntoIterator<Item = usize>) -> Value<'c> {
        let lanes = numbers.into_iter().map(|number| self.int(Scalar::I32, number as i64)).collect_vec();
        if let [only] = lanes[..] {
            return only;
        }
        let vector = VectorType::const_vector(&lanes.iter().map(|lane| lane.llvm).collect_vec());
        Value::new(vector, Scalar::I32.x(lanes.len()))
    }

    pub fn lanes_below(&self, count: Value<'c>, lanes: usize) -> Result<Value<'c>> {
        let count = self.immediate(BinaryOp::Min, self.immediate(BinaryOp::Max, count, 0)?, lanes as i64)?;
        self.compare(CompareOp::Lt, self.lane_numbers(0..lanes), self.splat(self.cast(count, Scalar::I32)?, lanes)?)
    }

    /// A scalar in each of `lanes` lanes. A vector stays as it is.
    pub fn splat(&self, x: Value<'c>, lanes: usize) -> Result<Value<'c>> {
        if x.ty.lanes == lanes { Ok(x) } else { self.shuffle(x, x, std::iter::repeat_n(0, lanes)) }
    }

    pub fn shuffle(&self, a: Value<'c>, b: Value<'c>, lanes: impl IntoIterator<Item = usize>) -> Result<Value<'c>> {
        let picks = self.lane_numbers(lanes);
        let ty = a.ty.scalar.x(picks.ty.lanes);
        let picked = self.builder.build_shuffle_vector(self.vector(a)?, self.vector(b)?, self.vector(picks)?, "")?;
        if ty.lanes > 1 {
            return Ok(Value::new(picked, ty));
        }
        Ok(Value::new(self.builder.build_extract_element(picked, self.context.i32_type().const_zero(), "")?, ty))
    }

    /// A value as one of LLVM's vectors, which may have one lane.
    fn vector(&self, x: Value<'c>) -> Result<VectorValue<'c>> {
        if x.ty.lanes > 1 {
            return Ok(x.llvm.into_vector_value());
        }
        let empty = vector_type(x.llvm.get_type(), 1).into_vector_type().get_poison();
        Ok(self.builder.build_insert_element(empty, x.llvm, self.context.i32_type().const_zero(), "")?)
    }

    pub fn reduce(&self, op: BinaryOp, mut x: Value<'c>) -> Result<Value<'c>> {
        if x.ty.scalar == Scalar::Bool && x.ty.lanes > 1 {
            // A test of the whole mask is one instruction.
            let is_all = matches!(op, BinaryOp::And | BinaryOp::Min);
            let name = if is_all { "llvm.vector.reduce.and" } else { "llvm.vector.reduce.or" };
            return Ok(Value::returned(self.call_intrinsic(name, &[x.llvm.get_type()], &[x.llvm])?, Scalar::Bool));
        }
        while x.ty.lanes > 1 {
            let (pairs, kept) = (x.ty.lanes / 2, x.ty.lanes.div_ceil(2));
            let first = self.shuffle(x, x, 0..kept)?;
            let last = self.shuffle(x, x, (kept..x.ty.lanes).chain(pairs..kept))?;
            x = self.shuffle(self.binary(op, first, last)?, first, (0..pairs).chain(kept + pairs..2 * kept))?;
        }
        Ok(x)
    }

    /// Whether [`by_register`](Self::by_register) can take values of this type.
    pub fn fills_registers(ty: Type) -> bool {
        ty.size().is_power_of_two() && 8 * ty.size() >= NARROWEST
    }

    /// Applies `native` to pieces of at most `widest` bits of arguments that have one size, and joins the results.
    pub fn by_register(&self, widest: usize, args: &[Value<'c>], native: Native<'_, 'c>) -> Result<Value<'c>> {
        let bits = 8 * args[0].ty.size();
        if bits <= widest {
            return native(bits, args);
        }
        let half = |which: usize| {
            let piece = |&x: &Value<'c>| self.shuffle(x, x, which * x.ty.lanes / 2..(which + 1) * x.ty.lanes / 2);
            self.by_register(widest, &args.iter().map(piece).collect::<Result<Vec<_>>>()?, native)
        };
        self.shuffle(half(0)?, half(1)?, 0..args[0].ty.lanes)
    }
}
