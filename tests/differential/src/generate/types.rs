//! The classes of element types that recipes name by a letter.

use kiln::tensor::DType::{self, *};

const FLOATS: &[DType] = &[F32, F32, F32, F32, F32, F32, F32, F32, F32, F64, F16, BF16];
const SIGNED: &[DType] = &[I8, I16, I32, I64];
const UNSIGNED: &[DType] = &[U8, U16, U32, U64];

/// The types that a name stands for. Those that matter most are there several times.
pub fn class(name: &str) -> Vec<DType> {
    match &name[..1] {
        "F" => FLOATS.into(),
        "I" => [SIGNED, UNSIGNED].concat(),
        "S" => [FLOATS, SIGNED].concat(),
        "N" => [FLOATS, FLOATS, SIGNED, UNSIGNED].concat(),
        "A" => [FLOATS, FLOATS, SIGNED, UNSIGNED, &[Bool]].concat(),
        "E" => DType::ALL.iter().chain(FLOATS).copied().filter(|dtype| dtype.is_computable()).collect(),
        "Q" => vec![I8, U8],
        "X" => vec![I32, I64],
        _ => vec![DType::from_name(name).unwrap_or_else(|| panic!("there is no type {name}"))],
    }
}
