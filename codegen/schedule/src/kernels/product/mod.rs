//! Products and convolutions, in register tiles.
//!
//! For each block of rows the left factor is made row-major, unless it already is; this is where a convolution gathers
//! its windows and where a prologue runs. Micro-kernels then multiply it by panels of the right factor, and the rest of
//! the formula is applied to each tile of sums while that is in the nearest cache.

mod balance;
mod coding;
mod decoder;
mod factors;
mod gather;
mod helper;
mod late;
mod left;
mod lookahead;
mod method;
mod micro;
mod packer;
mod pairing;
mod panels;
mod passes;
mod plan;
mod rounding;
mod scaling;
mod stripe;
mod sweep;
mod thirds;
mod tiles;
mod winograd;

use kiln_graph::formula::Contraction;
use kiln_graph::lower::Assignment;
use kiln_graph::{Expr, Formula};
use kiln_loops::Val;
use kiln_tensor::{DType, Dim, Var};

use super::blocks::Rows;
use super::frame::{Buffer, Frame};
use decoder::Decoder;
pub use helper::Helper;
use left::Left;
use lookahead::Lookahead;
use method::Method;

use packer::Packer;
pub use plan::Plan;
use scaling::Scaling;
pub use winograd::Winograd;

/// A product with the memory that it works in.
pub struct Product<'b> {
    plan: Plan,
    /// The number of rows, if that is static and only the very last tile is short.
    static_rows: Option<usize>,
    /// The most rows in a block, in whole tiles.
    height: usize,
    left: Left<'b>,
    /// Fills `right`, unless that was done at compile time.
    pack_right: Option<Packer<'b>>,
    right: Buffer<'b>,
    /// Where the panels of the current batch item begin, in bytes.
    right_offset: Dim,
    scaling: Option<Scaling<'b>>,
    decoder: Option<Decoder<'b>>,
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

fn is_row_major(target: &Expr, [row, column]: [&Var; 2]) -> bool {
    target.as_flat_load().is_some_and(|(_, at)| at.stride(column) == Some(Dim::ONE) && at.stride(row).is_some())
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
        let tile = plan.tile();
        let height = rows.height.next_multiple_of(tile.rows);

        let lookahead = match plan.streamed {
            true => Lookahead::at_panels(plan.micros[0], &row.extent),
            false => Lookahead::at_data(frame, product, plan.micros[0], &row.extent, plan.panels() * plan.steps()),
        };
        let left = Left::new(frame, &plan, rows, is_left_spent);
        let (right, right_offset, pack_right) = if let Some(weights) = &factors.weights {
            let name = weights.clone().store(frame.kernels, &plan);
            (frame.data(DType::U8, name), Var::position(&rows.batch) * plan.right_bytes(), None)
        } else {
            let packer = Packer::new(frame, &plan, &rows.batch);
            (packer.panels(), Dim::ZERO, Some(packer))
        };
        let scaling = tile.method.is_scaled().then(|| match factors.weights {
            Some(_) => Scaling::of_weights(frame, &plan.balances, tile, height),
            None => Scaling::of_data(frame, tile, &factors.length(), &column.extent, height),
        });

        let depth = factors.length().estimate() as usize;
        let may_widen = plan.micros[0].narrow && row.extent.as_i64().is_none();
        let spare = may_widen.then(|| frame.scratch(DType::F32, plan.chunk.unwrap_or(depth) * tile.columns()));
        let panel_sums = height * tile.columns() * tile.scalar().size();
        let group = (frame.target().cache_bytes / 4 / panel_sums).clamp(1, plan.panels().estimate().max(1) as usize);
        let sums =
            frame.scratch(tile.method.result(), tile.columns() * plan.chunk.map_or(tile.rows, |_| group * height));
        let sum = sums.at(row.index() * tile.columns() + column.index());
        let epilogue = epilogue(formula, whole, product, &sum).without(&rows.batch);
        let epilogue = frame.with_constants(epilogue.merged(&rows.axes, row).merged(&product.columns, column));
        let only_copies =
            epilogue.value == sum && plan.chunk.is_none() && is_row_major(&epilogue.target, [row, column]);
        let static_rows = row.extent.as_usize().filter(|_| rows.granule.is_multiple_of(tile.rows));
        Product {
            decoder: plan.coding.map(|coding| Decoder::new(frame, &plan, coding)),
            plan,
            static_rows,
            height,
            left,
            pack_right,
            right,
            right_offset,
            scaling,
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
            _ if self.decoder.is_some() => "codes",
            Method::Plain(_) => "product",
            Method::Paired => "paired",
            Method::Dot { .. } => "dot",
            Method::Words { .. } => "words",
            Method::Bytes { .. } => "bytes",
        }
    }

    pub fn panels(&self, frame: &Frame<'_, 'b>) -> Val<'b> {
        frame.value(&self.plan.panels())
    }

    /// Makes a range of panels of the current batch item, unless they were made at compile time or for the last item.
    pub fn pack_right(&self, frame: &mut Frame<'_, 'b>, panels: [Val<'b>; 2], is_first: Val<'b>) {
        let Some(packer) = &self.pack_right else { return };
        frame.b.when(packer.has_changed(frame, is_first), || {
            frame.b.for_range(panels[0], panels[1], 1, |panel| {
                let start = packer.pack(frame, &self.plan, panel);
                self.scaling.iter().for_each(|scaling| scaling.round_panel(panel, start));
            });
            self.scaling.iter().for_each(|scaling| scaling.balance_panels(self.right.start, panels));
        });
    }
}
