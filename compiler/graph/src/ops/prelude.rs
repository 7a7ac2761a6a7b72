//! What the definition of an operator needs.

pub(crate) use itertools::Itertools;
pub(crate) use kiln_tensor::{DType, Dim, Shape, Tensor};

pub(crate) use super::attributes::{choices, operators};
pub(crate) use crate::expand::{
    Builder, Call, Expand, Result, Results, axes, axis, ensure, invalid, replaced, spliced,
};
pub(crate) use crate::formula::{MapOp, ReduceOp};
pub(crate) use crate::{Array, Expr};

/// A narrow float as `float`, for a value that passes from one formula of an operator to the next.
pub(crate) fn widened(x: Expr) -> Expr {
    if x.dtype().is_narrow_float() { x.cast(DType::F32) } else { x }
}

/// A size as a number of this type.
pub(crate) fn number(size: impl Into<Dim>, dtype: DType) -> Expr {
    let size = size.into();
    size.as_i64().map_or_else(|| Expr::index(size).cast(dtype), |size| Expr::int(dtype, size))
}

/// `body(position)` for a position from the data, counted from the end if negative. One out of range fails the run.
pub(crate) fn lookup_wrapped(position: Expr, size: &Dim, body: impl FnOnce(Dim) -> Expr) -> Expr {
    let position = position.cast(DType::I64);
    Expr::lookup(position.lt(0).select(&position + Expr::index(size), &position), size, body)
}

/// An index with 0 along some axes, which reads what was reduced over them.
pub(crate) fn collapsed(index: &[Dim], axes: &[usize]) -> Vec<Dim> {
    index.iter().enumerate().map(|(axis, at)| if axes.contains(&axis) { Dim::ZERO } else { at.clone() }).collect()
}

/// The number of elements along some axes of a shape.
pub(crate) fn count_along(shape: &[Dim], axes: &[usize]) -> Dim {
    axes.iter().map(|&axis| &shape[axis]).product()
}

/// A list that older opsets give as an attribute and newer ones as an operand, which must be known at compile time.
pub(crate) fn attribute_or_operand(
    b: &mut Builder,
    attribute: &Option<Vec<i64>>,
    call: &Call,
    position: usize,
    what: &str,
) -> Result<Option<Vec<i64>>> {
    match attribute {
        Some(list) => Ok(Some(list.clone())),
        None => call.optional(position)?.map(|operand| b.ints(&operand, what)).transpose(),
    }
}
