//! Products and convolutions, in register tiles.
//!
//! For each block of rows the left factor is made row-major, unless it already is; this is where a convolution gathers
//! its windows and where a prologue runs. Micro-kernels then multiply it by panels of the right factor, and the rest of
//! the formula is applied to each tile of sums while that is in the nearest cache.

mod balance;
mod factors;
mod method;
mod micro;
mod pairing;
mod panels;
mod plan;
mod winograd;

use itertools::Itertools;
use kiln_graph::formula::Contraction;
use kiln_graph::lower::{Assignment, Span};
use kiln_graph::{Expr, Formula};
use kiln_loops::{Scalar, Val};
use kiln_tensor::{DType, Dim, Var};

use super::blocks::Rows;
use super::frame::{Buffer, Frame, padded};
use method::Method;
pub use micro::Micro;
use micro::{Operands, Strip};
use pairing::Pairing;
pub use plan::Plan;
pub use winograd::Winograd;

/// A product with the memory that it works in.
pub struct Product<'b> {
    plan: Plan,
    /// The number of rows, if that is static and only the very last tile is short.
    static_rows: Option<usize>,
    /// Fills `left`, unless the factor is read where it lies.
    pack_left: Vec<Assignment>,
    left: Option<Buffer<'b>>,
    /// Fills one panel of `right`, unless that was done at compile time.
    pack_right: Option<Assignment>,
    right: Buffer<'b>,
    /// Where the panels of the current batch item begin, in bytes.
    right_offset: Dim,
    pairing: Option<Pairing<'b>>,
    sums: Buffer<'b>,
    epilogue: Assignment,
}

/// Stores a formula in the array `slot`, given the value of its sum.
fn epilogue(formula: &Formula, slot: usize, product: &Contraction, sum: &Expr) -> Assignment {
    let value = formula.body().replace(&product.sum, &sum.cast(product.sum.dtype())).flattened();
    Assignment { value, ..Assignment::of(formula, slot) }
}

impl<'b> Product<'b> {
    /// Reserves memory for the blocks of `rows`, in which `formula` is stored in the array `slot`.
    pub fn new(frame: &mut Frame<'_, 'b>, plan: Plan, formula: &Formula, slot: usize, rows: &Rows) -> Product<'b> {
        let Plan { product, factors, row, column, .. } = &plan;
        let (tile, [left_type, right_type]) = (plan.tile(), plan.tile().method.factors());
        let (height, length) = (rows.height.next_multiple_of(tile.rows), padded(left_type, factors.length()));

        let left = (plan.left_stride.is_none() || !plan.balances.is_empty())
            .then(|| frame.scratch(left_type, &length * height));
        let pack_left = left.filter(|_| plan.left_stride.is_none()).map_or_else(Vec::new, |buffer| {
            let (target, value) = (buffer.at(row.index() * &length + factors.position()), factors.left.cast(left_type));
            let pieces = frame.pieces(Assignment { vars: factors.depth.clone(), target, value });
            pieces.iter().map(|piece| piece.merged(&[], row)).collect()
        });

        let (right, right_offset, pack_right) = if let Some(weights) = &factors.weights {
            let name = weights.clone().store(frame.kernels, plan.micros, plan.balances.clone());
            (frame.data(DType::U8, name), Var::position(&rows.batch) * plan.right_bytes(), None)
        } else {
            let buffer = frame.scratch(right_type, plan.panels() * tile.columns() * plan.steps());
            let (target, value) =
                (buffer.at(factors.position() * tile.columns() + column.index()), factors.right.cast(right_type));
            let vars = factors.depth.iter().chain(&product.columns).cloned().collect_vec();
            (
                buffer,
                Dim::ZERO,
                Some(frame.with_constants(Assignment { vars, target, value }.merged(&product.columns, column))),
            )
        };

        let pairing = (!plan.balances.is_empty()).then(|| Pairing::new(frame, &plan.balances, tile, height));
        let sums = frame
            .scratch(tile.method.sum(), tile.columns() * if plan.chunk(frame).is_some() { height } else { tile.rows });
        let sum = sums.at(row.index() * tile.columns() + column.index());
        let epilogue = epilogue(formula, slot, product, &sum).without(&rows.batch);
        let epilogue = frame.with_constants(epilogue.merged(&rows.axes, row).merged(&product.columns, column));
        let static_rows = row.extent.as_usize().filter(|_| rows.granule.is_multiple_of(tile.rows));
        Product { plan, static_rows, pack_left, left, pack_right, right, right_offset, pairing, sums, epilogue }
    }

    pub fn name(&self) -> &'static str {
        match self.plan.tile().method {
            Method::Plain(_) => "product",
            Method::Paired => "paired",
            Method::Dot { .. } => "dot",
        }
    }

    pub fn panels(&self, frame: &Frame<'_, 'b>) -> Val<'b> {
        frame.value(&self.plan.panels())
    }

    /// Makes a range of panels of the current batch item, unless they were made at compile time.
    pub fn pack_right(&self, frame: &mut Frame<'_, 'b>, [first, end]: [Val<'b>; 2]) {
        let Some(assignment) = &self.pack_right else { return };
        let (b, tile, steps) = (frame.b, self.plan.tile(), frame.value(&self.plan.steps()));
        b.for_range(first, end, 1, |panel| {
            let columns = frame.emitter.span(&self.plan.column).piece(panel, tile.columns());
            let start = panel * steps * tile.columns();
            // Stale bytes in the padding could be denormals, which are slow on some processors.
            b.when((columns.end - columns.start).lt(tile.columns()), || {
                let zero = b.int(tile.scalar().x(tile.lanes), 0);
                b.for_range(start, start + steps * tile.columns(), tile.lanes, |at| self.right.element(at).store(zero));
            });
            frame.slide(self.right, columns.start - start);
            frame.emit(assignment, &[columns]);
        });
    }

    /// Computes a block of rows in a range of panels.
    pub fn emit(&self, frame: &mut Frame<'_, 'b>, block: &Span<'b>, [first, end]: [Val<'b>; 2]) {
        let left = self.prepare_left(frame, block);
        let (b, [full, last], all) = (frame.b, self.plan.micros, frame.emitter.span(&self.plan.column));
        let width = full.tile.columns();
        // A short last panel gets code of its own, so that every panel has a static width.
        let short = self
            .plan
            .column
            .extent
            .as_usize()
            .filter(|columns| columns % width != 0)
            .map(|columns| (columns / width, columns % width));
        let whole = short.map_or(all.clone(), |(count, _)| Span {
            end: b.index(count * width),
            multiple: width,
            ..all.clone()
        });
        if whole.end.as_int() != Some(0) {
            let end = short.map_or(end, |(count, _)| end.min(count));
            b.for_range(first, end, 1, |panel| {
                self.emit_panel(frame, block, left, panel, &whole.piece(panel, width), full)
            });
        }
        if let Some((panel, multiple)) = short {
            let columns = Span { start: whole.end, multiple, ..all };
            b.when(first.le(panel) & end.gt(panel), || {
                self.emit_panel(frame, block, left, b.index(panel), &columns, last)
            });
        }
    }

    /// Gives the block's rows of the left factor.
    fn prepare_left(&self, frame: &mut Frame<'_, 'b>, block: &Span<'b>) -> Strip<'b> {
        let Plan { factors, left_stride, row, .. } = &self.plan;
        let dtype = self.plan.tile().method.factors()[0];
        let length = frame.value(&padded(dtype, factors.length()));
        let packed = self.left.map(|buffer| Strip { start: buffer.start, stride: length * dtype.size() });
        self.left.into_iter().for_each(|buffer| frame.slide(buffer, block.start * length));
        self.pack_left.iter().for_each(|piece| frame.emit(piece, std::slice::from_ref(block)));
        let in_place = left_stride.as_ref().map(|stride| {
            factors.depth.iter().for_each(|var| frame.emitter.indices.bind(var, frame.b.index(0)));
            frame.emitter.indices.bind(row, block.start);
            Strip { start: frame.emitter.address(&factors.left), stride: frame.value(stride) * dtype.size() }
        });
        if let Some((pairing, packed)) = self.pairing.zip(packed) {
            pairing.balance(frame, frame.b.index(0), block.end - block.start, in_place, packed);
        }
        packed.or(in_place).expect("the factor is packed unless it is read in place")
    }

    fn emit_panel(
        &self,
        frame: &mut Frame<'_, 'b>,
        block: &Span<'b>,
        left: Strip<'b>,
        panel: Val<'b>,
        columns: &Span<'b>,
        micro: Micro,
    ) {
        let (b, tile) = (frame.b, self.plan.tile());
        let (steps, chunk) = (frame.value(&self.plan.steps()), self.plan.chunk(frame));
        let right =
            self.right.start.offset(frame.value(&self.right_offset) + panel * steps * self.plan.micros[0].step_bytes());
        b.for_range(0, chunk.map_or(b.index(1), |_| steps.max(1)), chunk.unwrap_or(1), |first_step| {
            let depth = chunk.map_or(steps, |chunk| (steps - first_step).min(chunk));
            let is_last = chunk.map_or(b.int(Scalar::Bool, 1), |chunk| (first_step + chunk).ge(steps));
            let right = [first_step, first_step + depth].map(|step| right.offset(step * micro.step_bytes()));
            micro.for_each_tile(block.end - block.start, right, depth, |first_row, rows, steps| {
                let left = Strip { start: left.row(first_row).element(tile.scalar(), first_step), ..left };
                let sums = Strip { start: self.sums.start, stride: b.index(tile.columns() * tile.scalar().size()) };
                let sums = if chunk.is_some() { sums.skip(first_row) } else { sums };
                let scales = self.pairing.map(|pairing| pairing.scales(b.index(0), first_row, panel, is_last));
                let start = block.start + first_row;
                let spans = [Span::new(&block.var, start, start + rows), columns.clone()];
                b.when(is_last, || frame.prefetch(&self.epilogue, &spans, micro.tile.columns()));
                micro.call_for_rows(
                    frame,
                    rows,
                    self.static_rows,
                    Operands { left, panel: steps, sums, resume: first_step.ne(0), scales },
                );
                b.when(is_last, || {
                    frame.slide(Buffer { start: sums.start, ..self.sums }, start * tile.columns() + columns.start);
                    frame.emit_across(&self.epilogue, &spans, tile.lanes, micro.tile.vectors);
                });
            });
        });
    }
}
