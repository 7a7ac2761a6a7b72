//! The choices for one product that do not depend on how its rows are blocked.

use std::sync::Arc;

use itertools::Itertools;
use kiln_graph::Expr;
use kiln_graph::formula::Contraction;
use kiln_graph::lower::merging;
use kiln_tensor::{DType, Dim, Var};

use super::balance::Balance;
use super::coding::Coding;
use super::decoder::FEW_ROWS;
use super::factors::Factors;
use super::method::{MOST_VECTORS, Method, Sizes, Tile};
use super::micro::Micro;
use super::panels::Matrices;
use crate::kernels::blocks::Rows;
use crate::kernels::frame::Frame;
use crate::{DotProducts, Precision};

/// With no more rows than this, fetching the weights takes longer than widening them.
const NARROW_ROWS: i64 = 32;

/// With no more rows than this, weights are read about once in a run, and so never found in the cache.
const ONE_BLOCK: i64 = 256;
/// The cycles to balance one vector of a right factor at run time, and to round one.
const BALANCING_CYCLES: f64 = 12.0;
const ROUNDING_CYCLES: f64 = 3.0;

pub struct Plan {
    pub(super) product: Contraction,
    pub(super) factors: Factors,
    /// The micro-kernels of a whole panel and of the last one.
    pub(super) micros: [Micro; 2],
    /// Whether the right factor comes from beyond the second-level cache for each block.
    pub streamed: bool,
    /// How the weights are stored, if not as the micro-kernels read them.
    pub(super) coding: Option<Coding>,
    /// One if weights are scaled, and otherwise none.
    pub(super) balances: Arc<[Balance]>,
    /// The most steps that a micro-kernel takes, if a panel has more.
    pub(super) chunk: Option<usize>,
    /// The left factor in terms of `row`.
    pub(super) left_by_row: Expr,
    /// The stride between rows, if the left factor can be read where it lies.
    pub(super) left_stride: Option<Dim>,
    pub(super) row: Var,
    pub(super) column: Var,
}

impl Plan {
    /// Whether register tiles beat plain vector loops.
    pub fn suits(frame: &Frame, product: &Contraction) -> bool {
        let count = |vars: &[Var]| Var::count(vars).estimate();
        let known = product.right.loads().iter().all(|(array, _)| frame.constant(array.id()).is_some());
        let dtype = product.sum.dtype();
        frame.target().registers > 0
            && (dtype.is_float() || dtype.size() >= 4)
            && 4 * count(&product.columns) >= frame.target().lanes() as i64
            && (known || count(&product.rows) >= 4)
            && [&product.batch, &product.rows, &product.columns, &product.depth].iter().all(|vars| count(vars) > 0)
    }

    pub fn new(frame: &Frame, product: Contraction, rows: &Rows) -> Plan {
        let mut factors = Factors::new(frame, &product, &rows.batch);
        let left_by_row = factors.left.replace_vars(&merging(&rows.axes, &rows.row));
        let (row, column) = (rows.row.clone(), Var::fresh(Var::count(&product.columns)));
        let [columns, depth] = [&column.extent, &factors.length()].map(|size| size.estimate().max(1) as usize);
        let (cache, count) = (frame.target().cache_bytes, depth.saturating_mul(columns));
        let coding = (count > cache / 16).then(|| coding(frame, &mut factors)).flatten();
        let (tile, balances) = fastest(frame, &factors, coding.is_some(), [&row.extent, &column.extent]);

        let bytes = count.saturating_mul(tile.method.factors()[1].size());
        let is_large = bytes > cache / 4;
        let is_cold = factors.weights.is_some() && row.extent.at_most(ONE_BLOCK) && bytes > cache / 32;
        let streamed = is_large || is_cold || coding.is_some();
        let may_narrow =
            row.extent.as_i64().is_none_or(|rows| rows <= NARROW_ROWS) && tile.method.factors()[1] == DType::F32;
        let is_packed = factors.weights.is_some() && coding.is_none();
        let narrow =
            is_packed && is_large && may_narrow && tile.vectors > 1 && factors.weights.iter().all(Matrices::is_narrow);
        let micro = |tile| if is_packed { Micro::for_weights(tile, narrow) } else { Micro::for_data(tile) };
        // Panels that are packed at run time are all as wide as a whole one.
        let vectors =
            if factors.weights.is_some() { (columns - 1) % tile.columns() / tile.lanes + 1 } else { tile.vectors };
        let micros = [tile, Tile { vectors, ..tile }].map(micro);
        Plan {
            chunk: chunk(frame, tile, coding, &factors.length(), &row.extent),
            coding,
            left_stride: left_stride(frame, &left_by_row, &factors, tile.method, &row),
            left_by_row,
            product,
            factors,
            micros,
            balances: balances.into(),
            streamed,
            row,
            column,
        }
    }

    pub fn tile(&self) -> Tile {
        self.micros[0].tile
    }

    pub fn product(&self) -> &Contraction {
        &self.product
    }

    pub fn has_weights(&self) -> bool {
        self.factors.weights.is_some()
    }

    pub fn panels(&self) -> Dim {
        self.column.extent.div_ceil(self.tile().columns())
    }

    /// The bytes of one row of the left factor that are in use at a time.
    pub fn left_row_bytes(&self) -> Dim {
        let method = self.tile().method;
        self.chunk.map_or(self.factors.length(), |chunk| (chunk * method.group()).into()) * method.factors()[0].size()
    }

    /// The bytes of the panels of one batch item.
    pub fn right_bytes(&self) -> Dim {
        let [full, last] = self.micros.map(|micro| self.panel_bytes(micro, &self.steps()));
        (self.panels() - 1) * full + last
    }

    /// The bytes of so many steps of a panel.
    pub(super) fn panel_bytes(&self, micro: Micro, steps: &Dim) -> Dim {
        let [unit, bytes] = self.storage_unit(micro);
        steps.div_floor(unit) * bytes
    }

    /// The fewest steps of a panel that are stored together, and their bytes.
    pub(super) fn storage_unit(&self, micro: Micro) -> [usize; 2] {
        let coded = |coding: Coding| [coding.block / micro.tile.method.group(), coding.block_bytes(micro.tile)];
        self.coding.map_or([1, micro.step_bytes()], coded)
    }

    pub(super) fn steps(&self) -> Dim {
        self.factors.length().div_ceil(self.tile().method.group())
    }
}

/// The coding that holds the weights. Where bytes cannot be multiplied, [`Precision::Int8`] at least stores them.
fn coding(frame: &Frame, factors: &mut Factors) -> Option<Coding> {
    let only_stores = frame.kernels.precision == Precision::Int8
        && matches!(frame.target().dot, DotProducts::Absent | DotProducts::Words);
    let weights = factors.weights.as_mut().filter(|weights| factors.sum == DType::F32 && weights.batch.len() == 1)?;
    Coding::of(weights).or_else(|| only_stores.then(|| Coding::impose(weights))?)
}

/// The tile of the fastest method that the weights allow, and their scales for it.
fn fastest(frame: &Frame, factors: &Factors, is_coded: bool, [rows, columns]: [&Dim; 2]) -> (Tile, Vec<Balance>) {
    let mut methods = factors.methods(frame);
    // Codes are decoded to `float` or to integers, and not at all for a few rows.
    let decodes = |method: &Method| *method != Method::BFLOAT && !(method.is_scaled() && rows.at_most(FEW_ROWS));
    methods.retain(|method| !is_coded || decodes(method));
    let most_vectors = match columns.as_i64() {
        // A symbolic width is padded to whole panels, so those must be narrow.
        None => 2,
        // Each vector of codes needs registers for its scale, its zero point and its partial sums.
        Some(_) if is_coded => frame.target().registers / 8,
        Some(_) => MOST_VECTORS,
    };
    let [rows, columns, depth] = [rows, columns, &factors.length()].map(|size| size.estimate().max(1) as usize);
    let estimate = |method: Method| {
        let (tile, cycles) = Tile::best(frame.target(), method, Sizes { rows, columns, depth }, most_vectors);
        let is_scaled_late = method.is_scaled() && factors.weights.is_none();
        let vectors = if is_scaled_late { depth * (columns.div_ceil(tile.lanes) + 1) } else { 0 };
        (tile, cycles + if method.is_rounded() { ROUNDING_CYCLES } else { BALANCING_CYCLES } * vectors as f64)
    };
    let scaled = |(tile, _): (Tile, f64)| match factors.weights.as_ref().filter(|_| tile.method.is_scaled()) {
        Some(weights) => {
            let read = |stripe| vec![weights.floats(0, &weights.columns[stripe])];
            Some((tile, Balance::of(columns, tile, is_coded, read)?))
        }
        None => Some((tile, Vec::new())),
    };
    let mut tiles = methods.into_iter().map(estimate).sorted_by(|a, b| a.1.total_cmp(&b.1));
    tiles.find_map(scaled).expect("the ordinary method always applies")
}

/// Into how many steps to cut a product that is too deep for many rows and two panels to share the second-level cache.
fn chunk(frame: &Frame, tile: Tile, coding: Option<Coding>, length: &Dim, rows: &Dim) -> Option<usize> {
    let steps = length.div_ceil(tile.method.group());
    let most = frame.target().cache_bytes / 32 / (tile.columns() * tile.scalar().size());
    let even = steps.as_usize().map_or(most, |steps| steps.div_ceil(steps.div_ceil(most)));
    // A chunk holds whole runs of pairs, and whole blocks of codes.
    let granule = 3 * tile.lanes.max(coding.map_or(1, |coding| coding.block / tile.method.group()));
    (!steps.at_most(4 * most) && !rows.at_most(tile.rows)).then(|| even.next_multiple_of(granule))
}

fn left_stride(frame: &Frame, left: &Expr, factors: &Factors, method: Method, row: &Var) -> Option<Dim> {
    let (id, offset) = left.as_flat_load()?;
    let start = offset - factors.position();
    let in_place = frame.constant(id).is_none()
        && left.dtype() == method.sources()[0]
        && (method.is_rounded() || factors.length().modulo(method.group()) == 0)
        && factors.depth.iter().all(|var| !start.depends_on(var));
    start.stride(row).filter(|_| in_place)
}
