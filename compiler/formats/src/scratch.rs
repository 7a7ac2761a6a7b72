//! Temporary folders, which a program can still remove when it is interrupted.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::{env, fs, io, mem};

use crate::FormatError;

/// The folders that exist. Without a [`Janitor`] there is no lock for a forked process to inherit.
static FOLDERS: OnceLock<Mutex<Vec<PathBuf>>> = OnceLock::new();

/// Keeps the janitor waiting, if there is one.
pub(crate) fn folders() -> Option<MutexGuard<'static, Vec<PathBuf>>> {
    FOLDERS.get().map(|folders| folders.lock().unwrap_or_else(PoisonError::into_inner))
}

/// A temporary folder. Dropping it removes it.
#[derive(Debug)]
pub struct Scratch(PathBuf);

impl Scratch {
    /// Makes one in the system's folder for such.
    pub fn temporary() -> Result<Scratch, FormatError> {
        Scratch::inside(&env::temp_dir()).map_err(|cause| FormatError::Write { path: env::temp_dir(), cause })
    }

    pub(crate) fn inside(parent: &Path) -> io::Result<Scratch> {
        let mut folders = folders();
        let made = tempfile::Builder::new()
            .prefix(".kiln-")
            .disable_cleanup(true)
            .make_in(parent, |path| fs::create_dir(path))?;
        folders.iter_mut().for_each(|folders| folders.push(made.path().into()));
        Ok(Scratch(made.path().into()))
    }

    /// Its absolute path.
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let mut folders = folders();
        _ = fs::remove_dir_all(&self.0);
        folders.iter_mut().for_each(|folders| folders.retain(|folder| *folder != self.0));
    }
}

/// Knows every [`Scratch`] folder that is made after it.
#[derive(Debug)]
pub struct Janitor(());

impl Janitor {
    /// Begins to keep track.
    pub fn start() -> Janitor {
        FOLDERS.get_or_init(Mutex::default);
        Janitor(())
    }

    /// Removes the folders, for a process that is about to end. Files that are being moved into place get there first,
    /// and any thread that goes on to make or publish another waits for ever.
    pub fn clear_up(self) {
        let folders = folders();
        for folder in folders.iter().flat_map(|folders| folders.iter()) {
            // Under its old name, a thread or a linker could add to it while it is emptied.
            let hidden = folder.with_added_extension("gone");
            _ = fs::rename(folder, &hidden).and_then(|()| fs::remove_dir_all(&hidden));
        }
        mem::forget(folders);
    }
}
