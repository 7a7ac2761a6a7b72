//! Quantising and dequantising.

use super::codes::{Encoding, Quantised, Spread, per_axis, per_block, quantise_dynamically};
use crate::ops::prelude::*;

operators! {
    /// Divides by a scale, rounds, adds a zero point and saturates.
    QuantizeLinear { granularity: Granularity, saturate: bool = true, output_dtype: i64 = 0, precision: i64 = 0 }
    /// Subtracts a zero point and multiplies by a scale.
    DequantizeLinear { granularity: Granularity, output_dtype: i64 = 0 }
    /// Quantises to `uint8` over the range of its operand. Also gives the scale and the zero point.
    DynamicQuantizeLinear {}
    /// Which elements share a scale, where there is more than one.
    Granularity { axis: i64 = 1, block_size: i64 = 0 }
}

impl Granularity {
    fn spread(&self, shape: &[Dim]) -> impl Spread {
        move |b: &mut Builder, parameter: &Array| {
            if self.block_size == 0 || parameter.shape().count() == 1 {
                per_axis(b, parameter, shape, self.axis)
            } else {
                per_block(b, parameter, shape, axis(self.axis, shape.len())?, self.block_size)
            }
        }
    }
}

/// The element type that an attribute names, where 0 names none.
fn stated_type(code: i64, attribute: &str) -> Result<Option<DType>> {
    let dtype = DType::from_code(code);
    ensure!(code == 0 || dtype.is_some(), "{attribute} is {code}, which is not an element type");
    Ok(dtype)
}

/// The type that a scale of this type is computed with.
fn real_type(scale: DType) -> DType {
    if scale.is_float() && scale.bits() >= 16 { scale } else { DType::F32 }
}

impl Expand for QuantizeLinear {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let stated = stated_type(self.output_dtype, "output_dtype")?;
        let mut encoding = Encoding::read(b, call, 1, stated.unwrap_or(DType::U8), self.granularity.spread(x.shape()))?;
        ensure!(stated.is_none_or(|dtype| dtype == encoding.dtype()), "output_dtype is not the zero point's type");
        encoding.saturate = self.saturate;
        let precision = stated_type(self.precision, "precision")?.unwrap_or(real_type(encoding.scale.dtype()));
        Ok(encoding.quantise(b, &x, precision)?.into())
    }
}

impl Expand for DequantizeLinear {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = Quantised::read(b, call, [0, 1, 2], self.granularity.spread(call.input(0)?.shape()))?;
        let dtype = stated_type(self.output_dtype, "output_dtype")?.unwrap_or(real_type(x.scale.dtype()));
        Ok(x.dequantise(b, dtype)?.into())
    }
}

impl Expand for DynamicQuantizeLinear {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let Quantised { codes, scale } = quantise_dynamically(b, &call.input(0)?)?;
        Ok([codes.values, scale].into_iter().chain(codes.zero).collect())
    }
}
