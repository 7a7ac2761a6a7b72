//! The function of one kernel while it is being written: its parameters, scratch memory and share of the work.

use std::sync::Arc;

use itertools::Itertools;
use kiln_graph::formula::Kind;
use kiln_graph::lower::{Assignment, Emitter, Nest, Span};
use kiln_graph::{Array, Expr, Formula, Kernel, Part};
use kiln_loops::{Builder, Scalar, Val, ValueId};
use kiln_tensor::{DType, Dim, Tensor, Var};

use super::weights::View;
use super::{Argument, Kernels};
use crate::Target;

/// Scratch memory and tensors are aligned to a cache line.
pub const LINE: usize = 64;

pub struct Frame<'k, 'b> {
    pub kernels: &'k mut Kernels,
    pub b: &'b Builder,
    pub emitter: Emitter<'b>,
    pub part: Val<'b>,
    pub parts: Val<'b>,
    scratch: Val<'b>,
    scratch_bytes: Dim,
    constants: Vec<Option<Tensor>>,
    arguments: Vec<Argument>,
    next_array: usize,
}

/// Memory that assignments can read and write under an array id of its own.
#[derive(Clone, Copy)]
pub struct Buffer<'b> {
    pub id: usize,
    pub dtype: DType,
    pub start: Val<'b>,
}

impl<'b> Buffer<'b> {
    /// The element at an offset.
    pub fn at(&self, offset: Dim) -> Expr {
        Expr::flat_load(self.id, self.dtype, offset)
    }

    /// The address of an element.
    pub fn element(&self, offset: impl kiln_loops::Operand<'b>) -> Val<'b> {
        self.start.element(Scalar::storing(self.dtype), offset)
    }
}

impl<'k, 'b> Frame<'k, 'b> {
    pub fn new(
        kernels: &'k mut Kernels,
        b: &'b Builder,
        kernel: &Kernel,
        constants: Vec<Option<Tensor>>,
        overwritten: Option<usize>,
    ) -> Self {
        let Part { scratch, number: part, count: parts } = Part::declare(b);
        let (mut emitter, next_array) = (Emitter::new(b), kernel.operands() + kernel.stages().len());
        let (scratch_bytes, arguments) = (Dim::ZERO, Vec::new());
        let arrays =
            kernel.stages().iter().flat_map(Formula::arrays).filter(|array| constants.get(array.id()) == Some(&None));
        let arrays = arrays.chain([kernel.stage_array(kernel.stages().len() - 1)]);
        let is_large = |array: &Array| array.ty().bytes().estimate() > kernels.target.cache_bytes as i64 / 4;
        emitter.distant = arrays.filter(is_large).map(|array| array.id()).collect();
        let mut frame =
            Frame { kernels, b, emitter, part, parts, scratch, scratch_bytes, constants, arguments, next_array };
        for slot in 0..kernel.operands() {
            if frame.constant(slot).is_none() && Some(slot) != overwritten {
                frame.bind_argument(slot, Argument::Operand(slot));
            }
        }
        let result = frame.bind_argument(next_array - 1, Argument::Result(0));
        if let Some(slot) = overwritten {
            frame.emitter.bind_array(slot, result);
            frame.emitter.distant.retain(|&id| id != slot);
        }
        for symbol in kernel.symbols() {
            frame.arguments.push(Argument::Size(symbol.clone().into()));
            frame.emitter.indices.bind_symbol(symbol, b.param(Scalar::I64));
        }
        frame
    }

    /// The arguments, the bytes of scratch memory, and the function's result.
    pub fn finish(self) -> (Vec<Argument>, Dim, ValueId) {
        (self.arguments, self.scratch_bytes, self.emitter.faulted().id())
    }

    pub fn target(&self) -> &Target {
        &self.kernels.target
    }

    pub fn value(&self, dim: &Dim) -> Val<'b> {
        self.emitter.indices.value(dim)
    }

    /// The tensor behind an array, if it is a constant operand.
    pub fn constant(&self, id: usize) -> Option<&Tensor> {
        self.constants.get(id)?.as_ref()
    }

    /// Reserves scratch memory for `count` elements.
    pub fn scratch(&mut self, dtype: DType, count: impl Into<Dim>) -> Buffer<'b> {
        let start = self.scratch.offset(self.value(&self.scratch_bytes));
        self.scratch_bytes = &self.scratch_bytes + (count.into() * dtype.size()).round_up(LINE);
        self.buffer(dtype, start)
    }

    /// Passes data to the function.
    pub fn data(&mut self, dtype: DType, name: Arc<str>) -> Buffer<'b> {
        self.arguments.push(Argument::Data(name));
        self.buffer(dtype, self.b.param(Scalar::Ptr))
    }

    /// Passes some numbers to the function.
    pub fn floats(&mut self, values: &[f32]) -> Buffer<'b> {
        let name = self.kernels.constant(&Tensor::vector(values));
        self.data(DType::F32, name)
    }

    /// Gives memory an array id.
    pub fn buffer(&mut self, dtype: DType, start: Val<'b>) -> Buffer<'b> {
        self.emitter.bind_array(self.next_array, start);
        self.next_array += 1;
        Buffer { id: self.next_array - 1, dtype, start }
    }

    /// Lets a buffer hold the part of a larger array that begins at `offset`.
    pub fn slide(&mut self, buffer: Buffer<'b>, offset: Val<'b>) {
        self.emitter.bind_array(buffer.id, buffer.element(self.b.index(0) - offset));
    }

    /// The pieces of an assignment, each with its constants.
    pub fn pieces(&mut self, assignment: Assignment) -> Vec<Assignment> {
        assignment.into_pieces().into_iter().map(|piece| self.with_constants(piece)).collect()
    }

    /// Passes the constants that an assignment reads, laid out so that its vectors are contiguous.
    pub fn with_constants(&mut self, mut assignment: Assignment) -> Assignment {
        let lanes = self.target().lanes() as i64;
        let innermost = assignment.vars.last().filter(|var| 4 * var.extent.estimate() >= lanes).cloned();
        // Where the innermost loop is of no use to a constant, reductions run along their data.
        let data =
            assignment.value.loads().into_iter().filter(|(array, _)| self.constant(array.id()).is_none()).collect_vec();
        let along_data = |var: &Var| data.iter().any(|(_, index)| index[0].stride(var) == Some(Dim::ONE));
        let vectors =
            innermost.into_iter().chain(assignment.value.bound_vars().into_iter().filter(along_data)).collect_vec();
        assignment.value = assignment.value.replace_loads(|array, index| {
            let tensor = self.constant(array.id())?.clone();
            let view = vectors
                .iter()
                .find(|var| index[0].depends_on(var))
                .and_then(|var| View::contiguous_along(&tensor, &index[0], var));
            if let Some((view, offset)) = view {
                let name = view.store(self.kernels);
                return Some(self.data(tensor.dtype(), name).at(offset));
            }
            if self.emitter.array(array.id()).is_none() {
                let name = self.kernels.constant(&tensor);
                self.bind_argument(array.id(), Argument::Data(name));
            }
            None
        });
        assignment
    }

    /// The loops that suit an assignment on this target.
    pub fn nest(&self, assignment: &Assignment) -> Nest {
        match self.target().registers {
            0 => Nest::plain(assignment, self.target().lanes()),
            registers => {
                let nest = Nest::unrolled(assignment, self.target().lanes(), registers);
                let is_long = |var: &Var| var.extent.estimate() >= (registers / 8 * nest.lanes) as i64;
                let chains = nest.vector.clone().filter(|var| is_long(var) && has_long_chain(&assignment.value));
                Nest { jam: nest.jam.clone().or(chains.map(|var| (var, registers / 8))), ..nest }
            }
        }
    }

    /// Writes an assignment in the loops that suit it.
    pub fn emit(&self, assignment: &Assignment, spans: &[Span<'b>]) {
        self.emitter.emit(assignment, &self.nest(assignment), spans);
    }

    /// Writes an assignment whose last variable spans at most `vectors` vectors of `lanes` lanes.
    pub fn emit_across(&self, assignment: &Assignment, spans: &[Span<'b>], lanes: usize, vectors: usize) {
        const MOST_COPIES: usize = 5;
        let vector = assignment.vars.last().cloned();
        let copies = (1..=MOST_COPIES).rfind(|&copies| vectors.is_multiple_of(copies));
        self.emitter.emit(assignment, &Nest { lanes, jam: vector.clone().zip(copies), vector }, spans);
    }

    /// Starts fetching what an assignment will read and write in a tile of `width` columns: its rows of large tensors.
    pub fn prefetch_rows(&mut self, assignment: &Assignment, [rows, columns]: &[Span<'b>; 2], width: usize) {
        let is_distant =
            |access: &Expr| access.as_load().is_some_and(|(array, _)| self.emitter.distant.contains(&array.id()));
        let mut accesses = contiguous_accesses(assignment, &columns.var);
        accesses.retain(|access| is_distant(access) && access.depends_on(&rows.var));
        self.b.for_range(rows.start, if accesses.is_empty() { rows.start } else { rows.end }, 1, |row| {
            self.emitter.indices.bind(&rows.var, row);
            self.prefetch(&accesses, columns, width);
        });
    }

    /// The same for what all rows share, such as a bias, but for the `sum`.
    pub fn prefetch_columns(
        &mut self,
        assignment: &Assignment,
        sum: &Expr,
        [rows, columns]: [&Span<'b>; 2],
        width: usize,
    ) {
        let mut accesses = contiguous_accesses(assignment, &columns.var);
        accesses.retain(|access| !access.depends_on(&rows.var) && ![sum, &assignment.target].contains(&access));

        self.prefetch(&accesses, columns, width);
    }

    fn prefetch(&mut self, accesses: &[Expr], columns: &Span<'b>, width: usize) {
        self.emitter.indices.bind(&columns.var, columns.start);
        for access in accesses {
            let start = self.emitter.address(access);
            (0..width * access.dtype().size()).step_by(LINE).for_each(|bytes| start.offset(bytes).prefetch(1));
        }
    }

    fn bind_argument(&mut self, id: usize, argument: Argument) -> Val<'b> {
        let start = self.b.param(Scalar::Ptr);
        self.arguments.push(argument);
        self.emitter.bind_array(id, start);
        start
    }
}

/// The loads and the store of an assignment that step through memory with `var`, outside any reduction or lookup.
fn contiguous_accesses(assignment: &Assignment, var: &Var) -> Vec<Expr> {
    let bound = assignment.value.bound_vars();
    let is_contiguous = |access: &Expr| {
        access.as_flat_load().is_some_and(|(_, offset)| offset.stride(var) == Some(Dim::ONE))
            && access.free_vars().iter().all(|var| !bound.contains(var))
    };
    assignment.value.parts().into_iter().chain([assignment.target.clone()]).filter(is_contiguous).collect()
}

/// Whether an element takes so many dependent steps that the processor cannot overlap one with the next by itself.
fn has_long_chain(value: &Expr) -> bool {
    const LONG: i64 = 12;
    let cost = |part: &Expr| if let Kind::Map { op, .. } = part.kind() { op.cost() } else { 0 };
    !value.reduces() && value.parts().iter().map(cost).sum::<i64>() >= LONG
}

/// At least `count` elements that fill an odd number of lines, so that rows this far apart use every set of a cache.
pub fn padded(dtype: DType, count: impl Into<Dim>) -> Dim {
    let line = LINE / dtype.size();
    (count.into() + line).round_up(2 * line) - line
}
