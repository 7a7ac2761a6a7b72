//! From formulas to loops.
//!
//! An [`Assignment`] says what to compute, a [`Nest`] in which loops, and an [`Emitter`] writes them. Schedules
//! compose these; [`evaluate`] uses them as they come.

mod assignment;
mod element;
mod emitter;
mod evaluate;
mod indices;
mod memory;
mod nest;
mod pieces;
mod scalar;

pub use assignment::{Assignment, merging, simplify_sum};
pub use emitter::{Emitter, Span};
pub use evaluate::{EvaluateError, STRIP, evaluate};
pub use indices::Indices;
pub use nest::Nest;
pub use scalar::{apply, from_storage, to_storage};
