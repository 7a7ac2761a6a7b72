//! Tensors that formulas read.

use kiln_tensor::{DType, Dim, Shape, TensorType};

use super::{Expr, Kind};
use crate::Value;

/// A tensor that a formula can read. Cheap to clone.
///
/// Its id is that of a graph [`Value`] until the formula goes into a [`Kernel`](crate::Kernel), and a slot there.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Array {
    id: usize,
    ty: TensorType,
}

impl Array {
    /// The array with this id and type.
    pub fn new(id: usize, ty: TensorType) -> Array {
        Array { id, ty }
    }

    /// Its id.
    pub fn id(&self) -> usize {
        self.id
    }

    /// The graph value that its id stands for.
    pub fn value(&self) -> Value {
        Value(self.id)
    }

    /// The element type and shape.
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &Shape {
        &self.ty.shape
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.ty.shape.len()
    }

    /// The element at an index, which must be in range wherever it is evaluated.
    pub fn at(&self, index: &[Dim]) -> Expr {
        Expr::new(self.dtype(), Kind::Load { array: self.clone(), index: index.to_vec() })
    }

    /// The element at an index, or `fill` if that is out of range.
    pub fn at_or(&self, index: &[Dim], fill: Expr) -> Expr {
        let bounds = index.iter().zip(self.shape().iter()).flat_map(|(at, size)| [at.clone(), size - 1 - at]);
        Expr::guard(bounds, self.at(index), fill)
    }
}
