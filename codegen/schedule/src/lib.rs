//! Schedules, weight packing and host programs of the kiln compiler.

mod host;
pub mod kernels;
mod target;

pub use host::{Program, ScheduleError, program};
pub use target::{DotProducts, Precision, Target, TargetError};
