//! What can go wrong in the back end.

use std::io;
use std::path::{Path, PathBuf};

use inkwell::builder::BuilderError;
use inkwell::support::LLVMString;
use inkwell::values::InstructionValueError;
use itertools::Itertools;
use kiln_loops::{Platform, VerifyError};

use crate::link::{Artifact, LINKERS};

/// Why no code was made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The triple names another architecture or system.
    #[error("cannot compile for `{0}`: the targets are {targets}", targets = Platform::ALL.iter().format(", "))]
    UnsupportedTarget(String),
    /// LLVM has no such processor.
    #[error("`{name}` is not a CPU that LLVM knows for {triple}")]
    UnknownCpu {
        /// The name that was asked for.
        name: String,
        /// The target.
        triple: String,
    },
    /// The platform has a short list of processors, without this one.
    #[error("`{name}` is not a CPU of {platform}, which has {}", known.join(" and "))]
    #[allow(missing_docs)]
    UnlistedCpu { name: String, platform: Platform, known: Vec<&'static str> },
    /// Several processors were named for a platform where a program cannot ask which one it runs on.
    #[error("code for {0} cannot choose among CPUs: compile it once for each")]
    NoChoice(String),
    /// The platform has no such kind of file.
    #[error("{artifact} cannot be made for {platform}: {}", Artifact::advice(*platform))]
    #[allow(missing_docs)]
    UnsupportedArtifact { artifact: Artifact, platform: Platform },
    /// Code could not reach all of the data.
    #[error("the weights take {bytes} bytes, and {artifact} holds at most {most}; on Linux they can go into a file")]
    #[allow(missing_docs)]
    TooMuchData { bytes: usize, artifact: Artifact, most: usize },
    /// An exported or external function has a name that C could not spell.
    #[error("{0:?} is not a C identifier")]
    BadSymbol(String),
    /// The linker is not installed.
    #[error("cannot find the linker: install LLVM's lld, so that `{names}` runs", names = LINKERS.join("` or `"))]
    NoLinker,
    /// The linker ran and failed.
    #[error("the linker failed: {0}")]
    Linker(String),
    /// A file could not be read, written or run.
    #[error("{}: {source}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
    /// The module does not verify.
    #[error("malformed loop IR: {0}")]
    Malformed(#[from] VerifyError),
    /// LLVM or the object writer refused what this crate gave it.
    #[error("code generation failed: {0}")]
    Internal(String),
}

impl Error {
    /// Whether the fault is in kiln itself, and not in the request or the system.
    pub fn is_internal(&self) -> bool {
        matches!(self, Error::Malformed(_) | Error::Internal(_))
    }

    /// For `map_err` on an operation on this file.
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
        |source| Error::Io { path: path.into(), source }
    }
}

macro_rules! internal {
    ($($cause:ty),*) => {$(
        impl From<$cause> for Error {
            fn from(cause: $cause) -> Error {
                Error::Internal(cause.to_string())
            }
        }
    )*};
}

internal!(
    BuilderError,
    LLVMString,
    InstructionValueError,
    object::write::Error,
    object::build::Error,
    object::read::Error
);
internal!(rayon::ThreadPoolBuildError);
