//! Calls on the caller's own memory, for bindings to other languages.

use crate::abi::RawTensor;
use crate::{Context, Entry, RuntimeError};

impl Context {
    /// C's `NAME_output_shapes`: fills in the type and shape of each output.
    ///
    /// # Safety
    /// The context must come from a [`Library`](crate::Library), and the slices must be as long as its header says.
    pub unsafe fn output_shapes(
        &mut self,
        inputs: &[RawTensor],
        outputs: &mut [RawTensor],
    ) -> Result<(), RuntimeError> {
        self.enter(Entry::OutputShapes, &[inputs.as_ptr() as u64, outputs.as_mut_ptr() as u64])
    }

    /// C's `NAME_run_tensors`: runs the model with no copy of its inputs or outputs.
    ///
    /// # Safety
    /// As for [`Context::output_shapes`]. Data that is not null must also be valid for its tensor's type and shape,
    /// and that of an output must be writable.
    pub unsafe fn run_tensors(&mut self, inputs: &[RawTensor], outputs: &mut [RawTensor]) -> Result<(), RuntimeError> {
        self.enter(Entry::Run, &[inputs.as_ptr() as u64, outputs.as_mut_ptr() as u64])
    }
}
