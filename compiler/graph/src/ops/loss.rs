//! Losses of classifiers.

use super::prelude::*;
use super::softmax::log_softmax;

operators! {
    /// Minus the weighted log-probability of each target class.
    NegativeLogLikelihoodLoss { loss: Loss }
    /// [`NegativeLogLikelihoodLoss`] of the log-softmax of scores, which it also gives.
    SoftmaxCrossEntropyLoss { loss: Loss }
    /// The attributes that the losses share.
    Loss { ignore_index: Option<i64>, reduction: LossReduction = LossReduction::Mean }
}

choices! {
    /// How the losses of all targets are combined. The mean is weighted.
    LossReduction { None = "none", Sum = "sum", Mean = "mean" }
}

/// The axis of the classes.
const CLASSES: usize = 1;

impl Loss {
    fn of(&self, b: &mut Builder, log_probabilities: &Array, call: &Call) -> Result<Array> {
        let (targets, weights) = (call.input(1)?, call.optional(2)?);
        let (shape, dtype) = (log_probabilities.shape(), log_probabilities.dtype());
        let classes = &shape[axis(CLASSES as i64, shape.len())?];
        b.require_shape(&targets, &spliced(shape, CLASSES..CLASSES + 1, &[]), "the targets")?;
        weights.iter().try_for_each(|weights| b.require_shape(weights, &shape[CLASSES..=CLASSES], "the weights"))?;

        // `value(class, its weight)` for the target at `i`, or 0 if that is ignored.
        let for_target = |i: &[Dim], value: &dyn Fn(Dim, Expr) -> Expr| {
            let target = targets.at(i).cast(DType::I64);
            let weight =
                |class: &Dim| weights.as_ref().map_or(Expr::int(dtype, 1), |w| w.at(std::slice::from_ref(class)));
            let of = |target| Expr::lookup(target, classes, |class| value(class.clone(), widened(weight(&class))));
            match self.ignore_index.map(|ignored| target.differs(ignored)) {
                Some(counts) => counts.select(of(counts.select(target, 0)), 0),
                None => of(target),
            }
        };
        let loss = |i: &[Dim]| {
            for_target(i, &|class, weight| {
                -widened(log_probabilities.at(&spliced(i, CLASSES..CLASSES, &[class]))) * weight
            })
        };
        let combined = match self.reduction {
            LossReduction::None => return b.compute(targets.shape(), |i| loss(i).cast(dtype)),
            LossReduction::Sum => Expr::sum(targets.shape(), loss),
            LossReduction::Mean => {
                let total_weight = b.scalar(Expr::sum(targets.shape(), |i| for_target(i, &|_, weight| weight)))?;
                Expr::sum(targets.shape(), loss) / total_weight.at(&[])
            }
        };
        b.scalar(combined.cast(dtype))
    }
}

impl Expand for NegativeLogLikelihoodLoss {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        Ok(self.loss.of(b, &call.input(0)?, call)?.into())
    }
}

impl Expand for SoftmaxCrossEntropyLoss {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let scores = call.input(0)?;
        let log_probabilities = log_softmax(b, &scores, &[axis(CLASSES as i64, scores.rank())?])?;
        Ok([self.loss.of(b, &log_probabilities, call)?, log_probabilities].into())
    }
}
