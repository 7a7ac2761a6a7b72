//! Conversions between `F32` and the floats that are only stored.

use kiln_tensor::DType;

use super::float::{BIAS, FRACTION_BITS, bits, two_to};
use crate::{Scalar, Val};

/// The bits of an `F32` infinity.
const INFINITY: i64 = 0x7f80_0000;
/// The bits of a quiet `F32` NaN.
const NAN: i64 = 0x7fc0_0000;
/// The bits of `2^-127`, the least `float8e8m0`, which is a denormal `F32`.
const LEAST_E8M0: i64 = 0x0040_0000;

/// Which patterns of a format are not numbers.
#[derive(Clone, Copy, PartialEq)]
enum Specials {
    /// The greatest exponent holds infinity and NaNs.
    Ieee,
    /// The greatest magnitude is NaN.
    GreatestIsNan,
    /// The pattern of negative zero is NaN.
    NegativeZeroIsNan,
    None,
}

/// A format with a sign, an exponent and a fraction.
#[derive(Clone, Copy)]
struct Format {
    exponent_bits: i64,
    fraction_bits: i64,
    bias: i64,
    specials: Specials,
}

impl Format {
    fn of(dtype: DType) -> Option<Format> {
        let (exponent_bits, fraction_bits, bias, specials) = match dtype {
            DType::F16 => (5, 10, 15, Specials::Ieee),
            DType::BF16 => (8, 7, 127, Specials::Ieee),
            DType::F8E4M3Fn => (4, 3, 7, Specials::GreatestIsNan),
            DType::F8E4M3Fnuz => (4, 3, 8, Specials::NegativeZeroIsNan),
            DType::F8E5M2 => (5, 2, 15, Specials::Ieee),
            DType::F8E5M2Fnuz => (5, 2, 16, Specials::NegativeZeroIsNan),
            DType::F6E2M3 => (2, 3, 1, Specials::None),
            DType::F6E3M2 => (3, 2, 3, Specials::None),
            DType::F4E2M1 => (2, 1, 1, Specials::None),
            _ => return None,
        };
        Some(Format { exponent_bits, fraction_bits, bias, specials })
    }

    fn sign_position(self) -> i64 {
        self.exponent_bits + self.fraction_bits
    }

    fn sign(self) -> i64 {
        1 << self.sign_position()
    }

    /// The fraction bits that `F32` has and this format lacks.
    fn dropped_bits(self) -> i64 {
        FRACTION_BITS.f32 - self.fraction_bits
    }

    /// The difference of the biases, in the place of the exponent of an `F32`.
    fn rebias(self) -> i64 {
        (BIAS.f32 - self.bias) << FRACTION_BITS.f32
    }

    fn least_denormal(self) -> f64 {
        two_to(1 - self.bias - self.fraction_bits)
    }

    /// The pattern of the greatest finite number. The next pattern, if there is one, stands for overflow.
    fn greatest(self) -> i64 {
        match self.specials {
            Specials::Ieee => self.sign() - (1 << self.fraction_bits) - 1,
            Specials::GreatestIsNan => self.sign() - 2,
            Specials::NegativeZeroIsNan | Specials::None => self.sign() - 1,
        }
    }

    /// What NaN becomes: negative zero in a format that has none, as in ONNX's reference.
    fn nan(self) -> i64 {
        match self.specials {
            Specials::Ieee => self.greatest() + 1 + (1 << (self.fraction_bits - 1)),
            Specials::GreatestIsNan => self.sign() - 1,
            Specials::NegativeZeroIsNan | Specials::None => self.sign(),
        }
    }

    fn decode(self, code: Val) -> Val {
        if self.rebias() == 0 {
            return code << self.dropped_bits();
        }
        let magnitude = code & (self.sign() - 1);
        let aligned = magnitude << self.dropped_bits();
        let denormal = bits(magnitude.cast(Scalar::F32) * self.least_denormal());
        let finite = magnitude.lt(1_i64 << self.fraction_bits).select(denormal, aligned + self.rebias());
        let value = match self.specials {
            Specials::Ieee => magnitude.gt(self.greatest()).select(aligned | INFINITY, finite),
            Specials::GreatestIsNan => magnitude.eq(self.nan()).select(code.like(NAN), finite),
            Specials::NegativeZeroIsNan => code.eq(self.nan()).select(code.like(NAN), finite),
            Specials::None => finite,
        };
        value | (code >> self.sign_position() << 31)
    }

    fn encode(self, x: Val, saturate: bool) -> Val {
        let (magnitude, dropped) = (bits(x.abs()), self.dropped_bits());
        let below_half = (1_i64 << (dropped - 1)) - 1;
        let mut rounded = (magnitude + (below_half - self.rebias()) + ((magnitude >> dropped) & 1)) >> dropped;
        if self.rebias() != 0 {
            // The last place of this number is worth one denormal, so adding it rounds to a count of them.
            let shifter = x.like(self.least_denormal() * two_to(FRACTION_BITS.f32));
            rounded = x.abs().lt(two_to(1 - self.bias)).select(bits(x.abs() + shifter) - bits(shifter), rounded);
        }
        let overflows = !saturate && self.specials != Specials::None;
        let code = x.eq(x).select(rounded.min(self.greatest() + i64::from(overflows)), self.nan());
        let signed = code | ((bits(x) >> 31) & self.sign());
        if self.specials == Specials::NegativeZeroIsNan { code.eq(0).select(code, signed) } else { signed }
    }
}

/// The `F32` that the stored bits of a narrow float stand for. Values of any other type stay as they are.
pub fn widen(dtype: DType, bits: Val) -> Val {
    if !dtype.is_narrow_float() {
        return bits;
    }
    let code = bits.cast(Scalar::I32);
    let wide = match Format::of(dtype) {
        Some(format) => format.decode(code),
        None => code.eq(0xff).select(code.like(NAN), (code << FRACTION_BITS.f32).max(LEAST_E8M0)),
    };
    wide.bitcast(Scalar::F32)
}

/// The stored bits of the narrow float nearest to an `F32`, ties to even. Values of any other type stay as they are.
///
/// `saturate` has the meaning that ONNX's `Cast` gives it, and so only concerns the 8-bit types: 16-bit ones
/// always overflow to infinity, and those without infinity or NaN always saturate.
pub fn narrow(dtype: DType, x: Val, saturate: bool) -> Val {
    match Format::of(dtype) {
        Some(format) => format.encode(x, saturate && dtype.bits() == 8).cast(Scalar::storing(dtype)),
        None if dtype == DType::F8E8M0 => narrow_to_e8m0(x, Rounding::Nearest, saturate),
        None => x,
    }
}

/// How a magnitude becomes a power of two: the `round_mode` of ONNX's `Cast`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rounding {
    /// Away from zero.
    Up,
    /// Toward zero.
    Down,
    /// To the nearest, ties up.
    Nearest,
}

/// The stored bits of the `float8e8m0` for the magnitude of an `F32`. Out of range, it saturates or is NaN.
pub fn narrow_to_e8m0(x: Val, rounding: Rounding, saturate: bool) -> Val {
    let unit = 1_i64 << FRACTION_BITS.f32;
    // The first step, from 2^-127 to 2^-126, is only half a unit wide.
    let (increment, first_step) = match rounding {
        Rounding::Up => (unit - 1, LEAST_E8M0 + 1),
        Rounding::Down => (0, unit),
        Rounding::Nearest => (unit / 2, LEAST_E8M0 + unit / 4),
    };
    let magnitude = bits(x.abs());
    let bounded = magnitude.max(LEAST_E8M0).min(INFINITY - unit);
    let code = bounded.ge(first_step).select((bounded + increment) >> FRACTION_BITS.f32, 0);
    let is_number = if saturate { x.eq(x) } else { bounded.eq(magnitude) };
    is_number.select(code, 0xff).cast(Scalar::U8)
}
