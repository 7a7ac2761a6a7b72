//! Why loading or calling a library failed.

use std::path::PathBuf;

use crate::Status;
use crate::abi::{FORMAT, MAX_RANK};

/// Why loading or calling a library failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum RuntimeError {
    /// The file cannot be read, or the system's loader refuses it.
    #[error("cannot load {path}: {cause}")]
    Load { path: PathBuf, cause: String },
    /// The file is something else.
    #[error("{path} is not a library that kiln compiled: {cause}")]
    NotALibrary { path: PathBuf, cause: String },
    /// A later kiln compiled it.
    #[error("{path} has format {format}, but this kiln reads only format {FORMAT}; upgrade kiln")]
    NewerFormat { path: PathBuf, format: u32 },
    /// More values were given than the model has inputs.
    #[error("the model has {expected} inputs, but {found} were given")]
    InputCount { expected: usize, found: usize },
    /// An input that has no default was left out.
    #[error("input {0:?} is missing")]
    MissingInput(String),
    /// A tensor was given for a sequence or the reverse, or a sequence mixes element types.
    #[error("input {name:?} must be {expected}")]
    InputKind { name: String, expected: String },
    /// A tensor has more axes than the C API describes.
    #[error("input {0:?} has more than {MAX_RANK} axes")]
    Rank(String),
    /// The library has no state, or some that a shorter length would not restore.
    #[error("only a state that all grows in place can be truncated")]
    CannotTruncate,
    /// The library returned an error code.
    #[error("{message}")]
    Failed { status: Status, message: String },
    /// The program broke its own contract, which is a fault in kiln.
    #[error("the compiled program is at fault: {0}")]
    Fault(String),
}

impl From<Status> for RuntimeError {
    fn from(status: Status) -> RuntimeError {
        RuntimeError::Failed { status, message: status.meaning().into() }
    }
}
