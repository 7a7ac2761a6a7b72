//! Products and convolutions, in register tiles.
//!
//! For each block of rows the left factor is made row-major, unless it already is; this is where a convolution gathers
//! its windows and where a prologue runs. Micro-kernels then multiply it by panels of the right factor, and the rest of
//! the formula is applied to each tile of sums while that is in the nearest cache.

mod balance;
mod factors;
mod method;
mod micro;
mod panels;

use std::sync::Arc;

use itertools::Itertools;
use kiln_graph::Formula;
use kiln_graph::formula::Contraction;
use kiln_graph::lower::{Assignment, Nest, Span, merging};
use kiln_loops::{Scalar, Val};
use kiln_tensor::{DType, Dim, Shape, Var};

use super::blocks::Rows;
use super::frame::{Buffer, Frame, LINE};
use balance::{Balance, Balancer};
use factors::Factors;
use method::{Method, Sizes, Tile};
pub use micro::Micro;
use micro::Operands;

/// A product whose schedule is chosen.
pub struct Plan {
    formula: Formula,
    slot: usize,
    product: Contraction,
    factors: Factors,
    /// The micro-kernels of a whole panel and of the last one.
    micros: [Micro; 2],
    balance: Option<Arc<Balance>>,
    /// The stride between rows, if the left factor can be read where it lies.
    left_stride: Option<Dim>,
    row: Var,
    column: Var,
    /// Whether blocks begin at multiples of the tile's rows, so that only the very last tile is short.
    aligned: bool,
}

/// A product with the memory that it works in.
pub struct Product<'b> {
    plan: Plan,
    /// Fills `left`, unless the factor is read where it lies.
    pack_left: Option<Assignment>,
    left: Option<Buffer<'b>>,
    /// Fills one panel of `right`, unless that was done at compile time.
    pack_right: Option<Assignment>,
    right: Buffer<'b>,
    /// Where the panels of the current batch item begin, in bytes.
    right_offset: Dim,
    balancer: Option<Balancer<'b>>,
    sums: Buffer<'b>,
    epilogue: Assignment,
}

impl Plan {
    /// Whether register tiles beat plain vector loops.
    pub fn suits(frame: &Frame, product: &Contraction) -> bool {
        let count = |vars: &[Var]| vars.iter().map(|var| &var.extent).product::<Dim>().estimate();
        let known = product.right.loads().iter().all(|(array, _)| frame.constant(array.id()).is_some());
        let dtype = product.sum.dtype();
        frame.target().registers > 0
            && (dtype.is_float() || dtype.size() >= 4)
            && 4 * count(&product.columns) > frame.target().lanes() as i64 - 4
            && (known || count(&product.rows) >= 4)
            && [&product.batch, &product.rows, &product.columns].iter().all(|vars| count(vars) > 0)
    }

    pub fn new(frame: &Frame, formula: &Formula, slot: usize, product: Contraction, rows: &Rows) -> Plan {
        let mut factors = Factors::new(frame, &product, &rows.batch);
        factors.left = factors.left.replace_vars(&merging(&rows.axes, &rows.row));
        let column = Var::fresh(product.columns.iter().map(|var| &var.extent).product::<Dim>());
        let [height, columns, depth] =
            [&rows.row.extent, &column.extent, &factors.length()].map(|size| size.estimate().max(1) as usize);
        let sizes = Sizes { rows: height, columns, depth };
        // A symbolic width is padded to whole panels.
        let (tile, balance) = factors.choose(frame, sizes, if column.extent.as_i64().is_some() { 8 } else { 2 });

        let streamed = depth * columns * tile.method.factors()[1].size() > frame.target().cache_bytes / 2;
        let few_rows = rows.row.extent.as_i64().is_none_or(|rows| rows <= 32);
        let narrow = streamed && few_rows && tile.method.sum() == DType::F32 && tile.vectors.is_multiple_of(2);
        let full = Micro {
            tile,
            interleaved: tile.method == Method::Paired,
            narrow: narrow && factors.weights.as_ref().is_some_and(|weights| weights.is_narrow()),
            prefetches: streamed,
        };
        let vectors =
            column.extent.as_usize().map_or(tile.vectors, |count| (count - 1) % tile.columns() / tile.lanes + 1);
        let last = Micro { tile: Tile { vectors, ..tile }, ..full };

        let whole_groups = factors.length().modulo(tile.method.group()) == 0;
        let as_it_lies = factors.left.as_flat_load().filter(|(id, _)| frame.constant(*id).is_none());
        let left_stride = as_it_lies
            .filter(|_| whole_groups && factors.left.dtype() == tile.method.factors()[0])
            .and_then(|(_, offset)| {
                let start = &offset - factors.position();
                factors.depth.iter().all(|var| !start.depends_on(var)).then(|| start.stride(&rows.row))?
            });
        let (formula, row) = (formula.clone(), rows.row.clone());
        Plan { formula, slot, product, factors, micros: [full, last], balance, left_stride, row, column, aligned: true }
    }

    pub fn tile_rows(&self) -> usize {
        self.tile().rows
    }

    /// The bytes of one row of the left factor.
    pub fn left_row_bytes(&self) -> i64 {
        self.factors.length().estimate() * self.tile().method.factors()[0].size() as i64
    }

    /// The bytes of the panels of one batch item.
    pub fn right_bytes(&self) -> Dim {
        let [full, last] = self.micros.map(Micro::step_bytes);
        ((self.panels() - 1) * full + last) * self.steps()
    }

    /// Reserves memory for blocks of `height` rows that begin at multiples of `granule`.
    pub fn allocate<'b>(
        mut self,
        frame: &mut Frame<'_, 'b>,
        rows: &Rows,
        granule: usize,
        height: usize,
    ) -> Product<'b> {
        self.aligned = granule.is_multiple_of(self.tile_rows());
        let height = height.next_multiple_of(self.tile_rows());
        let (tile, Factors { left, right, depth, weights, .. }) = (self.tile(), &self.factors);
        let [left_type, right_type] = tile.method.factors();
        let packed_left = (self.left_stride.is_none() || self.balance.is_some())
            .then(|| frame.scratch(left_type, self.padded_length() * height));
        let pack_left = packed_left.filter(|_| self.left_stride.is_none()).map(|buffer| {
            let target = buffer.at(self.row.index() * self.padded_length() + self.factors.position());
            let mut assignment = Assignment { vars: depth.clone(), target, value: left.cast(left_type) }.simplified();
            assignment.vars.insert(0, self.row.clone());
            frame.with_constants(assignment)
        });

        let (packed_right, right_offset, pack_right) = if let Some(weights) = weights {
            let name = weights.clone().store(frame.kernels, self.micros, self.balance.clone());
            let batch: Shape = rows.batch.iter().map(|axis| &axis.extent).collect();
            (
                frame.data(DType::U8, name),
                batch.offset(&rows.batch.iter().map(Var::index).collect_vec()) * self.right_bytes(),
                None,
            )
        } else {
            let buffer = frame.scratch(right_type, self.panels() * tile.columns() * self.steps());
            let width = Dim::from(tile.columns());
            let assignment = Assignment {
                vars: [depth, &self.product.columns[..]].concat(),
                target: buffer.at(self.factors.position() * width + self.column.index()),
                value: right.cast(right_type),
            };
            (buffer, Dim::ZERO, Some(frame.with_constants(assignment.merged(&self.product.columns, &self.column))))
        };

        let balancer = self.balance.as_ref().map(|balance| balance.bind(frame, height));
        let sums =
            frame.scratch(tile.method.sum(), tile.columns() * if self.is_chunked(frame) { height } else { tile.rows });
        let mut sum = sums.at(self.row.index() * tile.columns() + self.column.index());
        if let Some(balancer) = &balancer {
            sum = balancer.unbalance(sum, self.row.index(), self.column.index());
        }
        let finished = self.formula.body().replace(&self.product.sum, &sum.cast(self.product.sum.dtype()));
        let epilogue = Assignment::of(&self.formula, self.slot).without(&rows.batch);
        let epilogue = Assignment { value: finished.flattened(), ..epilogue };
        let epilogue =
            frame.with_constants(epilogue.merged(&rows.axes, &self.row).merged(&self.product.columns, &self.column));
        Product {
            plan: self,
            pack_left,
            left: packed_left,
            pack_right,
            right: packed_right,
            right_offset,
            balancer,
            sums,
            epilogue,
        }
    }

    fn tile(&self) -> Tile {
        self.micros[0].tile
    }

    fn panels(&self) -> Dim {
        self.column.extent.div_ceil(self.tile().columns())
    }

    fn steps(&self) -> Dim {
        self.factors.length().div_ceil(self.tile().method.group())
    }

    /// An odd number of lines, so that the rows of a tile do not compete for one set of the cache.
    fn padded_length(&self) -> Dim {
        let line = LINE / self.tile().method.factors()[0].size();
        self.factors.length().round_up(2 * line) + line
    }

    /// The most steps of a panel that stay in the second-level cache while the next ones are fetched.
    fn chunk(&self, frame: &Frame) -> usize {
        let most = frame.target().cache_bytes / 4 / self.micros[0].step_bytes();
        let even = self.steps().as_usize().map_or(most, |steps| steps.div_ceil(steps.div_ceil(most)));
        even.next_multiple_of(3 * self.tile().lanes)
    }

    fn is_chunked(&self, frame: &Frame) -> bool {
        !self.steps().at_most(self.chunk(frame))
    }
}

impl<'b> Product<'b> {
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
            let (columns, start) = (self.columns(frame, panel, None), panel * steps * tile.columns());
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
        let (b, [full, last]) = (frame.b, self.plan.micros);
        // Both kinds of panel have a static width if the product has, which spares the epilogue its masks.
        let ragged = self.plan.column.extent.as_usize().is_some_and(|columns| columns % full.tile.columns() != 0);
        let whole = if ragged { end.min(self.panels(frame) - 1) } else { end };
        if !ragged || self.plan.panels() != 1 {
            b.for_range(first, whole, 1, |panel| self.emit_panel(frame, block, left, panel, full, false));
        }
        if ragged {
            b.when(first.le(whole) & whole.lt(end), || {
                self.emit_panel(frame, block, left, self.panels(frame) - 1, last, true)
            });
        }
    }

    /// Gives the address of the block's first row, and the bytes between rows.
    fn prepare_left(&self, frame: &mut Frame<'_, 'b>, block: &Span<'b>) -> [Val<'b>; 2] {
        let Plan { factors, left_stride, row, .. } = &self.plan;
        let size = self.plan.tile().method.factors()[0].size();
        let length = frame.value(&self.plan.padded_length());
        let packed = self.left.map(|buffer| [buffer.start, length * size]);
        if let Some((assignment, buffer)) = self.pack_left.as_ref().zip(self.left) {
            frame.slide(buffer, block.start * length);
            frame.emit(assignment, std::slice::from_ref(block));
        }
        let in_place = left_stride.as_ref().map(|stride| {
            factors.depth.iter().for_each(|var| frame.emitter.indices.bind(var, frame.b.index(0)));
            frame.emitter.indices.bind(row, block.start);
            [frame.emitter.address(&factors.left), frame.value(stride) * size]
        });
        let source = in_place.or(packed).expect("the factor is packed unless it is read in place");
        if let Some((balancer, packed)) = self.balancer.as_ref().zip(packed) {
            balancer.balance(frame, block, self.plan.tile_rows(), [source, packed]);
        }
        packed.unwrap_or(source)
    }

    fn emit_panel(
        &self,
        frame: &mut Frame<'_, 'b>,
        block: &Span<'b>,
        left: [Val<'b>; 2],
        panel: Val<'b>,
        micro: Micro,
        ragged: bool,
    ) {
        let (b, plan, tile) = (frame.b, &self.plan, self.plan.tile());
        let (steps, chunk, chunked) = (frame.value(&plan.steps()), plan.chunk(frame), plan.is_chunked(frame));
        // Panels that are packed at run time are all as wide as a whole one.
        let micro = if self.pack_right.is_some() { plan.micros[0] } else { micro };
        let right =
            self.right.start.offset(frame.value(&self.right_offset) + panel * steps * plan.micros[0].step_bytes());
        let columns = self.columns(frame, panel, Some(ragged));
        let rows = block.end - block.start;
        let fetched = (b.index(micro.step_bytes()) / (rows.div_ceil(tile.rows) * micro.fetches())).min(LINE);

        b.for_range(0, if chunked { steps.max(1) } else { b.index(1) }, chunk, |first_step| {
            let depth = if chunked { (steps - first_step).min(chunk) } else { steps };
            let right = right.offset(first_step * micro.step_bytes());
            // Each tile fetches its share of what follows this chunk in memory.
            b.fold(0, rows, tile.rows, &[right.offset(depth * micro.step_bytes())], |first_row, ahead| {
                let sums = self.sums.element(if chunked { first_row * tile.columns() } else { b.index(0) });
                let operands = Operands {
                    left: left[0].offset(first_row * left[1]).element(tile.scalar(), first_step),
                    left_stride: left[1],
                    right,
                    depth,
                    sums,
                    sums_stride: b.index(tile.columns() * tile.scalar().size()),
                    resume: first_step.ne(0),
                    ahead: ahead[0],
                    ahead_stride: fetched,
                };
                let span =
                    Span::new(&plan.row, block.start + first_row, (block.start + first_row + tile.rows).min(block.end));
                let declined = self.balancer.map(|balancer| balancer.declined.element(first_row).load(Scalar::Bool));
                let ordinary = Micro { tile: Tile { method: Method::Plain(DType::F32), ..micro.tile }, ..micro };
                b.when(declined.unwrap_or(b.int(Scalar::Bool, 0)), || ordinary.call(frame, operands));
                b.when(!declined.unwrap_or(b.int(Scalar::Bool, 0)), || {
                    self.multiply(frame, micro, span.end - span.start, operands)
                });
                b.when((first_step + depth).ge(steps) | b.int(Scalar::Bool, (!chunked).into()), || {
                    frame.slide(Buffer { start: sums, ..self.sums }, span.start * tile.columns() + columns.start);
                    self.balancer.iter().for_each(|balancer| balancer.select_tile(frame, block.start, first_row));
                    self.finish(frame, span, &columns, micro.tile);
                });
                vec![ahead[0].offset(depth * fetched * micro.fetches())]
            });
        });
    }

    /// Calls the micro-kernel for this many rows.
    fn multiply(&self, frame: &mut Frame<'_, 'b>, micro: Micro, rows: Val<'b>, operands: Operands<'b>) {
        let most = micro.tile.rows;
        let heights = match self.plan.row.extent.as_usize() {
            Some(all) if self.plan.aligned => [most, all % most].into_iter().filter(|&height| height > 0).collect_vec(),
            _ => (1..=most).rev().collect(),
        };
        for height in heights {
            frame.b.when(rows.eq(height), || micro.with_rows(height).call(frame, operands));
        }
    }

    fn finish(&self, frame: &Frame<'_, 'b>, rows: Span<'b>, columns: &Span<'b>, tile: Tile) {
        let column = self.plan.column.clone();
        let lanes = frame.target().lanes().min(tile.lanes);
        let nest = Nest { lanes, vector: Some(column.clone()), jam: Some((column, tile.vectors.min(4))) };
        frame.emitter.emit(&self.epilogue, &nest, &[rows, columns.clone()]);
    }

    /// The columns of a panel, of which the caller may know whether it is a short last one.
    fn columns(&self, frame: &Frame<'_, 'b>, panel: Val<'b>, ragged: Option<bool>) -> Span<'b> {
        let (all, width) = (frame.emitter.span(&self.plan.column), self.plan.tile().columns());
        let start = panel * width;
        match (self.plan.column.extent.as_usize(), ragged) {
            (Some(count), Some(true)) => Span { start, multiple: count % width, ..all },
            (Some(count), _) if ragged.is_some() || count % width == 0 => {
                Span { start, end: start + width, multiple: width, ..all }
            }
            _ => Span::new(&all.var, start, (start + width).min(all.end)),
        }
    }
}
