//! Expanding ONNX operators into core operators.

mod errors;
mod functions;
mod model;
mod sizes;
mod values;
mod visitor;
