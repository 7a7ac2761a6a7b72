//! Rewrites optimised code that LLVM's code generator would get wrong.

use std::iter::successors;

use inkwell::module::Module;
use inkwell::values::{AnyValueEnum, BasicValue, BasicValueEnum, FunctionValue, InstructionValue};
use itertools::Itertools;

use crate::Result;

/// Turns each masked store whose constant mask has one lane into an ordinary store.
///
/// For AVX-512, LLVM 22 does so itself, but only after folding a truncation into the store, and then writes the whole
/// of the wide element.
pub fn store_single_lanes(module: &Module) -> Result<()> {
    let is_masked_store = |function: &FunctionValue| function.get_name().to_bytes().starts_with(b"llvm.masked.store.");
    for intrinsic in module.get_functions().filter(is_masked_store) {
        let uses = successors(intrinsic.as_global_value().get_first_use(), |used| used.get_next_use());
        for user in uses.map(|used| used.get_user()).collect_vec() {
            if let AnyValueEnum::InstructionValue(call) = user {
                store_single_lane(module, call)?;
            }
        }
    }
    Ok(())
}

fn store_single_lane(module: &Module, call: InstructionValue) -> Result<()> {
    use BasicValueEnum::{PointerValue, VectorValue};
    let operands = call.get_operands().flatten().filter_map(|operand| operand.value()).collect_vec();
    let [VectorValue(vector), PointerValue(pointer), .., VectorValue(mask), _callee] = operands[..] else {
        return Ok(());
    };
    if !mask.is_const() {
        return Ok(());
    }
    let context = module.get_context();
    let builder = context.create_builder();
    builder.position_before(&call);
    // The builder folds what it extracts from a constant.
    let is_on =
        |&lane: &_| builder.build_extract_element(mask, lane, "").is_ok_and(|bit| !bit.into_int_value().is_null());
    let lanes = (0..mask.get_type().get_size()).map(|lane| context.i64_type().const_int(lane.into(), false));
    let Ok(lane) = lanes.filter(is_on).exactly_one() else { return Ok(()) };

    let element = builder.build_extract_element(vector, lane, "")?;
    // SAFETY: one index suits any sized element.
    let address = unsafe { builder.build_gep(element.get_type(), pointer, &[lane], "") }?;
    builder.build_store(address, element)?.set_alignment(1)?;
    call.erase_from_basic_block();
    Ok(())
}
