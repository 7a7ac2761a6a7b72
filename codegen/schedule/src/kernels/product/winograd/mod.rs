//! Convolutions by Winograd's minimal filtering, along one or two axes, with any dilation and filter length.
//!
//! A block of tiles is transformed, multiplied by the transformed filters point by point, and transformed back. That
//! spreads the rounding error of a tile's largest input over all its outputs, so a tile whose inputs differ too much in
//! magnitude, or are not finite, is computed as the formula states it.

mod filters;
mod inputs;
mod outputs;
mod tiling;
mod transform;
mod window;

use kiln_graph::Kernel;
use kiln_graph::formula::Contraction;
use kiln_loops::{Scalar, Val};
use kiln_tensor::{DType, Var};

use super::Plan;
use super::factors::Factors;
use super::lookahead::{Lookahead, Region};
use super::method::Sizes;
use super::micro::{Micro, Operands};
use super::scaling::Scaling;
use super::tiles::Tiles;
use crate::Precision;
use crate::kernels::frame::{Buffer, Frame};
use crate::kernels::partition::{Share, for_each_block};
use filters::Filters;
use inputs::{Inputs, has_blind_outputs};
use outputs::Outputs;
use tiling::Tiling;
use window::Choice;

/// The tiles in a block: enough to repay fetching the filters, and more only while they stay in cache.
const FEWEST_TILES: usize = 24;
const MOST_TILES: usize = 48;

pub struct Winograd<'b> {
    tiling: Tiling,
    inputs: Inputs<'b>,
    outputs: Outputs<'b>,
    micro: Micro,
    lookahead: Lookahead,
    scaling: Option<Scaling<'b>>,
    filters: Buffer<'b>,
    /// For each tile of a block, whether it is computed directly.
    declined: Buffer<'b>,
    /// The most tiles in a block.
    height: usize,
    /// The steps of the sum at each point.
    steps: usize,
    panels: usize,
}

impl<'b> Winograd<'b> {
    /// The plan for a kernel that is a convolution and gains by this method.
    pub fn plan(frame: &mut Frame<'_, 'b>, kernel: &Kernel) -> Option<Winograd<'b>> {
        let allowed = frame.kernels.precision != Precision::Exact && kernel.stages().len() == 1;
        let product = Contraction::of(kernel.result())
            .filter(|product| allowed && product.batch.is_empty() && Plan::suits(frame, product))?;
        let factors = Factors::new(frame, &product, &[]);
        let weights = factors.weights.as_ref().filter(|_| factors.sum == DType::F32)?;
        let (rows, columns) = (Var::count(&product.rows).estimate() as usize, weights.columns.len());
        let sizes = Sizes { rows, columns, depth: weights.depth.len() };

        let choices = window::choices(frame.target(), &factors, &factors.methods(frame), &product.rows, sizes);
        let sees_data = |choice: &Choice| !choice.windows.iter().any(|window| has_blind_outputs(&factors.left, window));
        choices.into_iter().filter(sees_data).find_map(|Choice { windows, tile, .. }| {
            let filters = Filters::new(weights.clone(), &factors.depth, &windows);
            let energies = filters.energies()?;
            let balances = if tile.method.is_scaled() { filters.balances(tile)? } else { Vec::new() };

            let tiling = Tiling::new(windows, &product.rows);
            let (depth, cached) = (energies.len(), frame.target().cache_bytes / size_of::<f32>() / tiling.points());
            let height = (cached / 2 / (depth + columns)).clamp(FEWEST_TILES, MOST_TILES);
            let height = height.min(tiling.tile.extent.as_usize().unwrap_or(height)).next_multiple_of(tile.rows);
            let (micro, panels) = (Micro::for_weights(tile, false), columns.div_ceil(tile.columns()));
            let steps = depth.div_ceil(tile.method.group());
            let lookahead = match steps * columns > cached / 4 {
                true => Lookahead::at_panels(micro, &tiling.tile.extent),
                false => Lookahead::at_data(
                    frame,
                    &product,
                    micro,
                    &tiling.tile.extent,
                    (tiling.points() * panels * steps).into(),
                ),
            };
            let scaling = micro.scaled.then(|| Scaling::of_weights(frame, &balances, tile, height));
            let filters = filters.store(frame.kernels, micro, balances);
            Some(Winograd {
                inputs: Inputs::new(frame, &tiling, &factors, &energies, height),
                outputs: Outputs::new(frame, &tiling, kernel, &product, tile, height),
                filters: frame.data(DType::U8, filters),
                declined: frame.scratch(DType::Bool, height),
                panels,
                lookahead,
                tiling,
                micro,
                scaling,
                height,
                steps,
            })
        })
    }

    /// Writes the loops, and gives the schedule's name.
    pub fn emit(&self, frame: &mut Frame<'_, 'b>) -> &'static str {
        let (b, tiling, granule) = (frame.b, &self.tiling, self.micro.tile.rows);
        let tiles = frame.value(&tiling.tile.extent);
        let share = Share::new(frame, tiles.div_ceil(granule), Some(b.index(self.panels)));
        let panels = share.panels(b.index(self.panels));
        for_each_block(share.tiles, granule, self.height, tiles, |start, end| {
            b.for_range(0, end - start, 1, |slot| {
                tiling.enter(frame, start + slot);
                self.declined.element(slot).store(self.inputs.transform(frame, tiling, slot));
            });
            let upcoming = self.lookahead.after(frame, start, end);
            b.for_range(0, tiling.points(), 1, |point| {
                self.multiply(frame, point, panels, end - start, upcoming.share(point, b.index(tiling.points())))
            });
            b.for_range(0, end - start, 1, |slot| {
                tiling.enter(frame, start + slot);
                let declined = self.declined.element(slot).load(Scalar::Bool);
                b.for_range(panels[0], panels[1], 1, |panel| self.outputs.finish(frame, tiling, slot, panel, declined));
            });
        });
        "winograd"
    }

    /// The products at one point, whose inputs stay in the nearest cache from panel to panel.
    fn multiply(
        &self,
        frame: &mut Frame<'_, 'b>,
        point: Val<'b>,
        [first, end]: [Val<'b>; 2],
        tiles: Val<'b>,
        upcoming: Region<'b>,
    ) {
        let (b, micro) = (frame.b, self.micro);
        let [no, yes] = [0, 1].map(|holds| b.int(Scalar::Bool, holds));
        let left = self.inputs.transformed.at_point(point, b.index(0));
        if let Some(scaling) = self.scaling {
            scaling.scale_rows(frame, point, tiles, None, left);
        }
        b.for_range(first, end, 1, |panel| {
            let filters = |panel: Val<'b>| {
                self.filters.element((point * self.panels + panel) * (self.steps * micro.step_bytes()))
            };
            let next = (panel + 1).lt(end).select(panel + 1, first + self.panels);
            let ahead = if matches!(self.lookahead, Lookahead::Panels { .. }) {
                self.scaling.iter().for_each(|scaling| scaling.prefetch(point, next));
                Region::next_panel(filters(panel), filters(next), b.index(self.steps * micro.step_bytes()))
            } else {
                upcoming.share(panel - first, end - first)
            };
            let sums = self.outputs.transformed.at_point(point, panel * micro.tile.columns());
            let (static_rows, depth) = (self.tiling.tile.extent.as_usize(), b.index(self.steps));
            let lookahead = &self.lookahead;
            let tiles = Tiles {
                micro,
                lookahead,
                static_rows,
                height: self.height,
                rows: tiles,
                panel: filters(panel),
                depth,
                spare: None,
            };
            tiles.for_each(ahead, |row, rows, ahead| {
                let scales = self.scaling.map(|scaling| scaling.scales(point, row, panel, yes));
                let (left, sums) = (left.skip(row), sums.skip(row));
                tiles.multiply(
                    frame,
                    rows,
                    Operands { left, panel: tiles.panel, depth, ahead, sums, resume: no, scales },
                );
            });
        });
    }
}
