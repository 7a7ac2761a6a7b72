//! Loads and calls libraries that kiln compiled.
//!
//! ```no_run
//! use kiln_runtime::Library;
//! use kiln_runtime::tensor::Tensor;
//!
//! let mut context = Library::open("libmodel.so")?.context(1)?;
//! let outputs = context.run(&[Tensor::new(&[1, 2], &[0.5f32, 2.0]).into()])?;
//! # Ok::<(), kiln_runtime::RuntimeError>(())
//! ```

pub mod abi;
mod call;
mod context;
mod descriptor;
mod direct;
mod error;
mod flatten;
mod library;
mod state;

pub use abi::{Entry, KernelProfile, Status};
pub use call::Call;
pub use context::{Context, Machine};
pub use descriptor::{Cost, Descriptor, Extent, KernelInfo, Port, StateInfo};
pub use error::RuntimeError;
pub use kiln_tensor as tensor;
pub use library::Library;
