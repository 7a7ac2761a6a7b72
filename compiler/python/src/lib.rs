//! `kiln._native`: the parts of the Python package that read models and call compiled libraries.
//!
//! Compiling is left to the `kiln` command, which the wheel carries. `kiln/_native.pyi` has this module's types.

mod array;
mod contexts;
mod engine;
mod error;
mod model;
mod spare;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::contexts::note_fork;
    #[pymodule_export]
    use crate::engine::{Engine, Library};
    #[pymodule_export]
    use crate::model::{Declaration, Model};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
