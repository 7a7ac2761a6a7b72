//! Many programs in one library, so that linking and the code that they have in common are paid for once.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use kiln::loops::{Callee, Function, Linkage, Module, Op};
use kiln::runtime::Entry;

/// The entry points that a context calls.
const ENTRIES: [Entry; 5] = [Entry::Create, Entry::OutputShapes, Entry::Run, Entry::Error, Entry::Destroy];

/// The distinct functions of some programs without data.
#[derive(Default)]
pub struct Joined(IndexMap<Function, Arc<str>>);

impl Joined {
    /// Adds what is needed to run the program with this prefix, which no other may have.
    pub fn add(&mut self, module: &Module, prefix: &str) {
        let mut names = HashMap::new();
        for entry in ENTRIES {
            self.add_function(module, &entry.symbol(prefix), &mut names);
        }
    }

    /// Adds a function after those that it refers to, and notes its new name.
    fn add_function(&mut self, module: &Module, name: &str, names: &mut HashMap<Arc<str>, Arc<str>>) {
        let found = module.functions.iter().find(|function| *function.name == *name);
        let Some(function) = found.filter(|_| !names.contains_key(name)) else { return };
        for inst in function.insts() {
            if let Op::Address(callee) | Op::Call(Callee::Named(callee)) = &inst.op {
                self.add_function(module, callee, names);
            }
        }
        let mut alone = Module { functions: vec![function.clone()], data: Vec::new() };
        alone.rename(|old| names.get(old).cloned());
        let new = match function.linkage {
            Linkage::Exported => function.name.clone(),
            _ => format!("{name}.{}", self.0.len()).into(),
        };
        names.insert(function.name.clone(), self.0.entry(alone.functions.remove(0)).or_insert(new).clone());
    }

    /// The whole library.
    pub fn finish(self) -> Module {
        let functions = self.0.into_iter().map(|(function, name)| Function { name, ..function });
        Module { functions: functions.collect(), data: Vec::new() }
    }
}
