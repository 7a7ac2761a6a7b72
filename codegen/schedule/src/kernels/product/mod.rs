//! Products and convolutions, in register tiles.
//!
//! For each block of rows the left factor is made row-major, unless it already is; this is where a convolution gathers
//! its windows and where a prologue runs. Micro-kernels then multiply it by panels of the right factor, and the rest of
//! the formula is applied to each tile of sums while that is in the nearest cache.

mod balance;
mod factors;
mod gather;
mod late;
mod lookahead;
mod method;
mod micro;
mod packer;
mod pairing;
mod panels;
mod passes;
mod plan;
mod tiles;
mod winograd;

use kiln_graph::formula::Contraction;
use kiln_graph::lower::{Assignment, Span};
use kiln_graph::{Expr, Formula};
use kiln_loops::Val;
use kiln_tensor::{DType, Dim, Var};

use super::blocks::Rows;
use super::frame::{Buffer, Frame, padded};
use gather::Gather;
use lookahead::Lookahead;
use method::Method;
pub use micro::Micro;
use micro::Strip;
use packer::Packer;
use pairing::{Pairing, Source};
pub use plan::Plan;
pub use winograd::Winograd;

/// A product with the memory that it works in.
pub struct Product<'b> {
    plan: Plan,
    /// The number of rows, if that is static and only the very last tile is short.
    static_rows: Option<usize>,
    /// The most rows in a block, in whole tiles.
    height: usize,
    /// Fills `left`, unless the factor is read where it lies.
    pack_left: Option<Gather>,
    left: Option<Buffer<'b>>,
    /// Fills `right`, unless that was done at compile time.
    pack_right: Option<Packer<'b>>,
    right: Buffer<'b>,
    /// Where the panels of the current batch item begin, in bytes.
    right_offset: Dim,
    pairing: Option<Pairing<'b>>,
    lookahead: Lookahead,
    /// Room for a chunk of a narrow panel, widened.
    spare: Option<Buffer<'b>>,
    sums: Buffer<'b>,
    /// An element of `sums`, as the epilogue reads it.
    sum: Expr,
    /// How many panels have room in `sums`, and may take each chunk of the left factor in turn.
    group: usize,
    /// Whether the epilogue only copies the sums into rows, where a micro-kernel can leave them itself.
    only_copies: bool,
    epilogue: Assignment,
}

/// The assignment of a whole formula, given the value of its sum.
fn epilogue(formula: &Formula, whole: Assignment, product: &Contraction, sum: &Expr) -> Assignment {
    let value = formula.body().replace(&product.sum, &sum.cast(product.sum.dtype())).flattened();
    Assignment { value, ..whole }
}

impl<'b> Product<'b> {
    /// Reserves memory for the blocks of `rows`, in which `formula` is stored as `whole` says. A left factor
    /// that `is_left_spent` lies in whole vectors of scratch memory which nothing else will read.
    pub fn new(
        frame: &mut Frame<'_, 'b>,
        plan: Plan,
        formula: &Formula,
        whole: Assignment,
        rows: &Rows,
        is_left_spent: bool,
    ) -> Product<'b> {
        let Plan { product, factors, row, column, .. } = &plan;
        let (tile, [left_type, right_type]) = (plan.tile(), plan.tile().method.factors());
        let (height, length) = (rows.height.next_multiple_of(tile.rows), padded(left_type, factors.length()));

        let lookahead = match plan.streamed {
            true => Lookahead::at_panels(plan.micros[0], &row.extent),
            false => Lookahead::at_data(frame, product, plan.micros[0], &row.extent, plan.panels() * plan.steps()),
        };
        let is_paired = tile.method == Method::Paired;
        let may_overwrite = is_left_spent && rows.height.is_multiple_of(tile.rows);
        let left = (plan.left_stride.is_none() || is_paired && !may_overwrite)
            .then(|| frame.scratch(left_type, &length * height));
        let pack_left = left.filter(|_| plan.left_stride.is_none()).map(|buffer| {
            let target = buffer.at(Var::position(&rows.axes) * &length + factors.position());
            let window = Assignment { vars: factors.depth.clone(), target, value: factors.left.cast(left_type) };
            Gather::new(frame, window, rows)
        });

        let (right, right_offset, pack_right) = if let Some(weights) = &factors.weights {
            let name = weights.clone().store(frame.kernels, plan.micros, plan.balances.clone());
            (frame.data(DType::U8, name), Var::position(&rows.batch) * plan.right_bytes(), None)
        } else {
            let buffer = frame.scratch(right_type, plan.panels() * tile.columns() * plan.steps());
            (buffer, Dim::ZERO, Some(Packer::new(frame, &plan, &rows.batch, buffer)))
        };

        let [depth, columns] = [&factors.length(), &column.extent].map(|size| size.estimate() as usize);

        let pairing = is_paired.then(|| match factors.weights {
            Some(_) => Pairing::of_weights(frame, &plan.balances, tile, height),
            None => Pairing::of_data(frame, tile, depth, columns, height),
        });
        let may_widen = plan.micros[0].narrow && row.extent.as_i64().is_none();
        let spare = may_widen.then(|| frame.scratch(DType::F32, plan.chunk.unwrap_or(depth) * tile.columns()));
        let panel_sums = height * tile.columns() * tile.scalar().size();
        let group = (frame.target().cache_bytes / 4 / panel_sums).clamp(1, plan.panels().estimate().max(1) as usize);
        let sums = frame.scratch(tile.method.sum(), tile.columns() * plan.chunk.map_or(tile.rows, |_| group * height));
        let sum = sums.at(row.index() * tile.columns() + column.index());
        let epilogue = epilogue(formula, whole, product, &sum).without(&rows.batch);
        let epilogue = frame.with_constants(epilogue.merged(&rows.axes, row).merged(&product.columns, column));
        let stride = |var: &Var| epilogue.target.as_flat_load().and_then(|(_, offset)| offset.stride(var));
        let only_copies =
            epilogue.value == sum && plan.chunk.is_none() && stride(column) == Some(Dim::ONE) && stride(row).is_some();
        let static_rows = row.extent.as_usize().filter(|_| rows.granule.is_multiple_of(tile.rows));
        Product {
            plan,
            static_rows,
            height,
            pack_left,
            left,
            pack_right,
            right,
            right_offset,
            pairing,
            lookahead,
            spare,
            sums,
            sum,
            group,
            only_copies,
            epilogue,
        }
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

    /// Makes a range of panels of the current batch item, unless they were made at compile time or for the last item.
    pub fn pack_right(&self, frame: &mut Frame<'_, 'b>, panels: [Val<'b>; 2], is_first: Val<'b>) {
        let Some(packer) = &self.pack_right else { return };
        frame.b.when(packer.has_changed(frame, is_first), || {
            packer.pack(frame, &self.plan, self.right, panels);
            self.pairing.iter().for_each(|pairing| pairing.balance_right(self.right.start, panels));
        });
    }

    /// Gives the block's rows of the left factor.
    fn prepare_left(&self, frame: &mut Frame<'_, 'b>, block: &Span<'b>) -> Strip<'b> {
        let Plan { factors, left_stride, row, .. } = &self.plan;
        let dtype = self.plan.tile().method.factors()[0];
        let length = frame.value(&padded(dtype, factors.length()));
        let packed = self.left.map(|buffer| Strip { start: buffer.start, stride: length * dtype.size() });
        self.left.into_iter().for_each(|buffer| frame.slide(buffer, block.start * length));
        self.pack_left.iter().for_each(|gather| gather.emit(frame, block));
        let in_place = left_stride.as_ref().map(|stride| {
            factors.depth.iter().for_each(|var| frame.emitter.indices.bind(var, frame.b.index(0)));
            frame.emitter.indices.bind(row, block.start);
            Strip { start: frame.emitter.address(&self.plan.left_by_row), stride: frame.value(stride) * dtype.size() }
        });
        let left = packed.or(in_place).expect("the factor is packed unless it is read in place");
        if let Some(pairing) = self.pairing {
            let is_distant = factors.left.loads().iter().any(|(array, _)| frame.emitter.distant.contains(&array.id()));
            let source = packed.and(in_place).map(|rows| Source { rows, is_distant });
            pairing.balance(frame, frame.b.index(0), block.end - block.start, source, left);
        }
        left
    }
}
