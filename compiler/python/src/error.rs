//! kiln's errors as Python's exceptions.

use kiln::runtime::{RuntimeError, Status};
use kiln::tensor::repr;
use pyo3::PyErr;
use pyo3::exceptions::PyMemoryError;

mod exceptions {
    pyo3::import_exception!(kiln._errors, Error);
    pyo3::import_exception!(kiln._errors, InvalidArgument);
    pyo3::import_exception!(kiln._errors, ModelError);
}

/// The exception for an error of any layer.
pub fn raise(error: impl Into<kiln::Error>) -> PyErr {
    let error = error.into();
    let exception: fn(String) -> PyErr = match &error {
        kiln::Error::Runtime(error) => match error {
            RuntimeError::Failed { status: Status::Memory, .. } => PyMemoryError::new_err,
            RuntimeError::Failed { status: Status::Cpu, .. } => exceptions::Error::new_err,
            RuntimeError::Failed { .. }
            | RuntimeError::MissingInput(_)
            | RuntimeError::InputKind { .. }
            | RuntimeError::Rank(_) => exceptions::InvalidArgument::new_err,
            _ => exceptions::Error::new_err,
        },
        kiln::Error::Input(_) => exceptions::InvalidArgument::new_err,
        kiln::Error::Thread(_) => exceptions::Error::new_err,
        _ => exceptions::ModelError::new_err,
    };
    exception(error.to_string())
}

/// The exception for a call that cannot have the context which holds a session's state.
pub fn state_is_away() -> PyErr {
    exceptions::Error::new_err("a session with state serves one call at a time, in the process that made it")
}

/// The exception for a name that is not among the model's inputs or outputs, which `kind` tells apart.
pub fn unknown<'n>(kind: &str, name: &str, known: impl Iterator<Item = &'n String>) -> PyErr {
    let known = repr(Vec::from_iter(known));
    exceptions::InvalidArgument::new_err(format!("the model has no {kind} {name:?}; its {kind}s are {known}"))
}
