//! Asks the running CPU for the features that kernels were compiled to use.

use inkwell::types::{BasicType, BasicTypeEnum};
use inkwell::values::{BasicValueEnum, StructValue};
use itertools::Itertools;
use kiln_loops::{BinaryOp, Callee, CompareOp, Scalar};
use rustc_hash::FxHashMap;

use super::Emitter;
use super::values::Value;
use crate::Result;
use crate::features::{BASIC, GETAUXVAL, Word};

/// The flag in [`BASIC`] that allows `xgetbv`.
const OSXSAVE: i64 = 1 << 27;
/// The leaves of `cpuid` come in ranges, and the first of each tells the last.
const LEAF_RANGE: u32 = 0x8000_0000;

/// The registers that each leaf and subleaf gave. A hypervisor makes `cpuid` slow, so none is asked for twice.
type Answers<'c> = FxHashMap<(u32, u32), StructValue<'c>>;

impl<'c> Emitter<'c, '_> {
    pub fn cpu_supported(&self) -> Result<Value<'c>> {
        let mut answers = Answers::default();
        let mut supported = self.int(Scalar::Bool, 1);
        for (word, features) in &self.target().needs().chunk_by(|feature| feature.word) {
            let bits = self.int(Scalar::U32, features.fold(0, |bits, feature| bits | feature.bits).into());
            let found = self.binary(BinaryOp::And, self.word(word, &mut answers)?, bits)?;
            supported = self.binary(BinaryOp::And, supported, self.compare(CompareOp::Eq, found, bits)?)?;
        }
        Ok(supported)
    }

    /// A word of flags as a `U32`; zero if this CPU has no such word.
    fn word(&self, word: Word, answers: &mut Answers<'c>) -> Result<Value<'c>> {
        match word {
            Word::Cpuid { leaf, subleaf, register } => {
                let last = self.cpuid(leaf & LEAF_RANGE, 0, 0, answers)?;
                let exists = self.compare(CompareOp::Le, self.int(Scalar::U32, leaf.into()), last)?;
                self.select(exists, self.cpuid(leaf, subleaf, register, answers)?, self.zero(last.ty))
            }
            Word::SavedState => {
                let allowed = self.immediate(BinaryOp::And, self.word(BASIC, answers)?, OSXSAVE)?;
                let code = "testl %eax, %eax; jz 1f; xgetbv; 1:";
                let args = [allowed, self.zero(allowed.ty)];
                let state = self.assembly(code, "={ax},0,{cx},~{dx},~{flags}", &args, self.llvm_type(Scalar::U32))?;
                Ok(Value::new(state, Scalar::U32))
            }
            Word::Auxiliary(entry) => {
                let entry = self.int(Scalar::U64, entry.into());
                let flags = self.call(&Callee::Named(GETAUXVAL.into()), &[entry], Some(entry.ty))?;
                self.cast(flags.expect("the call was given a result"), Scalar::U32)
            }
        }
    }

    fn cpuid(&self, leaf: u32, subleaf: u32, register: u32, answers: &mut Answers<'c>) -> Result<Value<'c>> {
        let registers = match answers.get(&(leaf, subleaf)) {
            Some(&registers) => registers,
            None => {
                let args = [leaf, subleaf].map(|number| self.int(Scalar::U32, number.into()));
                let four = self.context.struct_type(&[self.llvm_type(Scalar::U32); 4], false).into();
                // RBX may hold the frame's base, so it is swapped out and not named as an output.
                let code = "movq %rbx, %rsi; cpuid; xchgq %rbx, %rsi";
                self.assembly(code, "={ax},=&{si},={cx},={dx},0,2", &args, four)?.into_struct_value()
            }
        };
        answers.insert((leaf, subleaf), registers);
        Ok(Value::new(self.builder.build_extract_value(registers, register, "")?, Scalar::U32))
    }

    fn assembly(
        &self,
        code: &str,
        constraints: &str,
        args: &[Value<'c>; 2],
        result: BasicTypeEnum<'c>,
    ) -> Result<BasicValueEnum<'c>> {
        let ty = result.fn_type(&args.map(|arg| arg.llvm.get_type().into()), false);
        let code = self.context.create_inline_asm(ty, code.into(), constraints.into(), true, false, None, false);
        let call = self.builder.build_indirect_call(ty, code, &args.map(|arg| arg.llvm.into()), "")?;
        Ok(call.try_as_basic_value().unwrap_basic())
    }
}
