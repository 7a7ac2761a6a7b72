//! Addresses and accesses. In memory a `Bool` is a byte, and nothing but an atomic is aligned.

use inkwell::llvm_sys::core::LLVMBuildGEP2;
use inkwell::module::Linkage;
use inkwell::types::AsTypeRef;
use inkwell::values::{AsValueRef, BasicValue, BasicValueEnum, InstructionValue};
use inkwell::{AtomicOrdering, AtomicRMWBinOp};
use kiln_loops::{AtomicOp, Scalar, Type};

use super::Emitter;
use super::values::Value;
use crate::Result;

const CACHE_LINE: u32 = 64;

fn stored(ty: Type) -> Type {
    if ty.scalar == Scalar::Bool { Scalar::U8.x(ty.lanes) } else { ty }
}

impl<'c> Emitter<'c, '_> {
    /// The address of the element at an index, or a vector of addresses for a vector of indices.
    pub fn elements(&self, base: Value<'c>, scalar: Scalar, indices: Value<'c>) -> BasicValueEnum<'c> {
        let (builder, element) = (self.builder.as_mut_ptr(), self.llvm_type(stored(scalar.into())).as_type_ref());
        let (base, mut indices) = (base.llvm.as_value_ref(), indices.llvm.as_value_ref());
        // SAFETY: the builder is positioned, all references belong to its context, and one index suits any sized
        // element. The C interface is used because inkwell takes no vector of indices.
        unsafe { BasicValueEnum::new(LLVMBuildGEP2(builder, element, base, &raw mut indices, 1, c"".as_ptr())) }
    }

    /// Space in the function's frame, wherever the instruction stands.
    pub fn alloca(&self, bytes: usize) -> Result<Value<'c>> {
        let entry = self.function.get_first_basic_block().expect("the function is being defined");
        let builder = self.context.create_builder();
        match entry.get_first_instruction() {
            Some(first) => builder.position_before(&first),
            None => builder.position_at_end(entry),
        }
        let size = self.int(Scalar::I64, bytes as i64).llvm.into_int_value();
        let space = builder.build_array_alloca(self.context.i8_type(), size, "")?;
        instruction_of(space).set_alignment(CACHE_LINE)?;
        Ok(Value::new(space, Scalar::Ptr))
    }

    pub fn load(&self, pointer: Value<'c>, ty: Type, mask: Option<Value<'c>>) -> Result<Value<'c>> {
        let loaded = match mask {
            Some(mask) if mask.ty.lanes > 1 => self.masked_read("llvm.masked.load", pointer.llvm, mask, stored(ty))?,
            Some(mask) => self.plain_load(self.or_zeros(mask, pointer, ty.size())?, stored(ty))?,
            None => self.plain_load(pointer, stored(ty))?,
        };
        self.cast(loaded, ty.scalar)
    }

    pub fn store(&self, pointer: Value<'c>, value: Value<'c>, mask: Option<Value<'c>>) -> Result<()> {
        match mask {
            Some(mask) if mask.ty.lanes > 1 => self.masked_write("llvm.masked.store", pointer.llvm, value, mask),
            Some(mask) => self.when(mask, || self.store(pointer, value, None)),
            None => {
                let value = self.cast(value, stored(value.ty).scalar)?;
                Ok(self.builder.build_store(pointer.llvm.into_pointer_value(), value.llvm)?.set_alignment(1)?)
            }
        }
    }

    pub fn gather(&self, base: Value<'c>, indices: Value<'c>, ty: Type, mask: Option<Value<'c>>) -> Result<Value<'c>> {
        let pointers = self.elements(base, ty.scalar, indices);
        if ty.lanes == 1 {
            return self.load(Value::new(pointers, Scalar::Ptr), ty, mask);
        }
        let mask = self.lane_mask(mask, ty.lanes)?;
        self.cast(self.masked_read("llvm.masked.gather", pointers, mask, stored(ty))?, ty.scalar)
    }

    pub fn scatter(
        &self,
        base: Value<'c>,
        indices: Value<'c>,
        value: Value<'c>,
        mask: Option<Value<'c>>,
    ) -> Result<()> {
        let pointers = self.elements(base, value.ty.scalar, indices);
        if value.ty.lanes == 1 {
            return self.store(Value::new(pointers, Scalar::Ptr), value, mask);
        }
        self.masked_write("llvm.masked.scatter", pointers, value, self.lane_mask(mask, value.ty.lanes)?)
    }

    pub fn prefetch(&self, pointer: Value<'c>, level: u8) -> Result<()> {
        let [read, locality, data] = [0, 4 - i64::from(level), 1].map(|value| self.int(Scalar::I32, value).llvm);
        self.call_intrinsic("llvm.prefetch", &[pointer.llvm.get_type()], &[pointer.llvm, read, locality, data])
            .map(drop)
    }

    pub fn atomic(&self, op: AtomicOp, args: &[Value<'c>]) -> Result<Option<Value<'c>>> {
        const ORDER: AtomicOrdering = AtomicOrdering::SequentiallyConsistent;
        let pointer = args[0].llvm.into_pointer_value();
        Ok(match op {
            AtomicOp::Load => {
                let value = self.builder.build_load(self.context.i64_type(), pointer, "")?;
                instruction_of(value).set_atomic_ordering(ORDER)?;
                Some(Value::new(value, Scalar::I64))
            }
            AtomicOp::Store => {
                self.builder.build_store(pointer, args[1].llvm)?.set_atomic_ordering(ORDER)?;
                None
            }
            AtomicOp::Add => {
                let old =
                    self.builder.build_atomicrmw(AtomicRMWBinOp::Add, pointer, args[1].llvm.into_int_value(), ORDER)?;
                Some(Value::new(old, Scalar::I64))
            }
            AtomicOp::CompareExchange => {
                let outcome = self.builder.build_cmpxchg(pointer, args[1].llvm, args[2].llvm, ORDER, ORDER)?;
                Some(Value::new(self.builder.build_extract_value(outcome, 1, "")?, Scalar::Bool))
            }
        })
    }

    fn plain_load(&self, pointer: Value<'c>, ty: Type) -> Result<Value<'c>> {
        let value = self.builder.build_load(self.llvm_type(ty), pointer.llvm.into_pointer_value(), "")?;
        instruction_of(value).set_alignment(1)?;
        Ok(Value::new(value, ty))
    }

    /// `pointer` if the condition holds, and otherwise the address of `size` zeros: a masked load with no branch.
    fn or_zeros(&self, condition: Value<'c>, pointer: Value<'c>, size: usize) -> Result<Value<'c>> {
        let size = (size as u32).next_multiple_of(CACHE_LINE);
        let name = format!("zeros.{size}");
        let zeros = self.module.get_global(&name).unwrap_or_else(|| {
            let ty = self.context.i8_type().array_type(size);
            let zeros = self.module.add_global(ty, None, &name);
            zeros.set_initializer(&ty.const_zero());
            zeros.set_constant(true);
            zeros.set_linkage(Linkage::Private);
            zeros.set_alignment(CACHE_LINE);
            zeros
        });
        let chosen = self.select(condition, pointer, Value::new(zeros.as_pointer_value(), Scalar::Ptr))?;
        if let Some(select) = chosen.llvm.as_instruction_value().filter(|_| chosen.llvm != pointer.llvm) {
            // Keeps LLVM from turning it back into a branch.
            select.set_metadata(self.context.metadata_node(&[]), self.context.get_kind_id("unpredictable"))?;
        }
        Ok(chosen)
    }

    fn lane_mask(&self, mask: Option<Value<'c>>, lanes: usize) -> Result<Value<'c>> {
        self.splat(mask.unwrap_or_else(|| self.int(Scalar::Bool, 1)), lanes)
    }

    fn masked_read(&self, name: &str, from: BasicValueEnum<'c>, mask: Value<'c>, ty: Type) -> Result<Value<'c>> {
        let zero = self.zero(ty).llvm;
        let args = [vec![from], self.mask_arguments(mask), vec![zero]].concat();
        Ok(Value::returned(self.call_intrinsic(name, &[zero.get_type(), from.get_type()], &args)?, ty))
    }

    fn masked_write(&self, name: &str, to: BasicValueEnum<'c>, value: Value<'c>, mask: Value<'c>) -> Result<()> {
        let value = self.cast(value, stored(value.ty).scalar)?.llvm;
        let args = [vec![value, to], self.mask_arguments(mask)].concat();
        self.call_intrinsic(name, &[value.get_type(), to.get_type()], &args).map(drop)
    }

    /// Before LLVM 22, the alignment of a masked access is an argument in front of the mask.
    fn mask_arguments(&self, mask: Value<'c>) -> Vec<BasicValueEnum<'c>> {
        let alignment = cfg!(feature = "llvm19").then(|| self.int(Scalar::I32, 1).llvm);
        alignment.into_iter().chain([mask.llvm]).collect()
    }
}

fn instruction_of<'c>(access: impl BasicValue<'c>) -> InstructionValue<'c> {
    access.as_instruction_value().expect("LLVM's builder never folds a load or an alloca")
}
