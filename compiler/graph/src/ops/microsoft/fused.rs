//! Products and activations with their neighbours folded in.

use crate::ops::activation::{Approximation, elu, gelu, hard_sigmoid, leaky_relu, scaled, softplus, swish};
use crate::ops::conv::Conv;
use crate::ops::elementwise::elementwise;
use crate::ops::matmul::{Gemm, matmul};
use crate::ops::prelude::*;

elementwise! {
    MsGelu(x) => gelu(&x, Approximation::None);
    BiasGelu(x, bias) => gelu(&(x + bias), Approximation::None);
    QuickGelu { alpha: f32 = 1.702 } (x) => swish(&x, alpha);
    BiasAdd(x, bias, skip) => x + bias + skip;
}

operators! {
    /// Adds a bias, if there is one, and applies the approximation of `Gelu` by `tanh`.
    FastGelu {}
    /// Adds a bias, and multiplies the first half of the last axis by `Gelu` of the second.
    BiasSplitGelu {}
    /// A convolution, plus a tensor if there is one, and an activation.
    FusedConv { conv: Conv, activation: Option<FusedActivation>, activation_params: Vec<f32> = Vec::new() }
    /// `Gemm` and an activation.
    FusedGemm {
        gemm: Gemm,
        activation: Option<FusedActivation>,
        activation_alpha: Option<f32>,
        activation_beta: Option<f32>,
        activation_gamma: Option<f32>,
    }
    /// A scaled `MatMul` of transposed operands.
    FusedMatMul {
        alpha: f32 = 1.0,
        trans_a as "transA": bool = false,
        trans_b as "transB": bool = false,
        trans_batch_a as "transBatchA": bool = false,
        trans_batch_b as "transBatchB": bool = false,
    }
}

choices! {
    /// The operator that follows a fused product.
    FusedActivation {
        Relu = "Relu",
        LeakyRelu = "LeakyRelu",
        ThresholdedRelu = "ThresholdedRelu",
        Elu = "Elu",
        Selu = "Selu",
        Clip = "Clip",
        Sigmoid = "Sigmoid",
        HardSigmoid = "HardSigmoid",
        HardSwish = "HardSwish",
        Tanh = "Tanh",
        Softplus = "Softplus",
        Softsign = "Softsign",
    }
}

/// Applies an activation, if there is one, with its parameters in the order of their names.
fn activated(b: &mut Builder, x: Array, activation: Option<FusedActivation>, parameters: &[f32]) -> Result<Results> {
    use FusedActivation::*;
    let Some(activation) = activation else { return Ok(x.into()) };
    let function: &dyn Fn(Expr) -> Expr = match (activation, parameters) {
        (Relu, []) => &|x| x.max(0),
        (LeakyRelu, &[alpha]) => &move |x| leaky_relu(&x, alpha),
        (ThresholdedRelu, &[alpha]) => &move |x| x.gt(alpha).select(x, 0),
        (Elu, &[alpha]) => &move |x| elu(&x, alpha),
        (Selu, &[alpha, gamma]) => &move |x| elu(&x, alpha) * gamma,
        (Clip, &[least, greatest]) => &move |x| x.max(least).min(greatest),
        (Sigmoid, []) => &|x| x.sigmoid(),
        (HardSigmoid, &[alpha, beta]) => &move |x| hard_sigmoid(&x, alpha, beta),
        (HardSwish, _) => &|x| &x * hard_sigmoid(&x, 1.0 / 6.0, 0.5),
        (Tanh, []) => &|x| x.tanh(),
        (Softplus, []) => &|x| softplus(&x),
        (Softsign, []) => &|x| &x / (x.abs() + 1),
        _ => return Err(invalid!("the activation {activation:?} cannot have the parameters {}", repr(parameters))),
    };
    Ok(b.map([&x], |[x]| function(x))?.into())
}

impl Expand for FastGelu {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = plus(b, call.input(0)?, call.optional(1)?.as_ref())?;
        Ok(b.map([&x], |[x]| gelu(&x, Approximation::Tanh))?.into())
    }
}

impl Expand for BiasSplitGelu {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = plus(b, call.input(0)?, Some(&call.input(1)?))?;
        let last = axis(-1, x.rank())?;
        let half = b.exact_quotient(&x.shape()[last], 2, "the last axis has an odd size")?;
        let (value, gate) = (b.narrow(&x, last, 0, &half)?, b.narrow(&x, last, &half, &half)?);
        Ok(b.map([&value, &gate], |[value, gate]| value * gelu(&gate, Approximation::None))?.into())
    }
}

impl Expand for FusedConv {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, w] = call.inputs()?;
        let convolved = self.conv.apply(b, &x, &w, call.optional(2)?.as_ref())?;
        let sum = plus(b, convolved, call.optional(3)?.as_ref())?;
        activated(b, sum, self.activation, &self.activation_params)
    }
}

impl Expand for FusedGemm {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let product = self.gemm.apply(b, call)?;
        let parameters = [self.activation_alpha, self.activation_beta, self.activation_gamma];
        activated(b, product, self.activation, &parameters.into_iter().flatten().collect_vec())
    }
}

/// `x` with its first axis moved behind the other batch axes if `batch` is set, and then its matrices transposed if
/// `matrices` is.
pub(super) fn transposed(b: &mut Builder, x: Array, batch: bool, matrices: bool) -> Result<Array> {
    let rank = x.rank();
    if rank < 2 || !batch && !matrices {
        return Ok(x);
    }
    let mut order = (0..rank).collect_vec();
    order[..rank - 1].rotate_left(batch.into());
    order[rank - 2..].rotate_left(matrices.into());
    b.transpose(&x, &order)
}

impl Expand for FusedMatMul {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let left = transposed(b, call.input(0)?, self.trans_batch_a, self.trans_a)?;
        let right = transposed(b, call.input(1)?, self.trans_batch_b, self.trans_b)?;
        let product = matmul(b, &left, &right)?;
        Ok(b.map([&product], |[sum]| scaled(sum, self.alpha))?.into())
    }
}
