//! Transforms and packs the filters, at compile time.

use std::sync::Arc;

use itertools::{Itertools, izip};
use kiln_loops::Data;
use kiln_tensor::Var;

use super::inputs::DYNAMIC_RANGE;
use super::transform::{Matrix, along_each_axis};
use super::window::Window;
use crate::kernels::Kernels;
use crate::kernels::product::balance::{Balance, RARELY};
use crate::kernels::product::method::Tile;
use crate::kernels::product::micro::Micro;
use crate::kernels::product::panels::{Matrices, pack_floats};
use crate::kernels::product::stripe::STRIPE;

/// Where the taps of each transformed filter are.
pub struct Filters {
    weights: Matrices,
    /// For each step of the remaining sum, the position in the original sum of each of its taps; none for padding.
    taps: Vec<Vec<Option<usize>>>,
    transforms: Vec<Matrix>,
}

impl Filters {
    /// `depth` are the variables of the original sum; in the remaining one, each window's counts through its pieces.
    pub fn new(weights: Matrices, depth: &[Var], windows: &[Window]) -> Filters {
        let window_of = |var: &Var| windows.iter().position(|window| window.tap == *var);
        let extent = |var: &Var| var.extent.estimate() as usize;
        let steps = depth.iter().map(|var| 0..window_of(var).map_or(extent(var), |at| windows[at].pieces()));
        let within = windows.iter().map(|window| 0..window.transform.taps).multi_cartesian_product().collect_vec();
        let position = |step: &[usize], within: &[usize]| {
            izip!(depth, step).try_fold(0, |position, (var, &index)| {
                let index = window_of(var).map_or(index, |at| index * windows[at].transform.taps + within[at]);
                (index < extent(var)).then_some(position * extent(var) + index)
            })
        };
        let taps = steps.multi_cartesian_product().map(|step| within.iter().map(|tap| position(&step, tap)).collect());
        Filters {
            weights,
            taps: taps.collect(),
            transforms: windows.iter().map(|window| window.transform.filter()).collect(),
        }
    }

    /// The mean square of the weights of each step, relative to the largest.
    ///
    /// None if a weight is not finite, if a filter is lopsided, or if many are zero: a large input there must not reach the
    /// output.
    pub fn energies(&self) -> Option<Vec<f32>> {
        let (mut energies, mut zeros) = (vec![0.0; self.taps.len()], vec![0; self.taps.len()]);
        for columns in self.weights.columns.chunks(STRIPE) {
            let floats = self.weights.floats(0, columns);
            if self.has_lopsided(&floats, columns.len()) {
                return None;
            }
            let live = (0..columns.len())
                .map(|at| floats[at..].iter().step_by(columns.len()).any(|&w| w != 0.0))
                .collect_vec();
            for (energy, zeros, taps) in izip!(&mut energies, &mut zeros, &self.taps) {
                for row in taps.iter().flatten().map(|position| &floats[position * columns.len()..][..columns.len()]) {
                    *energy += row.iter().map(|&w| f64::from(w).powi(2)).sum::<f64>();
                    *zeros += izip!(row, &live).filter(|&(&w, &live)| live && w == 0.0).count();
                }
            }
        }
        let absent: usize = izip!(&energies, zeros).filter(|&(&energy, _)| energy != 0.0).map(|(_, zeros)| zeros).sum();
        let largest = energies.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        let usable = energies.iter().all(|&energy| energy < 1e60)
            && absent * RARELY <= self.weights.depth.len() * self.weights.columns.len();
        usable.then(|| energies.iter().map(|energy| (energy / largest) as f32).collect())
    }

    /// Whether a few taps of one of some filters would drown the others, for an output at which they meet padding or zeros.
    fn has_lopsided(&self, floats: &[f32], width: usize) -> bool {
        let mut energies = vec![vec![0.0; width]; self.taps[0].len()];
        for taps in &self.taps {
            for (energies, position) in izip!(&mut energies, taps).filter_map(|(sums, &at)| Some((sums, at?))) {
                izip!(energies, &floats[position * width..]).for_each(|(sum, &w)| *sum += f64::from(w).powi(2));
            }
        }
        (0..width).any(|filter| {
            let rising = energies.iter().map(|tap| tap[filter]).sorted_by(f64::total_cmp).collect_vec();
            rising[rising.len() - 1] > DYNAMIC_RANGE * rising[(rising.len() - 1) / 2]
        })
    }

    /// The scales that a method needs at each point.
    pub fn balances(&self, tile: Tile) -> Option<Vec<Balance>> {
        Balance::of(self.weights.columns.len(), tile, false, |stripe| self.transformed(&self.weights.columns[stripe]))
    }

    /// Adds the filters to the module, as `[point, panel, step, column]`.
    pub fn store(self, kernels: &mut Kernels, micro: Micro, balances: Vec<Balance>) -> Arc<str> {
        let points: usize = self.transforms.iter().map(Vec::len).product();
        let (width, panel_bytes) =
            (micro.tile.columns(), self.taps.len().div_ceil(micro.tile.method.group()) * micro.step_bytes());
        let panels = self.weights.columns.len().div_ceil(width);
        let source = self.weights.source((micro.format(), &self.transforms, &self.taps[0]));
        let fill = move |out: &mut [u8]| {
            for (panel, columns) in self.weights.columns.chunks(width).enumerate() {
                for (point, mut floats) in self.transformed(columns).into_iter().enumerate() {
                    if micro.scaled {
                        balances[point].apply(&mut floats, panel * width);
                    }
                    pack_floats(micro, &floats, columns.len(), &mut out[(point * panels + panel) * panel_bytes..]);
                }
            }
        };
        kernels.data(source, |name| Data::lazy(name, points * panels * panel_bytes, fill))
    }

    /// For each point, a row-major matrix of the remaining steps by `columns`.
    fn transformed(&self, columns: &[i64]) -> Vec<Vec<f32>> {
        let floats = self.weights.floats(0, columns);
        let lengths = self.transforms.iter().map(|matrix| matrix[0].len()).collect_vec();
        let multiply = |axis: usize, line: &[f64]| {
            self.transforms[axis].iter().map(|row| izip!(row, line).map(|(a, b)| a * b).sum()).collect()
        };
        // What each tap adds to each point.
        let unit = |tap: usize| (0..self.taps[0].len()).map(|other| f64::from(other == tap)).collect();
        let shares = (0..self.taps[0].len()).map(|tap| along_each_axis(unit(tap), &lengths, multiply)).collect_vec();

        let mut matrices = vec![Vec::with_capacity(self.taps.len() * columns.len()); shares[0].len()];
        let mut sums = vec![0.0; columns.len()];
        for (taps, point) in self.taps.iter().cartesian_product(0..matrices.len()) {
            sums.fill(0.0);
            for (position, share) in
                izip!(taps, &shares).filter_map(|(&position, shares)| Some((position?, shares[point])))
            {
                izip!(&mut sums, &floats[position * columns.len()..])
                    .for_each(|(sum, &w)| *sum += share * f64::from(w));
            }
            matrices[point].extend(sums.iter().map(|&sum| sum as f32));
        }
        matrices
    }
}
