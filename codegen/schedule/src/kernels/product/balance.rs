//! The scales of weights, for paired and rounded products.
//!
//! Pairing adds elements of one factor to elements of the other, so it is accurate only if both are of one magnitude.
//! Exact powers of two bring them there: along the depth and the columns here, and along the rows at run time. Rounding
//! has scales along the depth too, so that a large input with small weights does not take the bits of the others.

use std::ops::Range;

use itertools::izip;
use rayon::prelude::*;

use super::method::Tile;
use super::stripe::{Column, STRIPE, Stripe, power_near_root};

/// At most one weight in this many may be absent, so that a column is unlikely to lack several large inputs at once.
pub const RARELY: usize = 512;

/// The scales of a weight matrix, which is `depth[k] * columns[n]` times its balanced form.
pub struct Balance {
    /// For pairs of floats, also of varying sign, so that the sum over a row's pairs stays small even if the data is all
    /// positive.
    pub depth: Vec<f32>,
    pub columns: Vec<f32>,
    /// The bits of each column's part in what the sums start from.
    pub terms: Vec<u32>,
    /// Whether more than a few weights are absent, so that pairing needs even rows of data. Nearly every column then has
    /// at least half of its weights.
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
            read(stripe.clone())
                .iter_mut()
                .map(|floats| Stripe { floats, width: stripe.len() }.row_energies())
                .collect()
        };
        let votes: Vec<Vec<Vec<f32>>> = stripes().map(vote).collect();
        let depth_scale = |matrix: usize, k: usize| {
            let energy = votes.iter().map(|votes| f64::from(votes[matrix][k])).sum::<f64>() / columns as f64;
            if is_rounded { rounding_scale(energy) } else { power_near_root(energy) * sign(k) }
        };
        let (matrices, depth) = (votes[0].len(), votes[0][0].len());
        let scales: Vec<Vec<f32>> =
            (0..matrices).map(|matrix| (0..depth).map(|k| depth_scale(matrix, k)).collect()).collect();

        let balance = |stripe: Range<usize>| {
            let scale = |(floats, scales): (&mut Vec<f32>, &Vec<f32>)| {
                let stripe = Stripe { floats, width: stripe.len() };
                if is_rounded { stripe.quantise(scales, tile) } else { stripe.balance(scales, tile) }
            };
            izip!(&mut read(stripe.clone()), &scales).map(scale).collect()
        };
        let stripes: Vec<Vec<Vec<Column>>> = stripes().map(balance).collect::<Option<_>>()?;
        let join = |(matrix, depth): (usize, Vec<f32>)| {
            let all = stripes.iter().flat_map(|stripe| &stripe[matrix]);
            let absent: usize = all.clone().map(|column| column.absent).sum();
            let sparse = all.clone().filter(|column| 2 * column.absent > depth.len()).count();
            let has_zeros = absent * RARELY > depth.len() * columns;
            let is_usable = if has_zeros { is_coded && sparse * RARELY <= columns } else { sparse == 0 };
            let (columns, terms) = all.map(|column| (column.scale, column.term)).unzip();
            is_usable.then_some(Balance { depth, columns, terms, has_zeros, is_rounded })
        };
        scales.into_iter().enumerate().map(join).collect()
    }

    /// Scales a row-major panel that begins at column `first`.
    pub fn apply(&self, floats: &mut [f32], first: usize) {
        let mut stripe = Stripe { width: floats.len() / self.depth.len(), floats };
        stripe.divide_rows(&self.depth);
        stripe.divide_columns(&self.columns[first..first + stripe.width]);
        if self.is_rounded {
            stripe.round();
        }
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
