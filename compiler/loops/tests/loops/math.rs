//! The accuracy of the math functions, in units in the last place, against `libm` in double precision.

use std::f64::consts::FRAC_PI_2;

use itertools::{Itertools, iproduct, izip};
use kiln_loops::{Scalar, Val, math};

use crate::map;

const SAMPLES: u64 = 30_000;

/// A well-spread sequence of bit patterns.
fn spread(n: u64) -> u64 {
    n.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn between(least: f64, greatest: f64) -> impl Iterator<Item = f64> {
    (0..SAMPLES).map(move |n| least + (greatest - least) * (spread(n) as f64 / u64::MAX as f64))
}

fn any_bits(scalar: Scalar) -> impl Iterator<Item = f64> {
    (0..SAMPLES).map(spread).map(move |bits| match scalar {
        Scalar::F32 => f32::from_bits((bits >> 32) as u32).into(),
        _ => f64::from_bits(bits),
    })
}

fn edges() -> Vec<f64> {
    let small = [0.0, 5e-324, 1e-310, f64::MIN_POSITIVE, 1.4e-45, 1e-40, f32::MIN_POSITIVE.into(), 0.5, 1.0, 2.0, 3.0];
    let large = [88.72, 89.4, 103.9, 709.78, 710.47, 745.1, 1e30, f32::MAX.into(), f64::MAX, f64::INFINITY, f64::NAN];
    // The floats that come closest to a multiple of π/2.
    let hardest = [FRAC_PI_2, 16_367_173.0 * 2_f64.powi(72), 6_381_956_970_095_103.0 * 2_f64.powi(797)];
    [&small[..], &large, &hardest].concat().into_iter().flat_map(|x| [x, -x]).collect()
}

fn ulps(scalar: Scalar, got: f64, exact: f64) -> f64 {
    let (rounded, epsilon, least) = match scalar {
        Scalar::F32 => (f64::from(exact as f32), f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
        _ => (exact, f64::EPSILON, f64::MIN_POSITIVE),
    };
    if got.to_bits() == rounded.to_bits() || (got.is_nan() && exact.is_nan()) {
        return 0.0;
    }
    if !got.is_finite() || !rounded.is_finite() || exact == 0.0 {
        return f64::INFINITY;
    }
    (got - exact).abs() / (libm::ldexp(1.0, libm::ilogb(exact.abs().max(least))) * epsilon)
}

fn check(
    scalar: Scalar,
    (mut xs, mut ys): (Vec<f64>, Vec<f64>),
    f: impl for<'b> Fn(Val<'b>, Val<'b>) -> Val<'b>,
    reference: impl Fn(f64, f64) -> f64,
    bound: f64,
) {
    if scalar == Scalar::F32 {
        xs.iter_mut().chain(&mut ys).for_each(|x| *x = (*x as f32).into());
    }
    let got: Vec<f64> = map(Scalar::F64, &xs, &ys, |x, y| f(x.cast(scalar), y.cast(scalar)).cast(Scalar::F64));
    let errors = izip!(xs, ys, got).map(|(x, y, got)| (ulps(scalar, got, reference(x, y)), x, y, got));
    let (error, x, y, got) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
    assert!(error <= bound, "{scalar} at ({x:e}, {y:e}): {got:e} is {error} ulp from {:e}", reference(x, y));
}

fn check_unary(f: fn(Val) -> Val, reference: fn(f64) -> f64, bounds: [f64; 2]) {
    for (scalar, bound) in [Scalar::F32, Scalar::F64].into_iter().zip(bounds) {
        let dense = [1.0, 4.0, 12.0, 110.0, 750.0].into_iter().flat_map(|limit| between(-limit, limit));
        let xs = dense.chain(any_bits(scalar)).chain(edges()).collect_vec();
        check(scalar, (xs.clone(), xs), |x, _| f(x), |x, _| reference(x), bound);
    }
}

macro_rules! accuracy {
    ($($name:ident: $bounds:expr,)*) => {$(
        #[test]
        fn $name() {
            check_unary(math::$name, libm::$name, $bounds);
        }
    )*};
}

// The bounds for `F64` include the error of the reference.
accuracy! {
    exp: [2.5, 1.0],
    expm1: [2.0, 2.0],
    log: [1.5, 1.0],
    log1p: [2.0, 2.0],
    erf: [6.0, 2.0],
    sin: [3.0, 3.0],
    cos: [3.0, 3.0],
    tan: [5.0, 5.0],
    asin: [2.5, 2.0],
    acos: [2.0, 2.0],
    atan: [2.0, 2.0],
    sinh: [3.0, 3.0],
    cosh: [2.5, 2.0],
    tanh: [6.0, 4.0],
    asinh: [2.5, 2.0],
    atanh: [2.5, 3.0],
}

#[test]
fn sine_and_cosine_near_their_zeros() {
    let xs = between(0.0, 1.5e6).map(|quarters| quarters.round() * FRAC_PI_2).collect_vec();
    check(Scalar::F32, (xs.clone(), xs.clone()), |x, _| math::sin(x), |x, _| libm::sin(x), 3.0);
    check(Scalar::F32, (xs.clone(), xs), |x, _| math::cos(x), |x, _| libm::cos(x), 3.0);
}

#[test]
fn acosh() {
    check_unary(math::acosh, |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }, [3.0, 3.0]);
}

#[test]
fn sigmoid() {
    for (scalar, limit) in [(Scalar::F32, 87.0), (Scalar::F64, 708.0)] {
        let xs = between(-limit, limit).chain([0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN]).collect_vec();
        check(scalar, (xs.clone(), xs), |x, _| math::sigmoid(x), |x, _| 1.0 / (1.0 + libm::exp(-x)), 4.0);
    }
}

#[test]
fn saturating_functions_reach_one_and_never_pass_it() {
    let xs = between(0.0, 20.0).map(|x| x as f32).collect_vec();
    for (f, level) in [(math::erf as fn(Val) -> Val, 4.4), (math::tanh, 11.0)] {
        let ys: Vec<f32> = map(Scalar::F32, &xs, &xs, |x, _| f(x));
        assert!(xs.iter().zip(ys).all(|(&x, y)| if x < level { y <= 1.0 } else { y == 1.0 }));
    }
}

fn pairs(scalar: Scalar) -> impl Iterator<Item = (f64, f64)> {
    let scattered = any_bits(scalar).zip(any_bits(scalar).step_by(3).chain(between(-9.0, 9.0)));
    iproduct!(edges(), edges()).chain(scattered)
}

#[test]
fn pow() {
    for (scalar, range) in [(Scalar::F32, 105.0), (Scalar::F64, 750.0)] {
        let in_range = between(0.3, 3.0).zip(between(-range, range).step_by(2)).map(|(x, log)| (x, log / x.ln()));
        check(scalar, pairs(scalar).chain(in_range).unzip(), math::pow, libm::pow, 2.0);
    }
}

#[test]
fn whole_powers_are_exact() {
    for (scalar, digits) in [(Scalar::F32, f32::MANTISSA_DIGITS), (Scalar::F64, f64::MANTISSA_DIGITS)] {
        let fits = |&(x, y): &(i64, u32)| x.checked_pow(y).is_some_and(|power| power.unsigned_abs() <= 1 << digits);
        let cases = iproduct!(-300..5000, 0..54).filter(fits).map(|(x, y)| (x as f64, f64::from(y)));
        check(scalar, cases.unzip(), math::pow, |x, y| (x as i64).pow(y as u32) as f64, 0.0);
    }
}

#[test]
fn fmod_is_exact() {
    for scalar in [Scalar::F32, Scalar::F64] {
        check(scalar, pairs(scalar).unzip(), math::fmod, libm::fmod, 0.0);
    }
}
