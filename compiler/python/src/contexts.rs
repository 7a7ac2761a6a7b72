//! A context for each thread that is in a call, since a context serves one at a time. A library with state gets
//! only one, which holds that state.

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use kiln::runtime::{Context, Library};
use pyo3::prelude::*;

use crate::error::{raise, state_is_away};

/// How many forks lie between the process that imported kiln and this one.
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// Tells the child of a fork that the threads of its parent's contexts are gone.
#[pyfunction]
pub fn note_fork() {
    FORKS.fetch_add(1, Ordering::Relaxed);
}

/// The contexts of one library.
pub struct Contexts {
    library: Library,
    threads: usize,
    /// It is locked only under the GIL, as a fork is made, so no child inherits it locked.
    idle: Mutex<Vec<Owned>>,
}

impl Contexts {
    /// Makes the first context at once, so that a library that cannot run says so now.
    pub fn new(library: Library, threads: usize) -> PyResult<Contexts> {
        let contexts = Contexts { library, threads, idle: Mutex::default() };
        let first = contexts.create()?;
        contexts.idle().push(first);
        Ok(contexts)
    }

    /// Lends `work` a context that nothing else is using.
    pub fn with<T>(&self, work: impl FnOnce(&mut Context) -> PyResult<T>) -> PyResult<T> {
        let spare = std::iter::from_fn(|| self.idle().pop()).find(Owned::is_ours);
        let mut owned = match spare {
            Some(owned) => owned,
            None if self.library.descriptor().state.is_empty() => self.create()?,
            None => return Err(state_is_away()),
        };
        let result = work(&mut owned.context);
        self.idle().push(owned);
        result
    }

    fn create(&self) -> PyResult<Owned> {
        let context = ManuallyDrop::new(self.library.context(self.threads).map_err(raise)?);
        Ok(Owned { context, forks: FORKS.load(Ordering::Relaxed) })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Owned>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A context that knows which process made it.
struct Owned {
    context: ManuallyDrop<Context>,
    forks: usize,
}

impl Owned {
    fn is_ours(&self) -> bool {
        self.forks == FORKS.load(Ordering::Relaxed)
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // Destroying an inherited context would wait for ever to join its threads.
        if self.is_ours() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.context) };
        }
    }
}
