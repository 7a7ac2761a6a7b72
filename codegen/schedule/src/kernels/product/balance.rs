//! The compile-time half of paired products: balancing the weights.
//!
//! Pairing adds elements of one factor to elements of the other, so it is accurate only if both are of one magnitude.
//! Exact powers of two bring them there: along the depth and the columns here, and along the rows at run time.

use std::ops::Range;

use itertools::izip;
use rayon::prelude::*;

/// A balanced weight below this counts as absent: a large input there must not reach the output.
pub const NEGLIGIBLE: f32 = 1.0 / 65536.0;
/// At most one weight in this many may be absent, so that a column is unlikely to lack several large inputs at once.
pub const RARELY: usize = 512;
/// The columns that are read at a time.
pub const STRIPE: usize = 64;

/// The scales of a weight matrix, which is `depth[k] * columns[n]` times its balanced form.
pub struct Balance {
    /// Also of varying sign, so that the sum over a row's pairs stays small even if the data is all positive.
    pub depth: Vec<f32>,
    pub columns: Vec<f32>,
    /// The sum of `b0 * b1` over the pairs of each balanced column.
    pub pairs: Vec<f32>,
}

impl Balance {
    /// The scales of each of several matrices, unless the structure of one rules pairing out. `read` gives some columns of
    /// each, row-major.
    pub fn of(
        columns: usize,
        lanes: usize,
        read: impl Fn(Range<usize>) -> Vec<Vec<f32>> + Sync,
    ) -> Option<Vec<Balance>> {
        let stripes = || (0..columns).into_par_iter().step_by(STRIPE).map(|first| first..columns.min(first + STRIPE));
        let vote = |stripe: Range<usize>| {
            read(stripe.clone()).iter().map(|floats| row_energies(floats, stripe.len())).collect()
        };
        let votes: Vec<Vec<Vec<f32>>> = stripes().map(vote).collect();
        let depth_scale = |matrix: usize, k: usize| {
            sign(k) * scale(votes.iter().map(|votes| f64::from(votes[matrix][k])).sum::<f64>() / columns as f64)
        };
        let (matrices, depth) = (votes[0].len(), votes[0][0].len());
        let scales: Vec<Vec<f32>> =
            (0..matrices).map(|matrix| (0..depth).map(|k| depth_scale(matrix, k)).collect()).collect();

        let balance = |stripe| {
            izip!(read(stripe), &scales).map(|(floats, scales)| balance_stripe(floats, scales, lanes)).collect()
        };
        let stripes: Vec<Vec<Stripe>> = stripes().map(balance).collect::<Option<_>>()?;
        let join = |(matrix, depth): (usize, Vec<f32>)| {
            let absent: usize = stripes.iter().map(|stripe| stripe[matrix].absent).sum();
            let (columns, pairs): (Vec<f32>, _) =
                stripes.iter().flat_map(|stripe| stripe[matrix].columns.iter().copied()).unzip();
            (absent * RARELY <= depth.len() * columns.len()).then_some(Balance { depth, columns, pairs })
        };
        scales.into_iter().enumerate().map(join).collect()
    }

    /// Balances a row-major panel that begins at column `first`.
    pub fn apply(&self, panel: &mut [f32], first: usize) {
        let width = panel.len() / self.depth.len();
        divide(panel, &self.depth, &self.columns[first..first + width]);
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
    for run in floats.chunks(3 * lanes * width) {
        let third = run.len() / width / 3 * width;
        for (b0, b1) in izip!(run[..third].chunks(width), run[third..].chunks(width)) {
            izip!(&mut pairs, b0, b1).for_each(|(sum, &b0, &b1)| *sum += f64::from(b0) * f64::from(b1));
        }
    }
    Some(Stripe {
        absent: absent.sum(),
        columns: izip!(scales, pairs).map(|(scale, sum)| (scale, sum as f32)).collect(),
    })
}

/// The energy of each row, to which every column contributes alike, however large it is.
fn row_energies(floats: &[f32], width: usize) -> Vec<f32> {
    let inverse: Vec<f32> = column_scales(floats, width).into_iter().map(reciprocal).collect();
    floats.chunks(width).map(|row| izip!(row, &inverse).map(|(w, by)| (w * by).powi(2)).sum()).collect()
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

/// A sign for each position along the depth, with no pattern that data is likely to follow.
pub fn sign(position: usize) -> f32 {
    if (position as u32).wrapping_mul(0x9e37_79b9).count_ones().is_multiple_of(2) { 1.0 } else { -1.0 }
}

/// The power of two nearest the root of a mean square; 0 for 0.
fn scale(mean_square: f64) -> f32 {
    (mean_square.log2() / 2.0).round().exp2() as f32
}

fn reciprocal(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { scale.recip() }
}
