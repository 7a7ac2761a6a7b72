//! Weights in the block formats of GGUF, other than those that index a codebook of vectors.

use super::prelude::*;

operators! {
    /// Decodes the bytes of a quantised tensor.
    DequantizePacked { format: BlockFormat, shape: Vec<i64>, output_dtype: DType = DType::F32 }
}

choices! {
    /// The layout of a block.
    BlockFormat {
        Q1Zero = "gguf:q1_0",
        Q2Zero = "gguf:q2_0",
        Q4Zero = "gguf:q4_0",
        Q4One = "gguf:q4_1",
        Q5Zero = "gguf:q5_0",
        Q5One = "gguf:q5_1",
        Q8Zero = "gguf:q8_0",
        Q8One = "gguf:q8_1",
        Q2K = "gguf:q2_k",
        Q3K = "gguf:q3_k",
        Q4K = "gguf:q4_k",
        Q5K = "gguf:q5_k",
        Q6K = "gguf:q6_k",
        Q8K = "gguf:q8_k",
        Iq4Nl = "gguf:iq4_nl",
        Iq4Xs = "gguf:iq4_xs",
        Tq1 = "gguf:tq1_0",
        Tq2 = "gguf:tq2_0",
        MxFp4 = "gguf:mxfp4",
        NvFp4 = "gguf:nvfp4",
    }
}

/// What the four-bit codes of the non-linear formats stand for.
const NON_LINEAR: [i32; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
/// Twice the value of each four-bit float.
const DOUBLED_FLOATS: [i32; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// One block. Its integers are read as `int32`, and its floats as `float`.
struct Block<'a> {
    bytes: &'a Array,
    start: Dim,
    /// What each code stands for, in the formats that have a table.
    levels: &'a Array,
}

fn real(integer: Expr) -> Expr {
    integer.cast(DType::F32)
}

impl Block<'_> {
    fn byte(&self, offset: impl Into<Dim>) -> Expr {
        self.bytes.at(&[&self.start + offset.into()]).cast(DType::I32)
    }

    fn signed_byte(&self, offset: Dim) -> Expr {
        (self.byte(offset) << 24) >> 24
    }

    /// The little-endian integer of `size` bytes.
    fn word(&self, offset: i64, size: i64) -> Expr {
        (1..size).fold(self.byte(offset), |word, at| word | (self.byte(offset + at) << (8 * at)))
    }

    fn half(&self, offset: i64) -> Expr {
        self.word(offset, 2).cast(DType::U16).convert(MapOp::Bitcast, DType::F16).cast(DType::F32)
    }

    /// A code from runs of `run` bytes, each holding first the codes in its lowest bits, then those above and so on.
    fn code(&self, offset: i64, bits: i64, run: i64, index: &Dim) -> Expr {
        let (plane, planes) = (index.div_floor(run), 8 / bits);
        let byte = self.byte(plane.div_floor(planes) * run + index.modulo(run) + offset);
        (byte >> number(plane.modulo(planes) * bits, DType::I32)) & ((1 << bits) - 1)
    }

    fn level(&self, code: Expr) -> Expr {
        real(Expr::lookup(code.cast(DType::I64), &self.levels.shape()[0], |at| self.levels.at(&[at])))
    }

    /// A code of five bits, whose top ones come before the rest.
    fn five_bits(&self, offset: i64, index: &Dim) -> Expr {
        self.code(offset + 4, 4, 16, index) | (self.code(offset, 1, 1, index) << 4)
    }

    /// The value of a code in `q4_k` and `q5_k`, where each run of 32 has a scale and a minimum of six bits.
    fn affine(&self, code: Expr, index: &Dim) -> Expr {
        let run = index.div_floor(32);
        let six_bits = |which: i64| {
            let early = self.byte(run.modulo(4) + 4 + 4 * which);
            let late = ((self.byte(run.modulo(4) + 12) >> (4 * which)) & 15) | ((&early >> 6) << 4);
            real(Expr::index(&run).lt(4).select(early & 63, late))
        };
        self.half(0) * six_bits(0) * real(code) - self.half(2) * six_bits(1)
    }

    /// A digit of base 3. Each byte is a fraction of 256 with the digits after its point.
    fn trit(&self, index: &Dim) -> Expr {
        let piece = |(first, offset, run): (i64, i64, i64)| {
            let place = Expr::index((index - first).div_floor(run));
            let power = (1..5)
                .fold(Expr::int(DType::I32, 1), |power, k| place.ge(k).select(power.like(3i32.pow(k as u32)), power));
            (first.into(), (((self.byte((index - first).modulo(run) + offset) * power) & 255) * 3) >> 8)
        };
        Expr::piecewise(index, &[(0, 0, 32), (160, 32, 16), (240, 48, 4)].map(piece))
    }
}

/// Half of the power of two with this biased exponent.
fn half_power(exponent: Expr) -> Expr {
    let denormal = exponent.like(1 << 21) << &exponent;
    exponent.lt(2).select(denormal, (&exponent - 1) << 23).convert(MapOp::Bitcast, DType::F32)
}

/// Half of a float with four bits of exponent and three of fraction, whose sign is ignored and whose NaN is 0.
fn half_float8(bits: Expr) -> Expr {
    let (exponent, fraction) = ((&bits >> 3) & 15, &bits & 7);
    let steps = exponent.equals(0).select(fraction.clone(), (fraction + 8) << (&exponent - 1));
    real(bits.differs(127).select(steps, 0)) / 1024
}

impl BlockFormat {
    /// The elements and the bytes in a block.
    fn size(self) -> (i64, i64) {
        match self {
            Self::Q1Zero => (128, 18),
            Self::Q2Zero => (64, 18),
            Self::Q4Zero | Self::Iq4Nl => (32, 18),
            Self::Q4One => (32, 20),
            Self::Q5Zero => (32, 22),
            Self::Q5One => (32, 24),
            Self::Q8Zero => (32, 34),
            Self::Q8One => (32, 36),
            Self::Q2K => (256, 84),
            Self::Q3K => (256, 110),
            Self::Q4K => (256, 144),
            Self::Q5K => (256, 176),
            Self::Q6K => (256, 210),
            Self::Q8K => (256, 292),
            Self::Iq4Xs => (256, 136),
            Self::Tq1 => (256, 54),
            Self::Tq2 => (256, 66),
            Self::MxFp4 => (32, 17),
            Self::NvFp4 => (64, 36),
        }
    }

    fn element(self, block: &Block, i: &Dim) -> Expr {
        let sixteenth = &i.div_floor(16);
        match self {
            Self::Q1Zero => block.half(0) * real(block.code(2, 1, 1, i) * 2 - 1),
            Self::Q2Zero => block.half(0) * real(block.code(2, 2, 1, i) - 1),
            Self::Q4Zero => block.half(0) * real(block.code(2, 4, 16, i) - 8),
            Self::Q4One => block.half(0) * real(block.code(4, 4, 16, i)) + block.half(2),
            Self::Q5Zero => block.half(0) * real(block.five_bits(2, i) - 16),
            Self::Q5One => block.half(0) * real(block.five_bits(4, i)) + block.half(2),
            Self::Q8Zero => block.half(0) * real(block.signed_byte(i + 2)),
            Self::Q8One => block.half(0) * real(block.signed_byte(i + 4)),
            Self::Q2K => {
                let (scale, minimum) = (block.byte(sixteenth) & 15, block.byte(sixteenth) >> 4);
                block.half(80) * real(scale) * real(block.code(16, 2, 32, i)) - block.half(82) * real(minimum)
            }
            Self::Q3K => {
                let scale = block.code(96, 4, 8, sixteenth) | (block.code(104, 2, 4, sixteenth) << 4);
                let code = block.code(32, 2, 32, i) | (block.code(0, 1, 32, i) << 2);
                block.half(108) * real(scale - 32) * real(code - 4)
            }
            Self::Q4K => block.affine(block.code(16, 4, 32, i), i),
            Self::Q5K => block.affine(block.code(48, 4, 32, i) | (block.code(16, 1, 32, i) << 4), i),
            Self::Q6K => {
                let code = block.code(0, 4, 64, i) | (block.code(128, 2, 32, i) << 4);
                block.half(208) * real(block.signed_byte(sixteenth + 192)) * real(code - 32)
            }
            Self::Q8K => block.word(0, 4).convert(MapOp::Bitcast, DType::F32) * real(block.signed_byte(i + 4)),
            Self::Iq4Nl => block.half(0) * block.level(block.code(2, 4, 16, i)),
            Self::Iq4Xs => {
                let run = &i.div_floor(32);
                let scale = block.code(4, 4, 1, run) | (block.code(2, 2, 1, run) << 4);
                block.half(0) * real(scale - 32) * block.level(block.code(8, 4, 16, i))
            }
            Self::Tq1 => block.half(52) * real(block.trit(i) - 1),
            Self::Tq2 => block.half(64) * real(block.code(0, 2, 32, i) - 1),
            Self::MxFp4 => half_power(block.byte(0)) * block.level(block.code(1, 4, 16, i)),
            Self::NvFp4 => half_float8(block.byte(sixteenth)) * block.level(block.code(4, 4, 8, i)),
        }
    }
}

impl Expand for DequantizePacked {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let (bytes, shape) = (call.input(0)?, self.shape.iter().copied().collect::<Shape>());
        ensure!(bytes.dtype() == DType::U8, "the payload must be uint8, not {}", bytes.dtype());
        ensure!(self.output_dtype.is_float(), "output_dtype must be a float type, not {}", self.output_dtype);
        let (length, size) = self.format.size();
        let whole_blocks = self.shape.last().is_some_and(|last| last % length == 0);
        ensure!(whole_blocks, "the last axis of {shape} must be a multiple of {length}");
        b.check_shape(&shape)?;
        let blocks = shape.count().div_floor(length);
        b.require_shape(&bytes, &[&blocks * size], "the payload")?;
        let is_float = matches!(self.format, BlockFormat::MxFp4 | BlockFormat::NvFp4);
        let levels = b.constant(Tensor::vector(if is_float { &DOUBLED_FLOATS } else { &NON_LINEAR }));
        let decoded = b.compute([blocks, length.into()], |i| {
            let block = Block { bytes: &bytes, start: &i[0] * size, levels: &levels };
            self.format.element(&block, &i[1]).cast(self.output_dtype)
        })?;
        Ok(b.reshape(&decoded, shape)?.into())
    }
}
