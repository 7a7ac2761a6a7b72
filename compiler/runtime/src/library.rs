//! Shared libraries, run by the processor itself.

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs::File;
use std::mem::transmute;
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;
use object::{Object, ObjectSymbol};
use serde::Deserialize;

use crate::abi::FORMAT;
use crate::{Context, Descriptor, Entry, Machine, RuntimeError, Status};

/// A compiled model. Cheap to clone; it stays loaded while a clone or a context is left.
#[derive(Clone)]
pub struct Library {
    _loaded: Arc<libloading::Library>,
    descriptor: Arc<Descriptor>,
    /// The address of each entry point that it has, in their order of declaration.
    entries: Arc<[Option<usize>]>,
}

impl Library {
    /// Loads a library, whatever its prefix. Its code runs in this process, so it must be one that you trust.
    pub fn open(path: impl AsRef<Path>) -> Result<Library, RuntimeError> {
        let path = path.as_ref();
        let prefix = find_prefix(path)?;
        // The loader would search for a path without a slash.
        let absolute = std::path::absolute(path).map_err(|error| cannot_load(path, error))?;
        // SAFETY: a library of kiln's has no initialisers or finalisers.
        let loaded = unsafe { libloading::Library::new(&absolute) }.map_err(|error| {
            cannot_load(path, std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string))
        })?;
        let address = |entry: Entry| {
            let symbol = entry.symbol(&prefix);
            // SAFETY: every symbol has an address.
            let found = unsafe { loaded.get::<*const c_void>(symbol.as_bytes()) };
            found.map(|address| *address as usize).map_err(|_| not_a_library(path, format!("it lacks {symbol}")))
        };
        // SAFETY: in every format, this entry point takes nothing and gives static text.
        let json = unsafe {
            CStr::from_ptr(transmute::<usize, extern "C" fn() -> *const c_char>(address(Entry::Descriptor)?)())
        };
        let descriptor: Arc<Descriptor> = parse_descriptor(path, json.to_bytes())?.into();
        let required = Entry::ALL.iter().map(|&entry| address(entry).map(Some));
        let optional = Entry::OPTIONAL.iter().map(|&it| descriptor.exports(it).then(|| address(it)).transpose());
        let entries = required.chain(optional).collect::<Result<_, _>>()?;
        Ok(Library { _loaded: loaded.into(), descriptor, entries })
    }

    /// What it takes, gives and does.
    pub fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    /// A new context. 0 threads means one for each core, and 1 starts none.
    pub fn context(&self, threads: usize) -> Result<Context, RuntimeError> {
        let machine = Native { library: self.clone(), allocations: HashMap::new() };
        Context::new(Box::new(machine), self.descriptor.clone(), threads)
    }
}

/// Reads the prefix from the symbol table, so that no foreign library is ever loaded.
fn find_prefix(path: &Path) -> Result<String, RuntimeError> {
    let file = File::open(path).map_err(|error| cannot_load(path, error))?;
    // SAFETY: the loader maps this file too, so it must not change in any case.
    let bytes = unsafe { Mmap::map(&file) }.map_err(|error| cannot_load(path, error))?;
    let object =
        object::File::parse(&*bytes).map_err(|_| not_a_library(path, "it is truncated, or not an ELF file"))?;
    let suffix = Entry::Descriptor.symbol("");
    let mut defined = object.dynamic_symbols().filter(|symbol| !symbol.is_undefined());
    let prefix = defined.find_map(|symbol| symbol.name().ok()?.strip_suffix(&suffix).map(str::to_owned));
    prefix.ok_or_else(|| not_a_library(path, "it exports no descriptor"))
}

fn parse_descriptor(path: &Path, json: &[u8]) -> Result<Descriptor, RuntimeError> {
    #[derive(Deserialize)]
    struct AnyFormat {
        format: u32,
    }

    let malformed = |error| not_a_library(path, format!("its descriptor is malformed: {error}"));
    match serde_json::from_slice(json).map_err(malformed)? {
        AnyFormat { format } if format > FORMAT => Err(RuntimeError::NewerFormat { path: path.into(), format }),
        _ => serde_json::from_slice(json).map_err(malformed),
    }
}

fn cannot_load(path: &Path, cause: impl ToString) -> RuntimeError {
    RuntimeError::Load { path: path.into(), cause: cause.to_string() }
}

fn not_a_library(path: &Path, cause: impl ToString) -> RuntimeError {
    RuntimeError::NotALibrary { path: path.into(), cause: cause.to_string() }
}

/// The processor as a machine. It trusts every address, so only a [`Context`] may hold one.
struct Native {
    library: Library,
    allocations: HashMap<u64, Vec<u8>>,
}

impl Machine for Native {
    fn call(&mut self, entry: Entry, args: &[u64]) -> Result<u64, RuntimeError> {
        type P = *mut c_void;
        let lacking = || RuntimeError::Fault(format!("it has no entry point {entry:?}"));
        let function = self.library.entries[entry as usize].ok_or_else(lacking)?;
        // SAFETY: each arm has the type that the header declares, and the context passes only valid addresses.
        unsafe {
            Ok(match (entry, args) {
                (Entry::Run | Entry::OutputShapes, &[context, inputs, outputs]) => {
                    transmute::<usize, extern "C" fn(P, P, P) -> c_int>(function)(
                        context as P,
                        inputs as P,
                        outputs as P,
                    ) as u64
                }
                (Entry::Create, &[context, threads]) => {
                    transmute::<usize, extern "C" fn(P, c_int) -> c_int>(function)(context as P, threads as c_int)
                        as u64
                }
                (Entry::Error, &[context]) => transmute::<usize, extern "C" fn(P) -> P>(function)(context as P) as u64,
                (Entry::Reserve, &[context, inputs]) => {
                    transmute::<usize, extern "C" fn(P, P) -> c_int>(function)(context as P, inputs as P) as u64
                }
                (Entry::ReserveState, &[context, inputs, length]) => {
                    let function = transmute::<usize, extern "C" fn(P, P, i64) -> c_int>(function);
                    function(context as P, inputs as P, length as i64) as u64
                }
                (Entry::Truncate, &[context, length]) => {
                    transmute::<usize, extern "C" fn(P, i64) -> c_int>(function)(context as P, length as i64) as u64
                }
                (Entry::Destroy | Entry::Reset, &[context]) => {
                    transmute::<usize, extern "C" fn(P)>(function)(context as P);
                    0
                }
                (Entry::Profile, &[context, buffer]) => {
                    transmute::<usize, extern "C" fn(P, P)>(function)(context as P, buffer as P);
                    0
                }
                _ => return Err(RuntimeError::Fault(format!("{entry:?} was called with {} arguments", args.len()))),
            })
        }
    }

    fn allocate(&mut self, size: usize) -> Result<u64, RuntimeError> {
        const ALIGNMENT: usize = 64;
        let mut bytes = bytemuck::try_zeroed_vec(size.saturating_add(ALIGNMENT)).map_err(|()| Status::Memory)?;
        let address = (bytes.as_mut_ptr() as usize).next_multiple_of(ALIGNMENT) as u64;
        self.allocations.insert(address, bytes);
        Ok(address)
    }

    fn release(&mut self, address: u64) {
        self.allocations.remove(&address);
    }

    fn read(&self, address: u64, size: usize) -> Result<&[u8], RuntimeError> {
        // SAFETY: the context reads only its own allocations and the outputs of a run that has just succeeded.
        Ok(unsafe { std::slice::from_raw_parts(address as *const u8, size) })
    }

    fn read_text(&self, address: u64) -> Result<String, RuntimeError> {
        // SAFETY: the address is of the library's error message, which always ends in a zero byte.
        Ok(unsafe { CStr::from_ptr(address as *const c_char) }.to_string_lossy().into_owned())
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), RuntimeError> {
        // SAFETY: the context writes only within its own allocations.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), address as *mut u8, bytes.len()) };
        Ok(())
    }
}
