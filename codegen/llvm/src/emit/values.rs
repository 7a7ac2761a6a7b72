//! Typed values, constants and calls of intrinsics.

use inkwell::AddressSpace;
use inkwell::context::Context;
use inkwell::intrinsics::Intrinsic;
use inkwell::types::{BasicType, BasicTypeEnum, VectorType};
use inkwell::values::{BasicValueEnum, CallSiteValue, FunctionValue};
use itertools::Itertools;
use kiln_loops::{Scalar, Type};

use super::Emitter;
use crate::{Error, Result};

/// An LLVM value with its type in the loop IR, which also knows signedness.
#[derive(Clone, Copy)]
pub struct Value<'c> {
    pub llvm: BasicValueEnum<'c>,
    pub ty: Type,
}

impl<'c> Value<'c> {
    pub fn new(llvm: impl Into<BasicValueEnum<'c>>, ty: impl Into<Type>) -> Value<'c> {
        Value { llvm: llvm.into(), ty: ty.into() }
    }

    /// The result of a call that has one.
    pub fn returned(call: CallSiteValue<'c>, ty: impl Into<Type>) -> Value<'c> {
        Value::new(call.try_as_basic_value().unwrap_basic(), ty)
    }
}

/// The bits of one lane in a register.
pub fn width(scalar: Scalar) -> u64 {
    if scalar == Scalar::Bool { 1 } else { 8 * scalar.size() as u64 }
}

pub fn llvm_type(context: &Context, ty: Type) -> BasicTypeEnum<'_> {
    let lane = match ty.scalar {
        Scalar::Bool => context.bool_type().into(),
        Scalar::I8 | Scalar::U8 => context.i8_type().into(),
        Scalar::I16 | Scalar::U16 => context.i16_type().into(),
        Scalar::I32 | Scalar::U32 => context.i32_type().into(),
        Scalar::I64 | Scalar::U64 => context.i64_type().into(),
        Scalar::F32 => context.f32_type().into(),
        Scalar::F64 => context.f64_type().into(),
        Scalar::Ptr => context.ptr_type(AddressSpace::default()).into(),
    };
    if ty.lanes == 1 { lane } else { vector_type(lane, ty.lanes) }
}

pub fn vector_type(lane: BasicTypeEnum, lanes: usize) -> BasicTypeEnum {
    match lane {
        BasicTypeEnum::FloatType(float) => float.vec_type(lanes as u32),
        BasicTypeEnum::PointerType(pointer) => pointer.vec_type(lanes as u32),
        _ => lane.into_int_type().vec_type(lanes as u32),
    }
    .as_basic_type_enum()
}

impl<'c> Emitter<'c, '_> {
    pub fn llvm_type(&self, ty: impl Into<Type>) -> BasicTypeEnum<'c> {
        llvm_type(self.context, ty.into())
    }

    pub fn zero(&self, ty: Type) -> Value<'c> {
        Value::new(self.llvm_type(ty).const_zero(), ty)
    }

    /// The low bits of `value` in every lane of an integer type.
    pub fn int(&self, ty: impl Into<Type>, value: i64) -> Value<'c> {
        let ty = ty.into();
        let bits = value as u64 & (u64::MAX >> (64 - width(ty.scalar)));
        let lane = self.llvm_type(ty.scalar).into_int_type().const_int(bits, false);
        if ty.lanes == 1 {
            Value::new(lane, ty)
        } else {
            Value::new(VectorType::const_vector(&vec![lane; ty.lanes]), ty)
        }
    }

    /// `value` in every lane of a float type.
    pub fn float(&self, ty: Type, value: f64) -> Result<Value<'c>> {
        self.splat(Value::new(self.llvm_type(ty.scalar).into_float_type().const_float(value), ty.scalar), ty.lanes)
    }

    pub fn constant(&self, ty: Type, bits: u64) -> Result<Value<'c>> {
        match ty.scalar {
            Scalar::Bool => Ok(self.int(ty, bits as i64)),
            scalar => self.bitcast(self.int(Scalar::integer(scalar.size(), false).x(ty.lanes), bits as i64), scalar),
        }
    }

    /// The intrinsic with this name, for these types if it is overloaded.
    pub fn intrinsic(&self, name: &str, overloads: &[BasicTypeEnum<'c>]) -> Result<FunctionValue<'c>> {
        let declaration = Intrinsic::find(name).and_then(|intrinsic| intrinsic.get_declaration(self.module, overloads));
        declaration.ok_or_else(|| Error::Internal(format!("LLVM has no intrinsic {name}")))
    }

    pub fn call_intrinsic(
        &self,
        name: &str,
        overloads: &[BasicTypeEnum<'c>],
        args: &[BasicValueEnum<'c>],
    ) -> Result<CallSiteValue<'c>> {
        let args = args.iter().map(|&arg| arg.into()).collect_vec();
        Ok(self.builder.build_call(self.intrinsic(name, overloads)?, &args, "")?)
    }

    /// Calls an intrinsic that is overloaded on the type of its first argument, and gives that type.
    pub fn lanewise_intrinsic(&self, name: &str, args: &[Value<'c>]) -> Result<Value<'c>> {
        let operands = args.iter().map(|arg| arg.llvm).collect_vec();
        Ok(Value::returned(self.call_intrinsic(name, &[operands[0].get_type()], &operands)?, args[0].ty))
    }

    /// Calls the intrinsic of one machine instruction, whose result has the type of its first argument.
    pub fn instruction(&self, name: &str, overloads: &[BasicTypeEnum<'c>], args: &[Value<'c>]) -> Result<Value<'c>> {
        let function = self.intrinsic(name, overloads)?;
        let typed = args.iter().zip(function.get_param_iter());
        let operands: Vec<_> = typed
            .map(|(arg, param)| self.builder.build_bit_cast(arg.llvm, param.get_type(), "").map(Into::into))
            .try_collect()?;
        Ok(Value::returned(self.builder.build_call(function, &operands, "")?, args[0].ty))
    }
}
