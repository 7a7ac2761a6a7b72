//! Support vector machines, laid out as in LIBSVM.

use super::classes::Labels;
use super::scores::{PostTransform, both_classes};
use super::{against_rows, matrix, products, samples, shifted};
use crate::ops::prelude::*;
use crate::ops::routines::{Buffer, Frame, TensorType, Val, routine};

operators! {
    /// How alike a sample and a vector are. The parameters are gamma, a constant and a degree.
    KernelFunction { kernel_type: KernelType = KernelType::Linear, kernel_params: Vec<f32> = vec![0.0; 3] }
    /// The label of the class that wins most contests between pairs, and the margins of those contests or else the
    /// probabilities of the classes. Without support vectors each class has a row of coefficients instead.
    SvmClassifier {
        kernel: KernelFunction,
        support_vectors: Vec<f32> = Vec::new(),
        vectors_per_class: Vec<i64> = Vec::new(),
        coefficients: Vec<f32>,
        rho: Vec<f32> = Vec::new(),
        prob_a: Vec<f32> = Vec::new(),
        prob_b: Vec<f32> = Vec::new(),
        classlabels_ints: Vec<i64> = Vec::new(),
        classlabels_strings: Vec<String> = Vec::new(),
        post_transform: PostTransform = PostTransform::None,
    }
    /// A weighted sum of likenesses to support vectors, or with `one_class` its sign.
    SvmRegressor {
        kernel: KernelFunction,
        support_vectors: Vec<f32> = Vec::new(),
        n_supports: i64 = 0,
        coefficients: Vec<f32>,
        rho: Vec<f32> = Vec::new(),
        one_class: bool = false,
        post_transform: PostTransform = PostTransform::None,
    }
}

choices! {
    /// The form of a [`KernelFunction`].
    KernelType { Linear = "LINEAR", Polynomial = "POLY", Radial = "RBF", Sigmoid = "SIGMOID" }
}

/// How near to 0 or 1 the probability of winning a contest may be.
const LEAST_PROBABILITY: f64 = 1e-7;
/// The least number of rounds after which coupling gives up.
const MAX_ROUNDS: usize = 100;
/// Coupling stops once no class is further from the optimum than this, divided by the number of classes.
const TOLERANCE: f64 = 0.005;

impl KernelFunction {
    /// The likeness of each sample to each of `count` vectors.
    fn likenesses(&self, b: &mut Builder, x: &Array, vectors: &[f32], count: usize) -> Result<Array> {
        let [gamma, constant, degree] = self.kernel_params[..] else {
            return Err(invalid!("kernel_params must have 3 entries"));
        };
        let vectors = matrix(b, vectors, count, "support_vectors")?;
        let sums = match self.kernel_type {
            KernelType::Radial => against_rows(b, x, &vectors, |x, entry| (&x - &entry) * (x - entry))?,
            _ => products(b, x, &vectors)?,
        };
        b.map([&sums], |[sum]| match self.kernel_type {
            KernelType::Linear => sum,
            KernelType::Polynomial => (sum * gamma + constant).pow(degree),
            KernelType::Radial => (sum * -gamma).exp(),
            KernelType::Sigmoid => (sum * gamma + constant).tanh(),
        })
    }
}

/// The contests between pairs of classes, in the order (0, 1), (0, 2) .. (1, 2) and so on.
struct Contests {
    classes: usize,
}

impl Contests {
    fn count(&self) -> usize {
        self.classes * (self.classes - 1) / 2
    }

    /// The entry of `by_contest` for a sample and two classes, as `pair(entry, whether the first class is the lower)`,
    /// or 0 if they are the same class.
    fn between(&self, by_contest: &Array, index: &[Dim], pair: impl FnOnce(Expr, Expr) -> Expr) -> Expr {
        let (one, other) = (Expr::index(&index[1]), Expr::index(&index[2]));
        let (low, high) = (one.min(&other), one.max(&other));
        let contest = (&low * (-&low + (2 * self.classes as i64 - 3)) / 2 + high - 1).max(0);
        let entry = Expr::lookup(contest, &by_contest.shape()[1], |at| by_contest.at(&[index[0].clone(), at]));
        one.differs(&other).select(pair(entry, one.lt(&other)), 0)
    }

    /// How many contests each class wins. A positive margin is a win for the lower class.
    fn wins(&self, b: &mut Builder, margins: &Array) -> Result<Array> {
        b.compute(replaced(margins.shape(), 1, self.classes), |i| {
            Expr::sum(&[self.classes.into()], |other| {
                self.between(margins, &[i, other].concat(), |margin, lower| margin.gt(0).equals(lower).cast(DType::I32))
            })
        })
    }

    /// The probabilities of the classes that best explain those of the lower class winning each contest, by the second
    /// method of Wu, Lin and Weng (2004).
    fn couple(&self, b: &mut Builder, chances: &Array) -> Result<Array> {
        let (rows, classes) = (&chances.shape()[0], self.classes);
        let beats = b.compute([rows.clone(), classes.into(), classes.into()], |i| {
            self.between(chances, i, |chance, lower| lower.select(chance.clone(), -chance + 1))
        })?;
        let quadratic = b.compute(beats.shape(), |i| {
            let loses_to = |other: &Dim| beats.at(&[i[0].clone(), other.clone(), i[1].clone()]);
            let diagonal = Expr::sum(&[classes.into()], |other| loses_to(&other[0]) * loses_to(&other[0]));
            Expr::index(&i[1] - &i[2]).equals(0).select(diagonal, -loses_to(&i[2]) * beats.at(i))
        })?;
        let result = TensorType::new(DType::F32, [rows.clone(), classes.into()]);
        let [shares] = routine(b, "couple", [&quadratic], [result], |f, [quadratic], [shares]| {
            f.each_shared(rows, 32 * classes * classes, |row| {
                minimise(f, quadratic.skip(row * classes * classes), shares.skip(row * classes), classes);
            });
        })?;
        Ok(shares)
    }
}

/// Finds the shares that sum to 1 and minimise a quadratic form, by improving one share at a time.
fn minimise<'b>(f: &Frame<'b>, form: Buffer<'b>, shares: Buffer<'b>, count: usize) {
    let zero = shares.number(0.0);
    let sum = |term: &dyn Fn(Val<'b>) -> Val<'b>| f.fold(count, zero, |at, sum| sum + term(at) * shares.get(at));
    let slope = |class: Val<'b>| sum(&|other| form.get(class * count + other));
    f.each(count, |class| shares.set(class, 1.0 / count as f64));
    f.code().repeat(&[f.size(1)], |round| {
        let value = sum(&slope);
        let error = f.fold(count, zero, |class, error| error.max((slope(class) - value).abs()));
        let goes_on = error.ge(TOLERANCE / count as f64);
        f.code().when(goes_on, || {
            f.fold(count, value, |class, value| {
                let (slope, curvature) = (slope(class), form.get(class * count + class));
                let step = (value - slope) / curvature;
                let total = step + 1.0;
                shares.update(class, |share| share + step);
                f.each(count, |other| shares.update(other, |share| share / total));
                (value + step * (step * curvature + slope * 2.0)) / (total * total)
            });
        });
        (goes_on & round[0].lt(MAX_ROUNDS.max(count)), vec![round[0] + 1])
    });
}

impl SvmClassifier {
    /// The margin of each contest. A vector has a coefficient for each class but its own.
    fn margins(&self, b: &mut Builder, x: &Array, contests: &Contests) -> Result<Array> {
        let classes = contests.classes;
        ensure!(classes >= 2 && self.vectors_per_class.len() == classes, "vectors_per_class must match the labels");
        ensure!(self.rho.len() == contests.count(), "rho must have {} entries", contests.count());
        let count = self.coefficients.len() / (classes - 1);
        let listed = self.vectors_per_class.iter().try_fold(0usize, |sum, &n| sum.checked_add(n.try_into().ok()?));
        ensure!(listed == Some(count), "vectors_per_class does not match the coefficients");
        let runs = self.vectors_per_class.iter().enumerate();
        let owners = runs.flat_map(|(class, &run)| std::iter::repeat_n(class, run as usize)).collect_vec();
        let weights = (0..classes).array_combinations().flat_map(|[low, high]| {
            owners.iter().enumerate().map(move |(vector, &owner)| match owner {
                _ if owner == low => self.coefficients[(high - 1) * count + vector],
                _ if owner == high => self.coefficients[low * count + vector],
                _ => 0.0,
            })
        });
        let weights = matrix(b, &weights.collect_vec(), contests.count(), "coefficients")?;
        let likenesses = self.kernel.likenesses(b, x, &self.support_vectors, count)?;
        let sums = products(b, &likenesses, &weights)?;
        shifted(b, &sums, Tensor::vector(&self.rho), "rho")
    }

    /// The probability that the lower class wins each contest, by Platt's scaling.
    fn chances(&self, b: &mut Builder, margins: &Array) -> Result<Array> {
        let scaled = super::by_column(b, margins, Tensor::vector(&self.prob_a), "prob_a", |margin, a| margin * a)?;
        let logits = shifted(b, &scaled, Tensor::vector(&self.prob_b), "prob_b")?;
        b.map([&logits], |[logit]| (-logit).sigmoid().max(LEAST_PROBABILITY).min(1.0 - LEAST_PROBABILITY))
    }
}

impl Expand for SvmClassifier {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = samples(b, &call.input(0)?, DType::F32)?;
        let labels = Labels::new(&self.classlabels_ints, &self.classlabels_strings)?;
        let (merits, scores) = if self.support_vectors.is_empty() {
            let weights = matrix(b, &self.coefficients, labels.count(), "coefficients")?;
            let sums = products(b, &x, &weights)?;
            let scores = shifted(b, &sums, Tensor::vector(&self.rho), "rho")?;
            (scores.clone(), scores)
        } else {
            let contests = Contests { classes: labels.count() };
            let margins = self.margins(b, &x, &contests)?;
            let scores = if !self.prob_a.is_empty() {
                let chances = self.chances(b, &margins)?;
                contests.couple(b, &chances)?
            } else if contests.count() == 1 {
                both_classes(b, &margins, 0.0)?
            } else {
                margins.clone()
            };
            (contests.wins(b, &margins)?, scores)
        };
        Ok([labels.of_best(b, &merits)?, self.post_transform.apply(b, &scores)?].into())
    }
}

impl Expand for SvmRegressor {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let mut x = samples(b, &call.input(0)?, DType::F32)?;
        if self.n_supports > 0 {
            x = self.kernel.likenesses(b, &x, &self.support_vectors, self.n_supports as usize)?;
        }
        let weights = matrix(b, &self.coefficients, 1, "coefficients")?;
        let sums = products(b, &x, &weights)?;
        let mut scores = shifted(b, &sums, Tensor::vector(&self.rho), "rho")?;
        if self.one_class {
            scores = b.map([&scores], |[score]| score.gt(0).select(score.like(1), -1))?;
        }
        Ok(self.post_transform.apply(b, &scores)?.into())
    }
}
