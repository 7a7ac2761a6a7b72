//! The graph IR and operators of the kiln compiler.
