//! Linear models.

use super::classes::Labels;
use super::scores::{PostTransform, both_classes};
use super::{matrix, products, samples, shifted};
use crate::ops::prelude::*;

operators! {
    /// The label of the class with the greatest linear score, and the scores. `multi_class` changes nothing.
    LinearClassifier {
        coefficients: Vec<f32>,
        intercepts: Vec<f32> = Vec::new(),
        classlabels_ints: Vec<i64> = Vec::new(),
        classlabels_strings: Vec<String> = Vec::new(),
        multi_class: bool = false,
        post_transform: PostTransform = PostTransform::None,
    }
    /// Linear functions of the features.
    LinearRegressor {
        coefficients: Vec<f32>,
        intercepts: Vec<f32> = Vec::new(),
        targets: i64 = 1,
        post_transform: PostTransform = PostTransform::None,
    }
}

fn scores(b: &mut Builder, x: &Array, coefficients: &[f32], intercepts: &[f32], count: usize) -> Result<Array> {
    let weights = matrix(b, coefficients, count, "coefficients")?;
    let sums = products(b, x, &weights)?;
    shifted(b, &sums, Tensor::vector(intercepts), "intercepts")
}

impl Expand for LinearClassifier {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = samples(b, &call.input(0)?, DType::F32)?;
        let labels = Labels::new(&self.classlabels_ints, &self.classlabels_strings)?;
        let one_row = self.intercepts.len() == 1 || x.shape()[1] == self.coefficients.len() as i64;
        let scores = if one_row && labels.count() == 2 {
            let second = scores(b, &x, &self.coefficients, &self.intercepts, 1)?;
            both_classes(b, &second, 0.0)?
        } else {
            scores(b, &x, &self.coefficients, &self.intercepts, labels.count())?
        };
        Ok([labels.of_best(b, &scores)?, self.post_transform.apply(b, &scores)?].into())
    }
}

impl Expand for LinearRegressor {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = samples(b, &call.input(0)?, DType::F32)?;
        let scores = scores(b, &x, &self.coefficients, &self.intercepts, self.targets.max(0) as usize)?;
        Ok(self.post_transform.apply(b, &scores)?.into())
    }
}
