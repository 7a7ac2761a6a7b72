//! Evaluates an expression at several points at once, so that they share the loops of its reductions.

use itertools::{Itertools, izip};
use kiln_loops::{BinaryOp, Scalar, Val};
use kiln_tensor::{DType, Dim, Var};
use rustc_hash::FxHashMap;

use super::indices::Spread;
use super::nest::vector_cost;
use super::scalar::{apply, combine_lanes, literal};
use super::{Emitter, Indices};
use crate::Expr;
use crate::formula::{Kind, Literal, MapOp, ReduceOp};

/// The longest reduction that is unrolled whole, so that neighbouring windows share their loads.
const UNROLLED_WINDOW: usize = 7;
/// From this many steps on, the processor cannot overlap one reduction with the next.
const LONG_CHAIN: i64 = 128;
/// How many partial results a reduction keeps in flight.
const PARTIAL_RESULTS: usize = 4;

/// One place in an iteration space, a scalar or a vector wide.
#[derive(Clone)]
pub(super) struct Point<'b> {
    pub indices: Indices<'b>,
    /// The lanes of its vectors, if a variable runs across them.
    pub lanes: usize,
    /// How many lanes lie inside the loop's range, if some may not; at least one does.
    pub active: Option<Val<'b>>,
    /// Where the guards around it hold.
    pub guard: Option<Val<'b>>,
}

impl<'b> Point<'b> {
    pub fn new(indices: Indices<'b>) -> Point<'b> {
        Point { indices, lanes: 1, active: None, guard: None }
    }

    pub fn stepped(&self, var: &Var, base: Val<'b>, delta: usize, width: usize, active: Option<Val<'b>>) -> Point<'b> {
        let mut point = self.clone();
        point.indices.bind_strip(var, base, delta as i64, width);
        if width > 1 { Point { lanes: width, active, ..point } } else { point }
    }

    /// `copies` copies of all the points, at consecutive steps of `var`.
    pub fn unroll(
        points: &[Point<'b>],
        var: &Var,
        base: Val<'b>,
        width: usize,
        copies: usize,
        active: Option<Val<'b>>,
    ) -> Vec<Point<'b>> {
        let pairs = (0..copies).cartesian_product(points);
        pairs.map(|(copy, point)| point.stepped(var, base, copy * width, width, active)).collect()
    }

    /// Where a vector access may touch memory.
    pub fn mask(&self) -> Option<Val<'b>> {
        let inside = self.active.map(|count| count.builder().lanes_below(self.lanes, count));
        inside.into_iter().chain(self.guard).reduce(|a, b| a & b)
    }

    /// Where a scalar access may touch memory.
    pub fn scalar_mask(&self) -> Option<Val<'b>> {
        if self.guard?.lanes() == 1 { self.guard } else { Some(self.mask()?.reduce(BinaryOp::Or)) }
    }

    fn guarded(&self, condition: Val<'b>) -> Point<'b> {
        Point { guard: Some(self.guard.map_or(condition, |guard| guard & condition)), ..self.clone() }
    }

    fn is_nonnegative(&self, bound: &Dim) -> Val<'b> {
        let (varying, constant) = self.indices.first_lane(bound);
        let builder = varying.builder();
        match self.indices.spread(bound) {
            Spread::Strided(stride) if stride == 1 => !builder.lanes_below(self.lanes, -(varying + constant)),
            Spread::Strided(stride) if stride == -1 => builder.lanes_below(self.lanes, varying + constant + 1),
            _ => self.indices.value(bound).ge(0),
        }
    }
}

/// Points that are evaluated together, and what has been computed at them.
pub(super) struct Batch<'e, 'b> {
    pub emitter: &'e Emitter<'b>,
    pub points: Vec<Point<'b>>,
    /// The variable that counts through the points, if one does.
    pub jammed: Option<Var>,
    /// The lanes that a reduction may use for itself.
    lanes: usize,
    known: FxHashMap<Expr, Vec<Val<'b>>>,
}

impl<'e, 'b> Batch<'e, 'b> {
    pub fn new(emitter: &'e Emitter<'b>, points: Vec<Point<'b>>, lanes: usize, jammed: Option<Var>) -> Self {
        Batch { emitter, points, jammed, lanes, known: FxHashMap::default() }
    }

    /// The value at each point: a scalar where it is the same in all lanes.
    pub fn value(&mut self, expr: &Expr) -> Vec<Val<'b>> {
        if let Some(known) = self.known.get(expr) {
            return known.clone();
        }
        let values = match expr.kind() {
            Kind::Literal(value) => vec![literal(self.emitter.builder, expr.dtype(), *value); self.points.len()],
            Kind::Index(dim) => self.points.iter().map(|point| point.indices.value(dim)).collect(),
            Kind::Load { .. } => self.load(expr),
            Kind::Map { op, args } => {
                let values = args.iter().map(|arg| self.value(arg)).collect_vec();
                let at =
                    |point: usize| apply(*op, expr.dtype(), args, &values.iter().map(|arg| arg[point]).collect_vec());
                (0..self.points.len()).map(at).collect()
            }
            Kind::Guard { bounds, inside, outside } => self.guard(bounds, inside, outside),
            Kind::Reduce { op, vars, body } => self.reduce(*op, vars, body),
            Kind::Lookup { var, position, body } => self.lookup(var, position, body),
        };
        self.known.insert(expr.clone(), values.clone());
        values
    }

    fn at(&self, points: Vec<Point<'b>>) -> Batch<'e, 'b> {
        Batch::new(self.emitter, points, self.lanes, None)
    }

    fn guard(&mut self, bounds: &[Dim], inside: &Expr, outside: &Expr) -> Vec<Val<'b>> {
        let always = self.emitter.builder.int(Scalar::Bool, 1);
        // The masks are combined apart from the scalar conditions, so that the rows of a window share them.
        let holds = |point: &Point<'b>| {
            let (scalars, masks) =
                bounds.iter().map(|bound| point.is_nonnegative(bound)).partition(|one| one.lanes() == 1);
            let all = |conditions: Vec<Val<'b>>| conditions.into_iter().fold(always, |all, one| all & one);
            all(scalars) & all(masks)
        };
        let holds = self.points.iter().map(holds).collect_vec();
        let side = |expr: &Expr, chosen: fn(Val<'b>) -> Val<'b>| {
            self.at(izip!(&self.points, &holds).map(|(point, &holds)| point.guarded(chosen(holds))).collect())
                .value(expr)
        };
        let zero_outside = matches!(outside.kind(), Kind::Literal(Literal::Int(0) | Literal::Float(0)));
        // A masked load has already put zeros in the lanes that it skipped.
        let masked = zero_outside && inside.as_load().is_some() && inside.dtype() != DType::F8E8M0;
        let choose = |(&holds, inside, outside): (&Val<'b>, Val<'b>, Val<'b>)| {
            if masked && inside.lanes() >= holds.lanes() { inside } else { holds.select(inside, outside) }
        };
        izip!(&holds, side(inside, |holds| holds), side(outside, |holds| !holds)).map(choose).collect()
    }

    fn lookup(&mut self, var: &Var, position: &Expr, body: &Expr) -> Vec<Val<'b>> {
        let positions = self.value(position);
        let points = izip!(&self.points, positions).map(|(point, position)| {
            let valid = position.cast(Scalar::U64).lt(point.indices.value(&var.extent).cast(Scalar::U64));
            let yes = self.emitter.builder.int(Scalar::Bool, 1);
            self.emitter.fault.store_masked(yes, point.guarded(!valid).scalar_mask());
            let mut point = point.guarded(valid);
            point.indices.bind(var, position);
            point
        });
        self.at(points.collect()).value(body)
    }

    fn reduce(&mut self, op: ReduceOp, vars: &[Var], body: &Expr) -> Vec<Val<'b>> {
        let identity = self.value(&op.identity(body.dtype()));
        let free = body.free_vars().into_iter().filter(|var| !vars.contains(var));
        let varies = free.into_iter().any(|var| self.points[0].indices.spread(&var.index()) != Spread::Uniform);
        let reduction = Reduction { op, body };
        if varies {
            let initial = izip!(identity, &self.points).map(|(value, point)| value.splat(point.lanes)).collect();
            return self.accumulate(reduction, vars, None, initial);
        }
        let across = vars.iter().rev().min_by_key(|var| vector_cost(body, var, self.lanes));
        let others = vars.iter().filter(|&var| Some(var) != across).cloned().collect_vec();
        let scalars =
            self.points.iter().map(|point| Point { guard: point.scalar_mask(), ..Point::new(point.indices.clone()) });
        let initial = identity.into_iter().map(|value| value.splat(self.lanes)).collect();
        let partial = self.at(scalars.collect()).accumulate(reduction, &others, across, initial);
        partial.into_iter().map(|lanes| combine_lanes(op, body.dtype(), lanes)).collect()
    }

    /// Loops over `vars` and then across the lanes of `across`, adding the body into one total for each point.
    fn accumulate(
        &mut self,
        reduction: Reduction,
        vars: &[Var],
        across: Option<&Var>,
        totals: Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let Some((var, inner)) = vars.split_first() else {
            return match across {
                Some(var) => self.accumulate_in_strips(reduction, var, self.lanes, totals),
                None => self.accumulate_once(reduction, &totals),
            };
        };
        let step = |base: Val<'b>, delta: usize, totals: Vec<Val<'b>>| {
            let points = self.points.iter().map(|point| point.stepped(var, base, delta, 1, None)).collect();
            self.at(points).accumulate(reduction, inner, across, totals)
        };
        let span = self.emitter.span(var);
        match var.extent.as_usize() {
            Some(extent @ ..=UNROLLED_WINDOW) if inner.is_empty() && across.is_none() => {
                (0..extent).fold(totals, |totals, delta| step(span.start, delta, totals))
            }
            _ if inner.is_empty() && across.is_none() && var.extent.estimate() >= LONG_CHAIN => {
                self.accumulate_in_strips(reduction, var, 1, totals)
            }
            _ => self.emitter.builder.fold(0, span.end, 1, &totals, |index, totals| step(index, 0, totals.to_vec())),
        }
    }

    /// Takes so many `lanes` of the last variable at a time, into several partial results if there are few totals.
    fn accumulate_in_strips(
        &mut self,
        reduction: Reduction,
        var: &Var,
        lanes: usize,
        mut totals: Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let (count, dtype) = (totals.len(), reduction.body.dtype());
        let identity = self.value(&reduction.op.identity(dtype))[0].splat(totals[0].lanes());
        let copies =
            if var.extent.estimate() >= (2 * PARTIAL_RESULTS * lanes) as i64 { PARTIAL_RESULTS / count } else { 1 };
        self.emitter.span(var).strips(lanes, copies.max(1), |[start, end], copies, ragged| {
            totals.resize(count * copies, identity);
            let partial = self.emitter.builder.fold(start, end, lanes * copies, &totals, |index, totals| {
                let points = Point::unroll(&self.points, var, index, lanes, copies, ragged.then(|| end - index));
                let inside = ragged.then(|| self.emitter.builder.lanes_below(lanes, end - index));
                let next = self.at(points).accumulate_once(reduction, totals);
                izip!(next, totals).map(|(next, &old)| inside.map_or(next, |inside| inside.select(next, old))).collect()
            });
            let join = |point| partial[point..].iter().copied().step_by(count).reduce(|a, b| reduction.combine(a, b));
            totals = (0..count).filter_map(join).collect();
        });
        totals
    }

    fn accumulate_once(&mut self, reduction: Reduction, totals: &[Val<'b>]) -> Vec<Val<'b>> {
        match (reduction.op, reduction.body.as_map(MapOp::Mul)) {
            (ReduceOp::Sum, Some([a, b])) => {
                izip!(self.value(a), self.value(b), totals).map(|(a, b, &total)| a.mul_add(b, total)).collect()
            }
            _ => {
                izip!(totals, self.value(reduction.body)).map(|(&total, next)| reduction.combine(total, next)).collect()
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Reduction<'a> {
    op: ReduceOp,
    body: &'a Expr,
}

impl Reduction<'_> {
    fn combine<'b>(self, a: Val<'b>, b: Val<'b>) -> Val<'b> {
        let dtype = self.body.dtype();
        apply(self.op.combiner(dtype), dtype, &[self.body.clone(), self.body.clone()], &[a, b])
    }
}
