//! Params files, which hold the weights of a graph by name.

use std::io::Cursor;
use std::path::Path;

use bytes::{BufMut, Bytes};
use indexmap::IndexMap;
use itertools::Itertools;
use kiln_tensor::npy::read_npz;
use kiln_tensor::{Datum, Tensor};

use crate::dltype::DlType;
use crate::error::with_file;
use crate::{Place, Result, TvmError};

const FILE_MAGIC: u64 = 0xF7E5_8D4F_0504_9CB7;
const TENSOR_MAGIC: u64 = 0xDD5E_40F0_96B4_A13F;
const MXNET_MAGIC: u64 = 0x112;
/// Device type 1, the CPU, and then device 0.
const CPU: u64 = 1;

/// Weights by name.
pub type Params = IndexMap<String, Tensor>;

/// Reads a params file, or a `.npz` file.
pub fn load(path: impl AsRef<Path>) -> Result<Params> {
    with_file(path.as_ref(), from_bytes)
}

/// Reads the contents of a params file, whose tensors share `bytes`, or those of a `.npz` file.
pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Params> {
    let bytes = bytes.into();
    if !bytes.starts_with(b"PK") {
        return Reader { bytes, offset: 0, last: 0 }.params();
    }
    let tensor = |(name, datum)| match datum {
        Datum::Tensor(tensor) => Ok((name, tensor)),
        _ => Err(TvmError::NotATensor(name)),
    };
    read_npz(Cursor::new(bytes))?.into_iter().map(tensor).collect()
}

/// The contents of a params file.
pub fn to_bytes(params: &Params) -> Result<Vec<u8>> {
    let (mut bytes, count) = (Vec::new(), params.len() as u64);
    bytes.extend([FILE_MAGIC, 0, count].map(u64::to_le_bytes).concat());
    for name in params.keys() {
        bytes.put_u64_le(name.len() as u64);
        bytes.put_slice(name.as_bytes());
    }
    bytes.put_u64_le(count);
    for (name, tensor) in params {
        let invalid =
            || TvmError::InvalidDltype { place: Place::Param(name.clone()), dltype: tensor.dtype().to_string() };
        let DlType { code, bits, lanes } = DlType::of(tensor.dtype()).ok_or_else(invalid)?;
        bytes.extend([TENSOR_MAGIC, 0, CPU].map(u64::to_le_bytes).concat());
        bytes.put_u32_le(tensor.shape().len() as u32);
        bytes.put_slice(&[code, bits]);
        bytes.put_u16_le(lanes);
        tensor.shape().iter().for_each(|&size| bytes.put_u64_le(size as u64));
        bytes.put_u64_le(tensor.bytes().len() as u64);
        bytes.put_slice(tensor.bytes());
    }
    Ok(bytes)
}

/// Counts in the file reserve nothing: a false one runs into the end of it.
struct Reader {
    bytes: Bytes,
    offset: usize,
    /// Where the field that was read last begins.
    last: usize,
}

impl Reader {
    fn params(mut self) -> Result<Params> {
        match self.word("the header")? {
            FILE_MAGIC => self.word("the header")?,
            MXNET_MAGIC => return Err(self.bad("this is MXNet's format, not TVM's")),
            _ => return Err(self.bad("the magic number of TVM's params is missing")),
        };
        let count = self.word("the number of names")?;
        let names: Vec<_> = (0..count).map(|position| self.name(&format!("name {position}"))).try_collect()?;
        let tensors = self.word("the number of tensors")?;
        if tensors != count {
            return Err(self.bad(format!("there are {count} names, but {tensors} tensors")));
        }
        let mut params = Params::new();
        for name in names {
            if params.insert(name.clone(), self.tensor(&name)?).is_some() {
                return Err(self.bad(format!("two tensors are named {name:?}")));
            }
        }
        match self.bytes.len() - self.offset {
            0 => Ok(params),
            left => Err(TvmError::BadParams { offset: self.offset, problem: format!("{left} trailing bytes") }),
        }
    }

    fn name(&mut self, what: &str) -> Result<String> {
        String::from_utf8(self.sized(what)?.into()).map_err(|_| self.bad(format!("{what} is not UTF-8")))
    }

    fn tensor(&mut self, name: &str) -> Result<Tensor> {
        let place = Place::Param(name.into());
        let what = &place.to_string();
        if self.word(what)? != TENSOR_MAGIC {
            return Err(self.bad(format!("the magic number of {what} is missing")));
        }
        let (_reserved, _device) = (self.word(what)?, self.word(what)?);
        let rank = u32::from_le_bytes(self.array(what)?);
        let ([code, bits], lanes) = (self.array(what)?, u16::from_le_bytes(self.array(what)?));
        let dltype = DlType { code, bits, lanes };
        let dtype = dltype.dtype().ok_or_else(|| TvmError::InvalidDltype { place, dltype: dltype.to_string() })?;
        let dims: Vec<_> = (0..rank).map(|_| self.word(what).map(|size| size as usize)).try_collect()?;
        let tensor = Tensor::from_bytes(dtype, dltype.shape(&dims), self.sized(what)?);
        tensor.map_err(|cause| self.bad(format!("{what}: {cause}")))
    }

    /// The bytes after a length.
    fn sized(&mut self, what: &str) -> Result<Bytes> {
        let length = self.word(what)?;
        self.take(length, what)
    }

    fn word(&mut self, what: &str) -> Result<u64> {
        self.array(what).map(u64::from_le_bytes)
    }

    fn array<const N: usize>(&mut self, what: &str) -> Result<[u8; N]> {
        self.take(N as u64, what).map(|bytes| std::array::from_fn(|position| bytes[position]))
    }

    fn take(&mut self, needed: u64, what: &str) -> Result<Bytes> {
        let (offset, left) = (self.offset, self.bytes.len() - self.offset);
        if needed > left as u64 {
            return Err(TvmError::TruncatedParams { what: what.into(), offset, needed, left });
        }
        (self.last, self.offset) = (offset, offset + needed as usize);
        Ok(self.bytes.slice(self.last..self.offset))
    }

    fn bad(&self, problem: impl Into<String>) -> TvmError {
        TvmError::BadParams { offset: self.last, problem: problem.into() }
    }
}
