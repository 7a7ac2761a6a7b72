//! Tensors to and from `TensorProto`.

use std::mem::take;

use bytes::Bytes;
use itertools::Itertools;
use kiln_tensor::{DType, Dim, Tensor, TensorError, TensorType};

use crate::Problem;
use crate::external::Folder;
use crate::proto::tensor_proto::DataLocation;
use crate::proto::{SparseTensorProto, TensorProto};

/// The most bytes that the sparse tensors of one file may take once they are dense.
pub(crate) const DENSE_LIMIT: usize = 1 << 29;

/// The tensor in a message that holds its own data.
pub fn decode_tensor(proto: &TensorProto) -> Result<Tensor, Problem> {
    take_tensor(&mut proto.clone(), &mut Folder::new(None))
}

/// A message with the tensor as raw data.
pub fn encode_tensor(tensor: &Tensor) -> TensorProto {
    put_tensor(tensor, TensorProto::default())
}

/// Fills in the type and data of a message.
pub(crate) fn put_tensor(tensor: &Tensor, mut proto: TensorProto) -> TensorProto {
    proto.data_type = tensor.dtype().code();
    proto.dims = tensor.shape().iter().map(|&size| size as i64).collect();
    match (tensor.dtype(), tensor.dtype().bits()) {
        (DType::String, _) => proto.string_data = tensor.to_strings().into_iter().flatten().map(Vec::from).collect(),
        (_, bits @ ..8) => proto.raw_data = pack(tensor.bytes(), bits).into(),
        _ => proto.raw_data = tensor.bytes().clone(),
    }
    proto
}

/// The element type and shape of a message.
pub(crate) fn tensor_type(proto: &TensorProto) -> Result<TensorType, Problem> {
    layout(proto).map(|(dtype, shape)| TensorType { dtype, shape: shape.into_iter().collect() })
}

fn layout(proto: &TensorProto) -> Result<(DType, Vec<usize>), Problem> {
    let dtype = DType::from_code(proto.data_type.into()).ok_or(Problem::ElementType(proto.data_type))?;
    Ok((dtype, shape(&proto.dims)?))
}

fn shape(dims: &[i64]) -> Result<Vec<usize>, Problem> {
    let sizes = dims.iter().map(|&size| usize::try_from(size));
    let shape: Vec<usize> = sizes.try_collect().map_err(|_| Problem::NegativeSize(dims.into()))?;
    let bound = shape.iter().fold(1usize, |count, &size| count.saturating_mul(size.max(1)));
    if bound > Dim::LIMIT as usize { Err(TensorError::TooLarge(shape).into()) } else { Ok(shape) }
}

/// Takes the tensor out of a message, which keeps its name, doc string and metadata.
pub(crate) fn take_tensor(proto: &mut TensorProto, folder: &mut Folder) -> Result<Tensor, Problem> {
    let rest = TensorProto {
        name: take(&mut proto.name),
        doc_string: take(&mut proto.doc_string),
        metadata_props: take(&mut proto.metadata_props),
        ..TensorProto::default()
    };
    let proto = std::mem::replace(proto, rest);
    let (dtype, shape) = layout(&proto)?;
    let count: usize = shape.iter().product();
    let packed_length = (count * dtype.bits()).div_ceil(8);
    let packed = if proto.segment.is_some() {
        return Err(Problem::Segmented);
    } else if dtype == DType::String {
        return Ok(Tensor::from_strings(shape, &proto.string_data)?);
    } else if proto.data_location() == DataLocation::External {
        folder.read(&proto.external_data, packed_length)?
    } else if proto.raw_data.is_empty() {
        pack_typed_data(&proto, dtype, &shape)?.into()
    } else {
        proto.raw_data
    };
    if packed.len() != packed_length {
        return Err(TensorError::Length { dtype, shape, expected: packed_length, found: packed.len() }.into());
    }
    let data = match dtype {
        DType::Bool => packed.iter().map(|&byte| u8::from(byte != 0)).collect(),
        _ if dtype.bits() < 8 => unpack(&packed, dtype, count),
        _ => packed,
    };
    Ok(Tensor::from_bytes(dtype, shape, data)?)
}

/// The raw data that the list of numbers in a message stands for.
fn pack_typed_data(proto: &TensorProto, dtype: DType, shape: &[usize]) -> Result<Vec<u8>, Problem> {
    let mut bytes = match dtype {
        DType::F32 | DType::Complex64 => proto.float_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::F64 | DType::Complex128 => proto.double_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::I64 => narrow(&proto.int64_data, dtype)?,
        DType::U32 | DType::U64 => narrow(&proto.uint64_data, dtype)?,
        _ => narrow(&proto.int32_data, dtype)?,
    };
    // The 4-bit and 2-bit types are listed as packed bytes, and the 6-bit ones singly.
    if !matches!(dtype.bits(), 2 | 4) {
        let (expected, found) = (shape.iter().product(), bytes.len() / dtype.size());
        if expected != found {
            return Err(TensorError::Count { shape: shape.into(), expected, found }.into());
        }
    }
    if dtype.bits() == 6 {
        bytes = pack(&bytes, 6);
    }
    Ok(bytes)
}

/// The low bytes of each integer. Writers differ on the sign of bit patterns, so either is accepted.
fn narrow(integers: &[impl Copy + Into<i128>], dtype: DType) -> Result<Vec<u8>, Problem> {
    let bits = 8 * dtype.size();
    let exact = dtype.integer_range().filter(|_| dtype.is_integer() && dtype.bits() >= 8);
    let (least, greatest) = exact.unwrap_or((-1 << (bits - 1), (1 << bits) - 1));
    let mut bytes = Vec::with_capacity(integers.len() * dtype.size());
    for &integer in integers {
        let value: i128 = integer.into();
        if value < least || value > greatest {
            return Err(Problem::Range { value, dtype });
        }
        bytes.extend(&value.to_le_bytes()[..dtype.size()]);
    }
    Ok(bytes)
}

/// Elements of fewer than 8 bits as one stream, the first in the lowest bits. Eight of them fill `bits` bytes.
fn pack(elements: &[u8], bits: usize) -> Vec<u8> {
    let groups = elements.chunks(8).flat_map(|group| {
        let word = group.iter().rfold(0u64, |word, &element| word << bits | u64::from(element) & ((1 << bits) - 1));
        word.to_le_bytes().into_iter().take((group.len() * bits).div_ceil(8))
    });
    groups.collect()
}

fn unpack(packed: &[u8], dtype: DType, count: usize) -> Bytes {
    let (bits, spare) = (dtype.bits(), 8 - dtype.bits());
    let raised = packed.chunks(bits).flat_map(|group| {
        let word = group.iter().rfold(0u64, |word, &byte| word << 8 | u64::from(byte));
        (0..8).map(move |position| ((word >> (position * bits)) as u8) << spare)
    });
    raised.take(count).map(|high| if dtype.is_signed() { (high as i8 >> spare) as u8 } else { high >> spare }).collect()
}

/// Takes a sparse tensor out of a message as a dense one, whose size comes off `budget`.
pub(crate) fn take_sparse(
    proto: &mut SparseTensorProto,
    folder: &mut Folder,
    budget: &mut usize,
) -> Result<Tensor, Problem> {
    let shape = shape(&proto.dims)?;
    let misfit = || Problem::SparseIndices(shape.clone());
    let values = take_tensor(proto.values.as_mut().ok_or_else(misfit)?, folder)?;
    let indices = proto.indices.as_mut().map(|indices| take_tensor(indices, folder)).transpose()?;
    let (dtype, count) = (values.dtype(), shape.iter().product::<usize>());
    let size = if dtype == DType::String { size_of::<&[u8]>() } else { dtype.size() };
    *budget = budget.checked_sub(count * size).ok_or(Problem::SparseTooLarge(DENSE_LIMIT))?;
    let positions = indices.map_or(Some(Vec::new()), |indices| positions(&indices, &shape));
    let positions = positions.filter(|positions| positions.len() == values.len()).ok_or_else(misfit)?;
    if let Some(strings) = values.to_strings() {
        let mut dense: Vec<&[u8]> = vec![&[]; count];
        positions.into_iter().zip(strings).for_each(|(position, string)| dense[position] = string);
        return Ok(Tensor::from_strings(shape, &dense)?);
    }
    let mut dense = vec![0; count * size];
    for (position, value) in positions.into_iter().zip(values.bytes().chunks(size)) {
        dense[position * size..][..size].copy_from_slice(value);
    }
    Ok(Tensor::from_bytes(dtype, shape, dense)?)
}

/// The row-major position of each index, which is either one already or a row of coordinates.
fn positions(indices: &Tensor, shape: &[usize]) -> Option<Vec<usize>> {
    let extents = match *indices.shape() {
        [_] => &[shape.iter().product()],
        [_, rank] if rank == shape.len() && rank > 0 => shape,
        _ => return None,
    };
    let position = |index: &[i64]| {
        index.iter().zip(extents).try_fold(0, |position, (&at, &extent)| {
            usize::try_from(at).ok().filter(|&at| at < extent).map(|at| position * extent + at)
        })
    };
    indices.to_i64s()?.chunks(extents.len()).map(position).collect()
}
