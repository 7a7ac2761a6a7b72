//! Transforms the inputs of a tile, and decides whether they are even enough for that to be accurate.

use itertools::{Itertools, izip};
use kiln_graph::Expr;
use kiln_graph::formula::Kind;
use kiln_graph::lower::Assignment;
use kiln_loops::{BinaryOp, Scalar, Val};
use kiln_tensor::{DType, Dim, Var};

use super::tiling::{Tiling, Transformed};
use super::transform::{along_each_axis, to_points};
use super::window::Window;
use crate::kernels::frame::{Buffer, Frame};
use crate::kernels::interior::Interior;
use crate::kernels::product::factors::Factors;

/// The greatest ratio of a tile's weighted energy to that of a pixel which one of its outputs reads.
pub const DYNAMIC_RANGE: f64 = 16384.0;
/// Inputs of more energy than this might overflow in a transform.
const LARGEST_ENERGY: f64 = 1e30;

pub struct Inputs<'b> {
    /// The variables of the sum that remains, where each window's counts through its pieces. The last runs across lanes.
    depth: Vec<Var>,
    /// The data at each input of the current tile, and then at its anchors: inputs of which each output reads one.
    reads: Vec<Expr>,
    /// The same for a tile that touches no padding.
    interior: Option<Interior>,
    /// How much each step of the sum weighs in the results.
    energies: Buffer<'b>,
    pub transformed: Transformed<'b>,
}

impl<'b> Inputs<'b> {
    pub fn new(
        frame: &mut Frame<'_, 'b>,
        tiling: &Tiling,
        factors: &Factors,
        energies: &[f32],
        height: usize,
    ) -> Inputs<'b> {
        let Assignment { value: data, .. } = frame.with_constants(Assignment {
            vars: Vec::new(),
            target: factors.left.clone(),
            value: factors.left.cast(DType::F32),
        });
        let windows = &tiling.windows;
        let pieces = windows.iter().map(|window| Var::fresh(window.pieces())).collect_vec();
        let piece_or =
            |var: &Var| windows.iter().position(|window| window.tap == *var).map_or(var, |at| &pieces[at]).clone();
        let at_each = |positions: &dyn Fn(&Window, &Var) -> Vec<Dim>| {
            let combinations =
                izip!(windows, &pieces).map(|(window, piece)| positions(window, piece)).multi_cartesian_product();
            combinations.map(|positions| data_at(&data, windows, &positions)).collect_vec()
        };
        let inputs = |window: &Window, piece: &Var| {
            (0..window.transform.points()).map(|input| position(window, piece, input)).collect()
        };
        // Padding says nothing of the data's magnitude, so the nearest element that is data stands in for it.
        let anchors = |window: &Window, piece: &Var| {
            let [first, last] = unpadded(&data, window);
            window
                .transform
                .anchors()
                .into_iter()
                .map(|input| position(window, piece, input).maximum(&first).minimum(&last))
                .collect()
        };
        let depth = factors.depth.iter().map(piece_or).collect_vec();
        let reads: Vec<Expr> = [at_each(&inputs), at_each(&anchors)].concat();
        Inputs {
            interior: Interior::of(&reads, &depth).filter(|_| tiling.has_interior()),
            depth,
            reads,
            energies: frame.floats(energies),
            transformed: Transformed::by_point(frame, tiling.points(), height, energies.len()),
        }
    }

    /// Transforms the current tile into a slot of the block, and gives whether it must be computed directly.
    pub fn transform(&self, frame: &mut Frame<'_, 'b>, tiling: &Tiling, slot: Val<'b>) -> Val<'b> {
        let zero = frame.b.int(Scalar::F32.x(frame.target().lanes()), 0);
        let zeros = vec![zero; 1 + self.reads.len() - tiling.points()];
        let energies = Interior::choose(self.interior.as_ref(), frame, |frame, interior| {
            let reads = interior.map_or(&self.reads, |interior| &interior.exprs);
            self.transform_along(frame, tiling, slot, reads, &self.depth, &zeros)
        });
        let energies = energies.into_iter().map(|energy| energy.reduce(BinaryOp::Add)).collect_vec();
        let (whole, faintest) =
            (energies[0], energies[1..].iter().fold(energies[0], |least, &anchor| least.min(anchor)));
        // Ten points have twice the rounding error of eight, or of six by six.
        let range = if tiling.lengths().contains(&10) { DYNAMIC_RANGE / 4.0 } else { DYNAMIC_RANGE };
        !(whole.le(faintest * range) & whole.lt(LARGEST_ENERGY))
    }

    /// Loops over `vars`, adding to the energies of the whole tile and of each anchor.
    fn transform_along(
        &self,
        frame: &mut Frame<'_, 'b>,
        tiling: &Tiling,
        slot: Val<'b>,
        reads: &[Expr],
        vars: &[Var],
        energies: &[Val<'b>],
    ) -> Vec<Val<'b>> {
        let (var, inner) = (&vars[0], &vars[1..]);
        let (lanes, extent) = (frame.target().lanes(), frame.value(&var.extent));
        frame.b.fold(0, extent, if inner.is_empty() { lanes } else { 1 }, energies, |index, energies| {
            frame.emitter.indices.bind(var, index);
            if !inner.is_empty() {
                return self.transform_along(frame, tiling, slot, reads, inner, energies);
            }
            let active = (var.extent.modulo(lanes) != 0).then(|| extent - index);
            let mask = active.map(|count| frame.b.lanes_below(lanes, count));
            let read = |expr: &Expr| frame.emitter.read(expr, var, index, lanes, active);
            let mut patch = reads.iter().map(read).collect_vec();
            let anchors = patch.split_off(tiling.points());

            let step = frame.value(&Var::position(&self.depth));
            let weight = self.energies.element(step).load_masked(Scalar::F32.x(lanes), mask);
            let whole = patch.chunks(tiling.lengths()[0]).map(sum_of_squares).tree_reduce(|a, b| a + b);
            let squares = whole.into_iter().chain(anchors.chunks(1).map(sum_of_squares));
            let squares = squares.map(|square| mask.map_or(square, |mask| mask.select(square, 0)));
            let energies = izip!(squares, energies).map(|(square, &energy)| square.mul_add(weight, energy)).collect();

            let matrices = tiling.windows.iter().map(|window| window.transform.input()).collect_vec();
            let points = along_each_axis(patch, &tiling.lengths(), |axis, line| to_points(&matrices[axis], line));
            for (point, value) in points.into_iter().enumerate() {
                self.transformed.of_tile(slot, step).row(point).store_masked(value, mask);
            }
            energies
        })
    }
}

fn sum_of_squares<'b>(values: &[Val<'b>]) -> Val<'b> {
    values[1..].iter().fold(values[0] * values[0], |sum, &x| x.mul_add(x, sum))
}

/// Where an input of the current tile lies along a window, counting from the start of the padding.
fn position(window: &Window, piece: &Var, input: usize) -> Dim {
    // A dilated tile may begin past the end of the axis.
    let origin = Var { id: window.axis.id, extent: &window.axis.extent + window.dilation };
    origin.index() + (piece.index() * window.transform.taps + input) * window.dilation
}

/// The last position that any output reads.
fn end(window: &Window) -> Dim {
    &window.axis.extent - 1 + (window.taps() - 1) * window.dilation
}

/// The data at a position along each window, and zero past their ends.
fn data_at(data: &Expr, windows: &[Window], positions: &[Dim]) -> Expr {
    let pairs = izip!(windows, positions)
        .flat_map(|(window, at)| [(window.axis.clone(), at.clone()), (window.tap.clone(), Dim::ZERO)]);
    let bounds = izip!(windows, positions).map(|(window, at)| end(window) - at);
    Expr::guard(bounds, data.replace_vars(&pairs.collect_vec()), data.like(0))
}

/// Whether some output reads only padding along a window. It would still get the rounding error of its tile.
pub fn has_blind_outputs(data: &Expr, window: &Window) -> bool {
    let [first, last] = unpadded(data, window);
    first.at_least((window.taps() - 1) * window.dilation + 1) || (last + 2).at_most(&window.axis.extent)
}

/// The first and last position along a window that no guard turns into padding.
fn unpadded(data: &Expr, window: &Window) -> [Dim; 2] {
    let (parts, position) = (data.parts(), window.axis.index() + window.tap.index() * window.dilation);
    let bounds =
        parts.iter().flat_map(|part| if let Kind::Guard { bounds, .. } = part.kind() { &bounds[..] } else { &[] });
    bounds.fold([Dim::ZERO, end(window)], |[first, last], bound| match (&position - bound, &position + bound) {
        (from, _) if !from.has_vars() => [first.maximum(from), last],
        (_, to) if !to.has_vars() => [first, last.minimum(to)],
        _ => [first, last],
    })
}
