//! The header of a `.npy` file: a dictionary in Python's syntax.
//!
//! `npyz` would allocate whatever length the file claims, and trust its sizes not to overflow.

use std::io::{ErrorKind, Read};

use npyz::TypeStr;
use py_literal::Value;

use super::NpyError;

const MAGIC: &[u8] = b"\x93NUMPY";
/// The longest header that NumPy reads by default.
const LENGTH_LIMIT: u32 = 10_000;
/// NumPy's own.
const RANK_LIMIT: usize = 64;
/// The parser takes exponential time in the nesting of brackets. Records of one field need 4 in all.
const BRACKET_LIMIT: usize = 8;

/// What a file says of its array.
pub(super) struct Header {
    /// The name of the one field, if the elements are records.
    pub field: Option<String>,
    pub ty: TypeStr,
    pub is_fortran: bool,
    pub shape: Vec<usize>,
}

impl Header {
    pub fn read(reader: &mut impl Read) -> Result<Header, NpyError> {
        let dictionary = parse(&text(reader)?)?;
        let entry = |name: &str| dictionary.iter().find(|(key, _)| key.as_string().is_some_and(|key| key == name));
        let [Some((_, descr)), Some((_, Value::Boolean(is_fortran))), Some((_, Value::Tuple(sizes)))] =
            ["descr", "fortran_order", "shape"].map(entry)
        else {
            return Err(NpyError::Header("its header lacks a dtype, an order or a shape"));
        };
        let shape: Option<Vec<usize>> = sizes.iter().map(|size| size.as_integer()?.try_into().ok()).collect();
        let shape = shape.filter(|shape| shape.len() <= RANK_LIMIT).ok_or(NpyError::Header("its shape is invalid"))?;
        let (field, ty) = element_type(descr).ok_or_else(|| NpyError::ElementType(descr.to_string()))?;
        Ok(Header { field, ty, is_fortran: *is_fortran, shape })
    }
}

fn text(reader: &mut impl Read) -> Result<String, NpyError> {
    let mut start = Vec::new();
    reader.take(MAGIC.len() as u64 + 2).read_to_end(&mut start)?;
    let length_size = match start.strip_prefix(MAGIC) {
        Some([1, 0]) => size_of::<u16>(),
        Some([2 | 3, 0]) => size_of::<u32>(),
        _ if start.starts_with(b"PK") => return Err(NpyError::Header("it is a .npz archive")),
        _ => return Err(NpyError::Header("it does not begin as one")),
    };
    let mut fill = |bytes: &mut [u8]| {
        reader.read_exact(bytes).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => NpyError::Header("it is truncated within its header"),
            _ => error.into(),
        })
    };
    let mut length = [0; size_of::<u32>()];
    fill(&mut length[..length_size])?;
    let length = Some(u32::from_le_bytes(length)).filter(|&length| length <= LENGTH_LIMIT);
    let mut text = vec![0; length.ok_or(NpyError::Header("its header is too long"))? as usize];
    fill(&mut text)?;
    Ok(String::from_utf8_lossy(&text).into())
}

fn parse(text: &str) -> Result<Vec<(Value, Value)>, NpyError> {
    if text.matches(['(', '[', '{']).count() > BRACKET_LIMIT {
        return Err(NpyError::ElementType("of nested or many fields".into()));
    }
    match text.trim_end().parse() {
        Ok(Value::Dict(entries)) => Ok(entries),
        _ => Err(NpyError::Header("its header is malformed")),
    }
}

fn element_type(descr: &Value) -> Option<(Option<String>, TypeStr)> {
    let (field, ty) = match descr.as_list().map(Vec::as_slice) {
        None => (None, descr),
        Some([Value::Tuple(field)]) if let [Value::String(name), ty] = &field[..] => (Some(name.clone()), ty),
        Some(_) => return None,
    };
    Some((field, ty.as_string()?.parse().ok()?))
}
