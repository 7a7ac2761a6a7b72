//! How a work-group divides a tile of a product among its items.

use itertools::iproduct;

use super::walk::QUAD;
use crate::device::Gpu;

/// The most steps along the depth that are in local memory at once.
const DEEPEST: usize = 16;
/// The most rows of one item.
const MOST_ROWS: usize = 8;
/// The widest tile.
const MOST_COLUMNS: usize = 256;
/// The bytes of registers for the sums of a whole group.
const SUM_BYTES: usize = 64 << 10;
/// The same for one item, in a group of less than the usual size. Such GPUs have few registers.
const SMALL_SUM_BYTES: usize = 128;

/// The sums that a group keeps in registers: each of `down` by `across` items has `rows` by `quads` vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    pub down: usize,
    pub across: usize,
    pub rows: usize,
    pub quads: usize,
    /// The steps along the depth that are in local memory at once.
    pub depth: usize,
    /// The bytes of an element.
    size: usize,
}

impl Tile {
    /// Every tile of `height` rows that a GPU has room for, in a product of this depth and size of element.
    pub fn all(gpu: Gpu, height: usize, depth: usize, size: usize) -> impl Iterator<Item = Tile> {
        let sum_bytes = if gpu.items() < Gpu::MOST_ITEMS { SMALL_SUM_BYTES } else { SUM_BYTES / gpu.items() };
        let depths = [DEEPEST, DEEPEST / 2].map(|most| depth.min(most).next_multiple_of(QUAD));
        let rows = (0..=MOST_ROWS.min(height).ilog2()).map(|bits| 1 << bits);
        let tiles = iproduct!(rows, [1, 2], depths).map(move |(rows, quads, depth)| {
            let down = height / rows;
            Tile { down, across: gpu.items() / down, rows, quads, depth: depth.next_power_of_two(), size }
        });
        tiles.filter(move |tile| {
            (1..=MOST_COLUMNS).contains(&tile.width())
                && tile.rows * tile.quads * QUAD * size <= sum_bytes
                && tile.workspace_bytes() <= gpu.local_bytes * 3 / 4
        })
    }

    pub fn height(self) -> usize {
        self.down * self.rows
    }

    pub fn width(self) -> usize {
        self.across * self.quads * QUAD
    }

    /// The elements from one step to the next in local memory, for the left and the right factor. The padding puts
    /// the steps of one row in different banks.
    pub fn pitches(self) -> [usize; 2] {
        [self.height(), self.width()].map(|length| length + QUAD)
    }

    pub fn workspace_bytes(self) -> usize {
        self.pitches().iter().sum::<usize>() * self.depth * self.size
    }

    /// The time of one step, in multiply-adds of one item: its own, reading local memory, filling that, and barriers.
    pub fn step_cost(self) -> f64 {
        let columns = self.quads * QUAD;
        let filled = (self.height() + self.width()) as f64 / (self.down * self.across) as f64;
        (self.rows * columns + 2 * (self.rows + columns)) as f64 + 16.0 * filled + 32.0 / self.depth as f64
    }
}
