//! Products of 8-bit codes in the form that integer dot instructions compute: unsigned bytes times signed bytes.
//!
//! Zero points stay outside that sum, because `sum((x - p) * (w - q)) = sum(x * w) - p * sum(w - q) - q * sum(x)`.
//! The second sum is a constant where the weights are, and the third is not needed where they are symmetric.

use super::codes::{Codes, Quantised, per_axis, per_tensor, unless_zero};
use crate::ops::conv::{Conv, Convolution};
use crate::ops::matmul::Product;
use crate::ops::prelude::*;
use crate::ops::window::padded;

/// A scale or a zero point of the left operand of a product: one in all, or one for each row.
pub(crate) fn per_row(b: &mut Builder, parameter: &Array) -> Result<Array> {
    match &parameter.shape()[..] {
        [rows] if *rows != 1 => b.reshape(parameter, [rows.clone(), Dim::ONE]),
        _ => per_column(b, parameter),
    }
}

/// A scale or a zero point of the right operand of a product: one in all, or one for each column.
pub(crate) fn per_column(b: &mut Builder, parameter: &Array) -> Result<Array> {
    if parameter.shape().count() == 1 { per_tensor(b, parameter) } else { Ok(parameter.clone()) }
}

fn int32(x: Expr) -> Expr {
    x.cast(DType::I32)
}

impl Codes {
    /// The same distances from the zero point in bytes of the type `to`. Flipping the top bit moves a byte by 128.
    fn rebiased(&self, b: &mut Builder, to: DType) -> Result<Codes> {
        let from = self.values.dtype();
        ensure!(matches!(from, DType::U8 | DType::I8), "the codes of a product must be int8 or uint8, not {from}");
        if from == to {
            return Ok(self.clone());
        }
        let flipped = |[byte]: [Expr; 1]| byte.convert(MapOp::Bitcast, to) ^ 0x80;
        let zero = match &self.zero {
            Some(zero) => b.map([zero], flipped)?,
            None => b.scalar(Expr::int(to, 0x80))?,
        };
        Ok(Codes { values: b.map([&self.values], flipped)?, zero: unless_zero(b, zero) })
    }

    /// The sums of the distances from the zero point along some axes.
    fn centred_sums(&self, b: &mut Builder, axes: &[usize], keep: bool) -> Result<Array> {
        let shape = self.values.shape();
        let zero = self.zero.as_ref().map(|zero| b.broadcast(zero, shape)).transpose()?;
        let term = |i: &[Dim]| zero.iter().fold(int32(self.values.at(i)), |code, zero| code - int32(zero.at(i)));
        b.reduce_with(ReduceOp::Sum, shape, axes, keep, term, |sum, _| sum)
    }
}

/// The product of the distances of two sets of codes from their zero points, with NumPy's rules: `int32` for integer
/// codes, and `float` otherwise.
pub(crate) fn matmul(b: &mut Builder, left: &Codes, right: &Codes) -> Result<Array> {
    if left.values.dtype().is_float() || right.values.dtype().is_float() {
        let (left, right) = (left.centred(b)?, right.centred(b)?);
        return crate::ops::matmul::matmul(b, &left, &right);
    }
    let product = Product::new(b, left.values.shape(), right.values.shape())?;
    let (left, right) = (left.rebiased(b, DType::U8)?, right.rebiased(b, DType::I8)?);
    let (left_depth, right_depth) = (left.values.rank() - 1, right.values.rank().saturating_sub(2));
    let mut by_left_zero = None;
    if let Some(zero) = &left.zero {
        let zero = b.broadcast(zero, &replaced(left.values.shape(), left_depth, 1))?;
        by_left_zero = Some((zero, right.centred_sums(b, &[right_depth], true)?));
    }
    let mut by_right_zero = None;
    if let Some(zero) = &right.zero {
        let zero = b.broadcast(zero, &replaced(right.values.shape(), right_depth, 1))?;
        let uncentred = Codes { zero: None, ..left.clone() };
        by_right_zero = Some((zero, uncentred.centred_sums(b, &[left_depth], true)?));
    }
    b.compute(&product.shape, |i| {
        let (row, column) = (product.left(i, &Dim::ZERO), product.right(i, &Dim::ZERO));
        let sum = product.sum(i, |l, r| int32(left.values.at(l)) * int32(right.values.at(r)));
        let sum = by_left_zero.iter().fold(sum, |sum, (zero, sums)| sum - int32(zero.at(&row)) * sums.at(&column));
        by_right_zero.iter().fold(sum, |sum, (zero, sums)| sum - int32(zero.at(&column)) * sums.at(&row))
    })
}

/// The scale of the product of two quantised tensors, as `float`.
pub(crate) fn product_scale(b: &mut Builder, left: &Array, right: &Array) -> Result<Array> {
    b.map([left, right], |[left, right]| left.cast(DType::F32) * right.cast(DType::F32))
}

/// The real numbers in the product of two quantised tensors, plus a real bias.
pub(crate) fn real_matmul(b: &mut Builder, left: &Quantised, right: &Quantised, bias: Option<&Array>) -> Result<Array> {
    let codes = Codes { values: matmul(b, &left.codes, &right.codes)?, zero: None };
    let scale = product_scale(b, &left.scale, &right.scale)?;
    let product = Quantised { codes, scale }.dequantise(b, right.scale.dtype())?;
    plus(b, product, bias)
}

/// The weights of a convolution with the zero point of each filter.
pub(crate) fn filters(b: &mut Builder, values: Array, zero: Option<Array>) -> Result<Codes> {
    let shape = values.shape().clone();
    Codes::new(b, values, zero, |b: &mut Builder, zero: &Array| per_axis(b, zero, &shape, 0))
}

/// The `int32` convolution of the distances of two sets of codes from their zero points. `x` has just one of those.
pub(crate) fn convolve(b: &mut Builder, conv: &Conv, x: &Codes, w: &Codes) -> Result<Array> {
    let mut convolution = Convolution::new(b, &conv.window, conv.group, &x.values, &w.values)?;
    let (x, w) = (x.rebiased(b, DType::U8)?, w.rebiased(b, DType::I8)?);
    let fill = x.zero.as_ref().map_or(Expr::int(DType::U8, 0), |zero| zero.at(&[]));
    let data = |at: &[Dim]| int32(padded(&x.values, at, fill.clone()));
    let taps = (1..w.values.rank()).collect_vec();
    let filter_sums = x.zero.as_ref().map(|_| w.centred_sums(b, &taps, false)).transpose()?;
    let corrected = |sum: Expr, channel: &Dim| {
        filter_sums.iter().fold(sum, |sum, sums| sum - int32(fill.clone()) * sums.at(std::slice::from_ref(channel)))
    };
    let sums = convolution.compute(b, |at, weight| data(at) * int32(w.values.at(weight)), corrected)?;
    let Some(zero) = &w.zero else { return Ok(sums) };

    let zero = b.broadcast(zero, w.values.shape())?;
    let filters_in_group = std::mem::replace(&mut convolution.groups.outputs, Dim::ONE);
    let window_sums = convolution.compute(b, |at, _| data(at), |sum, _| sum)?;
    b.compute(sums.shape(), |i| {
        let zero = zero.at(&replaced(&vec![Dim::ZERO; i.len()], 0, &i[1]));
        sums.at(i) - int32(zero) * window_sums.at(&replaced(i, 1, i[1].div_floor(&filters_in_group)))
    })
}
