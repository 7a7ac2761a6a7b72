//! Graph passes and the pipeline that runs them.
//!
//! A pass never changes what a model computes, and leaves a graph that the verifier accepts.

mod cse;
mod dce;
mod fold;
mod onnx;
mod pass;
mod pipeline;
mod registry;

pub use cse::cse;
pub use dce::dce;
pub use fold::fold;
pub use pass::{GraphPass, ModelPass, Pass, PassError};
pub use pipeline::{Pipeline, Progress, Stage};
pub use registry::Registry;
