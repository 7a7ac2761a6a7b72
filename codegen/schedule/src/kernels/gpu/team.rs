//! Work-group reductions: a team of items shares the reductions of one element, and combines its partial results in
//! local memory.

use itertools::{Itertools, izip};
use kiln_graph::Expr;
use kiln_graph::formula::{Kind, ReduceOp};
use kiln_graph::lower::{Assignment, apply};
use kiln_loops::{Scalar, Val};
use kiln_tensor::{DType, Dim, Var};

use super::walk::{Walk, runs_along};
use super::{Group, divide, power_of_two_in};
use crate::device::Gpu;
use crate::kernels::frame::{Buffer, Frame};

/// The work-items whose accesses to neighbouring elements become one.
const COALESCED: i64 = 16;
/// The fewest terms that repay a member's partial result.
const FEWEST_TERMS: i64 = 8;
/// The most partial results that one item combines.
const FAN_IN: usize = 16;
/// The room for a partial result of any type.
const PARTIAL_BYTES: usize = 8;

pub struct Team {
    /// The number of members; a power of two.
    pub size: usize,
    /// The teams in a group.
    count: usize,
    /// Whether its members are neighbours. Otherwise the like members of different teams are.
    is_adjacent: bool,
    assignment: Assignment,
    reductions: Vec<Reduction>,
}

struct Reduction {
    whole: Expr,
    op: ReduceOp,
    vars: Vec<Var>,
    body: Expr,
}

impl Team {
    /// The team for each of so many `elements`, if reductions gain by one when `items` work-items are at hand.
    pub fn plan(assignment: &Assignment, gpu: Gpu, elements: i64, items: i64) -> Option<Team> {
        let length = |reduction: &Reduction| Var::count(&reduction.vars).estimate();
        let room = gpu.local_bytes / 4 / (gpu.items() * PARTIAL_BYTES);
        let reductions = unconditional_reductions(&assignment.value).into_iter();
        let reductions = reductions.sorted_by_key(|reduction| -length(reduction)).take(room).collect_vec();
        let longest = reductions.first()?;

        let is_adjacent = runs_along(&longest.body, &longest.vars) && !runs_along(&longest.body, &assignment.vars);
        let (least, neighbours) = if is_adjacent { (COALESCED, 1) } else { (1, elements.min(COALESCED)) };
        let most = (gpu.items() as i64 / neighbours).min(length(longest) / FEWEST_TERMS);
        let size = power_of_two_in((items / elements).max(least).min(most));
        let assignment = assignment.clone();
        (size > 1).then(|| Team { size, count: gpu.items() / size, is_adjacent, assignment, reductions })
    }

    pub fn workspace_bytes(&self) -> usize {
        self.reductions.len() * self.size * self.count * PARTIAL_BYTES
    }

    /// Computes an element in each team of the group, from the step `first` on. `enter` binds the variables of one.
    pub fn emit<'b>(
        &self,
        frame: &mut Frame<'_, 'b>,
        group: Group<'b>,
        [first, end]: [Val<'b>; 2],
        enter: impl Fn(&mut Frame<'_, 'b>, Val<'b>),
    ) {
        let (high, low) = divide(group.item, if self.is_adjacent { self.size } else { self.count });
        let (team, member) = if self.is_adjacent { (high, low) } else { (low, high) };
        let (b, has_work) = (frame.b, (first + team).lt(end));
        // Each buffer starts at this item's own partial result.
        let partials = self.reductions.iter().enumerate().map(|(position, reduction)| {
            let (dtype, all) =
                (reduction.partial_type(), group.workspace.offset(position * group.size * PARTIAL_BYTES));
            frame.buffer(dtype, all.element(Scalar::storing(dtype), group.item))
        });
        let partials = partials.collect_vec();

        b.when(has_work, || {
            enter(frame, first + team);
            for (reduction, partial) in izip!(&self.reductions, &partials) {
                partial.start.store(reduction.share(frame, member, self.size));
            }
        });
        group.barrier();
        let (spacing, single) = (if self.is_adjacent { 1 } else { self.count }, Walk::scalar(&[]));
        if self.size > FAN_IN {
            b.when(has_work & member.lt(FAN_IN), || {
                for (reduction, partial) in izip!(&self.reductions, &partials) {
                    let combined = reduction.of_partials(partial, self.size / FAN_IN, spacing * FAN_IN);
                    partial.start.store(single.read(frame, &combined));
                }
            });
            group.barrier();
        }
        b.when(has_work & member.eq(0), || {
            enter(frame, first + team);
            let value =
                izip!(&self.reductions, &partials).fold(self.assignment.value.clone(), |value, (it, partial)| {
                    value.replace(
                        &it.whole,
                        &it.of_partials(partial, self.size.min(FAN_IN), spacing).cast(it.whole.dtype()),
                    )
                });
            single.assign(frame, &Assignment { value, ..self.assignment.clone() });
        });
        group.barrier();
    }
}

impl Reduction {
    /// The type in which it is computed.
    fn partial_type(&self) -> DType {
        if self.whole.dtype().is_narrow_float() { DType::F32 } else { self.whole.dtype() }
    }

    /// Combines every `members`th step, from the step `member` on.
    fn share<'b>(&self, frame: &mut Frame<'_, 'b>, member: Val<'b>, members: usize) -> Val<'b> {
        let (walk, dtype) = (Walk::wide(&self.vars, &[&self.body]), self.body.dtype());
        let combine = |a, b| apply(self.op.combiner(dtype), dtype, &[self.body.clone(), self.body.clone()], &[a, b]);
        let identity = Walk::scalar(&[]).read(frame, &self.op.identity(dtype)).splat(walk.lanes);
        let total = frame.b.fold(member, frame.value(&walk.steps()), members, &[identity], |step, total| {
            walk.enter(frame, step);
            vec![combine(total[0], walk.read(frame, &self.body))]
        })[0];
        (0..walk.lanes).map(|lane| total.shuffle(total, [lane])).tree_reduce(combine).unwrap_or(total)
    }

    /// Combines `count` partial results that lie `spacing` apart.
    fn of_partials(&self, first: &Buffer, count: usize, spacing: usize) -> Expr {
        Expr::reduce(self.op, &[Dim::from(count)], |index| first.at(&index[0] * spacing))
    }
}

/// The reductions that are evaluated whenever `value` is, and just once.
fn unconditional_reductions(value: &Expr) -> Vec<Reduction> {
    let outermost = value.fold(|part, inner: Vec<Vec<Expr>>| match part.kind() {
        Kind::Reduce { .. } => vec![part.clone()],
        Kind::Map { .. } => inner.into_iter().flatten().unique().collect(),
        _ => Vec::new(),
    });
    let reduction = |whole: Expr| {
        let Kind::Reduce { op, vars, body } = whole.kind().clone() else { return None };
        Some(Reduction { whole, op, vars, body })
    };
    outermost.into_iter().filter_map(reduction).collect()
}
