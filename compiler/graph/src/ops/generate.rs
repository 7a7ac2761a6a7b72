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
}

impl Expand for Constant {
    fn expand(&self, b: &mut Builder, _: &Call) -> Result<Results> {
        let given = [
            self.value.clone(),
            self.value_int.map(Tensor::scalar),
            self.value_ints.as_deref().map(Tensor::vector),
            self.value_float.map(Tensor::scalar),
            self.value_floats.as_deref().map(Tensor::vector),
        ];
        let tensor = given.into_iter().flatten().exactly_one().map_err(|_| invalid!("it needs exactly one value"))?;
        Ok(b.constant(tensor).into())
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
