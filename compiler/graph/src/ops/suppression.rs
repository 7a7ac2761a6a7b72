//! Choosing among overlapping boxes.

use super::heap::{Heap, exceeds};
use super::prelude::*;
use super::routines::{BinaryOp, Buffer, Frame, LANES, Val, int64s, routine};

operators! {
    /// For each item and class, takes boxes by falling score, skipping those that overlap one already taken.
    NonMaxSuppression { center_point_box: bool = false }
}

/// A box, or one in each lane: its lower edge along two axes, and then its upper edges.
type Edges<'b> = [Val<'b>; 4];

/// Whether the intersection of two boxes is more than `threshold` of their union.
fn overlaps<'b>(a: Edges<'b>, b: Edges<'b>, threshold: Val<'b>) -> Val<'b> {
    let area = |edges: Edges<'b>| (edges[2] - edges[0]) * (edges[3] - edges[1]);
    let shared = |axis: usize| (a[axis + 2].min(b[axis + 2]) - a[axis].max(b[axis])).max(0.0);
    let intersection = shared(0) * shared(1);
    intersection.gt(0.0) & (intersection / (area(a) + area(b) - intersection)).gt(threshold)
}

/// The boxes taken for one class, with a row for each edge.
struct Taken<'b> {
    edges: Buffer<'b>,
    capacity: Val<'b>,
}

impl<'b> Taken<'b> {
    fn set(&self, position: Val<'b>, edges: Edges<'b>) {
        (0..4).for_each(|edge: usize| self.edges.set(self.capacity * edge + position, edges[edge]));
    }

    /// Whether one of the first `count` overlaps a box. Lanes past the end hold empty boxes.
    fn suppress(&self, f: &Frame<'b>, count: Val<'b>, candidate: Edges<'b>, threshold: Val<'b>) -> Val<'b> {
        f.code().repeat(&[f.size(0), count.lt(0)], |carried| {
            let (start, inside) = (carried[0], Some(f.code().lanes_below(LANES, count - carried[0])));
            let taken = std::array::from_fn(|edge| self.edges.get_lanes(self.capacity * edge + start, LANES, inside));
            let found = overlaps(taken, candidate, threshold).reduce(BinaryOp::Or);
            (!found & (start + LANES).lt(count), vec![start + LANES, found])
        })[1]
    }
}

impl NonMaxSuppression {
    /// The boxes as [`Edges`].
    fn edges(&self, b: &mut Builder, boxes: &Array) -> Result<Array> {
        let edges = b.compute(spliced(boxes.shape(), 2..3, &[2.into(), 2.into()]), |i| {
            let [first, second] = [0, 2].map(|pair| boxes.at(&[i[0].clone(), i[1].clone(), &i[3] + pair]));
            let (low, high) = if self.center_point_box {
                (&first - &second * 0.5, first + second * 0.5)
            } else {
                (first.min(&second), first.max(second))
            };
            Expr::index(&i[2]).equals(0).select(low, high)
        })?;
        b.cast(&edges, DType::F32)
    }
}

/// The one element of an optional operand, which counts as omitted if it is empty.
fn argument(b: &mut Builder, call: &Call, position: usize, what: &str) -> Result<Option<Expr>> {
    let given = call.optional(position)?.filter(|array| array.shape().count() != 0);
    given.map(|array| b.only_element(&array, what)).transpose()
}

impl Expand for NonMaxSuppression {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [boxes, scores] = call.inputs()?;
        let [items, classes, count] = &scores.shape()[..] else {
            return Err(invalid!("the scores must have 3 axes, not {}", scores.rank()));
        };
        b.require_shape(&boxes, &[items.clone(), count.clone(), 4.into()], "the boxes")?;
        let limit = argument(b, call, 2, "max_output_boxes_per_class")?.unwrap_or(Expr::index(0));
        let limit = b.size(&limit.min(Dim::LIMIT))?.minimum(count);
        let threshold = argument(b, call, 3, "iou_threshold")?.unwrap_or(Expr::int(DType::F32, 0));
        let threshold = b.scalar(threshold.cast(DType::F32))?;
        let floor = argument(b, call, 4, "score_threshold")?;
        let eligible = b.map([&scores], |[score]| floor.map_or(Expr::int(DType::Bool, 1), |floor| score.gt(floor)))?;

        let operands = [&self.edges(b, &boxes)?, &scores, &eligible, &threshold];
        let results = [int64s([items * classes * &limit, 3.into()]), int64s([])];
        let [chosen, total] = routine(b, "suppress", operands, results, |f, operands, [chosen, total]| {
            let [boxes, scores, eligible, threshold] = operands;
            let (queue, edges) = (f.scratch(DType::I64, count), f.scratch(DType::F32, &limit * 4));
            let (classes, count, zero) = (f.size(classes), f.size(count), f.size(0));
            let taken = Taken { edges, capacity: f.size(&limit) };
            let written = f.fold(f.size(items) * classes, zero, |row, written| {
                let (item, scores) = (row / classes, scores.skip(row * count));
                let candidates = f.fold(count, zero, |index, queued| {
                    queue.set(queued, index);
                    queued + eligible.get(row * count + index).cast(queued.scalar())
                });
                let better = |i, j| {
                    let (a, b) = (scores.get(i), scores.get(j));
                    exceeds(a, b) | !exceeds(b, a) & Val::lt(i, j)
                };
                let heap = Heap { frame: f, slots: queue, above: &better };
                heap.build(candidates);
                let consider = |step, kept| {
                    let index = heap.pop(candidates - step);
                    let edges = std::array::from_fn(|edge| boxes.get((item * count + index) * 4 + edge));
                    let keep = || {
                        taken.set(kept, edges);
                        for (column, entry) in [item, row % classes, index].into_iter().enumerate() {
                            chosen.set((written + kept) * 3 + column, entry);
                        }
                        kept + 1
                    };
                    f.then_or(!taken.suppress(f, kept, edges, threshold.get(0)), keep, kept)
                };
                let within_limit = |step, kept| f.then_or(taken.capacity.gt(kept), || consider(step, kept), kept);
                written + f.fold(candidates, zero, within_limit)
            });
            total.set(0, written);
        })?;
        let total = b.size(&total.at(&[]))?;
        b.require_at_most(&total, &chosen.shape()[0], "too many boxes were chosen")?;
        Ok(b.narrow(&chosen, 0, 0, total)?.into())
    }
}
