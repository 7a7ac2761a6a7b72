//! Operators that make tensors from attributes and sizes.

use super::prelude::*;

operators! {
    /// A tensor given by exactly one of its attributes.
    Constant {
        value: Option<Tensor>,
        value_int: Option<i64>,
        value_ints: Option<Vec<i64>>,
        value_float: Option<f32>,
        value_floats: Option<Vec<f32>>,
    }
    /// A tensor with one value everywhere.
    ConstantOfShape { value: Tensor = Tensor::scalar(0f32) }
    /// The numbers from a start up to a limit, a step apart.
    Range { stash_type: DType = DType::F32 }
    /// A matrix with 1 on the `k`th diagonal and 0 elsewhere.
    EyeLike { dtype: Option<DType>, k: i64 = 0 }
    /// Marks each index along a new axis with the second of two values, and the rest with the first.
    OneHot { axis: i64 = -1 }
}

impl Constant {
    /// Its value, if exactly one attribute gives it.
    pub fn tensor(&self) -> Option<Tensor> {
        let given = [
            self.value.clone(),
            self.value_int.map(Tensor::scalar),
            self.value_ints.as_deref().map(Tensor::vector),
            self.value_float.map(Tensor::scalar),
            self.value_floats.as_deref().map(Tensor::vector),
        ];
        given.into_iter().flatten().exactly_one().ok()
    }
}

impl Expand for Constant {
    fn expand(&self, b: &mut Builder, _: &Call) -> Result<Results> {
        Ok(b.constant(self.tensor().ok_or_else(|| invalid!("it needs exactly one value"))?).into())
    }
}

impl Expand for ConstantOfShape {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let shape = b.sizes(&call.input(0)?, "the shape")?;
        let value = b.constant(self.value.clone());
        let element = b.only_element(&value, "the value")?;
        Ok(b.compute(shape, |_| element)?.into())
    }
}

impl Expand for Range {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [start, limit, delta] = call.inputs()?;
        let dtype = start.dtype();
        ensure!(limit.dtype() == dtype && delta.dtype() == dtype, "start, limit and delta must have one type");
        let precise = match dtype {
            _ if dtype.is_integer() => DType::I64,
            _ if dtype.is_narrow_float() && self.stash_type == DType::F64 => DType::F64,
            _ => widened_type(dtype),
        };
        let mut scalar = |array: &Array, what| b.only_element(array, what).map(|element| element.cast(precise));
        let (start, limit, delta) = (scalar(&start, "start")?, scalar(&limit, "limit")?, scalar(&delta, "delta")?);
        let moves = b.integer(&delta.differs(0))?;
        b.require_at_most(1, moves, "delta is 0")?;
        let count = b.size(&if dtype.is_integer() {
            (delta.gt(0).select(&limit - &start, &start - &limit).max(0) + delta.abs() - 1) / delta.abs()
        } else {
            ((limit - &start).cast(DType::F64) / delta.cast(DType::F64)).ceil()
        })?;
        let known = b.known(&start).zip(b.known(&delta));
        let range = b.compute([count], |i| match known {
            Some((start, delta)) => Expr::index(start + &i[0] * delta).cast(dtype),
            None => (start + number(&i[0], precise) * delta).cast(dtype),
        });
        Ok(range?.into())
    }
}

impl Expand for EyeLike {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        ensure!(x.rank() == 2, "{} must be a matrix", x.ty());
        let dtype = self.dtype.unwrap_or(x.dtype());
        Ok(b.compute(x.shape(), |i| Expr::index(&i[1] - &i[0]).equals(self.k).cast(dtype))?.into())
    }
}

impl Expand for OneHot {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [indices, depth, values] = call.inputs()?;
        let axis = axis(self.axis, indices.rank() + 1)?;
        let depth = b.only_element(&depth, "depth")?;
        let depth = b.checked_size(&depth, "depth is negative")?;
        b.require_shape(&values, &[2.into()], "values")?;
        let marks = b.compute(spliced(indices.shape(), axis..axis, std::slice::from_ref(&depth)), |i| {
            let index = indices.at(&spliced(i, axis..axis + 1, &[])).cast(DType::I64);
            let index = if call.opset >= 11 { wrapped(index, &depth) } else { index };
            index.equals(Expr::index(&i[axis])).select(values.at(&[Dim::ONE]), values.at(&[Dim::ZERO]))
        });
        Ok(marks?.into())
    }
}
