//! Schedules for GPUs. Each part of a launch is a work-group, whose items share local memory and meet at barriers.
//!
//! Groups take turns at a kernel's pieces of work, so any number of them gives the same result.

mod loops;
mod product;
mod stages;
mod team;
mod tile;
mod walk;

use kiln_graph::lower::Assignment;
use kiln_graph::{Graph, Kernel, NodeId};
use kiln_loops::{Builder, Val};
use kiln_tensor::Dim;

use super::frame::Frame;
use super::{Kernels, Launch};
use crate::device::{Builtin, Gpu};
use loops::Loops;
use stages::Stages;

/// The most work-groups of a launch, which keeps the number of work-items within 32 bits.
const MOST_GROUPS: i64 = 1 << 22;

impl Kernels {
    /// As [`Kernels::launch`], for a kernel on a GPU. Its [`Launch::max_parts`] is the number of groups to start.
    pub(crate) fn launch_on_gpu(&mut self, graph: &Graph, id: NodeId, gpu: Gpu) -> Launch {
        let mut groups = Dim::ZERO;
        let launch = self.launch_with(graph, id, None, |frame, kernel| {
            frame.emitter.distant.clear();
            let name;
            (name, groups) = match Stages::plan(frame, kernel, gpu) {
                Some(stages) => stages.emit(frame),
                None => emit_formula(frame, kernel, gpu),
            };
            name
        });
        Launch { max_parts: groups.minimum(MOST_GROUPS), ..launch }
    }
}

/// A work-group, as one of its items sees it.
#[derive(Clone, Copy)]
struct Group<'b> {
    /// The number of items; a power of two.
    size: usize,
    item: Val<'b>,
    /// Local memory that one step at a time has to itself.
    workspace: Val<'b>,
}

impl<'b> Group<'b> {
    fn new(b: &'b Builder, gpu: Gpu, workspace_bytes: usize) -> Group<'b> {
        let workspace = match workspace_bytes {
            0 => b.int(kiln_loops::Scalar::Ptr, 0),
            bytes => Builtin::local_memory(b, bytes),
        };
        Group { size: gpu.items(), item: Builtin::item(b), workspace }
    }

    fn barrier(self) {
        Builtin::barrier(self.item.builder());
    }
}

/// The schedule of a single formula that is no product. Gives its name and the number of groups that it can use.
fn emit_formula(frame: &mut Frame, kernel: &Kernel, gpu: Gpu) -> (&'static str, Dim) {
    let pieces = frame.pieces(Assignment::of(kernel.result(), kernel.operands()));
    let pieces: Vec<Loops> = pieces.into_iter().map(|piece| Loops::plan(piece, gpu, None)).collect();
    let workspace = pieces.iter().map(Loops::workspace_bytes).max().unwrap_or(0);
    let group = Group::new(frame.b, gpu, workspace);
    pieces.iter().for_each(|piece| piece.emit_in_grid(frame, group));
    let name = match kernel.result().body().reduces() {
        true if workspace > 0 => "group reduce",
        true => "reduce",
        false => "map",
    };
    (name, pieces.iter().fold(Dim::ZERO, |most, piece| most.maximum(piece.groups())))
}

/// The quotient and the remainder of an index by a power of two.
fn divide(index: Val, divisor: usize) -> (Val, Val) {
    match divisor {
        1 => (index, index.like(0)),
        _ => (index >> divisor.ilog2() as usize, index & (divisor - 1)),
    }
}

/// The greatest power of two that is at most `count`, and at least 1.
fn power_of_two_in(count: i64) -> usize {
    1 << count.max(1).ilog2()
}
