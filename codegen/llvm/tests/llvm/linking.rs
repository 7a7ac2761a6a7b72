//! Libraries, objects and archives: their symbols, their data and what they ask of the system.

use std::fs;

use itertools::Itertools;
use kiln_llvm::{Artifact, Cpu, Error, link};
use kiln_loops::Scalar::{Bool, F64, I8, I32, I64, Ptr, U8};
use kiln_loops::interp::Machine;
use kiln_loops::{Builder, Callee, Data, Function, Linkage, Module, Op};
use object::read::archive::ArchiveFile;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol};

use crate::{AARCH64, X86_64, module_of, run};

const AWKWARD: &str = "llvm.a \"b\"@c\0\n";

/// A program that uses data, the C library and every kind of call. It gives 42.
fn program() -> Module {
    let kernel = Builder::function(AWKWARD, Linkage::Kernel, |b| Some(b.param(I8).cast(F64) * b.param(F64)));
    let sum = Builder::function("sum", Linkage::Internal, |b| {
        let [small, large] = ["small", "large"].map(|name| b.address(name));
        let misalignment = (small.cast(I64) | large.cast(I64)) & 63;
        Some(small.offset(2).load(U8).cast(I64) + large.offset(39_999_999).load(U8).cast(I64) + misalignment)
    });
    let run = Builder::function("run", Linkage::Exported, |b| {
        b.param(Ptr);
        let condition = b.call("calloc", &[b.index(1), b.index(64)], Ptr);
        b.call("pthread_cond_broadcast", &[condition], I32);
        b.call_void("free", &[condition]);
        b.call_void("sum", &[]);
        let sum = b.effect(Op::Call(Callee::Indirect), &[b.address("sum")], &[I64.into()])[0];
        Some(sum + b.call(AWKWARD, &[b.int(I8, -2), b.float(F64, -1.5)], F64).cast(I64))
    });
    let large = Data::lazy("large", 40_000_000, |bytes| bytes[39_999_999] = 30);
    Module {
        functions: vec![kernel, sum, run],
        data: vec![large, Data::new("empty", []), Data::new("small", [7, 8, 9])],
    }
}

fn linked(module: &Module, cpu: &Cpu, artifact: Artifact) -> Result<Vec<u8>, Error> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    link(module, cpu, artifact, &path).map(|()| fs::read(path).unwrap())
}

fn global_definitions<'a>(symbols: impl Iterator<Item = impl ObjectSymbol<'a>>) -> Vec<&'a str> {
    symbols.filter(|symbol| symbol.is_global() && !symbol.is_undefined()).map(|symbol| symbol.name().unwrap()).collect()
}

#[test]
fn programs_run_as_they_are_interpreted() {
    assert_eq!(run(&program(), &Cpu::host(), &mut []), 42);
    assert_eq!(Machine::new(&program()).unwrap().call("run", &[0]), Ok(42));
}

#[test]
fn libraries_need_only_libc() {
    for (triple, expected) in [(X86_64, Some(&b"GLIBC_2.3.2"[..])), (AARCH64, None)] {
        let bytes = linked(&program(), &Cpu::baseline(triple).unwrap(), Artifact::Shared).unwrap();
        let file = ElfFile64::<Endianness>::parse(&*bytes).unwrap();
        assert_eq!(global_definitions(file.dynamic_symbols()), ["run"]);
        let (endian, sections) = (file.endian(), file.elf_section_table());
        let dynamic = sections.dynamic_table(endian, &*bytes).unwrap();
        let needed = dynamic.iter().filter(|entry| entry.tag == object::elf::DT_NEEDED);
        assert_eq!(needed.map(|entry| dynamic.string(entry).unwrap()).collect_vec(), [b"libc.so.6"]);

        let broadcast = file.dynamic_symbols().find(|symbol| symbol.name() == Ok("pthread_cond_broadcast")).unwrap();
        let version = sections.versions(endian, &*bytes).unwrap().and_then(|table| {
            table.version(table.version_index(endian, broadcast.index()).index()).unwrap().map(|version| version.name())
        });
        assert_eq!(version, expected);
    }
}

#[test]
fn objects_and_archives_keep_private_names_local() {
    let object = linked(&program(), &Cpu::host(), Artifact::Object).unwrap();
    assert_eq!(global_definitions(ElfFile64::<Endianness>::parse(&*object).unwrap().symbols()), ["run"]);

    let bytes = linked(&program(), &Cpu::host(), Artifact::Static).unwrap();
    let archive = ArchiveFile::parse(&*bytes).unwrap();
    assert_eq!(archive.symbols().unwrap().unwrap().map(|symbol| symbol.unwrap().name()).collect_vec(), [b"run"]);
    assert!(archive.members().exactly_one().ok().unwrap().unwrap().data(&*bytes).unwrap() == object);
}

#[test]
fn output_does_not_depend_on_threads_or_paths() {
    let functions = (0..40).map(|n| {
        Builder::function(&format!("f{n}"), Linkage::Exported, |b| Some(kiln_loops::math::sin(b.param(F64) + n)))
    });
    let module = module_of(functions);
    for artifact in [Artifact::Shared, Artifact::Static] {
        let [one, many] = [1, 5].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| linked(&module, &Cpu::host(), artifact).unwrap())
        });
        assert!(one == many, "{artifact:?}");
    }
}

#[test]
fn an_empty_module_links() {
    for artifact in [Artifact::Shared, Artifact::Static, Artifact::Object] {
        assert!(!linked(&Module::default(), &Cpu::host(), artifact).unwrap().is_empty());
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_missing_feature_is_noticed() {
    let module = module_of([Builder::function("run", Linkage::Exported, |b| {
        b.param(Ptr);
        Some(b.effect(Op::CpuSupported, &[], &[Bool.into()])[0].cast(I64))
    })]);
    // No CPU has both XOP and AVX-512.
    let impossible = Cpu { triple: X86_64.into(), name: "bdver2".into(), features: "+avx512f".into() };
    assert_eq!([Cpu::host(), impossible].map(|cpu| run(&module, &cpu, &mut [])), [1, 0]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn each_function_has_its_own_cpu() {
    let check = |cpu| Function {
        cpu,
        ..Builder::function(&format!("check{cpu}"), Linkage::Internal, |b| {
            Some(b.effect(Op::CpuSupported, &[], &[Bool.into()])[0].cast(I64))
        })
    };
    let both = Builder::function("run", Linkage::Exported, |b| {
        b.param(Ptr);
        Some(b.call("check0", &[], I64) * 10 + b.call("check1", &[], I64))
    });
    let module = module_of([check(0), check(1), both]);
    let impossible = Cpu { triple: Cpu::host().triple, name: "bdver2".into(), features: "+avx512f".into() };
    assert_eq!(run(&module, &[Cpu::host(), impossible], &mut []), 10);
    assert!(linked(&module, &Cpu::host(), Artifact::Shared).unwrap_err().is_internal());
}

#[test]
fn choices_go_from_least_to_most_capable() {
    let cpus = Cpu::choices(X86_64, ["x86-64-v4", "x86-64-v2", "x86-64-v4", "x86-64-v3"]).unwrap();
    assert_eq!(cpus.iter().map(|cpu| &cpu.name).collect_vec(), ["x86-64-v2", "x86-64-v3", "x86-64-v4"]);
    assert!(matches!(Cpu::choices("wasm32", ["simd128", "relaxed-simd"]), Err(Error::NoChoice(_))));
    assert!(matches!(Cpu::choices(X86_64, ["x86-64-v2", ""]), Err(Error::UnknownCpu { .. })));
}

#[test]
fn bad_requests_are_errors() {
    assert!(matches!(Cpu::named("riscv64-linux-gnu", "generic"), Err(Error::UnsupportedTarget(_))));
    assert!(matches!(Cpu::named(X86_64, "neoverse-n1"), Err(Error::UnknownCpu { .. })));
    assert!(matches!(Cpu::named(AARCH64, "haswell"), Err(Error::UnknownCpu { .. })));
    assert!(matches!(Cpu::named("wasm32", "haswell"), Err(Error::UnlistedCpu { .. })));
    for (triple, artifact) in
        [(X86_64, Artifact::Wasm), ("wasm32", Artifact::Object), ("x86_64-none", Artifact::Shared)]
    {
        let refusal = linked(&Module::default(), &Cpu::baseline(triple).unwrap(), artifact);
        assert!(matches!(refusal, Err(Error::UnsupportedArtifact { .. })));
    }
    let huge = Module { functions: Vec::new(), data: vec![Data::lazy("huge", 1 << 30, |_| unreachable!())] };
    assert!(matches!(linked(&huge, &Cpu::baseline("wasm32").unwrap(), Artifact::Wasm), Err(Error::TooMuchData { .. })));
    let badly_named = module_of([Builder::function("a b", Linkage::Exported, |_| None)]);
    assert!(matches!(linked(&badly_named, &Cpu::host(), Artifact::Shared), Err(Error::BadSymbol(_))));
    let ill_typed = module_of([Builder::function("f", Linkage::Exported, |b| Some(b.param(I64).sqrt()))]);
    assert!(linked(&ill_typed, &Cpu::host(), Artifact::Shared).unwrap_err().is_internal());

    let folder = tempfile::tempdir().unwrap();
    let nowhere = folder.path().join("missing/lib.so");
    let error = link(&Module::default(), &Cpu::host(), Artifact::Shared, nowhere).unwrap_err();
    assert!(!error.is_internal() && error.to_string().contains("missing/lib.so"), "{error}");
}
