//! The names that a module's functions and data get in object files.

use std::collections::BTreeSet;

use kiln_loops::{Callee, Function, Linkage, Module, Op};
use rustc_hash::FxHashMap;

use crate::{Error, Result};

/// Something that the module defines.
pub struct Symbol<'m> {
    pub name: String,
    /// `None` for data.
    pub function: Option<&'m Function>,
}

pub struct Symbols<'m> {
    defined: FxHashMap<&'m str, Symbol<'m>>,
    /// The functions of the C library that the module calls.
    pub imports: BTreeSet<&'m str>,
}

impl<'m> Symbols<'m> {
    pub fn new(module: &'m Module) -> Result<Symbols<'m>> {
        let functions = module.functions.iter().map(|function| (&*function.name, Some(function)));
        let mut defined = FxHashMap::default();
        for (index, (name, function)) in functions.chain(module.data.iter().map(|data| (&*data.name, None))).enumerate()
        {
            let is_exported = function.is_some_and(|function| function.linkage == Linkage::Exported);
            let symbol = if is_exported { c_identifier(name)?.into() } else { private_name(index, name) };
            defined.insert(name, Symbol { name: symbol, function });
        }
        let mut imports = BTreeSet::new();
        for inst in module.functions.iter().flat_map(Function::insts) {
            if let Op::Call(Callee::Named(name)) = &inst.op
                && !defined.contains_key(&**name)
            {
                imports.insert(c_identifier(name)?);
            }
        }
        Ok(Symbols { defined, imports })
    }

    /// What the module defines under this name.
    pub fn get(&self, name: &str) -> Option<&Symbol<'m>> {
        self.defined.get(name)
    }

    /// The name in object files, for something defined or imported.
    pub fn name<'a>(&'a self, name: &'a str) -> &'a str {
        self.get(name).map_or(name, |symbol| &symbol.name)
    }
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn c_identifier(name: &str) -> Result<&str> {
    let is_valid = name.chars().all(is_word) && name.starts_with(|c: char| !c.is_ascii_digit());
    if is_valid { Ok(name) } else { Err(Error::BadSymbol(name.into())) }
}

/// Readable in a profile, yet distinct from every C identifier and without meaning to LLVM or the linker.
fn private_name(index: usize, name: &str) -> String {
    format!("kiln.{index}.{}", name.replace(|c| !is_word(c), "_"))
}
