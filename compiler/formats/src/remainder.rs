//! What is left of each message once the graph has taken its meaning. [`Details`] keeps it for export.
//!
//! A model, function, graph or node leaves a message of its own type; a value leaves a [`ValueRemainder`].

use std::any::Any;

use kiln_graph::{Details, Type};

use crate::proto::{TensorProto, ValueInfoProto};

/// What a value's declaration and initializer say beyond its name, type and data.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct ValueRemainder {
    /// It keeps its type only if a [`Type`] cannot say it all, as with denotations and opaque types.
    pub info: ValueInfoProto,
    /// What that type was read as. It is written back only while the value still has this one.
    pub read_as: Type,
    pub initializer: TensorProto,
}

/// The details of a `Constant` node that stands for an initializer whose data was omitted.
pub(crate) struct OmittedInitializer;

/// Details that hold a remainder, unless it is empty.
pub(crate) fn keep<T: Any + Send + Sync + Default + PartialEq>(remainder: T) -> Details {
    if remainder == T::default() { Details::default() } else { Details::new(remainder) }
}

/// The remainder that details hold, or an empty one.
pub(crate) fn restore<T: Any + Clone + Default>(details: &Details) -> T {
    details.get().cloned().unwrap_or_default()
}
