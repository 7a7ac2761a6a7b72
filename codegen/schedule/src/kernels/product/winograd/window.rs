//! Finds the sliding windows of a product, and chooses the transform for each.

use itertools::Itertools;
use kiln_tensor::{Dim, Var};

use super::transform::Transform;
use crate::Target;
use crate::kernels::product::factors::Factors;
use crate::kernels::product::method::{MOST_VECTORS, Method, Sizes, Tile};

/// The bytes of weights that one core can read from memory in a cycle.
const STREAMING_RATE: f64 = 8.5;
/// The cycles to find a window and its bounds.
const WINDOW_CYCLES: f64 = 25.0;
/// The cycles to copy one vector of a window.
const GATHER_CYCLES: f64 = 2.0;
/// The cycles to transform, store and reload one vector at one point.
const TRANSFORM_CYCLES: f64 = 3.5;

/// An axis of the result and a variable of the sum that the data depends on only through `axis + dilation * tap`.
#[derive(Clone)]
pub struct Window {
    pub axis: Var,
    pub tap: Var,
    pub dilation: usize,
    pub transform: Transform,
}

impl Window {
    /// A longer filter is the sum of this many pieces, the last padded with zeros.
    pub fn pieces(&self) -> usize {
        self.taps().div_ceil(self.transform.taps)
    }

    pub fn taps(&self) -> usize {
        self.tap.extent.estimate() as usize
    }

    /// The outputs of a tile are a dilation apart, so that many tiles interleave.
    pub fn tiles(&self) -> Dim {
        self.axis.extent.div_ceil(self.dilation * self.transform.outputs) * self.dilation
    }

    /// The first output of a tile.
    pub fn origin(&self, tile: &Dim) -> Dim {
        tile.div_floor(self.dilation) * (self.dilation * self.transform.outputs) + tile.modulo(self.dilation)
    }
}

/// Transformed windows, and the products that remain at each point.
pub struct Choice {
    pub windows: Vec<Window>,
    pub tile: Tile,
    pub cycles: f64,
}

/// The ways to transform one or two windows of a product that beat computing it directly, the fastest first.
pub fn choices(target: &Target, factors: &Factors, methods: &[Method], rows: &[Var], sizes: Sizes) -> Vec<Choice> {
    let dims = factors.left.varying_dims();
    let taps = &factors.depth[..factors.depth.len().saturating_sub(1)];
    let sliding =
        rows.iter().cartesian_product(taps).filter_map(|(axis, tap)| Some((axis, tap, dilation(&dims, axis, tap)?)));
    let sliding = sliding.unique_by(|&(axis, ..)| axis).unique_by(|&(_, tap, _)| tap).collect_vec();
    let options = |&(axis, tap, dilation): &(&Var, &Var, usize), most_points: usize| {
        let window = |transform| Window { axis: axis.clone(), tap: tap.clone(), dilation, transform };
        Transform::candidates(tap.extent.estimate() as usize, most_points).map(window).collect_vec()
    };
    // Rounding errors multiply from axis to axis, so two axes get fewer points than one.
    let single = sliding.iter().flat_map(|window| options(window, 10)).map(|window| vec![window]);
    let double = sliding
        .iter()
        .array_combinations()
        .flat_map(|pair: [_; 2]| pair.map(|window| options(window, 6)).into_iter().multi_cartesian_product());
    let gathering = sizes.rows as f64 * (WINDOW_CYCLES + GATHER_CYCLES * sizes.depth.div_ceil(target.lanes()) as f64);
    let direct =
        methods.iter().map(|&method| multiplying(target, method, sizes).1).fold(f64::INFINITY, f64::min) + gathering;
    // Transforms amplify rounding errors more than 8 bits can bear.
    let all = single
        .chain(double)
        .cartesian_product(methods.iter().filter(|method| !method.is_coarse()))
        .map(|(windows, &method)| estimate(target, method, windows, sizes));
    all.filter(|choice| choice.cycles < 0.95 * direct)
        .sorted_by(|a, b| a.cycles.total_cmp(&b.cycles))
        .unique_by(|choice| choice.tile.method)
        .collect()
}

fn dilation(dims: &[Dim], axis: &Var, tap: &Var) -> Option<usize> {
    let strides: Vec<(Dim, Dim)> =
        dims.iter().map(|dim| dim.stride(axis).zip(dim.stride(tap))).collect::<Option<_>>()?;
    let (step, reach) = strides.iter().find(|(step, _)| *step != 0)?;
    let dilation = reach.div_floor(step).as_usize().filter(|&dilation| dilation > 0)?;
    strides.iter().all(|(step, reach)| step * dilation == *reach).then_some(dilation)
}

fn estimate(target: &Target, method: Method, windows: Vec<Window>, direct: Sizes) -> Choice {
    let (mut sizes, mut points) = (direct, 1);
    for window in &windows {
        sizes.rows = sizes.rows / window.axis.extent.estimate().max(1) as usize * window.tiles().estimate() as usize;
        sizes.depth = sizes.depth / window.taps() * window.pieces();
        points *= window.transform.points();
    }
    let (tile, products) = multiplying(target, method, sizes);
    let vectors = sizes.rows * (sizes.depth.div_ceil(tile.lanes) + sizes.columns.div_ceil(tile.lanes));
    Choice { windows, tile, cycles: points as f64 * (products + TRANSFORM_CYCLES * vectors as f64) }
}

/// The tile and the cycles for one product, whose weights arrive while it runs, though never quite unnoticed.
fn multiplying(target: &Target, method: Method, sizes: Sizes) -> (Tile, f64) {
    let (tile, cycles) = Tile::best(target, method, sizes, MOST_VECTORS);
    let streaming = (method.factors()[1].size() * sizes.depth * sizes.columns) as f64 / STREAMING_RATE;
    (tile, cycles.max(streaming) + 0.3 * cycles.min(streaming))
}
