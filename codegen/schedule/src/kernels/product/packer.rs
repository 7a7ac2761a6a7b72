//! Packs a right factor into panels at run time.

use itertools::Itertools;
use kiln_graph::lower::Assignment;
use kiln_loops::{Scalar, Val};
use kiln_tensor::{DType, Dim, Var};

use super::Plan;
use crate::kernels::frame::{Buffer, Frame};

pub struct Packer<'b> {
    /// Fills one panel of `panels`.
    assignment: Assignment,
    panels: Buffer<'b>,
    /// Dims of the batch that decide the factor between them, and room for their values at the last item. Grouped heads
    /// of attention have the same keys, for one.
    keys: Option<(Buffer<'b>, Vec<Dim>)>,
}

impl<'b> Packer<'b> {
    pub fn new(frame: &mut Frame<'_, 'b>, plan: &Plan, batch: &[Var]) -> Packer<'b> {
        let Plan { product, factors, column, .. } = plan;
        // Until it is rounded, a panel reaches into the room of the next.
        let (method, width) = (plan.tile().method, plan.tile().columns());
        let spare = if method.is_rounded() { method.group() - 1 } else { 0 };
        let panels = frame.scratch(method.sources()[1], (plan.panels() + spare) * width * plan.steps());
        let vars = factors.depth.iter().chain(&product.columns).cloned().collect_vec();
        let terms = factors.right.varying_dims().into_iter().flat_map(|dim| dim.terms().to_vec());
        let atoms = terms.flat_map(|term| term.factors).map(Dim::from);
        let keys = atoms.filter(|atom| batch.iter().any(|axis| atom.depends_on(axis))).unique().collect_vec();
        let may_repeat = batch.last().is_some_and(|innermost| !keys.contains(&innermost.index()))
            && keys.iter().all(|key| vars.iter().chain(&factors.right.bound_vars()).all(|var| !key.depends_on(var)));

        let target = panels.at(factors.position() * width + column.index());
        let whole = Assignment { vars, target, value: factors.right.cast(panels.dtype) };
        let keys = may_repeat.then(|| (frame.scratch(DType::I64, keys.len()), keys));
        Packer { assignment: frame.with_constants(whole.merged(&product.columns, column)), panels, keys }
    }

    pub fn panels(&self) -> Buffer<'b> {
        self.panels
    }

    /// Whether the current batch item needs panels other than those of the one before.
    pub fn has_changed(&self, frame: &Frame<'_, 'b>, is_first: Val<'b>) -> Val<'b> {
        let Some((last, keys)) = &self.keys else { return frame.b.int(Scalar::Bool, 1) };
        keys.iter().enumerate().fold(is_first, |changed, (slot, key)| {
            let (before, now) = (last.element(slot).load_masked(Scalar::I64, Some(!is_first)), frame.value(key));
            last.element(slot).store(now);
            changed | before.ne(now)
        })
    }

    /// Fills one panel, and gives its address.
    pub fn pack(&self, frame: &mut Frame<'_, 'b>, plan: &Plan, panel: Val<'b>) -> Val<'b> {
        let (b, tile) = (frame.b, plan.tile());
        let columns = frame.emitter.span(&plan.column).piece(panel, tile.columns());
        let start = panel * frame.value(&plan.steps()) * tile.columns();
        // Stale bytes in the padding could be denormals, which are slow on some processors.
        b.when((columns.end - columns.start).lt(tile.columns()), || {
            let (zero, length) = (b.int(tile.scalar().x(tile.lanes), 0), frame.value(&plan.factors.length()));
            b.for_range(start, start + length * tile.columns(), tile.lanes, |at| self.panels.element(at).store(zero));
        });
        frame.slide(self.panels, columns.start - start);
        frame.emit(&self.assignment, &[columns]);
        self.panels.element(start)
    }
}
