//! What a model takes and gives when it runs.

use crate::Tensor;

/// The run-time value of an input or output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Datum {
    /// A tensor.
    Tensor(Tensor),
    /// A list of values.
    Sequence(Vec<Datum>),
    /// A value or none.
    Optional(Option<Box<Datum>>),
}

impl Datum {
    /// The tensor, if this is one.
    pub fn as_tensor(&self) -> Option<&Tensor> {
        if let Datum::Tensor(tensor) = self { Some(tensor) } else { None }
    }
}

impl From<Tensor> for Datum {
    fn from(tensor: Tensor) -> Datum {
        Datum::Tensor(tensor)
    }
}
