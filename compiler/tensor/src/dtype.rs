//! Element types.

use std::fmt;

use half::{bf16, f16};

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Bool,
    Signed,
    Unsigned,
    Float,
    Other,
}

macro_rules! dtypes {
    ($($variant:ident = $code:literal, $name:literal, $class:ident, $bits:literal;)*) => {
        /// An ONNX element type.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`")] $variant = $code,)*
        }

        impl DType {
            /// Every element type.
            pub const ALL: &[DType] = &[$(DType::$variant),*];

            /// The name in ONNX's text syntax.
            pub fn name(self) -> &'static str {
                match self { $(DType::$variant => $name,)* }
            }

            /// The significant bits of one element.
            pub fn bits(self) -> usize {
                match self { $(DType::$variant => $bits,)* }
            }

            fn class(self) -> Class {
                match self { $(DType::$variant => Class::$class,)* }
            }
        }
    };
}

dtypes! {
    F32 = 1, "float", Float, 32;
    U8 = 2, "uint8", Unsigned, 8;
    I8 = 3, "int8", Signed, 8;
    U16 = 4, "uint16", Unsigned, 16;
    I16 = 5, "int16", Signed, 16;
    I32 = 6, "int32", Signed, 32;
    I64 = 7, "int64", Signed, 64;
    String = 8, "string", Other, 0;
    Bool = 9, "bool", Bool, 8;
    F16 = 10, "float16", Float, 16;
    F64 = 11, "double", Float, 64;
    U32 = 12, "uint32", Unsigned, 32;
    U64 = 13, "uint64", Unsigned, 64;
    Complex64 = 14, "complex64", Other, 64;
    Complex128 = 15, "complex128", Other, 128;
    BF16 = 16, "bfloat16", Float, 16;
    F8E4M3Fn = 17, "float8e4m3fn", Float, 8;
    F8E4M3Fnuz = 18, "float8e4m3fnuz", Float, 8;
    F8E5M2 = 19, "float8e5m2", Float, 8;
    F8E5M2Fnuz = 20, "float8e5m2fnuz", Float, 8;
    U4 = 21, "uint4", Unsigned, 4;
    I4 = 22, "int4", Signed, 4;
    F4E2M1 = 23, "float4e2m1", Float, 4;
    F8E8M0 = 24, "float8e8m0", Float, 8;
    U2 = 25, "uint2", Unsigned, 2;
    I2 = 26, "int2", Signed, 2;
    F6E2M3 = 27, "float6e2m3", Float, 6;
    F6E3M2 = 28, "float6e3m2", Float, 6;
}

impl DType {
    /// The type with this `TensorProto.DataType` code.
    pub fn from_code(code: i64) -> Option<DType> {
        Self::ALL.iter().copied().find(|dtype| i64::from(dtype.code()) == code)
    }

    /// The type with this name in ONNX's text syntax.
    pub fn from_name(name: &str) -> Option<DType> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// The `TensorProto.DataType` code.
    pub fn code(self) -> i32 {
        self as i32
    }

    /// The bytes of one element in memory, where types narrower than a byte take a whole one.
    pub fn size(self) -> usize {
        self.bits().div_ceil(8)
    }

    /// Whether this is a real floating-point type of any width.
    pub fn is_float(self) -> bool {
        self.class() == Class::Float
    }

    /// Whether this is a float that is only a storage format, and is computed with as `float`.
    pub fn is_narrow_float(self) -> bool {
        self.is_float() && self.bits() < 32
    }

    /// Whether this is a signed or unsigned integer type.
    pub fn is_integer(self) -> bool {
        matches!(self.class(), Class::Signed | Class::Unsigned)
    }

    /// Whether this is a signed integer type.
    pub fn is_signed(self) -> bool {
        self.class() == Class::Signed
    }

    /// Whether compiled code can hold it: every type but strings and complex numbers.
    pub fn is_computable(self) -> bool {
        self.class() != Class::Other
    }

    /// The least and greatest value of an integer type or of `bool`.
    pub fn integer_range(self) -> Option<(i128, i128)> {
        match self.class() {
            Class::Bool => Some((0, 1)),
            Class::Signed => Some((-(1 << (self.bits() - 1)), (1 << (self.bits() - 1)) - 1)),
            Class::Unsigned => Some((0, (1 << self.bits()) - 1)),
            Class::Float | Class::Other => None,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A Rust type that is laid out as one element of a tensor.
pub trait Element: bytemuck::Pod {
    /// The element type it stands for.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {
        $(impl Element for $rust { const DTYPE: DType = DType::$dtype; })*
    };
}

elements!(f32 => F32, f64 => F64, f16 => F16, bf16 => BF16, i8 => I8, i16 => I16, i32 => I32, i64 => I64);
elements!(u8 => U8, u16 => U16, u32 => U32, u64 => U64);
