//! Element types, tensors and symbolic dims: the vocabulary that every layer of kiln shares.

mod datum;
mod dim;
mod dtype;
pub mod npy;
mod repr;
mod shape;
mod tensor;

pub use datum::Datum;
pub use dim::{Atom, Dim, Symbol, Term, Var};
pub use dtype::{DType, Element};
pub use repr::{Printed, Printer, Repr, repr};
pub use shape::{Shape, TensorType};
pub use tensor::{Tensor, TensorError};
