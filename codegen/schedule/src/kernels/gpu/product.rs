//! Products and convolutions, a tile in each work-group.
//!
//! The group copies a few steps of both factors into local memory, which is where a convolution gathers its windows
//! and where a prologue runs. Each item then adds their products to a block of sums in its registers.

use itertools::{Itertools, iproduct, izip};
use kiln_graph::formula::Contraction;
use kiln_graph::lower::{Assignment, simplify_sum};
use kiln_graph::{Expr, Formula};
use kiln_loops::{Scalar, Val};
use kiln_tensor::{DType, Var};

use super::tile::Tile;
use super::walk::{QUAD, Walk, runs_along};
use super::{Group, divide};
use crate::kernels::frame::{Buffer, Frame};

pub struct Product<'b> {
    pub tile: Tile,
    factors: [Factor; 2],
    depth: Vec<Var>,
    rows: Walk,
    columns: Walk,
    /// The sums of one item, once they are complete.
    sums: Buffer<'b>,
    /// The last axis, and its value in the first of the sums that the epilogue is given.
    last_column: [Var; 2],
    epilogue: Assignment,
}

/// A factor, and the order in which it is read.
struct Factor {
    value: Expr,
    /// Its rows or its columns.
    outer: Walk,
    depth: Walk,
    /// Whether neighbouring items read neighbouring steps, and not neighbouring rows or columns.
    is_along_depth: bool,
}

/// Whether tiles beat plain loops.
pub fn suits(product: &Contraction) -> bool {
    let is_long = |vars: &Vec<Var>| Var::count(vars).estimate() >= QUAD as i64;
    sum_type(product).size() >= 4 && [&product.rows, &product.columns, &product.depth].into_iter().all(is_long)
}

pub fn sum_type(product: &Contraction) -> DType {
    if product.sum.dtype().is_narrow_float() { DType::F32 } else { product.sum.dtype() }
}

impl<'b> Product<'b> {
    /// Readies a product over the axes `rows`, whose formula is stored in the array `slot`. `placed` makes an
    /// expression over flat memory find the earlier stages.
    pub fn new(
        frame: &mut Frame<'_, 'b>,
        product: &Contraction,
        (formula, slot): (&Formula, usize),
        rows: &[Var],
        tile: Tile,
        placed: impl Fn(&Expr) -> Expr,
    ) -> Product<'b> {
        let (dtype, columns) = (sum_type(product), &product.columns[..]);
        let factors = [&product.left, &product.right].map(|factor| placed(&factor.flattened()).cast(dtype));
        let (depth, [left, right]) = simplify_sum(product.depth.clone(), factors);
        let factors = [(left, rows), (right, columns)].map(|(value, outer)| Factor::new(frame, value, outer, &depth));

        let last = columns[columns.len() - 1].clone();
        let first = Var::fresh(&last.extent);
        let sums = frame.buffer(dtype, frame.b.alloca(tile.rows * tile.quads * QUAD * dtype.size()));
        let sum = sums.at(last.index() - first.index()).cast(product.sum.dtype());
        let value = placed(&formula.body().replace(&product.sum, &sum).flattened());
        let target = placed(&Assignment::of(formula, slot).target);
        let epilogue = frame.with_constants(Assignment { vars: columns.to_vec(), target, value });
        let columns = Walk::wide(columns, &[&epilogue.target, &epilogue.value]);
        Product { tile, factors, depth, rows: Walk::scalar(rows), columns, sums, last_column: [last, first], epilogue }
    }

    /// The tiles side by side.
    pub fn tiles_across(&self) -> kiln_tensor::Dim {
        (self.columns.steps() * self.columns.lanes).div_ceil(self.tile.width())
    }

    /// Computes the tile that starts at this row and is the `number`th across.
    pub fn emit(&self, frame: &mut Frame<'_, 'b>, group: Group<'b>, first_row: Val<'b>, number: Val<'b>) {
        let (b, tile, scalar) = (frame.b, self.tile, Scalar::storing(self.sums.dtype));
        let origins = [first_row, number * tile.width()];
        let panels = [group.workspace, group.workspace.element(scalar, tile.pitches()[0] * tile.depth)];
        let zeros = vec![b.int(scalar.x(QUAD), 0); tile.rows * tile.quads];
        let sums = b.fold(0, frame.value(&Var::count(&self.depth)), tile.depth, &zeros, |step, sums| {
            for (factor, panel, origin, pitch) in izip!(&self.factors, panels, origins, tile.pitches()) {
                factor.fill(frame, group, panel, [origin, step], [pitch, tile.depth]);
            }
            group.barrier();
            let sums = b.fold(0, tile.depth, 1, sums, |step, sums| self.multiply(group, panels, step, sums));
            group.barrier();
            sums
        });
        sums.into_iter().enumerate().for_each(|(quad, sum)| self.sums.element(quad * QUAD).store(sum));
        self.finish(frame, group, origins);
    }

    /// Adds the products of one step in local memory to an item's sums.
    fn multiply(&self, group: Group<'b>, [left, right]: [Val<'b>; 2], step: Val<'b>, sums: &[Val<'b>]) -> Vec<Val<'b>> {
        let (scalar, [left_pitch, right_pitch]) = (Scalar::storing(self.sums.dtype), self.tile.pitches());
        let lanes = self.tile.rows.min(QUAD);
        let rows = (0..self.tile.rows).step_by(lanes).flat_map(|first| {
            let rows = left.element(scalar, step * left_pitch + self.row(group, first)).load(scalar.x(lanes));
            (0..lanes).map(move |lane| rows.shuffle(rows, [lane]))
        });
        let quad = |quad| right.element(scalar, step * right_pitch + self.column(group, quad)).load(scalar.x(QUAD));
        let pairs = iproduct!(rows.collect_vec(), (0..self.tile.quads).map(quad).collect_vec());
        izip!(pairs, sums).map(|((a, b), &sum)| a.mul_add(b, sum)).collect()
    }

    /// Applies the rest of the formula to an item's sums.
    fn finish(&self, frame: &mut Frame<'_, 'b>, group: Group<'b>, [first_row, first_column]: [Val<'b>; 2]) {
        let (b, tile, [last, first]) = (frame.b, self.tile, &self.last_column);
        b.for_range(0, tile.rows * tile.quads * QUAD, self.columns.lanes, |element| {
            let (quad, lane) = divide(element, QUAD);
            let (row, quad) = divide(quad, tile.quads);
            let row = first_row + self.row(group, row);
            let (step, _) = divide(first_column + self.column(group, quad) + lane, self.columns.lanes);
            b.when(row.lt(frame.value(&self.rows.steps())) & step.lt(frame.value(&self.columns.steps())), || {
                self.rows.enter(frame, row);
                self.columns.enter(frame, step);
                frame.emitter.indices.bind(first, frame.value(&last.index()));
                frame.emitter.bind_array(self.sums.id, self.sums.element(element));
                self.columns.assign(frame, &self.epilogue);
            });
        });
    }

    /// Where in the tile one of an item's rows is.
    fn row(&self, group: Group<'b>, row: impl kiln_loops::Operand<'b>) -> Val<'b> {
        divide(group.item, self.tile.across).0 * self.tile.rows + row
    }

    /// Where in the tile one of an item's vectors starts. Those of neighbouring items lie side by side.
    fn column(&self, group: Group<'b>, quad: impl kiln_loops::Operand<'b>) -> Val<'b> {
        (group.item.like(quad) * self.tile.across + divide(group.item, self.tile.across).1) * QUAD
    }
}

impl Factor {
    fn new(frame: &mut Frame, value: Expr, outer: &[Var], depth: &[Var]) -> Factor {
        // Constants are laid out as the panels are.
        let Assignment { value, .. } =
            frame.with_constants(Assignment { vars: [depth, outer].concat(), target: value.clone(), value });
        let is_along_depth = runs_along(&value, depth);
        let walk = |vars, is_inner| if is_inner { Walk::wide(vars, &[&value]) } else { Walk::scalar(vars) };
        Factor { outer: walk(outer, !is_along_depth), depth: walk(depth, is_along_depth), is_along_depth, value }
    }

    /// Copies `depth` steps of the rows or columns of a tile into a panel, with zeros past the factor's ends.
    fn fill<'b>(
        &self,
        frame: &mut Frame<'_, 'b>,
        group: Group<'b>,
        panel: Val<'b>,
        [origin, first_step]: [Val<'b>; 2],
        [pitch, depth]: [usize; 2],
    ) {
        let (b, scalar) = (frame.b, Scalar::storing(self.value.dtype()));
        let inner = if self.is_along_depth { &self.depth } else { &self.outer };
        let (wide, deep) = ((pitch - QUAD) / self.outer.lanes, depth / self.depth.lanes);
        b.for_range(group.item, wide * deep, group.size, |at| {
            let (high, low) = divide(at, if self.is_along_depth { deep } else { wide });
            let (across, down) = if self.is_along_depth { (high, low) } else { (low, high) };
            let outer = divide(origin, self.outer.lanes).0 + across;
            let step = divide(first_step, self.depth.lanes).0 + down;
            let is_inside = outer.lt(frame.value(&self.outer.steps())) & step.lt(frame.value(&self.depth.steps()));
            let read = || {
                self.outer.enter(frame, outer);
                self.depth.enter(frame, step);
                vec![inner.read(frame, &self.value)]
            };
            let value = b.branch(is_inside, read, || vec![b.int(scalar.x(inner.lanes), 0)])[0];
            let place = panel.element(scalar, down * (self.depth.lanes * pitch) + across * self.outer.lanes);
            match self.depth.lanes {
                1 => place.store(value),
                lanes => {
                    (0..lanes).for_each(|lane| place.element(scalar, lane * pitch).store(value.shuffle(value, [lane])))
                }
            }
        });
    }
}
