//! What a context keeps from run to run.

use crate::{Context, Entry, RuntimeError};

impl Context {
    /// Takes the [state](crate::Descriptor::state), if there is any, back to how it was in a new context.
    pub fn reset(&mut self) -> Result<(), RuntimeError> {
        if self.descriptor().exports(Entry::Reset) {
            self.machine.call(Entry::Reset, &[self.handle])?;
        }
        Ok(())
    }

    /// Keeps only the first `length` entries of a state that all grows in place.
    pub fn truncate(&mut self, length: usize) -> Result<(), RuntimeError> {
        if !self.descriptor().exports(Entry::Truncate) {
            return Err(RuntimeError::CannotTruncate);
        }
        self.enter(Entry::Truncate, &[as_length(length)])
    }
}

/// A length as the `int64_t` that entry points take.
pub(crate) fn as_length(length: usize) -> u64 {
    (length as u64).min(i64::MAX as u64)
}
