//! Balances a right factor that is known only at run time, by the steps that [`super::balance`] takes for weights.

use itertools::{Itertools, izip};
use kiln_loops::{BinaryOp, Scalar, Val};
use kiln_tensor::DType;

use super::balance::{RARELY, sign};
use super::method::Tile;
use super::pairing::{EXTREME, root_scale};
use super::stripe::NEGLIGIBLE;
use super::sweep::{Field, Panel};
use super::thirds::fold_pairs;
use crate::kernels::frame::{Buffer, Frame};

/// A step of the depth with less energy than this, beside the others, is not scaled: the left factor might underflow.
const FAINTEST: f64 = 1e-12;

#[derive(Clone, Copy)]
pub struct LateBalance<'b> {
    tile: Tile,
    depth: usize,
    columns: usize,
    signs: Buffer<'b>,
    /// The reciprocal of each scale along the depth.
    inverses: Buffer<'b>,
    /// Whether the factor needs ordinary products.
    declined: Buffer<'b>,
}

impl<'b> LateBalance<'b> {
    pub fn new(frame: &mut Frame<'_, 'b>, tile: Tile, depth: usize, columns: usize) -> LateBalance<'b> {
        let signs = frame.floats(&(0..depth).map(sign).collect_vec());
        let (inverses, declined) = (frame.scratch(DType::F32, depth), frame.scratch(DType::Bool, 1));
        LateBalance { tile, depth, columns, signs, inverses, declined }
    }

    pub fn declined(&self) -> Val<'b> {
        self.declined.start.load(Scalar::Bool)
    }

    /// Balances a range of the panels at `right` in place, and writes their scales as [`super::Scaling`] holds them.
    pub fn balance(&self, right: Val<'b>, [first, end]: [Val<'b>; 2], depth_scales: Val<'b>, columns: Val<'b>) {
        let (b, Tile { lanes, vectors, .. }) = (right.builder(), self.tile);
        let panel = |number: Val<'b>| Panel {
            start: right.element(Scalar::F32, number * (self.depth * self.tile.columns())),
            scales: columns.element(Scalar::F32, number * (2 * self.tile.columns())),

            tile: self.tile,
        };
        let count = ((end * self.tile.columns()).min(self.columns) - first * self.tile.columns()).max(1);
        let zero = b.int(Scalar::F32.x(lanes), 0);

        // Every column has an equal say in the scales along the depth, however large it is.
        b.for_range(first, end, 1, |number| {
            let columns = self.column_scales(panel(number), |_| b.int(Scalar::F32, 1));
            (0..vectors).for_each(|vector| panel(number).field(Field::Scale, vector).store(columns[vector].inverse));
        });
        b.for_range(0, self.depth, 1, |step| {
            let energy = b.fold(first, end, 1, &[zero], |number, energy| {
                let even =
                    |(vector, x): (usize, Val<'b>)| x * panel(number).field(Field::Scale, vector).load(zero.ty());
                let squares = panel(number).read(Scalar::F32, step).into_iter().enumerate().map(even).map(|x| x * x);
                vec![squares.fold(zero, |sum, square| sum + square) + energy[0]]
            });
            let mean = energy[0].reduce(BinaryOp::Add) / count.cast(Scalar::F32);
            let sign = self.signs.element(step).load(Scalar::F32);
            let [scale, inverse] = root_scale(mean, mean.gt(FAINTEST) & mean.lt(FAINTEST.recip()));
            depth_scales.element(Scalar::F32, step).store(scale * sign);
            self.inverses.element(step).store(inverse * sign);
        });

        let absent = b.fold(first, end, 1, &[zero], |number, absent| {
            vec![absent[0] + self.balance_panel(panel(number), b.index(self.columns) - number * self.tile.columns())]
        });
        let allowed = count.cast(Scalar::F32) * (self.depth as f64 / RARELY as f64);
        self.declined.start.store(absent[0].reduce(BinaryOp::Add).gt(allowed));
    }

    /// Gives how many elements are absent in each lane, or infinity for a column that cannot be balanced. Columns past
    /// the first `real` are padding.
    fn balance_panel(&self, panel: Panel<'b>, real: Val<'b>) -> Val<'b> {
        let b = panel.start.builder();
        let inverse = |step: Val<'b>| self.inverses.element(step).load(Scalar::F32);
        let columns = self.column_scales(panel, inverse);
        let zeros = vec![b.int(Scalar::F32.x(self.tile.lanes), 0); self.tile.vectors];
        let absent = b.fold(0, self.depth, 1, &zeros, |step, absent| {
            let by = inverse(step);
            let balance = |(vector, (x, column, &absent)): (usize, (Val<'b>, &Column<'b>, &Val<'b>))| {
                let x = x * column.inverse * by;
                panel.at(step, vector).store(x);
                x.abs().lt(NEGLIGIBLE as f64).select(absent + 1, absent)
            };
            izip!(panel.read(Scalar::F32, step), &columns, absent).enumerate().map(balance).collect()
        });
        let pairs = fold_pairs(b.index(self.depth), self.tile.lanes, &zeros, |steps, pairs| {
            let [first, second] = steps.map(|step| panel.read(Scalar::F32, step));
            izip!(first, second, pairs).map(|(b0, b1, &sum)| (-b0).mul_add(b1, sum)).collect()
        });
        let mut all = zeros[0];
        for (vector, (column, pairs, absent)) in izip!(columns, pairs, absent).enumerate() {
            panel.field(Field::Scale, vector).store(column.scale);
            panel.field(Field::Term, vector).store(pairs);
            let is_real = b.lanes_below(self.tile.lanes, real - vector * self.tile.lanes);
            let usable = column.usable & absent.le(self.depth / 2);
            all = all + is_real.select(usable.select(absent, f64::INFINITY), 0);
        }
        all
    }

    /// The scales of a panel's columns, once each step has been multiplied by a weight.
    fn column_scales(&self, panel: Panel<'b>, weight: impl Fn(Val<'b>) -> Val<'b>) -> Vec<Column<'b>> {
        let b = panel.start.builder();
        let zeros = vec![b.int(Scalar::F32.x(self.tile.lanes), 0); self.tile.vectors];
        let energies = b.fold(0, self.depth, 1, &zeros, |step, energies| {
            let by = weight(step);
            izip!(panel.read(Scalar::F32, step), energies)
                .map(|(x, &energy)| (x * by).mul_add(x * by, energy))
                .collect()
        });
        let column = |energy: Val<'b>| {
            let usable = energy.gt(EXTREME.recip()) & energy.lt(EXTREME);
            let [scale, inverse] = root_scale(energy * (1.0 / self.depth as f64), usable);
            Column { scale, inverse, usable }
        };
        energies.into_iter().map(column).collect()
    }
}

/// A vector of columns.
struct Column<'b> {
    scale: Val<'b>,
    inverse: Val<'b>,
    usable: Val<'b>,
}
