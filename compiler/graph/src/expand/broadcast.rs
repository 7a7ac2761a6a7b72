//! Broadcasting, as NumPy does it.

use kiln_tensor::{Atom, DType, Dim, Shape, repr};

use super::bounds::simpler;
use super::{Builder, Result, ensure};
use crate::{Array, Expr, Relation};

/// Takes indices of a shape to those of a smaller shape that is broadcast to it.
#[derive(Clone, Debug)]
pub struct Stretch {
    /// For each axis of the smaller shape, 0 if it is repeated and otherwise 1.
    strides: Vec<Dim>,
}

impl Stretch {
    /// The index in the smaller shape.
    pub fn index(&self, index: &[Dim]) -> Vec<Dim> {
        index[index.len() - self.strides.len()..].iter().zip(&self.strides).map(|(at, stride)| at * stride).collect()
    }
}

/// An array seen as one of a larger shape.
#[derive(Clone, Debug)]
pub struct Stretched {
    array: Array,
    stretch: Stretch,
}

impl Stretched {
    /// The element at an index of the larger shape.
    pub fn at(&self, index: &[Dim]) -> Expr {
        self.array.at(&self.stretch.index(index))
    }
}

/// Whether one size is the other capped at 2 or more. Then either is 1 only if both are.
fn is_capped(capped: &Dim, size: &Dim) -> bool {
    matches!(capped.as_atom(), Some(Atom::Min(a, b)) if a == size && b.at_least(2) || b == size && a.at_least(2))
}

impl Builder<'_> {
    /// The shape that these broadcast to. [`Builder::stretch`] checks that they do.
    pub fn common_shape<'s>(&self, shapes: impl IntoIterator<Item = &'s [Dim]>) -> Shape {
        let mut reversed: Vec<Dim> = Vec::new();
        for shape in shapes {
            reversed.resize(reversed.len().max(shape.len()), Dim::ONE);
            for (common, size) in reversed.iter_mut().zip(shape.iter().rev()) {
                let alike = *common != 1 && *size != 1 && self.broadcast_only_if_equal(common, size);
                *common = if alike { simpler(common, size).clone() } else { common.broadcast(size) };
            }
        }
        reversed.into_iter().rev().collect()
    }

    /// Requires one shape to broadcast to another.
    pub fn stretch(&mut self, from: &[Dim], to: &[Dim]) -> Result<Stretch> {
        let problem = format_args!("the shape {} does not broadcast to {}", repr(from), repr(to));
        ensure!(from.len() <= to.len(), "{problem}");
        let stride = |(size, target): (&Dim, &Dim)| {
            if size == target {
                Ok(Dim::ONE)
            } else if self.proves_equal(size, &Dim::ONE) {
                Ok(Dim::ZERO)
            } else if self.broadcast_only_if_equal(size, target) || self.never_one(size) {
                self.require_equal(size, target, problem).map(|_| Dim::ONE)
            } else {
                self.require(size.clone(), Relation::BroadcastsTo, target.clone(), problem)?;
                Ok((size - 1).minimum(1))
            }
        };
        Ok(Stretch { strides: from.iter().zip(&to[to.len() - from.len()..]).map(stride).collect::<Result<_>>()? })
    }

    /// Requires an array to broadcast to a shape, and lets it be read as if it had that shape.
    pub fn broadcast(&mut self, array: &Array, shape: &[Dim]) -> Result<Stretched> {
        Ok(Stretched { array: array.clone(), stretch: self.stretch(array.shape(), shape)? })
    }

    /// Applies a function to the elements of arrays, broadcast together.
    pub fn map<const N: usize>(&mut self, arrays: [&Array; N], apply: impl FnOnce([Expr; N]) -> Expr) -> Result<Array> {
        let shape = self.common_shape(arrays.iter().map(|array| &array.shape()[..]));
        let arrays: Vec<Stretched> = arrays.iter().map(|array| self.broadcast(array, &shape)).collect::<Result<_>>()?;
        self.compute(shape, |i| apply(std::array::from_fn(|position| arrays[position].at(i))))
    }

    /// The elements converted to another type.
    pub fn cast(&mut self, x: &Array, to: DType) -> Result<Array> {
        if x.dtype() == to { Ok(x.clone()) } else { self.map([x], |[x]| x.cast(to)) }
    }

    fn broadcast_only_if_equal(&self, a: &Dim, b: &Dim) -> bool {
        self.proves_equal(a, b) || is_capped(a, b) || is_capped(b, a) || self.never_one(a) && self.never_one(b)
    }

    fn never_one(&self, size: &Dim) -> bool {
        size.is_never_one() || self.proves_at_most(&2.into(), size)
    }
}
