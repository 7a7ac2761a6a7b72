//! Functions, data and the modules that hold them.

use std::fmt;
use std::sync::Arc;

use crate::{Block, Inst, Type, ValueId};

/// A whole program.
#[derive(Clone, Debug, Default)]
pub struct Module {
    /// Its functions, with distinct names.
    pub functions: Vec<Function>,
    /// Its read-only data, named distinctly from each other and from the functions.
    pub data: Vec<Data>,
}

/// Who may call a function, and what they promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Linkage {
    /// Private to the module. Memory that is written through one pointer parameter is reached through no other.
    Kernel,
    /// Private to the module, and run on any CPU of the architecture.
    Internal,
    /// Visible to users of the library, and run on any CPU of the architecture.
    Exported,
}

/// A function with the C calling convention, scalar parameters and at most one scalar result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    /// Its symbol.
    pub name: Arc<str>,
    /// Who may call it.
    pub linkage: Linkage,
    /// The type of each value.
    pub types: Vec<Type>,
    /// Takes the parameters and yields the result.
    pub body: Block,
}

impl Function {
    /// The type of a value.
    pub fn type_of(&self, value: ValueId) -> Type {
        self.types[value.0 as usize]
    }

    /// The type of the result.
    pub fn result(&self) -> Option<Type> {
        self.body.yields.first().map(|&value| self.type_of(value))
    }

    /// Every instruction at any depth, each before those inside it.
    pub fn insts(&self) -> impl Iterator<Item = &Inst> {
        let mut pending: Vec<&Inst> = self.body.insts.iter().rev().collect();
        std::iter::from_fn(move || {
            let inst = pending.pop()?;
            pending.extend(inst.op.blocks().iter().flat_map(|block| &block.insts).rev());
            Some(inst)
        })
    }
}

type Fill = dyn Fn(&mut [u8]) + Send + Sync;

/// Read-only bytes, aligned to 64. They are made on demand, so packed weights are never all in memory at once.
#[derive(Clone)]
pub struct Data {
    /// Its symbol.
    pub name: Arc<str>,
    /// Its length in bytes.
    pub size: usize,
    fill: Arc<Fill>,
}

impl Data {
    /// Data that `fill` writes over `size` zeros.
    pub fn lazy(name: &str, size: usize, fill: impl Fn(&mut [u8]) + Send + Sync + 'static) -> Data {
        Data { name: name.into(), size, fill: Arc::new(fill) }
    }

    /// These bytes.
    pub fn new(name: &str, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Data {
        Data::lazy(name, bytes.as_ref().len(), move |out| out.copy_from_slice(bytes.as_ref()))
    }

    /// Writes the bytes over `zeros`, which has their length and is aligned to 8.
    pub fn fill(&self, zeros: &mut [u8]) {
        (self.fill)(zeros);
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {} bytes", self.name, self.size)
    }
}
