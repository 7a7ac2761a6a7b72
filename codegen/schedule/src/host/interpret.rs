//! Programs run by the interpreter, through the same calls as a native library.

use kiln_loops::interp::{self, Fault};
use kiln_runtime::{Context, Entry, Machine, RuntimeError};

use super::Program;

impl Program {
    /// A context whose runs are interpreted, on one thread and with every access checked.
    pub fn interpret(&self) -> Result<Context, RuntimeError> {
        let machine = interp::Machine::new(&self.module).map_err(fault)?;
        let interpreter = Interpreter { machine, prefix: self.descriptor.name.clone() };
        Context::new(Box::new(interpreter), self.descriptor.clone().into(), 1)
    }
}

struct Interpreter {
    machine: interp::Machine,
    prefix: String,
}

impl Machine for Interpreter {
    fn call(&mut self, entry: Entry, args: &[u64]) -> Result<u64, RuntimeError> {
        self.machine.call(&entry.symbol(&self.prefix), args).map_err(fault)
    }

    fn allocate(&mut self, size: usize) -> Result<u64, RuntimeError> {
        self.machine.allocate_zeroed(size).map_err(fault)
    }

    fn release(&mut self, address: u64) {
        self.machine.release(address).expect("a context releases only what it allocated");
    }

    fn read(&self, address: u64, size: usize) -> Result<&[u8], RuntimeError> {
        self.machine.read(address, size).map_err(fault)
    }

    fn read_text(&self, address: u64) -> Result<String, RuntimeError> {
        self.machine.read_c_string(address).map_err(fault)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), RuntimeError> {
        self.machine.write(address, bytes).map_err(fault)
    }
}

fn fault(fault: Fault) -> RuntimeError {
    RuntimeError::Fault(fault.to_string())
}
