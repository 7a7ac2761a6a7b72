//! The run-time half of paired products: balancing the rows of the data, and undoing both balancings.
//!
//! A tile with a row that cannot be balanced is left to ordinary products, on the same weights.

use itertools::Itertools;
use kiln_loops::{BinaryOp, Builder, Function, Linkage, Scalar, Val};
use kiln_tensor::{DType, Tensor};

use super::balance::Balance;
use super::method::{MOST_ROWS, Method, Tile};
use super::micro::Strip;
use crate::kernels::frame::{Buffer, Frame};

/// A row in which one lane has more than this share of the energy would drown the others.
const DOMINANT: f64 = 63.0 / 64.0;
/// Energies beyond this, or below its reciprocal, come too near the ends of `float`.
const EXTREME: f64 = 1e30;
/// The floats that describe a tile: the scale of each row, the sum over its pairs, and whether the tile is declined.
const RECORD: usize = 3 * MOST_ROWS;

/// The scales of some weight matrices of one shape, and room for those of a block of rows for each.
#[derive(Clone, Copy)]
pub struct Pairing<'b> {
    tile: Tile,
    depth: usize,
    /// The columns, padded to whole panels.
    width: usize,
    tiles: usize,
    /// `[matrix, depth]`
    depth_scales: Buffer<'b>,
    /// `[matrix, vector, scale or sum over pairs, lane]`
    columns: Buffer<'b>,
    /// `[matrix, tile, RECORD]`
    records: Buffer<'b>,
}

/// What a micro-kernel needs to undo the balancing of its tile.
#[derive(Clone, Copy)]
pub struct Scales<'b> {
    record: Val<'b>,
    columns: Val<'b>,
    /// Whether the sums are complete, so that it is time.
    is_last: Val<'b>,
}

impl<'b> Pairing<'b> {
    /// Passes the scales to the function, and reserves what blocks of `height` rows need.
    pub fn new(frame: &mut Frame<'_, 'b>, balances: &[Balance], tile: Tile, height: usize) -> Pairing<'b> {
        let (depth, width) = (balances[0].depth.len(), balances[0].columns.len().next_multiple_of(tile.columns()));
        let panels = |balance: &Balance| {
            let [scales, pairs] = [&balance.columns, &balance.pairs]
                .map(|values| values.iter().copied().pad_using(width, |_| 0.0).collect_vec());
            scales.chunks(tile.lanes).interleave(pairs.chunks(tile.lanes)).flatten().copied().collect_vec()
        };
        let depth_scales = balances.iter().flat_map(|balance| &balance.depth).copied().collect_vec();
        let [depth_scales, columns] = [depth_scales, balances.iter().flat_map(panels).collect()].map(|values| {
            let name = frame.kernels.constant(&Tensor::vector(&values));
            frame.data(DType::F32, name)
        });
        let tiles = height.div_ceil(tile.rows);
        Pairing {
            tile,
            depth,
            width,
            tiles,
            depth_scales,
            columns,
            records: frame.scratch(DType::F32, balances.len() * tiles * RECORD),
        }
    }

    /// Balances `rows` rows for one matrix into `packed`, which has room for whole tiles; in place if there is no `source`.
    pub fn balance(
        &self,
        frame: &mut Frame<'_, 'b>,
        matrix: Val<'b>,
        rows: Val<'b>,
        source: Option<Strip<'b>>,
        packed: Strip<'b>,
    ) {
        let name = frame.kernels.function(balancer(self.tile, self.depth, packed.stride.as_int(), source.is_some()));
        let (b, scales) = (frame.b, self.depth_scales.element(matrix * self.depth));
        b.for_range(0, rows, self.tile.rows, |first| {
            let mut arguments =
                vec![packed.row(first), packed.stride, rows - first, scales, self.record(matrix, first)];
            arguments.extend(source.iter().flat_map(|source| [source.row(first), source.stride]));
            b.call_void(&name, &arguments);
        });
    }

    /// The scales for the tile that begins at `first_row` of the block.
    pub fn scales(&self, matrix: Val<'b>, first_row: Val<'b>, panel: Val<'b>, is_last: Val<'b>) -> Scales<'b> {
        let columns = self.columns.element((matrix * self.width + panel * self.tile.columns()) * 2);
        Scales { record: self.record(matrix, first_row), columns, is_last }
    }

    fn record(&self, matrix: Val<'b>, first_row: Val<'b>) -> Val<'b> {
        self.records.element((matrix * self.tiles + first_row / self.tile.rows) * RECORD)
    }
}

impl<'b> Scales<'b> {
    pub fn params(b: &'b Builder) -> Scales<'b> {
        Scales { record: b.param(Scalar::Ptr), columns: b.param(Scalar::Ptr), is_last: b.param(Scalar::Bool) }
    }

    pub fn arguments(&self) -> [Val<'b>; 3] {
        [self.record, self.columns, self.is_last]
    }

    /// Whether the tile needs ordinary products.
    pub fn declined(self) -> Val<'b> {
        self.record.element(Scalar::F32, 2 * MOST_ROWS).load(Scalar::Bool)
    }

    /// The true sums of a tile, if they are complete.
    pub fn unbalance(self, tile: Tile, sums: Vec<Val<'b>>) -> Vec<Val<'b>> {
        let read = |start: Val<'b>, at: usize, lanes: usize| start.element(Scalar::F32, at).load(Scalar::F32.x(lanes));
        let true_sum = |((row, vector), &sum): ((usize, usize), &Val<'b>)| {
            let column = 2 * vector * tile.lanes;
            let pairs = || read(self.record, MOST_ROWS + row, 1) + read(self.columns, column + tile.lanes, tile.lanes);
            let sum = if tile.method == Method::Paired { sum - pairs() } else { sum };
            sum * read(self.columns, column, tile.lanes) * read(self.record, row, 1)
        };
        let places = (0..tile.rows).cartesian_product(0..tile.vectors);
        self.is_last.builder().branch(self.is_last, || places.zip(&sums).map(true_sum).collect(), || sums.clone())
    }
}

/// A function that balances the rows of one tile, and writes its record.
fn balancer(tile: Tile, depth: usize, packed_stride: Option<i64>, has_source: bool) -> Function {
    Builder::function("balance", Linkage::Kernel, |b| {
        balance_tile(b, tile, depth, packed_stride, has_source);
        None
    })
}

fn balance_tile<'b>(b: &'b Builder, tile: Tile, depth: usize, packed_stride: Option<i64>, has_source: bool) {
    let packed = Strip::param(b).with_static_stride(packed_stride);
    let (rows, depth_scales, record) = (b.param(Scalar::I64), b.param(Scalar::Ptr), b.param(Scalar::Ptr));
    let source = if has_source { Strip::param(b) } else { packed };
    // A short tile repeats its last row.
    let starts = (0..tile.rows).map(|row| source.row((rows - 1).min(row))).collect_vec();
    let ty = Scalar::F32.x(tile.lanes);
    let read = |row: usize, (at, mask): Place<'b>| {
        let load = |start: Val<'b>| start.element(Scalar::F32, at).load_masked(ty, mask);
        load(starts[row]) * load(depth_scales)
    };

    let totals = sweep(b, depth, tile.lanes, vec![b.int(ty, 0); 2 * tile.rows], |places, totals| {
        let row = |(row, totals): (usize, &[Val<'b>])| {
            if has_source {
                places.iter().for_each(|&(at, _)| source.row(tile.rows + row).element(Scalar::F32, at).prefetch(1));
            }
            let values = places.iter().map(|&place| read(row, place)).collect_vec();
            let pairs = if let [a0, a1, _] = values[..] { a0.mul_add(a1, totals[1]) } else { totals[1] };
            [values.iter().fold(totals[0], |energy, &x| x.mul_add(x, energy)), pairs]
        };
        totals.chunks(2).enumerate().flat_map(row).collect()
    });
    let (energies, pairs): (Vec<Val>, Vec<Val>) = totals.into_iter().tuples().unzip();
    let [energy, peak] = [BinaryOp::Add, BinaryOp::Max].map(|op| reduce_each(&energies, op));

    let usable = energy.gt(EXTREME.recip()) & energy.lt(EXTREME) & peak.lt(energy * DOMINANT);
    // Halving the exponent of the mean square gives a power of two near its root.
    let mean_square = (energy * (1.0 / depth as f64)).bitcast(Scalar::U32);
    let scale = usable.select((mean_square + (128 << 23)) >> 24, 127) << 23;
    let inverse = (scale.like(254 << 23) - scale).bitcast(Scalar::F32);
    record.store(scale.bitcast(Scalar::F32));
    record.element(Scalar::F32, MOST_ROWS).store(reduce_each(&pairs, BinaryOp::Add) * inverse * inverse);
    record.element(Scalar::F32, 2 * MOST_ROWS).store(!usable.reduce(BinaryOp::And));

    sweep(b, depth, tile.lanes, Vec::new(), |places, _| {
        for (&(at, mask), row) in places.iter().cartesian_product(0..tile.rows) {
            let balanced = read(row, (at, mask)) * inverse.shuffle(inverse, vec![row; tile.lanes]);
            packed.row(row).element(Scalar::F32, at).store_masked(balanced, mask);
        }
        Vec::new()
    });
}

/// Where a vector begins along the depth, and its mask if it is short.
type Place<'b> = (Val<'b>, Option<Val<'b>>);

/// Visits each run of three vectors, and then each vector that remains.
fn sweep<'b>(
    b: &'b Builder,
    depth: usize,
    lanes: usize,
    totals: Vec<Val<'b>>,
    visit: impl Fn(&[Place<'b>], &[Val<'b>]) -> Vec<Val<'b>>,
) -> Vec<Val<'b>> {
    let paired = depth - depth % (3 * lanes);
    let totals = b.fold(0, paired, 3 * lanes, &totals, |at, totals| {
        visit(&[0, 1, 2].map(|third| (at + third * lanes, None)), totals)
    });
    let mask = |at: Val<'b>| (!depth.is_multiple_of(lanes)).then(|| b.lanes_below(lanes, b.index(depth) - at));
    b.fold(paired, depth, lanes, &totals, |at, totals| visit(&[(at, mask(at))], totals))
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
