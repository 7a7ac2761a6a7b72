//! Everything that can go wrong, by the layer it comes from.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use kiln_formats::FormatError;
use kiln_graph::expand::{ExpandError, OpError};
use kiln_graph::{Origin, Type, VerifyError};
use kiln_passes::PassError;
use kiln_runtime::RuntimeError;
use kiln_tensor::npy::NpyError;
use kiln_tensor::{DType, Shape, repr};

/// A result with kiln's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model did not load, compile or run.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error(transparent)]
    Syntax(#[from] kiln_grammar::SyntaxError),
    #[error("{}: {cause}", path.display())]
    Functions { path: PathBuf, cause: kiln_grammar::SyntaxError },
    #[error(transparent)]
    Malformed(#[from] VerifyError),
    #[error(transparent)]
    Npy(#[from] NpyError),
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("the model's text leaves out the data of {}", .0.iter().format(", "))]
    Omitted(Vec<Origin>),
    #[error(transparent)]
    Pass(PassError),
    #[error(transparent)]
    Target(#[from] kiln_schedule::TargetError),
    #[error(transparent)]
    Schedule(#[from] kiln_schedule::ScheduleError),
    #[error(transparent)]
    OpenCl(#[from] kiln_opencl::Error),
    #[cfg(feature = "native")]
    #[error(transparent)]
    Llvm(#[from] kiln_llvm::Error),
    #[error("this kiln was built without its `llvm` feature, so it has only the `interp` back end")]
    NoLlvm,
    #[error("the `interp` back end makes no native code")]
    NotNative,
    #[error("only the `opencl` back end uses a device")]
    NotOpenCl,
    #[error("the `opencl` back end needs a Linux target with one CPU")]
    OpenClTarget,
    #[error("the `opencl` back end cannot keep state in a context")]
    OpenClState,
    #[error("{} must end in .so, .a, .o, .lib, .obj or .wasm", .0.display())]
    Artifact(PathBuf),
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("the error can be measured only with code that runs on this machine: {0}")]
    Unmeasurable(Box<Error>),
    #[error("kiln cannot start a thread: {0}")]
    Thread(io::Error),
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error(transparent)]
    Tvm(#[from] kiln_tvm::TvmError),
    #[error("it is not a TVM graph, so it takes no params and no library")]
    NotTvm,
}

impl Error {
    /// Whether the fault is in kiln or a pass, and not in what they were given.
    pub fn is_internal(&self) -> bool {
        match self {
            Error::Pass(PassError::Invalid { .. }) | Error::Runtime(RuntimeError::Fault(_)) => true,
            Error::OpenCl(kiln_opencl::Error::Inexpressible { .. }) => true,
            #[cfg(feature = "native")]
            Error::Llvm(error) => error.is_internal(),
            _ => false,
        }
    }

    /// What the OpenCL function gave, if one failed here or in a compiled library.
    pub fn opencl_status(&self) -> Option<kiln_opencl::Status> {
        match self {
            Error::OpenCl(kiln_opencl::Error::Call { status, .. }) => Some(*status),
            Error::Runtime(RuntimeError::Failed { status: kiln_runtime::Status::Device, message }) => {
                kiln_opencl::Status::in_message(message)
            }
            _ => None,
        }
    }

    /// The source node that is at fault, if one is.
    pub fn origin(&self) -> Option<&Origin> {
        match self {
            Error::Pass(PassError::Expand(error)) => innermost_origin(error),
            Error::Omitted(origins) => origins.first(),
            _ => None,
        }
    }

    /// For `map_err` on writing this file.
    pub fn writing(path: &Path) -> impl FnOnce(io::Error) -> Error {
        |cause| Error::Write { path: path.into(), cause }
    }
}

fn innermost_origin(error: &ExpandError) -> Option<&Origin> {
    match error {
        ExpandError::Unsupported(operators) => operators.first().map(|operator| &operator.first),
        ExpandError::NeedsConstant { origin, .. } => Some(origin),
        ExpandError::Node { origin, cause } => {
            if let OpError::Inside(inner) = &**cause {
                innermost_origin(inner)
            } else {
                Some(origin)
            }
        }
    }
}

impl From<PassError> for Error {
    fn from(error: PassError) -> Error {
        let refusal = if let PassError::Expand(error) = &error { kiln_tvm::refusal(error) } else { None };
        refusal.map_or(Error::Pass(error), Error::Tvm)
    }
}

impl From<ExpandError> for Error {
    fn from(error: ExpandError) -> Error {
        PassError::from(error).into()
    }
}

/// Why a shape, size or value does not suit a model's inputs.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum InputError {
    #[error("the model has no input {name:?}; its inputs are {}", repr(known))]
    Unknown { name: String, known: Vec<String> },
    #[error("no input has a dim {name:?}; their dims are {}", repr(known))]
    UnknownDim { name: String, known: Vec<String> },
    #[error("input {input:?} must have the shape {declared}, not {}", repr(found))]
    Shape { input: String, declared: Shape, found: Vec<usize> },
    #[error("the shape {} of input {input:?} has more than 2^47 elements", repr(shape))]
    TooLarge { input: String, shape: Vec<usize> },
    #[error("input {input:?} has {size} for the dim {dim:?}, which is fixed to {fixed}")]
    Conflict { input: String, dim: String, size: usize, fixed: usize },
    #[error("input {input:?} is declared as {declared}, which is not a tensor")]
    NotATensor { input: String, declared: Type },
    #[error("input {input:?} must hold {expected} elements, not {found}")]
    ElementType { input: String, expected: DType, found: DType },
    #[error("input {input:?} must hold {expected} elements, and {value} is not one")]
    Range { input: String, expected: DType, value: i128 },
    #[error("input {input:?} must hold {expected} elements, and {value:e} is too large for one")]
    Overflow { input: String, expected: DType, value: f64 },
    #[error("the shape of input {0:?} cannot change once the model is in core operators")]
    Expanded(String),
    #[error("no value can be made up for input {input:?}, which is declared as {declared}")]
    NoSample { input: String, declared: Type },
}

impl InputError {
    pub(crate) fn unknown(name: &str, known: impl IntoIterator<Item = impl Display>) -> InputError {
        InputError::Unknown { name: name.into(), known: known.into_iter().map(|name| name.to_string()).collect() }
    }
}
