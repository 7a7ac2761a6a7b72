//! Functions, data and the modules that hold them.

use std::fmt;
use std::sync::Arc;

use rayon::prelude::*;

use crate::{Block, Callee, Inst, Op, Type, ValueId};

/// A whole program.
#[derive(Clone, Debug, Default)]
pub struct Module {
    /// Its functions, with distinct names.
    pub functions: Vec<Function>,
    /// Its read-only data, named distinctly from each other and from the functions.
    pub data: Vec<Data>,
}

impl Module {
    /// Gives a new name, wherever the old one is defined or used, to everything for which `rename` has one.
    pub fn rename(&mut self, rename: impl Fn(&str) -> Option<Arc<str>>) {
        let update = |name: &mut Arc<str>| *name = rename(name).unwrap_or_else(|| name.clone());
        self.data.iter_mut().for_each(|data| update(&mut data.name));
        for function in &mut self.functions {
            update(&mut function.name);
            let mut pending: Vec<&mut Inst> = function.body.insts.iter_mut().collect();
            while let Some(inst) = pending.pop() {
                match &mut inst.op {
                    Op::Address(name) | Op::Call(Callee::Named(name)) => update(name),
                    op => pending.extend(op.blocks_mut().iter_mut().flat_map(|block| &mut block.insts)),
                }
            }
        }
    }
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
    /// Which of the CPUs that the module is compiled for it belongs to, counting from 0.
    pub cpu: usize,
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
    /// Every piece of data starts at a multiple of this.
    pub const ALIGNMENT: usize = 64;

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

    /// Hands `sink` the bytes of each piece in turn. They are made in parallel, with few in memory at a time.
    pub fn stream<E>(mut pieces: &[Data], mut sink: impl FnMut(&Data, &[u8]) -> Result<(), E>) -> Result<(), E> {
        const BATCH_BYTES: usize = 32 << 20;
        while !pieces.is_empty() {
            let starts = pieces.iter().scan(0, |end, data| Some(std::mem::replace(end, *end + data.size)));
            let (batch, rest) = pieces.split_at(starts.take_while(|&start| start < BATCH_BYTES).count());
            let filled: Vec<Vec<u64>> = batch.par_iter().map(Data::words).collect();
            for (data, words) in batch.iter().zip(filled) {
                sink(data, &bytemuck::cast_slice(&words)[..data.size])?;
            }
            pieces = rest;
        }
        Ok(())
    }

    /// The bytes as words, which gives them the alignment that [`Data::fill`] is promised.
    fn words(&self) -> Vec<u64> {
        let mut words = vec![0; self.size.div_ceil(8)];
        self.fill(&mut bytemuck::cast_slice_mut(&mut words)[..self.size]);
        words
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {} bytes", self.name, self.size)
    }
}
