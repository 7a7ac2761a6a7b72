//! Takes functions through LLVM.

use std::cmp::Reverse;

use inkwell::OptimizationLevel;
use inkwell::context::Context;
use inkwell::module::Linkage;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{FileType, TargetMachine};
use itertools::Itertools;
use kiln_loops::{Data, Function, Module, Platform, System};
use rayon::prelude::*;

use crate::cpu::{self, Target};
use crate::emit::emit;
use crate::repair::store_single_lanes;
use crate::symbols::Symbols;
use crate::{Cpu, Error, Result};

/// Nothing here inlines, unrolls or vectorises: the schedule has decided all that.
const PASSES: &str = "function(sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg,\
                      loop-mssa(licm),early-cse,adce,simplifycfg)";

/// Fewer instructions than this do not repay the setting up of another LLVM context.
const GROUP_SIZE: usize = 1500;
const MOST_GROUPS: usize = 16;
/// Optimising one function takes time in the square of its branches. The host program of a model with thousands of
/// branches or checks only launches kernels, so it loses little if it is left as it is.
const MOST_OPTIMISED_BRANCHES: usize = 4096;
/// LLVM recurses along chains of values, which are long in unrolled kernels.
const STACK_SIZE: usize = 64 << 20;

/// The module as optimised LLVM IR, with its data only declared.
pub fn emit_llvm(module: &Module, cpus: &impl AsRef<[Cpu]>) -> Result<String> {
    let functions = module.functions.iter().collect_vec();
    Compilation::run(module, cpus.as_ref(), |it| it.optimise(&functions, |module, _| Ok(module.to_string())))
}

/// The module's functions as assembly.
pub fn emit_assembly(module: &Module, cpus: &impl AsRef<[Cpu]>) -> Result<String> {
    let functions = module.functions.iter().collect_vec();
    let text = Compilation::run(module, cpus.as_ref(), |it| it.generate(&functions, FileType::Assembly))?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}

/// A verified module and its targets.
pub struct Compilation<'m> {
    pub module: &'m Module,
    pub symbols: Symbols<'m>,
    pub platform: Platform,
    /// One for each [`Function::cpu`].
    pub targets: Vec<Target>,
}

impl Compilation<'_> {
    /// Checks the request, then does `work` among threads that are fit to run LLVM.
    pub fn run<T: Send>(
        module: &Module,
        cpus: &[Cpu],
        work: impl FnOnce(&Compilation) -> Result<T> + Send,
    ) -> Result<T> {
        kiln_loops::verify(module)?;
        let triple = cpus.iter().map(|cpu| &cpu.triple).all_equal_value().ok();
        let triple = triple.filter(|_| module.functions.iter().all(|function| function.cpu < cpus.len()));
        let platform = cpu::platform(triple.ok_or_else(|| Error::Internal("the CPUs do not suit the module".into()))?)?;
        let targets = cpus.iter().map(Target::new).try_collect()?;
        let compilation = Compilation { module, symbols: Symbols::new(module)?, platform, targets };
        let pool = rayon::ThreadPoolBuilder::new().num_threads(rayon::current_num_threads()).stack_size(STACK_SIZE);
        pool.build()?.install(|| work(&compilation))
    }

    /// Object files that hold every function between them.
    pub fn objects(&self) -> Result<Vec<Vec<u8>>> {
        let (sprawling, others): (Vec<_>, Vec<_>) = self.module.functions.iter().partition(|it| self.sprawls(it));
        let groups = sprawling.into_iter().map(|function| vec![function]).chain(groups(&others)).collect_vec();
        groups.par_iter().with_max_len(1).map(|group| self.generate(group, FileType::Object)).collect()
    }

    /// One object file that holds the data too, and in which only exported functions have global names. It serves the
    /// formats in which no linker can join objects into one.
    pub fn whole_object(&self) -> Result<Vec<u8>> {
        self.optimise(&self.module.functions.iter().collect_vec(), |module, machine| {
            Data::stream(&self.module.data, |data, bytes| {
                self.define_data(module, data, bytes);
                Ok::<_, Error>(())
            })?;
            let private = self.module.functions.iter().filter(|it| it.linkage != kiln_loops::Linkage::Exported);
            for function in private.filter_map(|function| module.get_function(self.symbols.name(&function.name))) {
                function.set_linkage(Linkage::Internal);
            }
            write(module, machine, FileType::Object)
        })
    }

    /// Replaces the declaration of some data, if any function uses it.
    fn define_data(&self, module: &inkwell::module::Module, data: &Data, bytes: &[u8]) {
        let name = self.symbols.name(&data.name);
        let Some(declaration) = module.get_global(name) else { return };
        let contents = module.get_context().const_string(bytes, false);
        let definition = module.add_global(contents.get_type(), None, "");
        definition.set_initializer(&contents);
        definition.set_constant(true);
        definition.set_linkage(Linkage::Internal);
        definition.set_alignment(Data::ALIGNMENT as u32);
        declaration.as_pointer_value().replace_all_uses_with(definition.as_pointer_value());
        // SAFETY: nothing uses the declaration any more.
        unsafe { declaration.delete() };
        definition.set_name(name);
    }

    /// Whether a function is too large to optimise. It then takes more stack, which only Linux has to spare.
    fn sprawls(&self, function: &Function) -> bool {
        self.platform.system == System::Linux
            && function.linkage != kiln_loops::Linkage::Kernel
            && function.insts().filter(|inst| !inst.op.blocks().is_empty()).count() > MOST_OPTIMISED_BRANCHES
    }

    fn generate(&self, functions: &[&Function], kind: FileType) -> Result<Vec<u8>> {
        self.optimise(functions, |module, machine| write(module, machine, kind))
    }

    fn optimise<T>(
        &self,
        functions: &[&Function],
        finish: impl FnOnce(&inkwell::module::Module, &TargetMachine) -> Result<T>,
    ) -> Result<T> {
        let optimises = !functions.iter().all(|function| self.sprawls(function));
        let level = if optimises { OptimizationLevel::Default } else { OptimizationLevel::None };
        let (context, machine) = (Context::create(), cpu::machine(self.platform, level)?);
        let module = context.create_module("kiln");
        module.set_triple(&machine.get_triple());
        module.set_data_layout(&machine.get_target_data().get_data_layout());
        functions.iter().try_for_each(|function| emit(&context, &module, self, function))?;
        module.verify()?;
        if optimises {
            module.run_passes(PASSES, &machine, PassBuilderOptions::create())?;
        }
        store_single_lanes(&module)?;
        finish(&module, &machine)
    }
}

fn write(module: &inkwell::module::Module, machine: &TargetMachine, kind: FileType) -> Result<Vec<u8>> {
    Ok(machine.write_to_memory_buffer(module, kind)?.as_slice().to_vec())
}

/// Groups of similar size. They depend on the functions alone, so that every machine makes the same library.
fn groups<'f>(functions: &[&'f Function]) -> Vec<Vec<&'f Function>> {
    let sized = functions.iter().map(|&function| (function.insts().count(), function)).collect_vec();
    let total: usize = sized.iter().map(|(size, _)| size).sum();
    let count = (total / GROUP_SIZE + 1).next_power_of_two().min(MOST_GROUPS).min(functions.len());
    let mut groups = vec![(0, Vec::new()); count];
    for (size, function) in sized.into_iter().sorted_by_key(|&(size, _)| Reverse(size)) {
        if let Some((load, members)) = groups.iter_mut().min_by_key(|(load, _)| *load) {
            *load += size;
            members.push(function);
        }
    }
    groups.into_iter().map(|(_, members)| members).collect()
}
