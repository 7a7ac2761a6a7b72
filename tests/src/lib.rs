//! End-to-end tests and benchmarks of the kiln compiler.
