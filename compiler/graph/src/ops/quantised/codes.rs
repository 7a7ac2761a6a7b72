//! The way from real numbers to codes and back.
//!
//! Scales and zero points are first given shapes that broadcast against the codes, so that no later step needs to know
//! whether they belong to the tensor, to an axis or to a block.

use crate::ops::cast::{CastRules, RoundMode};
use crate::ops::prelude::*;

/// A scale or a zero point of a whole tensor, with rank 0.
pub(crate) fn per_tensor(b: &mut Builder, parameter: &Array) -> Result<Array> {
    if parameter.rank() == 0 {
        return Ok(parameter.clone());
    }
    let only = b.only_element(parameter, "a scale or zero point of a whole tensor")?;
    b.scalar(only)
}

/// A scale or a zero point of a whole tensor or of each entry of one axis, shaped to broadcast against that tensor.
pub(crate) fn per_axis(b: &mut Builder, parameter: &Array, shape: &[Dim], along: i64) -> Result<Array> {
    if parameter.shape().count() == 1 {
        return per_tensor(b, parameter);
    }
    let axis = axis(along, shape.len())?;
    b.require_shape(parameter, &shape[axis..=axis], &format!("a scale or zero point along axis {axis}"))?;
    b.reshape(parameter, replaced(&vec![Dim::ONE; shape.len() - axis], 0, &shape[axis]))
}

/// A scale or a zero point of each run of `size` entries along an axis, repeated to the shape of the tensor.
pub(crate) fn per_block(b: &mut Builder, parameter: &Array, shape: &[Dim], axis: usize, size: i64) -> Result<Array> {
    ensure!((1..=Dim::LIMIT).contains(&size), "a block cannot have {size} elements");
    let blocks = replaced(shape, axis, shape[axis].div_ceil(size));
    b.require_shape(parameter, &blocks, &format!("a scale or zero point of blocks of {size}"))?;
    b.compute(shape, |i| parameter.at(&replaced(i, axis, i[axis].div_floor(size))))
}

/// A zero point, unless it is known to be 0 throughout.
pub(crate) fn unless_zero(b: &mut Builder, zero: Array) -> Option<Array> {
    let is_zero = b.value(&zero).is_some_and(|tensor| tensor.bytes().iter().all(|&byte| byte == 0));
    (!is_zero).then_some(zero)
}

/// Gives a scale or a zero point the shape with which it broadcasts against its codes.
pub(crate) trait Spread: Fn(&mut Builder, &Array) -> Result<Array> {}

impl<F: Fn(&mut Builder, &Array) -> Result<Array>> Spread for F {}

/// Codes with their zero point.
#[derive(Clone)]
pub(crate) struct Codes {
    pub(crate) values: Array,
    /// Broadcasts to the values. `None` stands for 0.
    pub(crate) zero: Option<Array>,
}

impl Codes {
    /// Checks that the zero point has the type of the codes, and spreads it.
    pub(crate) fn new(b: &mut Builder, values: Array, zero: Option<Array>, spread: impl Spread) -> Result<Codes> {
        let dtype = values.dtype();
        if let Some(other) = zero.iter().map(Array::dtype).find(|&other| other != dtype) {
            return Err(invalid!("{dtype} codes cannot have a {other} zero point"));
        }
        let zero = zero.and_then(|zero| unless_zero(b, zero)).map(|zero| spread(b, &zero)).transpose()?;
        Ok(Codes { values, zero })
    }

    /// The distance of each code from the zero point, as `float`.
    pub(crate) fn centred(&self, b: &mut Builder) -> Result<Array> {
        let Some(zero) = &self.zero else { return b.cast(&self.values, DType::F32) };
        let zero = b.broadcast(zero, self.values.shape())?;
        b.compute(self.values.shape(), |i| self.values.at(i).cast(DType::F32) - zero.at(i).cast(DType::F32))
    }
}

/// A quantised tensor.
#[derive(Clone)]
pub(crate) struct Quantised {
    pub(crate) codes: Codes,
    /// Broadcasts to the codes.
    pub(crate) scale: Array,
}

impl Quantised {
    /// The tensor whose codes, scale and optional zero point are the operands at these positions.
    pub(crate) fn read(b: &mut Builder, call: &Call, positions: [usize; 3], spread: impl Spread) -> Result<Quantised> {
        let [values, scale, zero] = positions;
        let scale = spread(b, &call.input(scale)?)?;
        Ok(Quantised { codes: Codes::new(b, call.input(values)?, call.optional(zero)?, spread)?, scale })
    }

    /// The real numbers that it stands for.
    pub(crate) fn dequantise(&self, b: &mut Builder, dtype: DType) -> Result<Array> {
        ensure!(dtype.is_float(), "codes cannot be dequantised to {dtype}");
        let centred = self.codes.centred(b)?;
        let scale = b.broadcast(&self.scale, centred.shape())?;
        b.compute(centred.shape(), |i| (centred.at(i) * scale.at(i).cast(DType::F32)).cast(dtype))
    }
}

/// How real numbers become codes.
pub(crate) struct Encoding {
    pub(crate) scale: Array,
    zero: Option<Array>,
    dtype: DType,
    /// Whether a float code that overflows is the largest one. Integer codes always saturate.
    pub(crate) saturate: bool,
}

impl Encoding {
    /// The encoding whose scale and optional zero point are the operands from `position` on. Codes have the type of the
    /// zero point, and `dtype` without one.
    pub(crate) fn read(
        b: &mut Builder,
        call: &Call,
        position: usize,
        dtype: DType,
        spread: impl Spread,
    ) -> Result<Encoding> {
        let (scale, zero) = (spread(b, &call.input(position)?)?, call.optional(position + 1)?);
        let dtype = zero.as_ref().map_or(dtype, Array::dtype);
        let zero = zero.and_then(|zero| unless_zero(b, zero)).map(|zero| spread(b, &zero)).transpose()?;
        Ok(Encoding { scale, zero, dtype, saturate: true })
    }

    /// The type of its codes.
    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    /// The codes of real numbers, which are divided by the scale in the type `precision`.
    pub(crate) fn quantise(&self, b: &mut Builder, x: &Array, precision: DType) -> Result<Array> {
        ensure!(precision.is_float(), "the precision must be a float type, not {precision}");
        let rounded = |x: Expr| widened(x.cast(precision));
        let scale = b.broadcast(&self.scale, x.shape())?;
        self.encode(b, x.shape(), |i| rounded(rounded(x.at(i)) / rounded(scale.at(i))))
    }

    /// The codes of sums whose own scale is `scale`.
    pub(crate) fn requantise(&self, b: &mut Builder, sums: &Array, scale: &Array) -> Result<Array> {
        let ratio = b.map([scale, &self.scale], |[from, to]| from.cast(DType::F32) / to.cast(DType::F32))?;
        let ratio = b.broadcast(&ratio, sums.shape())?;
        self.encode(b, sums.shape(), |i| sums.at(i).cast(DType::F32) * ratio.at(i))
    }

    /// The codes that lie `steps(index)` from the zero point.
    fn encode(&self, b: &mut Builder, shape: &Shape, steps: impl FnOnce(&[Dim]) -> Expr) -> Result<Array> {
        let dtype = self.dtype;
        ensure!(dtype.bits() <= 16 && dtype != DType::Bool, "there are no {dtype} codes");
        let zero = self.zero.as_ref().map(|zero| b.broadcast(zero, shape)).transpose()?;
        b.compute(shape, |i| {
            let (steps, zero) = (steps(i), zero.map(|zero| zero.at(i)));
            if let Some(range) = dtype.integer_range() {
                return nearest_code(steps, zero.unwrap_or(Expr::int(dtype, 0)), range);
            }
            let shifted = zero.into_iter().fold(steps, |steps, zero| &steps + zero.cast(steps.dtype()));
            CastRules { saturate: self.saturate, round_mode: RoundMode::Up }.convert(&shifted, dtype)
        })
    }
}

/// The integer in `least..=greatest` that is nearest to `steps` from `zero`, and the least for NaN.
fn nearest_code(steps: Expr, zero: Expr, (least, greatest): (i128, i128)) -> Expr {
    let [low, high] = [least, greatest].map(|code| steps.like(code as i64) - zero.cast(steps.dtype()));
    let raised = steps.gt(&low).select(steps.clone(), low);
    let bounded = raised.gt(&high).select(high, &raised);
    // The last place of this number is worth 1, so adding it rounds and leaves the integer in the low bits.
    let (fraction_bits, bits) = if steps.dtype() == DType::F64 { (52, DType::I64) } else { (23, DType::I32) };
    let rounded = (bounded + 1.5 * 2_f64.powi(fraction_bits)).convert(MapOp::Bitcast, bits);
    (rounded + zero.cast(bits)).cast(zero.dtype())
}

/// `x` as `uint8` codes that just cover its range and 0.
pub(crate) fn quantise_dynamically(b: &mut Builder, x: &Array) -> Result<Quantised> {
    // How far it reaches above 0 and below: as one formula, both come from one pass over the data.
    let reach = b.compute([2.into()], |side| {
        let sign = Expr::index(&side[0] * -2 + 1).cast(x.dtype());
        Expr::reduce(ReduceOp::Max, x.shape(), |i| x.at(i) * sign).max(0)
    })?;
    let [above, below] = [0, 1].map(|side| reach.at(&[side.into()]));
    let width = above + &below;
    let scale = b.scalar(width.differs(0).select(&width / i32::from(u8::MAX), 1))?;
    let zero = b.scalar(nearest_code(widened(below / scale.at(&[])), Expr::int(DType::U8, 0), (0, u8::MAX.into())))?;
    let encoding = Encoding { scale, zero: Some(zero), dtype: DType::U8, saturate: true };
    let values = encoding.quantise(b, x, DType::F32)?;
    Ok(Quantised { codes: Codes { values, zero: encoding.zero }, scale: encoding.scale })
}
