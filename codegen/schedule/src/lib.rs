//! Schedules, weight packing and host programs of the kiln compiler.

pub mod device;
mod host;
pub mod kernels;
mod target;

pub use host::{Program, ScheduleError, offloaded_program, program};
pub use target::{DotProducts, Precision, Target, TargetError};
