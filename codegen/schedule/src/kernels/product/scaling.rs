//! The scales of the factors of a paired or rounded product: where they lie, and how a micro-kernel undoes them.
//!
//! The true sum is that of the scaled factors, times a scale of its row and one of its column. It starts from a term of
//! its row and one of its column, which cancel what the method adds.

use itertools::Itertools;
use kiln_loops::{Builder, Function, Linkage, Scalar, Val};
use kiln_tensor::{DType, Dim, Tensor};

use super::balance::Balance;
use super::late::LateBalance;
use super::method::{MOST_ROWS, Method, Tile};
use super::micro::Strip;
use super::sweep::{Field, Panel, TileRows};
use super::{Helper, pairing, rounding};
use crate::kernels::frame::{Buffer, Frame, LINE};

/// The words that describe a tile: each [`Field`] of each row.
const RECORD: usize = 3 * MOST_ROWS;

/// The scales of some right factors of one shape, and room for those of a block of rows for each.
#[derive(Clone, Copy)]
pub struct Scaling<'b> {
    tile: Tile,
    depth: Val<'b>,
    /// The columns, padded to whole panels.
    width: Val<'b>,
    tiles: usize,
    /// `[matrix, depth]`
    depth_scales: Option<Buffer<'b>>,
    /// `[matrix, vector, scale or term, lane]`
    columns: Buffer<'b>,
    /// `[matrix, tile, RECORD]`
    records: Buffer<'b>,
    /// See [`Balance::has_zeros`].
    has_zeros: bool,
    /// What balances a right factor that is not known at compile time.
    late: Option<LateBalance<'b>>,
}

/// Rows that are scaled into other memory.
#[derive(Clone, Copy)]
pub struct Source<'b> {
    pub rows: Strip<'b>,
    pub is_distant: bool,
}

/// A function that scales the rows of one tile, and writes its record.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RowScaler {
    tile: Tile,
    depth: Option<i64>,
    has_depth_scales: bool,
    has_zeros: bool,
    packed_stride: Option<i64>,
    /// Whether its [`Source`] is distant, if it takes one.
    is_distant: Option<bool>,
}

/// What a micro-kernel needs to undo the scaling of its tile.
#[derive(Clone, Copy)]
pub struct Scales<'b> {
    record: Val<'b>,
    columns: Val<'b>,
    /// Whether the sums are complete, so that it is time.
    is_last: Val<'b>,
    /// Whether the tile needs ordinary products.
    pub declined: Val<'b>,
}

impl<'b> Scaling<'b> {
    /// Passes the scales of weights to the function, and reserves what blocks of `height` rows need.
    pub fn of_weights(frame: &mut Frame<'_, 'b>, balances: &[Balance], tile: Tile, height: usize) -> Self {
        let (depth, width) = (balances[0].depth.len(), balances[0].columns.len().next_multiple_of(tile.columns()));
        let panels = |balance: &Balance| {
            let scales = balance.columns.iter().map(|scale| scale.to_bits()).pad_using(width, |_| 0).collect_vec();
            let terms = balance.terms.iter().copied().pad_using(width, |_| 0).collect_vec();
            scales.chunks(tile.lanes).interleave(terms.chunks(tile.lanes)).flatten().copied().collect_vec()
        };
        let depth_scales = balances.iter().flat_map(|balance| &balance.depth).copied().collect_vec();
        let depth_scales = Some(frame.floats(&depth_scales));
        let columns = frame.kernels.constant(&Tensor::vector(&balances.iter().flat_map(panels).collect_vec()));
        let (columns, tiles) = (frame.data(DType::U32, columns), height.div_ceil(tile.rows));
        let records = frame.scratch(DType::F32, balances.len() * tiles * RECORD);
        let [depth, width] = [depth, width].map(|size| frame.b.index(size));
        let has_zeros = balances.iter().any(|balance| balance.has_zeros);
        Scaling { tile, depth, width, tiles, depth_scales, columns, records, has_zeros, late: None }
    }

    /// The same for a right factor that is scaled at run time.
    pub fn of_data(frame: &mut Frame<'_, 'b>, tile: Tile, depth: &Dim, columns: &Dim, height: usize) -> Self {
        let sizes = depth.as_usize().zip(columns.as_usize()).filter(|_| tile.method == Method::Paired);
        let late = sizes.map(|(depth, columns)| LateBalance::new(frame, tile, depth, columns));
        let depth_scales = late.map(|_| frame.scratch(DType::F32, depth));
        let (width, tiles) = (columns.round_up(tile.columns()), height.div_ceil(tile.rows));
        let [columns, records] = [&width * 2, (tiles * RECORD).into()].map(|count| frame.scratch(DType::F32, count));
        let [depth, width] = [depth, &width].map(|size| frame.value(size));
        Scaling { tile, depth, width, tiles, depth_scales, columns, records, has_zeros: false, late }
    }

    /// Rounds the floats of one panel at `start` in place, if the method does so.
    pub fn round_panel(&self, panel: Val<'b>, start: Val<'b>) {
        if self.tile.method.is_rounded() {
            let scales = self.columns_of(panel.like(0), panel);
            rounding::round_panel(Panel { start, scales, tile: self.tile }, self.depth);
        }
    }

    /// Balances a range of the panels at `right` in place, if the method does so.
    pub fn balance_panels(&self, right: Val<'b>, panels: [Val<'b>; 2]) {
        if let Some((late, depth_scales)) = self.late.zip(self.depth_scales) {
            late.balance(right, panels, depth_scales.start, self.columns.start);
        }
    }

    /// Scales the rows of a block for one matrix into `packed`, which has room for whole tiles; in place if there is no
    /// `source`.
    pub fn scale_rows(
        &self,
        frame: &mut Frame<'_, 'b>,
        matrix: Val<'b>,
        rows: Val<'b>,
        source: Option<Source<'b>>,
        packed: Strip<'b>,
    ) {
        frame.b.for_range(0, rows, self.tile.rows, |first| {
            let source = source.map(|source| Source { rows: source.rows.skip(first), ..source });
            self.scale_tile(frame, matrix, [first, rows], source, packed.skip(first));
        });
    }

    /// The same for the tile that begins at row `first`. The next rows of a distant source are fetched meanwhile.
    pub fn scale_tile(
        &self,
        frame: &mut Frame<'_, 'b>,
        matrix: Val<'b>,
        [first, end]: [Val<'b>; 2],
        source: Option<Source<'b>>,
        packed: Strip<'b>,
    ) {
        let name = frame.kernels.helper(Helper::RowScaler(RowScaler {
            tile: self.tile,
            depth: self.depth.as_int(),
            has_depth_scales: self.depth_scales.is_some(),
            has_zeros: self.has_zeros,
            packed_stride: packed.stride.as_int(),
            is_distant: source.map(|source| source.is_distant),
        }));
        let mut arguments = vec![packed.start, packed.stride, end - first, self.depth, self.record(matrix, first)];
        arguments.extend(self.depth_scales.map(|scales| scales.element(matrix * self.depth)));
        arguments.extend(source.iter().flat_map(|source| [source.rows.start, source.rows.stride]));
        frame.b.call_void(&name, &arguments);
    }

    /// The scales for the tile that begins at `first_row` of the block.
    pub fn scales(&self, matrix: Val<'b>, first_row: Val<'b>, panel: Val<'b>, is_last: Val<'b>) -> Scales<'b> {
        let record = self.record(matrix, first_row);
        let declined = match self.tile.method {
            Method::Paired => Field::Declined.of_row(record, 0).load(Scalar::Bool),
            _ => is_last.like(0),
        };
        let declined = self.late.map_or(declined, |late| declined | late.declined());
        Scales { record, columns: self.columns_of(matrix, panel), is_last, declined }
    }

    /// Starts fetching the scales of a panel, which would otherwise come from memory just as they are needed.
    pub fn prefetch(&self, matrix: Val<'b>, panel: Val<'b>) {
        let bytes = 2 * self.tile.columns() * size_of::<f32>();
        (0..bytes).step_by(LINE).for_each(|at| self.columns_of(matrix, panel).offset(at).prefetch(1));
    }

    /// The scales and terms of a panel.
    pub fn columns_of(&self, matrix: Val<'b>, panel: Val<'b>) -> Val<'b> {
        self.columns.element((matrix * self.width + panel * self.tile.columns()) * 2)
    }

    fn record(&self, matrix: Val<'b>, first_row: Val<'b>) -> Val<'b> {
        self.records.element((matrix * self.tiles + first_row / self.tile.rows) * RECORD)
    }
}

impl RowScaler {
    pub fn function(self) -> Function {
        let (tile, is_rounded) = (self.tile, self.tile.method.is_rounded());
        Builder::function(if is_rounded { "round" } else { "balance" }, Linkage::Kernel, |b| {
            let packed = Strip::param(b).with_static_stride(self.packed_stride);
            let [count, depth, record] = [Scalar::I64, Scalar::I64, Scalar::Ptr].map(|ty| b.param(ty));
            let depth = self.depth.map_or(depth, |depth| b.index(depth));
            let depth_scales = self.has_depth_scales.then(|| b.param(Scalar::Ptr));
            let source = self.is_distant.map_or(packed, |_| Strip::param(b));
            let is_distant = self.is_distant == Some(true);
            let rows = TileRows { tile, source, is_distant, count, depth, depth_scales, packed, record };
            if is_rounded {
                rounding::round_rows(rows)
            } else {
                pairing::balance_rows(rows, self.has_zeros)
            }
            None
        })
    }
}

impl<'b> Scales<'b> {
    pub fn params(b: &'b Builder) -> Scales<'b> {
        let [record, columns, is_last] = [Scalar::Ptr, Scalar::Ptr, Scalar::Bool].map(|ty| b.param(ty));
        Scales { record, columns, is_last, declined: b.int(Scalar::Bool, 0) }
    }

    pub fn arguments(&self) -> [Val<'b>; 3] {
        [self.record, self.columns, self.is_last]
    }

    /// What the sums start from, unless that is zero.
    pub fn initial_sums(self, tile: Tile) -> Option<Vec<Val<'b>>> {
        let terms = || self.at_each_place(tile, Field::Term, tile.scalar());
        match tile.method {
            Method::Bytes { .. } => Some(terms().map(|(row, column)| row * column).collect()),
            method => method.is_paired().then(|| terms().map(|(row, column)| row + column).collect()),
        }
    }

    /// The bits of the true sums of a tile, if they are complete.
    pub fn undo(self, tile: Tile, sums: Vec<Val<'b>>) -> Vec<Val<'b>> {
        let scaled = || {
            let places = self.at_each_place(tile, Field::Scale, Scalar::F32).zip(&sums);
            places.map(|((row, column), sum)| (sum.cast(Scalar::F32) * column * row).bitcast(tile.scalar())).collect()
        };
        self.is_last.builder().branch(self.is_last, scaled, || sums.clone())
    }

    /// A field of the row and of the columns of each vector of a tile.
    fn at_each_place(self, tile: Tile, field: Field, scalar: Scalar) -> impl Iterator<Item = (Val<'b>, Val<'b>)> {
        let column = |vector| field.of_columns(self.columns, vector, tile.lanes).load(scalar.x(tile.lanes));
        let columns = (0..tile.vectors).map(column).collect_vec();
        (0..tile.rows).map(move |row| field.of_row(self.record, row).load(scalar)).cartesian_product(columns)
    }
}
