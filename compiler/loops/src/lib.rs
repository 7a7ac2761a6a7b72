//! The loop IR: typed SSA with structured loops, explicit vectors and masks.
//!
//! Kernels and the host program are both written in it, through [`Builder`]. It knows nothing of graphs or ONNX.

mod builder;
mod display;
pub mod interp;
mod ir;
pub mod math;
mod module;
mod platform;
mod types;
mod val;
mod verify;

pub use builder::Builder;
pub use ir::{AtomicOp, BinaryOp, Block, Callee, CompareOp, Inst, Op, UnaryOp, ValueId};
pub use module::{Data, Function, Linkage, Module};
pub use platform::{Architecture, Platform, System};
pub use types::{Scalar, Type};
pub use val::{Operand, Val};
pub use verify::{VerifyError, verify};
