//! Streams a module's data into an object file for Linux, holding little of it in memory at a time.

use std::path::Path;

use itertools::Itertools;
use kiln_loops::{Architecture, Data};
use object::write::elf::{FileHeader, SectionHeader, Sym, Writer};
use object::{Endianness, elf};

use crate::compile::Compilation;
use crate::{Error, Result};

const DATA_ALIGNMENT: u64 = Data::ALIGNMENT as u64;

pub fn write(unit: &Compilation, path: &Path) -> Result<()> {
    let data = &unit.module.data;
    super::stream(path, |buffer| {
        let mut writer = Writer::new(Endianness::Little, true, buffer);
        writer.reserve_file_header();
        let offsets = data.iter().map(|data| writer.reserve(data.size as u64, DATA_ALIGNMENT)).collect_vec();
        let end = writer.reserved_len();
        let start = offsets.first().copied().unwrap_or(end);

        // An empty section with the second name tells linkers that the stack need not be executable.
        let [rodata_name, stack_name] = [&b".rodata"[..], b".note.GNU-stack"].map(|name| writer.add_section_name(name));
        let [rodata, _] = [(); 2].map(|()| writer.reserve_section_index());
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
        Data::stream(data, |_, bytes| {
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
                st_value: offset - start,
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
        let (sh_flags, sh_size) = (elf::SHF_ALLOC, end - start);
        writer.write_section_header(&SectionHeader { sh_flags, sh_size, sh_addralign: DATA_ALIGNMENT, ..rodata });
        writer.write_section_header(&stack);
        writer.write_symtab_section_header(1);
        writer.write_strtab_section_header();
        writer.write_shstrtab_section_header();
        Ok(())
    })
}
