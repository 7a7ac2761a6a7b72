//! One array of a NumPy file.

use std::io::{self, Read, Write};

use itertools::Itertools;
use npyz::{Endianness, Field, TypeChar, TypeStr, WriteOptions, WriterBuilder};

use super::NpyError;
use super::header::Header;
use crate::{DType, Tensor, TensorError};

/// The element types that NumPy has too, apart from strings.
const NATIVE: [(DType, TypeChar); 14] = [
    (DType::Bool, TypeChar::Bool),
    (DType::U8, TypeChar::Uint),
    (DType::U16, TypeChar::Uint),
    (DType::U32, TypeChar::Uint),
    (DType::U64, TypeChar::Uint),
    (DType::I8, TypeChar::Int),
    (DType::I16, TypeChar::Int),
    (DType::I32, TypeChar::Int),
    (DType::I64, TypeChar::Int),
    (DType::F16, TypeChar::Float),
    (DType::F32, TypeChar::Float),
    (DType::F64, TypeChar::Float),
    (DType::Complex64, TypeChar::Complex),
    (DType::Complex128, TypeChar::Complex),
];

/// Elements of a type that NumPy has, plain or as the one field of a record.
pub(super) struct Array {
    pub field: Option<String>,
    pub elements: Tensor,
}

impl Array {
    pub fn from_tensor(tensor: &Tensor) -> Result<Array, NpyError> {
        let (dtype, carrier) = (tensor.dtype(), carrier(tensor.dtype()));
        Ok(Array { field: (carrier != dtype).then(|| dtype.name().into()), elements: reinterpret(tensor, carrier)? })
    }

    pub fn into_tensor(self) -> Result<Tensor, NpyError> {
        let Some(field) = self.field else { return Ok(self.elements) };
        let dtype = DType::from_name(&field).filter(|&dtype| carrier(dtype) == self.elements.dtype());
        let dtype = dtype.ok_or_else(|| NpyError::ElementType(format!("{field:?} of {}", self.elements.dtype())))?;
        Ok(reinterpret(&self.elements, dtype)?)
    }

    pub fn read(mut reader: impl Read) -> Result<Array, NpyError> {
        let Header { field, ty, is_fortran, shape } = Header::read(&mut reader)?;
        if ty.type_char() == TypeChar::Object {
            return Err(NpyError::Pickled);
        }
        let unsupported = || NpyError::ElementType(format!("'{ty}'"));
        let size = ty.num_bytes().filter(|&size| size > 0).ok_or_else(unsupported)?;
        let expected = shape.iter().try_fold(size, |bytes, &size| bytes.checked_mul(size));
        let expected = expected.ok_or_else(|| TensorError::TooLarge(shape.clone()))?;
        let mut data = Vec::new();
        reader.take(expected as u64).read_to_end(&mut data)?;
        if data.len() < expected {
            return Err(NpyError::Truncated { found: data.len(), expected });
        }
        if ty.endianness() == Endianness::Big {
            data.chunks_mut(word_size(ty.type_char(), size)).for_each(<[u8]>::reverse);
        }
        if is_fortran {
            data = to_row_major(&data, &shape, size);
        }
        let elements = match ty.type_char() {
            TypeChar::UnicodeStr => Tensor::from_strings(shape, &data.chunks(size).map(from_utf32).collect_vec()),
            TypeChar::ByteStr => Tensor::from_strings(shape, &data.chunks(size).map(unpadded).collect_vec()),
            TypeChar::Bool => Tensor::from_bytes(DType::Bool, shape, data.iter().map(|&x| x.min(1)).collect_vec()),
            // This is how NumPy saves an `ml_dtypes.bfloat16`, and no other type that it lacks has two bytes.
            TypeChar::RawData if size == 2 => Tensor::from_bytes(DType::BF16, shape, data),
            kind => {
                let native = NATIVE.into_iter().find(|&(dtype, ours)| ours == kind && dtype.size() == size);
                Tensor::from_bytes(native.ok_or_else(unsupported)?.0, shape, data)
            }
        };
        Ok(Array { field, elements: elements? })
    }

    pub fn write(&self, mut writer: impl Write) -> Result<(), NpyError> {
        let dtype = self.elements.dtype();
        let (descr, data) = match NATIVE.into_iter().find(|&(native, _)| native == dtype) {
            Some((_, kind)) => (format!("<{}{}", kind.to_str(), dtype.size()), self.elements.bytes().clone()),
            None => {
                let (descr, data) = fixed_width(&self.elements.to_strings().unwrap_or_default());
                (descr, data.into())
            }
        };
        let plain = npyz::DType::Plain(descr.parse::<TypeStr>().map_err(io::Error::other)?);
        let dtype = match self.field.clone() {
            Some(name) => npyz::DType::Record(vec![Field { name, dtype: plain }]),
            None => plain,
        };
        let shape = self.elements.shape().iter().map(|&size| size as u64).collect_vec();
        WriteOptions::new_header_only().dtype(dtype).shape(&shape).writer(&mut writer).write_header_only()?;
        Ok(writer.write_all(&data)?)
    }
}

/// The type of NumPy's that holds elements of `dtype`.
fn carrier(dtype: DType) -> DType {
    match dtype {
        _ if dtype == DType::String || NATIVE.iter().any(|&(native, _)| native == dtype) => dtype,
        DType::BF16 => DType::U16,
        _ if dtype.is_signed() => DType::I8,
        _ => DType::U8,
    }
}

fn reinterpret(tensor: &Tensor, dtype: DType) -> Result<Tensor, TensorError> {
    Tensor::from_bytes(dtype, tensor.shape().into(), tensor.bytes().clone())
}

/// The size of the units within an element that byte order applies to.
fn word_size(kind: TypeChar, size: usize) -> usize {
    match kind {
        TypeChar::Complex => size / 2,
        TypeChar::UnicodeStr => size_of::<char>(),
        TypeChar::ByteStr => 1,
        _ => size,
    }
}

fn to_row_major(data: &[u8], shape: &[usize], size: usize) -> Vec<u8> {
    let mut reordered = Vec::with_capacity(data.len());
    for position in 0..data.len() / size {
        let (_, source) = shape.iter().rfold((position, 0), |(rest, source), &n| (rest / n, source * n + rest % n));
        reordered.extend(&data[source * size..][..size]);
    }
    reordered
}

fn unpadded(string: &[u8]) -> &[u8] {
    &string[..string.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}

fn from_utf32(string: &[u8]) -> String {
    let codes = string.as_chunks().0.iter().map(|&code| u32::from_le_bytes(code));
    let padded: String = codes.map(|code| char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)).collect();
    padded.trim_end_matches('\0').into()
}

/// The type and data of strings padded to one width: text if all are UTF-8, and otherwise bytes.
fn fixed_width(strings: &[&[u8]]) -> (String, Vec<u8>) {
    let utf32 = |text: &str| text.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect_vec();
    let (kind, unit, strings) = match strings.iter().map(|string| str::from_utf8(string).map(utf32)).try_collect() {
        Ok(texts) => ("<U", size_of::<char>(), texts),
        Err(_) => ("|S", 1, strings.iter().map(|string| string.to_vec()).collect_vec()),
    };
    let width = strings.iter().map(Vec::len).fold(unit, usize::max);
    let data = strings.into_iter().flat_map(|string| string.into_iter().pad_using(width, |_| 0));
    (format!("{kind}{}", width / unit), data.collect())
}
