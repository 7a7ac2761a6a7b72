//! Objects for other systems, and for none.

use std::fs;

use itertools::Itertools;
use kiln_tests::{Consumer, Setup};

use crate::{MIXED, parse};

const CLASSIFIER: &str = "m (float[4, 24] x, float[24, 32] w1, float[32, 10] w2) => (y) {
    a = MatMul (x, w1) b = Tanh (a) c = MatMul (b, w2) y = Softmax (c)
}";

fn symbols(consumer: &Consumer, options: &str) -> Vec<String> {
    let listed = consumer.execute(&format!("llvm-nm-22 --just-symbol-name {options} {}", consumer.setup.library));
    listed.unwrap().lines().filter(|line| !line.is_empty() && !line.ends_with(':')).map_into().collect()
}

fn assert_stays_in_its_arena(setup: Setup) {
    let consumer = setup.compile(parse(CLASSIFIER));
    consumer.link(include_str!("arena.c"));
    consumer.execute(setup.launcher).unwrap();
}

#[test]
fn a_freestanding_object_needs_only_an_arena() {
    let consumer = Setup::FREESTANDING.build(MIXED.model.clone());
    assert_eq!(symbols(&consumer, "--undefined-only"), [""; 0]);
    assert!(!fs::read_to_string(consumer.path("model.h")).unwrap().contains("ARENA_BYTES"));
    MIXED.assert_right(&consumer);
    assert_stays_in_its_arena(Setup::FREESTANDING);
}

#[test]
fn a_microcontroller_needs_only_the_compilers_helpers() {
    let needed = symbols(&Setup::CORTEX_M.compile(MIXED.model.clone()), "--undefined-only");
    assert!(needed.iter().all(|name| name.starts_with("__aeabi_") && !name.contains("unwind")), "{needed:?}");
}

#[test]
fn objects_for_macos_and_windows_call_their_own_system() {
    let macos = Setup { triple: "aarch64-apple-darwin", cpu: "apple-m1", library: "libmodel.a", ..Setup::X86_64 };
    let intel = Setup { triple: "x86_64-apple-darwin", cpu: "x86-64-v3", library: "model.o", ..macos };
    let windows = Setup { triple: "x86_64-windows-msvc", library: "model.lib", ..intel };
    let ld64 = |arch| {
        format!("ld64.lld-22 -arch {arch} -platform_version macos 11 11 -dylib -all_load -undefined dynamic_lookup")
    };
    for (setup, linker, expected) in [
        (macos, ld64("arm64"), "_sysconf"),
        (intel, ld64("x86_64"), "_pthread_create"),
        (
            windows,
            "lld-link-22 /dll /out:linked.dll /noentry /machine:x64 /export:model_create /force:unresolved".into(),
            "CreateThread",
        ),
    ] {
        let consumer = setup.compile(parse(CLASSIFIER));
        consumer.execute(&format!("{linker} {}", setup.library)).unwrap();
        let needed = symbols(&consumer, "--undefined-only");
        let is_linux = |name: &String| ["sched_getaffinity", "madvise", "getauxval"].iter().any(|it| name.contains(it));
        assert!(needed.iter().any(|name| name == expected) && !needed.iter().any(is_linux), "{needed:?}");

        // COFF gives each vector constant a name, by which the linker merges them.
        let global = symbols(&consumer, "--extern-only --defined-only");
        let names = global.iter().filter(|name| !name.contains('@')).map(|name| name.trim_start_matches('_'));
        assert!(names.eq(consumer.descriptor.entry_points.iter().sorted()), "{global:?}");
    }
}

#[test]
#[ignore = "needs the GNU tools for Arm microcontrollers"]
fn a_model_runs_on_a_microcontroller() {
    MIXED.assert_right(&Setup::CORTEX_M.build(MIXED.model.clone()));
    assert_stays_in_its_arena(Setup::CORTEX_M);
}

#[test]
#[ignore = "needs MinGW and Wine"]
fn a_model_runs_on_windows() {
    MIXED.assert_right(&Setup::WINDOWS.build(MIXED.model.clone()));
}
