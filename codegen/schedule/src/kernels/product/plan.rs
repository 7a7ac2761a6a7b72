//! The choices for one product that do not depend on how its rows are blocked.

use std::sync::Arc;

use itertools::Itertools;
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

pub struct Plan {
    pub(super) product: Contraction,
    pub(super) factors: Factors,
    /// The micro-kernels of a whole panel and of the last one.
    pub(super) micros: [Micro; 2],
    /// One if products are paired, and otherwise none.
    pub(super) balances: Arc<[Balance]>,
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
        factors.left = factors.left.replace_vars(&merging(&rows.axes, &rows.row));
        let (row, column) = (rows.row.clone(), Var::fresh(Var::count(&product.columns)));
        let [rows, columns, depth] =
            [&row.extent, &column.extent, &factors.length()].map(|size| size.estimate().max(1) as usize);
        // A symbolic width is padded to whole panels, so those must be narrow.
        let most_vectors = if column.extent.as_i64().is_some() { MOST_VECTORS } else { 2 };
        let tiles = factors
            .methods(frame)
            .into_iter()
            .map(|method| Tile::best(frame.target(), method, Sizes { rows, columns, depth }, most_vectors));
        let balanced = |(tile, _): (Tile, f64)| match (&factors.weights, tile.method) {
            (Some(weights), Method::Paired) => Some((
                tile,
                Balance::of(columns, tile.lanes, |stripe| vec![weights.floats(0, &weights.columns[stripe])])?,
            )),
            _ => Some((tile, Vec::new())),
        };
        let (tile, balances) =
            tiles.sorted_by(|a, b| a.1.total_cmp(&b.1)).find_map(balanced).expect("the ordinary method always applies");

        let streamed = depth.saturating_mul(columns) > frame.target().cache_bytes / 4 / tile.method.factors()[1].size();
        let may_narrow = row.extent.as_i64().is_none_or(|rows| rows <= FEW_ROWS) && tile.method.sum() == DType::F32;
        let narrow = streamed
            && may_narrow
            && tile.vectors > 1
            && factors.weights.as_ref().is_some_and(|weights| weights.is_narrow());
        let full = Micro::new(tile, narrow, streamed);
        // Panels that are packed at run time are all as wide as a whole one.
        let vectors =
            if factors.weights.is_some() { (columns - 1) % tile.columns() / tile.lanes + 1 } else { tile.vectors };
        let micros = [full, Micro::new(Tile { vectors, ..tile }, narrow, streamed)];
        Plan {
            left_stride: left_stride(frame, &factors, tile.method, &row),
            product,
            factors,
            micros,
            balances: balances.into(),
            row,
            column,
        }
    }

    pub fn tile(&self) -> Tile {
        self.micros[0].tile
    }

    pub fn has_weights(&self) -> bool {
        self.factors.weights.is_some()
    }

    pub fn panels(&self) -> Dim {
        self.column.extent.div_ceil(self.tile().columns())
    }

    /// The bytes of one row of the left factor.
    pub fn left_row_bytes(&self) -> Dim {
        self.factors.length() * self.tile().method.factors()[0].size()
    }

    /// The bytes of the panels of one batch item.
    pub fn right_bytes(&self) -> Dim {
        let [full, last] = self.micros.map(Micro::step_bytes);
        ((self.panels() - 1) * full + last) * self.steps()
    }

    pub(super) fn steps(&self) -> Dim {
        self.factors.length().div_ceil(self.tile().method.group())
    }

    /// Into how many steps to cut a panel that would not stay in the second-level cache while the next is fetched.
    pub(super) fn chunk(&self, frame: &Frame) -> Option<usize> {
        let most = frame.target().cache_bytes / 4 / self.micros[0].step_bytes();
        let even = self.steps().as_usize().map_or(most, |steps| steps.div_ceil(steps.div_ceil(most)));
        (!self.steps().at_most(most)).then(|| even.next_multiple_of(3 * self.tile().lanes))
    }
}

fn left_stride(frame: &Frame, factors: &Factors, method: Method, row: &Var) -> Option<Dim> {
    let (id, offset) = factors.left.as_flat_load()?;
    let start = offset - factors.position();
    let in_place = frame.constant(id).is_none()
        && factors.left.dtype() == method.factors()[0]
        && factors.length().modulo(method.group()) == 0
        && factors.depth.iter().all(|var| !start.depends_on(var));
    start.stride(row).filter(|_| in_place)
}
