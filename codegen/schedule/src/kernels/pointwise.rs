//! The schedule of a single formula: loop nests, each divided among the parts.

use kiln_graph::lower::{Assignment, Span};
use kiln_graph::{Kernel, Part};
use kiln_tensor::Var;

use super::frame::Frame;

/// Enough steps for a few parts to get nearly equal shares.
const ENOUGH_STEPS: i64 = 12;

pub fn emit(frame: &mut Frame, kernel: &Kernel) -> &'static str {
    for piece in frame.pieces(Assignment::of(kernel.result(), kernel.operands())) {
        emit_share(frame, piece);
    }
    if kernel.result().body().reduces() { "reduce" } else { "map" }
}

fn emit_share(frame: &Frame, mut assignment: Assignment) {
    let nest = frame.nest(&assignment);
    let step = |var: &Var| nest.width(var) * nest.copies(var);

    // A symbolic size may well be 1, so it alone is never enough.
    let least_steps = |vars: &[Var]| vars.iter().map(|var| var.extent.as_i64().unwrap_or(1)).product::<i64>();
    let outer = assignment.vars.iter().take_while(|var| step(var) == 1).count();
    let enough = (1..=outer).find(|&count| least_steps(&assignment.vars[..count]) >= ENOUGH_STEPS);
    let leading = assignment.vars[..enough.unwrap_or(outer)].to_vec();
    let merged = Var::fresh(Var::count(&leading));
    assignment = assignment.merged(&leading, &merged);

    let steps = |var: &&Var| var.extent.div_ceil(step(var)).estimate().min(ENOUGH_STEPS);
    let divided = assignment.vars.iter().rev().max_by_key(steps).unwrap_or(&merged);
    let whole = frame.emitter.span(divided);
    let pieces = Part::range(whole.end.div_ceil(step(divided)), frame.part, frame.parts);
    let [start, end] = pieces.map(|piece| (piece * step(divided)).min(whole.end));
    let multiple = whole.piece(pieces[0], step(divided)).multiple;
    frame.emitter.emit(&assignment, &nest, &[Span { start, end, multiple, ..whole }]);
}
