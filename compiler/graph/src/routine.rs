//! Operators that no formula expresses, such as sorting or scattering.

use kiln_loops::{Builder, Function, Linkage, Scalar, Val};
use kiln_tensor::{Dim, Symbol};

/// An operator written as ordinary loops.
///
/// The function takes a pointer for each operand and each result, all dense and row-major, then the `I64` value of each
/// of `dims`, and then a [`Part`]. It returns a `Bool`: whether an index in the data was out of range.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Routine {
    /// The loops.
    pub function: Function,
    /// The sizes they need.
    pub dims: Vec<Dim>,
    /// The bytes of scratch memory for each part.
    pub scratch: Dim,
    /// Roughly how many instructions further parts can take over from the first. With none, there is only one part.
    pub work: Dim,
}

/// The last parameters of a routine or a kernel: which of the calls that divide its work this is.
#[derive(Clone, Copy)]
pub struct Part<'b> {
    /// Memory that no other part uses.
    pub scratch: Val<'b>,
    /// Its number, from 0.
    pub number: Val<'b>,
    /// The number of parts.
    pub count: Val<'b>,
}

impl<'b> Part<'b> {
    /// How many parameters it is.
    pub const PARAMS: usize = 3;

    /// Appends it to the parameters of a function.
    pub fn declare(b: &'b Builder) -> Part<'b> {
        Part { scratch: b.param(Scalar::Ptr), number: b.param(Scalar::I64), count: b.param(Scalar::I64) }
    }

    /// The start and end of the share of `0..total` that falls to the part `number` of `count`.
    pub fn range(total: Val<'b>, number: Val<'b>, count: Val<'b>) -> [Val<'b>; 2] {
        [number, number + 1].map(|boundary| total * boundary / count)
    }
}

impl Routine {
    /// A routine of one part with no scratch memory. Its `body` gets the pointers, the dims and the part, and says
    /// whether an index was out of range.
    pub fn new(
        name: &str,
        pointers: usize,
        dims: Vec<Dim>,
        body: impl for<'b> FnOnce(&'b Builder, &[Val<'b>], &[Val<'b>], Part<'b>) -> Val<'b>,
    ) -> Routine {
        let function = Builder::function(name, Linkage::Kernel, |b| {
            let pointers: Vec<Val> = (0..pointers).map(|_| b.param(Scalar::Ptr)).collect();
            let params: Vec<Val> = dims.iter().map(|_| b.param(Scalar::I64)).collect();
            let sizes = dims.iter().zip(params).map(|(dim, param)| dim.as_i64().map_or(param, |size| b.index(size)));
            Some(body(b, &pointers, &sizes.collect::<Vec<_>>(), Part::declare(b)))
        });
        Routine { function, dims, scratch: Dim::ZERO, work: Dim::ZERO }
    }

    /// The symbols that its sizes mention.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol> {
        self.dims.iter().chain([&self.scratch, &self.work]).flat_map(Dim::symbols)
    }
}
