//! Processors with memory of their own: what schedules know of one, the code that it gets, and how the host drives it.

mod builtin;
mod driver;
mod kernels;

use std::sync::Arc;

use kiln_graph::Origin;
use kiln_loops::Function;

pub use builtin::Builtin;
pub use driver::Call;
pub(crate) use kernels::DeviceKernels;

/// A processor that runs kernels for the host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    /// What a library says that it was compiled for.
    pub name: String,
    /// Which schedules suit it.
    pub kind: DeviceKind,
    /// Whether it computes with `double`.
    pub has_doubles: bool,
    /// The most arguments of a kernel.
    pub most_arguments: usize,
}

/// How a device runs a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceKind {
    /// A few threads with vectors of this many bytes. Each part of a launch is a work-group of one item.
    Cpu {
        /// The bytes of a vector register.
        vector_bytes: usize,
    },
    /// Many work-groups of many items.
    Gpu(Gpu),
}

/// The limits of a GPU's work-groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// The most work-items in one.
    pub group_size: usize,
    /// The bytes of its local memory.
    pub local_bytes: usize,
}

impl Gpu {
    /// Larger groups would leave each item too few registers.
    pub(crate) const MOST_ITEMS: usize = 256;

    /// The work-items in each group that kiln starts; a power of two.
    pub(crate) fn items(self) -> usize {
        1 << self.group_size.clamp(1, Gpu::MOST_ITEMS).ilog2()
    }
}

/// What runs on a device.
#[derive(Clone, Debug, Default)]
pub struct DeviceCode {
    /// The functions that the kernels may run or call.
    pub functions: Vec<Function>,
    /// What the host launches, by position.
    pub kernels: Vec<DeviceKernel>,
}

/// An entry point of a device, in which each work-group is one part of a [`Launch`](crate::kernels::Launch).
///
/// It takes the launch's arguments, and then those that the flags ask for, in their order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceKernel {
    /// Its name, which is a C identifier.
    pub name: Arc<str>,
    /// The function that each work-item runs.
    pub function: Arc<str>,
    /// The source nodes of its first launch.
    pub origins: Vec<Origin>,
    /// The work-items in a group.
    pub group_size: usize,
    /// It takes a buffer of scratch memory, and the bytes of that for each part.
    pub has_scratch: bool,
    /// It takes a buffer with one `int`, and a number to put there if that is 0 and an index is out of range.
    pub checks_indices: bool,
}
