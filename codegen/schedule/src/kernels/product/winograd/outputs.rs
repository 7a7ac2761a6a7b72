//! Turns the sums at a tile's points into its outputs, and finishes the formula on them.

use itertools::{Itertools, izip};
use kiln_graph::formula::Contraction;
use kiln_graph::lower::{Assignment, Span, merging};
use kiln_graph::{Expr, Kernel};
use kiln_loops::{Scalar, Val};
use kiln_tensor::{DType, Var};

use super::tiling::{Tiling, Transformed};
use super::transform::{along_each_axis, from_points};
use super::window::Window;
use crate::kernels::frame::{Buffer, Frame};
use crate::kernels::product::epilogue;
use crate::kernels::product::method::Tile;

pub struct Outputs<'b> {
    pub transformed: Transformed<'b>,
    panel: Tile,
    /// Counts through the outputs of a tile along each window.
    within: Vec<Var>,
    column: Var,
    /// The sums of one tile in one panel, as `[within, column]`.
    sums: Buffer<'b>,
    /// Computes `sums` as the formula states them.
    direct: Assignment,
    epilogue: Assignment,
}

impl<'b> Outputs<'b> {
    pub fn new(
        frame: &mut Frame<'_, 'b>,
        tiling: &Tiling,
        kernel: &Kernel,
        product: &Contraction,
        panel: Tile,
        height: usize,
    ) -> Outputs<'b> {
        let within = tiling.windows.iter().map(|window| Var::fresh(window.transform.outputs)).collect_vec();
        let column = Var::fresh(Var::count(&product.columns));
        let sums = frame.scratch(DType::F32, Var::count(&within) * panel.columns());
        let sum = sums.at(Var::position(&within) * panel.columns() + column.index());

        let moved =
            |(window, var): (&Window, &Var)| (window.axis.clone(), window.axis.index() + var.index() * window.dilation);
        let pairs = izip!(&tiling.windows, &within).map(moved).chain(merging(&product.columns, &column)).collect_vec();
        let mut in_tile = |target: &Expr, value: &Expr| {
            let vars = within.iter().chain([&column]).cloned().collect();
            frame.with_constants(Assignment {
                vars,
                target: target.replace_vars(&pairs),
                value: value.replace_vars(&pairs),
            })
        };
        let whole = epilogue(kernel.result(), Assignment::of(kernel.result(), kernel.operands()), product, &sum);
        let (direct, epilogue) =
            (in_tile(&sum, &product.sum.flattened().cast(DType::F32)), in_tile(&whole.target, &whole.value));

        let width = column.extent.round_up(panel.columns()).constant_term() as usize;
        let transformed = Transformed::by_tile(frame, tiling.points(), height, width);
        Outputs { transformed, panel, within, column, sums, direct, epilogue }
    }

    /// Stores one panel of the current tile, which is in a slot of the block.
    pub fn finish(&self, frame: &mut Frame<'_, 'b>, tiling: &Tiling, slot: Val<'b>, panel: Val<'b>, declined: Val<'b>) {
        let (b, width) = (frame.b, self.panel.columns());
        let inside = |(window, var): (&Window, &Var)| {
            let remaining = (frame.value(&window.axis.extent) - frame.value(&window.axis.index())).max(0);
            Span::new(var, b.index(0), remaining.div_ceil(window.dilation).min(window.transform.outputs))
        };
        let mut spans = izip!(&tiling.windows, &self.within).map(inside).collect_vec();
        spans.push(frame.emitter.span(&self.column).piece(panel, width));
        frame.slide(self.sums, panel * width);

        let emit = |assignment| frame.emit_across(assignment, &spans, self.panel.lanes, self.panel.vectors);
        b.either(declined, || emit(&self.direct), || self.transform(tiling, slot, panel * width));
        emit(&self.epilogue);
    }

    fn transform(&self, tiling: &Tiling, slot: Val<'b>, first_column: Val<'b>) {
        let (width, ty) = (self.panel.columns(), Scalar::F32.x(self.panel.lanes));
        let matrices = tiling.windows.iter().map(|window| window.transform.output()).collect_vec();
        slot.builder().for_range(0, width, ty.lanes, |column| {
            let rows = self.transformed.of_tile(slot, first_column + column);
            let points = (0..tiling.points()).map(|point| rows.row(point).load(ty)).collect();
            let outputs = along_each_axis(points, &tiling.lengths(), |axis, line| from_points(&matrices[axis], line));
            for (output, value) in outputs.into_iter().enumerate() {
                self.sums.element(column).element(Scalar::F32, output * width).store(value);
            }
        });
    }
}
