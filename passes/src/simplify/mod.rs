//! Makes views free, and applies algebraic identities.

mod algebra;

use kiln_graph::{Formula, Graph};

use crate::rewrite::rewrite_formulas;

/// Reads through views and scalar constants, drops operations that change nothing, and bypasses copies.
pub fn simplify(graph: &Graph) -> Graph {
    let may_change =
        |formula: &Formula| formula.as_view().is_some() || formula.body().any(|part| algebra::simplify(part).is_some());
    rewrite_formulas(graph, may_change, |draft, formula| {
        let simpler = formula.map_body(|body| body.rewrite(algebra::simplify));
        let copied = simpler.as_reshape().filter(|source| source.shape() == formula.shape()).cloned();
        copied.or_else(|| (simpler != *formula).then(|| draft.compute(simpler)))
    })
}
