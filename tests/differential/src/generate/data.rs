//! Random elements.

use std::iter::repeat_with;

use fastrand::Rng;
use itertools::Itertools;
use kiln::tensor::{DType, Tensor};
use kiln::testing::cast;

use super::pick;

/// Where `float` arithmetic, `exp`, or a conversion to another type changes its behaviour.
const EXTREME_FLOATS: &[f64] = &[
    f64::NAN,
    f64::INFINITY,
    f64::MAX,
    f32::MAX as f64,
    f32::MIN_POSITIVE as f64,
    0.0,
    1e-42,
    1e-20,
    6e-8,
    0.5,
    1.0,
    2.5,
    88.8,
    104.0,
    255.5,
    710.0,
    65_520.0,
    16_777_217.0,
    2_147_483_648.0,
    1e20,
];

/// Which elements a tensor may have.
#[derive(Clone, Copy, PartialEq)]
pub enum Fill {
    /// Any at all.
    Any,
    /// Numbers that keep a product about as large as its other factor.
    Weight,
    /// Numbers between 0 and 1, such as scales and variances.
    Positive,
    /// Numbers from one to the other, both included.
    Between(i64, i64),
    /// Only those that it has.
    Exact,
}

impl Fill {
    /// A random tensor. If it `may_be_extreme`, it may hold infinities, NaNs and the limits of its type.
    pub fn tensor(self, random: &mut Rng, dtype: DType, shape: &[usize], may_be_extreme: bool) -> Tensor {
        let count: usize = shape.iter().product();
        let mut extremes = Vec::new();
        if may_be_extreme && count > 0 && (self == Fill::Any || self == Fill::Weight && random.bool()) {
            let wanted = pick(random, &[0, 1, 2, count.div_ceil(3)]);
            extremes.extend(repeat_with(|| random.usize(..count)).take(wanted));
        }
        let Some((least, greatest)) = dtype.integer_range() else {
            let mut floats = self.floats(random, shape);
            for at in extremes {
                floats[at] = pick(random, EXTREME_FLOATS) * pick(random, &[-1.0, 1.0]);
            }
            return converted(Tensor::new(shape, &floats), dtype);
        };
        let range = match self {
            Fill::Between(low, high) => least.max(low.into())..=greatest.min(high.into()),
            Fill::Positive => 1..=greatest.min(9),
            _ if dtype.size() == 1 => least..=greatest,
            _ => least.max(-9)..=9,
        };
        let mut integers = repeat_with(|| random.i128(range.clone()) as i64).take(count).collect_vec();
        for at in extremes {
            let any = random.i128(least..=greatest);
            integers[at] = pick(random, &[least, least + 1, greatest, least.max(-1), 0, any]) as i64;
        }
        self::integers(dtype, shape, &integers)
    }

    fn floats(self, random: &mut Rng, shape: &[usize]) -> Vec<f64> {
        let (low, high) = match self {
            Fill::Between(low, high) => (low as f64, high as f64),
            Fill::Positive => (0.01, 1.0),
            Fill::Weight => {
                let depth = if let [rows, _] = shape { *rows } else { shape.iter().skip(1).product() };
                let limit = (3.0 / depth.max(1) as f64).sqrt();
                (-limit, limit)
            }
            Fill::Any | Fill::Exact => pick(random, &[(-1.0, 1.0), (-1.0, 1.0), (-4.0, 4.0), (0.0, 2.0)]),
        };
        let shaping: fn(f64) -> f64 = match (self, random.u8(..4)) {
            // Quarters give ties and zeros.
            (Fill::Any, 0) => |x| (x * 4.0).round() / 4.0,
            // Weights that are exactly `bfloat16` are packed as such.
            (Fill::Weight, 0) => |x| f32::from_bits((x as f32).to_bits() & 0xffff_0000).into(),
            _ => |x| x,
        };
        repeat_with(|| shaping(low + (high - low) * random.f64())).take(shape.iter().product()).collect()
    }
}

/// A tensor of any type with these elements.
pub fn integers(dtype: DType, shape: &[usize], elements: &[i64]) -> Tensor {
    let wide = match dtype {
        DType::U64 => Tensor::new(shape, &elements.iter().map(|&bits| bits as u64).collect_vec()),
        _ if dtype.is_float() => Tensor::new(shape, &elements.iter().map(|&x| x as f64).collect_vec()),
        _ => Tensor::new(shape, elements),
    };
    converted(wide, dtype)
}

fn converted(tensor: Tensor, dtype: DType) -> Tensor {
    cast(&tensor, dtype).expect("recipes ask for types that can be computed with")
}
