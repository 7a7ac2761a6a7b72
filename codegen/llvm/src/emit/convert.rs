//! Conversions between types.

use inkwell::values::InstructionOpcode;
use kiln_loops::{BinaryOp, CompareOp, Scalar};

use super::Emitter;
use super::arithmetic::float_format;
use super::values::{Value, width};
use crate::Result;

impl<'c> Emitter<'c, '_> {
    pub fn cast(&self, x: Value<'c>, to: Scalar) -> Result<Value<'c>> {
        let from = x.ty.scalar;
        let opcode = match (from, to) {
            _ if from == to => return Ok(x),
            (_, Scalar::Bool) => return self.compare(CompareOp::Ne, x, self.zero(x.ty)),
            (Scalar::Ptr, Scalar::U64) => InstructionOpcode::PtrToInt,
            (Scalar::U64, Scalar::Ptr) => InstructionOpcode::IntToPtr,
            (Scalar::Ptr, _) | (_, Scalar::Ptr) => return self.cast(self.cast(x, Scalar::U64)?, to),
            (Scalar::F32, Scalar::F64) => InstructionOpcode::FPExt,
            (Scalar::F64, Scalar::F32) => InstructionOpcode::FPTrunc,
            (Scalar::F32 | Scalar::F64, _) => return self.saturate(x, to),
            (_, Scalar::F32 | Scalar::F64) if from.is_signed() => InstructionOpcode::SIToFP,
            (_, Scalar::F32 | Scalar::F64) => InstructionOpcode::UIToFP,
            _ if width(to) == width(from) => InstructionOpcode::BitCast,
            _ if width(to) < width(from) => InstructionOpcode::Trunc,
            _ if from.is_signed() => InstructionOpcode::SExt,
            _ => InstructionOpcode::ZExt,
        };
        self.convert(opcode, x, to)
    }

    pub fn bitcast(&self, x: Value<'c>, to: Scalar) -> Result<Value<'c>> {
        match (x.ty.scalar, to) {
            (Scalar::Ptr, _) => self.bitcast(self.cast(x, Scalar::U64)?, to),
            (_, Scalar::Ptr) => self.cast(self.bitcast(x, Scalar::U64)?, to),
            _ => {
                let ty = to.x(x.ty.size() / to.size());
                Ok(Value::new(self.builder.build_bit_cast(x.llvm, self.llvm_type(ty), "")?, ty))
            }
        }
    }

    pub fn convert(&self, opcode: InstructionOpcode, x: Value<'c>, to: Scalar) -> Result<Value<'c>> {
        let ty = to.x(x.ty.lanes);
        Ok(Value::new(self.builder.build_cast(opcode, x.llvm, self.llvm_type(ty), "")?, ty))
    }

    /// A float as the integer that it truncates or saturates to.
    fn saturate(&self, x: Value<'c>, to: Scalar) -> Result<Value<'c>> {
        let ty = to.x(x.ty.lanes);
        if !self.is_x86() {
            let name = if to.is_signed() { "llvm.fptosi.sat" } else { "llvm.fptoui.sat" };
            return Ok(Value::returned(
                self.call_intrinsic(name, &[self.llvm_type(ty), x.llvm.get_type()], &[x.llvm])?,
                ty,
            ));
        }
        // On x86 those intrinsics convert one lane at a time.
        let value_bits = width(to) as i32 - i32::from(to.is_signed());
        let lost_bits = (value_bits - float_format(x.ty.scalar).0 - 1).max(0);
        let least = self.float(x.ty, if to.is_signed() { -(2_f64.powi(value_bits)) } else { 0.0 })?;
        let greatest = self.float(x.ty, 2_f64.powi(value_bits) - 2_f64.powi(lost_bits))?;
        // With the bounds first, NaN becomes the least.
        let bounded = self.binary(BinaryOp::Min, greatest, self.binary(BinaryOp::Max, least, x)?)?;
        let opcode = if to.is_signed() { InstructionOpcode::FPToSI } else { InstructionOpcode::FPToUI };
        let mut result = self.convert(opcode, bounded, to)?;
        if lost_bits > 0 {
            let all_ones = self.int(ty, (u64::MAX >> (64 - value_bits)) as i64);
            result = self.select(self.compare(CompareOp::Lt, greatest, x)?, all_ones, result)?;
        }
        if to.is_signed() { self.select(self.compare(CompareOp::Eq, x, x)?, result, self.zero(ty)) } else { Ok(result) }
    }
}
