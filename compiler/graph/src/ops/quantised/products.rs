//! Matrix products and convolutions of quantised tensors.

use super::codes::{Codes, Encoding, Quantised, per_axis, per_tensor};
use super::integer::{convolve, filters, matmul, per_column, per_row, product_scale};
use crate::ops::conv::Conv;
use crate::ops::prelude::*;

operators! {
    /// The `int32` product of matrices of codes, less their zero points.
    MatMulInteger {}
    /// The `int32` convolution of codes, less their zero points.
    ConvInteger { conv: Conv }
    /// The product of quantised matrices, quantised.
    QLinearMatMul {}
    /// The convolution of quantised tensors plus an `int32` bias, quantised.
    QLinearConv { conv: Conv }
}

impl Expand for MatMulInteger {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let left = Codes::new(b, call.input(0)?, call.optional(2)?, per_row)?;
        let right = Codes::new(b, call.input(1)?, call.optional(3)?, per_column)?;
        let sums = matmul(b, &left, &right)?;
        ensure!(sums.dtype() == DType::I32, "the matrices must be int8 or uint8");
        Ok(sums.into())
    }
}

impl Expand for ConvInteger {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = Codes::new(b, call.input(0)?, call.optional(2)?, per_tensor)?;
        let w = filters(b, call.input(1)?, call.optional(3)?)?;
        Ok(convolve(b, &self.conv, &x, &w)?.into())
    }
}

impl Expand for QLinearMatMul {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let left = Quantised::read(b, call, [0, 1, 2], per_row)?;
        let right = Quantised::read(b, call, [3, 4, 5], per_column)?;
        let encoding = Encoding::read(b, call, 6, left.codes.values.dtype(), per_tensor)?;
        let sums = matmul(b, &left.codes, &right.codes)?;
        let scale = product_scale(b, &left.scale, &right.scale)?;
        Ok(encoding.requantise(b, &sums, &scale)?.into())
    }
}

impl QLinearConv {
    /// The result for the codes `x`, with every other operand as the call gives it.
    pub(crate) fn apply(&self, b: &mut Builder, call: &Call, x: Array) -> Result<Array> {
        let encoding = Encoding::read(b, call, 6, x.dtype(), per_tensor)?;
        let x = Codes::new(b, x, call.optional(2)?, per_tensor)?;
        let w = filters(b, call.input(3)?, call.optional(5)?)?;
        let sums = convolve(b, &self.conv, &x, &w)?;
        let per_channel = |b: &mut Builder, parameter: Array| per_axis(b, &parameter, sums.shape(), 1);
        let (x_scale, w_scale) = (per_tensor(b, &call.input(1)?)?, per_channel(b, call.input(4)?)?);
        let scale = product_scale(b, &x_scale, &w_scale)?;
        let bias = call.optional(8)?.map(|bias| per_channel(b, bias)).transpose()?;
        let sums = plus(b, sums, bias.as_ref())?;
        encoding.requantise(b, &sums, &scale)
    }
}

impl Expand for QLinearConv {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        Ok(self.apply(b, call, call.input(0)?)?.into())
    }
}
