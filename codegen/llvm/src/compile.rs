//! Takes functions through LLVM.

use std::cmp::Reverse;

use inkwell::context::Context;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{FileType, TargetMachine};
use itertools::Itertools;
use kiln_loops::{Function, Module};
use rayon::prelude::*;

use crate::cpu::Target;
use crate::emit::emit;
use crate::symbols::Symbols;
use crate::{Cpu, Result};

/// Nothing here inlines, unrolls or vectorises: the schedule has decided all that.
const PASSES: &str = "function(sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg,\
                      loop-mssa(licm),early-cse,adce,simplifycfg)";

/// Fewer instructions than this do not repay the setting up of another LLVM context.
const GROUP_SIZE: usize = 1500;
const MOST_GROUPS: usize = 16;
/// LLVM recurses along chains of values, which are long in unrolled kernels.
const STACK_SIZE: usize = 64 << 20;

/// The module as optimised LLVM IR, with its data only declared.
pub fn emit_llvm(module: &Module, cpu: &Cpu) -> Result<String> {
    let functions = module.functions.iter().collect_vec();
    Compilation::run(module, cpu, |it| it.optimise(&functions, |module, _| Ok(module.to_string())))
}

/// The module's functions as assembly.
pub fn emit_assembly(module: &Module, cpu: &Cpu) -> Result<String> {
    let functions = module.functions.iter().collect_vec();
    let text = Compilation::run(module, cpu, |it| it.generate(&functions, FileType::Assembly))?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}

/// A verified module and its target.
pub struct Compilation<'m> {
    pub module: &'m Module,
    pub symbols: Symbols<'m>,
    pub target: Target,
}

impl Compilation<'_> {
    /// Checks the request, then does `work` among threads that are fit to run LLVM.
    pub fn run<T: Send>(module: &Module, cpu: &Cpu, work: impl FnOnce(&Compilation) -> Result<T> + Send) -> Result<T> {
        kiln_loops::verify(module)?;
        let compilation = Compilation { module, symbols: Symbols::new(module)?, target: Target::new(cpu)? };
        let pool = rayon::ThreadPoolBuilder::new().num_threads(rayon::current_num_threads()).stack_size(STACK_SIZE);
        pool.build()?.install(|| work(&compilation))
    }

    /// Object files that hold every function between them.
    pub fn objects(&self) -> Result<Vec<Vec<u8>>> {
        let groups = groups(&self.module.functions);
        groups.par_iter().with_max_len(1).map(|group| self.generate(group, FileType::Object)).collect()
    }

    fn generate(&self, functions: &[&Function], kind: FileType) -> Result<Vec<u8>> {
        self.optimise(functions, |module, machine| {
            Ok(machine.write_to_memory_buffer(module, kind)?.as_slice().to_vec())
        })
    }

    fn optimise<T>(
        &self,
        functions: &[&Function],
        finish: impl FnOnce(&inkwell::module::Module, &TargetMachine) -> Result<T>,
    ) -> Result<T> {
        let (context, machine) = (Context::create(), self.target.architecture.machine()?);
        let module = context.create_module("kiln");
        module.set_triple(&machine.get_triple());
        module.set_data_layout(&machine.get_target_data().get_data_layout());
        functions.iter().try_for_each(|function| emit(&context, &module, self, function))?;
        module.verify()?;
        module.run_passes(PASSES, &machine, PassBuilderOptions::create())?;
        finish(&module, &machine)
    }
}

/// Groups of similar size. They depend on the functions alone, so that every machine makes the same library.
fn groups(functions: &[Function]) -> Vec<Vec<&Function>> {
    let sized = functions.iter().map(|function| (function.insts().count(), function)).collect_vec();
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
