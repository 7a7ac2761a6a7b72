//! A stand-in for glibc to link against, so that no C toolchain or system root is needed.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use kiln_loops::Architecture;
use object::write::{Object, StandardSection, Symbol, SymbolSection};
use object::{BinaryFormat, Endianness, SymbolFlags, SymbolKind, SymbolScope};

use super::{run_linker, write_file};
use crate::Result;
use crate::compile::Compilation;
use crate::features::GETAUXVAL;

/// Writes a `libc.so.6` into `folder` that defines just what the module imports, and what checks the CPU.
pub fn write(unit: &Compilation, folder: &Path) -> Result<PathBuf> {
    let architecture = unit.platform.architecture;
    let machine =
        if architecture == Architecture::X86_64 { object::Architecture::X86_64 } else { object::Architecture::Aarch64 };
    let names = unit.symbols.imports.iter().copied().chain([GETAUXVAL]).unique().collect_vec();
    let mut object = Object::new(BinaryFormat::Elf, machine, Endianness::Little);
    let text = object.section_id(StandardSection::Text);
    for name in &names {
        let value = object.append_section_data(text, &[0; 4], 4);
        object.add_symbol(Symbol {
            name: name.as_bytes().to_vec(),
            value,
            size: 0,
            kind: SymbolKind::Text,
            scope: SymbolScope::Dynamic,
            weak: false,
            section: SymbolSection::Section(text),
            flags: SymbolFlags::None,
        });
    }

    let versioned = names.iter().filter_map(|name| Some((version(architecture, name)?, name))).into_group_map();
    let nodes = versioned
        .into_iter()
        .sorted()
        .map(|(version, names)| format!("GLIBC_{version} {{ {}; }};\n", names.iter().format("; ")));
    let script = write_file(folder, "libc.map", format!("VERSION {{ {} }}", nodes.format("")).as_bytes())?;
    let library = folder.join("libc.so.6");
    let inputs = [write_file(folder, "libc.o", &object.write()?)?, script];
    run_linker(["-shared", "-soname=libc.so.6"], &inputs, &library)?;
    Ok(library)
}

/// The version to ask for, where it matters: a reference without one gets the oldest, which may behave differently.
fn version(architecture: Architecture, name: &str) -> Option<&'static str> {
    match (name, architecture) {
        // Before this release they were in other libraries, which the loader now says plainly.
        ("pthread_create" | "pthread_join" | "pthread_setaffinity_np" | "pthread_cond_clockwait", _) => Some("2.34"),
        ("dlopen" | "dlsym" | "dlclose" | "dladdr1", _) => Some("2.34"),
        ("pthread_getaffinity_np", _) => Some("2.32"),
        (GETAUXVAL, Architecture::X86_64) => Some("2.16"),
        (GETAUXVAL, Architecture::Aarch64) => Some("2.17"),
        ("realpath", Architecture::X86_64) => Some("2.3"),
        ("memcpy", Architecture::X86_64) => Some("2.14"),
        ("sched_getaffinity" | "sched_setaffinity", Architecture::X86_64) => Some("2.3.4"),
        (_, Architecture::X86_64) if name.starts_with("pthread_cond_") => Some("2.3.2"),
        _ => None,
    }
}
