//! Sweeps along the depth of the rows of a tile or the columns of a panel, which is how both are scaled at run time.

use itertools::Itertools;
use kiln_loops::{BinaryOp, Scalar, Val};

use super::method::{MOST_ROWS, Tile};
use super::micro::Strip;
use crate::kernels::lanes::reduce_each;

/// What is recorded of a row or a column, in 32 bits.
#[derive(Clone, Copy)]
pub enum Field {
    Scale,
    /// Its part in what the sums start from.
    Term,
    /// Of a tile's first row only: whether the tile needs ordinary products.
    Declined,
}

impl Field {
    /// Its place in the record of a tile.
    pub fn of_row(self, record: Val, row: usize) -> Val {
        record.element(Scalar::F32, self as usize * MOST_ROWS + row)
    }

    /// Its place among the scales of a panel.
    pub fn of_columns(self, scales: Val, vector: usize, lanes: usize) -> Val {
        scales.element(Scalar::F32, (2 * vector + self as usize) * lanes)
    }
}

/// Where a vector begins along the depth, and its mask if it may be short.
pub type Place<'b> = (Val<'b>, Option<Val<'b>>);

/// The rows of one tile of the left factor.
#[derive(Clone, Copy)]
pub struct TileRows<'b> {
    pub tile: Tile,
    /// Rows of `float`.
    pub source: Strip<'b>,
    pub is_distant: bool,
    /// How many rows the source has from here on. A short tile repeats its last.
    pub count: Val<'b>,
    pub depth: Val<'b>,
    pub depth_scales: Option<Val<'b>>,
    /// Room for a whole tile, in rows of whole vectors. It may be the source.
    pub packed: Strip<'b>,
    pub record: Val<'b>,
}

impl<'b> TileRows<'b> {
    /// A vector of a row, times the scales along the depth.
    pub fn read(&self, row: usize, (at, mask): Place<'b>) -> Val<'b> {
        let load = |start: Val<'b>| start.element(Scalar::F32, at).load_masked(Scalar::F32.x(self.tile.lanes), mask);
        let values = load(self.source.row((self.count - 1).min(row)));
        self.depth_scales.map_or(values, |scales| values * load(scales))
    }

    /// Starts fetching the like of a vector in the next tile, if that is far away.
    pub fn prefetch(&self, row: usize, (at, _): Place<'b>) {
        if self.is_distant {
            self.source.row(self.tile.rows + row).element(Scalar::F32, at).prefetch(1);
        }
    }

    /// Folds over the vectors along the depth.
    pub fn fold(&self, totals: &[Val<'b>], visit: impl Fn(Place<'b>, &[Val<'b>]) -> Vec<Val<'b>>) -> Vec<Val<'b>> {
        let (b, lanes) = (self.depth.builder(), self.tile.lanes);
        let whole = self.depth - self.depth % lanes;
        let totals = b.fold(0, whole, lanes, totals, |at, totals| visit((at, None), totals));
        let rest = || visit((whole, Some(b.lanes_below(lanes, self.depth - whole))), &totals);
        b.branch(whole.lt(self.depth), rest, || totals.clone())
    }

    /// Packs what `convert` makes of each vector of each row.
    pub fn pack(&self, convert: impl Fn(usize, Val<'b>) -> Val<'b>) {
        self.fold(&[], |place, _| {
            let rows = (0..self.tile.rows).map(|row| convert(row, self.read(row, place))).collect_vec();
            for (row, values) in rows.into_iter().enumerate() {
                self.packed.row(row).element(values.scalar(), place.0).store(values);
            }
            Vec::new()
        });
    }

    /// One row's lane of a vector that has one for each row, in all lanes.
    pub fn spread(&self, by_row: Val<'b>, row: usize) -> Val<'b> {
        by_row.shuffle(by_row, vec![row; self.tile.lanes])
    }

    /// Records a field of every row.
    pub fn record(&self, field: Field, by_row: Val<'b>) {
        field.of_row(self.record, 0).store(by_row);
    }
}

/// One panel of a right factor that is packed at run time.
#[derive(Clone, Copy)]
pub struct Panel<'b> {
    pub start: Val<'b>,
    pub scales: Val<'b>,
    pub tile: Tile,
}

impl<'b> Panel<'b> {
    pub fn at(self, step: Val<'b>, vector: usize) -> Val<'b> {
        self.start.element(Scalar::F32, step * self.tile.columns()).element(Scalar::F32, vector * self.tile.lanes)
    }

    /// The vectors of a step.
    pub fn read(self, scalar: Scalar, step: Val<'b>) -> Vec<Val<'b>> {
        (0..self.tile.vectors).map(|vector| self.at(step, vector).load(scalar.x(self.tile.lanes))).collect()
    }

    /// Where a field of a vector of columns goes.
    pub fn field(self, field: Field, vector: usize) -> Val<'b> {
        field.of_columns(self.scales, vector, self.tile.lanes)
    }
}

/// Combines the lanes of a vector for each row into one vector, with a lane for each.
pub fn by_row<'b>(vectors: &[Val<'b>], op: BinaryOp) -> Val<'b> {
    reduce_each(vectors, op, MOST_ROWS)
}
