//! The schedule of pooling and of thin convolutions: depthwise ones, those in small groups, and those with few filters.
//!
//! Guarding each load against the padding would take longer than the arithmetic. So the taps that fall above or below
//! the data are left out of their loop, and only the first and last positions of a line keep their guards.

use itertools::Itertools;
use kiln_graph::formula::{Contraction, Kind, MapOp, ReduceOp};
use kiln_graph::lower::{Assignment, Nest, Span, merging};
use kiln_graph::{Array, Expr, Kernel, Part};
use kiln_loops::Val;
use kiln_tensor::{Atom, Dim, Tensor, Var};

use super::frame::{Frame, LINE};
use super::interior::{least, solve};

/// With fewer lines, threads do better to divide something else.
const FEWEST_LINES: i64 = 4;
/// Deeper sums than this gain more from pairing.
const SHALLOW: i64 = 96;

pub struct Stencil {
    /// The axes that select a line.
    across: Vec<Var>,
    /// The position in a line.
    along: Var,
    /// The range of positions that need no guard.
    inside: [Dim; 2],
    /// [`Clamped::taps`]
    taps: Vec<(Var, Dim)>,
    /// What the windows slide over, and how many lines of results ahead it must be fetched.
    data: Array,
    lead: usize,
    edge: Assignment,
    interior: Assignment,
}

/// The loops of a reduction, over only the taps that meet the data.
#[derive(Default)]
struct Clamped {
    /// Variables that depend on the line, and their values: the first such tap on each axis, and how many there are.
    taps: Vec<(Var, Dim)>,
    /// Each tap that is clamped, in terms of its new loop.
    shifts: Vec<(Var, Dim)>,
    loops: Vec<Var>,
}

impl Clamped {
    /// None unless each of the bounds limits exactly one of `vars`.
    fn new(vars: &[Var], mut bounds: Vec<Dim>) -> Option<Clamped> {
        let mut clamped = Clamped::default();
        for tap in vars {
            let own = bounds.extract_if(.., |bound| bound.depends_on(tap)).collect_vec();
            if own.is_empty() {
                clamped.loops.push(tap.clone());
                continue;
            }
            let is_shared = |other: &Var| other != tap && own.iter().any(|bound| bound.depends_on(other));
            let [first, end] = solve(&own, tap).filter(|_| !vars.iter().any(is_shared))?;
            let [start, count] = [(); 2].map(|()| Var::fresh(&tap.extent + 1));
            let rest = Var::fresh(count.index());
            clamped.shifts.push((tap.clone(), start.index() + rest.index()));
            clamped.taps.extend([(start, first.clone()), (count, end - first)]);
            clamped.loops.push(rest);
        }
        bounds.is_empty().then_some(clamped)
    }
}

impl Stencil {
    /// The plan for a kernel that reduces over padded windows, with its last axis across lanes.
    pub fn plan(frame: &mut Frame, kernel: &Kernel) -> Option<Stencil> {
        let mut whole = Assignment::of(kernel.result(), kernel.operands());
        whole.value = whole.value.rewrite(joined_reductions);
        let lanes = frame.target().lanes();
        if let Some(product) = Contraction::of(kernel.result()) {
            let channels = [&product.batch[..], &product.columns].concat();
            if !is_thin(&product, lanes) || !whole.vars.ends_with(&channels) {
                return None;
            }
            whole = whole.merged(&channels, &Var::fresh(Var::count(&channels)));
        }
        let [across @ .., along, channel] = &whole.vars[..] else { return None };
        let reduction = only(&whole.value, is_reduction)?;
        let Kind::Reduce { op, vars, body } = reduction.kind() else { return None };
        let padded = only(body, |kind| matches!(kind, Kind::Guard { .. }))?;
        let Kind::Guard { bounds, inside, outside } = padded.kind() else { return None };
        let suits = frame.target().registers > 0
            && kernel.stages().len() == 1
            && Var::count(across).estimate() >= FEWEST_LINES
            && 2 * channel.extent.estimate() >= lanes as i64
            && inside
                .as_flat_load()
                .is_some_and(|(id, offset)| frame.constant(id).is_none() && is_across_lanes(&offset, channel))
            && bounds.iter().all(|bound| !bound.depends_on(channel))
            && adds_nothing(frame, *op, &body.replace(&padded, outside));
        let (sideways, others): (Vec<Dim>, Vec<Dim>) =
            bounds.iter().cloned().partition(|bound| bound.depends_on(along));
        if !suits || others.is_empty() {
            return None;
        }

        let Clamped { taps, shifts, mut loops } = Clamped::new(vars, others)?;
        // Neighbouring windows share the loads of the innermost loop.
        loops.sort_by_key(|tap| sideways.iter().any(|bound| bound.depends_on(tap)));
        let tightest: Vec<Dim> = sideways.iter().map(|bound| least(bound, vars)).collect::<Option<_>>()?;
        let inside_range = solve(&tightest, along)?;

        let packed = frame.with_constants(whole.clone()).without(across);
        let reduction = only(&packed.value, is_reduction)?;
        let with = |element: Expr| {
            let term = reduction.children()[0].replace(&padded, &element).replace_vars(&shifts);
            Assignment {
                value: packed.value.replace(&reduction, &term.reduce_over(*op, loops.clone())),
                ..packed.clone()
            }
        };
        let (edge, interior) = (with(Expr::guard(sideways, inside.clone(), outside.clone())), with(inside.clone()));
        let id = inside.as_load()?.0.id();
        let data = kernel.result().arrays().into_iter().find(|array| array.id() == id)?;
        let lead = vars[0].extent.estimate() as usize / 2 + 1;
        Some(Stencil {
            data,
            lead,
            across: across.to_vec(),
            along: along.clone(),
            inside: inside_range,
            taps,
            edge,
            interior,
        })
    }

    /// Writes the loops, and gives the schedule's name.
    pub fn emit<'b>(&self, frame: &mut Frame<'_, 'b>) -> &'static str {
        let b = frame.b;
        let copies = Nest::chains(&self.along.extent, frame.target().registers);
        let (vector, jam) = (self.interior.vars.last().cloned(), Some((self.along.clone(), copies)));
        let nest = Nest { lanes: frame.target().lanes(), vector, jam };
        // Neighbouring windows would each fetch the same lines ahead.
        let is_distant = frame.emitter.distant.extract_if(.., |id| *id == self.data.id()).count() > 0;

        let first = self.inside[0].round_up(copies).minimum(&self.along.extent);
        let end = (self.inside[1].div_floor(copies) * copies).maximum(&first);
        let [zero, first, end, length] = [&Dim::ZERO, &first, &end, &self.along.extent].map(|at| frame.value(at));
        let line = Var::fresh(Var::count(&self.across));
        let [first_line, end_line] = Part::range(frame.value(&line.extent), frame.part, frame.parts);
        b.for_range(first_line, end_line, 1, |number| {
            frame.emitter.indices.bind(&line, number);
            for (var, value) in merging(&self.across, &line).iter().chain(&self.taps) {
                frame.emitter.indices.bind(var, frame.value(value));
            }
            let emit = |assignment: &Assignment, span: Span<'b>| frame.emitter.emit(assignment, &nest, &[span]);
            let edge = |start, end| emit(&self.edge, Span::new(&self.along, start, end));
            let ahead = is_distant.then(|| self.line_ahead(frame, number, &line));
            let block = |start: Val<'b>| {
                if let Some((line, each)) = ahead {
                    b.for_range(start * each, (start + copies) * each, LINE, |at| line.offset(at).prefetch(1));
                }
                emit(&self.interior, Span { multiple: copies, ..Span::new(&self.along, start, start + copies) });
            };
            let interior = || b.for_range(first, end, copies, block);
            if length.as_int().is_some() {
                // Code of its own for each edge lets the guards fold away.
                edge(zero, first);
                interior();
                edge(end, length);
            } else {
                interior();
                b.for_range(0, 2, 1, |side| edge(side * end, side.eq(0).select(first, length)));
            }
        });
        "stencil"
    }

    /// Where the data is that a later line will be the first to read, and the bytes of it for each position.
    fn line_ahead<'b>(&self, frame: &Frame<'_, 'b>, number: Val<'b>, line: &Var) -> (Val<'b>, Val<'b>) {
        let bytes = frame.value(&self.data.ty().bytes()) / frame.value(&line.extent);
        let first = frame.emitter.array(self.data.id()).expect("a distant array is an argument");
        (first.offset((number + self.lead) * bytes), bytes / frame.value(&self.along.extent))
    }
}

/// Whether a convolution does too little with each window to repay gathering it. Such groups share a vector.
fn is_thin(product: &Contraction, lanes: usize) -> bool {
    match (&product.batch[..], &product.columns[..]) {
        ([], [filters]) => filters.extent.at_most(2 * lanes) && Var::count(&product.depth).at_most(SHALLOW),
        ([_], [filters]) => filters.extent.as_usize().is_some_and(|size| lanes.is_multiple_of(size)),
        _ => false,
    }
}

/// The part of a kind, if there is just one.
fn only(expr: &Expr, is_wanted: fn(&Kind) -> bool) -> Option<Expr> {
    expr.parts().into_iter().filter(|part| is_wanted(part.kind())).exactly_one().ok()
}

/// A reduction of reductions as one.
fn joined_reductions(expr: &Expr) -> Option<Expr> {
    let Kind::Reduce { op, vars, body } = expr.kind() else { return None };
    let Kind::Reduce { op: inner_op, vars: inner_vars, body } = body.kind() else { return None };
    (op == inner_op).then(|| body.clone().reduce_over(*op, [&vars[..], inner_vars].concat()))
}

/// Whether an offset steps through the channels one by one, or a group at a time, if at all.
fn is_across_lanes(offset: &Dim, channel: &Var) -> bool {
    let mut varying = offset.terms().iter().filter(|&term| Dim::from(term.clone()).depends_on(channel));
    varying.clone().count() <= 1
        && varying.all(|term| match &term.factors[..] {
            [Atom::Var(_)] => term.coefficient == 1,
            [Atom::Div(dividend, size)] => {
                dividend.as_var().is_some() && term.coefficient > 0 && size.at_least(term.coefficient)
            }
            _ => false,
        })
}

fn is_reduction(kind: &Kind) -> bool {
    matches!(kind, Kind::Reduce { .. })
}

/// Whether a reduction is unchanged by a term, which reads only constants.
fn adds_nothing(frame: &Frame, op: ReduceOp, term: &Expr) -> bool {
    let is_finite = |factor: &Expr| {
        factor.as_load().and_then(|(array, _)| frame.constant(array.id())).is_some_and(Tensor::is_finite)
    };
    match (op, term.as_map(MapOp::Mul)) {
        (ReduceOp::Sum, Some([zero, weight])) => zero.as_number() == Some(0.0) && is_finite(weight),
        _ => term.as_number().is_some_and(|number| op.identity(term.dtype()).as_number() == Some(number)),
    }
}
