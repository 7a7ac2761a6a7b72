//! The scales of weights, for paired and rounded products.
//!
//! Pairing adds elements of one factor to elements of the other, so it is accurate only if both are of one magnitude.
//! Exact powers of two bring them there: along the depth and the columns here, and along the rows at run time. Rounding
//! has scales along the depth too, so that a large input with small weights does not take the bits of the others.

use std::ops::Range;

use itertools::izip;
use rayon::prelude::*;

use super::method::{Method, Tile};
use super::rounding::{FINEST, LONGEST, ROUNDER};
use super::thirds::pairs;

/// A balanced weight below this counts as absent: a large input there must not reach the output.
pub const NEGLIGIBLE: f32 = 1.0 / 65536.0;
/// At most one weight in this many may be absent, so that a column is unlikely to lack several large inputs at once.
pub const RARELY: usize = 512;
/// The columns that are read at a time.
pub const STRIPE: usize = 64;

/// The scales of a weight matrix, which is `depth[k] * columns[n]` times its balanced form.
pub struct Balance {
    /// For pairs of floats, also of varying sign, so that the sum over a row's pairs stays small even if the data is all
    /// positive.
    pub depth: Vec<f32>,
    pub columns: Vec<f32>,
    /// The bits of each column's part in what the sums start from.
    pub terms: Vec<u32>,
    /// Whether more than a few weights are absent, so that pairing them needs even rows. Then a column has at most half absent.
    pub has_zeros: bool,
    is_rounded: bool,
}

impl Balance {
    /// The scales of each of several matrices, unless the structure of one rules the method out. `read` gives some columns
    /// of each, row-major. Zeros are expected of a matrix that `is_coded`.
    pub fn of(
        columns: usize,
        tile: Tile,
        is_coded: bool,
        read: impl Fn(Range<usize>) -> Vec<Vec<f32>> + Sync,
    ) -> Option<Vec<Balance>> {
        let is_rounded = tile.method.is_rounded();
        let stripes = || (0..columns).into_par_iter().step_by(STRIPE).map(|first| first..columns.min(first + STRIPE));
        let vote = |stripe: Range<usize>| {
            read(stripe.clone()).iter().map(|floats| row_energies(floats, stripe.len())).collect()
        };
        let votes: Vec<Vec<Vec<f32>>> = stripes().map(vote).collect();
        let depth_scale = |matrix: usize, k: usize| {
            let energy = votes.iter().map(|votes| f64::from(votes[matrix][k])).sum::<f64>() / columns as f64;
            if is_rounded { rounding_scale(energy) } else { scale(energy) * sign(k) }
        };
        let (matrices, depth) = (votes[0].len(), votes[0][0].len());
        let scales: Vec<Vec<f32>> =
            (0..matrices).map(|matrix| (0..depth).map(|k| depth_scale(matrix, k)).collect()).collect();

        let balance = |stripe| {
            izip!(read(stripe), &scales).map(|(floats, scales)| balance_stripe(floats, scales, tile)).collect()
        };
        let stripes: Vec<Vec<Vec<Column>>> = stripes().map(balance).collect::<Option<_>>()?;
        let join = |(matrix, depth): (usize, Vec<f32>)| {
            let all = stripes.iter().flat_map(|stripe| &stripe[matrix]);
            let absent: usize = all.clone().map(|column| column.absent).sum();
            let sparse = all.clone().filter(|column| 2 * column.absent > depth.len()).count();
            let has_zeros = absent * RARELY > depth.len() * columns;
            let is_usable = !has_zeros || is_coded && sparse * RARELY <= columns;
            let (columns, terms) = all.map(|column| (column.scale, column.term)).unzip();
            is_usable.then_some(Balance { depth, columns, terms, has_zeros, is_rounded })
        };
        scales.into_iter().enumerate().map(join).collect()
    }

    /// Balances a row-major panel that begins at column `first`.
    pub fn apply(&self, panel: &mut [f32], first: usize) {
        let width = panel.len() / self.depth.len();
        divide(panel, &self.depth, &self.columns[first..first + width]);
        if self.is_rounded {
            panel.iter_mut().for_each(|w| *w = round(*w));
        }
    }
}

struct Column {
    scale: f32,
    term: u32,
    absent: usize,
}

fn balance_stripe(mut floats: Vec<f32>, depth_scales: &[f32], tile: Tile) -> Option<Vec<Column>> {
    let width = floats.len() / depth_scales.len();
    let nonzero = |floats: &[f32]| floats.iter().filter(|&&w| w != 0.0).count();
    let before = nonzero(&floats);
    divide(&mut floats, depth_scales, &vec![1.0; width]);
    let is_rounded = tile.method.is_rounded();
    let scales = if is_rounded { code_scales(&floats, width, tile.method) } else { column_scales(&floats, width) };
    divide(&mut floats, &vec![1.0; depth_scales.len()], &scales);
    // Balancing is exact only if nothing has left the range of normal numbers.
    let is_exact = || nonzero(&floats) == before && floats.iter().all(|w| w.is_normal() || *w == 0.0);
    if !if is_rounded { floats.iter().all(|w| w.is_finite()) } else { is_exact() } {
        return None;
    }
    if is_rounded {
        floats.iter_mut().for_each(|w| *w = round(*w));
    }

    let mut absent = vec![0; width];
    for (row, _) in izip!(floats.chunks(width), depth_scales).filter(|&(_, &scale)| scale != 0.0 && !is_rounded) {
        izip!(&mut absent, row, &scales)
            .for_each(|(sum, w, &by)| *sum += usize::from(w.abs() < NEGLIGIBLE && by != 0.0));
    }
    let bits = |term: f64| if is_rounded { term as i64 as u32 } else { (term as f32).to_bits() };
    let columns = izip!(scales, terms(&floats, width, tile), absent);
    Some(columns.map(|(scale, term, absent)| Column { scale, term: bits(term), absent }).collect())
}

/// For bytes the sum of each column, which a row's zero point multiplies. Otherwise minus the sum over its pairs.
fn terms(floats: &[f32], width: usize, tile: Tile) -> Vec<f64> {
    let mut terms = vec![0.0; width];
    let steps: Vec<&[f32]> = floats.chunks(width * tile.method.group()).collect();
    if let Method::Bytes { .. } = tile.method {
        floats.chunks(width).for_each(|row| izip!(&mut terms, row).for_each(|(sum, &w)| *sum += f64::from(w)));
    } else if tile.method.is_paired() {
        let rows = |[first, second]: [usize; 2]| izip!(steps[first].chunks(width), steps[second].chunks(width));
        for (b0, b1) in pairs(steps.len(), tile.lanes).flat_map(rows) {
            izip!(&mut terms, b0, b1).for_each(|(sum, &b0, &b1)| *sum -= f64::from(b0) * f64::from(b1));
        }
    }
    terms
}

/// The least scales that keep each column's codes in the method's range, and the norm of words within [`LONGEST`].
fn code_scales(floats: &[f32], width: usize, method: Method) -> Vec<f32> {
    let mut peaks = vec![0.0; width];
    floats.chunks(width).for_each(|row| izip!(&mut peaks, row).for_each(|(peak, w)| *peak = w.abs().max(*peak)));
    let room = LONGEST - ((floats.len() / width) as f64).sqrt() / 2.0;
    let scale = |(peak, energy): (f32, f64)| (f64::from(peak) / method.largest_code()).max(energy.sqrt() / room);
    izip!(peaks, column_energies(floats, width)).map(|size| scale(size).max(FINEST) as f32).collect()
}

/// The nearest integer to a small number, without a call of the C library.
pub fn round(x: f32) -> f32 {
    x + ROUNDER as f32 - ROUNDER as f32
}

/// The energy of each row, to which every column contributes alike, however large it is.
fn row_energies(floats: &[f32], width: usize) -> Vec<f32> {
    let inverse: Vec<f32> = column_scales(floats, width).into_iter().map(reciprocal).collect();
    floats.chunks(width).map(|row| izip!(row, &inverse).map(|(w, by)| (w * by).powi(2)).sum()).collect()
}

fn column_scales(floats: &[f32], width: usize) -> Vec<f32> {
    column_energies(floats, width).into_iter().map(|sum| scale(sum * width as f64 / floats.len() as f64)).collect()
}

fn column_energies(floats: &[f32], width: usize) -> Vec<f64> {
    let mut energies = vec![0.0; width];
    for row in floats.chunks(width) {
        izip!(&mut energies, row).for_each(|(sum, &w)| *sum += f64::from(w).powi(2));
    }
    energies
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

/// A scale along the depth. Its root would suit inputs that are all alike, and the whole of it inputs that make up for
/// their weights: so the weights keep the root, but only up to a point.
fn rounding_scale(mean_square: f64) -> f32 {
    const MOST_KEPT: f64 = 4.0;
    let magnitude = mean_square.sqrt();
    (magnitude / magnitude.sqrt().clamp(MOST_KEPT.recip(), MOST_KEPT)) as f32
}

/// The power of two nearest the root of a mean square; 0 for 0.
fn scale(mean_square: f64) -> f32 {
    (mean_square.log2() / 2.0).round().exp2() as f32
}

pub fn reciprocal(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { scale.recip() }
}
