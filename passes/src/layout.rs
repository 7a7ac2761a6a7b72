//! Chooses the order in which the axes of each tensor lie in memory.
//!
//! A product puts the columns of its weights innermost, which for a convolution is channels-last, and every other
//! formula follows the first operand that it reads whole. A view restores the original order and is read through by
//! whatever comes next, so elements move only where a model's input or output demands it.

use std::cmp::Reverse;

use itertools::Itertools;
use kiln_graph::formula::{Contraction, Kind};
use kiln_graph::{Array, Expr, Formula, Graph};
use kiln_tensor::{Atom, Dim, Shape, Var};

use crate::rewrite::{Draft, rewrite_formulas};

/// With fewer channels than this, windows are gathered faster along their taps.
const MANY_CHANNELS: i64 = 8;

/// Reorders the axes of every formula that gains by it.
pub fn layout(graph: &Graph) -> Graph {
    rewrite_formulas(graph, may_be_reordered, |draft, formula| {
        let channels = convolved_channels(draft, formula).or_else(|| sampled_channels(draft, formula));
        let over_copy = channels.and_then(|read| with_channels_last(draft, formula, read));
        let formula = over_copy.as_ref().unwrap_or(formula);
        let order = preferred_order(draft, formula).filter(|order| !order.is_sorted());
        let Some(order) = order else { return Some(draft.compute(over_copy?)) };

        // Axes of size 1 stay where they are.
        let mut sources = (0..formula.shape().len()).collect_vec();
        for (place, axis) in order.iter().sorted().zip(&order) {
            sources[place.id as usize] = axis.id as usize;
        }
        let restored = store_permuted(draft, formula, &sources);
        Some(draft.compute(restored))
    })
}

/// Whether a formula has a reduction or a lookup, or reads an array other than along its own axes in their order.
fn may_be_reordered(formula: &Formula) -> bool {
    let axis = |at: &Dim| match at.terms() {
        [term] if let [Atom::Var(axis)] = &term.factors[..] => Some(axis.id),
        _ => None,
    };
    let follows = |index: &[Dim]| {
        let axes = index.iter().filter(|at| at.has_vars()).map(axis);
        axes.clone().all(|axis| axis.is_some()) && axes.is_sorted_by(|a, b| a < b)
    };
    formula.body().binds_vars() || formula.body().any(|part| part.as_load().is_some_and(|(_, index)| !follows(index)))
}

/// Adds a formula with its axes in the order `sources`, and gives the view of that which has the original order.
fn store_permuted(draft: &mut Draft, formula: &Formula, sources: &[usize]) -> Formula {
    let permute = |index: &[Dim]| sources.iter().map(|&axis| index[axis].clone()).collect_vec();
    let restore = |index: &[Dim]| sources.iter().zip(index).sorted().map(|(_, at)| at.clone()).collect_vec();
    let permuted = Formula::new(Shape::from(permute(formula.shape())), |index| formula.at(&restore(index)));
    let stored = draft.compute(permuted);
    Formula::new(formula.shape(), |index| stored.at(&permute(index)))
}

fn has_weights(draft: &Draft, product: &Contraction) -> bool {
    product.has_weights(|array| draft.is_constant(array))
}

/// A load, and the axis of its array that holds the channels.
type Channels = (Array, Vec<Dim>, usize);

/// The data of a convolution, if that has many channels.
fn convolved_channels(draft: &Draft, formula: &Formula) -> Option<Channels> {
    let product = Contraction::readings(formula).into_iter().find(|product| has_weights(draft, product))?;
    let (data, index) = product.left.loads().into_iter().find(|(_, index)| formula.is_window(index))?;
    // Small groups share vectors, so many of them are as good as many channels.
    let longest = product.depth.iter().max_by_key(|var| var.extent.estimate());
    let channel = product.batch.iter().chain(longest).find(|var| var.extent.at_least(MANY_CHANNELS))?;
    let axis = index.iter().position(|at| at.depends_on(channel))?;
    Some((data, index, axis))
}

/// The data of an interpolation, if that has many channels and is read often enough to repay a copy.
fn sampled_channels(draft: &Draft, formula: &Formula) -> Option<Channels> {
    let (data, index) = sampled_loads(draft, formula).into_iter().next().filter(|_| formula.body().reduces())?;
    let axes = formula.axes();
    let is_own = |at: &Dim| at.as_var().is_some_and(|var| axes.contains(var));
    let axis = index.iter().rposition(is_own).filter(|&axis| data.shape()[axis].at_least(2 * MANY_CHANNELS))?;
    // An interpolation along one axis at a time keeps its rows contiguous.
    let is_scattered = index[axis + 1..].iter().filter(|at| at.has_vars()).count() > 1;
    (is_scattered && data.shape().count().estimate() / 2 <= formula.shape().count().estimate())
        .then_some((data, index, axis))
}

/// The formula over a channels-last copy of an array, unless its channels are last already.
fn with_channels_last(draft: &mut Draft, formula: &Formula, read: Channels) -> Option<Formula> {
    let (data, index, axis) = read;
    data.shape()[axis + 1..].iter().any(|size| *size != 1).then(|| {
        let sources = (0..data.rank()).sorted_by_key(|&other| other == axis).collect_vec();
        let copy = store_permuted(draft, &Formula::new(data.shape(), |index| data.at(index)), &sources);
        formula.map_body(|body| body.replace(&data.at(&index), &copy.at(&index)))
    })
}

/// The axes that are longer than 1, outermost first, if the formula has a preference.
fn preferred_order(draft: &Draft, formula: &Formula) -> Option<Vec<Var>> {
    let axes = formula.axes().into_iter().filter(|axis| axis.extent != 1).collect_vec();
    let rank = |product: &Contraction| Reverse((has_weights(draft, product), product.columns.last() == axes.last()));
    match Contraction::readings(formula).into_iter().min_by_key(rank) {
        Some(product) => {
            let outer = [&product.batch[..], &product.rows].concat();
            // Weights are packed once for all batch items; any other right factor once for each, so those go outermost.
            let followed =
                has_weights(draft, &product).then(|| order_in_memory(draft, &product.left, &outer)).flatten();
            Some([followed.unwrap_or(outer), product.columns].concat())
        }
        None if formula.as_view().is_some() && !formula.body().is_uneven_load() => None,
        None => order_in_memory(draft, formula.body(), &axes).or_else(|| order_when_sampling(draft, formula, &axes)),
    }
}

/// `axes` as they lie in the first variable array that `expr` reads along all of them.
fn order_in_memory(draft: &Draft, expr: &Expr, axes: &[Var]) -> Option<Vec<Var>> {
    let mut loads = expr.loads().into_iter().filter(|(array, _)| !draft.is_constant(array));
    loads.find_map(|(_, index)| {
        let place = |axis: &Var| {
            let position = index.iter().rposition(|at| at.depends_on(axis))?;
            let stride = index[position].stride(axis).map_or(0, |stride| stride.estimate().saturating_abs());
            Some(((position, Reverse(stride)), axis.clone()))
        };
        Some(axes.iter().map(place).collect::<Option<Vec<_>>>()?.into_iter().sorted().map(|(_, axis)| axis).collect())
    })
}

/// Where positions come from the data, the axis along which the sampled array is contiguous goes innermost.
fn order_when_sampling(draft: &Draft, formula: &Formula, axes: &[Var]) -> Option<Vec<Var>> {
    let contiguous = sampled_loads(draft, formula).into_iter().find_map(|(_, index)| index.last()?.as_var().cloned());
    let innermost = contiguous.filter(|var| axes.contains(var))?;
    Some(axes.iter().sorted_by_key(|&axis| *axis == innermost).cloned().collect())
}

/// The loads of variable arrays at positions from the data.
fn sampled_loads(draft: &Draft, formula: &Formula) -> Vec<(Array, Vec<Dim>)> {
    let sampled = |part: &Expr| {
        let Kind::Lookup { body, .. } = part.kind() else { return None };
        let (array, index) = body.as_load().filter(|(array, _)| !draft.is_constant(array))?;
        Some((array.clone(), index.to_vec()))
    };
    formula.body().parts().iter().filter_map(sampled).collect()
}
