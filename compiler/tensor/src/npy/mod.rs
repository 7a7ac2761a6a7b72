//! NumPy's files: `.npy` holds one tensor, and `.npz` holds named values.
//!
//! What NumPy lacks is an array of records with one field, whose name says what it is:
//!
//! | Value | Array |
//! |---|---|
//! | A tensor of `bfloat16`, `int4`... | Its bits, as `[('bfloat16', '<u2')]`, `[('int4', '\|i1')]`... |
//! | A sequence `x` | Its length, as a scalar `[('sequence', '<i8')]`. The items are `x[0]`, `x[1]`... |
//! | An optional `x` | 0 or 1, as a scalar `[('optional', '<i8')]`. The item is `x[0]`. |

mod array;
mod header;

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use itertools::Itertools;
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::{Datum, Tensor, TensorError};
use array::Array;

const SEQUENCE: &str = "sequence";
const OPTIONAL: &str = "optional";
/// How deeply sequences and optionals may nest.
const NESTING_LIMIT: usize = 32;

/// Why NumPy data cannot be read or written. Each message includes its cause.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum NpyError {
    #[error("{}: {cause}", path.display())]
    InFile { path: PathBuf, cause: Box<NpyError> },
    #[error("array {name:?}: {cause}")]
    InArray { name: String, cause: Box<NpyError> },
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("this is not a .npy file: {0}")]
    Header(&'static str),
    #[error("this is not a .npz file, or is truncated: {0}")]
    Archive(ZipError),
    #[error("its entries claim more bytes than the archive has")]
    Overlap,
    #[error("the data is truncated: it has {found} bytes, but needs {expected}")]
    Truncated { found: usize, expected: usize },
    #[error("it holds pickled Python objects; save an array of numbers or strings instead")]
    Pickled,
    #[error("the dtype {0} has no ONNX element type")]
    ElementType(String),
    #[error(transparent)]
    Tensor(#[from] TensorError),
    #[error("NumPy would cut the name {0:?} short at its NUL")]
    Name(String),
    #[error("the item {0:?} is missing")]
    MissingItem(String),
    #[error("it does not describe a valid {0}")]
    Container(String),
}

impl NpyError {
    /// The same error, naming the file that was being read.
    pub fn in_file(self, path: &Path) -> NpyError {
        NpyError::InFile { path: path.into(), cause: Box::new(self) }
    }

    fn in_array(self, name: &str) -> NpyError {
        NpyError::InArray { name: name.into(), cause: Box::new(self) }
    }
}

/// Reads a `.npy` file.
pub fn load_npy(path: impl AsRef<Path>) -> Result<Tensor, NpyError> {
    load(path.as_ref(), read_npy)
}

/// Reads a `.npz` file.
pub fn load_npz(path: impl AsRef<Path>) -> Result<IndexMap<String, Datum>, NpyError> {
    load(path.as_ref(), read_npz)
}

fn load<T>(path: &Path, read: fn(BufReader<File>) -> Result<T, NpyError>) -> Result<T, NpyError> {
    File::open(path).map_err(NpyError::Io).map(BufReader::new).and_then(read).map_err(|error| error.in_file(path))
}

/// Reads a tensor in either axis order and either byte order.
pub fn read_npy(reader: impl Read) -> Result<Tensor, NpyError> {
    Array::read(reader)?.into_tensor()
}

/// Writes a tensor.
pub fn write_npy(writer: impl Write, tensor: &Tensor) -> Result<(), NpyError> {
    Array::from_tensor(tensor)?.write(writer)
}

/// Reads named values, compressed or not, in the archive's order.
pub fn read_npz(mut reader: impl Read + Seek) -> Result<IndexMap<String, Datum>, NpyError> {
    let mut unread = reader.seek(SeekFrom::End(0))?;
    let mut archive = ZipArchive::new(reader).map_err(NpyError::Archive)?;
    let mut arrays = IndexMap::new();
    for position in 0..archive.len() {
        let mut entry = archive.by_index(position).map_err(NpyError::Archive)?;
        // Entries that share their bytes could make any amount of data.
        unread = unread.checked_sub(entry.compressed_size()).ok_or(NpyError::Overlap)?;
        let name = String::from_utf8_lossy(entry.name_raw());
        let name = name.strip_suffix(".npy").unwrap_or(&name).to_owned();
        let array = Array::read(&mut entry).map_err(|error| error.in_array(&name))?;
        // The checksum is compared only at the end of the entry.
        io::copy(&mut entry, &mut io::sink()).map_err(|error| NpyError::Io(error).in_array(&name))?;
        arrays.insert(name, Some(array));
    }
    // A container's name is a prefix of its items' names, so in this order it takes them before they are reached.
    let mut values = Vec::new();
    for name in arrays.keys().cloned().sorted().collect_vec() {
        if let Some((position, _, Some(_))) = arrays.get_full(&name) {
            let value = take_datum(&mut arrays, &name, 0).map_err(|error| error.in_array(&name))?;
            values.push((position, (name, value)));
        }
    }
    Ok(values.into_iter().sorted_by_key(|&(position, _)| position).map(|(_, named)| named).collect())
}

fn take_datum(arrays: &mut IndexMap<String, Option<Array>>, name: &str, depth: usize) -> Result<Datum, NpyError> {
    let array = arrays.get_mut(name).and_then(Option::take).ok_or_else(|| NpyError::MissingItem(name.into()))?;
    let Some(kind @ (SEQUENCE | OPTIONAL)) = array.field.as_deref() else { return Ok(array.into_tensor()?.into()) };
    let length = match (kind, array.elements.to_i64s().as_deref()) {
        (SEQUENCE, Some(&[length @ 0..=i64::MAX])) | (OPTIONAL, Some(&[length @ 0..=1])) if depth < NESTING_LIMIT => {
            length
        }
        _ => return Err(NpyError::Container(kind.into())),
    };
    let mut items = (0..length).map(|position| take_datum(arrays, &format!("{name}[{position}]"), depth + 1));
    Ok(match kind {
        SEQUENCE => Datum::Sequence(items.try_collect()?),
        _ => Datum::Optional(items.next().transpose()?.map(Box::new)),
    })
}

/// Writes named values, uncompressed.
pub fn write_npz<'v>(
    writer: impl Write + Seek,
    values: impl IntoIterator<Item = (impl AsRef<str>, &'v Datum)>,
) -> Result<(), NpyError> {
    let mut archive = ZipWriter::new(writer);
    for (name, value) in values {
        write_datum(&mut archive, name.as_ref(), value)?;
    }
    Ok(archive.finish().map_err(io::Error::from)?.flush()?)
}

fn write_datum(archive: &mut ZipWriter<impl Write + Seek>, name: &str, value: &Datum) -> Result<(), NpyError> {
    if name.contains('\0') {
        return Err(NpyError::Name(name.into()));
    }
    let container = |kind: &str, items: &'_ [Datum]| Array {
        field: Some(kind.into()),
        elements: Tensor::scalar(items.len() as i64),
    };
    let items = match value {
        Datum::Sequence(items) => items.as_slice(),
        Datum::Optional(Some(item)) => std::slice::from_ref(&**item),
        Datum::Optional(None) | Datum::Tensor(_) => &[],
    };
    let array = match value {
        Datum::Tensor(tensor) => Array::from_tensor(tensor)?,
        Datum::Sequence(_) => container(SEQUENCE, items),
        Datum::Optional(_) => container(OPTIONAL, items),
    };
    let options = SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Stored).large_file(true);
    archive.start_file(format!("{name}.npy"), options).map_err(io::Error::from)?;
    array.write(&mut *archive)?;
    items.iter().enumerate().try_for_each(|(position, item)| write_datum(archive, &format!("{name}[{position}]"), item))
}
