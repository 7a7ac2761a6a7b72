//! Joins code and data into a library or an object file.

mod data;
mod relocatable;
mod stub;
mod wasm;

use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, fs, io};

use kiln_loops::{Data, Module, Platform, System};

use crate::compile::Compilation;
use crate::{Cpu, Error, Result};
use data::Contents;

/// Debian's name for the linker, then everyone else's.
pub const LINKERS: [&str; 2] = [if cfg!(feature = "llvm19") { "ld.lld-19" } else { "ld.lld-22" }, "ld.lld"];

/// A kind of output file. In each, only exported functions have global names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Artifact {
    /// A `.so` that needs nothing but the C library.
    Shared,
    /// A `.a` or `.lib`.
    Static,
    /// A `.o` or `.obj`.
    Object,
    /// A `.wasm` that imports what the module calls from `env`.
    Wasm,
}

impl Artifact {
    /// The bytes of data that fit beside the code. Addresses are 32-bit distances, and JavaScript takes 1 GiB.
    fn most_data(self) -> usize {
        const ROOM_FOR_CODE: usize = 64 << 20;
        (if self == Artifact::Wasm { 1 << 30 } else { 1 << 31 }) - ROOM_FOR_CODE
    }

    /// What a platform has.
    pub(crate) fn advice(platform: Platform) -> &'static str {
        match platform.system {
            System::Linux => "ask for a .so, .a or .o",
            System::MacOs | System::Freestanding => "ask for a .a or .o, and link that",
            System::Windows => "ask for a .lib or .obj, and link that",
            System::Web => "ask for a .wasm",
        }
    }
}

impl fmt::Display for Artifact {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Artifact::Shared => "a shared library",
            Artifact::Static => "a static library",
            Artifact::Object => "an object file",
            Artifact::Wasm => "a WebAssembly module",
        })
    }
}

/// Compiles a module and writes it to `path`. Each function is compiled for the one of `cpus` that it names.
pub fn link(module: &Module, cpus: &impl AsRef<[Cpu]>, artifact: Artifact, path: impl AsRef<Path>) -> Result<()> {
    let bytes = module.data.iter().map(|data| data.size.next_multiple_of(Data::ALIGNMENT)).sum();
    if bytes > artifact.most_data() {
        return Err(Error::TooMuchData { bytes, artifact, most: artifact.most_data() });
    }
    let path = path.as_ref();
    // Beside the output, so that whoever removes a draft's folder removes this too.
    let scratch = tempfile::tempdir_in(path.parent().unwrap_or(path)).map_err(Error::at(path))?;
    let scratch = scratch.path();
    Compilation::run(module, cpus.as_ref(), |unit| match (artifact, unit.platform.system) {
        (Artifact::Shared, System::Linux) => {
            let (objects, libc) =
                rayon::join(|| write_objects(unit, Contents::Room, scratch), || stub::write(unit, scratch));
            let options = ["-shared", "-Bsymbolic", "--eh-frame-hdr", "-zdefs", "-znoexecstack", "-znow"];
            run_linker(options, &[objects?, vec![libc?]].concat(), path)?;
            data::fill(unit, path)
        }
        (Artifact::Wasm, System::Web) => wasm::write(unit, scratch, path),
        (Artifact::Shared | Artifact::Wasm, _) | (_, System::Web) => {
            Err(Error::UnsupportedArtifact { artifact, platform: unit.platform })
        }
        (Artifact::Object, _) => write_object(unit, scratch, path),
        (Artifact::Static, system) => {
            let member = scratch.join("member.o");
            write_object(unit, scratch, &member)?;
            relocatable::archive(&member, system, path)
        }
    })
}

fn write_object(unit: &Compilation, scratch: &Path, path: &Path) -> Result<()> {
    if unit.platform.system != System::Linux {
        return fs::write(path, unit.whole_object()?).map_err(Error::at(path));
    }
    let merged = scratch.join("merged.o");
    run_linker(["--relocatable"], &write_objects(unit, Contents::Bytes, scratch)?, &merged)?;
    relocatable::localise(&merged, path)
}

fn write_objects(unit: &Compilation, contents: Contents, folder: &Path) -> Result<Vec<PathBuf>> {
    let data = folder.join("data.o");
    let (code, written) = rayon::join(|| unit.objects(), || data::write(unit, contents, &data));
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
    const SIGBUS: i32 = 7;
    // An absolute path cannot be taken for an option or a response file.
    let output = std::path::absolute(output).map_err(Error::at(output))?;
    for linker in LINKERS {
        match Command::new(linker).args(&options).args(inputs).arg("-o").arg(&output).output() {
            Ok(run) if run.status.success() => return Ok(()),
            // The linker maps its output, and so learns of a full disk only by this signal.
            Ok(run) if run.status.signal() == Some(SIGBUS) => {
                return Err(Error::at(&output)(io::ErrorKind::StorageFull.into()));
            }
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
