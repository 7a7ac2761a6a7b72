//! The element types of DLPack, as TVM uses them.

use std::fmt;

use kiln_tensor::DType;

const INT: u8 = 0;
const UINT: u8 = 1;
const FLOAT: u8 = 2;
const BFLOAT: u8 = 4;
const FAMILIES: [(u8, &str); 4] = [(INT, "int"), (UINT, "uint"), (FLOAT, "float"), (BFLOAT, "bfloat")];

/// The code and bits of each type that kiln and TVM store alike.
const SHARED: [(DType, u8, u8); 13] = [
    (DType::Bool, UINT, 1),
    (DType::I8, INT, 8),
    (DType::I16, INT, 16),
    (DType::I32, INT, 32),
    (DType::I64, INT, 64),
    (DType::U8, UINT, 8),
    (DType::U16, UINT, 16),
    (DType::U32, UINT, 32),
    (DType::U64, UINT, 64),
    (DType::F16, FLOAT, 16),
    (DType::F32, FLOAT, 32),
    (DType::F64, FLOAT, 64),
    (DType::BF16, BFLOAT, 16),
];

/// `DLDataType`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct DlType {
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
}

impl DlType {
    /// Reads a name such as `float32`, `int8x4` or `bool`.
    pub fn parse(name: &str) -> Option<DlType> {
        if name == "bool" {
            return DlType::of(DType::Bool);
        }
        let (code, size) = FAMILIES.iter().find_map(|&(code, family)| Some((code, name.strip_prefix(family)?)))?;
        let (bits, lanes) = size.split_once('x').unwrap_or((size, "1"));
        Some(DlType { code, bits: bits.parse().ok()?, lanes: lanes.parse().ok()? })
    }

    pub fn of(dtype: DType) -> Option<DlType> {
        SHARED.iter().find(|shared| shared.0 == dtype).map(|&(_, code, bits)| DlType { code, bits, lanes: 1 })
    }

    /// The element type of one lane.
    pub fn dtype(self) -> Option<DType> {
        let shared = SHARED.iter().find(|&&(_, code, bits)| (code, bits) == (self.code, self.bits));
        shared.filter(|_| self.lanes > 0).map(|shared| shared.0)
    }

    /// The shape of a kiln tensor with these dims, in which the lanes of a vector type are a last axis.
    pub fn shape(self, dims: &[usize]) -> Vec<usize> {
        dims.iter().copied().chain((self.lanes > 1).then_some(self.lanes.into())).collect()
    }
}

impl fmt::Display for DlType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "code {}, {} bits, {} lanes", self.code, self.bits, self.lanes)
    }
}
