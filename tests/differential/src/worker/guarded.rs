//! Running a compiled program with all of its memory between guard pages.
//!
//! The program's loops are changed in two ways: it allocates through this process, and asks it for the address of
//! each piece of data. So inputs, outputs, weights, the arena, scratch memory and the context all have guards.

use std::ffi::{CStr, c_char};
use std::mem::transmute;
use std::sync::{Arc, Mutex};

use kiln::loops::{Builder, Callee, Data, Function, Inst, Linkage, Module, Op, Scalar};
use kiln::runtime::{Context, Descriptor, Entry, Machine, RuntimeError, Status};
use libloading::Library;

use super::pages::{self, Placement};

/// The placement and the addresses of the data of the one context that exists at a time.
static CURRENT: Mutex<(Placement, Vec<usize>)> = Mutex::new((Placement::Front, Vec::new()));

extern "C" fn aligned_alloc(alignment: usize, size: usize) -> usize {
    pages::allocate(size, alignment, CURRENT.lock().unwrap().0).unwrap_or(0)
}

extern "C" fn free(address: usize) {
    if !pages::release(address) {
        // SAFETY: any other memory that a program frees is null or came from the C library.
        unsafe { libc::free(address as _) }
    }
}

extern "C" fn locate(position: usize) -> usize {
    CURRENT.lock().unwrap().1[position]
}

/// Makes a module get its memory from this process, and takes its data out.
pub fn redirect(module: &mut Module) -> Vec<Data> {
    // Data that every program has comes first, so that more functions are the same in all.
    let mut data = std::mem::take(&mut module.data);
    data.sort_by_key(|data| data.name.clone());
    let mut pending: Vec<&mut Inst> = module.functions.iter_mut().flat_map(|it| &mut it.body.insts).collect();
    while let Some(inst) = pending.pop() {
        if let Op::Address(name) = &inst.op
            && data.iter().any(|data| data.name == *name)
        {
            inst.op = Op::Call(Callee::Named(name.clone()));
        }
        match &mut inst.op {
            Op::For(body) | Op::Loop(body) => pending.extend(&mut body.insts),
            Op::If(branches) => pending.extend(branches.iter_mut().flat_map(|branch| &mut branch.insts)),
            _ => {}
        }
    }
    let locators = data.iter().enumerate();
    let locators = locators.map(|(position, data)| forward(&data.name, locate as _, &[], Some(position)));
    module.functions.extend(locators);
    module.functions.push(forward("aligned_alloc", aligned_alloc as _, &[Scalar::I64; 2], None));
    module.functions.push(forward("free", free as _, &[Scalar::Ptr], None));
    data
}

/// A function that passes its parameters, or a number, to one of this process.
fn forward(name: &str, callee: *const (), params: &[Scalar], number: Option<usize>) -> Function {
    Builder::function(name, Linkage::Internal, |b| {
        let mut args = vec![b.index(callee as usize).cast(Scalar::Ptr)];
        args.extend(params.iter().map(|&param| b.param(param)).chain(number.map(|number| b.index(number))));
        let results = if name == "free" { Vec::new() } else { vec![Scalar::Ptr.into()] };
        b.effect(Op::Call(Callee::Indirect), &args, &results).pop()
    })
}

/// A program that was [redirected](redirect), in a loaded library.
pub struct Guarded {
    library: Arc<Library>,
    descriptor: Arc<Descriptor>,
    data: Vec<Vec<u8>>,
}

impl Guarded {
    /// The program with this descriptor and data.
    pub fn new(library: Arc<Library>, descriptor: Descriptor, pieces: &[Data]) -> Guarded {
        let mut data = Vec::new();
        let Ok(()) = Data::stream(pieces, |_, bytes| {
            data.push(bytes.to_vec());
            Ok::<_, std::convert::Infallible>(())
        });
        Guarded { library, descriptor: descriptor.into(), data }
    }

    /// A context. Any earlier one must have been dropped.
    pub fn context(&self, threads: usize, placement: Placement) -> Result<Context, RuntimeError> {
        let (library, prefix) = (self.library.clone(), self.descriptor.name.clone());
        // Only a device relies on the alignment of data, which keeps its end from the guard.
        let alignment = if self.descriptor.device.is_some() { Data::ALIGNMENT } else { 1 };
        let mut machine = Processor { library, prefix, placement };
        let mut addresses = Vec::new();
        for bytes in &self.data {
            addresses.push(pages::allocate(bytes.len(), alignment, placement).ok_or(Status::Memory)?);
            machine.write(addresses[addresses.len() - 1] as u64, bytes)?;
        }
        for old in std::mem::replace(&mut *CURRENT.lock().unwrap(), (placement, addresses)).1 {
            pages::release(old);
        }
        Context::new(Box::new(machine), self.descriptor.clone(), threads)
    }
}

/// The processor as a machine. Its allocations are poisoned, so that an output which is not written shows.
struct Processor {
    library: Arc<Library>,
    prefix: String,
    placement: Placement,
}

impl Machine for Processor {
    fn call(&mut self, entry: Entry, args: &[u64]) -> Result<u64, RuntimeError> {
        let [a, b, c] = std::array::from_fn(|at| args.get(at).copied().unwrap_or(0));
        // SAFETY: a context calls only entry points of up to three integers or pointers, which travel in registers.
        unsafe {
            let function = self.library.get::<*const ()>(entry.symbol(&self.prefix).as_bytes());
            let function = *function.map_err(|error| RuntimeError::Fault(error.to_string()))?;
            Ok(transmute::<*const (), extern "C" fn(u64, u64, u64) -> u64>(function)(a, b, c))
        }
    }

    fn allocate(&mut self, size: usize) -> Result<u64, RuntimeError> {
        Ok(pages::allocate(size, 1, self.placement).ok_or(Status::Memory)? as u64)
    }

    fn release(&mut self, address: u64) {
        pages::release(address as usize);
    }

    fn read(&self, address: u64, size: usize) -> Result<&[u8], RuntimeError> {
        // SAFETY: a context reads only its own allocations, and the outputs of a run that has just succeeded.
        Ok(unsafe { std::slice::from_raw_parts(address as *const u8, size) })
    }

    fn read_text(&self, address: u64) -> Result<String, RuntimeError> {
        // SAFETY: this is the library's message, which ends in a zero byte.
        Ok(unsafe { CStr::from_ptr(address as *const c_char) }.to_string_lossy().into())
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), RuntimeError> {
        // SAFETY: only allocations of at least this size are written.
        unsafe { (address as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }
}
