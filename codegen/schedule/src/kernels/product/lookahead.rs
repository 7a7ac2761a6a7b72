//! What micro-kernels fetch from far memory while they multiply. Spread over their steps, it takes no time of its own.

use itertools::Itertools;
use kiln_graph::Array;
use kiln_graph::formula::Contraction;
use kiln_loops::{Scalar, Val};
use kiln_tensor::{Dim, Var};

use super::micro::Micro;
use crate::kernels::frame::{Frame, LINE};

/// The bytes that arrive during the latency of memory.
const LATENCY_BYTES: usize = 4096;
/// The most lines of data to fetch in an iteration. A product that needs more is waiting for memory anyway.
const MOST_LINES: usize = 4;

pub enum Lookahead {
    Nothing,
    /// The next panel, in so many lines for each iteration if one tile fetches it all.
    Panels {
        lines: usize,
    },
    /// The part of an array that the next block will read.
    Data {
        array: Array,
        rows: Dim,
        lead: Dim,
        lines: usize,
    },
}

/// Memory to fetch.
#[derive(Clone, Copy)]
pub struct Region<'b> {
    pub start: Val<'b>,
    pub bytes: Val<'b>,
    /// Where the reads of the pass itself end, if this is a panel.
    after: Option<Val<'b>>,
}

impl Lookahead {
    /// For a right factor that does not stay in the cache.
    pub fn at_panels(micro: Micro, rows: &Dim) -> Lookahead {
        // The processor keeps up with a single quick pass by itself.
        if !micro.by_thirds && rows.at_most(micro.tile.rows) {
            return Lookahead::Nothing;
        }
        Lookahead::Panels { lines: (micro.steps_per_iteration() * micro.step_bytes()).div_ceil(LINE) }
    }

    /// For a left factor that goes through a large array from end to end in the course of `rows` rows, each of which
    /// takes `steps` steps. Nothing else need fetch that array ahead.
    pub fn at_data(frame: &mut Frame, product: &Contraction, micro: Micro, rows: &Dim, steps: Dim) -> Lookahead {
        let is_swept = |(array, index): &(Array, Vec<Dim>)| {
            let outermost = index.iter().zip(array.shape().iter()).find(|(_, size)| **size != 1);
            frame.emitter.distant.contains(&array.id())
                && outermost.zip(product.rows.first()).is_some_and(|((at, _), axis)| at.depends_on(axis))
                && index.last().is_some_and(|at| product.rows.iter().all(|axis| !at.depends_on(axis)))
        };
        let found = product.left.loads().into_iter().find(is_swept).filter(|_| product.batch.is_empty());
        let Some((array, index)) = found else { return Lookahead::Nothing };
        frame.emitter.distant.retain(|&id| id != array.id());

        // A window reaches into the lines below its own.
        let slides = |axis: &&_| {
            index.iter().any(|at| at.depends_on(axis) && product.depth.iter().any(|tap| at.depends_on(tap)))
        };
        let outer = product.rows.iter().find_position(slides).map(|(position, _)| &product.rows[..=position]);
        let lead = outer.map_or(Dim::ZERO, |outer| (rows * 2).div_floor(Var::count(outer).maximum(1)));
        let row_bytes = array.ty().bytes().estimate() / rows.estimate().max(1);
        let iteration_bytes = (row_bytes as usize).saturating_mul(micro.tile.rows * micro.steps_per_iteration())
            / steps.estimate().max(1) as usize;
        Lookahead::Data { array, rows: rows.clone(), lead, lines: iteration_bytes.div_ceil(LINE).clamp(1, MOST_LINES) }
    }

    /// The numbers of lines that a tile may have to fetch in each iteration, rising, if a block has at most
    /// so many `tiles`. A block may well be half as tall, and one of a symbolic size may have a single tile.
    ///
    /// Fetching only part of a panel is slower than fetching none, and fetching too often takes time from the products.
    pub fn paces(&self, tiles: usize, is_static: bool) -> Vec<usize> {
        match *self {
            Lookahead::Nothing => vec![0],
            Lookahead::Data { lines, .. } => vec![lines],
            Lookahead::Panels { lines } => {
                let sharing = if is_static { vec![tiles, tiles.div_ceil(2)] } else { vec![tiles, 2, 1] };
                sharing.into_iter().map(|tiles| lines.div_ceil(tiles.max(1))).sorted().dedup().collect()
            }
        }
    }

    /// The data for the block after the one from `start` to `end`.
    pub fn after<'b>(&self, frame: &Frame<'_, 'b>, start: Val<'b>, end: Val<'b>) -> Region<'b> {
        let (null, none) = (frame.b.int(Scalar::Ptr, 0), frame.b.index(0));
        let Lookahead::Data { array, rows, lead, .. } = self else {
            return Region { start: null, bytes: none, after: None };
        };
        let offset = |rows_passed: Val<'b>| frame.value(&array.ty().bytes()) * rows_passed / frame.value(rows);
        let first = frame.emitter.array(array.id()).expect("a distant array is an argument");
        Region { start: first.offset(offset(end + frame.value(lead))), bytes: offset(end - start), after: None }
    }
}

impl<'b> Region<'b> {
    /// The panel at `next`, for a pass that reads as many bytes at `current`.
    pub fn next_panel(current: Val<'b>, next: Val<'b>, bytes: Val<'b>) -> Region<'b> {
        Region { start: next, bytes, after: Some(current.offset(bytes)) }
    }

    /// One of `count` equal parts.
    pub fn share(self, number: Val<'b>, count: Val<'b>) -> Region<'b> {
        if self.bytes.as_int() == Some(0) {
            return self;
        }
        let bytes = self.bytes.div_ceil(count);
        Region { start: self.start.offset(number * bytes), bytes, ..self }
    }

    /// Where the first of so many tiles starts fetching. If panels lie end to end it finishes its own, just ahead of
    /// its reads, so that lines arrive as late as they can and are still in the nearest cache when they are needed.
    pub fn first_fetch(self, tiles: Val<'b>) -> Val<'b> {
        let Some(after) = self.after else { return self.start };
        let earlier = (self.bytes.like(LATENCY_BYTES) - self.bytes / tiles).min(0);
        self.start.offset(self.start.eq(after).select(earlier, 0))
    }
}
