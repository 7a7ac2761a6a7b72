//! The loops of a block of rows: over groups of panels, chunks of the depth, panels, and tiles.

use kiln_graph::lower::Span;
use kiln_loops::{Scalar, Val};
use kiln_tensor::Dim;

use super::Product;
use super::decoder::Decoder;
use super::lookahead::{Lookahead, Region};
use super::micro::{Micro, Operands, Strip};
use super::tiles::Tiles;
use crate::kernels::frame::{Buffer, Frame};

/// A chunk of the depth.
#[derive(Clone, Copy)]
struct Chunk<'b> {
    first_step: Val<'b>,
    steps: Val<'b>,
    is_last: Val<'b>,
}

/// The product of a block of rows by one chunk of a panel.
#[derive(Clone, Copy)]
struct Pass<'b> {
    left: Strip<'b>,
    chunk: Chunk<'b>,
    panel: Val<'b>,
    /// The panel and the first step of the next pass.
    next: [Val<'b>; 2],
    /// Its share of the data that the next block needs.
    upcoming: Region<'b>,
    /// The first row of `sums` that it uses.
    first_sum: Val<'b>,
}

impl<'b> Product<'b> {
    /// Computes a block of rows in a range of panels.
    pub fn emit(&self, frame: &mut Frame<'_, 'b>, block: &Span<'b>, [first, end]: [Val<'b>; 2]) {
        let (b, as_they_are) = (frame.b, self.reads_codes(frame));
        let left = self.left.prepare(frame, &self.plan, self.scaling, block, as_they_are);
        let (rows, steps) = (block.end - block.start, frame.value(&self.plan.steps()));
        // A left factor that fits in the cache whole is better served by reading the panels in the order they lie in.
        let fits = (rows * steps * self.plan.tile().scalar().size()).le(frame.target().cache_bytes / 4);
        let group = self.plan.chunk.map_or(b.index(1), |_| fits.select(b.index(1), self.group));
        let upcoming = self.lookahead.after(frame, block.start, block.end);
        b.for_range(first, end, group, |first_panel| {
            let end_panel = self.plan.chunk.map_or(first_panel + 1, |_| (first_panel + group).min(end));
            self.for_each_chunk(steps, |chunk| {
                // After the group's last panel comes its next chunk, or else the next group.
                let later_panel = chunk.is_last.select(first_panel + group, first_panel);
                let later_step = chunk.is_last.select(b.index(0), chunk.first_step + chunk.steps);
                b.for_range(0, self.plan.chunk.map_or(b.index(1), |_| end_panel - first_panel), 1, |place| {
                    let panel = first_panel + place;
                    let goes_on = (panel + 1).lt(end_panel);
                    let next = [goes_on.select(panel + 1, later_panel), goes_on.select(chunk.first_step, later_step)];
                    let first_sum = place * rows.div_ceil(self.plan.tile().rows) * self.plan.tile().rows;
                    let upcoming = upcoming.share(panel - first, end - first);
                    self.emit_pass(frame, block, Pass { left, chunk, panel, next, upcoming, first_sum });
                });
            });
        });
    }

    fn for_each_chunk(&self, steps: Val<'b>, body: impl FnOnce(Chunk<'b>)) {
        let b = steps.builder();
        let Some(most) = self.plan.chunk else {
            return body(Chunk { first_step: b.index(0), steps, is_last: b.int(Scalar::Bool, 1) });
        };
        b.for_range(0, steps.max(1), most, |first_step| {
            body(Chunk { first_step, steps: (steps - first_step).min(most), is_last: (first_step + most).ge(steps) })
        });
    }

    fn emit_pass(&self, frame: &mut Frame<'_, 'b>, block: &Span<'b>, pass: Pass<'b>) {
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
        let is_whole = match short {
            Some((count @ 1.., _)) => pass.panel.lt(count),
            _ => b.int(Scalar::Bool, short.is_none().into()),
        };
        b.when(is_whole, || self.emit_tiles(frame, block, pass, &whole.piece(pass.panel, width), full));
        if let Some((_, multiple)) = short {
            b.when(!is_whole, || {
                self.emit_tiles(frame, block, pass, &Span { start: whole.end, multiple, ..all }, last)
            });
        }
    }

    fn emit_tiles(
        &self,
        frame: &mut Frame<'_, 'b>,
        block: &Span<'b>,
        pass: Pass<'b>,
        columns: &Span<'b>,
        micro: Micro,
    ) {
        let (b, tile, Chunk { first_step, steps, is_last }) = (frame.b, self.plan.tile(), pass.chunk);
        let panel_bytes = frame.value(&self.plan.panel_bytes(self.plan.micros[0], &self.plan.steps()));
        let [unit, unit_bytes] = self.plan.storage_unit(micro);
        let [start, next] = [[pass.panel, first_step], pass.next].map(|[panel, step]| {
            self.right.start.offset(frame.value(&self.right_offset) + panel * panel_bytes + step / unit * unit_bytes)
        });
        let scales = self.scaling.map(|scaling| scaling.columns_of(b.index(0), pass.panel));
        let decode = |decoder: &Decoder<'b>| decoder.decode(frame, micro.tile, start, [first_step, steps], scales);
        let panel = self.decoder.as_ref().map_or(start, decode);
        let is_streamed = matches!(self.lookahead, Lookahead::Panels { .. });
        if is_streamed {
            self.scaling.iter().for_each(|scaling| scaling.prefetch(b.index(0), pass.next[0]));
            frame.prefetch_columns(&self.epilogue, &self.sum, [block, columns], micro.tile.columns());
        }
        let is_direct = self.only_copies && columns.multiple == micro.tile.columns();
        let ahead =
            if is_streamed { Region::next_panel(start, next, steps / unit * unit_bytes) } else { pass.upcoming };
        let tiles = Tiles {
            micro,
            lookahead: &self.lookahead,
            static_rows: self.static_rows,
            height: self.height,
            rows: block.end - block.start,
            panel,
            depth: steps,
            spare: self.spare.map(|spare| spare.start),
        };
        tiles.for_each(ahead, |first_row, rows, ahead| {
            let row = block.start + first_row;
            let spans = [Span::new(&block.var, row, row + rows), columns.clone()];
            b.when(is_last, || frame.prefetch_rows(&self.epilogue, &spans, micro.tile.columns()));

            let sums = Strip { start: self.sums.start, stride: b.index(tile.columns() * tile.scalar().size()) };
            let sums = if self.plan.chunk.is_some() { sums.skip(pass.first_sum + first_row) } else { sums };
            let scales = self.scaling.map(|scaling| scaling.scales(b.index(0), first_row, pass.panel, is_last));
            // Ordinary products in place of paired ones write a whole tile, however short.
            let is_direct = b.int(Scalar::Bool, is_direct.into()) & rows.eq(tile.rows);
            let sums =
                if is_direct.as_int() == Some(0) { sums } else { self.result_tile(frame, &spans).or(is_direct, sums) };
            let resume = first_step.ne(0);
            let left = pass.left.skip(first_row);
            let operands = Operands { left, panel: start, depth: steps, ahead, sums, resume, scales };
            if let Some(decoder) = &self.decoder {
                b.when(decoder.has_few_rows, || decoder.multiply(frame, micro.tile, [rows, first_step], operands));
            }
            let left = Strip { start: left.start.element(tile.scalar(), first_step), ..left };
            b.when(!self.reads_codes(frame), || tiles.multiply(frame, rows, Operands { left, ..operands }));
            b.when(is_last & !is_direct, || {
                frame.slide(Buffer { start: sums.start, ..self.sums }, row * tile.columns() + columns.start);
                frame.emit_across(&self.epilogue, &spans, tile.lanes, micro.tile.vectors);
            });
        });
    }

    /// Whether it multiplies straight from coded weights.
    fn reads_codes(&self, frame: &Frame<'_, 'b>) -> Val<'b> {
        self.decoder.as_ref().map_or(frame.b.int(Scalar::Bool, 0), |decoder| decoder.has_few_rows)
    }

    /// Where the epilogue would copy a tile to.
    fn result_tile(&self, frame: &mut Frame<'_, 'b>, spans: &[Span<'b>; 2]) -> Strip<'b> {
        let target = &self.epilogue.target;
        spans.iter().for_each(|span| frame.emitter.indices.bind(&span.var, span.start));
        let stride = target.as_flat_load().and_then(|(_, offset)| offset.stride(&spans[0].var)).unwrap_or(Dim::ZERO);
        Strip { start: frame.emitter.address(target), stride: frame.value(&stride) * target.dtype().size() }
    }
}
