//! Memory for large outputs, which a later run uses again once Python has dropped it.
//!
//! The C library would hand such memory back to the system, and every run would then pay a fault for each page.

use std::mem::{MaybeUninit, replace, take};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;

/// Kernels run fastest on memory with this alignment.
#[repr(align(64))]
struct Line {
    _bytes: MaybeUninit<[u8; 64]>,
}

/// Only its capacity is used.
type Block = Vec<Line>;

/// The block that was last given back. It is locked only under the GIL.
#[derive(Default)]
pub struct Spare(Arc<Mutex<Block>>);

impl Spare {
    /// At least `size` bytes.
    pub fn lease(&self, size: usize) -> PyResult<Lease> {
        let lines = size.div_ceil(size_of::<Line>());
        // Rounding up, by at most a quarter, lets an output that grows from run to run stay in its block.
        let lines = lines.next_multiple_of(lines.next_power_of_two().div_ceil(8));
        let mut block = exchange(&self.0, Block::new());
        if block.capacity() != lines {
            block = Block::new();
            block
                .try_reserve_exact(lines)
                .map_err(|_| PyMemoryError::new_err(format!("cannot allocate {size} bytes")))?;
        }
        Ok(Lease { block, home: Arc::downgrade(&self.0) })
    }
}

/// Owns the elements of an array, as its `base`.
#[pyclass(frozen, module = "kiln._native")]
pub struct Lease {
    block: Block,
    home: Weak<Mutex<Block>>,
}

impl Lease {
    /// The address of the memory, which stays where it is when the lease moves.
    pub fn data(&mut self) -> *mut u8 {
        self.block.as_mut_ptr().cast()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade() {
            exchange(&home, take(&mut self.block));
        }
    }
}

fn exchange(home: &Mutex<Block>, block: Block) -> Block {
    replace(&mut home.lock().unwrap_or_else(PoisonError::into_inner), block)
}
