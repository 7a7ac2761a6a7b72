//! The schedule of products and of kernels with several stages: a work-group takes a block of rows through them all.
//!
//! So a norm reads its input once, and attention never stores more scores than those of one block.

use itertools::{Itertools, izip};
use kiln_graph::formula::{Contraction, Kind};
use kiln_graph::lower::Assignment;
use kiln_graph::{Expr, Kernel};
use kiln_loops::Val;
use kiln_tensor::{Dim, Var};

use super::loops::{Block, Loops};
use super::product::{self, Product};
use super::tile::Tile;
use super::walk::{QUAD, Walk};
use super::{Group, power_of_two_in};
use crate::device::{Builtin, Gpu};
use crate::kernels::blocks::{homes, shared_axes};
use crate::kernels::frame::Frame;

/// The heights of a block with products.
const HEIGHTS: [usize; 5] = [8, 16, 32, 64, 128];
/// The work-groups that keep a large GPU busy.
const BUSY_GROUPS: f64 = 64.0;
/// How much longer a block takes if its stages do not fit in local memory.
const SPILLING: f64 = 1.25;
/// No more groups start than have this many bytes of scratch memory between them.
const SCRATCH_BYTES: i64 = 128 << 20;

enum Step<'b> {
    Loops(Vec<Loops>),
    Product(Box<Product<'b>>),
}

pub struct Stages<'b> {
    gpu: Gpu,
    batch: Walk,
    rows: Walk,
    height: usize,
    /// The first row of the current block, counting through the whole batch.
    origin: Var,
    steps: Vec<Step<'b>>,
    /// The bytes of scratch memory for each group.
    spilled: Dim,
}

impl<'b> Stages<'b> {
    /// The plan for a kernel that has several stages or is a product.
    pub fn plan(frame: &mut Frame<'_, 'b>, kernel: &Kernel, gpu: Gpu) -> Option<Stages<'b>> {
        let fits = |it: &Contraction| HEIGHTS.iter().all(|&height| tiles(gpu, it, height).next().is_some());
        let products =
            kernel.stages().iter().map(|stage| Contraction::of(stage).filter(|it| product::suits(it) && fits(it)));
        let mut products = products.collect_vec();
        let (batch, axes) = shared_axes(kernel, &mut products)?;
        let widths = kernel.stages().iter().map(|stage| stage.shape()[kernel.rows()..].iter().product()).collect_vec();
        let (height, tiles) = match products.iter().flatten().next() {
            Some(_) => choose_tiles(gpu, kernel, &products, &widths, [&batch, &axes].map(|vars| Var::count(vars))),
            None => (loops_height(gpu, kernel, &widths), vec![None; products.len()]),
        };

        let origin = Var::fresh(Var::count(&batch) * Var::count(&axes));
        let placed = |expr: &Expr| {
            expr.replace_loads(|array, index| {
                let width: &Dim = widths[..widths.len() - 1].get(array.id().checked_sub(kernel.operands())?)?;
                Some(Expr::flat_load(array.id(), array.dtype(), &index[0] - origin.index() * width))
            })
        };
        let steps = izip!(kernel.operands().., kernel.stages(), products, tiles).map(|(slot, stage, product, tile)| {
            if let Some((product, tile)) = product.zip(tile) {
                return Step::Product(Product::new(frame, &product, (stage, slot), &axes, tile, placed).into());
            }
            let Assignment { vars, target, value } = Assignment::of(stage, slot).without(&batch).without(&axes);
            let pieces = frame.pieces(Assignment { vars, target: placed(&target), value: placed(&value) });
            Step::Loops(pieces.into_iter().map(|piece| Loops::plan(piece, gpu, Some(height))).collect())
        });
        let (steps, batch, rows) = (steps.collect(), Walk::scalar(&batch), Walk::scalar(&axes));
        let mut stages = Stages { gpu, batch, rows, height, origin, steps, spilled: Dim::ZERO };
        stages.place(frame, kernel, &widths);
        Some(stages)
    }

    /// Writes the loops. Gives the schedule's name and the number of groups that it can use.
    pub fn emit(&self, frame: &mut Frame<'_, 'b>) -> (&'static str, Dim) {
        let (b, group) = (frame.b, Group::new(frame.b, self.gpu, self.workspace_bytes()));
        // Only the last stage can be divided by columns, since later ones would need whole rows.
        let divided =
            self.products().exactly_one().ok().filter(|_| matches!(self.steps.last(), Some(Step::Product(_))));
        let across = divided.map_or(Dim::ONE, Product::tiles_across);
        let place = [self.batch.steps(), self.rows.steps().div_ceil(self.height), across].map(Var::fresh);
        let (places, rows) = (Walk::scalar(&place), frame.value(&self.rows.steps()));

        b.for_range(frame.part, frame.value(&places.steps()), frame.parts, |turn| {
            places.enter(frame, turn);
            let [item, block, tile] = place.each_ref().map(|var| frame.value(&var.index()));
            let first = block * self.height;
            self.batch.enter(frame, item);
            frame.emitter.indices.bind(&self.origin, item * rows + first);
            let block = Block { walk: &self.rows, first, count: (rows - first).min(self.height) };
            for step in &self.steps {
                step.emit(frame, group, &block, divided.map(|_| tile));
                if self.steps.len() > 1 {
                    group.barrier();
                }
            }
        });
        let name = ["group rows", "tiled product", "tiled products"][self.products().count().min(2)];
        let affordable = || Dim::from(SCRATCH_BYTES).div_floor(self.spilled.maximum(1)).maximum(1);
        (name, if self.spilled == 0 { places.steps() } else { places.steps().minimum(affordable()) })
    }

    /// Gives each stage but the last its memory: local while that lasts, narrow stages first, and then scratch.
    fn place(&mut self, frame: &mut Frame<'_, 'b>, kernel: &Kernel, widths: &[Dim]) {
        let (homes, mut room) = (homes(kernel), self.gpu.local_bytes.saturating_sub(self.workspace_bytes()));
        for home in homes.iter().copied().unique().sorted_by_key(|&home| widths[home].estimate()) {
            let (dtype, count) = (kernel.stages()[home].dtype(), &widths[home] * self.height);
            let bytes = &count * dtype.size();
            let start = match bytes.round_up(Builtin::LOCAL_ALIGNMENT).as_usize().filter(|&bytes| bytes <= room) {
                Some(bytes) => {
                    room -= bytes;
                    Builtin::local_memory(frame.b, bytes)
                }
                None => {
                    self.spilled = &self.spilled + bytes;
                    frame.scratch(dtype, count).start
                }
            };
            for stage in homes.iter().positions(|&own| own == home) {
                frame.emitter.bind_array(kernel.operands() + stage, start);
            }
        }
    }

    fn workspace_bytes(&self) -> usize {
        let bytes = |step: &Step| match step {
            Step::Loops(pieces) => pieces.iter().map(Loops::workspace_bytes).max(),
            Step::Product(product) => Some(product.tile.workspace_bytes()),
        };
        self.steps.iter().filter_map(bytes).max().unwrap_or(0)
    }

    fn products(&self) -> impl Iterator<Item = &Product<'b>> {
        self.steps.iter().filter_map(|step| if let Step::Product(product) = step { Some(&**product) } else { None })
    }
}

impl<'b> Step<'b> {
    /// Computes a block, or for a product just one `tile` of it.
    fn emit(&self, frame: &mut Frame<'_, 'b>, group: Group<'b>, block: &Block<'_, 'b>, tile: Option<Val<'b>>) {
        match (self, tile) {
            (Step::Loops(pieces), _) => pieces.iter().for_each(|piece| piece.emit_in_block(frame, group, block)),
            (Step::Product(product), Some(tile)) => product.emit(frame, group, block.first, tile),
            (Step::Product(product), None) => {
                let tiles = frame.value(&product.tiles_across());
                frame.b.for_range(0, tiles, 1, |tile| product.emit(frame, group, block.first, tile));
            }
        }
    }
}

fn tiles(gpu: Gpu, product: &Contraction, height: usize) -> impl Iterator<Item = Tile> + use<> {
    Tile::all(gpu, height, Var::count(&product.depth).estimate() as usize, product::sum_type(product).size())
}

/// The height of a block and the tile of each product that together take the least time, for a `[batch, rows]`.
fn choose_tiles(
    gpu: Gpu,
    kernel: &Kernel,
    products: &[Option<Contraction>],
    widths: &[Dim],
    counts: [Dim; 2],
) -> (usize, Vec<Option<Tile>>) {
    let [batch, rows] = counts.map(|count| count.estimate().max(1) as f64);
    let is_divided = products.iter().flatten().count() == 1 && matches!(products.last(), Some(Some(_)));
    let row_bytes = |home: usize| (&widths[home] * kernel.stages()[home].dtype().size()).estimate() as f64;
    let row_bytes: f64 = homes(kernel).into_iter().unique().map(row_bytes).sum();
    let choice = |height: usize| {
        let blocks = batch * (rows / height as f64).ceil();
        let time = |product: &Contraction, tile: Tile| {
            let [columns, depth] = [&product.columns, &product.depth].map(|vars| Var::count(vars).estimate() as f64);
            let across = (columns / tile.width() as f64).ceil();
            let turns = if is_divided { (blocks * across).max(BUSY_GROUPS) } else { blocks.max(BUSY_GROUPS) * across };
            let spills = row_bytes * height as f64 + tile.workspace_bytes() as f64 > gpu.local_bytes as f64;
            turns * depth * tile.step_cost() * if spills { SPILLING } else { 1.0 }
        };
        let best = |it: &Contraction| tiles(gpu, it, height).map(|tile| (tile, time(it, tile))).min_by(by_time);
        let chosen = products.iter().map(|product| best(product.as_ref()?)).collect_vec();
        let time = chosen.iter().flatten().map(|(_, time)| time).sum::<f64>();
        ((height, chosen.into_iter().map(|best| Some(best?.0)).collect()), time)
    };
    HEIGHTS.map(choice).into_iter().min_by(by_time).expect("there are heights").0
}

fn by_time<T>(a: &(T, f64), b: &(T, f64)) -> std::cmp::Ordering {
    a.1.total_cmp(&b.1)
}

/// The rows that give each item a few vectors of the widest stage or the longest reduction.
fn loops_height(gpu: Gpu, kernel: &Kernel, widths: &[Dim]) -> usize {
    let parts = kernel.stages().iter().flat_map(|stage| stage.body().parts());
    let lengths =
        parts.filter(|part| matches!(part.kind(), Kind::Reduce { .. })).map(|part| Var::count(part.own_vars()));
    let longest = lengths.chain(widths.iter().cloned()).map(|length| length.estimate()).max().unwrap_or(1);
    power_of_two_in((2 * QUAD * gpu.items()) as i64 / longest.max(1)).min(gpu.items())
}
