//! When one formula may be substituted into another.

use itertools::Itertools;
use kiln_graph::formula::{Contraction, Kind};
use kiln_graph::lower::{Assignment, merging};
use kiln_graph::{Expr, Formula};
use kiln_tensor::{Dim, Var};

use super::obstacle::Obstacle;
use crate::views::has_small_indices;

/// `consumer` with `producer` in the place of the array `id`, if that repeats no work and spoils no schedule.
pub fn merge(consumer: &Formula, id: usize, producer: &Formula) -> Result<Formula, Obstacle> {
    let mut sites = Vec::new();
    consumer.body().for_each(|part| {
        sites.extend(part.as_load().filter(|(array, _)| array.id() == id).map(|(_, index)| (part, index)))
    });
    let (site, index) = sites.into_iter().all_equal_value().map_err(|_| Obstacle::SeveralLoads)?;
    if producer.body().reduces() {
        check_epilogue(consumer, site, producer)?;
    } else if !is_padding(producer) {
        Obstacle::RepeatsWork.unless((evaluations(consumer, site) - producer.shape().count()).estimate() <= 0)?;
    }
    let merged = consumer.map_body(|body| body.replace(site, &producer.at(index)));
    Obstacle::LargeIndices.unless(has_small_indices(merged.body()))?;
    Obstacle::SpoilsProduct.unless(keeps_product(producer, &merged))?;
    Ok(merged)
}

/// An epilogue has no reduction of its own, and takes each element in the producer's order, unconditionally.
fn check_epilogue(consumer: &Formula, site: &Expr, producer: &Formula) -> Result<(), Obstacle> {
    Obstacle::TwoReductions.unless(!consumer.body().reduces())?;
    let in_order = site.as_flat_load().is_some_and(|(_, offset)| offset == consumer.shape().offset(&consumer.index()));
    Obstacle::Reordered.unless(in_order && consumer.shape().count() == producer.shape().count())?;
    let conditional = |part: &Expr| {
        matches!(part.kind(), Kind::Guard { .. } | Kind::Lookup { .. }) && part.any(|inner| inner == site)
    };
    Obstacle::Conditional.unless(!consumer.body().any(conditional))
}

/// Padding costs a window no more than its own bounds do.
fn is_padding(producer: &Formula) -> bool {
    matches!(producer.body().kind(), Kind::Guard { inside, outside, .. } if inside.as_load().is_some() && outside.as_number().is_some())
}

/// How many times a schedule evaluates one part of a formula.
fn evaluations(formula: &Formula, site: &Expr) -> Dim {
    let holds_site = |part: &Expr| part.any(|inner| inner == site);
    // The factors of a product are packed before they are multiplied.
    if let Some(product) = Contraction::of(formula)
        && let Ok(factor) =
            [&product.left, &product.right].into_iter().filter(|factor| holds_site(factor)).exactly_one()
    {
        return Var::count(&factor.free_vars());
    }
    if !formula.body().reduces() {
        return formula.shape().count();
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
