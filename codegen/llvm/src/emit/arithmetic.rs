//! Lane-wise arithmetic, defined for every argument.

use inkwell::values::{BasicValueEnum, InstructionOpcode};
use inkwell::{FloatPredicate, IntPredicate};
use kiln_loops::{Architecture, BinaryOp, CompareOp, Scalar, UnaryOp};

use super::Emitter;
use super::values::{Value, width};
use crate::Result;

/// The stored bits of the significand of a float type, and the exponent field of 1.
pub fn float_format(scalar: Scalar) -> (i32, i32) {
    if scalar == Scalar::F32 { (23, 127) } else { (52, 1023) }
}

impl<'c> Emitter<'c, '_> {
    pub fn unary(&self, op: UnaryOp, x: Value<'c>) -> Result<Value<'c>> {
        let name = match op {
            UnaryOp::Neg if x.ty.scalar.is_float() => return self.binary(BinaryOp::Sub, self.float(x.ty, -0.0)?, x),
            UnaryOp::Neg => return self.binary(BinaryOp::Sub, self.zero(x.ty), x),
            UnaryOp::Not => return self.immediate(BinaryOp::Xor, x, -1),
            UnaryOp::Abs if x.ty.scalar.is_signed() => {
                return self.lanewise_intrinsic("llvm.abs", &[x, self.int(Scalar::Bool, 0)]);
            }
            UnaryOp::Abs if x.ty.scalar.is_integer() => return Ok(x),
            UnaryOp::Abs => "llvm.fabs",
            UnaryOp::Sqrt => "llvm.sqrt",
            _ if !self.can_round() => return self.round_by_adding(op, x),
            UnaryOp::Floor => "llvm.floor",
            UnaryOp::Ceil => "llvm.ceil",
            UnaryOp::Trunc => "llvm.trunc",
            UnaryOp::Round => "llvm.roundeven",
        };
        self.lanewise_intrinsic(name, &[x])
    }

    fn can_round(&self) -> bool {
        match self.architecture() {
            Architecture::X86_64 => self.has("sse4.1"),
            Architecture::Aarch64 | Architecture::Wasm32 => true,
            Architecture::CortexM => false,
        }
    }

    /// Rounding for CPUs that have no instruction for it, where LLVM would call libm.
    fn round_by_adding(&self, op: UnaryOp, x: Value<'c>) -> Result<Value<'c>> {
        let with_sign = |value| self.lanewise_intrinsic("llvm.copysign", &[value, x]);
        let step = |op, value, needed| {
            self.select(needed, self.binary(op, value, self.float(x.ty, 1.0)?)?, value).and_then(with_sign)
        };
        // From here on, floats have no bits for a fraction.
        let whole = self.float(x.ty, 2_f64.powi(float_format(x.ty.scalar).0))?;
        let magnitude = self.unary(UnaryOp::Abs, x)?;
        let shifted = self.binary(BinaryOp::Sub, self.binary(BinaryOp::Add, magnitude, whole)?, whole)?;
        let rounded = self.select(self.compare(CompareOp::Lt, magnitude, whole)?, shifted, magnitude)?;
        let nearest = with_sign(rounded)?;
        match op {
            UnaryOp::Floor => step(BinaryOp::Sub, nearest, self.compare(CompareOp::Lt, x, nearest)?),
            UnaryOp::Ceil => step(BinaryOp::Add, nearest, self.compare(CompareOp::Lt, nearest, x)?),
            UnaryOp::Trunc => step(BinaryOp::Sub, rounded, self.compare(CompareOp::Lt, magnitude, rounded)?),
            _ => Ok(nearest),
        }
    }

    pub fn binary(&self, op: BinaryOp, a: Value<'c>, b: Value<'c>) -> Result<Value<'c>> {
        let scalar = a.ty.scalar;
        let opcode = match (op, scalar.is_float()) {
            (BinaryOp::Add, true) => InstructionOpcode::FAdd,
            (BinaryOp::Sub, true) => InstructionOpcode::FSub,
            (BinaryOp::Mul, true) => InstructionOpcode::FMul,
            (BinaryOp::Div, true) => InstructionOpcode::FDiv,
            (BinaryOp::Add, false) => InstructionOpcode::Add,
            (BinaryOp::Sub, false) => InstructionOpcode::Sub,
            (BinaryOp::Mul, false) => InstructionOpcode::Mul,
            (BinaryOp::And, _) => InstructionOpcode::And,
            (BinaryOp::Or, _) => InstructionOpcode::Or,
            (BinaryOp::Xor, _) => InstructionOpcode::Xor,
            (BinaryOp::Div | BinaryOp::Rem, _) => return self.divide(op, a, b),
            (BinaryOp::Min, _) => return self.select(self.compare(CompareOp::Lt, b, a)?, b, a),
            (BinaryOp::Max, _) => return self.select(self.compare(CompareOp::Lt, a, b)?, b, a),
            (BinaryOp::Scale, _) => return self.scale(a, b),
            (BinaryOp::Shl, _) => return self.shift(InstructionOpcode::Shl, a, b),
            (BinaryOp::Shr, _) if scalar.is_signed() => return self.shift(InstructionOpcode::AShr, a, b),
            (BinaryOp::Shr, _) => return self.shift(InstructionOpcode::LShr, a, b),
        };
        self.opcode(opcode, a, b)
    }

    pub fn multiply_add(&self, args: &[Value<'c>]) -> Result<Value<'c>> {
        if self.has("relaxed-simd") && Self::fills_registers(args[0].ty) {
            return self.by_register(128, args, &|_, args| self.lanewise_intrinsic("llvm.wasm.relaxed.madd", args));
        }
        self.lanewise_intrinsic("llvm.fmuladd", args)
    }

    /// An operation on integers whose second operand is a constant.
    pub fn immediate(&self, op: BinaryOp, a: Value<'c>, b: i64) -> Result<Value<'c>> {
        self.binary(op, a, self.int(a.ty, b))
    }

    fn opcode(&self, opcode: InstructionOpcode, a: Value<'c>, b: Value<'c>) -> Result<Value<'c>> {
        Ok(Value::new(self.builder.build_binop(opcode, a.llvm, b.llvm, "")?, a.ty))
    }

    fn shift(&self, opcode: InstructionOpcode, x: Value<'c>, count: Value<'c>) -> Result<Value<'c>> {
        self.opcode(opcode, x, self.immediate(BinaryOp::And, count, width(x.ty.scalar) as i64 - 1)?)
    }

    /// Divides by 1 in place of the divisors that can trap, 0 and -1. For a constant divisor the guards fold away.
    fn divide(&self, op: BinaryOp, a: Value<'c>, b: Value<'c>) -> Result<Value<'c>> {
        let signed = a.ty.scalar.is_signed();
        let shifted = self.immediate(BinaryOp::Add, b, signed.into())?;
        let shifted = self.cast(shifted, Scalar::integer(b.ty.scalar.size(), false))?;
        let can_trap = self.compare(CompareOp::Le, shifted, self.int(shifted.ty, signed.into()))?;
        let divisor = self.select(can_trap, self.int(b.ty, 1), b)?;
        let quotient = self.quotient(a, divisor)?;
        if op == BinaryOp::Rem {
            return self.binary(BinaryOp::Sub, a, self.binary(BinaryOp::Mul, quotient, divisor)?);
        }
        // For both of those divisors the quotient is the product.
        self.select(can_trap, self.binary(BinaryOp::Mul, a, b)?, quotient)
    }

    /// Vector units divide only floats. Those of twice the width give the exact quotient once truncated.
    fn quotient(&self, a: Value<'c>, b: Value<'c>) -> Result<Value<'c>> {
        let scalar = a.ty.scalar;
        let (divide, truncate) = match scalar.is_signed() {
            true => (InstructionOpcode::SDiv, InstructionOpcode::FPToSI),
            false => (InstructionOpcode::UDiv, InstructionOpcode::FPToUI),
        };
        let varies = matches!(b.llvm, BasicValueEnum::VectorValue(lanes) if !lanes.is_const());
        if !varies || scalar.size() > 4 || self.architecture() == Architecture::CortexM {
            return self.opcode(divide, a, b);
        }
        let float = if scalar.size() == 4 { Scalar::F64 } else { Scalar::F32 };
        self.convert(truncate, self.binary(BinaryOp::Div, self.cast(a, float)?, self.cast(b, float)?)?, scalar)
    }

    fn scale(&self, x: Value<'c>, exponent: Value<'c>) -> Result<Value<'c>> {
        if self.has("avx512vl") && Self::fills_registers(x.ty) {
            let precision = if x.ty.scalar == Scalar::F32 { "ps" } else { "pd" };
            return self.by_register(512, &[x, exponent], &|bits, args| {
                const CURRENT_ROUNDING: i64 = 4;
                let every_lane = self.int(Scalar::integer(args[0].ty.lanes / 8, false), -1);
                // Only the widest form has the last parameter.
                let args = [args[0], args[1], args[0], every_lane, self.int(Scalar::I32, CURRENT_ROUNDING)];
                self.instruction(&format!("llvm.x86.avx512.mask.scalef.{precision}.{bits}"), &[], &args)
            });
        }
        // Two factors, since the exponent may be beyond the range of one. The addition leaves the sum of their
        // exponent fields in the low bits, and the others are shifted out.
        let (fraction_bits, bias) = float_format(x.ty.scalar);
        let shifter = self.float(x.ty, 1.5 * 2_f64.powi(fraction_bits) + f64::from(2 * bias))?;
        let fields = self.binary(BinaryOp::Add, exponent, shifter)?;
        let fields = self.bitcast(fields, Scalar::integer(x.ty.scalar.size(), false))?;
        let first = self.immediate(BinaryOp::Shr, fields, 1)?;
        [first, self.binary(BinaryOp::Sub, fields, first)?].into_iter().try_fold(x, |product, field| {
            let factor = self.immediate(BinaryOp::Shl, field, fraction_bits.into())?;
            self.binary(BinaryOp::Mul, product, self.bitcast(factor, x.ty.scalar)?)
        })
    }

    pub fn compare(&self, op: CompareOp, a: Value<'c>, b: Value<'c>) -> Result<Value<'c>> {
        if a.ty.scalar == Scalar::Ptr {
            return self.compare(op, self.cast(a, Scalar::U64)?, self.cast(b, Scalar::U64)?);
        }
        let (float, signed, unsigned) = match op {
            CompareOp::Eq => (FloatPredicate::OEQ, IntPredicate::EQ, IntPredicate::EQ),
            CompareOp::Ne => (FloatPredicate::UNE, IntPredicate::NE, IntPredicate::NE),
            CompareOp::Lt => (FloatPredicate::OLT, IntPredicate::SLT, IntPredicate::ULT),
            CompareOp::Le => (FloatPredicate::OLE, IntPredicate::SLE, IntPredicate::ULE),
        };
        let int = if a.ty.scalar.is_signed() { signed } else { unsigned };
        let builder = &self.builder;
        let holds: BasicValueEnum = match (a.llvm, a.ty.scalar.is_float()) {
            (BasicValueEnum::VectorValue(a), true) => {
                builder.build_float_compare(float, a, b.llvm.into_vector_value(), "")?.into()
            }
            (BasicValueEnum::VectorValue(a), false) => {
                builder.build_int_compare(int, a, b.llvm.into_vector_value(), "")?.into()
            }
            (a, true) => {
                builder.build_float_compare(float, a.into_float_value(), b.llvm.into_float_value(), "")?.into()
            }
            (a, false) => builder.build_int_compare(int, a.into_int_value(), b.llvm.into_int_value(), "")?.into(),
        };
        Ok(Value::new(holds, Scalar::Bool.x(a.ty.lanes)))
    }

    pub fn select(&self, condition: Value<'c>, a: Value<'c>, b: Value<'c>) -> Result<Value<'c>> {
        let chosen = match condition.llvm {
            BasicValueEnum::VectorValue(lanes) => self.builder.build_select(lanes, a.llvm, b.llvm, "")?,
            whole => self.builder.build_select(whole.into_int_value(), a.llvm, b.llvm, "")?,
        };
        Ok(Value::new(chosen, a.ty))
    }
}
