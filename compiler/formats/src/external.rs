//! Tensor data in files beside the model.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use rustc_hash::FxHashMap;

use crate::file::decode;
use crate::proto::tensor_proto::DataLocation;
use crate::proto::{ModelProto, StringStringEntryProto, TensorProto};
use crate::{Drafts, FormatError, Problem, read_file};

/// The files that hold the external data of a binary model, relative to its folder.
pub fn data_locations(model: Bytes) -> Result<BTreeSet<String>, FormatError> {
    let mut locations = BTreeSet::new();
    decode::<ModelProto>(model, "an ONNX model")?.for_each_tensor(|tensor| {
        let entries = tensor.external_data.drain(..);
        locations.extend(entries.filter(|entry| entry.key == "location").map(|entry| entry.value));
    });
    Ok(locations)
}

/// How many times over tensors may read the data files. Some are copied, so sharing must not be endless.
const SHARING_LIMIT: usize = 64;

/// The files that a model may read, each mapped once.
pub(crate) struct Folder<'p> {
    path: Option<&'p Path>,
    /// By their real paths, which many locations may lead to.
    mapped: FxHashMap<PathBuf, Bytes>,
    real_paths: FxHashMap<String, PathBuf>,
    /// The bytes that tensors may still take.
    budget: usize,
}

impl<'p> Folder<'p> {
    /// With no path, every external tensor is an error.
    pub fn new(path: Option<&'p Path>) -> Folder<'p> {
        Folder { path, mapped: FxHashMap::default(), real_paths: FxHashMap::default(), budget: 0 }
    }

    /// The bytes that the entries of a tensor point to; `needed` of them unless the entries say otherwise.
    pub fn read(&mut self, entries: &[StringStringEntryProto], needed: usize) -> Result<Bytes, Problem> {
        let entry = |key| entries.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
        let number = |key, default| entry(key).map_or(Ok(default), |n| n.parse().or(Err(Problem::ExternalEntry(key))));
        let location = entry("location").filter(|name| !name.is_empty()).ok_or(Problem::ExternalEntry("location"))?;
        let (offset, length): (usize, usize) = (number("offset", 0)?, number("length", needed)?);
        let folder = self.path.ok_or_else(|| Problem::NoFolder(location.clone()))?;
        let (file, end) = (self.map(folder, location)?, offset.saturating_add(length));
        if end > file.len() {
            return Err(Problem::TruncatedData { path: folder.join(location), found: file.len(), expected: end });
        }
        self.budget = self.budget.checked_sub(length).ok_or(Problem::Overshared(SHARING_LIMIT))?;
        Ok(file.slice(offset..end))
    }

    fn map(&mut self, folder: &Path, location: &str) -> Result<Bytes, Problem> {
        if !self.real_paths.contains_key(location) {
            self.real_paths.insert(location.into(), confine(folder, location)?);
        }
        let real = &self.real_paths[location];
        if !self.mapped.contains_key(real) {
            let bytes = read_file(real).map_err(|error| Problem::Unreadable(error.into()))?;
            self.budget += SHARING_LIMIT * bytes.len();
            self.mapped.insert(real.clone(), bytes);
        }
        Ok(self.mapped[real].clone())
    }
}

/// The real path of a regular file in `folder`.
fn confine(folder: &Path, location: &str) -> Result<PathBuf, Problem> {
    if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(Problem::Escapes(location.into()));
    }
    let path = folder.join(location);
    let resolve = |link: &Path| {
        link.canonicalize().map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => Problem::MissingData(path.clone()),
            _ => Problem::Unreadable(FormatError::Read { path: path.clone(), cause }.into()),
        })
    };
    let (real, folder) = (resolve(&path)?, resolve(folder)?);
    if !real.starts_with(&folder) && !is_cached_blob(&real, &folder) {
        return Err(Problem::Escapes(location.into()));
    }
    if real.is_file() { Ok(real) } else { Err(Problem::MissingData(path)) }
}

/// In the Hugging Face cache, each file under `CACHE/REPOSITORY/snapshots` is a link into `CACHE/REPOSITORY/blobs`. It
/// may lead on from there into `CACHE/blobs`, a marked store that all repositories share.
fn is_cached_blob(file: &Path, folder: &Path) -> bool {
    const MARKER: &str = ".huggingface-shared-blobs";
    let mut repositories = folder.ancestors().filter(|ancestor| ancestor.ends_with("snapshots")).flat_map(Path::parent);
    repositories.any(|repository| {
        let (own, shared) = (repository.join("blobs"), repository.with_file_name("blobs"));
        file.parent() == Some(&own) || file.starts_with(&shared) && shared.join(MARKER).is_file()
    })
}

/// A file of external data that is being put together.
#[derive(Debug)]
pub struct DataFile {
    model: PathBuf,
    path: PathBuf,
    chunks: Vec<Bytes>,
    length: usize,
}

impl DataFile {
    /// The data file of the model that will be written to `model`: its name with `.data` added.
    pub fn beside(model: &Path) -> DataFile {
        DataFile { model: model.into(), path: model.with_added_extension("data"), chunks: Vec::new(), length: 0 }
    }

    /// Moves the raw data of a tensor to the end of this file, and leaves a reference in its place.
    pub fn take(&mut self, tensor: &mut TensorProto) {
        const PADDING: &[u8] = &[0; 64];
        let (offset, data) = (self.length.next_multiple_of(PADDING.len()), std::mem::take(&mut tensor.raw_data));
        tensor.set_data_location(DataLocation::External);
        tensor.external_data = vec![
            StringStringEntryProto::new("location", self.path.file_name().unwrap_or_default().display()),
            StringStringEntryProto::new("offset", offset),
            StringStringEntryProto::new("length", data.len()),
        ];
        self.chunks.push(Bytes::from_static(&PADDING[..offset - self.length]));
        self.length = offset + data.len();
        self.chunks.push(data);
    }

    /// Writes the model's file with these contents, and this one unless it holds no tensor: both or neither.
    pub fn write_with(&self, model: &[u8]) -> Result<(), FormatError> {
        let mut drafts = Drafts::default();
        drafts.write(&self.model, [model])?;
        if !self.chunks.is_empty() {
            drafts.write(&self.path, &self.chunks)?;
        }
        drafts.publish()
    }
}
