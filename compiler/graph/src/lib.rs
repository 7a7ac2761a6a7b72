//! The graph IR, at both of its levels: ONNX operators, and the few core operators that they expand into.

mod allowance;
mod attribute;
mod control;
mod details;
pub mod expand;
mod fact;
pub mod formula;
mod graph;
mod kernel;
pub mod limits;
pub mod lower;
mod model;
mod op;
pub mod ops;
mod patch;
mod rewriter;
mod routine;
mod types;
mod verify;
mod visitor;

pub use allowance::{Allowance, Unevaluated};
pub use attribute::{Attribute, Placeholder};
pub use control::{If, Loop};
pub use details::Details;
pub use fact::{Fact, Relation};
pub use formula::{Array, Expr, Formula};
pub use graph::{Graph, Node, NodeId, Origin, Port, Value, ValueInfo};
pub use kernel::Kernel;
pub use model::{Function, Model};
pub use op::{OnnxOp, Op};
pub use patch::Patch;
pub use rewriter::Rewriter;
pub use routine::{Part, Routine};
pub use types::{Bundle, Type};
pub use verify::{VerifyError, Violation, verify};
pub use visitor::Visitor;
