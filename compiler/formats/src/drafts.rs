//! Files that appear only when all of them are whole.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use crate::{FormatError, Scratch, folder_of, scratch};

/// Writes `chunks` to a file, which is untouched if that fails. It may be the file that they are mapped from.
pub fn write_file(path: &Path, chunks: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<(), FormatError> {
    let mut drafts = Drafts::default();
    drafts.write(path, chunks)?;
    drafts.publish()
}

/// Files that belong together, while they are written. Dropping it discards them.
#[derive(Debug, Default)]
pub struct Drafts(Vec<Draft>);

#[derive(Debug)]
struct Draft {
    /// It is beside the destination, so that a rename can move the file.
    folder: Scratch,
    destination: PathBuf,
}

impl Draft {
    fn path(&self) -> PathBuf {
        self.folder.path().join("draft")
    }
}

impl Drafts {
    /// Where to write what will become `destination`. Anything else in that folder is discarded.
    pub fn add(&mut self, destination: &Path) -> Result<PathBuf, FormatError> {
        let folder = match destination.is_dir() {
            true => Err(ErrorKind::IsADirectory.into()),
            false => Scratch::inside(folder_of(destination)),
        };
        let draft = Draft { folder: folder.map_err(writing(destination))?, destination: destination.into() };
        Ok(self.0.push_mut(draft).path())
    }

    /// Adds a file that `fill` writes. A link stays and its target is replaced; a device or a pipe is written at once.
    pub fn stream(
        &mut self,
        destination: &Path,
        fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> Result<(), FormatError> {
        let path = match destination {
            special if fs::metadata(special).is_ok_and(|metadata| !metadata.is_file()) => special.into(),
            link if link.is_symlink() => self.add(&link.canonicalize().map_err(writing(link))?)?,
            plain => self.add(plain)?,
        };
        let written =
            File::create(path).map(BufWriter::new).and_then(|mut file| fill(&mut file).and_then(|()| file.flush()));
        written.map_err(writing(destination))
    }

    /// Like [`stream`](Drafts::stream), for a file of these chunks.
    pub fn write(
        &mut self,
        destination: &Path,
        chunks: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<(), FormatError> {
        self.stream(destination, |file| chunks.into_iter().try_for_each(|chunk| file.write_all(chunk.as_ref())))
    }

    /// Moves each file into place. The first replaces its old version in one step, once those of the others are gone:
    /// so even if the process is killed, old and new files never lie together.
    pub fn publish(self) -> Result<(), FormatError> {
        let _uninterrupted = scratch::folders();
        for Draft { destination, .. } in self.0.iter().skip(1).filter(|draft| draft.destination.exists()) {
            fs::remove_file(destination).map_err(writing(destination))?;
        }
        self.0
            .iter()
            .try_for_each(|draft| fs::rename(draft.path(), &draft.destination).map_err(writing(&draft.destination)))
    }
}

fn writing(path: &Path) -> impl FnOnce(io::Error) -> FormatError {
    |cause| FormatError::Write { path: path.into(), cause }
}
