//! The types of loop IR values.

use kiln_tensor::DType;

/// The type of one lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Scalar {
    /// One byte in memory, where anything but 0 is true.
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F32,
    F64,
    /// An address; never a vector. It has eight bytes in memory, of which a 32-bit target uses the first four.
    Ptr,
}

impl Scalar {
    /// The type in which elements of `dtype` are computed with: narrow floats widen to `F32`.
    pub fn computing(dtype: DType) -> Scalar {
        if dtype.is_narrow_float() { Scalar::F32 } else { Scalar::storing(dtype) }
    }

    /// The type in which elements of `dtype` lie in memory: narrow floats are bit patterns.
    pub fn storing(dtype: DType) -> Scalar {
        match dtype {
            DType::Bool => Scalar::Bool,
            DType::F32 => Scalar::F32,
            DType::F64 => Scalar::F64,
            _ => Scalar::integer(dtype.size(), dtype.is_signed()),
        }
    }

    /// The narrowest integer type of at least `size` bytes, up to eight.
    pub fn integer(size: usize, signed: bool) -> Scalar {
        let (with_sign, without) = match size {
            0 | 1 => (Scalar::I8, Scalar::U8),
            2 => (Scalar::I16, Scalar::U16),
            3 | 4 => (Scalar::I32, Scalar::U32),
            _ => (Scalar::I64, Scalar::U64),
        };
        if signed { with_sign } else { without }
    }

    /// The bytes it takes in memory.
    pub fn size(self) -> usize {
        match self {
            Scalar::Bool | Scalar::I8 | Scalar::U8 => 1,
            Scalar::I16 | Scalar::U16 => 2,
            Scalar::I32 | Scalar::U32 | Scalar::F32 => 4,
            Scalar::I64 | Scalar::U64 | Scalar::F64 | Scalar::Ptr => 8,
        }
    }

    /// Whether it is `F32` or `F64`.
    pub fn is_float(self) -> bool {
        matches!(self, Scalar::F32 | Scalar::F64)
    }

    /// Whether it is a signed or unsigned integer.
    pub fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Scalar::Bool | Scalar::Ptr)
    }

    /// Whether it is a signed integer.
    pub fn is_signed(self) -> bool {
        matches!(self, Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::I64)
    }

    /// A vector of this type.
    pub fn x(self, lanes: usize) -> Type {
        Type { scalar: self, lanes }
    }
}

/// A scalar, or a vector of any number of lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    /// The type of each lane.
    pub scalar: Scalar,
    /// 1 for a scalar.
    pub lanes: usize,
}

impl Type {
    /// The bytes it takes in memory.
    pub fn size(self) -> usize {
        self.scalar.size() * self.lanes
    }
}

impl From<Scalar> for Type {
    fn from(scalar: Scalar) -> Type {
        scalar.x(1)
    }
}
