//! The types of graph values.

use std::fmt;

use kiln_tensor::{DType, Printer, Repr, TensorType};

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

/// How a value of ONNX is spelled in tensors, which are all that core operators know.
///
/// First comes the tensor itself, or the elements of all of a sequence's tensors along one axis. For a sequence an
/// `int64` matrix follows, with each tensor's shape in a row of [`MAX_RANK`](crate::expand::MAX_RANK) that is padded
/// with -1. For an optional a scalar `bool` comes last, and says whether there is a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bundle {
    /// Whether it is a sequence.
    pub sequence: bool,
    /// Whether it is an optional.
    pub optional: bool,
}

impl Bundle {
    /// The number of tensors.
    pub fn tensor_count(self) -> usize {
        1 + usize::from(self.sequence) + usize::from(self.optional)
    }
}

impl From<TensorType> for Type {
    fn from(tensor: TensorType) -> Type {
        Type::Tensor(tensor)
    }
}

impl Repr for Type {
    fn repr(&self, printer: &mut Printer) -> fmt::Result {
        write!(printer, "{self}")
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
