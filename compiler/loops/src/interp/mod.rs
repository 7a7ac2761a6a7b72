//! The interpreter: the reference for what the IR means, and the constant folder.
//!
//! It runs whole programs on one thread, and checks every access against the allocation that its pointer came from.

mod execute;
mod lanewise;
mod libc;
mod memory;
mod program;

use std::ffi::CStr;
use std::sync::Arc;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use self::memory::{Memory, Origin};
use self::program::{Program, Symbol};
use crate::verify::verify_parts;
use crate::{Data, Function, Module, VerifyError};

/// Why the interpreter stopped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The module does not verify.
    #[error(transparent)]
    Malformed(#[from] VerifyError),
    /// Neither the module nor the emulated C library has such a function.
    #[error("there is no function `{name}` of {arity} arguments")]
    UnknownFunction {
        /// The name that was called.
        name: Arc<str>,
        /// The number of arguments given.
        arity: usize,
    },
    /// A pointer is null, freed, or not of the kind that its use needs.
    #[error("{0:#x} is not a valid pointer for this use")]
    BadPointer(u64),
    /// An access leaves its allocation.
    #[error("an access of {len} bytes at offset {offset} leaves an allocation of {size} bytes")]
    OutOfBounds {
        /// Where it starts.
        offset: i64,
        /// How long it is.
        len: usize,
        /// The size of the allocation.
        size: usize,
    },
    /// A store goes to data or to shared bytes.
    #[error("a store to read-only memory")]
    ReadOnly,
    /// An allocation is too large.
    #[error("cannot allocate {0} bytes")]
    OutOfMemory(usize),
    /// The step of a counted loop is not positive, or overflows the index.
    #[error("a loop has step {0}")]
    BadStep(i64),
    /// Calls nest too deeply.
    #[error("calls nest too deeply")]
    StackOverflow,
    /// Another fault, with the function that it arose in.
    #[error("in function `{function}`: {fault}")]
    In {
        /// The innermost function that was running.
        function: Arc<str>,
        /// What went wrong there.
        fault: Box<Fault>,
    },
}

/// Functions and the memory that they run in.
///
/// Arguments and results are `u64`s that hold the bits of a scalar in the way of [`Op::Const`](crate::Op::Const).
pub struct Machine {
    programs: Vec<Program>,
    symbols: FxHashMap<Arc<str>, Symbol>,
    memory: Memory,
}

impl Machine {
    /// Verifies and loads a module.
    pub fn new(module: &Module) -> Result<Machine, Fault> {
        Machine::load(&module.functions, &module.data)
    }

    /// Verifies and loads functions that need no data.
    pub fn from_functions(functions: &[Function]) -> Result<Machine, Fault> {
        Machine::load(functions, &[])
    }

    fn load(functions: &[Function], data: &[Data]) -> Result<Machine, Fault> {
        verify_parts(functions, data)?;
        let mut memory = Memory::default();
        let mut symbols = FxHashMap::default();
        for (index, function) in functions.iter().enumerate() {
            symbols
                .insert(function.name.clone(), Symbol { address: memory.add_function(index), function: Some(index) });
        }
        for data in data {
            symbols.insert(data.name.clone(), Symbol { address: memory.add_data(data)?, function: None });
        }
        let programs = functions.iter().map(|function| Program::new(function, &symbols)).collect();
        Ok(Machine { programs, symbols, memory })
    }

    /// A pointer to a writable copy of `bytes`.
    pub fn allocate(&mut self, bytes: &[u8]) -> u64 {
        self.memory.add_copy(bytes)
    }

    /// A pointer to `size` writable zeros.
    pub fn allocate_zeroed(&mut self, size: usize) -> Result<u64, Fault> {
        self.memory.allocate(size, 0, Origin::Caller)
    }

    /// A read-only pointer to `bytes`, which are not copied.
    pub fn share(&mut self, bytes: Bytes) -> u64 {
        self.memory.add_shared(bytes)
    }

    /// Gives back the memory of [`allocate`](Self::allocate), [`allocate_zeroed`](Self::allocate_zeroed) or
    /// [`share`](Self::share).
    pub fn release(&mut self, pointer: u64) -> Result<(), Fault> {
        self.memory.free(pointer, Origin::Caller)
    }

    /// The address of a function or of data in the module.
    pub fn address(&self, name: &str) -> Option<u64> {
        self.symbols.get(name).map(|symbol| symbol.address)
    }

    /// The `len` bytes at a pointer.
    pub fn read(&self, pointer: u64, len: usize) -> Result<&[u8], Fault> {
        self.memory.read(pointer, len)
    }

    /// Overwrites the bytes at a pointer.
    pub fn write(&mut self, pointer: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.memory.write(pointer, bytes)
    }

    /// The text from a pointer to the next zero byte, with anything that is not UTF-8 replaced.
    pub fn read_c_string(&self, pointer: u64) -> Result<String, Fault> {
        let text = CStr::from_bytes_until_nul(self.memory.read_to_end(pointer)?);
        Ok(text.map_err(|_| Fault::BadPointer(pointer))?.to_string_lossy().into_owned())
    }

    /// Runs a function of any linkage. One without a result gives 0.
    pub fn call(&mut self, name: &str, args: &[u64]) -> Result<u64, Fault> {
        let function = self.symbols.get(name).and_then(|symbol| symbol.function);
        let function = function.ok_or_else(|| Fault::UnknownFunction { name: name.into(), arity: args.len() })?;
        execute::call(&self.programs, &mut self.memory, function, args, 0)
    }
}
