//! Schedules, weight packing and host programs of the kiln compiler.

pub mod device;
mod host;
pub mod kernels;
mod target;

pub use host::{Loader, Program, ScheduleError, Storage, WeightsFile, library, offloaded_program, program};
pub use target::{DotProducts, Precision, Target, TargetError};
