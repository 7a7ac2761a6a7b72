//! Runs kernels compiled and interpreted on edge values, and compares what they write.

use std::process::Command;

use itertools::Itertools;
use kiln_llvm::{Artifact, Cpu, link};
use kiln_loops::interp::Machine;
use kiln_loops::{Builder, Data, Function, Linkage, Module, Op, Scalar, Type, Val};

use crate::{AARCH64, X86_64, run};

const EDGES: usize = 24;
/// Every pair of edge values; a multiple of each number of lanes in use.
const ELEMENTS: usize = EDGES * EDGES;

pub const SCALARS: [Scalar; 11] = {
    use Scalar::{Bool, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
    [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F32, F64]
};

fn edges(scalar: Scalar) -> [u64; EDGES] {
    if scalar.is_float() {
        let (least, greatest) = if scalar == Scalar::F32 { (1e-45, f32::MAX.into()) } else { (5e-324, f64::MAX) };
        let magnitudes = [0.0, least, 0.3, 0.5, 1.0, 2.5, 255.7, 8_388_609.0, 2_147_483_648.0, greatest, f64::INFINITY];
        let values = magnitudes.into_iter().flat_map(|x| [x, -x]).chain([f64::NAN, 1e19]);
        let bits = |x: f64| if scalar == Scalar::F32 { (x as f32).to_bits().into() } else { x.to_bits() };
        return values.map(bits).collect_array().unwrap();
    }
    let sign = 1_u64 << (8 * scalar.size() - 1);
    let magnitudes = [1, 2, 3, 7, 8, 33, 64, 100, 0x0123_4567_89ab_cdef, sign - 1, sign / 2];
    magnitudes.into_iter().flat_map(|x| [x, x.wrapping_neg()]).chain([0, sign]).collect_array().unwrap()
}

/// The edge values of a type in one of three orders. The first two meet in every pair.
fn operand(scalar: Scalar, which: usize) -> Data {
    let edges = edges(scalar);
    let picks = (0..ELEMENTS).map(|i| [i, i / EDGES + i, i / 5][which] % EDGES);
    let bytes = picks.flat_map(|pick| edges[pick].to_le_bytes().into_iter().take(scalar.size()));
    Data::new(&format!("{scalar} #{which}"), bytes.collect_vec())
}

/// One iteration of a kernel.
#[derive(Clone, Copy)]
pub struct Strip<'b> {
    pub builder: &'b Builder,
    pub lanes: usize,
    index: Val<'b>,
}

impl<'b> Strip<'b> {
    /// Where this strip starts in an operand.
    pub fn pointer(self, scalar: Scalar, which: usize) -> Val<'b> {
        self.builder.address(&format!("{scalar} #{which}")).element(scalar, self.index)
    }

    pub fn operand(self, scalar: Scalar, which: usize) -> Val<'b> {
        self.pointer(scalar, which).load(scalar.x(self.lanes))
    }

    /// An operand with one lane.
    pub fn uniform(self, scalar: Scalar, which: usize) -> Val<'b> {
        self.pointer(scalar, which).load(scalar)
    }
}

struct Case {
    result: Type,
    size: usize,
    /// The relative error allowed, in units of the type's epsilon.
    tolerance: f64,
}

#[derive(Default)]
pub struct Suite {
    kernels: Vec<Function>,
    cases: Vec<Case>,
}

impl Suite {
    /// Adds kernels whose results must be the same bits, or both NaN.
    pub fn exact(&mut self, name: &str, lanes: &[usize], body: impl Fn(Strip) -> Val) {
        self.close(name, lanes, 0.0, body);
    }

    pub fn close(&mut self, name: &str, lanes: &[usize], tolerance: f64, body: impl Fn(Strip) -> Val) {
        for &lanes in lanes {
            self.kernels.push(Builder::function(&format!("{name} x{lanes}"), Linkage::Kernel, |builder| {
                let out = builder.param(Scalar::Ptr);
                builder.for_range(0, ELEMENTS, lanes, |index| {
                    let value = body(Strip { builder, lanes, index });
                    out.offset(index / lanes * value.ty().size()).store(value);
                    self.cases.push(Case { result: value.ty(), size: ELEMENTS / lanes * value.ty().size(), tolerance });
                });
                None
            }));
        }
    }

    /// Checks each CPU model that this machine can stand in for, and AArch64 as far as it can be checked.
    pub fn check(self) {
        let module = self.module();
        let mut machine = Machine::new(&module).unwrap();
        let out = machine.allocate_zeroed(self.size()).unwrap();
        machine.call("run", &[out]).unwrap();
        let expected = machine.read(out, self.size()).unwrap();

        let older = ["x86-64", "x86-64-v3"].into_iter().filter(|_| cfg!(target_arch = "x86_64"));
        for cpu in older.map(|name| Cpu::named(X86_64, name).unwrap()).chain([Cpu::host()]) {
            let mut got = vec![0; self.size()];
            if run(&module, &cpu, &mut got) == 1 {
                self.compare(&cpu, &got, expected);
            } else {
                assert_ne!(cpu, Cpu::host());
            }
        }
        if let Some(root) = std::env::var_os("KILN_AARCH64_ROOT") {
            for cpu in ["generic", "neoverse-n1", "neoverse-v2"].map(|name| Cpu::named(AARCH64, name).unwrap()) {
                self.compare(&cpu, &emulate(module.clone(), &cpu, root.as_ref(), self.size()), expected);
            }
        }
    }

    fn size(&self) -> usize {
        self.cases.iter().map(|case| case.size).sum()
    }

    fn module(&self) -> Module {
        let run = Builder::function("run", Linkage::Exported, |b| {
            let (out, supported) = (b.param(Scalar::Ptr), b.effect(Op::CpuSupported, &[], &[Scalar::Bool.into()])[0]);
            b.when(supported, || {
                let mut offset = 0;
                for (kernel, case) in self.kernels.iter().zip(&self.cases) {
                    b.call_void(&kernel.name, &[out.offset(offset)]);
                    offset += case.size;
                }
            });
            Some(supported.cast(Scalar::I64))
        });
        let data = SCALARS.into_iter().cartesian_product(0..3).map(|(scalar, which)| operand(scalar, which));
        Module { functions: [&self.kernels[..], &[run]].concat(), data: data.collect() }
    }

    fn compare(&self, cpu: &Cpu, got: &[u8], expected: &[u8]) {
        assert_eq!(got.len(), expected.len());
        let (mut offset, mut failures) = (0, Vec::new());
        for (kernel, case) in self.kernels.iter().zip(&self.cases) {
            let [got, expected] =
                [got, expected].map(|all| all[offset..][..case.size].chunks(case.result.scalar.size()));
            if let Some((lane, (got, expected))) = got.zip(expected).find_position(|(a, b)| !case.agree(a, b)) {
                failures.push(format!("{}, lane {lane}: {got:02x?} for {expected:02x?}", kernel.name));
            }
            offset += case.size;
        }
        assert!(failures.is_empty(), "on {}:\n{}", cpu.name, failures.join("\n"));
    }
}

impl Case {
    fn agree(&self, got: &[u8], expected: &[u8]) -> bool {
        let (read, epsilon): (fn(&[u8]) -> f64, _) = match self.result.scalar {
            Scalar::F32 => (|bytes| bytemuck::pod_read_unaligned::<f32>(bytes).into(), f32::EPSILON.into()),
            Scalar::F64 => (bytemuck::pod_read_unaligned, f64::EPSILON),
            _ => return got == expected,
        };
        let (a, b) = (read(got), read(expected));
        got == expected || (a.is_nan() && b.is_nan()) || (a - b).abs() < self.tolerance * epsilon * b.abs()
    }
}

/// What `run` writes, as a program under `qemu-aarch64` with the C library in `root`.
fn emulate(mut module: Module, cpu: &Cpu, root: &std::path::Path, size: usize) -> Vec<u8> {
    module.functions.push(Builder::function("_start", Linkage::Exported, |b| {
        let out = b.call("calloc", &[b.index(size), b.index(1)], Scalar::Ptr);
        b.call_void("run", &[out]);
        b.call_void("write", &[b.int(Scalar::I32, 1), out, b.index(size)]);
        b.call_void("_exit", &[b.int(Scalar::I32, 0)]);
        None
    }));
    let folder = tempfile::tempdir().unwrap();
    let [object, program] = ["test.o", "test"].map(|name| folder.path().join(name));
    link(&module, cpu, Artifact::Object, &object).unwrap();
    let mut linker = Command::new("ld.lld-22");
    linker.args(["--dynamic-linker=/lib/ld-linux-aarch64.so.1", "-o"]).args([
        &program,
        &object,
        &root.join("lib/libc.so.6"),
    ]);
    assert!(linker.status().unwrap().success());
    Command::new("qemu-aarch64").arg("-L").args([root, &program]).output().unwrap().stdout
}
