//! Runs one core operator in the interpreter.

use itertools::Itertools;
use kiln_loops::interp::{Fault, Machine};
use kiln_loops::{Builder, Function, Linkage, Module, Scalar};
use kiln_tensor::{Dim, Tensor, TensorError, TensorType};

use super::{Assignment, Emitter, Nest};
use crate::{Kernel, Op};

/// The lanes of the vectors that the interpreter is given, enough to amortise its dispatch.
pub const STRIP: usize = 64;

/// Why an operator has no value at compile time.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum EvaluateError {
    #[error("it is not a kernel or routine of static shape")]
    NotStatic,
    #[error("an index is out of range")]
    IndexOutOfRange,
    #[error(transparent)]
    Fault(#[from] Fault),
    #[error(transparent)]
    Tensor(#[from] TensorError),
}

/// The results, of the given types, of a kernel or routine on these operands.
pub fn evaluate(op: &Op, operands: &[&Tensor], results: &[TensorType]) -> Result<Vec<Tensor>, EvaluateError> {
    let (function, buffers, dims) = match op {
        Op::Kernel(kernel) if kernel.symbols().is_empty() => {
            (unscheduled(kernel), kernel.stages().iter().map(|stage| stage.ty()).collect(), &[][..])
        }
        Op::Routine(routine) => (routine.function.clone(), results.to_vec(), &routine.dims[..]),
        _ => return Err(EvaluateError::NotStatic),
    };
    let size = |dim: &Dim| dim.as_i64().ok_or(EvaluateError::NotStatic);
    let name = function.name.clone();
    let module = Module { functions: vec![function], data: Vec::new() };
    let mut machine = Machine::new(&module)?;

    let mut arguments = operands.iter().map(|operand| machine.share(operand.bytes().clone())).collect_vec();
    for buffer in &buffers {
        arguments.push(machine.allocate_zeroed(size(&buffer.bytes())? as usize)?);
    }
    let pointers = arguments[arguments.len() - results.len()..].to_vec();
    for dim in dims {
        arguments.push(size(dim)? as u64);
    }
    if let Op::Routine(routine) = op {
        arguments.extend([machine.allocate_zeroed(size(&routine.scratch)? as usize)?, 0, 1]);
    }
    if machine.call(&name, &arguments)? != 0 {
        return Err(EvaluateError::IndexOutOfRange);
    }

    let read = |(ty, pointer): (&TensorType, u64)| {
        let bytes = machine.read(pointer, size(&ty.bytes())? as usize)?.to_vec();
        Ok(Tensor::from_bytes(ty.dtype, ty.shape.to_static().ok_or(EvaluateError::NotStatic)?, bytes)?)
    };
    results.iter().zip(pointers).map(read).collect()
}

/// A function of a pointer for each slot that computes one whole stage after another.
fn unscheduled(kernel: &Kernel) -> Function {
    Builder::function("kernel", Linkage::Kernel, |b| {
        let mut emitter = Emitter::new(b);
        for slot in 0..kernel.operands() + kernel.stages().len() {
            emitter.bind_array(slot, b.param(Scalar::Ptr));
        }
        for (slot, stage) in (kernel.operands()..).zip(kernel.stages()) {
            let assignment = Assignment::of(stage, slot).simplified();
            emitter.emit(&assignment, &Nest::plain(&assignment, STRIP), &[]);
        }
        Some(emitter.faulted())
    })
}
