//! The processor to compile for.

use std::sync::Once;

use inkwell::OptimizationLevel;
use inkwell::attributes::AttributeLoc;
use inkwell::context::Context;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{self, CodeModel, InitializationConfig, RelocMode, TargetMachine, TargetTriple};
use inkwell::values::BasicValue;
use itertools::Itertools;
use kiln_loops::{Architecture, Platform};

use crate::features::{Catalogue, Feature, Probed};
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
        Ok(Cpu { features: enabling(&Target::new(&cpu)?.present), ..cpu })
    }

    /// Those with these names, for a library that chooses among them: each once, and the least capable first.
    pub fn choices<'n>(triple: &str, names: impl IntoIterator<Item = &'n str>) -> Result<Vec<Cpu>> {
        let mut cpus: Vec<Cpu> = names.into_iter().unique().map(|name| Cpu::named(triple, name)).try_collect()?;
        if cpus.len() > 1 && matches!(Catalogue::of(platform(triple)?), Catalogue::Listed(_)) {
            return Err(Error::NoChoice(triple.into()));
        }
        cpus.sort_by_key(|cpu| cpu.features.matches('+').count());
        Ok(cpus)
    }

    /// The oldest one of a platform, which every other can stand in for.
    pub fn baseline(triple: &str) -> Result<Cpu> {
        match Catalogue::of(platform(triple)?) {
            Catalogue::Probed(probed) => Cpu::named(triple, probed.baseline),
            Catalogue::Listed(cpus) => Cpu::named(triple, cpus[0].name),
        }
    }
}

impl AsRef<[Cpu]> for Cpu {
    fn as_ref(&self) -> &[Cpu] {
        std::slice::from_ref(self)
    }
}

pub fn platform(triple: &str) -> Result<Platform> {
    Platform::of(triple).ok_or_else(|| Error::UnsupportedTarget(triple.into()))
}

/// A machine for the baseline; kernels name their own CPU in attributes.
pub fn machine(platform: Platform, level: OptimizationLevel) -> Result<TargetMachine> {
    static INITIALIZE: Once = Once::new();
    INITIALIZE.call_once(|| {
        let everything = InitializationConfig::default();
        targets::Target::initialize_x86(&everything);
        targets::Target::initialize_aarch64(&everything);
        targets::Target::initialize_arm(&everything);
        targets::Target::initialize_webassembly(&everything);
    });
    let (cpu, features) = match Catalogue::of(platform) {
        Catalogue::Probed(probed) => (probed.baseline, String::new()),
        Catalogue::Listed(cpus) => (cpus[0].llvm_name, enabling(cpus[0].features)),
    };
    let relocation = match platform.architecture {
        Architecture::X86_64 | Architecture::Aarch64 => RelocMode::PIC,
        Architecture::CortexM | Architecture::Wasm32 => RelocMode::Static,
    };
    let triple = TargetTriple::create(platform.triple);
    targets::Target::from_triple(&triple)?
        .create_target_machine(&triple, cpu, &features, level, relocation, CodeModel::Small)
        .ok_or_else(|| Error::Internal("LLVM made no target machine".into()))
}

fn enabling(features: &[&str]) -> String {
    features.iter().map(|name| format!("+{name}")).join(",")
}

/// A [`Cpu`] that has been checked, and whose features are known.
pub struct Target {
    /// LLVM's name for it.
    pub name: String,
    pub feature_string: String,
    platform: Platform,
    present: Vec<&'static str>,
}

impl Target {
    pub fn new(cpu: &Cpu) -> Result<Target> {
        let platform = platform(&cpu.triple)?;
        match Catalogue::of(platform) {
            Catalogue::Probed(probed) => Target::probe(cpu, platform, &probed),
            Catalogue::Listed(cpus) => {
                let listed = cpus.iter().find(|listed| listed.name == cpu.name).ok_or_else(|| Error::UnlistedCpu {
                    name: cpu.name.clone(),
                    platform,
                    known: cpus.iter().map(|listed| listed.name).collect(),
                })?;
                let (name, feature_string) = (listed.llvm_name.into(), enabling(listed.features));
                Ok(Target { name, feature_string, platform, present: listed.features.into() })
            }
        }
    }

    /// Whether kernels may use a feature from the platform's catalogue.
    pub fn has(&self, feature: &str) -> bool {
        self.present.contains(&feature)
    }

    /// What a program checks before it runs kernels.
    pub fn needs(&self) -> impl Iterator<Item = &'static Feature> {
        let checkable =
            if let Catalogue::Probed(probed) = Catalogue::of(self.platform) { probed.features } else { &[] };
        checkable.iter().filter(|feature| self.has(feature.name))
    }

    fn probe(cpu: &Cpu, platform: Platform, probed: &Probed) -> Result<Target> {
        let stated = cpu.features.split(',').filter(|feature| !feature.is_empty());
        let feature_string = stated.clone().chain([probed.forced]).join(",");
        let mut target = Target { name: cpu.name.clone(), feature_string, platform, present: Vec::new() };
        let is_word = !cpu.name.is_empty() && cpu.name.chars().all(|c| c.is_ascii_graphic());
        if !is_word || target.implied(&[probed.universal])?.is_empty() {
            return Err(Error::UnknownCpu { name: cpu.name.clone(), triple: cpu.triple.clone() });
        }

        let names = probed.features.iter().map(|feature| feature.name).unique().collect_vec();
        let statement = |name: &str| stated.clone().rfind(|feature| feature.get(1..) == Some(name));
        target.present = if names.iter().all(|name| statement(name).is_some()) {
            names.into_iter().filter(|name| statement(name).is_some_and(|feature| feature.starts_with('+'))).collect()
        } else {
            target.implied(&names)?
        };
        Ok(target)
    }

    /// Those of `names` that the CPU has. LLVM's C interface cannot be asked, but its inliner tells: it inlines a
    /// function that wants one more feature only if the caller has that anyway.
    fn implied(&self, names: &[&'static str]) -> Result<Vec<&'static str>> {
        let (context, machine) = (Context::create(), machine(self.platform, OptimizationLevel::Default)?);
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
        let callees: Vec<_> = names.iter().map(|name| define(&with(name))).try_collect()?;
        builder.position_before(&define(&self.feature_string)?.1);
        for (callee, _) in &callees {
            builder.build_call(*callee, &[], "")?;
        }
        module.run_passes("cgscc(inline)", &machine, PassBuilderOptions::create())?;
        let inlined = callees.iter().map(|(callee, _)| callee.as_global_value().get_first_use().is_none());
        Ok(names.iter().zip(inlined).filter_map(|(&name, inlined)| inlined.then_some(name)).collect())
    }
}
