//! The memory of a graph's entries: one buffer for each storage id.

use std::collections::BTreeMap;
use std::slice;

use indexmap::IndexMap;
use itertools::Itertools;
use kiln_tensor::Tensor;

use super::buffer::Buffer;
use super::{Library, packed};
use crate::graph::{Entry, Kind};
use crate::{Graph, Place, Result, TvmError};

pub struct Storage {
    entries: Vec<Entry>,
    /// Each is as large as the largest entry with its id.
    buffers: BTreeMap<i64, Buffer>,
    inputs: IndexMap<String, Input>,
}

struct Input {
    entry: usize,
    /// Whether a node writes over it.
    is_reused: bool,
    is_set: bool,
    /// The value of an input whose storage is reused, to put back before each run.
    kept: Option<Tensor>,
}

impl Storage {
    pub fn new(graph: &Graph) -> Result<Storage> {
        let unplanned = TvmError::MissingAttribute { place: Place::Graph, name: "storage_id" };
        let entries = graph.entries.clone().ok_or(unplanned)?;
        for node in &graph.nodes {
            if let Some(id) = entries[node.results.clone()].iter().map(|entry| entry.storage).find(|&id| id < 0) {
                return Err(node.attributes.bad("storage_id", "at least 0", id.to_string()));
            }
        }
        let sizes = entries.iter().map(|entry| (entry.storage, entry.bytes() as u64)).into_grouping_map().max();
        let buffers = sizes.into_iter().sorted().map(|(id, bytes)| Buffer::new(bytes).map(|buffer| (id, buffer)));

        let writers =
            graph.nodes.iter().filter(|node| !matches!(&node.kind, Kind::Call { function, .. } if function == "__nop"));
        let writes = writers.flat_map(|node| node.results.clone()).counts_by(|entry| entries[entry].storage);
        let mut inputs = IndexMap::new();
        let mut taken = BTreeMap::new();
        for node in graph.nodes.iter().filter(|node| matches!(node.kind, Kind::Input)) {
            let (entry, id) = (node.results.start, entries[node.results.start].storage);
            if let Some(other) = taken.insert(id, node.place()) {
                return Err(node.place().inconsistent(format!("this input has the same storage_id as {other}")));
            }
            inputs.insert(node.name.clone(), Input { entry, is_reused: writes[&id] > 1, is_set: false, kept: None });
        }
        Ok(Storage { buffers: buffers.try_collect()?, entries, inputs })
    }

    pub fn entry(&self, entry: usize) -> &Entry {
        &self.entries[entry]
    }

    pub fn address(&self, entry: usize) -> *mut u8 {
        self.buffers[&self.entries[entry].storage].address()
    }

    pub fn set_input(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        let input = self.inputs.get_mut(name).ok_or_else(|| TvmError::UnknownInput(name.into()))?;
        let entry = input.entry;
        self.entries[entry].admit(name, tensor)?;
        (input.is_set, input.kept) = (true, input.is_reused.then(|| tensor.clone()));
        // SAFETY: the tensor has the entry's type and shape.
        unsafe { self.write(entry, tensor.bytes().as_ptr()) };
        Ok(())
    }

    /// Sets the weights that were built into a library.
    pub fn set_linked_params(&mut self, library: &Library) -> Result<()> {
        let Some(function) = library.function("_lookup_linked_param") else { return Ok(()) };
        for (name, entry) in self.inputs.iter().map(|(name, input)| (name.clone(), input.entry)).collect_vec() {
            let entry = &self.entries[entry];
            // SAFETY: the library is loaded, and what it gives for a storage id is the data of the entry with that id.
            let linked = unsafe { packed::look_up(function, entry.storage).map(|data| tensor_at(entry, data)) };
            linked.map_or(Ok(()), |tensor| self.set_input(&name, &tensor))?;
        }
        Ok(())
    }

    /// Checks that every input is set, and puts back those that an earlier run wrote over.
    pub fn restore_inputs(&mut self) -> Result<()> {
        for (name, input) in &self.inputs {
            if !input.is_set {
                return Err(TvmError::MissingInput(name.clone()));
            }
            if let Some(tensor) = &input.kept {
                // SAFETY: `set_input` checked that the tensor has the entry's type and shape.
                unsafe { self.write(input.entry, tensor.bytes().as_ptr()) };
            }
        }
        Ok(())
    }

    /// Copies between entries of the same size.
    pub fn copy(&mut self, from: usize, to: usize) {
        assert_eq!(self.entries[from].bytes(), self.entries[to].bytes());
        // SAFETY: the source's buffer holds that many bytes.
        unsafe { self.write(to, self.address(from)) };
    }

    pub fn read(&self, entry: usize) -> Tensor {
        // SAFETY: an entry's buffer is large enough for it, and no function runs while the storage is shared.
        unsafe { tensor_at(&self.entries[entry], self.address(entry)) }
    }

    /// `source` must hold as many bytes as the entry.
    unsafe fn write(&self, entry: usize, source: *const u8) {
        // SAFETY: the entry's buffer is large enough for it, and nothing borrows a buffer's bytes.
        unsafe { self.address(entry).copy_from(source, self.entries[entry].bytes()) };
    }
}

/// A copy of the entry whose bytes are at `data`.
unsafe fn tensor_at(entry: &Entry, data: *const u8) -> Tensor {
    // SAFETY: the caller promises that they are.
    let bytes = unsafe { slice::from_raw_parts(data, entry.bytes()) };
    Tensor::from_bytes(entry.dtype, entry.shape(), bytes.to_vec()).expect("the reader limits the size of entries")
}
