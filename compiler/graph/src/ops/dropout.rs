//! Dropout.

use super::prelude::*;
use super::random::Stream;

operators! {
    /// Its operand and a mask of what was kept. Only in training are elements dropped, and the rest scaled up.
    Dropout { ratio: f32 = 0.5, seed: Option<i64> }
}

impl Expand for Dropout {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let ratio = call.optional(1)?.map(|ratio| b.only_element(&ratio, "ratio")).transpose()?;
        let ratio = ratio.map_or(Expr::float(DType::F32, self.ratio.into()), |ratio| ratio.cast(DType::F32));
        let training = call.optional(2)?.map(|mode| b.only_element(&mode, "training_mode")).transpose()?;
        let Some(training) = training.filter(|training| b.known(training).is_none_or(|training| training != 0)) else {
            let mask_type = if call.opset >= 10 { DType::Bool } else { x.dtype() };
            let mask = b.compute(x.shape(), |_| Expr::int(mask_type, 1))?;
            return Ok([x, mask].into());
        };
        let (ratio, stream) = (training.select(ratio, 0), Stream::new(b, self.seed.map(|seed| seed as f64)));
        let mask = b.compute(x.shape(), |i| stream.uniform(x.shape().offset(i), DType::F32).ge(&ratio))?;
        let share = (-ratio + 1).cast(widened_type(x.dtype()));
        let kept = b.map([&mask, &x], |[kept, element]| kept.select(widened(element) / share, 0).cast(x.dtype()))?;
        Ok([kept, mask].into())
    }
}
