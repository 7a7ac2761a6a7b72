//! WebAssembly modules.

use std::path::Path;

use super::{run_linker, write_file};
use crate::compile::Compilation;
use crate::{Error, Result};

/// Links a module whose memory is free from `__heap_base` on.
pub fn write(unit: &Compilation, scratch: &Path, path: &Path) -> Result<()> {
    let options = [
        "-flavor",
        "wasm",
        "--no-entry",
        "--export=__heap_base",
        "--stack-first",
        "-zstack-size=1048576",
        "--max-memory=4294967296",
    ];
    let objects = [write_file(scratch, "model.o", &unit.whole_object()?)?];
    // The linker records the name of its output in the module.
    let linked = scratch.join("model.wasm");
    run_linker(options, &objects, &linked)?;
    std::fs::copy(&linked, path).map(drop).map_err(Error::at(path))
}
