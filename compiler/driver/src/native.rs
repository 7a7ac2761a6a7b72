//! All that the driver asks of LLVM. `no_native.rs` takes its place in a build without it.

use std::path::Path;

use kiln_llvm::{Artifact, Cpu};
use kiln_loops::Module;
use kiln_schedule::Target;

use crate::{Error, Result};

/// A code generator for one processor.
pub struct Native(Cpu);

impl Native {
    pub fn new(triple: Option<&str>, cpu: Option<&str>) -> Result<Native> {
        Ok(Native(match (triple, cpu) {
            (None, None) => Cpu::host(),
            (None, Some(cpu)) => Cpu::named(&Cpu::host().triple, cpu)?,
            (Some(triple), None) => Cpu::baseline(triple)?,
            (Some(triple), Some(cpu)) => Cpu::named(triple, cpu)?,
        }))
    }

    pub fn target(&self) -> Target {
        Target::describe(&self.0.triple, &self.0.name, &self.0.features)
    }

    pub fn llvm_ir(&self, module: &Module) -> Result<String> {
        Ok(kiln_llvm::emit_llvm(module, &self.0)?)
    }

    pub fn assembly(&self, module: &Module) -> Result<String> {
        Ok(kiln_llvm::emit_assembly(module, &self.0)?)
    }

    /// Writes to `draft` the kind of file that `output` names.
    pub fn link(&self, module: &Module, output: &Path, draft: &Path) -> Result<()> {
        let artifact = match output.extension().and_then(|extension| extension.to_str()) {
            Some("so") => Artifact::Shared,
            Some("a") => Artifact::Static,
            Some("o") => Artifact::Object,
            _ => return Err(Error::Artifact(output.into())),
        };
        Ok(kiln_llvm::link(module, &self.0, artifact, draft)?)
    }
}
