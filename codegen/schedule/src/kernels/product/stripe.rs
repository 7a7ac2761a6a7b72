//! A few columns of a weight matrix, and the scale and term of each.

use itertools::{Itertools, izip};
use kiln_tensor::DType;

use super::method::{Method, Tile};
use super::rounding::{FINEST, LONGEST, ROUNDER};
use super::thirds::pairs;

/// The columns that are read at a time.
pub const STRIPE: usize = 64;
/// A balanced weight below this counts as absent: a large input there must not reach the output.
pub const NEGLIGIBLE: f32 = 1.0 / 65536.0;

pub struct Stripe<'a> {
    /// Row-major.
    pub floats: &'a mut [f32],
    pub width: usize,
}

pub struct Column {
    pub scale: f32,
    /// The bits of its part in what the sums start from.
    pub term: u32,
    /// How many of its weights are absent, if that matters.
    pub absent: usize,
}

impl Stripe<'_> {
    /// The energy of each row, to which every column contributes alike, however large it is.
    pub fn row_energies(&self) -> Vec<f32> {
        let inverse = self.magnitudes().into_iter().map(reciprocal).collect_vec();
        self.rows().map(|row| izip!(row, &inverse).map(|(w, by)| (w * by).powi(2)).sum()).collect()
    }

    /// Balances it for pairs of floats, unless that is not exact.
    pub fn balance(mut self, depth_scales: &[f32], tile: Tile) -> Option<Vec<Column>> {
        let nonzero = |floats: &[f32]| floats.iter().filter(|&&w| w != 0.0).count();
        let before = nonzero(self.floats);
        self.divide_rows(depth_scales);
        let scales = self.magnitudes();
        self.divide_columns(&scales);
        if nonzero(self.floats) != before || !self.floats.iter().all(|w| w.is_normal() || *w == 0.0) {
            return None;
        }
        let mut absent = vec![0; self.width];
        for (row, _) in izip!(self.rows(), depth_scales).filter(|&(_, &scale)| scale != 0.0) {
            for (count, w, &scale) in izip!(&mut absent, row, &scales) {
                *count += usize::from(w.abs() < NEGLIGIBLE && scale != 0.0);
            }
        }
        let column = |(scale, term, absent)| Column { scale, term: f32::to_bits(term as f32), absent };
        Some(izip!(scales, self.terms(tile), absent).map(column).collect())
    }

    /// Scales and rounds it, unless it is not finite.
    pub fn quantise(mut self, depth_scales: &[f32], tile: Tile) -> Option<Vec<Column>> {
        self.divide_rows(depth_scales);
        let scales = self.code_scales(tile.method);
        self.divide_columns(&scales);
        self.round();
        let column = |(scale, term)| Column { scale, term: term as i64 as u32, absent: 0 };
        self.floats.iter().all(|w| w.is_finite()).then(|| izip!(scales, self.terms(tile)).map(column).collect())
    }

    /// Moves each weight to the nearest of 255 levels that cover its column.
    pub fn snap_to_bytes(mut self) {
        let scales = self.code_scales(Method::Bytes { left: DType::U8 });
        self.divide_columns(&scales);
        self.floats
            .chunks_mut(self.width)
            .for_each(|row| izip!(row, &scales).for_each(|(w, by)| *w = nearest(*w) * by));
    }

    pub fn divide_rows(&mut self, scales: &[f32]) {
        for (row, inverse) in izip!(self.floats.chunks_mut(self.width), scales.iter().copied().map(reciprocal)) {
            row.iter_mut().for_each(|w| *w *= inverse);
        }
    }

    pub fn divide_columns(&mut self, scales: &[f32]) {
        let inverses = scales.iter().copied().map(reciprocal).collect_vec();
        self.floats.chunks_mut(self.width).for_each(|row| izip!(row, &inverses).for_each(|(w, by)| *w *= by));
    }

    pub fn round(&mut self) {
        self.floats.iter_mut().for_each(|w| *w = nearest(*w));
    }

    /// For bytes the sum of each column, which a row's zero point multiplies. Otherwise minus the sum over its pairs.
    fn terms(&self, tile: Tile) -> Vec<f64> {
        if let Method::Bytes { .. } = tile.method {
            return self.fold_columns(|sum, w| sum + w);
        }
        let steps = self.floats.chunks(self.width * tile.method.group()).collect_vec();
        let rows = |[a, b]: [usize; 2]| izip!(steps[a].chunks(self.width), steps[b].chunks(self.width));
        let mut terms = vec![0.0; self.width];
        for (b0, b1) in pairs(steps.len(), tile.lanes).filter(|_| tile.method.is_paired()).flat_map(rows) {
            izip!(&mut terms, b0, b1).for_each(|(sum, &b0, &b1)| *sum -= f64::from(b0) * f64::from(b1));
        }
        terms
    }

    /// The least scales that keep each column's codes in the method's range, and the norm of words within [`LONGEST`].
    fn code_scales(&self, method: Method) -> Vec<f32> {
        let room = LONGEST - (self.rows().len() as f64).sqrt() / 2.0;
        let scale = |(peak, energy): (f64, f64)| (peak / method.largest_code()).max(energy.sqrt() / room).max(FINEST);
        izip!(self.fold_columns(|peak, w| w.abs().max(peak)), self.energies()).map(|size| scale(size) as f32).collect()
    }

    /// A power of two near the magnitude of each column.
    fn magnitudes(&self) -> Vec<f32> {
        self.energies().into_iter().map(|energy| power_near_root(energy / self.rows().len() as f64)).collect()
    }

    fn energies(&self) -> Vec<f64> {
        self.fold_columns(|sum, w| sum + w * w)
    }

    fn fold_columns(&self, add: impl Fn(f64, f64) -> f64) -> Vec<f64> {
        let mut totals = vec![0.0; self.width];
        self.rows().for_each(|row| izip!(&mut totals, row).for_each(|(total, &w)| *total = add(*total, w.into())));
        totals
    }

    fn rows(&self) -> impl ExactSizeIterator<Item = &[f32]> {
        self.floats.chunks(self.width)
    }
}

/// The nearest integer to a small number, without a call of the C library.
pub fn nearest(x: f32) -> f32 {
    x + ROUNDER as f32 - ROUNDER as f32
}

/// The power of two nearest the root of a mean square; 0 for 0.
pub fn power_near_root(mean_square: f64) -> f32 {
    (mean_square.log2() / 2.0).round().exp2() as f32
}

/// What a weight is multiplied by, to divide it by a scale that may be 0.
pub fn reciprocal(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { scale.recip() }
}
