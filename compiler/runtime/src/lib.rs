//! Loads and calls libraries that kiln compiled.
