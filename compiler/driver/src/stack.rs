//! A stack that is deep enough to compile on.

use std::{panic, thread};

use crate::{Error, Result};

/// Formulas are walked recursively, and a fused one can be deep.
const STACK_SIZE: usize = 256 << 20;

/// Does `work` on a thread whose stack suits any model, and waits for it. A panic is passed on.
pub fn on_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T> {
    thread::scope(|scope| {
        let worker = thread::Builder::new().stack_size(STACK_SIZE).spawn_scoped(scope, work).map_err(Error::Thread)?;
        Ok(worker.join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
    })
}
