//! The host's services under their plain names, for libraries that import them.
//!
//! The loader sees only what a shared object exports, and a Rust program exports nothing unless whoever links it asks
//! for that. So the names go into an object of their own, which has no code: each is an absolute symbol.

use object::Endianness;
use object::elf;
use object::write::elf::{FileHeader, ProgramHeader, Sym, Writer};

use super::host::SERVICES;

/// A shared object that defines each service at its address in this process.
pub fn shared_object(machine: elf::Machine) -> object::write::Result<Vec<u8>> {
    const SEGMENTS: u32 = 3;
    const DYNAMIC_TAGS: usize = 6;
    const LARGEST_PAGE: u64 = 1 << 16;
    const SYMBOL_SIZE: u64 = size_of::<elf::Sym64<Endianness>>() as u64;
    let symbols = SERVICES.len() as u32 + 1;
    let mut bytes = Vec::new();
    let mut writer = Writer::new(Endianness::default(), true, &mut bytes);

    let names = SERVICES.map(|(name, _)| {
        writer.reserve_dynamic_symbol_index();
        writer.add_dynamic_string(name.as_bytes())
    });
    // The writer wants an index for each part, although the loader needs no table of sections.
    writer.reserve_hash_section_index();
    writer.reserve_dynsym_section_index();
    writer.reserve_dynamic_section_index();
    writer.reserve_file_header();
    writer.reserve_program_headers(SEGMENTS);
    let tags: [_; DYNAMIC_TAGS] = [
        (elf::DT_HASH, writer.reserve_hash(1, symbols)),
        (elf::DT_SYMTAB, writer.reserve_dynsym()),
        (elf::DT_SYMENT, SYMBOL_SIZE),
        (elf::DT_STRTAB, writer.reserve_dynstr()?),
        (elf::DT_STRSZ, writer.dynstr_len().into()),
        (elf::DT_NULL, 0),
    ];
    let (dynamic, end) = (writer.reserve_dynamic(DYNAMIC_TAGS), writer.reserved_len());

    writer.write_file_header(&FileHeader { e_type: elf::ET_DYN, e_machine: machine, ..FileHeader::default() })?;
    // Without the last segment, the loader would make the stack executable.
    for (p_type, start, end, p_align) in
        [(elf::PT_LOAD, 0, end, LARGEST_PAGE), (elf::PT_DYNAMIC, dynamic, end, 8), (elf::PT_GNU_STACK, 0, 0, 0)]
    {
        writer.write_program_header(&ProgramHeader {
            p_type,
            p_flags: elf::PF_R | elf::PF_W,
            p_offset: start,
            p_vaddr: start,
            p_paddr: start,
            p_filesz: end - start,
            p_memsz: end - start,
            p_align,
        });
    }
    // With one bucket, any hash will do.
    writer.write_hash(1, symbols, |index| (index > 0).then_some(0));
    writer.write_null_dynamic_symbol();
    for (name, (_, address)) in names.into_iter().zip(SERVICES) {
        writer.write_dynamic_symbol(&Sym {
            section: None,
            st_name: writer.dynamic_string_offset(Some(name)),
            st_info: elf::SymbolInfo::new(elf::STB_GLOBAL, elf::STT_FUNC),
            st_other: elf::SymbolOther::default(),
            st_shndx: elf::SHN_ABS,
            st_value: address.expose_provenance() as u64,
            st_size: 0,
        });
    }
    writer.write_dynstr();
    writer.write_align_dynamic();
    tags.into_iter().try_for_each(|(tag, value)| writer.write_dynamic(tag, value))?;
    Ok(bytes)
}
