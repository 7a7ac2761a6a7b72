//! Why a device cannot be found, or code cannot be written for it.

use std::sync::Arc;

use crate::Status;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a device cannot be found, or code cannot be written for it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error(
        "cannot load libOpenCL.so.1; install an OpenCL loader (Debian: ocl-icd-libopencl1) and a driver: \
         your GPU maker's, or PoCL for the CPU (pocl-opencl-icd)"
    )]
    NoLoader,
    #[error(
        "there is no OpenCL device; install a driver: your GPU maker's, or PoCL for the CPU (Debian: pocl-opencl-icd)"
    )]
    NoDevice,
    #[error("there is no OpenCL device {number}; `kiln devices` lists {count}, counting from 0")]
    NoSuchDevice { number: usize, count: usize },
    #[error("{call} failed with {status}: {}", status.hint())]
    Call { call: &'static str, status: Status },
    /// A schedule is at fault.
    #[error("OpenCL C cannot express `{what}` in the function {function}")]
    Inexpressible { function: Arc<str>, what: String },
}
