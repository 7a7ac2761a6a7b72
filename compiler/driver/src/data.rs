//! The values that models take and give.

use indexmap::IndexMap;
use kiln_graph::lower::evaluate;
use kiln_graph::{Array, Formula, Node, Type};
use kiln_tensor::{DType, Datum, Tensor, TensorType};

use crate::InputError;

/// Inputs or outputs, by name.
pub type Values = IndexMap<String, Datum>;

/// Seeded elements that most models accept: floats in `-1..1`, any value of an integer type of at most 8 bits, and
/// 0 or 1 for wider ones, which tend to be indices. There are none of strings and complex numbers.
pub fn random_tensor(dtype: DType, shape: &[usize], seed: u64) -> Option<Tensor> {
    let mut random = fastrand::Rng::with_seed(seed);
    let count = shape.iter().product();
    let wide = match dtype.integer_range() {
        Some((least, greatest)) => {
            let range = if dtype.size() == 1 { least as i64..=greatest as i64 } else { 0..=1 };
            Tensor::new(shape, &Vec::from_iter(std::iter::repeat_with(|| random.i64(range.clone())).take(count)))
        }
        None => Tensor::new(shape, &Vec::from_iter(std::iter::repeat_with(|| random.f32() * 2.0 - 1.0).take(count))),
    };
    cast(&wide, dtype)
}

/// The tensor in the element type that an input is declared with, if that keeps its meaning: floats are rounded,
/// and every number must fit.
pub(crate) fn conform(input: &str, tensor: &Tensor, declared: &Type) -> Result<Tensor, InputError> {
    let (found, expected) = match *declared {
        Type::Tensor(TensorType { dtype, .. }) | Type::Unranked(dtype) => (tensor.dtype(), dtype),
        _ => return Err(InputError::NotATensor { input: input.into(), declared: declared.clone() }),
    };
    if found == expected {
        return Ok(tensor.clone());
    }
    let mismatch = || InputError::ElementType { input: input.into(), expected, found };
    if let Some((least, greatest)) = expected.integer_range() {
        let exact = |value: i64| if found == DType::U64 { i128::from(value as u64) } else { value.into() };
        let mut values = tensor.to_i64s().ok_or_else(mismatch)?.into_iter().map(exact);
        if let Some(value) = values.find(|value| !(least..=greatest).contains(value)) {
            return Err(InputError::Range { input: input.into(), expected, value });
        }
    } else if !found.is_float() {
        return Err(mismatch());
    }
    let converted = cast(tensor, expected).ok_or_else(mismatch)?;
    match expected.is_float().then(|| overflow(tensor, &converted)).flatten() {
        Some(value) => Err(InputError::Overflow { input: input.into(), expected, value }),
        None => Ok(converted),
    }
}

/// The first element that is finite only until it is rounded.
fn overflow(exact: &Tensor, rounded: &Tensor) -> Option<f64> {
    let mut pairs = numbers(exact)?.into_iter().zip(numbers(rounded)?);
    pairs.find(|(exact, rounded)| exact.is_finite() && !rounded.is_finite()).map(|(exact, _)| exact)
}

/// ONNX's `Cast`, between types that compiled code can hold.
pub fn cast(tensor: &Tensor, to: DType) -> Option<Tensor> {
    if tensor.dtype() == to {
        return Some(tensor.clone());
    }
    let flat = tensor.reshaped(vec![tensor.len()]).ok()?;
    let source = Array::new(0, flat.ty());
    let formula = Formula::new(source.shape(), |index| source.at(index).cast(to));
    formula.check().ok()?;
    let ty = formula.ty();
    evaluate(&Node::compute(formula).op, &[&flat], &[ty]).ok()?.pop()?.reshaped(tensor.shape().to_vec()).ok()
}

/// The elements of a tensor of any real type, flat.
pub fn numbers(tensor: &Tensor) -> Option<Vec<f64>> {
    tensor.to_f64s().or_else(|| cast(tensor, DType::F32)?.to_f64s())
}

/// How far a value is from the expected one: the L2 norm of the difference over that of `expected`.
///
/// It is infinite if their types or shapes differ, if any integers do, or if only one has a NaN or an infinity
/// somewhere.
pub fn distance(found: &Datum, expected: &Datum) -> f64 {
    match (found, expected) {
        _ if found == expected => 0.0,
        (Datum::Tensor(found), Datum::Tensor(expected)) => float_distance(found, expected).unwrap_or(f64::INFINITY),
        (Datum::Optional(Some(found)), Datum::Optional(Some(expected))) => distance(found, expected),
        (Datum::Sequence(found), Datum::Sequence(expected)) if found.len() == expected.len() => {
            found.iter().zip(expected).map(|(found, expected)| distance(found, expected)).fold(0.0, f64::max)
        }
        _ => f64::INFINITY,
    }
}

/// The greatest [`distance`] among the expected values.
pub(crate) fn worst_distance(found: &Values, expected: &Values) -> f64 {
    let each = expected.iter().map(|(name, want)| found.get(name).map_or(f64::INFINITY, |got| distance(got, want)));
    each.fold(0.0, f64::max)
}

fn float_distance(found: &Tensor, expected: &Tensor) -> Option<f64> {
    if found.ty() != expected.ty() || !found.dtype().is_float() {
        return None;
    }
    let (mut error, mut norm) = (0.0f64, 0.0f64);
    for (found, expected) in numbers(found)?.into_iter().zip(numbers(expected)?) {
        if found.is_finite() && expected.is_finite() {
            (error, norm) = (error.hypot(found - expected), norm.hypot(expected));
        } else if found != expected && !(found.is_nan() && expected.is_nan()) {
            return None;
        }
    }
    Some(error / norm.max(f64::MIN_POSITIVE)).filter(|ratio| !ratio.is_nan())
}
