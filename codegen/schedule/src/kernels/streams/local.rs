//! Scratch memory with a row for each member of a group.

use kiln_graph::Expr;
use kiln_loops::Val;
use kiln_tensor::{DType, Dim};

use crate::kernels::frame::{Buffer, Frame};

pub struct Local<'b> {
    buffer: Buffer<'b>,
    /// The elements from one row to the next, in whole vectors.
    stride: Dim,
}

impl<'b> Local<'b> {
    pub fn new(frame: &mut Frame<'_, 'b>, dtype: DType, rows: usize, width: &Dim) -> Local<'b> {
        let stride = width.round_up(frame.target().lanes());
        Local { buffer: frame.scratch(dtype, &stride * rows), stride }
    }

    /// The element at an offset in a row.
    pub fn at(&self, row: Dim, offset: Dim) -> Expr {
        self.buffer.at(row * &self.stride + offset)
    }

    /// The address of that.
    pub fn element(&self, frame: &Frame<'_, 'b>, row: usize, offset: Val<'b>) -> Val<'b> {
        self.buffer.element(frame.value(&self.stride) * row + offset)
    }
}
