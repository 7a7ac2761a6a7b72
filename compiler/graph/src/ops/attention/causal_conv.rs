//! The short convolution over earlier tokens that state-space models use.

use super::heads::sizes;
use crate::ops::activation::swish;
use crate::ops::conv::biased;
use crate::ops::prelude::*;

operators! {
    /// Convolves each channel with its own history. Also gives the history that the next call needs.
    CausalConvWithState { dilation: i64 = 1, activation: CausalActivation = CausalActivation::None }
}

choices! {
    /// What follows a [`CausalConvWithState`].
    CausalActivation { None = "none", Swish = "silu" | "swish" }
}

impl Expand for CausalConvWithState {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let ([x, w], bias) = (call.inputs()?, call.optional(2)?);
        let ([batch, channels, length], [.., taps]) = (sizes(&x, "the input")?, sizes::<3>(&w, "the weights")?);
        ensure!((1..=i32::MAX.into()).contains(&self.dilation), "the dilation cannot be {}", self.dilation);
        b.require_at_most(1, &taps, "the window is empty")?;
        b.require_shape(&w, &[channels.clone(), Dim::ONE, taps.clone()], "the weights")?;
        bias.iter().try_for_each(|bias| b.require_shape(bias, std::slice::from_ref(&channels), "the bias"))?;

        let history = (&taps - 1) * self.dilation;
        let state_shape = [batch, channels, history.clone()];
        let past = match call.optional(3)? {
            Some(past) => b.require_shape(&past, &state_shape, "past_state").map(|()| past)?,
            None => b.compute(state_shape, |_| Expr::int(x.dtype(), 0))?,
        };
        let samples = b.concat(&[past, x.clone()], 2)?;
        let result = b.compute(x.shape(), |i| {
            let sum = Expr::sum(&[taps], |k| {
                let sample = samples.at(&replaced(i, 2, &i[2] + &k[0] * self.dilation));
                sample * w.at(&[i[1].clone(), Dim::ZERO, k[0].clone()])
            });
            let sum = biased(sum, bias.as_ref(), &i[1]);
            if self.activation == CausalActivation::Swish { swish(&sum, 1.0) } else { sum }
        })?;
        Ok([result, b.narrow(&samples, 2, length, history)?].into())
    }
}
