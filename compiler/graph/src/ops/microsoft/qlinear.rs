//! Operators on 8-bit codes. Products are integer sums; the rest dequantise, compute and quantise.

use super::fused::transposed;
use crate::ops::activation::{leaky_relu, scaled};
use crate::ops::pool::{AveragePool, GlobalAveragePool};
use crate::ops::prelude::*;
use crate::ops::quantised::codes::{Codes, Encoding, Quantised, per_tensor, quantise_dynamically};
use crate::ops::quantised::integer::{matmul, per_column, per_row, product_scale, real_matmul};
use crate::ops::quantised::{DequantizeLinear, QLinearConv, QuantizeLinear};
use crate::ops::softmax::{normalised_axes, softmax};

operators! {
    /// `QuantizeLinear`, for the types that older opsets lack.
    MsQuantizeLinear { standard: QuantizeLinear }
    /// `DequantizeLinear`, for the types that older opsets lack.
    MsDequantizeLinear { standard: DequantizeLinear }
    /// `QLinearConv` in either layout.
    MsQLinearConv { standard: QLinearConv, channels_last: bool = false }
    /// Quantises its left operand over its range, multiplies by quantised weights and adds a real bias.
    DynamicQuantizeMatMul {}
    /// The real product of quantised matrices, plus a real bias.
    MatMulIntegerToFloat {}
    /// `Gemm` of quantised matrices with an `int32` bias; quantised if there is a scale for the result.
    QGemm { alpha: f32 = 1.0, trans_a as "transA": bool = false, trans_b as "transB": bool = false }
    /// `Add` on quantised tensors.
    QLinearAdd {}
    /// `Mul` on quantised tensors.
    QLinearMul {}
    /// `Sigmoid` on a quantised tensor.
    QLinearSigmoid {}
    /// `LeakyRelu` on a quantised tensor.
    QLinearLeakyRelu { alpha: f32 = 0.01 }
    /// `Softmax` of some opset on a quantised tensor.
    QLinearSoftmax { axis: i64 = -1, opset: i64 }
    /// `Where` on quantised tensors.
    QLinearWhere {}
    /// `Concat` on quantised tensors.
    QLinearConcat { axis: i64 }
    /// `AveragePool` on a quantised tensor.
    QLinearAveragePool { pool: AveragePool, channels_last: bool = false }
    /// `GlobalAveragePool` on a quantised tensor.
    QLinearGlobalAveragePool { channels_last: bool = false }
}

/// The real numbers whose codes, scale and zero point are the operands from `position` on.
fn real(b: &mut Builder, call: &Call, position: usize) -> Result<Array> {
    Quantised::read(b, call, [position, position + 1, position + 2], per_tensor)?.dequantise(b, DType::F32)
}

/// The encoding of the result, which has its scale at `position` and by default the type of the operand at `like`.
fn result_encoding(b: &mut Builder, call: &Call, position: usize, like: usize) -> Result<Encoding> {
    Encoding::read(b, call, position, call.input(like)?.dtype(), per_tensor)
}

/// Applies an operator to the real numbers in the first `N` quantised operands. The result's encoding follows them.
fn on_reals<const N: usize>(
    b: &mut Builder,
    call: &Call,
    apply: impl FnOnce(&mut Builder, [&Array; N]) -> Result<Array>,
) -> Result<Results> {
    let operands: Vec<Array> = (0..N).map(|operand| real(b, call, 3 * operand)).try_collect()?;
    let result = apply(b, std::array::from_fn(|operand| &operands[operand]))?;
    Ok(result_encoding(b, call, 3 * N, 0)?.quantise(b, &result, DType::F32)?.into())
}

/// Applies an operator of the standard layout to a tensor that may have its channels last, as the result then has.
fn in_layout(
    b: &mut Builder,
    x: &Array,
    channels_last: bool,
    apply: impl FnOnce(&mut Builder, &Array) -> Result<Array>,
) -> Result<Array> {
    if !channels_last || x.rank() < 3 {
        return apply(b, x);
    }
    let last = x.rank() - 1;
    let standard = b.transpose(x, &[0, last].into_iter().chain(1..last).collect_vec())?;
    let result = apply(b, &standard)?;
    b.transpose(&result, &[0].into_iter().chain(2..=last).chain([1]).collect_vec())
}

impl Expand for MsQuantizeLinear {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        self.standard.expand(b, call)
    }
}

impl Expand for MsDequantizeLinear {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        self.standard.expand(b, call)
    }
}

impl Expand for MsQLinearConv {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        Ok(in_layout(b, &call.input(0)?, self.channels_last, |b, x| self.standard.apply(b, call, x.clone()))?.into())
    }
}

impl Expand for DynamicQuantizeMatMul {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let left = quantise_dynamically(b, &call.input(0)?)?;
        let right = Quantised::read(b, call, [1, 2, 3], per_column)?;
        Ok(real_matmul(b, &left, &right, call.optional(4)?.as_ref())?.into())
    }
}

impl Expand for MatMulIntegerToFloat {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        // The optimiser may put the scales of the columns in either place, so neither is taken to be one of the rows.
        let left = Quantised::read(b, call, [0, 2, 4], per_column)?;
        let right = Quantised::read(b, call, [1, 3, 5], per_column)?;
        Ok(real_matmul(b, &left, &right, call.optional(6)?.as_ref())?.into())
    }
}

impl Expand for QGemm {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let mut left = Quantised::read(b, call, [0, 1, 2], per_row)?;
        let mut right = Quantised::read(b, call, [3, 4, 5], per_column)?;
        for (Codes { values, .. }, flip) in [(&mut left.codes, self.trans_a), (&mut right.codes, self.trans_b)] {
            ensure!(values.rank() == 2, "A and B must be matrices, not {}", values.ty());
            *values = transposed(b, values.clone(), false, flip)?;
        }
        let sums = matmul(b, &left.codes, &right.codes)?;
        let sums = plus(b, sums, call.optional(6)?.as_ref())?;
        let scale = product_scale(b, &left.scale, &right.scale)?;
        let scale = b.map([&scale], |[scale]| scaled(scale, self.alpha))?;
        Ok(match call.optional(7)? {
            Some(_) => result_encoding(b, call, 7, 0)?.requantise(b, &sums, &scale)?,
            None => Quantised { codes: Codes { values: sums, zero: None }, scale }.dequantise(b, DType::F32)?,
        }
        .into())
    }
}

impl Expand for QLinearAdd {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        on_reals(b, call, |b, operands| b.map(operands, |[x, y]| x + y))
    }
}

impl Expand for QLinearMul {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        on_reals(b, call, |b, operands| b.map(operands, |[x, y]| x * y))
    }
}

impl Expand for QLinearSigmoid {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        on_reals(b, call, |b, operands| b.map(operands, |[x]| x.sigmoid()))
    }
}

impl Expand for QLinearLeakyRelu {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        on_reals(b, call, |b, operands| b.map(operands, |[x]| leaky_relu(&x, self.alpha)))
    }
}

impl Expand for QLinearSoftmax {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        on_reals(b, call, |b, [x]| softmax(b, x, &normalised_axes(Some(self.axis), self.opset, x.rank())?))
    }
}

impl Expand for QLinearAveragePool {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        on_reals(b, call, |b, [x]| in_layout(b, x, self.channels_last, |b, x| self.pool.apply(b, x)))
    }
}

impl Expand for QLinearGlobalAveragePool {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        on_reals(b, call, |b, [x]| in_layout(b, x, self.channels_last, GlobalAveragePool::apply))
    }
}

impl Expand for QLinearWhere {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let (then, otherwise) = (real(b, call, 1)?, real(b, call, 4)?);
        let chosen =
            b.map([&call.input(0)?, &then, &otherwise], |[holds, then, otherwise]| holds.select(then, otherwise))?;
        Ok(result_encoding(b, call, 7, 1)?.quantise(b, &chosen, DType::F32)?.into())
    }
}

impl Expand for QLinearConcat {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let encoding = result_encoding(b, call, 0, 2)?;
        let recoded = |position| real(b, call, position).and_then(|part| encoding.quantise(b, &part, DType::F32));
        let parts: Vec<Array> = (2..call.operand_count()).step_by(3).map(recoded).try_collect()?;
        Ok(b.concat(&parts, axis(self.axis, call.input(2)?.rank())?)?.into())
    }
}
