//! Drops the taps of a filter that meet only padding, as most do on data that is shorter than the filter.

use kiln_graph::formula::{Kind, MapOp, ReduceOp};
use kiln_graph::{Expr, Formula, Graph};
use kiln_tensor::{Dim, Var};

use crate::simplify::rewrite_formulas;

/// Shortens each sum of padded data times finite weights to the taps that can meet the data.
pub fn trim(graph: &Graph) -> Graph {
    let is_unpadded =
        |formula: &Formula| !formula.body().parts().iter().any(|part| matches!(part.kind(), Kind::Guard { .. }));
    rewrite_formulas(graph, is_unpadded, |rewriter, id, formula| {
        let trimmed = formula.map_body(|body| body.rewrite(|part| trim_sum(&rewriter.new, part)));
        rewriter.compute(id, trimmed)
    })
}

fn trim_sum(graph: &Graph, sum: &Expr) -> Option<Expr> {
    let Kind::Reduce { op: ReduceOp::Sum, vars, body } = sum.kind() else { return None };
    let [data, weight] = body.as_map(MapOp::Mul)? else { return None };
    let Kind::Guard { bounds, outside, .. } = data.kind() else { return None };

    let (mut kept, mut shifts) = (Vec::new(), Vec::new());
    for var in vars {
        let is_padding =
            |tap: &i64| bounds.iter().any(|bound| bound.replace_vars(&[(var.clone(), (*tap).into())]).at_most(-1));
        let meeting = var.extent.as_i64().and_then(|taps| {
            let range = (0..taps).find(|tap| !is_padding(tap))?..(0..taps).rfind(|tap| !is_padding(tap))? + 1;
            (range != (0..taps)).then_some(range)
        });
        kept.push(meeting.as_ref().map_or(var.clone(), |taps| Var::fresh(Dim::from(taps.end - taps.start))));
        shifts.extend(meeting.map(|taps| (var.clone(), kept[kept.len() - 1].index() + taps.start)));
    }
    let is_finite =
        || Some(graph.constant(weight.as_load()?.0.value())?.to_f64s()?.iter().all(|weight| weight.is_finite()));
    (!shifts.is_empty() && outside.as_number() == Some(0.0) && is_finite()?)
        .then(|| body.replace_vars(&shifts).reduce_over(ReduceOp::Sum, kept))
}
