//! What `native.rs` is in a build without LLVM.

use std::path::Path;

use kiln_loops::Module;
use kiln_schedule::Target;

use crate::{Error, Result};

/// A code generator that cannot be made.
pub enum Native {}

impl Native {
    pub fn new(_triple: Option<&str>, _cpus: Option<&str>) -> Result<Native> {
        Err(Error::NoLlvm)
    }

    pub fn targets(&self) -> Vec<Target> {
        match *self {}
    }

    pub fn llvm_ir(&self, _: &Module) -> Result<String> {
        match *self {}
    }

    pub fn assembly(&self, _: &Module) -> Result<String> {
        match *self {}
    }

    pub fn link(&self, _: &Module, _output: &Path, _draft: &Path) -> Result<()> {
        match *self {}
    }
}
