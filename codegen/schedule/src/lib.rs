//! Schedules, weight packing and host programs of the kiln compiler.

pub mod device;
mod host;
pub mod kernels;
mod precision;
mod target;

pub use host::{
    Feedback, Loader, Program, ScheduleError, StateError, Storage, WeightsFile, library, offloaded_program, program,
};
pub use precision::{Precision, Precisions};
pub use target::{DotProducts, Target, TargetError};
