//! Expanding ONNX operators into core operators.

mod errors;
mod formulas;
mod functions;
mod model;
mod sizes;
mod values;
mod visitor;
