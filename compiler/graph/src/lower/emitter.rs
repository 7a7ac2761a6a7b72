//! Writes the loops of assignments.

use std::cell::RefCell;

use kiln_loops::{Builder, Scalar, Val, ValueId};
use kiln_tensor::{Dim, Var};
use rustc_hash::{FxHashMap, FxHashSet};

use super::element::{Batch, Point};
use super::{Assignment, Indices, Nest};
use crate::Expr;

/// Writes assignments into one function.
pub struct Emitter<'b> {
    pub(super) builder: &'b Builder,
    /// The symbols, and the variables of the loops that the caller has opened.
    pub indices: Indices<'b>,
    pub(super) arrays: FxHashMap<usize, Val<'b>>,
    /// The arrays that are likely to be far from the processor, so that accesses fetch what lies ahead of them.
    pub distant: Vec<usize>,
    /// The lines ahead of which something has been fetched: an array, a run-time offset and a number of lines.
    pub(super) fetched: RefCell<FxHashSet<(usize, ValueId, i64)>>,
    pub(super) fault: Val<'b>,
}

/// The part of a variable's range to run through.
#[derive(Clone)]
pub struct Span<'b> {
    /// The variable.
    pub var: Var,
    /// Its first value.
    pub start: Val<'b>,
    /// One past its last value.
    pub end: Val<'b>,
    /// A number that divides `end - start`; the larger it is, the fewer remainder loops are needed.
    pub multiple: usize,
}

impl<'b> Span<'b> {
    /// A span of any length.
    pub fn new(var: &Var, start: Val<'b>, end: Val<'b>) -> Span<'b> {
        Span { var: var.clone(), start, end, multiple: 1 }
    }

    /// One of the pieces of `length` into which it is cut. The last may be shorter.
    pub fn piece(&self, number: Val<'b>, length: usize) -> Span<'b> {
        let start = self.start + number * length;
        let multiple =
            (1..=length).rfind(|&size| length.is_multiple_of(size) && self.multiple.is_multiple_of(size)).unwrap_or(1);
        let end = if multiple == length { start + length } else { (start + length).min(self.end) };
        Span { var: self.var.clone(), start, end, multiple }
    }

    /// Splits the span into whole groups of `copies` steps of `width`, and single steps for the rest. `body` gets each
    /// loop's range, its number of copies, and whether a step may run past the end.
    pub(super) fn strips(&self, width: usize, copies: usize, mut body: impl FnMut([Val<'b>; 2], usize, bool)) {
        let group = width * copies;
        if self.multiple.is_multiple_of(group) {
            return body([self.start, self.end], copies, false);
        }
        let rest = self.end - (self.end - self.start) % group;
        body([self.start, rest], copies, false);
        // Where the whole vectors of the rest can be counted, only the very last step needs a mask.
        let vectors = (self.end - rest).as_int().filter(|_| width > 1).map_or(0, |count| count as usize / width);
        if vectors > 0 {
            body([rest, rest + vectors * width], vectors, false);
        }
        body([rest + vectors * width, self.end], 1, !self.multiple.is_multiple_of(width));
    }
}

impl<'b> Emitter<'b> {
    /// An emitter with nothing in scope.
    pub fn new(builder: &'b Builder) -> Emitter<'b> {
        let fault = builder.alloca(1);
        fault.store(builder.int(Scalar::Bool, 0));
        let (arrays, distant, fetched) = Default::default();
        Emitter { builder, indices: Indices::new(builder), arrays, distant, fetched, fault }
    }

    /// Says where the element at offset 0 of an array lies.
    pub fn bind_array(&mut self, id: usize, pointer: Val<'b>) {
        self.arrays.insert(id, pointer);
    }

    /// Where the element at offset 0 of an array lies, if that has been said.
    pub fn array(&self, id: usize) -> Option<Val<'b>> {
        self.arrays.get(&id).copied()
    }

    /// Whether a lookup so far was out of range.
    pub fn faulted(&self) -> Val<'b> {
        self.fault.load(Scalar::Bool)
    }

    /// The whole range of a variable.
    pub fn span(&self, var: &Var) -> Span<'b> {
        let coefficients = var.extent.terms().iter().map(|term| term.coefficient);
        let multiple = var.extent.as_usize().unwrap_or_else(|| {
            1 << coefficients.fold(var.extent.constant_term(), |all, one| all | one).trailing_zeros().min(16)
        });
        Span { multiple, ..Span::new(var, self.builder.index(0), self.indices.value(&var.extent)) }
    }

    /// Writes the loops of an assignment. Variables without a span run through their whole range.
    pub fn emit(&self, assignment: &Assignment, nest: &Nest, spans: &[Span<'b>]) {
        let span = |var: &Var| spans.iter().find(|span| span.var == *var).cloned().unwrap_or_else(|| self.span(var));
        let loops: Vec<Span> = assignment.vars.iter().map(span).collect();
        let mut indices = self.indices.clone();
        indices.aligned = loops.iter().filter(|span| span.start.as_int() == Some(0)).map(|span| span.var.id).collect();
        self.emit_loops(assignment, nest, &loops, vec![Point::new(indices)]);
    }

    /// Evaluates `value` with `var` running across `lanes` lanes from `start`, of which the first `active` count.
    pub fn read(&self, value: &Expr, var: &Var, start: Val<'b>, lanes: usize, active: Option<Val<'b>>) -> Val<'b> {
        let point = Point::new(self.indices.clone()).stepped(var, start, 0, lanes, active);
        Batch::new(self, vec![point], lanes, None).value(value)[0].splat(lanes)
    }

    /// The address of the element that a load reads.
    pub fn address(&self, load: &Expr) -> Val<'b> {
        let (id, offset): (usize, Dim) = load.as_flat_load().expect("only a load has an address");
        self.address_in(&self.indices, id, load.dtype(), &offset)
    }

    fn emit_loops(&self, assignment: &Assignment, nest: &Nest, loops: &[Span<'b>], points: Vec<Point<'b>>) {
        let Some((span, inner)) = loops.split_first() else {
            let jammed = nest.jam.as_ref().map(|(var, _)| var.clone());
            return Batch::new(self, points, nest.lanes, jammed).assign(&assignment.target, &assignment.value);
        };
        let width = nest.width(&span.var);
        span.strips(width, nest.copies(&span.var), |[start, end], copies, ragged| {
            // A mask does not keep a store from straddling lines, or from holding up loads of what lies beside it. A square
            // block, which may be transposed, stays whole.
            let last = (end - start).as_int().filter(|&count| ragged && count <= width as i64 && points.len() != width);
            let width = last.map_or(width, |count| (count as usize).next_power_of_two().max(4).min(width));
            let ragged = ragged && last != Some(width as i64);
            self.builder.for_range(start, end, width * copies, |index| {
                let points = Point::unroll(&points, &span.var, index, width, copies, ragged.then(|| end - index));
                self.emit_loops(assignment, nest, inner, points);
            });
        });
    }
}
