//! Libraries on emulated CPUs that have more or less than they can use.

use std::fs;

use kiln::Precision;
use kiln::runtime::Status;
use kiln_tests::{Consumer, Setup};

use crate::{MIXED, Sample, parse};

const LEVELS: &str = "x86-64-v4,x86-64-v2,x86-64-v3";

#[track_caller]
fn assert_refuses(consumer: &Consumer) {
    let error = consumer.run(&MIXED.inputs).unwrap_err();
    assert!(error.starts_with("exit status: 1") && error.ends_with(Status::Cpu.meaning()), "{error}");
}

#[test]
fn a_library_for_three_levels_runs_the_highest_that_it_can() {
    let mut consumer = Setup { cpu: LEVELS, ..Setup::X86_64 }.build(MIXED.model.clone());
    let target = MIXED.assert_right(&consumer);
    assert_eq!(target.ends_with("v4"), is_x86_feature_detected!("avx512vl"), "{target}");
    for (launcher, level) in [
        ("qemu-x86_64 -cpu Nehalem run.exe", "x86-64-v2"),
        ("qemu-x86_64 -cpu SandyBridge run.exe", "x86-64-v2"),
        ("qemu-x86_64 -cpu Haswell,-xsave run.exe", "x86-64-v2"),
        ("qemu-x86_64 -cpu Haswell run.exe", "x86-64-v3"),
    ] {
        consumer.setup.launcher = launcher;
        assert_eq!(MIXED.assert_right(&consumer), format!("x86_64-linux-gnu {level}"), "under {launcher}");
    }
    consumer.setup.launcher = "qemu-x86_64 -cpu core2duo run.exe";
    assert_refuses(&consumer);
}

#[test]
fn an_arm_library_uses_dot_products_where_there_are_any() {
    let mut consumer = Setup { cpu: "neoverse-n1,generic", ..Setup::NEON }.build(MIXED.model.clone());
    assert!(consumer.descriptor.kernels.iter().any(|kernel| kernel.schedule == "dot"));
    assert!(MIXED.assert_right(&consumer).ends_with("generic"));
    consumer.setup.launcher = Setup::DOT.launcher;
    assert!(MIXED.assert_right(&consumer).ends_with("neoverse-n1"));
}

#[test]
fn reduced_precision_on_arm_and_the_web() {
    let layer = Sample::new("m (float[n, 200] x, float[200, 70] w) => (y) { y = MatMul (x, w) }", 13);
    let newest = Setup {
        cpu: "neoverse-v1",
        launcher: "qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu max run.exe",
        ..Setup::NEON
    };
    for (setup, precision, schedule, tolerance) in [
        (newest, Precision::Fast, "dot", 4e-3),
        (Setup::DOT, Precision::Int8, "bytes", 1e-2),
        (Setup::WASM, Precision::Fast, "words", 2e-4),
    ] {
        let consumer = Setup { precision, ..setup }.build(layer.model.clone());
        assert_eq!(consumer.descriptor.kernels[0].schedule, schedule);
        consumer.assert_gives(&layer.inputs, &layer.expected, tolerance);
    }
}

#[test]
fn a_cpu_that_is_too_old_gives_an_error() {
    for setup in [
        Setup { cpu: "x86-64-v3", launcher: "qemu-x86_64 -cpu SandyBridge run.exe", ..Setup::X86_64 },
        Setup { cpu: "znver4", launcher: "qemu-x86_64 -cpu Haswell run.exe", ..Setup::X86_64 },
        Setup { launcher: Setup::NEON.launcher, ..Setup::DOT },
    ] {
        assert_refuses(&setup.build(MIXED.model.clone()));
    }
}

#[test]
fn weights_that_are_packed_alike_are_stored_once() {
    let table = parse("m (int64[n] at, float[4000, 100] w) => (y) { y = Gather (w, at) }");
    let consumer = Setup { cpu: LEVELS, ..Setup::X86_64 }.compile(table);
    assert!((1_600_000..1_700_000).contains(&fs::metadata(consumer.path("libmodel.so")).unwrap().len()));
}
