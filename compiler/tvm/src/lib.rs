//! Reads and runs the bundles of TVM's graph executor: graph JSON, params and a compiled library.
//!
//! ```no_run
//! use kiln_tvm::{Executor, Graph, Library, from_ndarray, ndarray, params, to_ndarray};
//!
//! let mut executor = Executor::new(&Graph::load("graph.json")?, &Library::open("model.so")?, 0)?;
//! executor.set_params(&params::load("graph.params")?)?;
//! executor.set_input("data", &from_ndarray(&ndarray::Array4::<f32>::zeros((1, 3, 224, 224))))?;
//! let scores: ndarray::Array2<f32> = to_ndarray(&executor.run()?[0])?;
//! # Ok::<(), kiln_tvm::TvmError>(())
//! ```

mod array;
mod attributes;
mod dltype;
mod error;
mod executor;
mod graph;
#[cfg(feature = "import")]
mod import;
mod json;
pub mod params;

pub use array::{from_ndarray, to_ndarray};
pub use error::{Place, Result, TvmError};
pub use executor::{Executor, Library, Timing};
pub use graph::Graph;
#[cfg(feature = "import")]
pub use import::{import, is_opaque, refusal};
pub use ndarray;
pub use params::Params;
