//! Dropout.

use super::prelude::*;

operators! {
    /// Its operand and a mask of what was kept. Only in training are elements dropped, and the rest scaled up.
    Dropout { ratio: f32 = 0.5, seed: Option<i64> }
}

impl Expand for Dropout {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let ratio = call.optional(1)?.map(|ratio| b.only_element(&ratio, "ratio")).transpose()?;
        let ratio = ratio.map_or(Expr::float(DType::F32, self.ratio.into()), |ratio| ratio.cast(DType::F32));
        if let Some(training) = call.optional(2)? {
            let training = b.only_element(&training, "training_mode")?;
            let drops = b.integer(&training.select(ratio.differs(0), 0))?;
            b.require_equal(drops, 0, "elements cannot be dropped at random")?;
        }
        let mask_type = if call.opset >= 10 { DType::Bool } else { x.dtype() };
        let mask = b.compute(x.shape(), |_| Expr::int(mask_type, 1))?;
        Ok([x, mask].into())
    }
}
