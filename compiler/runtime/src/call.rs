//! Calls whose arguments are laid out once.

use kiln_tensor::{DType, Datum, Tensor};

use crate::abi::RawTensor;
use crate::flatten::{assemble, flatten};
use crate::state::as_length;
use crate::{Context, Entry, Port, RuntimeError, Status};

/// A call with its inputs and outputs in place, so that repeating it neither allocates nor copies.
pub struct Call<'c> {
    context: &'c mut Context,
    allocations: Vec<u64>,
    inputs: u64,
    outputs: u64,
    has_outputs: bool,
}

impl<'c> Call<'c> {
    pub(crate) fn new(context: &'c mut Context, values: &[Datum]) -> Result<Call<'c>, RuntimeError> {
        let descriptor = context.descriptor().clone();
        if values.len() > descriptor.inputs.len() {
            return Err(RuntimeError::InputCount { expected: descriptor.inputs.len(), found: values.len() });
        }
        let mut call = Call { context, allocations: Vec::new(), inputs: 0, outputs: 0, has_outputs: false };
        let mut inputs = Vec::new();
        for (position, port) in descriptor.inputs.iter().enumerate() {
            for tensor in flatten(port, values.get(position))? {
                inputs.push(tensor.map(|tensor| call.place_tensor(&tensor)).transpose()?.unwrap_or_default());
            }
        }
        call.inputs = call.place(bytemuck::cast_slice(&inputs))?;
        call.outputs = call.allocate(call.output_count() * size_of::<RawTensor>())?;
        if descriptor.state.is_empty() {
            call.place_outputs()?;
        }
        Ok(call)
    }

    /// Runs the model.
    pub fn run(&mut self) -> Result<(), RuntimeError> {
        // The state may change the shapes of the outputs, so each run is left to find room for them.
        if !self.context.descriptor().state.is_empty() {
            for output in (self.outputs..).step_by(size_of::<RawTensor>()).take(self.output_count()) {
                self.context.machine.write(output, bytemuck::bytes_of(&RawTensor::default()))?;
            }
        }
        let result = self.context.enter(Entry::Run, &[self.inputs, self.outputs]);
        self.has_outputs = result.is_ok();
        result
    }

    /// Allocates and touches the memory that a run will need once the state, if there is any, has grown to `length`.
    pub fn reserve(&mut self, length: usize) -> Result<(), RuntimeError> {
        self.has_outputs = false;
        match self.context.descriptor().exports(Entry::ReserveState) {
            true => self.context.enter(Entry::ReserveState, &[self.inputs, as_length(length)]),
            false => self.context.enter(Entry::Reserve, &[self.inputs]),
        }
    }

    /// Copies of the outputs, after a run if the last one failed or there has been none.
    pub fn outputs(&mut self) -> Result<Vec<Datum>, RuntimeError> {
        if !self.has_outputs {
            self.run()?;
        }
        let mut tensors = self.raw_outputs()?.into_iter().map(|raw| {
            let (dtype, shape, bytes) = layout(&raw).ok_or_else(|| RuntimeError::Fault(format!("it gave {raw:?}")))?;
            Ok(Tensor::from_bytes(dtype, shape, self.context.read::<u8>(raw.data, bytes)?)?)
        });
        let output = |port: &Port| {
            let parts: Result<Vec<Tensor>, RuntimeError> = tensors.by_ref().take(port.tensor_count()).collect();
            assemble(port, &parts?)
        };
        self.context.descriptor().outputs.iter().map(output).collect()
    }

    fn place_outputs(&mut self) -> Result<(), RuntimeError> {
        self.context.enter(Entry::OutputShapes, &[self.inputs, self.outputs])?;
        let mut outputs = self.raw_outputs()?;
        for output in &mut outputs {
            if let Some((_, _, bytes)) = layout(output) {
                output.data = self.allocate(bytes)?;
            }
        }
        self.context.machine.write(self.outputs, bytemuck::cast_slice(&outputs))
    }

    fn output_count(&self) -> usize {
        self.context.descriptor().outputs.iter().map(Port::tensor_count).sum()
    }

    fn raw_outputs(&self) -> Result<Vec<RawTensor>, RuntimeError> {
        self.context.read(self.outputs, self.output_count())
    }

    fn place_tensor(&mut self, tensor: &Tensor) -> Result<RawTensor, RuntimeError> {
        let (dtype, rank) = (tensor.dtype().code(), tensor.shape().len() as i32);
        let shape = std::array::from_fn(|axis| tensor.shape().get(axis).map_or(0, |&size| size as i64));
        Ok(RawTensor { data: self.place(tensor.bytes())?, dtype, rank, shape })
    }

    fn place(&mut self, bytes: &[u8]) -> Result<u64, RuntimeError> {
        let address = self.allocate(bytes.len())?;
        self.context.machine.write(address, bytes)?;
        Ok(address)
    }

    fn allocate(&mut self, size: usize) -> Result<u64, RuntimeError> {
        let message = || format!("cannot allocate {size} bytes for an input or output");
        let address = self.context.machine.allocate(size);
        let address = address.map_err(|_| RuntimeError::Failed { status: Status::Memory, message: message() })?;
        self.allocations.push(address);
        Ok(address)
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.allocations.iter().for_each(|&address| self.context.machine.release(address));
    }
}

/// The element type, shape and size in bytes, if all are known.
fn layout(raw: &RawTensor) -> Option<(DType, Vec<usize>, usize)> {
    let dtype = DType::from_code(raw.dtype.into())?;
    let sizes = raw.shape.get(..raw.rank as usize)?;
    let shape: Vec<usize> = sizes.iter().map(|&size| size.try_into().ok()).collect::<Option<_>>()?;
    let bytes = shape.iter().fold(dtype.size(), |bytes, &size| bytes.saturating_mul(size));
    Some((dtype, shape, bytes))
}
