//! Why a file cannot be read or written.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use kiln_graph::{Origin, VerifyError};
use kiln_tensor::{DType, TensorError, repr};

/// Why a file cannot be read or written. Each message includes its cause.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum FormatError {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("{} is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`", .0.display())]
    LfsPointer(PathBuf),
    #[error("{}: {cause}", path.display())]
    InFile { path: PathBuf, cause: Box<FormatError> },
    #[error("the file is empty")]
    Empty,
    #[error("the file is truncated: it has {found} bytes, but its contents need at least {expected}")]
    Truncated { found: usize, expected: u64 },
    #[error("this is not {expected}: {cause}")]
    Malformed { expected: &'static str, cause: prost::DecodeError },
    #[error(transparent)]
    Import(#[from] ImportError),
    #[error(transparent)]
    Invalid(#[from] VerifyError),
    #[error(transparent)]
    Value(#[from] Problem),
    #[error("the core operator {0} has no ONNX form; write the model as text instead")]
    CoreOperator(String),
    #[error("the message takes {0} bytes, and protobuf allows 2 GB")]
    TooLarge(usize),
    #[error("the model's graphs are nested more deeply than protobuf allows")]
    TooDeep,
}

impl FormatError {
    /// The same error, naming the file that was being read.
    pub fn in_file(self, path: &Path) -> FormatError {
        FormatError::InFile { path: path.into(), cause: Box::new(self) }
    }
}

/// Why well-formed messages are not a model.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct ImportError {
    /// Where the fault is.
    pub place: Place,
    /// What it is.
    pub problem: Box<Problem>,
}

/// A part of a model.
#[derive(Clone, Debug)]
pub enum Place {
    /// The model as a whole.
    Model,
    /// A node.
    Node(Origin),
    /// Something else with a name.
    Named {
        /// Such as `initializer`.
        role: &'static str,
        /// Its name.
        name: String,
        /// Its line, if the model is text.
        line: Option<usize>,
    },
}

impl Place {
    pub(crate) fn named(role: &'static str, name: &str, line: u64) -> Place {
        Place::Named { role, name: name.into(), line: line_number(line) }
    }

    pub(crate) fn error(&self, problem: Problem) -> ImportError {
        match problem {
            Problem::InSubgraph(inner) => inner,
            problem => ImportError { place: self.clone(), problem: Box::new(problem) },
        }
    }
}

/// The `line` field of a message, which is 0 unless it came from text.
pub(crate) fn line_number(line: u64) -> Option<usize> {
    (line > 0).then_some(line as usize)
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Place::Model => f.write_str("this is not an ONNX model"),
            Place::Node(origin) => origin.fmt(f),
            Place::Named { role, name, .. } => write!(f, "{role} {name:?}"),
        }
    }
}

/// What is wrong with a part of a model.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Problem {
    #[error("it has no graph")]
    NoGraph,
    #[error("nothing defines the value {0:?}")]
    Undefined(String),
    #[error("the value {0:?} is defined twice")]
    Redefined(String),
    #[error("it depends on its own result through the value {0:?}")]
    Cycle(String),
    #[error("the attribute {0:?} is given twice")]
    RepeatedAttribute(String),
    #[error("the attribute {0:?} has no value")]
    EmptyAttribute(String),
    #[error("{0} is not the code of an element type")]
    ElementType(i32),
    #[error("the shape {} has a negative size", repr(.0))]
    NegativeSize(Vec<i64>),
    #[error("{value} does not fit in {dtype}")]
    Range { value: i128, dtype: DType },
    #[error("tensors split into segments are not supported")]
    Segmented,
    #[error(transparent)]
    Tensor(#[from] TensorError),
    #[error("the values and indices of a sparse tensor do not fit its shape {}", repr(.0))]
    SparseIndices(Vec<usize>),
    #[error("the sparse tensors would take more than {0} bytes once they are dense")]
    SparseTooLarge(usize),
    #[error("maps are not supported as values")]
    Map,
    #[error("an optional holds {0} values")]
    Overfull(usize),
    #[error("its external data has no valid {0:?} entry")]
    ExternalEntry(&'static str),
    #[error("its data is in the file {0:?}, but the model was not read from a folder")]
    NoFolder(String),
    #[error("its data file {0:?} is outside the model's folder")]
    Escapes(String),
    #[error("its data file {} is missing", .0.display())]
    MissingData(PathBuf),
    #[error("its data file {} is truncated: it has {found} bytes, but needs at least {expected}", path.display())]
    TruncatedData { path: PathBuf, found: usize, expected: usize },
    #[error("the tensors take more than {0} times the bytes of their data files")]
    Overshared(usize),
    #[error(transparent)]
    Unreadable(Box<FormatError>),
    #[error(transparent)]
    InSubgraph(#[from] ImportError),
}
