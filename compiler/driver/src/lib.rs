//! An ahead-of-time compiler for ONNX models.
//!
//! ```
//! use kiln::tensor::Tensor;
//! use kiln::{Backend, Options, Values};
//!
//! let model = kiln::parse(r#"<ir_version: 10, opset_import: ["": 21]> m (float[n] x) => (float[n] y) { y = Relu(x) }"#)?;
//! let program = kiln::compile(model, &Options { backend: Backend::Interp, ..Options::default() })?;
//! let inputs = Values::from([("x".into(), Tensor::vector(&[-1.0f32, 2.0]).into())]);
//! assert_eq!(program.session(1)?.run(&inputs)?["y"], Tensor::vector(&[0.0f32, 2.0]).into());
//! # Ok::<(), kiln::Error>(())
//! ```
//!
//! With the default back end, [`Program::write`] makes a native library and its C header.

mod bindings;
pub mod build;
mod data;
mod error;
mod load;
#[cfg_attr(not(feature = "native"), path = "no_native.rs")]
mod native;
mod observer;
mod options;
mod program;
mod session;
mod signature;
mod stack;
pub mod testing;
mod tuning;
mod verify;

pub use bindings::{Bindings, inputs_of, specialise};
pub use data::{Values, distance, numbers, random_tensor};
pub use error::{Error, InputError, Result};
pub use kiln_grammar::print;
pub use kiln_schedule::{Feedback, Precision, Storage};
pub use load::{load, load_functions, load_tvm_graph, parse, save};
pub use observer::{Observer, Step};
pub use options::{Backend, Options};
pub use program::{Program, compile, host_cpu, library_name};
pub use session::Session;
pub use signature::Signature;
pub use stack::on_deep_stack;
pub use tuning::{Layer, Tuning, compile_within};
pub use verify::{Cause, Departure, Verdict, verify};
pub use {
    kiln_formats as formats, kiln_grammar as grammar, kiln_graph as graph, kiln_loops as loops, kiln_opencl as opencl,
    kiln_passes as passes, kiln_runtime as runtime, kiln_tensor as tensor, kiln_tvm as tvm,
};
