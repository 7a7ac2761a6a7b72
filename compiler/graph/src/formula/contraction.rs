//! Recognises matrix products, of which convolutions are a kind.

use itertools::Itertools;
use kiln_tensor::Var;

use super::{Array, Expr, Formula, Kind, MapOp, ReduceOp};

/// A formula seen as `epilogue(sum over depth of left[batch, rows, depth] * right[batch, depth, columns])`.
///
/// Axes of size 1 are in none of the lists.
#[derive(Clone, Debug)]
pub struct Contraction {
    /// The sum, as it occurs in the formula.
    pub sum: Expr,
    /// The variables of the sum.
    pub depth: Vec<Var>,
    /// The factor that does not depend on the columns.
    pub left: Expr,
    /// The factor that does not depend on the rows.
    pub right: Expr,
    /// The axes that both factors depend on.
    pub batch: Vec<Var>,
    /// The axes that `right` does not depend on.
    pub rows: Vec<Var>,
    /// The axes that only `right` depends on. There is at least one.
    pub columns: Vec<Var>,
}

impl Expr {
    /// The variables and the two factors, if it sums the products of different factors. Each [`Contraction`] has such a
    /// sum, and so do depthwise convolutions and dot products.
    pub fn as_sum_of_products(&self) -> Option<(&[Var], [&Expr; 2])> {
        let Kind::Reduce { op: ReduceOp::Sum, vars, body } = self.kind() else { return None };
        let [a, b] = body.as_map(MapOp::Mul)? else { return None };
        (a != b).then_some((vars, [a, b]))
    }
}

impl Contraction {
    /// Both ways to see a formula as a product, those with the factors as written first.
    pub fn readings(formula: &Formula) -> Vec<Contraction> {
        if !formula.body().reduces() {
            return Vec::new();
        }
        let parts = formula.body().borrowed_parts();
        let Ok(&sum) = parts.iter().filter(|part| matches!(part.kind(), Kind::Reduce { .. })).exactly_one() else {
            return Vec::new();
        };
        let conditional =
            |part: &&Expr| matches!(part.kind(), Kind::Guard { .. } | Kind::Lookup { .. }) && part.reduces();
        let Some((depth, [a, b])) = sum.as_sum_of_products().filter(|_| !parts.iter().any(conditional)) else {
            return Vec::new();
        };
        let read = |(left, right): (&Expr, &Expr)| {
            let axes = formula.axes().into_iter().filter(|axis| axis.extent != 1);
            let (shared, rows): (Vec<Var>, Vec<Var>) = axes.partition(|axis| right.depends_on(axis));
            let (batch, columns): (Vec<Var>, Vec<Var>) = shared.into_iter().partition(|axis| left.depends_on(axis));
            let (sum, depth, left, right) = (sum.clone(), depth.to_vec(), left.clone(), right.clone());
            // Without rows, each batch item uses its right factor once: a depthwise convolution is not a product.
            let reuses = !columns.is_empty() && (batch.is_empty() || !rows.is_empty());
            reuses.then_some(Contraction { sum, depth, left, right, batch, rows, columns })
        };
        [(a, b), (b, a)].into_iter().filter_map(read).collect()
    }

    /// Whether its columns are exactly the axes after the first `rows`, as a stage of a kernel needs.
    pub fn splits_at(&self, rows: usize) -> bool {
        let is_leading = |axis: &Var| axis.id < rows as u64;
        !is_leading(&self.columns[0]) && self.batch.iter().chain(&self.rows).all(is_leading)
    }

    /// Whether its right factor reads nothing but constants.
    pub fn has_weights(&self, is_constant: impl Fn(&Array) -> bool) -> bool {
        self.right.loads().iter().all(|(array, _)| is_constant(array))
    }

    /// The reading whose columns are the formula's last axes, so that they are contiguous in its result.
    pub fn of(formula: &Formula) -> Option<Contraction> {
        Contraction::readings(formula).into_iter().find(|product| product.splits_at(product.columns[0].id as usize))
    }
}
