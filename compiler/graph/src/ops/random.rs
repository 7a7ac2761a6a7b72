//! Random tensors. Each element is a hash of the node's seed and the element's position, so every back end, thread
//! count and run gives the same numbers.

use std::f64::consts::TAU;

use super::cumulative::running_sums;
use super::prelude::*;

operators! {
    /// Numbers spread evenly between two bounds.
    Uniform { low: f32 = 0.0, high: f32 = 1.0, seed: Option<f32> }
    /// Normally distributed numbers, whose standard deviation is `scale`.
    Normal { mean: f32 = 0.0, scale: f32 = 1.0, seed: Option<f32> }
    /// A [`Uniform`] tensor of a given shape.
    RandomUniform { distribution: Uniform, shape: Vec<i64>, dtype: DType = DType::F32 }
    /// A [`Uniform`] tensor shaped like its operand.
    RandomUniformLike { distribution: Uniform, dtype: Option<DType> }
    /// A [`Normal`] tensor of a given shape.
    RandomNormal { distribution: Normal, shape: Vec<i64>, dtype: DType = DType::F32 }
    /// A [`Normal`] tensor shaped like its operand.
    RandomNormalLike { distribution: Normal, dtype: Option<DType> }
    /// 1 with each given probability, and otherwise 0.
    Bernoulli { dtype: Option<DType>, seed: Option<f32> }
    /// Classes drawn from each row of unnormalised log-probabilities.
    Multinomial { sample_size: i64 = 1, dtype: DType = DType::I32, seed: Option<f32> }
}

/// A sequence of random numbers, any of which can be computed without the others: SplitMix64.
pub(crate) struct Stream {
    key: i64,
}

impl Stream {
    /// The stream of a seed, or else one that no other node has.
    pub(crate) fn new(b: &mut Builder, seed: Option<f64>) -> Stream {
        Stream { key: seed.map_or_else(|| b.fresh_seed(), |seed| seed.to_bits() as i64) }
    }

    /// Its number at a position, uniform in `[0, 1)`, as `float` or `double`.
    pub(crate) fn uniform(&self, position: Dim, dtype: DType) -> Expr {
        const GOLDEN_RATIO: i64 = 0x9E37_79B9_7F4A_7C15_u64 as i64;
        let start = scrambled(Expr::int(DType::U64, self.key));
        let bits = scrambled(start + Expr::index(position + 1).cast(DType::U64) * GOLDEN_RATIO);
        let (digits, integer) = if dtype == DType::F64 { (53, DType::I64) } else { (24, DType::I32) };
        (bits >> (64 - digits)).cast(integer).cast(dtype) * 0.5f64.powi(digits)
    }
}

fn scrambled(bits: Expr) -> Expr {
    let bits = (&bits ^ (&bits >> 30)) * 0xBF58_476D_1CE4_E5B9_u64 as i64;
    let bits = (&bits ^ (&bits >> 27)) * 0x94D0_49BB_1331_11EB_u64 as i64;
    &bits ^ (&bits >> 31)
}

fn stream(b: &mut Builder, seed: Option<f32>) -> Stream {
    Stream::new(b, seed.map(f64::from))
}

/// The type in which numbers of a float type are drawn.
fn drawn_type(dtype: DType) -> Result<DType> {
    ensure!(dtype.is_float(), "{dtype} is not a float type");
    Ok(widened_type(dtype))
}

impl Uniform {
    fn draw(&self, b: &mut Builder, shape: &Shape, dtype: DType) -> Result<Results> {
        let (stream, drawn) = (stream(b, self.seed), drawn_type(dtype)?);
        let width = f64::from(self.high) - f64::from(self.low);
        Ok(b.compute(shape, |i| (stream.uniform(shape.offset(i), drawn) * width + self.low).cast(dtype))?.into())
    }
}

impl Normal {
    /// Uses the Box-Muller transform.
    fn draw(&self, b: &mut Builder, shape: &Shape, dtype: DType) -> Result<Results> {
        let (stream, drawn) = (stream(b, self.seed), drawn_type(dtype)?);
        let numbers = b.compute(shape, |i| {
            let [first, second] = [0, 1].map(|half| stream.uniform(shape.offset(i) * 2 + half, drawn));
            let radius = ((-first + 1).log() * -2).sqrt();
            (radius * (second * TAU).cos() * self.scale + self.mean).cast(dtype)
        });
        Ok(numbers?.into())
    }
}

macro_rules! draws {
    ($($shaped:ident $like:ident),*) => {$(
        impl Expand for $shaped {
            fn expand(&self, b: &mut Builder, _: &Call) -> Result<Results> {
                self.distribution.draw(b, &self.shape.iter().copied().collect(), self.dtype)
            }
        }

        impl Expand for $like {
            fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
                let x = call.input(0)?;
                self.distribution.draw(b, x.shape(), self.dtype.unwrap_or(x.dtype()))
            }
        }
    )*};
}

draws!(RandomUniform RandomUniformLike, RandomNormal RandomNormalLike);

impl Expand for Bernoulli {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let (stream, drawn) = (stream(b, self.seed), drawn_type(x.dtype())?);
        let hit = |i: &[Dim]| stream.uniform(x.shape().offset(i), drawn).lt(widened(x.at(i)));
        Ok(b.compute(x.shape(), |i| hit(i).cast(self.dtype.unwrap_or(x.dtype())))?.into())
    }
}

impl Expand for Multinomial {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let [rows, classes] = &x.shape()[..] else { return Err(invalid!("{} must be a matrix", x.ty())) };
        ensure!(matches!(self.dtype, DType::I32 | DType::I64), "dtype must be int32 or int64, not {}", self.dtype);
        b.require_at_most(1, classes, "there are no classes")?;
        let (stream, drawn) = (stream(b, self.seed), drawn_type(x.dtype())?);
        let peak = b.reduce(ReduceOp::Max, &x, &[1], true)?;
        let weights = b.map([&x, &peak], |[x, peak]| (x.cast(drawn) - peak.cast(drawn)).exp().cast(DType::F64))?;
        let bounds = running_sums(b, &weights)?;
        let shape = Shape::from([rows.clone(), self.sample_size.into()]);
        let points = b.compute(&shape, |i| {
            stream.uniform(shape.offset(i), DType::F64) * bounds.at(&[i[0].clone(), classes - 1])
        })?;
        let passed = |i: &[Dim], class: &Dim| bounds.at(&[i[0].clone(), class.clone()]).le(points.at(i));
        Ok(b.compute(&shape, |i| Expr::sum(&[classes - 1], |k| passed(i, &k[0]).cast(self.dtype)))?.into())
    }
}
