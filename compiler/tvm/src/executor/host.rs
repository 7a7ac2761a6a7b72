//! The services that a library's functions call back for.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::buffer::Buffer;
use super::parallel;
use crate::{Place, Result, TvmError};

pub const FAILURE: i32 = -1;

/// The name and address of each service.
pub const SERVICES: [(&str, *const ()); 8] = [
    ("TVMAPISetLastError", set_last_error as _),
    ("TVMBackendAllocWorkspace", allocate_workspace as _),
    ("TVMBackendFreeWorkspace", free_workspace as _),
    ("TVMBackendParallelLaunch", parallel::launch as _),
    ("TVMBackendParallelBarrier", parallel::barrier as _),
    ("TVMBackendGetFuncFromEnv", find_external as _),
    ("TVMFuncCall", call_external as _),
    ("TVMBackendRegisterSystemLibSymbol", register_symbol as _),
];

thread_local! {
    /// No service is told who calls it, so each thread knows which executor it works for.
    static CURRENT: RefCell<Option<Host>> = const { RefCell::new(None) };
}

/// What the services keep for one executor. Clones share it.
#[derive(Clone, Default)]
pub struct Host(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// The first complaint of the current call. Later ones tend to follow from it.
    message: Option<String>,
    invalid_free: Option<usize>,
    /// The workspaces in use, by address.
    lent: HashMap<usize, Buffer>,
    /// Those that were given back, by size and address.
    spare: BTreeMap<(usize, usize), Buffer>,
}

impl Host {
    pub fn current() -> Option<Host> {
        CURRENT.with_borrow(Clone::clone)
    }

    /// Answers for the services that `work` calls on this thread.
    pub fn serve<T>(&self, work: impl FnOnce() -> T) -> T {
        let outer = CURRENT.replace(Some(self.clone()));
        let result = work();
        CURRENT.set(outer);
        result
    }

    /// How a call that returned `status` went. It takes back the workspaces that the function kept.
    pub fn conclude(&self, status: i32, place: &Place, function: &str) -> Result<()> {
        let State { message, invalid_free, lent, spare } = &mut *lock(&self.0);
        spare.extend(lent.drain().map(|(address, buffer)| ((buffer.len(), address), buffer)));
        match (invalid_free.take(), message.take()) {
            (Some(address), _) => {
                Err(TvmError::InvalidFree { place: place.clone(), function: function.into(), address })
            }
            _ if status == 0 => Ok(()),
            (None, message) => {
                let message = message.unwrap_or_else(|| "it gave no reason".into());
                Err(TvmError::Failed { place: place.clone(), function: function.into(), status, message })
            }
        }
    }
}

impl State {
    fn lend(&mut self, bytes: u64) -> Result<*mut u8> {
        let fitting = self.spare.range((bytes as usize, 0)..).next().map(|(&key, _)| key);
        let buffer = match fitting.and_then(|key| self.spare.remove(&key)) {
            Some(buffer) => buffer,
            None => {
                // The new one replaces the largest, so that ever larger requests do not pile up.
                self.spare.pop_last();
                Buffer::new(bytes)?
            }
        };
        let address = buffer.address();
        self.lent.insert(address.addr(), buffer);
        Ok(address)
    }

    fn take_back(&mut self, address: usize) -> i32 {
        let Some(buffer) = self.lent.remove(&address) else {
            self.invalid_free.get_or_insert(address);
            return FAILURE;
        };
        self.spare.insert((buffer.len(), address), buffer);
        0
    }
}

/// A panic cannot leave a service, so no lock is poisoned in a process that still runs.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn with_state<T>(work: impl FnOnce(&mut State) -> T) -> Option<T> {
    CURRENT.with_borrow(|host| host.as_ref().map(|host| work(&mut lock(&host.0))))
}

/// Says why the current call fails, and gives the status for that.
pub fn fail(message: impl ToString) -> i32 {
    with_state(|state| state.message = state.message.take().or_else(|| Some(message.to_string())));
    FAILURE
}

unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the library passes C strings.
    if pointer.is_null() { String::new() } else { unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into() }
}

unsafe extern "C" fn set_last_error(message: *const c_char) {
    // SAFETY: the library passes a C string.
    fail(unsafe { text(message) }.trim_end());
}

extern "C" fn allocate_workspace(_device_type: i32, _device_id: i32, bytes: u64, _code: i32, _bits: i32) -> *mut u8 {
    let lent = with_state(|state| state.lend(bytes));
    lent.and_then(|lent| lent.map_err(fail).ok()).unwrap_or(null_mut())
}

extern "C" fn free_workspace(_device_type: i32, _device_id: i32, workspace: *mut u8) -> i32 {
    with_state(|state| state.take_back(workspace.addr())).unwrap_or(FAILURE)
}

unsafe extern "C" fn find_external(_module: *mut c_void, name: *const c_char, _found: *mut *mut c_void) -> i32 {
    // SAFETY: the library passes a C string.
    let name = unsafe { text(name) };
    fail(format_args!(
        "it needs {name:?}, a device kernel or a function of TVM's own runtime, which kiln does not have"
    ))
}

/// It could only be given what [`find_external`] finds, so it reads none of its arguments.
extern "C" fn call_external() -> i32 {
    fail("it calls a function of TVM's own runtime, which kiln does not have")
}

/// A system library also exports the functions that it registers, and they are found that way.
extern "C" fn register_symbol(_name: *const c_char, _address: *mut c_void) -> i32 {
    0
}
