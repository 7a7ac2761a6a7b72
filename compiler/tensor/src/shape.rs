//! Symbolic shapes and the arithmetic of row-major indices.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use itertools::Itertools;

use crate::{DType, Dim, repr};

/// The size of each axis of a tensor. Cheap to clone.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Shape(Arc<[Dim]>);

impl Shape {
    /// The number of elements.
    pub fn count(&self) -> Dim {
        self.iter().product()
    }

    /// The sizes, if none is symbolic.
    pub fn to_static(&self) -> Option<Vec<usize>> {
        self.iter().map(Dim::as_usize).collect()
    }

    /// The row-major position of the element at `index`.
    pub fn offset(&self, index: &[Dim]) -> Dim {
        self.iter().zip_eq(index).fold(Dim::ZERO, |offset, (size, position)| offset * size + position)
    }

    /// The index of the element at a row-major position. [`Shape::offset`] of it simplifies back to `offset`.
    pub fn index(&self, offset: &Dim) -> Vec<Dim> {
        let mut index = vec![Dim::ZERO; self.len()];
        let outermost = self.iter().position(|size| *size != 1).unwrap_or(0);
        let mut rest = offset.clone();
        for axis in (outermost..self.len()).rev() {
            let carry = if axis == outermost { Dim::ZERO } else { rest.div_floor(&self[axis]) };
            index[axis] = rest - &carry * &self[axis];
            rest = carry;
        }
        index
    }
}

impl Deref for Shape {
    type Target = [Dim];

    fn deref(&self) -> &[Dim] {
        &self.0
    }
}

impl<D: Into<Dim>> FromIterator<D> for Shape {
    fn from_iter<I: IntoIterator<Item = D>>(dims: I) -> Shape {
        Shape(dims.into_iter().map(Into::into).collect())
    }
}

impl From<Vec<Dim>> for Shape {
    fn from(dims: Vec<Dim>) -> Shape {
        Shape(dims.into())
    }
}

impl From<&[Dim]> for Shape {
    fn from(dims: &[Dim]) -> Shape {
        Shape(dims.into())
    }
}

impl From<&Shape> for Shape {
    fn from(shape: &Shape) -> Shape {
        shape.clone()
    }
}

impl<const N: usize> From<[Dim; N]> for Shape {
    fn from(dims: [Dim; N]) -> Shape {
        Shape(dims.into())
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        repr(&self.0).fmt(f)
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The element type and shape of a tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorType {
    /// The element type.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: Shape,
}

impl TensorType {
    /// A tensor type.
    pub fn new(dtype: DType, shape: impl Into<Shape>) -> TensorType {
        TensorType { dtype, shape: shape.into() }
    }

    /// The size in memory.
    pub fn bytes(&self) -> Dim {
        self.shape.count() * self.dtype.size()
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.dtype, self.shape)
    }
}
