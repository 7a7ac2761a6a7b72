//! Files that appear only when all of them are whole.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use kiln_formats::folder_of;
use tempfile::TempDir;

use crate::{Error, Result};

/// Files that are being written for one folder. Dropping it discards them.
pub struct Drafts {
    folder: TempDir,
    destinations: Vec<PathBuf>,
}

impl Drafts {
    pub fn beside(file: &Path) -> Result<Drafts> {
        let folder = tempfile::tempdir_in(folder_of(file)).map_err(Error::writing(file))?;
        Ok(Drafts { folder, destinations: Vec::new() })
    }

    /// Where to write what will become `destination`.
    pub fn add(&mut self, destination: &Path) -> PathBuf {
        self.destinations.push(destination.into());
        self.draft(self.destinations.len() - 1)
    }

    pub fn stream(&mut self, destination: &Path, write: impl FnOnce(File) -> io::Result<()>) -> Result<()> {
        File::create(self.add(destination)).and_then(write).map_err(Error::writing(destination))
    }

    pub fn text(&mut self, destination: &Path, text: &str) -> Result<()> {
        self.stream(destination, |mut file| file.write_all(text.as_bytes()))
    }

    /// Moves each file into place.
    pub fn publish(self) -> Result<()> {
        let mut destinations = self.destinations.iter().enumerate();
        destinations.try_for_each(|(number, path)| fs::rename(self.draft(number), path).map_err(Error::writing(path)))
    }

    fn draft(&self, number: usize) -> PathBuf {
        self.folder.path().join(number.to_string())
    }
}
