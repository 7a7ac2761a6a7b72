//! Joins code and data into a library or an object file.

mod data;
mod relocatable;
mod stub;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use kiln_loops::Module;

pub use self::data::DATA_ALIGNMENT;
use crate::compile::Compilation;
use crate::{Cpu, Error, Result};

/// Debian's name for the linker, then everyone else's.
const LINKERS: [&str; 2] = ["ld.lld-22", "ld.lld"];

/// A kind of output file. In each, only exported functions have global names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Artifact {
    /// A `.so` that needs nothing but the C library.
    Shared,
    /// A `.a`.
    Static,
    /// A `.o`.
    Object,
}

/// Compiles a module and writes it to `path`.
pub fn link(module: &Module, cpu: &Cpu, artifact: Artifact, path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    let scratch = tempfile::tempdir().map_err(Error::at(&env::temp_dir()))?;
    let scratch = scratch.path();
    Compilation::run(module, cpu, |unit| {
        let objects = || write_objects(unit, scratch);
        if artifact == Artifact::Shared {
            let (objects, libc) = rayon::join(objects, || stub::write(unit, scratch));
            let options = ["-shared", "-Bsymbolic", "--eh-frame-hdr", "-zdefs", "-znoexecstack", "-znow"];
            return run_linker(options, &[objects?, vec![libc?]].concat(), path);
        }
        let merged = scratch.join("merged.o");
        run_linker(["--relocatable"], &objects()?, &merged)?;
        if artifact == Artifact::Object {
            return relocatable::localise(&merged, path);
        }
        let member = scratch.join("member.o");
        relocatable::localise(&merged, &member)?;
        relocatable::archive(&member, path)
    })
}

fn write_objects(unit: &Compilation, folder: &Path) -> Result<Vec<PathBuf>> {
    let data = folder.join("data.o");
    let (code, written) = rayon::join(|| unit.objects(), || data::write(unit, &data));
    written?;
    let code =
        code?.into_iter().enumerate().map(|(index, bytes)| write_file(folder, &format!("code{index}.o"), &bytes));
    code.chain([Ok(data)]).collect()
}

fn write_file(folder: &Path, name: &str, bytes: &[u8]) -> Result<PathBuf> {
    let path = folder.join(name);
    fs::write(&path, bytes).map_err(Error::at(&path))?;
    Ok(path)
}

fn run_linker<const N: usize>(options: [impl AsRef<OsStr>; N], inputs: &[PathBuf], output: &Path) -> Result<()> {
    // An absolute path cannot be taken for an option or a response file.
    let output = std::path::absolute(output).map_err(Error::at(output))?;
    for linker in LINKERS {
        match Command::new(linker).args(&options).args(inputs).arg("-o").arg(&output).output() {
            Ok(run) if run.status.success() => return Ok(()),
            Ok(run) if run.stderr.is_empty() => return Err(Error::Linker(run.status.to_string())),
            Ok(run) => return Err(Error::Linker(String::from_utf8_lossy(&run.stderr).trim_end().into())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(Error::at(Path::new(linker))(error)),
        }
    }
    Err(Error::NoLinker)
}

/// Creates a file and streams an object into it.
fn stream(path: &Path, write: impl FnOnce(&mut dyn object::write::WritableBuffer) -> Result<()>) -> Result<()> {
    let file = fs::File::create(path).map_err(Error::at(path))?;
    let mut buffer = object::write::StreamingBuffer::new(io::BufWriter::new(file));
    write(&mut buffer)?;
    buffer.flush().map_err(Error::at(path))
}
