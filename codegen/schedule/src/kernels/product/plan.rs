//! The choices for one product that do not depend on how its rows are blocked.

use std::sync::Arc;

use itertools::Itertools;
use kiln_graph::Expr;
use kiln_graph::formula::Contraction;
use kiln_graph::lower::merging;
use kiln_tensor::{DType, Dim, Var};

use super::balance::Balance;
use super::factors::Factors;
use super::method::{MOST_VECTORS, Method, Sizes, Tile};
use super::micro::Micro;
use crate::kernels::blocks::Rows;
use crate::kernels::frame::Frame;

/// With no more rows than this, fetching the weights takes longer than widening them.
const FEW_ROWS: i64 = 32;

/// With no more rows than this, weights are read about once in a run, and so never found in the cache.
const ONE_BLOCK: i64 = 256;
/// The cycles to balance one vector of a right factor at run time.
const BALANCING_CYCLES: f64 = 12.0;

pub struct Plan {
    pub(super) product: Contraction,
    pub(super) factors: Factors,
    /// The micro-kernels of a whole panel and of the last one.
    pub(super) micros: [Micro; 2],
    /// Whether the right factor comes from beyond the second-level cache for each block.
    pub streamed: bool,
    /// One if products with weights are paired, and otherwise none.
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
        let factors = Factors::new(frame, &product, &rows.batch);
        let left_by_row = factors.left.replace_vars(&merging(&rows.axes, &rows.row));
        let (row, column) = (rows.row.clone(), Var::fresh(Var::count(&product.columns)));
        let [rows, columns, depth] =
            [&row.extent, &column.extent, &factors.length()].map(|size| size.estimate().max(1) as usize);
        // A symbolic width is padded to whole panels, so those must be narrow.
        let most_vectors = if column.extent.as_i64().is_some() { MOST_VECTORS } else { 2 };
        let estimate = |method: Method| {
            let (tile, cycles) = Tile::best(frame.target(), method, Sizes { rows, columns, depth }, most_vectors);
            let is_balanced_late = method == Method::Paired && factors.weights.is_none();
            let vectors = if is_balanced_late { depth * (columns.div_ceil(tile.lanes) + 1) } else { 0 };
            (tile, cycles + BALANCING_CYCLES * vectors as f64)
        };
        let balanced = |(tile, _): (Tile, f64)| {
            let balances = match (&factors.weights, tile.method) {
                (Some(weights), Method::Paired) => {
                    Balance::of(columns, tile.lanes, |stripe| vec![weights.floats(0, &weights.columns[stripe])])?
                }
                _ => Vec::new(),
            };
            Some((tile, balances))
        };
        let tiles = factors.methods(frame).into_iter().map(estimate).sorted_by(|a, b| a.1.total_cmp(&b.1));
        let (tile, balances) = tiles.into_iter().find_map(balanced).expect("the ordinary method always applies");

        let bytes = depth.saturating_mul(columns).saturating_mul(tile.method.factors()[1].size());
        let is_large = bytes > frame.target().cache_bytes / 4;
        let is_cold =
            factors.weights.is_some() && row.extent.at_most(ONE_BLOCK) && bytes > frame.target().cache_bytes / 32;
        let streamed = is_large || is_cold;
        let may_narrow = row.extent.as_i64().is_none_or(|rows| rows <= FEW_ROWS) && tile.method.sum() == DType::F32;
        let narrow = is_large
            && may_narrow
            && tile.vectors > 1
            && factors.weights.as_ref().is_some_and(|weights| weights.is_narrow());
        let micro =
            |tile| if factors.weights.is_some() { Micro::for_weights(tile, narrow) } else { Micro::for_data(tile) };
        // Panels that are packed at run time are all as wide as a whole one.
        let vectors =
            if factors.weights.is_some() { (columns - 1) % tile.columns() / tile.lanes + 1 } else { tile.vectors };
        let micros = [tile, Tile { vectors, ..tile }].map(micro);
        Plan {
            chunk: chunk(frame, tile, &factors.length(), &row.extent),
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
        let [full, last] = self.micros.map(Micro::step_bytes);
        ((self.panels() - 1) * full + last) * self.steps()
    }

    pub(super) fn steps(&self) -> Dim {
        self.factors.length().div_ceil(self.tile().method.group())
    }
}

/// Into how many steps to cut a product that is too deep for many rows and two panels to share the second-level cache.
fn chunk(frame: &Frame, tile: Tile, length: &Dim, rows: &Dim) -> Option<usize> {
    let steps = length.div_ceil(tile.method.group());
    let most = frame.target().cache_bytes / 32 / (tile.columns() * tile.scalar().size());
    let even = steps.as_usize().map_or(most, |steps| steps.div_ceil(steps.div_ceil(most)));
    (!steps.at_most(4 * most) && !rows.at_most(tile.rows)).then(|| even.next_multiple_of(3 * tile.lanes))
}

fn left_stride(frame: &Frame, left: &Expr, factors: &Factors, method: Method, row: &Var) -> Option<Dim> {
    let (id, offset) = left.as_flat_load()?;
    let start = offset - factors.position();
    let in_place = frame.constant(id).is_none()
        && left.dtype() == method.factors()[0]
        && factors.length().modulo(method.group()) == 0
        && factors.depth.iter().all(|var| !start.depends_on(var));
    start.stride(row).filter(|_| in_place)
}
