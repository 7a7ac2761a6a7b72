//! The ways to multiply, and the register tiles that suit each.

use kiln_loops::Scalar;
use kiln_tensor::DType;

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
    /// Integer dot instructions on narrow operands of these types.
    Dot { left: DType, right: DType },
}

impl Method {
    /// The type of the sums.
    pub fn sum(self) -> DType {
        match self {
            Method::Plain(dtype) => dtype,
            Method::Paired => DType::F32,
            Method::Dot { .. } => DType::I32,
        }
    }

    /// The types of the left and right factors.
    pub fn factors(self) -> [DType; 2] {
        if let Method::Dot { left, right } = self { [left, right] } else { [self.sum(); 2] }
    }

    /// How many elements along the depth lie side by side in one lane.
    pub fn group(self) -> usize {
        self.sum().size() / self.factors()[0].size()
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
            Method::Paired => 3 * self.vectors + 5,
            Method::Plain(DType::F32 | DType::F64) => self.vectors + 1,
            _ => self.vectors + 2,
        };
        self.rows * self.vectors + operands
    }

    fn cycles(self, sizes: Sizes) -> f64 {
        let pieces = |total: usize, size: usize| {
            [(total / size, size), (usize::from(!total.is_multiple_of(size)), total % size)]
        };
        let mut cycles = if self.method == Method::Paired { self.balancing_cycles(sizes) } else { 0.0 };
        for (tiles, rows) in pieces(sizes.rows, self.rows) {
            for (panels, vectors) in pieces(sizes.columns.div_ceil(self.lanes), self.vectors) {
                cycles += (tiles * panels) as f64 * Tile { rows, vectors, ..self }.cycles_for_one(sizes.depth);
            }
        }
        cycles
    }

    /// Two sweeps and three sums across lanes for each row, and undoing the scales for each result.
    fn balancing_cycles(self, sizes: Sizes) -> f64 {
        let vectors = 3 * sizes.depth.div_ceil(3 * self.lanes);
        sizes.rows as f64 * (12.0 + 2.5 * vectors as f64 + 1.5 * sizes.columns as f64 / self.lanes as f64)
    }

    /// Two multiplications, two additions and two loads can start in each cycle.
    fn cycles_for_one(self, depth: usize) -> f64 {
        const CALL: f64 = 30.0;
        let (rows, vectors) = (self.rows as f64, self.vectors as f64);
        let paired = if self.method == Method::Paired { depth - depth % 3 } else { 0 };
        let multiplying = (rows * vectors / 2.0).max(LATENCY) * (1.0 - 0.3 * paired as f64 / depth.max(1) as f64);
        // The right factor comes from the second-level cache, and some of each wait shows even below its bandwidth.
        let step = multiplying.max((rows + vectors) / 2.0).max(1.5 * vectors) + 0.11 * vectors + 0.01 * rows;
        CALL + rows * vectors + step * depth.div_ceil(self.method.group()) as f64
    }
}
