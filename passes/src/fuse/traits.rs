//! What decides whether a formula can be a stage of a kernel.

use kiln_graph::Formula;
use kiln_graph::formula::Contraction;
use smallvec::SmallVec;

/// The most parts in a result that takes stages.
pub const LARGEST_RESULT: usize = 1024;

/// The traits of a formula over slots.
pub struct Traits {
    /// Whether it has more than [`LARGEST_RESULT`] parts.
    pub is_large: bool,
    /// For each load, its slot and the number of leading axes along which it reads only the formula's own row.
    pub loads: SmallVec<[(usize, usize); 2]>,
    pub has_window: bool,
    /// The product that it is, and the slots that its right factor reads.
    pub product: Option<Box<(Contraction, Vec<usize>)>>,
}

impl Traits {
    pub fn of(formula: &Formula) -> Traits {
        let (own, mut loads, mut has_window) = (formula.index(), SmallVec::new(), false);
        formula.body().for_each(|part| {
            let Some((array, index)) = part.as_load() else { return };
            let agrees = |&axis: &usize| index[axis] == own[axis] && array.shape()[axis] == formula.shape()[axis];
            loads.push((array.id(), (0..index.len().min(own.len())).take_while(agrees).count()));
            has_window |= formula.body().binds_vars() && formula.is_window(index);
        });
        let product = Contraction::of(formula).map(|product| {
            let slots = product.right.loads().iter().map(|(array, _)| array.id()).collect();
            Box::new((product, slots))
        });
        Traits { is_large: formula.body().count_parts(LARGEST_RESULT + 1) > LARGEST_RESULT, loads, has_window, product }
    }
}
