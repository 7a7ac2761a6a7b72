//! What kiln's end-to-end tests and benchmarks share.

mod check;
mod consumer;
pub mod models;

pub use check::Check;
pub use consumer::{Consumer, Setup};

/// Makes the worked example a test.
#[cfg(doctest)]
#[doc = include_str!("../../docs/passes.md")]
struct WorkedExample;
