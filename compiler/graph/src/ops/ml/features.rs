//! Preparing features.

use super::{by_column, samples};
use crate::ops::prelude::*;

operators! {
    /// Subtracts an offset from each feature and multiplies by a scale.
    Scaler { offset: Vec<f32> = vec![0.0], scale: Vec<f32> = vec![1.0] }
    /// Divides each sample by its norm, unless that is 0.
    Normalizer { norm: Norm = Norm::Max }
    /// 1 above a threshold, and otherwise 0.
    Binarizer { threshold: f32 = 0.0 }
    /// Replaces one value, which may be NaN, by a value for each feature.
    Imputer {
        imputed_value_floats: Vec<f32> = Vec::new(),
        imputed_value_int64s: Vec<i64> = Vec::new(),
        replaced_value_float: f32 = 0.0,
        replaced_value_int64: i64 = 0,
    }
    /// Takes entries of the last axis. From a constant list of strings it takes their positions.
    ArrayFeatureExtractor {}
    /// Joins the features of several inputs, each cut or padded with zeros to a given number.
    FeatureVectorizer { inputdimensions: Vec<i64> }
}

choices! {
    /// What [`Normalizer`] divides by.
    Norm { Max = "MAX", L1 = "L1", L2 = "L2" }
}

impl Expand for Scaler {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let x = b.cast(&x, if x.dtype() == DType::F64 { DType::F64 } else { DType::F32 })?;
        let centred = by_column(b, &x, Tensor::vector(&self.offset), "offset", |x, offset| x - offset)?;
        let scaled = by_column(b, &centred, Tensor::vector(&self.scale), "scale", |x, scale| x * scale)?;
        Ok(b.cast(&scaled, DType::F32)?.into())
    }
}

impl Expand for Normalizer {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = b.cast(&call.input(0)?, DType::F32)?;
        let (shape, last) = (x.shape(), [axis(-1, x.rank())?]);
        let norms = match self.norm {
            Norm::Max => b.reduce(ReduceOp::Max, &x, &last, true),
            Norm::L1 => b.reduce_with(ReduceOp::Sum, shape, &last, true, |i| x.at(i).abs(), |sum, _| sum),
            Norm::L2 => b.reduce_with(ReduceOp::Sum, shape, &last, true, |i| x.at(i) * x.at(i), |sum, _| sum.sqrt()),
        };
        Ok(b.map([&x, &norms?], |[x, norm]| x / norm.differs(0).select(norm, 1))?.into())
    }
}

impl Expand for Binarizer {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let threshold = if x.dtype().is_integer() { self.threshold.floor() } else { self.threshold };
        Ok(b.map([&x], |[element]| element.gt(threshold).cast(x.dtype()))?.into())
    }
}

impl Expand for Imputer {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let (imputed, replaced) = if x.dtype().is_float() {
            (Tensor::vector(&self.imputed_value_floats), Expr::float(x.dtype(), self.replaced_value_float.into()))
        } else {
            (Tensor::vector(&self.imputed_value_int64s), Expr::int(x.dtype(), self.replaced_value_int64))
        };
        let filled = by_column(b, &x, imputed, "the imputed values", |x, imputed| {
            let is_nan = replaced.as_number().is_some_and(f64::is_nan);
            (if is_nan { x.differs(&x) } else { x.equals(replaced) }).select(imputed, x)
        });
        Ok(filled?.into())
    }
}

impl Expand for ArrayFeatureExtractor {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, indices] = call.inputs()?;
        ensure!(indices.dtype().is_integer(), "the indices must be integers, not {}", indices.dtype());
        let x = match &x.shape()[..] {
            [length] if x.dtype() == DType::String && b.graph().constant(x.value()).is_some() => {
                b.compute([Dim::ONE, length.clone()], |i| Expr::index(&i[1]))?
            }
            [length] => b.reshape(&x, [Dim::ONE, length.clone()])?,
            _ => x,
        };
        let (last, count) = (axis(-1, x.rank())?, indices.shape().count());
        let indices = b.reshape(&indices, [count.clone()])?;
        Ok(crate::ops::nonzero::take(b, &x, last, &count, |k| indices.at(&[k]).cast(DType::I64))?.into())
    }
}

impl Expand for FeatureVectorizer {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let inputs = call.variadic()?;
        ensure!(inputs.len() == self.inputdimensions.len(), "inputdimensions must have {} entries", inputs.len());
        let fitted = inputs.iter().zip(&self.inputdimensions).map(|(x, &width)| {
            let x = if x.rank() > 2 { crate::ops::shape::flatten(b, x, 1)? } else { x.clone() };
            let x = samples(b, &x, DType::F32)?;
            b.compute(replaced(x.shape(), 1, width), |i| x.at_or(i, Expr::int(DType::F32, 0)))
        });
        let fitted: Vec<Array> = fitted.try_collect()?;
        Ok(b.concat(&fitted, 1)?.into())
    }
}
