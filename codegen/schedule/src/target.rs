//! What schedules need to know of a processor.

use kiln_graph::lower::STRIP;
use kiln_loops::{Architecture, Platform, System};

/// A processor that kiln has no description of.
#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    /// The architecture or system is not supported.
    #[error("the target {0:?} is not supported; the interpreter stands in for x86_64 and aarch64 Linux")]
    Triple(String),
    /// The name is not in the table.
    #[error("the CPU {name:?} is not known for this target; choose one of {}", known.join(", "))]
    #[allow(missing_docs)]
    Cpu { name: String, known: Vec<&'static str> },
}

/// The integer dot instructions of a processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DotProducts {
    /// None.
    Absent,
    /// Pairs of 16-bit integers.
    Words,
    /// Those, and groups of four unsigned bytes by four signed ones.
    MixedBytes,
    /// Groups of four bytes, signed or not.
    AnyBytes,
}

/// A processor, as the code generator names it and as cost models see it.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    /// LLVM's target triple.
    pub triple: String,
    /// LLVM's name for the CPU.
    pub cpu: String,
    /// LLVM's feature string.
    pub features: String,
    /// The bytes of a vector register.
    pub vector_bytes: usize,
    /// The number of vector registers; 0 asks for unscheduled loops.
    pub registers: usize,
    /// Whether vector additions have pipes of their own, idle in an ordinary matrix product.
    pub spare_adders: bool,
    /// Its integer dot instructions.
    pub dot: DotProducts,
    /// Whether it has Arm's dot instruction for `bfloat16`, which does twice the work of a multiply-add.
    pub bfloat_dot: bool,
    /// The bytes of one core's second-level cache.
    pub cache_bytes: usize,
}

const V3: &str = "+avx,+avx2,+fma,+f16c,+bmi,+bmi2";
const V4: &str = "+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+avx512f,+avx512bw,+avx512dq,+avx512vl";
const VNNI: &str = "+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+avx512f,+avx512bw,+avx512dq,+avx512vl,+avx512vnni";

/// Each architecture's CPUs, its default first, with the features that schedules care about.
const CPUS: &[(&str, &str, &str)] = &[
    ("x86_64", "x86-64-v2", "+sse4.2"),
    ("x86_64", "x86-64-v3", V3),
    ("x86_64", "x86-64-v4", V4),
    ("x86_64", "haswell", V3),
    ("x86_64", "skylake", V3),
    ("x86_64", "skylake-avx512", V4),
    ("x86_64", "icelake-server", VNNI),
    ("x86_64", "sapphirerapids", VNNI),
    ("x86_64", "znver2", V3),
    ("x86_64", "znver3", V3),
    ("x86_64", "znver4", VNNI),
    ("x86_64", "znver5", VNNI),
    ("aarch64", "generic", "+neon"),
    ("aarch64", "cortex-a72", "+neon"),
    ("aarch64", "cortex-a76", "+neon,+dotprod"),
    ("aarch64", "neoverse-n1", "+neon,+dotprod"),
    ("aarch64", "neoverse-v2", "+neon,+dotprod,+bf16"),
];

impl Target {
    /// The target that LLVM describes by these three strings.
    pub fn describe(triple: &str, cpu: &str, features: &str) -> Target {
        let has = |feature: &str| features.split(',').any(|listed| listed.strip_prefix('+') == Some(feature));
        let architecture = Platform::of(triple).map(|platform| platform.architecture);
        let (vector_bytes, registers) = match architecture {
            Some(Architecture::Aarch64) => (16, 32),
            // Four scalar registers stand in for a vector.
            Some(Architecture::CortexM) => (16, 8),
            // Of the 16 on x86-64, V8 keeps one, and loads all factors of a step before it multiplies any.
            Some(Architecture::Wasm32) => (16, 12),
            _ if has("avx512bw") => (64, 32),
            _ if has("avx2") => (32, 16),
            _ => (16, 16),
        };
        let dot = match architecture {
            _ if has("dotprod") => DotProducts::AnyBytes,
            Some(Architecture::Aarch64 | Architecture::CortexM) => DotProducts::Absent,
            _ if has("avx512vnni") || has("avxvnni") => DotProducts::MixedBytes,
            _ => DotProducts::Words,
        };
        Target {
            triple: triple.into(),
            cpu: cpu.into(),
            features: features.into(),
            vector_bytes,
            registers,
            spare_adders: cpu.starts_with("znver"),
            dot,
            bfloat_dot: has("bf16"),
            cache_bytes: if vector_bytes == 64 { 1 << 20 } else { 1 << 19 },
        }
    }

    /// A CPU of the architecture that `triple` names; `""` is the least capable.
    pub fn named(triple: &str, cpu: &str) -> Result<Target, TargetError> {
        let family =
            CPUS.iter().filter(|(architecture, ..)| triple.starts_with(architecture) && triple.contains("linux"));
        match family.clone().find(|(_, name, _)| *name == cpu || cpu.is_empty()) {
            Some((_, name, features)) => Ok(Target::describe(triple, name, features)),
            None if family.clone().count() == 0 => Err(TargetError::Triple(triple.into())),
            None => Err(TargetError::Cpu { name: cpu.into(), known: family.map(|(_, name, _)| *name).collect() }),
        }
    }

    /// The interpreter as the reference: plain loops, the innermost in strips.
    pub fn reference() -> Target {
        Target { vector_bytes: 4 * STRIP, registers: 0, ..Target::describe("interpreter", "reference", "") }
    }

    /// What its programs run under. The interpreter stands in for Linux.
    pub fn system(&self) -> System {
        Platform::of(&self.triple).map_or(System::Linux, |platform| platform.system)
    }

    /// The 32-bit lanes of a vector.
    pub fn lanes(&self) -> usize {
        self.vector_bytes / 4
    }
}
