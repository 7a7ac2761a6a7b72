//! Graph passes and the pipeline that runs them.
//!
//! A pass never changes what a model computes, and leaves a graph that the verifier accepts.

mod applied;
mod cse;
mod dce;
mod dot;
mod fold;
mod fuse;
mod integer;
mod layout;
mod mirror;
mod onnx;
mod pass;
pub mod pattern;
mod pipeline;
mod registry;
mod rewrite;
mod simplify;
mod trim;
mod varying;
mod views;

pub use cse::cse;
pub use dce::dce;
pub use dot::{Dot, neighbourhood};
pub use fold::fold;
pub use fuse::fuse;
pub use integer::integer;
pub use layout::layout;
pub use mirror::mirror;
pub use pass::{GraphPass, ModelPass, Pass, PassError, Remark};
pub use pipeline::{Pipeline, Progress, Stage};
pub use registry::Registry;
pub use simplify::simplify;
pub use trim::trim;
pub use varying::varying;
