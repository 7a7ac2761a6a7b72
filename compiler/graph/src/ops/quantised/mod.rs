//! Operators on quantised tensors, whose codes stand for `(code - zero point) * scale`.

pub(crate) mod codes;
pub(crate) mod integer;
mod linear;
mod products;

pub use linear::{DequantizeLinear, DynamicQuantizeLinear, Granularity, QuantizeLinear};
pub use products::{ConvInteger, MatMulInteger, QLinearConv, QLinearMatMul};
