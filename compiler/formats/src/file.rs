//! Mapping and decoding files.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use bytes::Bytes;
use memmap2::Mmap;
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};

use crate::FormatError;

/// The folder that a file is in.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The contents of a file: mapped, or read if it is a pipe. A Git LFS pointer is an error.
pub fn read_file(path: &Path) -> Result<Bytes, FormatError> {
    let bytes = map(path).map_err(|cause| FormatError::Read { path: path.into(), cause })?;
    if bytes.starts_with(b"version https://git-lfs.") {
        return Err(FormatError::LfsPointer(path.into()));
    }
    Ok(bytes)
}

fn map(path: &Path) -> io::Result<Bytes> {
    let mut file = File::open(path)?;
    if file.metadata()?.is_file() {
        // SAFETY: the map is only read. It is sound while nothing changes the file in place, which kiln never does
        // (`write_file` renames) and asks of other programs, as linkers do.
        return Ok(Bytes::from_owner(unsafe { Mmap::map(&file) }?));
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

/// Decodes a whole file, which should be `expected`.
pub(crate) fn decode<M: Message + Default>(bytes: Bytes, expected: &'static str) -> Result<M, FormatError> {
    if bytes.is_empty() {
        return Err(FormatError::Empty);
    }
    M::decode(bytes.clone()).map_err(|cause| match promised_length::<M>(&bytes) {
        Some(expected) => FormatError::Truncated { found: bytes.len(), expected },
        None => FormatError::Malformed { expected, cause },
    })
}

/// Where a field ends that runs past the end of the file, if that field and those before it belong to an `M`.
fn promised_length<M: Message + Default>(bytes: &Bytes) -> Option<u64> {
    let mut rest = &bytes[..];
    loop {
        let (_, wire_type) = decode_key(&mut rest).ok()?;
        let key_end = bytes.len() - rest.len();
        let number = decode_varint(&mut rest).ok()?;
        match wire_type {
            WireType::Varint => {}
            WireType::LengthDelimited if number <= rest.len() as u64 => rest = &rest[number as usize..],
            WireType::LengthDelimited => {
                let emptied = M::decode([&bytes[..key_end], &[0]].concat().as_slice()).ok()?;
                return (emptied.encoded_len() > 0).then(|| number.saturating_add((bytes.len() - rest.len()) as u64));
            }
            _ => return None,
        }
    }
}
