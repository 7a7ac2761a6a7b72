//! How the outputs of a convolution fall into tiles, and where a block of tiles lies in scratch memory.

use itertools::izip;
use kiln_loops::Val;
use kiln_tensor::{DType, Dim, Shape, Var};

use super::window::Window;
use crate::kernels::frame::{Buffer, Frame, padded};
use crate::kernels::product::micro::Strip;

pub struct Tiling {
    pub windows: Vec<Window>,
    /// Counts through the tiles.
    pub tile: Var,
    /// Each axis of the rows, at the first output of a tile.
    origins: Vec<(Var, Dim)>,
}

impl Tiling {
    pub fn new(windows: Vec<Window>, rows: &[Var]) -> Tiling {
        let window_of = |axis: &Var| windows.iter().find(|window| window.axis == *axis);
        let grid: Shape = rows.iter().map(|axis| window_of(axis).map_or(axis.extent.clone(), Window::tiles)).collect();
        let tile = Var::fresh(grid.count());
        let origin = |axis: &Var, at: Dim| window_of(axis).map_or(at.clone(), |window| window.origin(&at));
        let origins =
            izip!(rows, grid.index(&tile.index())).map(|(axis, at)| (axis.clone(), origin(axis, at))).collect();
        Tiling { windows, tile, origins }
    }

    /// The points along each window.
    pub fn lengths(&self) -> Vec<usize> {
        self.windows.iter().map(|window| window.transform.points()).collect()
    }

    pub fn points(&self) -> usize {
        self.lengths().into_iter().product()
    }

    /// Whether enough tiles are far from the edges to deserve code of their own.
    pub fn has_interior(&self) -> bool {
        self.windows.iter().all(|window| window.tiles().as_i64().is_none_or(|tiles| tiles > 4))
    }

    /// Sets the axes of the rows to the first output of a tile.
    pub fn enter<'b>(&self, frame: &mut Frame<'_, 'b>, tile: Val<'b>) {
        frame.emitter.indices.bind(&self.tile, tile);
        for (axis, origin) in &self.origins {
            frame.emitter.indices.bind(axis, frame.value(origin));
        }
    }
}

/// A row of floats for each point of each tile of a block.
#[derive(Clone, Copy)]
pub struct Transformed<'b> {
    buffer: Buffer<'b>,
    tile_stride: usize,
    point_stride: usize,
}

impl<'b> Transformed<'b> {
    /// With the rows of one point together, for the products to read.
    pub fn by_point(frame: &mut Frame<'_, 'b>, points: usize, tiles: usize, length: usize) -> Transformed<'b> {
        let (tile_stride, point_stride) = (stride(length), stride(stride(length) * tiles));
        Transformed { buffer: frame.scratch(DType::F32, points * point_stride), tile_stride, point_stride }
    }

    /// With the rows of one tile together, for the output transform to read.
    pub fn by_tile(frame: &mut Frame<'_, 'b>, points: usize, tiles: usize, length: usize) -> Transformed<'b> {
        let (point_stride, tile_stride) = (stride(length), stride(stride(length) * points));
        Transformed { buffer: frame.scratch(DType::F32, tiles * tile_stride), tile_stride, point_stride }
    }

    /// The points of one tile, from a position along their rows.
    pub fn of_tile(self, slot: Val<'b>, position: Val<'b>) -> Strip<'b> {
        Strip {
            start: self.buffer.element(slot * self.tile_stride + position),
            stride: slot.like(4 * self.point_stride),
        }
    }

    /// The tiles at one point, from a position along their rows.
    pub fn at_point(self, point: Val<'b>, position: Val<'b>) -> Strip<'b> {
        Strip {
            start: self.buffer.element(point * self.point_stride + position),
            stride: point.like(4 * self.tile_stride),
        }
    }
}

fn stride(length: usize) -> usize {
    padded(DType::F32, length).constant_term() as usize
}
