//! Tensors to and from `ndarray`.

use kiln_tensor::{Element, Tensor};
use ndarray::{Array, ArrayRef, Dimension};

use crate::{Result, TvmError};

/// A copy of a tensor as an array, which must have its element type and, unless it is an `ArrayD`, its rank.
pub fn to_ndarray<T: Element, D: Dimension>(tensor: &Tensor) -> Result<Array<T, D>> {
    let elements = tensor.elements().ok_or(TvmError::ElementType { expected: T::DTYPE, found: tensor.dtype() })?;
    let shape = tensor.shape();
    let array = Array::from_shape_vec(shape, elements.into_owned()).and_then(Array::into_dimensionality);
    array.map_err(|_| TvmError::Shape { rank: D::NDIM.unwrap_or(shape.len()), shape: shape.to_vec() })
}

/// A copy of an array or a view, in any memory order, as a tensor.
pub fn from_ndarray<T: Element, D: Dimension>(array: &ArrayRef<T, D>) -> Tensor {
    Tensor::new(array.shape(), &Vec::from_iter(array.iter().copied()))
}
