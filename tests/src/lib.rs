//! What kiln's end-to-end tests and benchmarks share.

mod check;

pub use check::Check;
