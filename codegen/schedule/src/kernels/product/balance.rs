//! Makes paired products as accurate as ordinary ones.
//!
//! Pairing adds elements of one factor to elements of the other, so both must be of one magnitude. Exact powers of two
//! bring them there: along the depth and the columns from the weights, and along the rows from the data. A row that
//! cannot be balanced is left to ordinary products.

use itertools::izip;
use kiln_graph::Expr;
use kiln_graph::lower::Span;
use kiln_loops::{BinaryOp, Scalar, Val};
use kiln_tensor::{DType, Dim, Tensor};
use rayon::prelude::*;

use super::micro::Strip;
use super::panels::Matrices;
use crate::kernels::frame::{Buffer, Frame};

/// A balanced weight below this counts as absent: a large input there must not reach the output.
const NEGLIGIBLE: f32 = 1.0 / 65536.0;
/// At most one weight in this many may be absent, so that a column is unlikely to lack several large inputs at once.
pub const RARELY: usize = 512;
/// A row in which one element has more than this share of the energy would drown the others.
const DOMINANT: f64 = 63.0 / 64.0;
/// Magnitudes beyond this, or below its reciprocal, come too near the ends of `float` when squared.
const EXTREME: f32 = (1u64 << 50) as f32;
/// The columns that are read at a time.
const STRIPE: usize = 64;

/// The scales of a weight matrix, which is `depth[k] * columns[n]` times its balanced form.
pub struct Balance {
    /// Also of varying sign, so that the sum over a row's pairs stays small even if the data is all positive.
    depth: Vec<f32>,
    columns: Vec<f32>,
    /// The sum of `b0 * b1` over the pairs of each balanced column.
    pairs: Vec<f32>,
}

impl Balance {
    /// The scales of the one matrix in `weights`, unless its structure rules pairing out.
    pub fn of(weights: &Matrices, lanes: usize) -> Option<Balance> {
        let depth = weights.depth.len();
        let read = |columns: &[i64]| {
            let mut floats = Vec::new();
            weights.floats(weights.batch[0], columns, &mut floats);
            floats
        };
        // Each column has one vote on the depth's scales, however large it is.
        let votes = weights.columns.par_chunks(STRIPE).map(|columns| {
            let floats = read(columns);
            let inverse: Vec<f32> = column_scales(&floats, columns.len()).into_iter().map(reciprocal).collect();
            floats.chunks(columns.len()).map(|row| izip!(row, &inverse).map(|(w, by)| (w * by).powi(2)).sum()).collect()
        });
        let votes: Vec<Vec<f32>> = votes.collect();
        let energy =
            |k: usize| votes.iter().map(|votes| f64::from(votes[k])).sum::<f64>() / weights.columns.len() as f64;
        let sign = |k: usize| if (k as u32).wrapping_mul(0x9e37_79b9).count_ones() % 2 == 0 { 1.0 } else { -1.0 };
        let depth_scales: Vec<f32> = (0..depth).map(|k| scale(energy(k)) * sign(k)).collect();

        let stripes =
            weights.columns.par_chunks(STRIPE).map(|columns| balance_stripe(read(columns), &depth_scales, lanes));
        let stripes: Vec<Stripe> = stripes.collect::<Option<_>>()?;
        let absent: usize = stripes.iter().map(|stripe| stripe.absent).sum();
        let (columns, pairs) = stripes.into_iter().flat_map(|stripe| stripe.columns).unzip();
        (absent * RARELY <= depth * weights.columns.len()).then_some(Balance { depth: depth_scales, columns, pairs })
    }

    /// Balances a row-major panel that begins at column `first`.
    pub fn apply(&self, panel: &mut [f32], first: usize) {
        let width = panel.len() / self.depth.len();
        divide(panel, &self.depth, &self.columns[first..first + width]);
    }

    /// Passes the scales to the function, and reserves what `height` rows need.
    pub fn bind<'b>(&self, frame: &mut Frame<'_, 'b>, height: usize) -> Balancer<'b> {
        let pairs = [&self.pairs[..], &vec![0.0; self.pairs.len()]].concat();
        let [depth_scales, column_scales, column_pairs] = [&self.depth, &self.columns, &pairs].map(|values| {
            let name = frame.kernels.constant(&Tensor::vector(values));
            frame.data(DType::F32, name)
        });
        let [row_scales, row_pairs] = [(); 2].map(|()| frame.scratch(DType::F32, height));
        let declined = frame.scratch(DType::Bool, height);
        let (depth, columns) = (self.depth.len(), self.columns.len());
        Balancer { depth, columns, depth_scales, column_scales, column_pairs, row_scales, row_pairs, declined }
    }
}

struct Stripe {
    /// The scale and the sum over pairs of each column.
    columns: Vec<(f32, f32)>,
    absent: usize,
}

fn balance_stripe(mut floats: Vec<f32>, depth_scales: &[f32], lanes: usize) -> Option<Stripe> {
    let width = floats.len() / depth_scales.len();
    let nonzero = |floats: &[f32]| floats.iter().filter(|&&w| w != 0.0).count();
    let before = nonzero(&floats);
    divide(&mut floats, depth_scales, &vec![1.0; width]);
    let scales = column_scales(&floats, width);
    divide(&mut floats, &vec![1.0; depth_scales.len()], &scales);
    // Scaling is exact only if nothing has left the range of normal numbers.
    if nonzero(&floats) != before || !floats.iter().all(|w| w.is_normal() || *w == 0.0) {
        return None;
    }

    let live_rows = izip!(floats.chunks(width), depth_scales).filter(|&(_, &scale)| scale != 0.0);
    let absent =
        live_rows.map(|(row, _)| izip!(row, &scales).filter(|&(w, &by)| w.abs() < NEGLIGIBLE && by != 0.0).count());
    let mut pairs = vec![0.0; width];
    for run in floats.chunks_exact(3 * lanes * width) {
        for (b0, b1) in izip!(run[..lanes * width].chunks(width), run[lanes * width..].chunks(width)) {
            izip!(&mut pairs, b0, b1).for_each(|(sum, &b0, &b1)| *sum += f64::from(b0) * f64::from(b1));
        }
    }
    Some(Stripe {
        absent: absent.sum(),
        columns: izip!(scales, pairs).map(|(scale, sum)| (scale, sum as f32)).collect(),
    })
}

fn column_scales(floats: &[f32], width: usize) -> Vec<f32> {
    let mut energy = vec![0.0; width];
    for row in floats.chunks(width) {
        izip!(&mut energy, row).for_each(|(sum, &w)| *sum += f64::from(w).powi(2));
    }
    energy.into_iter().map(|sum| scale(sum * width as f64 / floats.len() as f64)).collect()
}

fn divide(floats: &mut [f32], rows: &[f32], columns: &[f32]) {
    let columns: Vec<f32> = columns.iter().copied().map(reciprocal).collect();
    for (row, &scale) in izip!(floats.chunks_mut(columns.len()), rows) {
        let inverse = reciprocal(scale);
        izip!(row, &columns).for_each(|(w, by)| *w = *w * inverse * by);
    }
}

/// The power of two nearest the root of a mean square; 0 for 0.
fn scale(mean_square: f64) -> f32 {
    (mean_square.log2() / 2.0).round().exp2() as f32
}

fn reciprocal(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { scale.recip() }
}

/// What a kernel needs to balance its rows and to undo the balancing.
#[derive(Clone, Copy)]
pub struct Balancer<'b> {
    depth: usize,
    columns: usize,
    depth_scales: Buffer<'b>,
    column_scales: Buffer<'b>,
    /// Followed by as many zeros, for tiles that were not paired.
    column_pairs: Buffer<'b>,
    row_scales: Buffer<'b>,
    row_pairs: Buffer<'b>,
    /// For each tile of the block, whether it needs ordinary products.
    declined: Buffer<'b>,
}

impl<'b> Balancer<'b> {
    /// Balances the rows of a block from `source` into `packed`; the two may be the same.
    pub fn balance(&self, frame: &Frame<'_, 'b>, block: &Span<'b>, tile_rows: usize, [source, packed]: [Strip<'b>; 2]) {
        let (b, rows) = (frame.b, block.end - block.start);
        b.for_range(0, rows, tile_rows, |first| {
            let declined =
                b.fold(first, (first + tile_rows).min(rows), 1, &[b.int(Scalar::Bool, 0)], |row, declined| {
                    let [source, packed] = [source, packed].map(|strip| strip.row(row));
                    vec![declined[0] | self.balance_row(frame.target().lanes(), row, source, packed)]
                });
            self.declined.element(first).store(declined[0]);
            b.when(declined[0], || {
                b.for_range(first, first + tile_rows, 1, |row| {
                    self.row_pairs.element(row).store(b.int(Scalar::F32, 0))
                });
            });
        });
    }

    /// Whether the tile that begins at this row of the block needs ordinary products.
    pub fn declined(&self, first_row: Val<'b>) -> Val<'b> {
        self.declined.element(first_row).load(Scalar::Bool)
    }

    /// The true sum, from the one that a micro-kernel left.
    pub fn unbalance(&self, sum: Expr, row: Dim, column: Dim) -> Expr {
        let pairs = self.row_pairs.at(row.clone()) + self.column_pairs.at(column.clone());
        (sum - pairs) * self.column_scales.at(column) * self.row_scales.at(row)
    }

    /// Points [`Balancer::unbalance`] at a tile of the block that begins at row `block`.
    pub fn select_tile(&self, frame: &mut Frame<'_, 'b>, block: Val<'b>, first_row: Val<'b>) {
        frame.slide(self.column_pairs, self.declined(first_row).cast(Scalar::I64) * -(self.columns as i64));
        frame.slide(self.row_pairs, block);
        frame.slide(self.row_scales, block);
    }

    /// Gives whether the row cannot be paired.
    fn balance_row(&self, lanes: usize, row: Val<'b>, source: Val<'b>, packed: Val<'b>) -> Val<'b> {
        let (b, ty, run) = (row.builder(), Scalar::F32.x(lanes), 3 * lanes);
        // Visits each run of three vectors, and then the vectors that remain.
        let sweep = |initial: &[Val<'b>], visit: &dyn Fn(&[(Val<'b>, Option<Val<'b>>)], &[Val<'b>]) -> Vec<Val<'b>>| {
            let paired = self.depth / run * run;
            let totals =
                b.fold(0, paired, run, initial, |at, totals| visit(&[0, 1, 2].map(|v| (at + v * lanes, None)), totals));
            (paired..self.depth).step_by(lanes).fold(totals, |totals, at| {
                let mask = (at + lanes > self.depth).then(|| b.lanes_below(lanes, self.depth - at));
                visit(&[(b.index(at), mask)], &totals)
            })
        };
        let read = |&(at, mask): &(Val<'b>, Option<Val<'b>>)| {
            source.element(Scalar::F32, at).load_masked(ty, mask) * self.depth_scales.element(at).load_masked(ty, mask)
        };
        let totals = sweep(&[b.int(ty, 0); 3], &|places, totals| {
            let values: Vec<Val> = places.iter().map(read).collect();
            let energy = values[1..].iter().fold(values[0] * values[0], |sum, &x| x.mul_add(x, sum));
            let peak = values[1..].iter().fold(values[0].abs(), |peak, x| peak.max(x.abs()));
            let pairs = if let [a0, a1, _] = values[..] { a0.mul_add(a1, totals[2]) } else { totals[2] };
            vec![totals[0] + energy, totals[1].max(peak), pairs]
        });
        let [energy, peak, pairs] =
            [(0, BinaryOp::Add), (1, BinaryOp::Max), (2, BinaryOp::Add)].map(|(at, op)| totals[at].reduce(op));

        let usable =
            peak.gt(f64::from(EXTREME.recip())) & peak.lt(f64::from(EXTREME)) & (peak * peak).lt(energy * DOMINANT);
        let is_zero = peak.eq(0) & energy.eq(0);
        // Halving the exponent field of the mean square gives a power of two near its root.
        let exponent = (((energy * (1.0 / self.depth as f64)).bitcast(Scalar::I32) + (128 << 23)) >> 1) & (0xff << 23);
        let scale = usable.select(exponent.bitcast(Scalar::F32), 1);
        let inverse = (exponent.like(254 << 23) - scale.bitcast(Scalar::I32)).bitcast(Scalar::F32);
        self.row_scales.element(row).store(is_zero.select(scale.like(0), scale));
        self.row_pairs.element(row).store(pairs * inverse * inverse);
        sweep(&[], &|places, _| {
            places
                .iter()
                .for_each(|place| packed.element(Scalar::F32, place.0).store_masked(read(place) * inverse, place.1));
            Vec::new()
        });
        !(usable | is_zero)
    }
}
