//! The schedule of products and of kernels with several stages: a block of rows at a time goes through every stage.

use itertools::{Itertools, izip};
use kiln_graph::formula::Contraction;
use kiln_graph::lower::{Assignment, Span, merging};
use kiln_graph::{Array, Formula, Kernel};

use kiln_tensor::{Dim, Shape, TensorType, Var};

use super::frame::{Buffer, Frame};
use super::partition::{Share, for_each_block};
use super::product::{Plan, Product};

/// The bytes of a block that is to stay in the first-level cache.
const NEAR_BYTES: i64 = 32 << 10;
/// The fewest rows that repay streaming weights from beyond the second-level cache.
const STREAMING_ROWS: i64 = 128;

/// The axes that the stages of a kernel share.
pub struct Rows {
    /// The axes that select the right factor of a product. A block lies within one value of them.
    pub batch: Vec<Var>,
    /// The other shared axes.
    pub axes: Vec<Var>,
    /// Counts through `axes`.
    pub row: Var,
    /// Blocks begin at multiples of this many rows.
    pub granule: usize,
    /// The most rows in a block.
    pub height: usize,
}

enum Step<'b> {
    Loops(Vec<Assignment>),
    Product(Box<Product<'b>>),
}

impl<'b> Step<'b> {
    fn join(self, next: Step<'b>) -> Result<Step<'b>, (Step<'b>, Step<'b>)> {
        match (self, next) {
            (Step::Loops(first), Step::Loops(second)) => Ok(Step::Loops([first, second].concat())),
            apart => Err(apart),
        }
    }
}

pub struct Blocks<'b> {
    rows: Rows,
    steps: Vec<Step<'b>>,
    /// The scratch memory of each stage but the last, and the elements in one of its rows.
    locals: Vec<(Buffer<'b>, Dim)>,
    /// How many rows go through neighbouring loops together, so that they stay in the first-level cache.
    near_rows: usize,
}

impl<'b> Blocks<'b> {
    /// The plan for a kernel that has several stages or is a product.
    pub fn plan(frame: &mut Frame<'_, 'b>, kernel: &Kernel) -> Option<Blocks<'b>> {
        let arrays = aligned_arrays(frame, kernel);
        let stages = &aligned_stages(kernel, &arrays);
        let products = stages.iter().map(|stage| Contraction::of(stage).filter(|product| Plan::suits(frame, product)));
        let mut products = products.collect_vec();
        let (batch, axes) = shared_axes(kernel, &mut products)?;
        let mut rows = Rows { row: Var::fresh(Var::count(&axes)), batch, axes, granule: 1, height: 1 };

        let local = &stages[..stages.len() - 1];
        let width = |array: &Array| array.shape()[kernel.rows()..].iter().product::<Dim>();
        let widths = arrays[..local.len()].iter().map(width).collect_vec();
        let plans = products.into_iter().map(|product| Some(Plan::new(frame, product?, &rows))).collect_vec();
        rows.granule = plans.iter().flatten().map(|plan| plan.tile().rows).max().unwrap_or(4);
        let homes = homes(kernel);
        let owners = (0..local.len()).filter(|&stage| homes[stage] == stage).collect_vec();
        let local_bytes: i64 =
            owners.iter().map(|&stage| (&widths[stage] * local[stage].dtype().size()).estimate()).sum();
        rows.height = block_height(frame, &rows, &plans, local_bytes).next_multiple_of(rows.granule);

        let mut locals: Vec<(Buffer, Dim)> = Vec::new();
        for (id, stage, width, home) in izip!(kernel.operands().., local, widths, homes) {
            let buffer = locals
                .get(home)
                .map_or_else(|| frame.scratch(stage.dtype(), &width * rows.height), |(buffer, _)| *buffer);
            locals.push((Buffer { id, ..buffer }, width));
        }
        let step = |(array, stage, plan): (&Array, &Formula, Option<Plan>)| {
            let whole =
                Assignment { target: array.at(&stage.index()).flattened(), ..Assignment::of(stage, array.id()) };
            match plan {
                Some(plan) => {
                    let is_spent = is_spent(frame, kernel, stages, array.id(), plan.product());
                    Step::Product(Product::new(frame, plan, stage, whole, &rows, is_spent).into())
                }
                None => {
                    let inner = whole.without(&rows.batch).without(&rows.axes);
                    Step::Loops(frame.pieces(inner).iter().map(|piece| piece.merged(&rows.axes, &rows.row)).collect())
                }
            }
        };
        let steps = izip!(&arrays, stages, plans).map(step).coalesce(Step::join).collect();
        let near_rows = (NEAR_BYTES / (local_bytes + reread_bytes(kernel)).max(1)).max(1) as usize / 4 * 4;
        Some(Blocks { rows, steps, locals, near_rows: near_rows.max(4) })
    }

    /// Writes the loops, and gives the schedule's name.
    pub fn emit(&self, frame: &mut Frame<'_, 'b>) -> &'static str {
        let b = frame.b;
        let batch = Var::fresh(Var::count(&self.rows.batch));
        let rows = frame.value(&self.rows.row.extent);
        let tiles = rows.div_ceil(self.rows.granule);
        let all_tiles = tiles * frame.value(&batch.extent);

        // Only the last stage can be divided by columns, since later ones would need whole rows.
        let last = self.products().exactly_one().ok().filter(|_| matches!(self.steps.last(), Some(Step::Product(_))));
        let share = Share::new(frame, all_tiles, last.map(|product| product.panels(frame)));
        let [first, end] = share.tiles;

        let whole = self.rows.batch.is_empty();
        let [first_item, end_item] =
            if whole { [0, 1].map(|item| b.index(item)) } else { [first / tiles, end.div_ceil(tiles)] };
        b.for_range(first_item, end_item, 1, |item| {
            frame.emitter.indices.bind(&batch, item);
            for (axis, index) in merging(&self.rows.batch, &batch) {
                frame.emitter.indices.bind(&axis, frame.value(&index));
            }
            for product in self.products() {
                product.pack_right(frame, share.panels(product.panels(frame)), item.eq(first_item));
            }
            let own_tiles = share.tiles.map(|tile| (tile - item * tiles).max(0).min(tiles));
            for_each_block(own_tiles, self.rows.granule, self.rows.height, rows, |start, end| {
                let span = Span::new(&self.rows.row, start, end);
                for (buffer, width) in &self.locals {
                    frame.slide(*buffer, (item * rows + span.start) * frame.value(width));
                }
                for step in &self.steps {
                    match step {
                        Step::Loops(pieces) => self.emit_loops(frame, pieces, &span),
                        Step::Product(product) => product.emit(frame, &span, share.panels(product.panels(frame))),
                    }
                }
            });
        });
        match self.products().collect_vec()[..] {
            [] => "rows",
            [only] => only.name(),
            _ => "products",
        }
    }

    fn emit_loops(&self, frame: &Frame<'_, 'b>, pieces: &[Assignment], block: &Span<'b>) {
        let emit = |rows: &Span<'b>| pieces.iter().for_each(|piece| frame.emit(piece, std::slice::from_ref(rows)));
        if self.near_rows >= self.rows.height {
            return emit(block);
        }
        let count = (block.end - block.start).div_ceil(self.near_rows);
        frame.b.for_range(0, count, 1, |number| emit(&block.piece(number, self.near_rows)));
    }

    fn products(&self) -> impl Iterator<Item = &Product<'b>> {
        self.steps.iter().filter_map(|step| if let Step::Product(product) = step { Some(&**product) } else { None })
    }
}

/// The array of each stage. In scratch memory a long row fills whole vectors, so that none straddles two cache lines.
fn aligned_arrays(frame: &Frame, kernel: &Kernel) -> Vec<Array> {
    let (lanes, last) = (frame.target().lanes(), kernel.stages().len() - 1);
    let aligned = |stage: usize| {
        let array = kernel.stage_array(stage);
        match &array.shape()[kernel.rows()..] {
            [width] if stage != last && width.estimate() >= 2 * lanes as i64 => {
                let shape = array.shape()[..kernel.rows()].iter().cloned().chain([width.round_up(lanes)]);
                Array::new(array.id(), TensorType::new(array.dtype(), shape.collect::<Shape>()))
            }
            _ => array,
        }
    };
    (0..=last).map(aligned).collect()
}

/// The stages, reading [`aligned_arrays`].
fn aligned_stages(kernel: &Kernel, arrays: &[Array]) -> Vec<Formula> {
    let aligned = |array: &Array, index: &[Dim]| Some(arrays[array.id().checked_sub(kernel.operands())?].at(index));
    kernel.stages().iter().map(|stage| stage.map_body(|body| body.replace_loads(aligned))).collect()
}

/// Whether the left factor of the stage in `slot` is an earlier one, in whole vectors, that has no other use from then on.
fn is_spent(frame: &Frame, kernel: &Kernel, stages: &[Formula], slot: usize, product: &Contraction) -> bool {
    let Some((array, index)) = product.left.as_load() else { return false };
    let (stage, later) = stages[slot - kernel.operands()..].split_first().expect("the slot is a stage");
    let rest = stage.map_body(|body| body.replace(&product.sum, &product.sum.like(0)));
    array.id() >= kernel.operands()
        && matches!(&index[kernel.rows()..], [at] if *at == Var::position(&product.depth))
        && array.shape()[kernel.rows()].modulo(frame.target().lanes()) == 0
        && later.iter().chain([&rest]).all(|formula| !formula.arrays().contains(array))
}

/// For each stage but the last, the stage in whose memory it lies: an earlier one that it is the last to read, element
/// by element, or else itself.
pub fn homes(kernel: &Kernel) -> Vec<usize> {
    let (stages, mut homes) = (kernel.stages(), Vec::new());
    for (position, stage) in stages[..stages.len() - 1].iter().enumerate() {
        let replaces = |&earlier: &usize| {
            let array = kernel.stage_array(earlier);
            let indices = stage.body().loads().into_iter().filter(|(read, _)| *read == array).map(|(_, index)| index);
            *array.ty() == stage.ty()
                && indices.eq([stage.index()])
                && !stage.body().reduces()
                && stages[position + 1..].iter().all(|later| !later.arrays().contains(&array))
        };
        homes.push((0..position).find(replaces).map_or(position, |earlier| homes[earlier]));
    }
    homes
}

/// The bytes in one row of the operands that several stages read, which should stay as near as the stages' own results.
fn reread_bytes(kernel: &Kernel) -> i64 {
    let operands_by_row = |stage: &Formula| {
        let row = &stage.index()[..kernel.rows()];
        let loads = stage.body().loads().into_iter();
        let own = loads.filter(|(array, index)| array.id() < kernel.operands() && index.starts_with(row));
        own.map(|(array, _)| array).unique().collect_vec()
    };
    let bytes = |array: Array| array.shape()[kernel.rows()..].iter().product::<Dim>() * array.dtype().size();
    kernel.stages().iter().flat_map(operands_by_row).duplicates().map(bytes).sum::<Dim>().estimate()
}

/// Few rows if the weights stay in cache from block to block, and many if each block streams them.
fn block_height(frame: &Frame, rows: &Rows, plans: &[Option<Plan>], local_bytes: i64) -> usize {
    let cache = frame.target().cache_bytes as i64;
    let row_bytes =
        (local_bytes + plans.iter().flatten().map(|plan| plan.left_row_bytes().estimate()).sum::<i64>()).max(1);
    let height = if !plans.iter().flatten().any(|plan| plan.streamed) {
        (NEAR_BYTES / row_bytes).min(STREAMING_ROWS)
    } else if plans.iter().flatten().any(Plan::has_weights) {
        (cache / 4 / row_bytes).clamp(STREAMING_ROWS, 3 * STREAMING_ROWS)
    } else {
        // Panels that were packed just now are no further away than the third-level cache.
        (cache / 4 / row_bytes).clamp(STREAMING_ROWS / 4, STREAMING_ROWS)
    };
    height.min(rows.row.extent.as_i64().unwrap_or(height)).max(1) as usize
}

/// The [`Rows::batch`] and [`Rows::axes`] of a kernel that has several stages or is a product. It drops those of the
/// stages' `products` that cannot run a block at a time.
pub fn shared_axes(kernel: &Kernel, products: &mut [Option<Contraction>]) -> Option<(Vec<Var>, Vec<Var>)> {
    if let [only] = products {
        return only.as_ref().map(|only| (only.batch.clone(), only.rows.clone()));
    }
    let fits = |product: &Contraction| {
        product.splits_at(kernel.rows())
            && product.right.loads().iter().all(|(array, _)| array.id() < kernel.operands())
    };
    products.iter_mut().for_each(|product| *product = product.take().filter(fits));
    let last_batch = products.iter().flatten().flat_map(|product| &product.batch).map(|axis| axis.id).max();
    let axes = kernel.result().axes().into_iter().take(kernel.rows()).filter(|axis| axis.extent != 1);
    Some(axes.partition(|axis| Some(axis.id) <= last_batch))
}
