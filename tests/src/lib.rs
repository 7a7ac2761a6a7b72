//! What kiln's end-to-end tests and benchmarks share.

mod check;
pub mod models;

pub use check::Check;

/// Makes the worked example a test.
#[cfg(doctest)]
#[doc = include_str!("../../docs/passes.md")]
struct WorkedExample;
