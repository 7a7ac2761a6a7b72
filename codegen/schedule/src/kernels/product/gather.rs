//! Makes a block of the left factor row-major, which for a convolution gathers its windows.

use kiln_graph::lower::{Assignment, Nest, Span, merging};
use kiln_tensor::{Dim, Var};

use crate::kernels::blocks::Rows;
use crate::kernels::frame::Frame;
use crate::kernels::interior::Interior;

/// Rows are taken a line at a time, so that finding one needs no division.
pub struct Gather {
    /// The axes that select a line, and what counts through them.
    across: Vec<Var>,
    line: Var,
    /// Counts through a line.
    along: Var,
    pieces: Vec<Assignment>,
    /// The pieces for a window that touches no padding.
    interior: Option<(Interior, Vec<Assignment>)>,
}

impl Gather {
    /// `window` fills one row, in terms of the axes of `rows`.
    pub fn new(frame: &mut Frame, window: Assignment, rows: &Rows) -> Gather {
        // The most trailing axes that every index steps through as one.
        let line_from = |first: usize| {
            let along = Var::fresh(Var::count(&rows.axes[first..]));
            let merged = window.merged(&rows.axes[first..], &along).without(std::slice::from_ref(&along));
            let is_even = merged.value.varying_dims().iter().all(|dim: &Dim| dim.stride(&along).is_some());
            (is_even || first + 1 >= rows.axes.len()).then_some((first, along, merged))
        };
        let (first, along, window) = (0..).find_map(line_from).expect("the last axis is always a line");
        let interior = Interior::of(std::slice::from_ref(&window.value), &window.vars).map(|interior| {
            let pieces = frame.pieces(Assignment { value: interior.exprs[0].clone(), ..window.clone() });
            (interior, pieces)
        });
        let across = rows.axes[..first].to_vec();
        Gather { line: Var::fresh(Var::count(&across)), across, along, pieces: frame.pieces(window), interior }
    }

    pub fn emit<'b>(&self, frame: &mut Frame<'_, 'b>, block: &Span<'b>) {
        let (b, length) = (frame.b, frame.value(&self.along.extent));
        let [first, end] = if self.across.is_empty() {
            [0, 1].map(|line| b.index(line))
        } else {
            [block.start / length, block.end.div_ceil(length)]
        };
        b.for_range(first, end, 1, |line| {
            frame.emitter.indices.bind(&self.line, line);
            for (axis, index) in merging(&self.across, &self.line) {
                frame.emitter.indices.bind(&axis, frame.value(&index));
            }
            let span =
                Span::new(&self.along, (block.start - line * length).max(0), (block.end - line * length).min(length));
            let Some((interior, inner_pieces)) = &self.interior else {
                let emit =
                    |piece: &Assignment| frame.emit(&piece.merged(&[], &self.along), std::slice::from_ref(&span));
                return self.pieces.iter().for_each(emit);
            };
            b.for_range(span.start, span.end, 1, |at| {
                frame.emitter.indices.bind(&self.along, at);
                Interior::choose(Some(interior), frame, |frame, interior| {
                    interior
                        .map_or(&self.pieces, |_| inner_pieces)
                        .iter()
                        .for_each(|piece| emit_unrolled(frame, piece));
                    Vec::new()
                });
            });
        });
    }
}

/// A window is too short for loops to pay.
fn emit_unrolled(frame: &Frame, piece: &Assignment) {
    const MOST_COPIES: usize = 16;
    let nest = frame.nest(piece);
    let copies = |var: &Var| var.extent.as_usize().map(|extent| (extent / nest.lanes).min(MOST_COPIES));
    let along = nest.vector.clone().and_then(|var| Some((var.clone(), copies(&var).filter(|&copies| copies > 1)?)));
    frame.emitter.emit(piece, &Nest { jam: nest.jam.clone().or(along), ..nest }, &[]);
}
