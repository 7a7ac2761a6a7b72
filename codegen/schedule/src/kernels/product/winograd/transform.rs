//! The matrices of Winograd's minimal filtering, by the Cook-Toom construction, and how to apply them.

use itertools::{Itertools, izip};
use kiln_loops::Val;

/// A matrix, by rows.
pub type Matrix = Vec<Vec<f64>>;

/// More outputs would raise the points to powers that spoil their accuracy.
const MOST_OUTPUTS: usize = 7;

/// Computes `outputs` neighbouring results of a filter of `taps` taps with one product for each of its points.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transform {
    pub outputs: usize,
    pub taps: usize,
}

impl Transform {
    /// Those with at most `most_points` points that are no longer than a filter of `taps` taps.
    pub fn candidates(taps: usize, most_points: usize) -> impl Iterator<Item = Transform> {
        let sizes = (4..=most_points).step_by(2);
        sizes
            .flat_map(move |points| {
                (2..points.min(taps + 1)).map(move |taps| Transform { outputs: points + 1 - taps, taps })
            })
            .filter(|transform| transform.outputs <= MOST_OUTPUTS)
    }

    /// The number of inputs, which is that of products.
    pub fn points(self) -> usize {
        self.outputs + self.taps - 1
    }

    /// Takes inputs to points.
    pub fn input(self) -> Matrix {
        let roots = self.finite_points();
        let vanishing_elsewhere = |skipped: usize| {
            let mut coefficients = vec![0.0; self.points()];
            coefficients[0] = 1.0;
            for (_, root) in roots.iter().enumerate().filter(|&(position, _)| position != skipped) {
                let lower = std::iter::once(&0.0).chain(&coefficients);
                coefficients = izip!(lower, &coefficients).map(|(lower, same)| lower - root * same).collect();
            }
            coefficients
        };
        (0..self.points()).map(vanishing_elsewhere).collect()
    }

    /// Takes taps to points.
    pub fn filter(self) -> Matrix {
        let mut matrix = self.powers(self.taps);
        for (row, point) in izip!(&mut matrix, self.finite_points()) {
            let weight: f64 =
                self.finite_points().iter().filter(|&other| other != point).map(|other| point - other).product();
            row.iter_mut().for_each(|coefficient| *coefficient /= weight);
        }
        matrix
    }

    /// Takes points to outputs.
    pub fn output(self) -> Matrix {
        let powers = self.powers(self.outputs);
        (0..self.outputs).map(|output| powers.iter().map(|row| row[output]).collect()).collect()
    }

    /// Inputs of which each output reads at least one.
    pub fn anchors(self) -> Vec<usize> {
        if self.outputs <= self.taps {
            return vec![(self.points() - 1) / 2];
        }
        (1..=self.outputs.div_ceil(self.taps)).map(|count| (count * self.taps).min(self.outputs) - 1).collect()
    }

    /// Opposite pairs halve the work of a transform, and magnitudes near 1 keep its rounding errors small.
    fn finite_points(self) -> &'static [f64] {
        match self.points() {
            4 => &[0.0, 1.0, -1.0],
            6 => &[0.0, 0.625, -0.625, 1.5, -1.5],
            8 => &[0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0],
            _ => &[0.0, 0.4375, -0.4375, 0.8125, -0.8125, 1.25, -1.25, 2.5, -2.5],
        }
    }

    /// The first powers of each point; the last point is infinity.
    fn powers(self, count: usize) -> Matrix {
        let finite =
            self.finite_points().iter().map(|point| (0..count as i32).map(|power| point.powi(power)).collect());
        finite.chain([(0..count).map(|power| f64::from(power == count - 1)).collect()]).collect()
    }
}

/// Applies one function along each axis of a row-major array whose axes have the given lengths.
pub fn along_each_axis<T: Copy>(
    mut values: Vec<T>,
    lengths: &[usize],
    apply: impl Fn(usize, &[T]) -> Vec<T>,
) -> Vec<T> {
    // Each round transforms the last axis and makes it the first.
    for (axis, &length) in lengths.iter().enumerate().rev() {
        let lines = values.chunks(length).map(|line| apply(axis, line)).collect_vec();
        values = (0..lines[0].len()).flat_map(|position| lines.iter().map(move |line| line[position])).collect();
    }
    values
}

/// Multiplies by [`Transform::input`], whose rows for opposite points differ only in the sign of their odd half.
pub fn to_points<'b>(matrix: &Matrix, inputs: &[Val<'b>]) -> Vec<Val<'b>> {
    let half = |row: &[f64], parity: usize| {
        combine(izip!(row.iter().copied(), inputs.iter().copied()).skip(parity).step_by(2))
    };
    let mut points = vec![half(&matrix[0], 0)];
    for pair in matrix[1..].chunks_exact(2) {
        let (even, odd) = (half(&pair[0], 0), half(&pair[0], 1));
        points.extend([even + odd, even - odd]);
    }
    points.push(half(&matrix[matrix.len() - 1], 1));
    points
}

/// Multiplies by [`Transform::output`], whose columns for opposite points differ only in the sign of their odd half.
pub fn from_points<'b>(matrix: &Matrix, points: &[Val<'b>]) -> Vec<Val<'b>> {
    let last = points.len() - 1;
    let output = |(position, row): (usize, &Vec<f64>)| {
        let pair =
            |at: usize| if position % 2 == 0 { points[at] + points[at + 1] } else { points[at] - points[at + 1] };
        let pairs = (1..last).step_by(2).map(|at| (row[at], pair(at)));
        combine([(row[0], points[0]), (row[last], points[last])].into_iter().chain(pairs))
    };
    matrix.iter().enumerate().map(output).collect()
}

/// A linear combination, in as few instructions as it has terms or one fewer.
fn combine<'b>(terms: impl Iterator<Item = (f64, Val<'b>)>) -> Val<'b> {
    let mut terms = terms.filter(|&(weight, _)| weight != 0.0).sorted_by_key(|&(weight, _)| weight != 1.0);
    let (weight, first) = terms.next().expect("no row of a transform is zero");
    terms.fold(if weight == 1.0 { first } else { first * weight }, |sum, (weight, value)| match weight {
        1.0 => sum + value,
        -1.0 => sum - value,
        _ => value.mul_add(weight, sum),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn multiply(matrix: &Matrix, vector: &[f64]) -> Vec<f64> {
        matrix.iter().map(|row| izip!(row, vector).map(|(a, b)| a * b).sum()).collect()
    }

    #[test]
    fn every_transform_filters() {
        for transform in Transform::candidates(7, 10) {
            let data = (0..transform.points()).map(|at| (at as f64).sin()).collect_vec();
            let filter = (0..transform.taps).map(|at| (at as f64).cos()).collect_vec();
            let products = izip!(multiply(&transform.input(), &data), multiply(&transform.filter(), &filter));
            let outputs = multiply(&transform.output(), &products.map(|(a, b)| a * b).collect_vec());
            for (got, window) in izip!(outputs, data.windows(transform.taps)) {
                let want: f64 = izip!(window, &filter).map(|(a, b)| a * b).sum();
                assert!((got - want).abs() < 1e-12, "{transform:?}");
            }
        }
    }

    #[test]
    fn every_output_reads_an_anchor() {
        for transform in Transform::candidates(7, 10) {
            let reads_one =
                |output| transform.anchors().iter().any(|at| (output..output + transform.taps).contains(at));
            assert!((0..transform.outputs).all(reads_one), "{transform:?}");
        }
    }
}
