//! Libraries that TVM built.

use std::collections::HashSet;
use std::error::Error;
use std::ffi::OsStr;
use std::path::{self, Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use libloading::os::unix::{Library as Handle, RTLD_GLOBAL, RTLD_LOCAL, RTLD_NOW};
use object::read::elf::{FileHeader, NativeElfFile};
use object::{Object, ObjectSymbol, SymbolKind, elf};

use super::exports::shared_object;
use super::host::{SERVICES, lock};
use super::packed::Function;
use crate::error::with_file;
use crate::{Result, TvmError};

/// The compiled functions of a bundle. Cheap to clone; it stays loaded while a clone or an executor is left.
#[derive(Clone)]
pub struct Library(Arc<Loaded>);

struct Loaded {
    path: PathBuf,
    /// What it defines itself. The loader would also find the functions of the C library, which a graph must not call.
    functions: HashSet<String>,
    handle: Handle,
    _maths: Handle,
}

impl Library {
    /// Loads a shared library. Its code runs in this process, so it must be one that you trust.
    pub fn open(path: impl AsRef<Path>) -> Result<Library> {
        let path = path.as_ref();
        with_file(path, |bytes| Ok(Library(Loaded::new(path, &bytes)?.into())))
    }

    pub(super) fn path(&self) -> &Path {
        &self.0.path
    }

    /// A function, which is valid while the library is loaded.
    pub(super) fn function(&self, name: &str) -> Option<Function> {
        // SAFETY: the functions that a graph names follow the packed convention.
        self.0.functions.contains(name).then(|| unsafe { self.0.handle.get(name) }.ok().map(|function| *function))?
    }
}

impl Loaded {
    fn new(path: &Path, bytes: &[u8]) -> Result<Loaded> {
        let foreign = |_| TvmError::Library("it is not an ELF shared library for this machine".into());
        let file = NativeElfFile::parse(bytes).map_err(foreign)?;
        let (imports, exports): (Vec<_>, Vec<_>) = file.dynamic_symbols().partition(ObjectSymbol::is_undefined);
        if imports.iter().any(|symbol| SERVICES.iter().any(|(name, _)| symbol.name() == Ok(name))) {
            export_services(file.elf_header().e_machine(file.endian()))?;
        }
        // Kernels call `expf` and the like, and expect their host to have loaded them.
        let maths = load("libm.so.6", RTLD_GLOBAL)?;
        // The loader would search for a path without a slash.
        let handle = load(path::absolute(path)?, RTLD_LOCAL)?;
        for (name, service) in SERVICES {
            // SAFETY: a variable of this name is a writable pointer to the service.
            unsafe {
                if let Ok(slot) = handle.get::<*mut *const ()>(format!("__{name}").as_str())
                    && slot.read() != service
                {
                    slot.write(service);
                }
            }
        }
        let functions = exports.iter().filter(|symbol| symbol.kind() == SymbolKind::Text);
        let functions = functions.filter_map(|symbol| Some(symbol.name().ok()?.into())).collect();
        Ok(Loaded { path: path.into(), functions, handle, _maths: maths })
    }
}

/// Makes the services' plain names known to the loader, for the rest of the process.
fn export_services(machine: elf::Machine) -> Result<()> {
    static EXPORTS: Mutex<Option<Handle>> = Mutex::new(None);
    let mut exports = lock(&EXPORTS);
    if exports.is_none() {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, shared_object(machine).map_err(io::Error::other)?)?;
        *exports = Some(load(file.path(), RTLD_GLOBAL)?);
    }
    Ok(())
}

/// Every symbol is bound at once: one that is found missing later would end the process.
fn load(path: impl AsRef<OsStr>, scope: i32) -> Result<Handle> {
    // SAFETY: loading runs initialisers, and whoever opens a library trusts it.
    let handle = unsafe { Handle::open(Some(path.as_ref()), RTLD_NOW | scope) };
    handle.map_err(|error| TvmError::Library(error.source().unwrap_or(&error).to_string()))
}
