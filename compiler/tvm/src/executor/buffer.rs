//! Memory for a library's functions.

use std::ptr::NonNull;

use crate::{Result, TvmError};

/// Kernels assume 64 bytes, and those of older releases 128.
const ALIGNMENT: usize = 128;

/// Aligned bytes that start as zeros, never move, and are reached only through their address.
pub struct Buffer(NonNull<[u8]>);

// SAFETY: it owns its allocation, as a box does.
unsafe impl Send for Buffer {}

impl Buffer {
    pub fn new(bytes: u64) -> Result<Buffer> {
        let padded = usize::try_from(bytes).unwrap_or(usize::MAX).saturating_add(ALIGNMENT);
        let zeros = bytemuck::try_zeroed_slice_box(padded).map_err(|()| TvmError::Memory(bytes))?;
        Ok(Buffer(Box::leak(zeros).into()))
    }

    pub fn address(&self) -> *mut u8 {
        self.0.as_ptr().cast::<u8>().map_addr(|start| start.next_multiple_of(ALIGNMENT))
    }

    pub fn len(&self) -> usize {
        self.0.len() - ALIGNMENT
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: this is the box that `new` leaked.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
