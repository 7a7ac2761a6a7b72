//! Weights of a few bits each, packed into bytes, with a scale for each block.

use crate::ops::matmul::matmul;
use crate::ops::prelude::*;
use crate::ops::quantised::codes::{Codes, Quantised, per_block};

operators! {
    /// Multiplies by a matrix whose columns are quantised in blocks, and adds a bias. It always computes in floats,
    /// which meets every `accuracy_level`.
    MatMulNBits {
        depth as "K": i64,
        columns as "N": i64,
        bits: i64 = 4,
        block_size: i64,
        accuracy_level: i64 = 0,
        weight_prepacked: bool = false,
    }
    /// Multiplies by a matrix of 4-bit codes that stand for levels from -1 to 1, with a scale for each block.
    MatMulBnb4 {
        depth as "K": i64,
        columns as "N": i64,
        block_size: i64,
        quant_type: i64,
        trans_b as "transB": bool = true,
        training_mode: bool = false,
    }
    /// Gathers from a tensor that is quantised in blocks. An index out of range gives zeros.
    GatherBlockQuantized { gather_axis: i64 = 0, quantize_axis: i64 = 1, block_size: i64 = 128, bits: i64 = 4 }
}

/// The levels of [`MatMulBnb4`] for each `quant_type`: a 4-bit float, and quantiles of the normal distribution.
#[rustfmt::skip]
const LEVELS: [[f32; 16]; 2] = [
    [
        0.0, 1.0 / 192.0, 2.0 / 3.0, 1.0, 1.0 / 3.0, 0.5, 1.0 / 6.0, 0.25,
        -0.0, -1.0 / 192.0, -2.0 / 3.0, -1.0, -1.0 / 3.0, -0.5, -1.0 / 6.0, -0.25,
    ],
    [
        -1.0, -0.696_192_8, -0.525_073_05, -0.394_917_5, -0.284_441_38, -0.184_773_43, -0.091_050_036, 0.0,
        0.079_580_3, 0.160_930_2, 0.246_112_3, 0.337_915_24, 0.440_709_83, 0.562_617, 0.722_956_84, 1.0,
    ],
];

/// How many codes of this width a byte holds.
fn codes_per_byte(bits: i64) -> Result<i64> {
    ensure!(matches!(bits, 2 | 4 | 8), "bits must be 2, 4 or 8, not {bits}");
    Ok(8 / bits)
}

/// The codes of a shape from bytes that hold its last axis, each byte's low bits first.
fn unpacked(b: &mut Builder, bytes: &Array, bits: i64, shape: &[Dim]) -> Result<Array> {
    ensure!(bytes.dtype() == DType::U8, "packed codes must be uint8, not {}", bytes.dtype());
    let (per_byte, last) = (codes_per_byte(bits)?, axis(-1, shape.len())?);
    let bytes = b.reshape(bytes, replaced(shape, last, shape[last].div_ceil(per_byte)))?;
    b.compute(shape, |i| {
        let byte = bytes.at(&replaced(i, last, i[last].div_floor(per_byte)));
        (byte >> number(i[last].modulo(per_byte) * bits, DType::U8)) & ((1 << bits) - 1)
    })
}

/// The zero point of unsigned codes that have none: the middle of their range.
fn middle(b: &mut Builder, bits: i64) -> Result<Array> {
    b.scalar(Expr::int(DType::U8, 1 << (bits - 1)))
}

fn require_sizes(sizes: [i64; 3]) -> Result<()> {
    ensure!(sizes.iter().all(|size| (1..=i32::MAX.into()).contains(size)), "K, N and block_size must be positive");
    Ok(())
}

impl MatMulNBits {
    /// The real weights, with a row for each column of the result.
    fn weights(&self, b: &mut Builder, call: &Call) -> Result<Array> {
        let MatMulNBits { depth, columns, bits, block_size, .. } = *self;
        require_sizes([depth, columns, block_size])?;
        ensure!(block_size % codes_per_byte(bits)? == 0, "a block of {block_size} does not fill whole bytes");
        ensure!(!self.weight_prepacked, "weights that are packed for a GPU are not supported");
        let (shape, blocks) = ([columns.into(), depth.into()], [columns.into(), Dim::from(depth).div_ceil(block_size)]);
        let groups = call.optional(4)?;
        let spread = |b: &mut Builder, parameter: &Array| {
            let parameter = b.reshape(parameter, &blocks[..])?;
            let Some(groups) = &groups else { return per_block(b, &parameter, &shape, 1, block_size) };
            ensure!(groups.rank() == 1, "g_idx must be a list, not {}", groups.ty());
            b.require_at_most(depth, &groups.shape()[0], "g_idx has fewer than K entries")?;
            b.compute(&shape[..], |i| {
                let group = groups.at(&i[1..]).cast(DType::I64);
                Expr::lookup(group, &blocks[1], |group| parameter.at(&[i[0].clone(), group]))
            })
        };

        let padded = unpacked(b, &call.input(1)?, bits, &replaced(&shape, 1, &blocks[1] * block_size))?;
        let values = b.narrow(&padded, 1, 0, depth)?;
        let zero = match call.optional(3)? {
            None => middle(b, bits)?,
            Some(zero) if zero.dtype().is_float() => spread(b, &zero)?,
            Some(zero) => unpacked(b, &zero, bits, &blocks).and_then(|zero| spread(b, &zero))?,
        };
        let scale = spread(b, &call.input(2)?)?;
        let dtype = scale.dtype();
        Quantised { codes: Codes { values, zero: Some(zero) }, scale }.dequantise(b, dtype)
    }
}

impl Expand for MatMulNBits {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let weights = self.weights(b, call)?;
        let weights = b.transpose(&weights, &[1, 0])?;
        let product = matmul(b, &call.input(0)?, &weights)?;
        Ok(plus(b, product, call.optional(5)?.as_ref())?.into())
    }
}

impl Expand for MatMulBnb4 {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let MatMulBnb4 { depth, columns, block_size, quant_type, .. } = *self;
        require_sizes([depth, columns, block_size])?;
        ensure!(!self.training_mode, "training_mode is not supported");
        let levels = usize::try_from(quant_type).ok().and_then(|at| LEVELS.get(at));
        let levels = levels.ok_or_else(|| invalid!("quant_type must be 0 or 1, not {quant_type}"))?;
        let (levels, [x, bytes, scales]) = (b.constant(Tensor::vector(levels)), call.inputs()?);

        // Blocks run on from one row to the next, and each byte has its high bits first.
        let count = [Dim::from(depth * columns)];
        let (codes, scales) =
            (unpacked(b, &bytes, 4, &[count[0].round_up(2)])?, per_block(b, &scales, &count, 0, block_size)?);
        let weights = b.compute(&count[..], |i| {
            let code = codes.at(&[&i[0] + 1 - i[0].modulo(2) * 2]).cast(DType::I64);
            let level = Expr::lookup(code, &levels.shape()[0], |code| levels.at(&[code]));
            (level * scales.at(i).cast(DType::F32)).cast(x.dtype())
        })?;
        let weights = b.reshape(&weights, [columns.into(), depth.into()])?;
        let weights = if self.trans_b { b.transpose(&weights, &[1, 0])? } else { weights };
        Ok(matmul(b, &x, &weights)?.into())
    }
}

impl Expand for GatherBlockQuantized {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let ([data, indices, scale], zero) = (call.inputs()?, call.optional(3)?);
        ensure!(indices.dtype().is_integer(), "the indices must be integers, not {}", indices.dtype());
        let (along, blocked) = (axis(self.gather_axis, data.rank())?, axis(self.quantize_axis, data.rank())?);
        let (is_packed, last) = (data.dtype() == DType::U8, data.rank() - 1);
        let per_byte = if is_packed { codes_per_byte(self.bits)? } else { 1 };
        ensure!(per_byte == 1 || along != last, "packed codes cannot be gathered along their last axis");
        ensure!((0..=Dim::LIMIT).contains(&self.block_size), "a block cannot have {} elements", self.block_size);
        let shape = replaced(data.shape(), last, &data.shape()[last] * per_byte);
        let block = if self.block_size == 0 { shape[blocked].maximum(1) } else { self.block_size.into() };
        let blocks = replaced(&shape, blocked, shape[blocked].div_ceil(&block));
        let zero = match zero {
            Some(zero) if is_packed => Some(unpacked(b, &zero, self.bits, &blocks)?),
            None if is_packed => Some(middle(b, self.bits)?),
            zero => zero,
        };

        // Gathering comes first, so that the table stays small and only what is read of it is dequantised.
        let (size, taken) = (&shape[along], along..along + indices.rank());
        let index = |i: &[Dim]| wrapped(indices.at(&i[taken.clone()]).cast(DType::I64), size);
        let is_valid = |i: &[Dim]| index(i).ge(0) & index(i).lt(Expr::index(size));
        let gather = |b: &mut Builder, shape: &[Dim], element: &dyn Fn(&[Dim]) -> Expr| {
            b.compute(spliced(shape, along..along + 1, indices.shape()), |i| {
                Expr::lookup(is_valid(i).select(index(i), 0), size, |at| element(&spliced(i, taken.clone(), &[at])))
            })
        };
        let gather_parameter = |b: &mut Builder, parameter: &Array| {
            let parameter = b.broadcast(parameter, &blocks)?;
            gather(b, &shape, &|i| parameter.at(&replaced(i, blocked, i[blocked].div_floor(&block))))
        };
        let gathered = gather(b, data.shape(), &|i| data.at(i))?;
        let result_shape = spliced(&shape, along..along + 1, indices.shape());
        let values = if per_byte > 1 { unpacked(b, &gathered, self.bits, &result_shape)? } else { gathered };
        let codes = Codes { values, zero: zero.map(|zero| gather_parameter(b, &zero)).transpose()? };
        let real = Quantised { codes, scale: gather_parameter(b, &scale)? }.dequantise(b, scale.dtype())?;
        Ok(b.compute(result_shape, |i| is_valid(i).select(real.at(i), 0))?.into())
    }
}
