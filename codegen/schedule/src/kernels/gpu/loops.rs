//! An assignment, divided among the items of one work-group or of all.

use kiln_graph::lower::Assignment;
use kiln_loops::Val;
use kiln_tensor::{Dim, Var};

use super::Group;
use super::team::Team;
use super::walk::Walk;
use crate::device::Gpu;
use crate::kernels::frame::Frame;

/// The work-items that keep a large GPU busy.
const BUSY_ITEMS: i64 = 1 << 16;

pub struct Loops {
    assignment: Assignment,
    walk: Walk,
    /// Without one, each item computes its elements alone.
    team: Option<Team>,
    /// The steps that a group takes side by side.
    width: usize,
}

/// The rows that a work-group has to itself.
pub struct Block<'w, 'b> {
    pub walk: &'w Walk,
    pub first: Val<'b>,
    pub count: Val<'b>,
}

impl Loops {
    /// The plan for the whole grid, or else for a group that repeats the assignment in each of `rows` rows.
    pub fn plan(assignment: Assignment, gpu: Gpu, rows: Option<usize>) -> Loops {
        let elements = Var::count(&assignment.vars).estimate().saturating_mul(rows.unwrap_or(1) as i64).max(1);
        let items = if rows.is_some() { gpu.items() as i64 } else { BUSY_ITEMS };
        let team = Team::plan(&assignment, gpu, elements, items);
        let walk = match team {
            Some(_) => Walk::scalar(&assignment.vars),
            None => Walk::wide(&assignment.vars, &[&assignment.target, &assignment.value]),
        };
        Loops { width: gpu.items() / team.as_ref().map_or(1, |team| team.size), assignment, walk, team }
    }

    pub fn workspace_bytes(&self) -> usize {
        self.team.as_ref().map_or(0, Team::workspace_bytes)
    }

    /// The groups that finish it in one turn.
    pub fn groups(&self) -> Dim {
        self.walk.steps().div_ceil(self.width)
    }

    /// Writes the share of one group among all.
    pub fn emit_in_grid<'b>(&self, frame: &mut Frame<'_, 'b>, group: Group<'b>) {
        let range = [frame.part * self.width, frame.value(&self.walk.steps()), frame.parts * self.width];
        self.emit(frame, group, range, |frame, step| self.walk.enter(frame, step));
    }

    /// Writes all of it for the rows of a block.
    pub fn emit_in_block<'b>(&self, frame: &mut Frame<'_, 'b>, group: Group<'b>, block: &Block<'_, 'b>) {
        let (b, per_row) = (frame.b, frame.value(&self.walk.steps()));
        self.emit(frame, group, [b.index(0), block.count * per_row, b.index(self.width)], |frame, step| {
            block.walk.enter(frame, block.first + step / per_row);
            self.walk.enter(frame, step % per_row);
        });
    }

    /// Loops over steps, whose variables `enter` binds. Each turn of the group begins at a value of the range.
    fn emit<'b>(
        &self,
        frame: &mut Frame<'_, 'b>,
        group: Group<'b>,
        [start, end, stride]: [Val<'b>; 3],
        enter: impl Fn(&mut Frame<'_, 'b>, Val<'b>),
    ) {
        let b = frame.b;
        match &self.team {
            Some(team) => b.for_range(start, end, stride, |first| team.emit(frame, group, [first, end], enter)),
            None => b.for_range(start + group.item, end, stride, |step| {
                enter(frame, step);
                self.walk.assign(frame, &self.assignment);
            }),
        }
    }
}
