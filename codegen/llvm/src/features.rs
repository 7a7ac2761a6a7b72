//! The optional instructions that generated code may use, and how a running program learns of each.

use kiln_loops::{Architecture, Platform, System};

/// The CPUs of a platform.
pub enum Catalogue {
    /// All that LLVM knows, since a program can ask which features it may use.
    Probed(Probed),
    /// Just these, the oldest first.
    Listed(&'static [Listed]),
}

pub struct Probed {
    /// The oldest CPU.
    pub baseline: &'static str,
    /// Changes to the features of every CPU.
    pub forced: &'static str,
    /// A feature that every CPU has, unless LLVM does not know the CPU.
    pub universal: &'static str,
    pub features: &'static [Feature],
}

pub struct Listed {
    pub name: &'static str,
    pub llvm_name: &'static str,
    pub features: &'static [&'static str],
}

impl Catalogue {
    pub fn of(platform: Platform) -> Catalogue {
        match (platform.architecture, platform.system) {
            (Architecture::X86_64, _) => Catalogue::Probed(Probed {
                baseline: "x86-64",
                // LLVM aborts on a CPU without `64bit`, and no single flag would let a program check for AVX10.2.
                forced: if cfg!(feature = "llvm19") { "+64bit" } else { "+64bit,-avx10.2" },
                universal: "cx8",
                features: X86_64,
            }),
            (Architecture::Aarch64, System::Linux) => {
                Catalogue::Probed(Probed { baseline: "generic", forced: "-cssc", universal: "neon", features: AARCH64 })
            }
            (Architecture::Aarch64, _) => {
                Catalogue::Listed(&[Listed { name: "apple-m1", llvm_name: "apple-m1", features: &["neon", "dotprod"] }])
            }
            (Architecture::CortexM, _) => {
                Catalogue::Listed(&[Listed { name: "cortex-m4", llvm_name: "cortex-m4", features: &["dsp"] }])
            }
            (Architecture::Wasm32, _) => {
                const FEATURES: &[&str] = &["relaxed-simd", "simd128", "sign-ext", "nontrapping-fptoint"];
                const CPUS: &[Listed] = &[
                    Listed { name: "simd128", llvm_name: "mvp", features: FEATURES.split_at(1).1 },
                    Listed { name: "relaxed-simd", llvm_name: "mvp", features: FEATURES },
                ];
                Catalogue::Listed(CPUS)
            }
        }
    }
}

/// The function of the C library that reads the auxiliary vector.
pub const GETAUXVAL: &str = "getauxval";

/// A word of flags that describes the running CPU.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Word {
    /// What `cpuid` leaves in EAX, EBX, ECX or EDX, numbered from 0.
    Cpuid { leaf: u32, subleaf: u32, register: u32 },
    /// The registers that the operating system saves, from `xgetbv`.
    SavedState,
    /// An entry of the auxiliary vector, from `getauxval`.
    Auxiliary(u32),
}

/// A feature by LLVM's name, which is present if all of `bits` are set in `word`. It may have several such rows.
pub struct Feature {
    pub name: &'static str,
    pub word: Word,
    pub bits: u32,
}

const fn cpuid(leaf: u32, subleaf: u32, register: u32) -> Word {
    Word::Cpuid { leaf, subleaf, register }
}

/// Among other flags, it tells whether `xgetbv` may run.
pub const BASIC: Word = cpuid(1, 0, 2);
const STRUCTURED_EBX: Word = cpuid(7, 0, 1);
const STRUCTURED_ECX: Word = cpuid(7, 0, 2);
const STRUCTURED_EDX: Word = cpuid(7, 0, 3);
const FURTHER_EAX: Word = cpuid(7, 1, 0);
const FURTHER_EDX: Word = cpuid(7, 1, 3);
const EXTENDED: Word = cpuid(0x8000_0001, 0, 2);
const HWCAP: Word = Word::Auxiliary(16);
const HWCAP2: Word = Word::Auxiliary(26);

macro_rules! features {
    ($($word:expr => $($name:literal $($bit:literal)+),+;)*) => {
        &[$($(Feature { name: $name, word: $word, bits: $(1 << $bit)|+ }),+),*]
    };
}

const X86_64: &[Feature] = features! {
    BASIC => "sse3" 0, "ssse3" 9, "fma" 12, "sse4.1" 19, "sse4.2" 20, "movbe" 22, "popcnt" 23, "avx" 28, "f16c" 29;
    STRUCTURED_EBX => "bmi" 3, "avx2" 5, "bmi2" 8, "avx512f" 16, "avx512dq" 17, "avx512ifma" 21, "avx512cd" 28,
        "avx512bw" 30, "avx512vl" 31;
    STRUCTURED_ECX => "avx512vbmi" 1, "avx512vbmi2" 6, "gfni" 8, "avx512vnni" 11, "avx512bitalg" 12,
        "avx512vpopcntdq" 14;
    STRUCTURED_EDX => "avx512fp16" 23;
    FURTHER_EAX => "avxvnni" 4, "avx512bf16" 5, "avxifma" 23;
    FURTHER_EDX => "avxvnniint8" 4, "avxvnniint16" 10, "egpr" 21;
    EXTENDED => "lzcnt" 5, "sse4a" 6, "xop" 11, "fma4" 16, "tbm" 21;
    Word::SavedState => "avx" 1 2, "avx512f" 5 6 7, "egpr" 19;
};

const AARCH64: &[Feature] = features! {
    HWCAP => "lse" 8, "fullfp16" 9 10, "rdm" 12, "rcpc" 15, "sha3" 17, "dotprod" 20, "sve" 22;
    HWCAP2 => "sve2" 1, "i8mm" 13, "bf16" 14;
};
