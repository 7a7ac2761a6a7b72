//! Tests of the LLVM back end, which load what it links.

mod assembly;
mod differential;
mod linking;
mod operations;

use kiln_llvm::{Artifact, Cpu, link};
use kiln_loops::{Function, Module};
use libloading::Library;

const X86_64: &str = "x86_64-linux-gnu";
const AARCH64: &str = "aarch64-linux-gnu";

fn module_of(functions: impl IntoIterator<Item = Function>) -> Module {
    Module { functions: functions.into_iter().collect(), data: Vec::new() }
}

/// Links a module and calls its exported `run`, which takes a pointer and gives an `I64`.
fn run(module: &Module, cpus: &impl AsRef<[Cpu]>, memory: &mut [u8]) -> i64 {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("libtest.so");
    link(module, cpus, Artifact::Shared, &path).unwrap();
    // SAFETY: the library has no initialisers, and each test gives `run` this signature and the memory that it uses.
    unsafe {
        Library::new(&path).unwrap().get::<unsafe extern "C" fn(*mut u8) -> i64>("run").unwrap()(memory.as_mut_ptr())
    }
}
