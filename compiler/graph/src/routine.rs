//! Operators that no formula expresses, such as sorting or scattering.

use kiln_loops::{Builder, Function, Linkage, Scalar, Val};
use kiln_tensor::Dim;

/// An operator written as ordinary loops.
///
/// The function takes a pointer for each operand, one for each result, and then the `I64` value of each of `dims`.
/// All are dense and row-major. It returns a `Bool`: whether an index in the data was out of range.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Routine {
    /// The loops.
    pub function: Function,
    /// The sizes they need.
    pub dims: Vec<Dim>,
}

impl Routine {
    /// A routine whose `body` gets the pointers and the dims, and says whether an index was out of range.
    pub fn new(
        name: &str,
        pointers: usize,
        dims: Vec<Dim>,
        body: impl for<'b> FnOnce(&'b Builder, &[Val<'b>], &[Val<'b>]) -> Val<'b>,
    ) -> Routine {
        let function = Builder::function(name, Linkage::Kernel, |b| {
            let pointers: Vec<Val> = (0..pointers).map(|_| b.param(Scalar::Ptr)).collect();
            let params: Vec<Val> = dims.iter().map(|_| b.param(Scalar::I64)).collect();
            let sizes = dims.iter().zip(params).map(|(dim, param)| dim.as_i64().map_or(param, |size| b.index(size)));
            Some(body(b, &pointers, &sizes.collect::<Vec<_>>()))
        });
        Routine { function, dims }
    }
}
