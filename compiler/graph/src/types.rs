//! The types of graph values.

use std::fmt;

use kiln_tensor::{DType, TensorType};

/// What is known of a value's type.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Type {
    /// Nothing.
    #[default]
    Unknown,
    /// A tensor of known rank.
    Tensor(TensorType),
    /// A tensor of unknown rank.
    Unranked(DType),
    /// A list of values.
    Sequence(Box<Type>),
    /// A value or none.
    Optional(Box<Type>),
    /// A map from keys to values.
    Map(DType, Box<Type>),
}

impl Type {
    /// The tensor type, if this is a tensor of known rank.
    pub fn as_tensor(&self) -> Option<&TensorType> {
        if let Type::Tensor(tensor) = self { Some(tensor) } else { None }
    }
}

impl From<TensorType> for Type {
    fn from(tensor: TensorType) -> Type {
        Type::Tensor(tensor)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Type::Unknown => f.write_str("?"),
            Type::Tensor(tensor) => tensor.fmt(f),
            Type::Unranked(dtype) => write!(f, "{dtype}[..]"),
            Type::Sequence(item) => write!(f, "seq({item})"),
            Type::Optional(item) => write!(f, "optional({item})"),
            Type::Map(key, value) => write!(f, "map({key}, {value})"),
        }
    }
}
