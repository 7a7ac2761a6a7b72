//! The pass manager and graph passes of the kiln compiler.
