//! Object files and archives, for linking into a program beside other models.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use ar_archive_writer::{ArchiveKind, DEFAULT_OBJECT_READER, NewArchiveMember, write_archive_to_stream};
use kiln_loops::System;
use memmap2::Mmap;
use object::build::elf::Builder;
use object::elf;

use crate::{Error, Result};

/// Copies an object file, making its hidden symbols local: hidden ones would still clash with another model's.
pub fn localise(object: &Path, path: &Path) -> Result<()> {
    let bytes = map(object)?;
    let mut builder = Builder::read64(&*bytes)?;
    for symbol in &mut builder.symbols {
        if symbol.st_other.visibility() == elf::STV_HIDDEN && symbol.section.is_some() {
            symbol.set_st_info(elf::STB_LOCAL, symbol.st_type());
        }
    }
    super::stream(path, |buffer| Ok(builder.write(buffer)?))
}

/// Writes an indexed archive of one object file.
pub fn archive(object: &Path, system: System, path: &Path) -> Result<()> {
    let kind = match system {
        System::MacOs => ArchiveKind::Darwin,
        System::Windows => ArchiveKind::Coff,
        System::Linux | System::Web | System::Freestanding => ArchiveKind::Gnu,
    };
    let members = [NewArchiveMember::new(map(object)?, &DEFAULT_OBJECT_READER, "model.o".into())];
    let written = File::create(path).map(BufWriter::new).and_then(|mut file| {
        write_archive_to_stream(&mut file, &members, kind, false, None)?;
        file.flush()
    });
    written.map_err(Error::at(path))
}

fn map(scratch_file: &Path) -> Result<Mmap> {
    // SAFETY: the file is complete, and in a folder that only this compilation uses.
    File::open(scratch_file).and_then(|file| unsafe { Mmap::map(&file) }).map_err(Error::at(scratch_file))
}
