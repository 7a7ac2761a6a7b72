//! The ways to multiply, and the register tiles that suit each.

use kiln_loops::Scalar;
use kiln_tensor::DType;

use super::rounding::SHALLOW;
use crate::Target;

/// The most rows of a tile: each needs an address register.
pub const MOST_ROWS: usize = 8;
/// The most vectors in a row of a tile.
pub const MOST_VECTORS: usize = 8;
/// The cycles before a sum can be added to again.
const LATENCY: f64 = 4.0;

/// How one step along the depth is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Method {
    /// Multiply and add, in this type.
    Plain(DType),
    /// Two of every three `float` products go through `a0*b0 + a1*b1 = (a0 + b1)*(a1 + b0) - a0*a1 - b0*b1`, which trades
    /// a multiplication for two additions. The last two terms are summed once for each row and column.
    Paired,
    /// Dot instructions on narrow operands of these types: integers, or `bfloat16`.
    Dot { left: DType, right: DType },
    /// Floats rounded to 16-bit integers, for dot instructions. Pairing them is exact, and takes one of their bits.
    Words { paired: bool },
    /// Floats rounded to 8 bits: weights to signed bytes, and the left factor to this type with a zero point.
    Bytes { left: DType },
}

impl Method {
    /// Floats cast to `bfloat16`, which needs no scales.
    pub const BFLOAT: Method = Method::Dot { left: DType::BF16, right: DType::BF16 };

    /// The type of the sums in registers.
    pub fn sum(self) -> DType {
        match self {
            Method::Plain(dtype) => dtype,
            Method::Paired | Method::BFLOAT => DType::F32,
            Method::Dot { .. } | Method::Words { .. } | Method::Bytes { .. } => DType::I32,
        }
    }

    /// The type of the complete sums.
    pub fn result(self) -> DType {
        if self.is_rounded() { DType::F32 } else { self.sum() }
    }

    /// The types of the left and right factors, as they are multiplied.
    pub fn factors(self) -> [DType; 2] {
        match self {
            Method::Plain(_) | Method::Paired => [self.sum(); 2],
            Method::Dot { left, right } => [left, right],
            Method::Words { .. } => [DType::I16; 2],
            Method::Bytes { left } => [left, DType::I8],
        }
    }

    /// Their types before any rounding.
    pub fn sources(self) -> [DType; 2] {
        if self.is_rounded() { [DType::F32; 2] } else { self.factors() }
    }

    /// How many elements along the depth lie side by side in one lane.
    pub fn group(self) -> usize {
        self.sum().size() / self.factors()[0].size()
    }

    pub fn is_paired(self) -> bool {
        matches!(self, Method::Paired | Method::Words { paired: true })
    }

    /// Whether floats become integers.
    pub fn is_rounded(self) -> bool {
        matches!(self, Method::Words { .. } | Method::Bytes { .. })
    }

    /// Whether it keeps only 8 bits of a float.
    pub fn is_coarse(self) -> bool {
        matches!(self, Method::BFLOAT | Method::Bytes { .. })
    }

    /// Whether each row and column has a scale.
    pub fn is_scaled(self) -> bool {
        self.is_paired() || self.is_rounded()
    }

    /// The greatest magnitude of a rounded element of the right factor.
    pub fn largest_code(self) -> f64 {
        match self {
            Method::Bytes { .. } => i8::MAX.into(),
            _ => (i16::MAX >> u8::from(self.is_paired())).into(),
        }
    }
}

/// The sums that a micro-kernel keeps in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    pub method: Method,
    pub rows: usize,
    pub vectors: usize,
    pub lanes: usize,
}

/// The sizes of a product, estimated where they are symbolic.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
}

impl Tile {
    /// The tile that takes the fewest cycles, and those cycles.
    pub fn best(target: &Target, method: Method, sizes: Sizes, most_vectors: usize) -> (Tile, f64) {
        let lanes = target.vector_bytes / method.sum().size().max(4);
        let shapes = (1..=most_vectors).flat_map(|vectors| (1..=MOST_ROWS).map(move |rows| (rows, vectors)));
        let tiles = shapes.map(|(rows, vectors)| Tile { method, rows, vectors, lanes });
        let fitting = tiles.filter(|tile| tile.registers() <= target.registers && tile.rows <= sizes.rows.max(1));
        fitting.map(|tile| (tile, tile.cycles(sizes))).min_by(|a, b| a.1.total_cmp(&b.1)).expect("one vector fits")
    }

    pub fn columns(self) -> usize {
        self.vectors * self.lanes
    }

    pub fn scalar(self) -> Scalar {
        Scalar::storing(self.method.sum())
    }

    fn registers(self) -> usize {
        let operands = match self.method {
            method if method.is_paired() => 3 * self.vectors + 5,
            Method::Plain(DType::F32 | DType::F64) => self.vectors + 1,
            _ => self.vectors + 2,
        };
        self.rows * self.vectors + operands
    }

    fn cycles(self, sizes: Sizes) -> f64 {
        let pieces = |total: usize, size: usize| {
            [(total / size, size), (usize::from(!total.is_multiple_of(size)), total % size)]
        };
        let mut cycles = if self.method.is_scaled() { self.scaling_cycles(sizes) } else { 0.0 };
        for (tiles, rows) in pieces(sizes.rows, self.rows) {
            for (panels, vectors) in pieces(sizes.columns.div_ceil(self.lanes), self.vectors) {
                cycles += (tiles * panels) as f64 * Tile { rows, vectors, ..self }.cycles_for_one(sizes.depth);
            }
        }
        cycles
    }

    /// Two sweeps and three sums across lanes for each row, and undoing the scales for each result.
    fn scaling_cycles(self, sizes: Sizes) -> f64 {
        let vectors = match self.method {
            Method::Paired => 3 * sizes.depth.div_ceil(3 * self.lanes),
            method => sizes.depth.div_ceil(self.lanes) + 6 * usize::from(method.is_paired()),
        };
        let across_lanes = if self.method.is_rounded() && sizes.depth <= SHALLOW { 6.0 } else { 12.0 };
        sizes.rows as f64 * (across_lanes + 2.5 * vectors as f64 + 1.5 * sizes.columns as f64 / self.lanes as f64)
    }

    /// Two multiplications, two additions and two loads can start in each cycle.
    fn cycles_for_one(self, depth: usize) -> f64 {
        const CALL: f64 = 30.0;
        let (rows, vectors) = (self.rows as f64, self.vectors as f64);
        let steps = depth.div_ceil(self.method.group());
        let paired = if self.method.is_paired() { steps - steps % 3 } else { 0 };
        let multiplying = (rows * vectors / 2.0).max(LATENCY) * (1.0 - 0.3 * paired as f64 / steps.max(1) as f64);
        // The right factor comes from the second-level cache, and some of each wait shows even below its bandwidth.
        let step = multiplying.max((rows + vectors) / 2.0).max(1.5 * vectors) + 0.11 * vectors + 0.01 * rows;
        CALL + rows * vectors + step * steps as f64
    }
}
