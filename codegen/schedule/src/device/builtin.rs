//! What a device offers its kernels. They call it by name, as host code calls the C library.

use kiln_loops::{Builder, Scalar, Val};

/// A function that only the function of a [`DeviceKernel`](super::DeviceKernel) itself may call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    /// `() -> I64`: the position of this work-item in its group.
    Item,
    /// `()`: waits until the whole group is here. Each work-item then sees what the others have written.
    Barrier,
    /// `(constant bytes) -> Ptr`: fast memory that the group shares. Each call has its own.
    LocalMemory,
}

impl Builtin {
    /// What local memory is aligned to.
    pub const LOCAL_ALIGNMENT: usize = 16;

    /// The one that a call names.
    pub fn named(name: &str) -> Option<Builtin> {
        [Builtin::Item, Builtin::Barrier, Builtin::LocalMemory].into_iter().find(|builtin| builtin.name() == name)
    }

    /// Calls [`Builtin::Item`].
    pub fn item(b: &Builder) -> Val<'_> {
        b.call(Builtin::Item.name(), &[], Scalar::I64)
    }

    /// Calls [`Builtin::Barrier`].
    pub fn barrier(b: &Builder) {
        b.call_void(Builtin::Barrier.name(), &[]);
    }

    /// Calls [`Builtin::LocalMemory`].
    pub fn local_memory(b: &Builder, bytes: usize) -> Val<'_> {
        b.call(Builtin::LocalMemory.name(), &[b.index(bytes)], Scalar::Ptr)
    }

    fn name(self) -> &'static str {
        match self {
            Builtin::Item => "work_item",
            Builtin::Barrier => "barrier",
            Builtin::LocalMemory => "local_memory",
        }
    }
}
