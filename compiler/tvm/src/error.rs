//! Why a bundle cannot be read or run.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use kiln_tensor::npy::NpyError;
use kiln_tensor::{DType, TensorType, repr};

/// A result with a [`TvmError`].
pub type Result<T, E = TvmError> = std::result::Result<T, E>;

/// A part of a bundle.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Place {
    Graph,
    Node { index: usize, name: String },
    Param(String),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Place::Graph => f.write_str("the graph"),
            Place::Node { index, name } if name.is_empty() => write!(f, "node {index}"),
            Place::Node { index, name } => write!(f, "node {index} {name:?}"),
            Place::Param(name) => write!(f, "param {name:?}"),
        }
    }
}

/// Why a bundle cannot be read or run. Each message includes its cause.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum TvmError {
    #[error("{}: {cause}", path.display())]
    InFile { path: PathBuf, cause: Box<TvmError> },
    #[error(transparent)]
    Io(#[from] io::Error),

    #[error("line {line} is not {encoding}; save the file as UTF-8")]
    Encoding { line: usize, encoding: &'static str },
    #[error("bad graph JSON: {0}")]
    Json(serde_json::Error),
    #[error("{place} is missing the field {field:?}")]
    MissingField { place: Place, field: &'static str },
    #[error("{place} is missing the attribute {name:?}")]
    MissingAttribute { place: Place, name: &'static str },
    #[error("{place}: the attribute {name:?} must be {expected}, not {value:?}")]
    BadAttribute { place: Place, name: &'static str, expected: &'static str, value: String },
    #[error("{place}: the attribute {name:?} is not supported")]
    UnsupportedAttribute { place: Place, name: String },
    #[error("{place}: invalid dltype {dltype:?}")]
    InvalidDltype { place: Place, dltype: String },
    /// The parts of the JSON contradict each other.
    #[error("{place}: {problem}")]
    Inconsistent { place: Place, problem: String },
    #[error("{place}: unsupported operator {operator:?}; only a graph of `tvm_op` nodes runs with a library")]
    UnsupportedOperator { place: Place, operator: String },
    #[error(
        "a graph of `tvm_op` nodes cannot be compiled: node {node:?} calls {function:?}, and what that computes is \
         only in the library that TVM built"
    )]
    Opaque { node: String, function: String },

    #[error("bad params at byte {offset}: {problem}")]
    BadParams { offset: usize, problem: String },
    #[error("the params are truncated: {what} at byte {offset} needs {needed} bytes, but {left} are left")]
    TruncatedParams { what: String, offset: usize, needed: u64, left: usize },
    #[error(transparent)]
    Npz(#[from] NpyError),
    #[error("param {0:?} is not a tensor")]
    NotATensor(String),

    #[error("cannot load the library: {0}")]
    Library(String),
    #[error("{place}: function {function:?} was not found in {}", library.display())]
    FunctionNotFound { place: Place, function: String, library: PathBuf },
    #[error("cannot allocate {0} bytes")]
    Memory(u64),
    #[error("cannot start threads: {0}")]
    Threads(String),
    #[error("the graph has no input {0:?}")]
    UnknownInput(String),
    #[error("input {0:?} is missing: it is in neither the inputs nor the params")]
    MissingInput(String),
    #[error("input {name:?} must be {expected}, not {found}")]
    InputType { name: String, expected: Box<TensorType>, found: Box<TensorType> },
    #[error("{place}: {function} failed with status {status}: {message}")]
    Failed { place: Place, function: String, status: i32, message: String },
    #[error("{place}: {function} freed the invalid pointer {address:#x}, which is not a workspace that it holds")]
    InvalidFree { place: Place, function: String, address: usize },

    #[error("wrong element type: a tensor of {found} cannot become an array of {expected}")]
    ElementType { expected: DType, found: DType },
    #[error("wrong shape: a tensor of shape {} cannot become an array of rank {rank}", repr(shape))]
    Shape { rank: usize, shape: Vec<usize> },
}

impl TvmError {
    /// The error, with the file that it is about.
    pub fn in_file(self, path: &Path) -> TvmError {
        TvmError::InFile { path: path.into(), cause: Box::new(self) }
    }
}

impl Place {
    pub(crate) fn inconsistent(&self, problem: impl Into<String>) -> TvmError {
        TvmError::Inconsistent { place: self.clone(), problem: problem.into() }
    }
}

/// What `read` makes of a file's contents. Errors name the file.
pub(crate) fn with_file<T>(path: &Path, read: impl FnOnce(Vec<u8>) -> Result<T>) -> Result<T> {
    fs::read(path).map_err(TvmError::Io).and_then(read).map_err(|error| error.in_file(path))
}
