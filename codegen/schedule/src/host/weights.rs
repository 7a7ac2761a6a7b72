//! Where a library keeps its weights: in itself, or in a file beside it.

use std::io::{self, Seek, Write};
use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use kiln_loops::{Data, System, Val};
use rustc_hash::FxHashMap;

use super::ScheduleError;
use super::layout::WEIGHTS;

/// Code reaches what lies within 2^31 bytes of it, and needs some of that room itself.
const MOST_EMBEDDED: usize = 2_000_000_000;

const MAGIC: &[u8; 8] = b"kiln.wts";
/// The version of a file's layout.
const VERSION: u64 = 1;
/// A file begins with the magic, its version and length, a spare word and the BLAKE3 hash of the rest.
pub const HEADER_SIZE: usize = 64;

/// Where to keep the weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Storage {
    /// In the library up to 2 GB, and in a file past that.
    #[default]
    Auto,
    /// In the library.
    Embedded,
    /// In a file beside the library, which each context maps.
    File,
}

/// The weights of all variants of a program.
pub struct Weights {
    /// No two variants have equal ones.
    pieces: Arc<[Data]>,
    /// For each variant, the position among the pieces of each of its names.
    positions: Vec<FxHashMap<Arc<str>, usize>>,
    pub file: Option<WeightsFile>,
}

impl Weights {
    pub fn new(variants: &[&[Data]], storage: Storage, system: System, prefix: &str) -> Result<Weights, ScheduleError> {
        let (pieces, positions) = share(variants);
        let pieces: Arc<[Data]> = pieces.into();
        let size = offsets(&pieces).last().unwrap_or(HEADER_SIZE);
        let in_file = match (storage, system) {
            (Storage::File, System::Linux) => true,
            (Storage::File, _) => return Err(ScheduleError::WeightsFile),
            (Storage::Auto, System::Linux) => size > MOST_EMBEDDED,
            (Storage::Auto | Storage::Embedded, _) => false,
        };
        let name = format!("{prefix}.weights");
        let file = in_file.then(|| WeightsFile { name, size, pieces: pieces.clone(), header: Arc::default() });
        Ok(Weights { pieces, positions, file })
    }

    /// The data that goes into the library.
    pub fn embedded(&self) -> &[Data] {
        if self.file.is_some() { &[] } else { &self.pieces }
    }

    /// Where one variant finds its weights.
    pub fn addresses(&self, variant: usize) -> Addresses {
        let offsets = offsets(&self.pieces).collect_vec();
        let address = |position: usize| match self.file {
            Some(_) => Address::Offset(offsets[position]),
            None => Address::Symbol(self.pieces[position].name.clone()),
        };
        Addresses(self.positions[variant].iter().map(|(name, &position)| (name.clone(), address(position))).collect())
    }
}

/// The data of every variant, with the position of each name in it. Data that two variants pack alike is there once.
fn share(variants: &[&[Data]]) -> (Vec<Data>, Vec<FxHashMap<Arc<str>, usize>>) {
    if let [only] = variants {
        return (only.to_vec(), vec![only.iter().map(|data| data.name.clone()).zip(0..).collect()]);
    }
    let (mut pieces, mut seen) = (Vec::new(), FxHashMap::default());
    let mut positions = vec![FxHashMap::default(); variants.len()];
    for (variant, positions) in variants.iter().zip(&mut positions) {
        let Ok(()) = Data::stream(variant, |data, bytes| {
            let position = *seen.entry(blake3::hash(bytes)).or_insert_with(|| {
                let mut piece = data.clone();
                piece.name = format!("shared.{}", pieces.len()).into();
                pieces.push(piece);
                pieces.len() - 1
            });
            positions.insert(data.name.clone(), position);
            Ok::<_, std::convert::Infallible>(())
        });
    }
    (pieces, positions)
}

/// Where each piece starts in a file, and then the file's length.
fn offsets(pieces: &[Data]) -> impl Iterator<Item = usize> {
    let sizes = pieces.iter().map(|data| data.size.next_multiple_of(Data::ALIGNMENT));
    [HEADER_SIZE].into_iter().chain(sizes).scan(0, |end, size| {
        *end += size;
        Some(*end)
    })
}

enum Address {
    Symbol(Arc<str>),
    Offset(usize),
}

/// Where the weights of one variant are, by the names that its kernels gave them.
pub struct Addresses(FxHashMap<Arc<str>, Address>);

impl Addresses {
    /// The address of a weight, or of anything else in the module.
    pub fn of<'b>(&self, context: Val<'b>, name: &str) -> Val<'b> {
        match self.0.get(name) {
            Some(Address::Offset(offset)) => WEIGHTS.get(context).offset(*offset),
            Some(Address::Symbol(symbol)) => context.builder().address(symbol),
            None => context.builder().address(name),
        }
    }
}

/// A file of packed weights. Its library holds a copy of its header, and takes no file with another.
#[derive(Clone, Debug)]
pub struct WeightsFile {
    /// The name under which the library looks for it.
    pub name: String,
    /// Its length in bytes.
    pub size: usize,
    pieces: Arc<[Data]>,
    header: Arc<OnceLock<[u8; HEADER_SIZE]>>,
}

impl WeightsFile {
    /// Writes it. Doing so before the library is linked spares packing the weights twice.
    pub fn write(&self, mut out: impl Write + Seek) -> io::Result<()> {
        out.write_all(&[0; HEADER_SIZE])?;
        let header = self.write_body(&mut out)?;
        out.rewind()?;
        out.write_all(self.header.get_or_init(|| header))?;
        out.flush()
    }

    /// What it begins with.
    pub(super) fn header(&self) -> [u8; HEADER_SIZE] {
        *self.header.get_or_init(|| self.write_body(&mut io::sink()).expect("a sink takes anything"))
    }

    /// Writes what follows the header, and gives the header.
    fn write_body(&self, out: &mut impl Write) -> io::Result<[u8; HEADER_SIZE]> {
        let mut hasher = blake3::Hasher::new();
        Data::stream(&self.pieces, |_, bytes| {
            let padding = &[0; Data::ALIGNMENT][..bytes.len().next_multiple_of(Data::ALIGNMENT) - bytes.len()];
            hasher.update(bytes).update(padding);
            out.write_all(bytes).and_then(|()| out.write_all(padding))
        })?;
        let words = [*MAGIC, VERSION.to_le_bytes(), (self.size as u64).to_le_bytes(), [0; 8]];
        let header = [words.as_flattened(), hasher.finalize().as_bytes()].concat();
        Ok(header.try_into().expect("four words and a hash"))
    }
}
