//! The processor to compile for.

use std::sync::Once;

use inkwell::OptimizationLevel;
use inkwell::attributes::AttributeLoc;
use inkwell::context::Context;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{self, CodeModel, InitializationConfig, RelocMode, TargetMachine, TargetTriple};
use inkwell::values::BasicValue;
use itertools::Itertools;

use crate::features::{self, Feature};
use crate::{Error, Result};

/// A processor, in LLVM's terms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cpu {
    /// Such as `x86_64-unknown-linux-gnu`.
    pub triple: String,
    /// Such as `znver5` or `x86-64-v3`.
    pub name: String,
    /// Changes to what the name implies, such as `+avx2,-avx512f`.
    pub features: String,
}

impl Cpu {
    /// The one that this process runs on.
    pub fn host() -> Cpu {
        let features = TargetMachine::get_host_cpu_features().to_string();
        Cpu {
            triple: TargetMachine::get_default_triple().as_str().to_string_lossy().into_owned(),
            name: TargetMachine::get_host_cpu_name().to_string(),
            features: features.split(',').sorted().join(","),
        }
    }

    /// The one with this name, whose `features` spell out the instruction sets that the name implies.
    pub fn named(triple: &str, name: &str) -> Result<Cpu> {
        let cpu = Cpu { triple: triple.into(), name: name.into(), features: String::new() };
        let features = Target::new(&cpu)?.present.iter().map(|name| format!("+{name}")).join(",");
        Ok(Cpu { features, ..cpu })
    }

    /// The oldest one of an architecture, which every other can stand in for.
    pub fn baseline(triple: &str) -> Result<Cpu> {
        Cpu::named(triple, Architecture::of(triple)?.baseline())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Architecture {
    X86_64,
    Aarch64,
}

impl Architecture {
    fn of(triple: &str) -> Result<Architecture> {
        match triple.split('-').collect_vec()[..] {
            ["x86_64", .., "linux", "gnu"] => Ok(Architecture::X86_64),
            ["aarch64", .., "linux", "gnu"] => Ok(Architecture::Aarch64),
            _ => Err(Error::UnsupportedTarget(triple.into())),
        }
    }

    fn baseline(self) -> &'static str {
        match self {
            Architecture::X86_64 => "x86-64",
            Architecture::Aarch64 => "generic",
        }
    }

    pub fn features(self) -> &'static [Feature] {
        match self {
            Architecture::X86_64 => features::X86_64,
            Architecture::Aarch64 => features::AARCH64,
        }
    }

    /// A machine for the baseline; kernels name their own CPU in attributes.
    pub fn machine(self) -> Result<TargetMachine> {
        static INITIALIZE: Once = Once::new();
        INITIALIZE.call_once(|| {
            targets::Target::initialize_x86(&InitializationConfig::default());
            targets::Target::initialize_aarch64(&InitializationConfig::default());
        });
        let triple = TargetTriple::create(match self {
            Architecture::X86_64 => "x86_64-unknown-linux-gnu",
            Architecture::Aarch64 => "aarch64-unknown-linux-gnu",
        });
        let level = OptimizationLevel::Default;
        targets::Target::from_triple(&triple)?
            .create_target_machine(&triple, self.baseline(), "", level, RelocMode::PIC, CodeModel::Small)
            .ok_or_else(|| Error::Internal("LLVM made no target machine".into()))
    }
}

/// A [`Cpu`] that has been checked, and whose features are known.
pub struct Target {
    pub architecture: Architecture,
    pub name: String,
    pub feature_string: String,
    present: Vec<&'static str>,
}

impl Target {
    pub fn new(cpu: &Cpu) -> Result<Target> {
        let architecture = Architecture::of(&cpu.triple)?;
        // LLVM aborts on a CPU without `64bit`, and no single flag would let a program check for AVX10.2.
        // Every CPU that LLVM knows has the universal feature.
        let (forced, universal) = match architecture {
            Architecture::X86_64 => ("+64bit,-avx10.2", "cx8"),
            Architecture::Aarch64 => ("", "neon"),
        };
        let stated = cpu.features.split(',').filter(|feature| !feature.is_empty());
        let feature_string = stated.clone().chain([forced]).filter(|part| !part.is_empty()).join(",");
        let mut target = Target { architecture, name: cpu.name.clone(), feature_string, present: Vec::new() };
        if !cpu.name.chars().all(|c| c.is_ascii_graphic()) || target.implied(&[universal])?.is_empty() {
            return Err(Error::UnknownCpu { name: cpu.name.clone(), triple: cpu.triple.clone() });
        }

        let names = architecture.features().iter().map(|feature| feature.name).unique().collect_vec();
        let statement = |name: &str| stated.clone().rfind(|feature| feature.get(1..) == Some(name));
        target.present = if names.iter().all(|name| statement(name).is_some()) {
            names.into_iter().filter(|name| statement(name).is_some_and(|feature| feature.starts_with('+'))).collect()
        } else {
            target.implied(&names)?
        };
        Ok(target)
    }

    /// Whether kernels may use a feature from the architecture's table.
    pub fn has(&self, feature: &str) -> bool {
        self.present.contains(&feature)
    }

    /// Those of `names` that the CPU has. LLVM's C interface cannot be asked, but its inliner tells: it inlines a
    /// function that wants one more feature only if the caller has that anyway.
    fn implied(&self, names: &[&'static str]) -> Result<Vec<&'static str>> {
        let (context, machine) = (Context::create(), self.architecture.machine()?);
        let (module, builder) = (context.create_module("probe"), context.create_builder());
        module.set_triple(&machine.get_triple());
        let define = |features: &str| {
            let function = module.add_function("f", context.void_type().fn_type(&[], false), None);
            for (key, value) in [("target-cpu", self.name.as_str()), ("target-features", features)] {
                function.add_attribute(AttributeLoc::Function, context.create_string_attribute(key, value));
            }
            builder.position_at_end(context.append_basic_block(function, ""));
            builder.build_return(None).map(|exit| (function, exit))
        };
        let with = |name| format!("{},+{name}", self.feature_string);
        let callees: Vec<_> = names.iter().map(|name| define(with(name).trim_start_matches(','))).try_collect()?;
        builder.position_before(&define(&self.feature_string)?.1);
        for (callee, _) in &callees {
            builder.build_call(*callee, &[], "")?;
        }
        module.run_passes("cgscc(inline)", &machine, PassBuilderOptions::create())?;
        let inlined = callees.iter().map(|(callee, _)| callee.as_global_value().get_first_use().is_none());
        Ok(names.iter().zip(inlined).filter_map(|(&name, inlined)| inlined.then_some(name)).collect())
    }
}
