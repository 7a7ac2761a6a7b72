//! The LLVM back end of the kiln compiler.
