//! Conversions between element types.

use super::prelude::*;

operators! {
    /// Converts to another element type.
    Cast { to: DType, rules: CastRules }
    /// Converts to the element type of its second operand.
    CastLike { rules: CastRules }
    /// Reads the same bits as another type of the same width.
    BitCast { to: DType }
    /// What a conversion to an 8-bit float does with values that it cannot hold.
    CastRules { saturate: bool = true, round_mode: RoundMode = RoundMode::Up }
}

choices! {
    /// Which power of two a conversion to `float8e8m0` takes.
    RoundMode { Up = "up", Down = "down", Nearest = "nearest" }
}

/// ONNX leaves open what a float becomes in an integer type that cannot hold it. For those narrower than a byte its
/// reference gives 0.
fn zero_unless_held(x: &Expr, integer: DType) -> Expr {
    let (least, greatest) = integer.integer_range().unwrap_or_default();
    (x.gt(least as f64 - 1.0) & x.lt(greatest as f64 + 1.0)).select(x.clone(), 0)
}

impl CastRules {
    /// Converts one element.
    pub fn convert(&self, x: &Expr, to: DType) -> Expr {
        match to {
            _ if to == x.dtype() => x.clone(),
            DType::F8E8M0 => self.power_of_two(&x.cast(DType::F64)),
            _ if self.saturate && to.is_float() && to.bits() <= 8 => x.convert(MapOp::SaturatingCast, to),
            _ if to.is_narrow_float() => x.convert(MapOp::RoundingCast, to),
            _ if x.dtype().is_float() && to.is_integer() && to.bits() < 8 => {
                zero_unless_held(&widened(x.clone()), to).cast(to)
            }
            _ => x.cast(to),
        }
    }

    /// A `float8e8m0` is an exponent with a bias of 127, or 255 for NaN. It is read off the bits of a `double`.
    fn power_of_two(&self, x: &Expr) -> Expr {
        const FRACTION_BITS: i64 = 52;
        const NAN: i64 = 255;
        let carry: i64 = match self.round_mode {
            RoundMode::Up => (1 << FRACTION_BITS) - 1,
            RoundMode::Down => 0,
            RoundMode::Nearest => 1 << (FRACTION_BITS - 1),
        };
        let exponent = ((x.abs().convert(MapOp::Bitcast, DType::I64) + carry) >> FRACTION_BITS) - 1023 + 127;
        let exponent = exponent.max(0).min(if self.saturate { NAN - 1 } else { NAN });
        x.equals(x).select(exponent, NAN).cast(DType::U8).convert(MapOp::Bitcast, DType::F8E8M0)
    }

    fn convert_array(&self, b: &mut Builder, x: Array, to: DType) -> Result<Results> {
        Ok(if x.dtype() == to { x } else { b.map([&x], |[x]| self.convert(&x, to))? }.into())
    }
}

impl Expand for Cast {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        self.rules.convert_array(b, call.input(0)?, self.to)
    }
}

impl Expand for CastLike {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, like] = call.inputs()?;
        self.rules.convert_array(b, x, like.dtype())
    }
}

impl Expand for BitCast {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        Ok(b.map([&call.input(0)?], |[x]| x.convert(MapOp::Bitcast, self.to))?.into())
    }
}
