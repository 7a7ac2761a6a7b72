//! Activation functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::elementwise::elementwise;
use super::prelude::*;

elementwise! {
    Relu(x) => x.max(0);
    LeakyRelu { alpha: f32 = 0.01 } (x) => leaky_relu(&x, alpha);
    ThresholdedRelu { alpha: f32 = 1.0 } (x) => x.gt(alpha).select(x, 0);
    Elu { alpha: f32 = 1.0 } (x) => elu(&x, alpha);
    Selu { alpha: f32 = 1.673_263_2, gamma: f32 = 1.050_701 } (x) => elu(&x, alpha) * gamma;
    Celu { alpha: f32 = 1.0 } (x) => x.max(0) + ((&x / alpha).expm1() * alpha).min(0);
    Sigmoid(x) => x.sigmoid();
    HardSigmoid { alpha: f32 = 0.2, beta: f32 = 0.5 } (x) => hard_sigmoid(&x, alpha, beta);
    HardSwish(x) => &x * hard_sigmoid(&x, 1.0 / 6.0, 0.5);
    Swish { alpha: f32 = 1.0 } (x) => swish(&x, alpha);
    Softplus(x) => softplus(&x);
    Softsign(x) => &x / (x.abs() + 1);
    Mish(x) => &x * softplus(&x).tanh();
    Gelu { approximate: Approximation = Approximation::None } (x) => gelu(&x, approximate);
    Shrink { bias: f32 = 0.0, lambd: f32 = 0.5 } (x) => shrink(&x, bias, lambd);
}

operators! {
    /// Multiplies negative elements by a slope that is broadcast to them.
    PRelu {}
    /// [`Swish`] of a gate, times a value.
    SwiGlu { alpha: f32 = 1.0 }
    /// [`Gelu`] of a gate, times a value.
    GeGlu { approximate: Approximation = Approximation::None }
}

choices! {
    /// How [`Gelu`] computes the normal distribution.
    Approximation { None = "none", Tanh = "tanh" }
}

/// `x * factor`, or just `x` for a factor of 1.
pub(crate) fn scaled(x: Expr, factor: f32) -> Expr {
    if factor == 1.0 { x } else { x * factor }
}

pub(crate) fn leaky_relu(x: &Expr, alpha: f32) -> Expr {
    x.lt(0).select(x * alpha, x)
}

pub(crate) fn elu(x: &Expr, alpha: f32) -> Expr {
    x.lt(0).select(scaled(x.expm1(), alpha), x)
}

pub(crate) fn hard_sigmoid(x: &Expr, alpha: f32, beta: f32) -> Expr {
    (x * alpha + beta).max(0).min(1)
}

pub(crate) fn swish(x: &Expr, alpha: f32) -> Expr {
    x * scaled(x.clone(), alpha).sigmoid()
}

/// `log(1 + exp(x))`, in a form that does not overflow.
pub(crate) fn softplus(x: &Expr) -> Expr {
    x.max(0) + (-x.abs()).exp().log1p()
}

pub(crate) fn gelu(x: &Expr, approximation: Approximation) -> Expr {
    match approximation {
        Approximation::None => x * 0.5 * ((x * FRAC_1_SQRT_2).erf() + 1),
        // (1 + tanh(u)) / 2 is sigmoid(2 * u), which does not cancel for negative x.
        Approximation::Tanh => x * ((x + x * x * x * 0.044715) * (2.0 * FRAC_2_PI.sqrt())).sigmoid(),
    }
}

fn shrink(x: &Expr, bias: f32, threshold: f32) -> Expr {
    super::elementwise::in_floats(x, |x| x.lt(-threshold).select(x + bias, x.gt(threshold).select(x - bias, 0)))
}

impl Expand for PRelu {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, slope] = call.inputs()?;
        ensure!(call.opset >= 7 || slope.shape().count() == 1, "a slope for each channel needs opset 7");
        let slope = b.broadcast(&slope, x.shape())?;
        Ok(b.compute(x.shape(), |i| x.at(i).lt(0).select(x.at(i) * slope.at(i), x.at(i)))?.into())
    }
}

/// `activation` of the first operand times the second, which has the same shape.
fn gated(b: &mut Builder, call: &Call, activation: impl FnOnce(&Expr) -> Expr) -> Result<Results> {
    let [gate, value] = call.inputs()?;
    b.require_shape(&value, gate.shape(), "B")?;
    Ok(b.compute(gate.shape(), |i| activation(&gate.at(i)) * value.at(i))?.into())
}

impl Expand for SwiGlu {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        gated(b, call, |gate| swish(gate, self.alpha))
    }
}

impl Expand for GeGlu {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        gated(b, call, |gate| gelu(gate, self.approximate))
    }
}
