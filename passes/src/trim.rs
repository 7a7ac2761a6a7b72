//! Drops the taps of a filter that meet only padding, as most do on data that is shorter than the filter.

use kiln_graph::formula::{Kind, MapOp, ReduceOp};
use kiln_graph::{Expr, Formula, Graph};
use kiln_tensor::{Dim, Var};

use crate::rewrite::{Draft, rewrite_formulas};

/// Shortens each sum of padded data times finite weights to the taps that can meet the data.
pub fn trim(graph: &Graph) -> Graph {
    rewrite_formulas(graph, Formula::reduces, |draft, formula| {
        let trimmed = formula.map_body(|body| body.rewrite(|part| trim_sum(draft, part)));
        (trimmed != *formula).then(|| draft.compute(trimmed))
    })
}

fn trim_sum(draft: &Draft, sum: &Expr) -> Option<Expr> {
    let Kind::Reduce { op: ReduceOp::Sum, vars, body } = sum.kind() else { return None };
    let [data, weight] = body.as_map(MapOp::Mul)? else { return None };
    let Kind::Guard { bounds, outside, .. } = data.kind() else { return None };
    let (filter, _) = weight.as_load().filter(|(array, _)| draft.is_constant(array))?;

    let (mut kept, mut shifts) = (Vec::new(), Vec::new());
    for var in vars {
        let is_padding =
            |tap: &i64| bounds.iter().any(|bound| bound.replace_vars(&[(var.clone(), (*tap).into())]).at_most(-1));
        // A view can repeat a few weights over more taps than there is time to try.
        let meeting = var.extent.as_i64().filter(|&taps| filter.shape().count().at_least(taps)).and_then(|taps| {
            let range = (0..taps).find(|tap| !is_padding(tap))?..(0..taps).rfind(|tap| !is_padding(tap))? + 1;
            (range != (0..taps)).then_some(range)
        });
        kept.push(meeting.as_ref().map_or(var.clone(), |taps| Var::fresh(Dim::from(taps.end - taps.start))));
        shifts.extend(meeting.map(|taps| (var.clone(), kept[kept.len() - 1].index() + taps.start)));
    }
    (!shifts.is_empty() && outside.as_number() == Some(0.0) && draft.weights(filter)?.is_finite())
        .then(|| body.replace_vars(&shifts).reduce_over(ReduceOp::Sum, kept))
}
