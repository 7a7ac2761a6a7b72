//! Readies a block of rows of the left factor for micro-kernels.

use kiln_graph::lower::{Assignment, Span};
use kiln_loops::Val;
use kiln_tensor::{DType, Var};

use super::Plan;
use super::gather::Gather;
use super::micro::Strip;
use super::scaling::{Scaling, Source};
use crate::kernels::blocks::Rows;
use crate::kernels::frame::{Buffer, Frame, padded};

pub struct Left<'b> {
    /// The rows as micro-kernels read them, unless they stay where they lie.
    packed: Option<Buffer<'b>>,
    /// Makes the factor row-major, unless it is: in `packed`, or a tile at a time in a buffer from which it is rounded.
    gather: Option<(Gather, Buffer<'b>)>,
}

impl<'b> Left<'b> {
    /// A factor that `is_spent` may be scaled in place.
    pub fn new(frame: &mut Frame<'_, 'b>, plan: &Plan, rows: &Rows, is_spent: bool) -> Left<'b> {
        let (factors, tile) = (&plan.factors, plan.tile());
        let mut reserve = |dtype: DType, rows: usize| frame.scratch(dtype, padded(dtype, factors.length()) * rows);
        let is_gathered = plan.left_stride.is_none();
        let may_overwrite = is_spent && rows.height.is_multiple_of(tile.rows);
        let packed = (is_gathered || tile.method.is_scaled() && !may_overwrite)
            .then(|| reserve(tile.method.factors()[0], rows.height.next_multiple_of(tile.rows)));
        let gathered = match packed {
            _ if !is_gathered => None,
            _ if tile.method.is_rounded() => Some(reserve(DType::F32, tile.rows)),
            packed => packed,
        };
        let gather = gathered.map(|buffer| {
            let length = padded(buffer.dtype, factors.length());
            let target = buffer.at(Var::position(&rows.axes) * length + factors.position());
            let window = Assignment { vars: factors.depth.clone(), target, value: factors.left.cast(buffer.dtype) };
            (Gather::new(frame, window, rows), buffer)
        });
        Left { packed, gather }
    }

    /// Gives the rows of a block, which are scaled unless they stay `as_they_are`; those must be a single tile.
    pub fn prepare(
        &self,
        frame: &mut Frame<'_, 'b>,
        plan: &Plan,
        scaling: Option<Scaling<'b>>,
        block: &Span<'b>,
        as_they_are: Val<'b>,
    ) -> Strip<'b> {
        let (matrix, count, tile) = (frame.b.index(0), block.end - block.start, plan.tile());
        let (b, packed) = (frame.b, self.packed.map(|buffer| strip(frame, plan, buffer)));
        let staged = self.gather.as_ref().filter(|_| tile.method.is_rounded());
        if let (Some(scaling), Some(packed), Some(&(_, staging))) = (scaling, packed, staged) {
            b.for_range(0, count, tile.rows, |first| {
                let start = block.start + first;
                let source =
                    self.source(frame, plan, &Span::new(&block.var, start, (start + tile.rows).min(block.end)));
                b.when(!as_they_are, || {
                    scaling.scale_tile(frame, matrix, [first, count], Some(source), packed.skip(first))
                });
            });
            return strip(frame, plan, staging).or(as_they_are, packed);
        }
        let source = self.source(frame, plan, block);
        let left = packed.unwrap_or(source.rows);
        let elsewhere = packed.filter(|_| self.gather.is_none()).map(|_| source);
        if let Some(scaling) = scaling {
            b.when(!as_they_are, || scaling.scale_rows(frame, matrix, count, elsewhere, left));
        }
        source.rows.or(as_they_are, left)
    }

    /// Some rows as they lie, or else gathered.
    fn source(&self, frame: &mut Frame<'_, 'b>, plan: &Plan, span: &Span<'b>) -> Source<'b> {
        let Plan { factors, left_by_row, left_stride, row, .. } = plan;
        if let Some((gather, buffer)) = &self.gather {
            frame.slide(*buffer, span.start * frame.value(&padded(buffer.dtype, factors.length())));
            gather.emit(frame, span);
            return Source { rows: strip(frame, plan, *buffer), is_distant: false };
        }
        factors.depth.iter().for_each(|var| frame.emitter.indices.bind(var, frame.b.index(0)));
        frame.emitter.indices.bind(row, span.start);
        let stride = left_stride.as_ref().expect("the factor is gathered unless it has a stride");
        Source {
            rows: Strip {
                start: frame.emitter.address(left_by_row),
                stride: frame.value(stride) * left_by_row.dtype().size(),
            },
            is_distant: factors.left.loads().iter().any(|(array, _)| frame.emitter.distant.contains(&array.id())),
        }
    }
}

fn strip<'b>(frame: &Frame<'_, 'b>, plan: &Plan, buffer: Buffer<'b>) -> Strip<'b> {
    let length = frame.value(&padded(buffer.dtype, plan.factors.length()));
    Strip { start: buffer.start, stride: length * buffer.dtype.size() }
}
