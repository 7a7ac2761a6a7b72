//! What the definition of an operator needs.

pub(crate) use itertools::Itertools;
pub(crate) use kiln_tensor::{DType, Dim, Shape, Tensor, repr};

pub(crate) use super::attributes::{choices, operators};
pub(crate) use crate::expand::{
    Builder, Call, Expand, Result, Results, axes, axis, ensure, invalid, replaced, spliced,
};
pub(crate) use crate::formula::{MapOp, ReduceOp};
pub(crate) use crate::{Array, Expr};

/// The type in which a value passes from one formula of an operator to the next: `float` for narrow floats.
pub(crate) fn widened_type(dtype: DType) -> DType {
    if dtype.is_narrow_float() { DType::F32 } else { dtype }
}

/// A value as its [`widened_type`].
pub(crate) fn widened(x: Expr) -> Expr {
    x.cast(widened_type(x.dtype()))
}

/// A size as a number of this type.
pub(crate) fn number(size: impl Into<Dim>, dtype: DType) -> Expr {
    let size = size.into();
    size.as_i64().map_or_else(|| Expr::index(size).cast(dtype), |size| Expr::int(dtype, size))
}

/// An `int64` position along an axis, with a negative one counted from the end.
pub(crate) fn wrapped(position: Expr, size: &Dim) -> Expr {
    position.lt(0).select(&position + Expr::index(size), &position)
}

/// `body(position)` for a position from the data, counted from the end if negative. One out of range fails the run.
pub(crate) fn lookup_wrapped(position: Expr, size: &Dim, body: impl FnOnce(Dim) -> Expr) -> Expr {
    Expr::lookup(wrapped(position.cast(DType::I64), size), size, body)
}

/// `x` plus a term that is broadcast to it, if there is one.
pub(crate) fn plus(b: &mut Builder, x: Array, term: Option<&Array>) -> Result<Array> {
    let Some(term) = term else { return Ok(x) };
    let term = b.broadcast(term, x.shape())?;
    b.compute(x.shape(), |i| x.at(i) + term.at(i))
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

/// Like [`attribute_or_operand`], for a required list whose entries may be known only at run time.
pub(crate) fn attribute_or_elements(
    b: &mut Builder,
    attribute: &Option<Vec<i64>>,
    call: &Call,
    position: usize,
    what: &str,
) -> Result<Vec<Expr>> {
    match attribute {
        Some(list) => Ok(list.iter().map(|&entry| Expr::index(entry)).collect()),
        None => b.elements(&call.input(position)?, what),
    }
}

/// The size that the operand called `what` gives.
pub(crate) fn only_size(b: &mut Builder, operand: &Array, what: &str) -> Result<Dim> {
    let size = b.only_element(operand, what)?;
    b.checked_size(&size, &format!("{what} is negative"))
}
