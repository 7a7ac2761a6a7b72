//! The run-time half of paired products: balancing the rows of the data, and undoing both balancings.
//!
//! A tile with a row that cannot be balanced is left to ordinary products, on the same weights.

use itertools::Itertools;
use kiln_loops::{BinaryOp, Builder, Function, Linkage, Scalar, Val};
use kiln_tensor::DType;

use super::balance::Balance;
use super::late::LateBalance;
use super::method::{MOST_ROWS, Tile};
use super::micro::Strip;
use crate::kernels::frame::{Buffer, Frame, LINE};

/// A row in which one lane has more than this share of the energy would drown the others.
const DOMINANT: f64 = 63.0 / 64.0;
/// Energies beyond this, or below its reciprocal, come too near the ends of `float`.
pub const EXTREME: f64 = 1e30;
/// The floats that describe a tile: the scale of each row, minus the sum over its pairs, and whether the tile is declined.
const RECORD: usize = 3 * MOST_ROWS;

/// The scales of some right factors of one shape, and room for those of a block of rows for each.
#[derive(Clone, Copy)]
pub struct Pairing<'b> {
    tile: Tile,
    depth: usize,
    /// The columns, padded to whole panels.
    width: usize,
    tiles: usize,
    /// `[matrix, depth]`
    depth_scales: Buffer<'b>,
    /// `[matrix, vector, scale or minus the sum over pairs, lane]`
    columns: Buffer<'b>,
    /// `[matrix, tile, RECORD]`
    records: Buffer<'b>,
    /// What finds the scales, if the right factor is not known at compile time.
    late: Option<LateBalance<'b>>,
}

/// Folds over the first step of each run of a sum, and the steps in a third of it.
///
/// A step of the first third pairs with its like in the second. A run is three vectors long, but for the last: whole
/// vectors then pair up, and yet the processor sees each row as one stream.
pub fn fold_runs<'b>(
    depth: Val<'b>,
    lanes: usize,
    totals: &[Val<'b>],
    visit: impl Fn(Val<'b>, Val<'b>, &[Val<'b>]) -> Vec<Val<'b>>,
) -> Vec<Val<'b>> {
    let b = depth.builder();
    let whole = depth - depth % (3 * lanes);
    let totals = b.fold(0, whole, 3 * lanes, totals, |first, totals| visit(first, b.index(lanes), totals));
    visit(whole, (depth - whole) / 3, &totals)
}

/// Rows that are balanced into other memory.
#[derive(Clone, Copy)]
pub struct Source<'b> {
    pub rows: Strip<'b>,
    pub is_distant: bool,
}

/// What a micro-kernel needs to undo the balancing of its tile.
#[derive(Clone, Copy)]
pub struct Scales<'b> {
    record: Val<'b>,
    columns: Val<'b>,
    /// Whether the sums are complete, so that it is time.
    is_last: Val<'b>,
    /// Whether the tile needs ordinary products.
    pub declined: Val<'b>,
}

impl<'b> Pairing<'b> {
    /// Passes the scales of weights to the function, and reserves what blocks of `height` rows need.
    pub fn of_weights(frame: &mut Frame<'_, 'b>, balances: &[Balance], tile: Tile, height: usize) -> Self {
        let depth = balances[0].depth.len();
        let width = balances[0].columns.len().next_multiple_of(tile.columns());
        let panels = |balance: &Balance| {
            let [scales, pairs] = [(&balance.columns, 1.0), (&balance.pairs, -1.0)]
                .map(|(values, sign)| values.iter().map(|value| sign * value).pad_using(width, |_| 0.0).collect_vec());
            scales.chunks(tile.lanes).interleave(pairs.chunks(tile.lanes)).flatten().copied().collect_vec()
        };
        let depth_scales = balances.iter().flat_map(|balance| &balance.depth).copied().collect_vec();
        let [depth_scales, columns] =
            [depth_scales, balances.iter().flat_map(panels).collect()].map(|values| frame.floats(&values));
        let tiles = height.div_ceil(tile.rows);
        let records = frame.scratch(DType::F32, balances.len() * tiles * RECORD);
        Pairing { tile, depth, width, tiles, depth_scales, columns, records, late: None }
    }

    /// The same for a right factor that [`Pairing::balance_right`] balances at run time.
    pub fn of_data(frame: &mut Frame<'_, 'b>, tile: Tile, depth: usize, columns: usize, height: usize) -> Self {
        let late = Some(LateBalance::new(frame, tile, depth, columns));
        let (width, tiles) = (columns.next_multiple_of(tile.columns()), height.div_ceil(tile.rows));
        let [depth_scales, columns, records] =
            [depth, 2 * width, tiles * RECORD].map(|count| frame.scratch(DType::F32, count));
        Pairing { tile, depth, width, tiles, depth_scales, columns, records, late }
    }

    /// Balances a range of the panels at `right` in place, unless that was done at compile time.
    pub fn balance_right(&self, right: Val<'b>, panels: [Val<'b>; 2]) {
        self.late.iter().for_each(|late| late.balance(right, panels, self.depth_scales.start, self.columns.start));
    }

    /// Balances `rows` rows for one matrix into `packed`, which has room for whole tiles; in place if there is no `source`.
    /// The next rows of a distant one are fetched meanwhile.
    pub fn balance(
        &self,
        frame: &mut Frame<'_, 'b>,
        matrix: Val<'b>,
        rows: Val<'b>,
        source: Option<Source<'b>>,
        packed: Strip<'b>,
    ) {
        let name = frame.kernels.function(balancer(
            self.tile,
            self.depth,
            packed.stride.as_int(),
            source.map(|source| source.is_distant),
        ));
        let (b, scales) = (frame.b, self.depth_scales.element(matrix * self.depth));
        b.for_range(0, rows, self.tile.rows, |first| {
            let mut arguments =
                vec![packed.row(first), packed.stride, rows - first, scales, self.record(matrix, first)];
            arguments.extend(source.iter().flat_map(|source| [source.rows.row(first), source.rows.stride]));
            b.call_void(&name, &arguments);
        });
    }

    /// The scales for the tile that begins at `first_row` of the block.
    pub fn scales(&self, matrix: Val<'b>, first_row: Val<'b>, panel: Val<'b>, is_last: Val<'b>) -> Scales<'b> {
        let record = self.record(matrix, first_row);
        let declined = record.element(Scalar::F32, 2 * MOST_ROWS).load(Scalar::Bool);
        let declined = self.late.map_or(declined, |late| declined | late.declined());
        Scales { record, columns: self.columns_of(matrix, panel), is_last, declined }
    }

    /// Starts fetching the scales of a panel, which would otherwise come from memory just as they are needed.
    pub fn prefetch(&self, matrix: Val<'b>, panel: Val<'b>) {
        let bytes = 2 * self.tile.columns() * size_of::<f32>();
        (0..bytes).step_by(LINE).for_each(|at| self.columns_of(matrix, panel).offset(at).prefetch(1));
    }

    fn columns_of(&self, matrix: Val<'b>, panel: Val<'b>) -> Val<'b> {
        self.columns.element((matrix * self.width + panel * self.tile.columns()) * 2)
    }

    fn record(&self, matrix: Val<'b>, first_row: Val<'b>) -> Val<'b> {
        self.records.element((matrix * self.tiles + first_row / self.tile.rows) * RECORD)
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

    /// What paired sums start from, which cancels the terms that pairing adds.
    pub fn initial_sums(self, tile: Tile) -> Vec<Val<'b>> {
        self.at_each_place(tile, 1).map(|(row, column)| row + column).collect()
    }

    /// The true sums of a tile, if they are complete.
    pub fn unbalance(self, tile: Tile, sums: Vec<Val<'b>>) -> Vec<Val<'b>> {
        let scaled =
            || self.at_each_place(tile, 0).zip(&sums).map(|((row, column), &sum)| sum * column * row).collect();
        self.is_last.builder().branch(self.is_last, scaled, || sums.clone())
    }

    /// The scales (field 0) or the sums over pairs (field 1) of the row and the columns of each vector of a tile.
    fn at_each_place(self, tile: Tile, field: usize) -> impl Iterator<Item = (Val<'b>, Val<'b>)> {
        let read = |start: Val<'b>, at: usize, lanes: usize| start.element(Scalar::F32, at).load(Scalar::F32.x(lanes));
        let columns = (0..tile.vectors).map(|vector| read(self.columns, (2 * vector + field) * tile.lanes, tile.lanes));
        let columns = columns.collect_vec();
        (0..tile.rows).map(move |row| read(self.record, field * MOST_ROWS + row, 1)).cartesian_product(columns)
    }
}

/// A function that balances the rows of one tile, and writes its record. It takes a source if it is told whether that is
/// distant.
fn balancer(tile: Tile, depth: usize, packed_stride: Option<i64>, is_distant: Option<bool>) -> Function {
    Builder::function("balance", Linkage::Kernel, |b| {
        balance_tile(b, tile, depth, packed_stride, is_distant);
        None
    })
}

fn balance_tile<'b>(b: &'b Builder, tile: Tile, depth: usize, packed_stride: Option<i64>, is_distant: Option<bool>) {
    let packed = Strip::param(b).with_static_stride(packed_stride);
    let (rows, depth_scales, record) = (b.param(Scalar::I64), b.param(Scalar::Ptr), b.param(Scalar::Ptr));
    let source = if is_distant.is_some() { Strip::param(b) } else { packed };
    // A short tile repeats its last row.
    let starts = (0..tile.rows).map(|row| source.row((rows - 1).min(row))).collect_vec();
    let ty = Scalar::F32.x(tile.lanes);
    let read = |row: usize, (at, mask): Place<'b>| {
        let load = |start: Val<'b>| start.element(Scalar::F32, at).load_masked(ty, mask);
        load(starts[row]) * load(depth_scales)
    };

    let totals = sweep_thirds(b, depth, tile.lanes, &vec![b.int(ty, 0); 2 * tile.rows], |places, totals| {
        let row = |(row, totals): (usize, &[Val<'b>])| {
            if is_distant == Some(true) {
                places.iter().for_each(|&(at, _)| source.row(tile.rows + row).element(Scalar::F32, at).prefetch(1));
            }
            let values = places.map(|place| read(row, place));
            [
                values.iter().fold(totals[0], |energy, &x| x.mul_add(x, energy)),
                (-values[0]).mul_add(values[1], totals[1]),
            ]
        };
        totals.chunks(2).enumerate().flat_map(row).collect()
    });
    let (energies, pairs): (Vec<Val>, Vec<Val>) = totals.into_iter().tuples().unzip();
    let [energy, peak] = [BinaryOp::Add, BinaryOp::Max].map(|op| reduce_each(&energies, op));

    let usable = energy.gt(EXTREME.recip()) & energy.lt(EXTREME) & peak.lt(energy * DOMINANT);
    let [scale, inverse] = root_scale(energy * (1.0 / depth as f64), usable);
    record.store(scale);
    record.element(Scalar::F32, MOST_ROWS).store(reduce_each(&pairs, BinaryOp::Add) * inverse * inverse);
    record.element(Scalar::F32, 2 * MOST_ROWS).store(!usable.reduce(BinaryOp::And));

    b.for_range(0, depth, tile.lanes, |at| {
        let mask = (!depth.is_multiple_of(tile.lanes)).then(|| b.lanes_below(tile.lanes, b.index(depth) - at));
        let scales = depth_scales.element(Scalar::F32, at).load_masked(ty, mask);
        let rows =
            starts.iter().map(|start| start.element(Scalar::F32, at).load_masked(ty, mask) * scales).collect_vec();
        // The rows of `packed` are whole vectors long.
        for (row, values) in rows.into_iter().enumerate() {
            packed.row(row).element(Scalar::F32, at).store(values * inverse.shuffle(inverse, vec![row; tile.lanes]));
        }
    });
}

/// A power of two near the root of a mean square, and its reciprocal; 1 where it is not `usable`.
pub fn root_scale<'b>(mean_square: Val<'b>, usable: Val<'b>) -> [Val<'b>; 2] {
    let halved_exponent = (mean_square.bitcast(Scalar::U32) + (128 << 23)) >> 24;
    let scale = usable.select(halved_exponent, 127) << 23;
    [scale, scale.like(254 << 23) - scale].map(|bits| bits.bitcast(Scalar::F32))
}

/// Where a vector begins along the depth, and its mask if it may be short.
type Place<'b> = (Val<'b>, Option<Val<'b>>);

/// Visits the thirds of each run, as [`fold_runs`] has them. The very last takes the steps that remain.
fn sweep_thirds<'b>(
    b: &'b Builder,
    depth: usize,
    lanes: usize,
    totals: &[Val<'b>],
    visit: impl Fn([Place<'b>; 3], &[Val<'b>]) -> Vec<Val<'b>>,
) -> Vec<Val<'b>> {
    let (whole, rest) = (depth - depth % (3 * lanes), depth % (3 * lanes));
    let totals = b
        .fold(0, whole, 3 * lanes, totals, |at, totals| visit([0, 1, 2].map(|part| (at + part * lanes, None)), totals));
    let lengths = [rest / 3, rest / 3, rest - rest / 3 * 2];
    b.fold(0, lengths[2], lanes, &totals, |at, totals| {
        let place =
            |part: usize| (at + whole + part * lengths[0], Some(b.lanes_below(lanes, b.index(lengths[part]) - at)));
        visit([0, 1, 2].map(place), totals)
    })
}

/// Combines the lanes of each vector into one lane of a vector of [`MOST_ROWS`], whose spare lanes repeat the first.
fn reduce_each<'b>(vectors: &[Val<'b>], op: BinaryOp) -> Val<'b> {
    let neighbours = |a: Val<'b>, b: Val<'b>, lanes: usize| {
        let [even, odd] = [0, 1].map(|parity| a.shuffle(b, (0..lanes).map(|lane| 2 * lane + parity)));
        even.binary(op, odd)
    };
    let padded = vectors.iter().copied().pad_using(MOST_ROWS, |_| vectors[0]);
    let mut all = padded.tree_reduce(|a, b| neighbours(a, b, a.lanes())).unwrap_or(vectors[0]);
    while all.lanes() > MOST_ROWS {
        all = neighbours(all, all, all.lanes() / 2);
    }
    all
}
