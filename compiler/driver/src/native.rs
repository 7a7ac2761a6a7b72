//! All that the driver asks of LLVM. `no_native.rs` takes its place in a build without it.

use std::path::Path;

use kiln_formats::folder_of;
use kiln_llvm::{Artifact, Cpu};
use kiln_loops::Module;
use kiln_schedule::Target;

use crate::{Error, Result};

/// A code generator for some processors of one platform.
pub struct Native(Vec<Cpu>);

impl Native {
    /// `cpus` has commas between its names.
    pub fn new(triple: Option<&str>, cpus: Option<&str>) -> Result<Native> {
        Ok(Native(match (triple, cpus) {
            (None, None) => vec![Cpu::host()],
            (Some(triple), None) => vec![Cpu::baseline(triple)?],
            (_, Some(cpus)) => Cpu::choices(triple.unwrap_or(&Cpu::host().triple), cpus.split(',').map(str::trim))?,
        }))
    }

    pub fn targets(&self) -> Vec<Target> {
        self.0.iter().map(|cpu| Target::describe(&cpu.triple, &cpu.name, &cpu.features)).collect()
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
            Some("a" | "lib") => Artifact::Static,
            Some("o" | "obj") => Artifact::Object,
            Some("wasm") => Artifact::Wasm,
            _ => return Err(Error::Artifact(output.into())),
        };
        kiln_llvm::link(module, &self.0, artifact, draft).map_err(|error| match error {
            // The files in the draft's folder mean nothing to the user.
            kiln_llvm::Error::Io { path, source } if path.starts_with(folder_of(draft)) => {
                Error::writing(output)(source)
            }
            error => error.into(),
        })
    }
}
