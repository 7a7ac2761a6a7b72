//! Schedules, weight packing and host programs of the kiln compiler.

pub mod kernels;
mod target;

pub use target::{DotProducts, Precision, Target, TargetError};
