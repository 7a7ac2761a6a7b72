//! Small codes packed into words, the least significant bit first.

use super::prelude::*;

operators! {
    /// How codes form the fields of a stream of bits: one code of some bits each, or a group of digits in a radix.
    Fields { axis: i64 = -1, bits: Option<i64>, radix: Option<i64>, group_size: Option<i64> }
    /// Packs the codes along an axis into words.
    Pack { fields: Fields, output_type: DType = DType::U8 }
    /// Takes a given number of codes out of the words along an axis.
    Unpack { fields: Fields }
}

/// The digits of a field.
struct Digits {
    radix: i64,
    count: i64,
    /// The bits that they take together.
    width: i64,
}

impl Fields {
    fn digits(&self) -> Result<Digits> {
        let (radix, count) = match (self.bits, self.radix, self.group_size) {
            (Some(bits @ 1..=8), None, None) => (1 << bits, 1),
            (None, Some(radix @ 2..=256), Some(count @ 1..)) => (radix, count),
            _ => return Err(invalid!("it needs either 1 to 8 bits, or a radix of 2 to 256 and a positive group_size")),
        };
        let values = u32::try_from(count).ok().and_then(|count| i64::checked_pow(radix, count));
        let values = values.ok_or_else(|| invalid!("{count} digits of radix {radix} do not fit in 63 bits"))?;
        Ok(Digits { radix, count, width: i64::from((values - 1).ilog2()) + 1 })
    }
}

impl Digits {
    /// The value of a 1 in each place.
    fn places(&self, b: &mut Builder) -> Array {
        b.constant(Tensor::vector(&(0..self.count).map(|place| self.radix.pow(place as u32)).collect_vec()))
    }

    /// The number of words of this many bits that some codes take.
    fn words(&self, codes: &Dim, bits: i64) -> Dim {
        (codes.div_ceil(self.count) * self.width).div_ceil(bits)
    }
}

fn word_bits(dtype: DType) -> Result<i64> {
    ensure!(matches!(dtype, DType::U8 | DType::U32), "words must be uint8 or uint32, not {dtype}");
    Ok(dtype.bits() as i64)
}

/// The element at an index of the stream of bits along an axis, cut into fields of `new` bits instead of `old`.
fn recut(x: &Array, axis: usize, old: i64, new: i64, index: &[Dim]) -> Expr {
    let (start, most_sources) = (&index[axis] * new, (new + old - 2) / old + 1);
    Expr::sum(&[most_sources.into()], |k| {
        let source = start.div_floor(old) + &k[0];
        let shift = Expr::index(&source * old - &start);
        let bits = x.at_or(&replaced(index, axis, source), Expr::int(x.dtype(), 0)).cast(DType::I64);
        let moved = (bits >> (-&shift).max(0)) << shift.max(0);
        shift.lt(new).select(moved & (i64::MAX >> (63 - new)), 0)
    })
}

impl Expand for Pack {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        ensure!(x.dtype() == DType::U8, "codes must be uint8, not {}", x.dtype());
        let (axis, digits) = (axis(self.fields.axis, x.rank())?, self.fields.digits()?);
        let (codes, bits, places) = (&x.shape()[axis], word_bits(self.output_type)?, digits.places(b));
        let fields = b.compute(replaced(x.shape(), axis, codes.div_ceil(digits.count)), |i| {
            Expr::sum(places.shape(), |place| {
                let code = x.at_or(&replaced(i, axis, &i[axis] * digits.count + &place[0]), Expr::int(DType::U8, 0));
                code.cast(DType::I64) * places.at(place)
            })
        })?;
        let shape = replaced(x.shape(), axis, digits.words(codes, bits));
        Ok(b.compute(shape, |i| recut(&fields, axis, digits.width, bits, i).cast(self.output_type))?.into())
    }
}

impl Expand for Unpack {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, count] = call.inputs()?;
        let (axis, digits) = (axis(self.fields.axis, x.rank())?, self.fields.digits()?);
        let (codes, bits, places) = (only_size(b, &count, "count")?, word_bits(x.dtype())?, digits.places(b));
        b.require_equal(&x.shape()[axis], digits.words(&codes, bits), "the number of words does not match count")?;
        let shape = replaced(x.shape(), axis, codes.div_ceil(digits.count));
        let fields = b.compute(shape, |i| recut(&x, axis, bits, digits.width, i))?;
        let unpacked = b.compute(replaced(x.shape(), axis, codes), |i| {
            let field = fields.at(&replaced(i, axis, i[axis].div_floor(digits.count)));
            (field / places.at(&[i[axis].modulo(digits.count)]) % digits.radix).cast(DType::U8)
        });
        Ok(unpacked?.into())
    }
}
