//! When one formula may be substituted into another.

use itertools::Itertools;
use kiln_graph::formula::{Contraction, Kind};
use kiln_graph::lower::{Assignment, merging};
use kiln_graph::{Expr, Formula, Value};
use kiln_tensor::{Dim, Var};

use crate::simplify::has_small_indices;

/// The most parts in a merged formula. It bounds the depth of recursion, and keeps fusing a long chain linear.
const LARGEST: usize = 128;

/// `consumer` with `producer` in the place of `value`, if that repeats no work and spoils no schedule.
pub fn merge(consumer: &Formula, value: Value, producer: &Formula) -> Option<Formula> {
    let parts = consumer.body().parts();
    if parts.len() + producer.body().parts().len() > LARGEST {
        return None;
    }
    let site = parts
        .iter()
        .filter(|part| part.as_load().is_some_and(|(array, _)| array.value() == value))
        .exactly_one()
        .ok()?;
    let (_, index) = site.as_load()?;
    let allowed = if producer.body().reduces() {
        is_epilogue(consumer, site, producer)
    } else {
        is_padding(producer) || (evaluations(consumer, site) - producer.shape().count()).estimate() <= 0
    };
    let merged = allowed.then(|| consumer.map_body(|body| body.replace(site, &producer.at(index))))?;
    (has_small_indices(merged.body()) && keeps_product(producer, &merged)).then_some(merged)
}

/// Whether the consumer takes each element in the producer's order, unconditionally, and has no reduction of its own.
fn is_epilogue(consumer: &Formula, site: &Expr, producer: &Formula) -> bool {
    let conditional =
        |part: &Expr| matches!(part.kind(), Kind::Guard { .. } | Kind::Lookup { .. }) && part.parts().contains(site);
    site.as_flat_load().is_some_and(|(_, offset)| offset == consumer.shape().offset(&consumer.index()))
        && consumer.shape().count() == producer.shape().count()
        && !consumer.body().reduces()
        && !consumer.body().parts().iter().any(conditional)
}

/// Padding costs a window no more than its own bounds do.
fn is_padding(producer: &Formula) -> bool {
    matches!(producer.body().kind(), Kind::Guard { inside, outside, .. } if inside.as_load().is_some() && outside.as_number().is_some())
}

/// How many times a schedule evaluates one part of a formula.
fn evaluations(formula: &Formula, site: &Expr) -> Dim {
    let holds_site = |part: &Expr| part.parts().contains(site);
    // The factors of a product are packed before they are multiplied.
    if let Some(product) = Contraction::of(formula)
        && let Ok(factor) =
            [&product.left, &product.right].into_iter().filter(|factor| holds_site(factor)).exactly_one()
    {
        return Var::count(&factor.free_vars());
    }
    let loops = formula
        .body()
        .parts()
        .into_iter()
        .filter(|part| matches!(part.kind(), Kind::Reduce { .. }) && holds_site(part));
    loops.map(|reduction| Var::count(reduction.own_vars())).product::<Dim>() * formula.shape().count()
}

/// Whether a product is still one of the same width, with an epilogue that steps evenly through its columns.
fn keeps_product(producer: &Formula, merged: &Formula) -> bool {
    let Some(before) = Contraction::of(producer) else { return true };
    let Some(after) = Contraction::of(merged) else { return false };

    let column = Var::fresh(Var::count(&after.columns));
    let epilogue = merged.map_body(|body| body.replace(&after.sum, &after.sum.like(0)));
    let across = Assignment::of(&epilogue, 0).value.replace_vars(&merging(&after.columns, &column));
    Var::count(&before.columns) == column.extent
        && before.batch.is_empty() == after.batch.is_empty()
        && across.varying_dims().iter().all(|dim| dim.stride(&column).is_some())
}
