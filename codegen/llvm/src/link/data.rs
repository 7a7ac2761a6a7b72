//! Streams a module's data into an object file or a linked library for Linux, holding little of it in memory at a time.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

use itertools::Itertools;
use kiln_loops::{Architecture, Data};
use object::read::elf::{ElfFile64, ElfSymbol64};
use object::write::elf::{FileHeader, SectionHeader, Sym, Writer};
use object::{Endianness, Object, ObjectSection, ObjectSymbol, ReadCache, elf};

use crate::compile::Compilation;
use crate::{Error, Result};

const DATA_ALIGNMENT: u64 = Data::ALIGNMENT as u64;

/// What an object file holds of the data.
#[derive(Clone, Copy, PartialEq)]
pub enum Contents {
    Bytes,
    /// Only room, for [`fill`]. The linker would hold the bytes in memory twice over.
    Room,
}

pub fn write(unit: &Compilation, contents: Contents, path: &Path) -> Result<()> {
    let data = &unit.module.data;
    super::stream(path, |buffer| {
        let mut writer = Writer::new(Endianness::Little, true, buffer);
        writer.reserve_file_header();
        let place = |end: &mut u64, data: &Data| {
            let offset = end.next_multiple_of(DATA_ALIGNMENT);
            *end = offset + data.size as u64;
            Some(offset)
        };
        let offsets = data.iter().scan(0, place).collect_vec();
        let size = offsets.last().zip(data.last()).map_or(0, |(offset, last)| offset + last.size as u64);
        let stored = if contents == Contents::Bytes { &data[..] } else { &[] };
        let start = writer.reserve(if stored.is_empty() { 0 } else { size }, DATA_ALIGNMENT);

        // An empty section with the second name tells linkers that the stack need not be executable.
        let [rodata_name, stack_name] = [&b".rodata"[..], b".note.GNU-stack"].map(|name| writer.add_section_name(name));
        let [rodata, ..] = [(); 3].map(|()| writer.reserve_section_index());
        let names = data.iter().map(|data| writer.add_string(unit.symbols.name(&data.name).as_bytes())).collect_vec();
        writer.reserve_null_symbol_index();
        for _ in data {
            writer.reserve_symbol_index(Some(rodata));
        }
        writer.reserve_symtab_section_index();
        writer.reserve_strtab_section_index();
        writer.reserve_shstrtab_section_index();
        writer.reserve_symtab();
        writer.reserve_strtab()?;
        writer.reserve_shstrtab()?;
        writer.reserve_section_headers();

        let e_machine =
            if unit.platform.architecture == Architecture::X86_64 { elf::EM_X86_64 } else { elf::EM_AARCH64 };
        writer.write_file_header(&FileHeader { e_type: elf::ET_REL, e_machine, ..FileHeader::default() })?;
        writer.write_align(DATA_ALIGNMENT);
        Data::stream(stored, |_, bytes| {
            writer.write_align(DATA_ALIGNMENT);
            writer.write(bytes);
            Ok::<_, Error>(())
        })?;
        writer.write_null_symbol();
        for ((data, offset), name) in data.iter().zip(offsets).zip(names) {
            writer.write_symbol(&Sym {
                section: Some(rodata.0),
                st_name: writer.string_offset(Some(name)),
                st_info: elf::STB_GLOBAL | elf::STT_OBJECT,
                st_other: elf::SymbolOther::default().with_visibility(elf::STV_HIDDEN),
                st_shndx: elf::SHN_UNDEF,
                st_value: offset,
                st_size: data.size as u64,
            });
        }
        writer.write_strtab();
        writer.write_shstrtab();

        writer.write_null_section_header();
        let section = |name| SectionHeader {
            sh_name: writer.section_name_offset(Some(name)),
            sh_type: elf::SHT_PROGBITS,
            sh_offset: start,
            ..SectionHeader::default()
        };
        let (rodata, stack) = (section(rodata_name), section(stack_name));
        let rodata = SectionHeader { sh_flags: elf::SHF_ALLOC, sh_addralign: DATA_ALIGNMENT, ..rodata };
        let sh_type = if contents == Contents::Bytes { elf::SHT_PROGBITS } else { elf::SHT_NOBITS };
        writer.write_section_header(&SectionHeader { sh_type, sh_size: size, ..rodata.clone() });
        // Room that is merged with a section of bytes, however empty, gets its place in the file.
        writer.write_section_header(&rodata);
        writer.write_section_header(&stack);
        writer.write_symtab_section_header(1);
        writer.write_strtab_section_header();
        writer.write_shstrtab_section_header();
        Ok(())
    })
}

/// Writes the data into the room that a linked library has for it.
pub fn fill(unit: &Compilation, path: &Path) -> Result<()> {
    let file = File::options().read(true).write(true).open(path).map_err(Error::at(path))?;
    let cache = ReadCache::new(&file);
    let library = ElfFile64::<Endianness, _>::parse(&cache)?;
    let place = |symbol: ElfSymbol64<'_, '_, Endianness, _>| {
        let section = library.section_by_index(symbol.section_index()?).ok()?;
        Some((symbol.name().ok()?.to_owned(), section.file_range()?.0 + symbol.address() - section.address()))
    };
    let offsets: HashMap<String, u64> = library.symbols().filter_map(place).collect();
    Data::stream(&unit.module.data, |data, bytes| {
        let lost = || Error::Linker(format!("it left no room for {}", data.name));
        let offset = offsets.get(unit.symbols.name(&data.name)).ok_or_else(lost)?;
        (&file).seek(SeekFrom::Start(*offset)).and_then(|_| (&file).write_all(bytes)).map_err(Error::at(path))
    })
}
