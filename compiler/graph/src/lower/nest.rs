//! The shape of the loops around an assignment.

use kiln_loops::Scalar;
use kiln_tensor::{Dim, Var};

use super::Assignment;
use super::memory::SHORT_STRIDE;
use crate::Expr;
use crate::formula::Kind;

/// Enough independent sums to keep two pipes of latency four busy.
const CHAINS: usize = 8;
/// The most parts in a body that is copied merely to save on its loops and loads.
const SMALL_BODY: usize = 12;

/// How the loops of an [`Assignment`] are vectorised and unrolled.
#[derive(Clone, Debug)]
pub struct Nest {
    /// The lanes of a vector.
    pub lanes: usize,
    /// The variable that runs across lanes. Without one, each reduction runs its own across them.
    pub vector: Option<Var>,
    /// A variable of which this many values are computed together, sharing loads and hiding latency.
    pub jam: Option<(Var, usize)>,
}

impl Nest {
    /// Vectors along the direction in which most memory is contiguous, and no unrolling.
    pub fn plain(assignment: &Assignment, lanes: usize) -> Nest {
        let vector = assignment.vars.last().filter(|var| !reduces_better_across_lanes(&assignment.value, var, lanes));
        // A vector that is mostly masked off still straddles cache lines.
        let needed = vector.and_then(|var| var.extent.as_usize()).filter(|_| !assignment.value.reduces());
        Nest {
            lanes: needed.map_or(lanes, |count| count.next_power_of_two().max(4).min(lanes)),
            vector: vector.cloned(),
            jam: None,
        }
    }

    /// [`Nest::plain`], unrolled where a processor with `registers` vector registers gains by it.
    pub fn unrolled(assignment: &Assignment, lanes: usize, registers: usize) -> Nest {
        let plain = Nest::plain(assignment, lanes * narrowness(assignment, lanes));
        let (lanes, is_small) = (plain.lanes, assignment.value.parts().len() <= SMALL_BODY);
        let mut outer = assignment.vars.iter().rev().filter(|&var| Some(var) != plain.vector.as_ref());
        let jam = match (&plain.vector, assignment.value.reduces()) {
            (Some(vector), true) => {
                let var = outer.next().filter(|var| var.extent.estimate() >= 4).unwrap_or(vector);
                let steps = if var == vector { var.extent.div_floor(lanes) } else { var.extent.clone() };
                Some((var, Nest::chains(&steps, registers)))
            }
            (None, true) => outer.next().map(|var| (var, factor_of(&var.extent, CHAINS / 2))),
            (Some(vector), false) if is_small => {
                let transposed = outer.clone().find(|var| is_transposed(&assignment.value, vector, var, lanes));
                let short = outer.next().filter(|var| vector.extent.at_most(lanes) && var.extent.at_most(CHAINS));
                transposed.map(|var| (var, lanes)).or(short.map(|var| (var, factor_of(&var.extent, CHAINS))))
            }
            (_, false) => None,
        };
        Nest { jam: jam.map(|(var, factor)| (var.clone(), factor)), ..plain }
    }

    /// How many of so many vectors of sums to compute together.
    pub fn chains(vectors: &Dim, registers: usize) -> usize {
        factor_of(vectors, CHAINS.min(registers / 2 - 1))
    }

    /// How many copies of the body one iteration over `var` holds.
    pub fn copies(&self, var: &Var) -> usize {
        self.jam.as_ref().filter(|(jammed, _)| jammed == var).map_or(1, |&(_, factor)| factor)
    }

    /// How many values of `var` one copy of the body covers.
    pub fn width(&self, var: &Var) -> usize {
        if self.vector.as_ref() == Some(var) { self.lanes } else { 1 }
    }
}

/// How many times more lanes than `lanes` fill a register, where a long run of narrow elements is mapped in order.
fn narrowness(assignment: &Assignment, lanes: usize) -> usize {
    let (value, Some(var)) = (&assignment.value, assignment.vars.last()) else { return 1 };
    let in_order = |offset: &Dim| offset.stride(var).is_some_and(|stride| stride == 0 || stride == 1);
    let varying = value.parts().into_iter().filter(|part| part.depends_on(var)).chain([assignment.target.clone()]);
    let factor = 4 / varying.map(|part| Scalar::computing(part.dtype()).size()).fold(1, usize::max).min(4);
    let is_long = var.extent.estimate() >= (lanes * factor) as i64;
    if is_long && !value.reduces() && value.offsets().iter().all(in_order) { factor } else { 1 }
}

/// The unroll factor up to `most` that takes the fewest steps, counting those of the remainder.
fn factor_of(extent: &Dim, most: usize) -> usize {
    let steps = |extent: usize, factor: usize| extent / factor + extent % factor;
    extent.as_usize().and_then(|extent| (1..=most).min_by_key(|&factor| steps(extent, factor))).unwrap_or(most)
}

/// The cost for each element of evaluating `expr` with `var` across lanes, where a gather costs one for each lane.
pub(super) fn vector_cost(expr: &Expr, var: &Var, lanes: usize) -> usize {
    let vectors = |offset: &Dim| offset.stride(var)?.as_usize().filter(|&stride| stride <= SHORT_STRIDE);
    let loads: usize = expr.offsets().iter().map(|offset| vectors(offset).map_or(lanes, |count| count.max(1))).sum();
    (loads + 1) * lanes / var.extent.estimate().clamp(1, lanes as i64) as usize
}

fn reduces_better_across_lanes(value: &Expr, axis: &Var, lanes: usize) -> bool {
    value.parts().iter().any(|part| {
        let Kind::Reduce { vars, body, .. } = part.kind() else { return false };
        let length: i64 = Var::count(vars).estimate().max(1);
        // Combining the lanes at the end takes a few steps for each result.
        let combining = (4 * lanes as i64 / length) as usize;
        vars.iter().any(|var| vector_cost(body, var, lanes) + combining < vector_cost(body, axis, lanes))
    })
}

/// Whether a load is contiguous along `other` but not along `vector`, so that square blocks can be transposed.
fn is_transposed(value: &Expr, vector: &Var, other: &Var, lanes: usize) -> bool {
    let crosswise = |offset: &Dim| {
        offset.stride(other) == Some(Dim::ONE) && offset.stride(vector).is_some_and(|stride| stride != 0 && stride != 1)
    };
    other.extent.estimate() >= lanes as i64 && value.offsets().iter().any(crosswise)
}
