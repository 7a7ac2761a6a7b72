//! The LLVM back end: loop IR to machine code for every [`Platform`](kiln_loops::Platform).
//!
//! The IR arrives scheduled and vectorised, so LLVM only tidies it, selects instructions and allocates registers.
//! On Linux data never passes through LLVM. `ld.lld` is the only tool that runs, and the output is deterministic.

mod compile;
mod cpu;
mod emit;
mod error;
mod features;
mod link;
mod repair;
mod symbols;

pub use compile::{emit_assembly, emit_llvm};
pub use cpu::Cpu;
pub use error::Error;
pub use link::{Artifact, link};

type Result<T, E = Error> = std::result::Result<T, E>;
