//! Contexts, on whatever runs the program.

use std::sync::Arc;

use bytemuck::Pod;
use kiln_tensor::Datum;

use crate::abi::MAX_THREADS;
use crate::{Call, Descriptor, Entry, KernelProfile, RuntimeError, Status};

/// What runs a compiled program: the processor itself, or the interpreter. Addresses are the machine's own.
pub trait Machine: Send {
    /// Calls an entry point. One without a result gives anything.
    fn call(&mut self, entry: Entry, args: &[u64]) -> Result<u64, RuntimeError>;
    /// The address of `size` zeros, aligned to 64. It is not null, even for none.
    fn allocate(&mut self, size: usize) -> Result<u64, RuntimeError>;
    /// Gives back what [`Machine::allocate`] gave.
    fn release(&mut self, address: u64);
    /// The bytes at an address; there is at least one.
    fn read(&self, address: u64, size: usize) -> Result<&[u8], RuntimeError>;
    /// The text from an address to the next zero byte.
    fn read_text(&self, address: u64) -> Result<String, RuntimeError>;
    /// Overwrites the bytes at an address.
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), RuntimeError>;
}

/// The memory and threads for one run of a model at a time.
pub struct Context {
    pub(crate) machine: Box<dyn Machine>,
    descriptor: Arc<Descriptor>,
    pub(crate) handle: u64,
    profile: Option<u64>,
}

impl Context {
    /// A context of the program that `machine` runs. 0 threads means one for each core.
    pub fn new(
        machine: Box<dyn Machine>,
        descriptor: Arc<Descriptor>,
        threads: usize,
    ) -> Result<Context, RuntimeError> {
        let mut context = Context { machine, descriptor, handle: 0, profile: None };
        let handle = context.machine.allocate(size_of::<u64>())?;
        let status = context.machine.call(Entry::Create, &[handle, threads.min(MAX_THREADS) as u64])?;
        context.handle = context.read(handle, 1)?[0];
        context.machine.release(handle);
        match decode(status)? {
            Status::Ok => Ok(context),
            status => Err(status.into()),
        }
    }

    /// What the program takes, gives and does.
    pub fn descriptor(&self) -> &Arc<Descriptor> {
        &self.descriptor
    }

    /// Runs the model on inputs by position. An empty optional, or an input missing at the end, takes its default.
    pub fn run(&mut self, inputs: &[Datum]) -> Result<Vec<Datum>, RuntimeError> {
        let mut call = self.prepare(inputs)?;
        call.run()?;
        call.outputs()
    }

    /// Copies the inputs and makes room for the outputs, for a call that can be repeated.
    pub fn prepare(&mut self, inputs: &[Datum]) -> Result<Call<'_>, RuntimeError> {
        Call::new(self, inputs)
    }

    /// Measures every launch from now on, starting from zero.
    pub fn start_profile(&mut self) -> Result<(), RuntimeError> {
        let buffer = self.machine.allocate(self.descriptor.kernels.len() * size_of::<KernelProfile>())?;
        self.install_profile(Some(buffer))
    }

    /// Stops measuring. Gives the totals of each of [`Descriptor::kernels`], or none if nothing was being measured.
    pub fn finish_profile(&mut self) -> Result<Vec<KernelProfile>, RuntimeError> {
        let totals = self.profile.map(|buffer| self.read(buffer, self.descriptor.kernels.len())).transpose()?;
        self.install_profile(None)?;
        Ok(totals.unwrap_or_default())
    }

    fn install_profile(&mut self, buffer: Option<u64>) -> Result<(), RuntimeError> {
        self.machine.call(Entry::Profile, &[self.handle, buffer.unwrap_or(0)])?;
        if let Some(old) = std::mem::replace(&mut self.profile, buffer) {
            self.machine.release(old);
        }
        Ok(())
    }

    /// Calls an entry point that takes the context and then these arguments, and gives a status.
    pub(crate) fn enter(&mut self, entry: Entry, args: &[u64]) -> Result<(), RuntimeError> {
        let mut all = [self.handle; 3];
        all[1..=args.len()].copy_from_slice(args);
        match decode(self.machine.call(entry, &all[..=args.len()])?)? {
            Status::Ok => Ok(()),
            status => {
                let message = self.machine.call(Entry::Error, &[self.handle])?;
                Err(RuntimeError::Failed { status, message: self.machine.read_text(message)? })
            }
        }
    }

    pub(crate) fn read<T: Pod>(&self, address: u64, count: usize) -> Result<Vec<T>, RuntimeError> {
        let bytes = if count == 0 { &[] } else { self.machine.read(address, count * size_of::<T>())? };
        Ok(bytemuck::pod_collect_to_vec(bytes))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // Only the interpreter can fail here, and its memory goes with it.
        let _ = self.machine.call(Entry::Destroy, &[self.handle]);
    }
}

fn decode(result: u64) -> Result<Status, RuntimeError> {
    Status::from_code(result as i32).ok_or_else(|| RuntimeError::Fault(format!("unknown status {}", result as i32)))
}
