//! Convolutions by Winograd's minimal filtering, along one or two axes, with any dilation and filter length.
//!
//! A block of tiles is transformed, multiplied by the transformed filters point by point, and transformed back. That
//! spreads the rounding error of a tile's largest input over all its outputs, so a tile whose inputs differ too much in
//! magnitude, or are not finite, is computed as the formula states it.

mod filters;
mod transform;
mod window;

use itertools::{Itertools, izip};
use kiln_graph::formula::Contraction;
use kiln_graph::lower::{Assignment, Span, merging};
use kiln_graph::{Expr, Kernel};
use kiln_loops::{BinaryOp, Scalar, Val};
use kiln_tensor::{DType, Dim, Shape, Tensor, Var};

use super::factors::Factors;
use super::method::{Method, Sizes};
use super::micro::{Micro, Operands, Strip};
use super::pairing::Pairing;
use super::{Plan, epilogue};
use crate::Precision;
use crate::kernels::frame::{Buffer, Frame, padded};
use crate::kernels::partition::{Share, for_each_block};
use filters::Filters;
use transform::{along_each_axis, from_points, to_points};
use window::{Choice, Window};

/// The greatest ratio of a tile's weighted energy to that of a pixel which one of its outputs reads.
const DYNAMIC_RANGE: f64 = 16384.0;
/// Inputs of more energy than this might overflow in a transform.
const LARGEST_ENERGY: f64 = 1e30;

pub struct Winograd<'b> {
    windows: Vec<Window>,
    micro: Micro,
    /// Counts through the tiles.
    tile: Var,
    /// Each axis of the rows, at the first output of a tile.
    origins: Vec<(Var, Dim)>,
    /// The data, with each window's axis as the position along it and its tap as the piece.
    data: Expr,
    /// The variables of the remaining sum. The last runs across lanes.
    depth: Vec<Var>,
    column: Var,
    /// The most tiles in a block.
    height: usize,
    filters: Buffer<'b>,
    energies: Buffer<'b>,
    pairing: Option<Pairing<'b>>,
    /// `[point, tile, step]`
    inputs: Buffer<'b>,
    /// `[tile, point, column]`
    sums: Buffer<'b>,
    /// `[output of the tile, column of the panel]`
    outputs: Buffer<'b>,
    declined: Buffer<'b>,
    /// Counts through the outputs of a tile along each window.
    within: Vec<Var>,
    direct: Assignment,
    epilogue: Assignment,
}

impl<'b> Winograd<'b> {
    /// The plan for a kernel that is a convolution and gains by this method.
    pub fn plan(frame: &mut Frame<'_, 'b>, kernel: &Kernel) -> Option<Winograd<'b>> {
        let [formula] = kernel.stages() else { return None };
        let product =
            Contraction::of(formula).filter(|product| Plan::suits(frame, product) && product.batch.is_empty())?;
        let factors = Factors::new(frame, &product, &[]);
        let weights = factors
            .weights
            .clone()
            .filter(|_| factors.sum == DType::F32 && frame.kernels.precision != Precision::Exact)?;
        let column = Var::fresh(weights.columns.len());
        let rows = Var::count(&product.rows).estimate() as usize;
        let sizes = Sizes { rows, columns: weights.columns.len(), depth: weights.depth.len() };
        let prepare = |Choice { windows, tile, .. }| {
            let filters = Filters::new(weights.clone(), &factors.depth, &windows);
            let energies = Tensor::vector(&filters.energies()?);
            let balances = if tile.method == Method::Paired { filters.balances(tile.lanes)? } else { Vec::new() };
            Some((windows, tile, filters, energies, balances))
        };
        let choices = window::choices(frame.target(), &factors, &factors.methods(frame), &product.rows, sizes);
        let (windows, tile, filters, energies, balances) = choices.into_iter().find_map(prepare)?;

        let window_of = |axis: &Var| windows.iter().find(|window| window.axis == *axis);
        let grid: Shape =
            product.rows.iter().map(|axis| window_of(axis).map_or(axis.extent.clone(), Window::tiles)).collect();
        let tiles = Var::fresh(grid.count());
        let origin =
            |(axis, at): (&Var, Dim)| (axis.clone(), window_of(axis).map_or(at.clone(), |window| window.origin(&at)));
        let origins = izip!(&product.rows, grid.index(&tiles.index())).map(origin).collect();
        let (data, depth) = sliding_data(&factors, &windows);
        let data = frame.with_constants(Assignment { vars: Vec::new(), target: data.clone(), value: data }).value;

        let points: usize = windows.iter().map(|window| window.transform.points()).product();
        let (steps, width) = (energies.len(), tile.columns());
        let cache = frame.target().cache_bytes;
        let micro = Micro::new(tile, false, 4 * points * steps * sizes.columns > cache / 4);
        let height = (cache / 2 / (4 * points * (steps + sizes.columns)))
            .clamp(24, 48)
            .min(tiles.extent.as_usize().unwrap_or(usize::MAX));
        let height = height.next_multiple_of(tile.rows);

        let within = windows.iter().map(|window| Var::fresh(window.transform.outputs)).collect_vec();

        let outputs = frame.scratch(DType::F32, Var::count(&within) * width);
        let output = outputs.at(Var::position(&within) * width + column.index());
        let mut moved = izip!(&windows, &within)
            .map(|(window, var)| (window.axis.clone(), window.axis.index() + var.index() * window.dilation))
            .collect_vec();
        moved.extend(merging(&product.columns, &column));
        let mut in_tile = |target: &Expr, value: &Expr| {
            let vars = [&within[..], std::slice::from_ref(&column)].concat();
            frame.with_constants(Assignment {
                vars,
                target: target.replace_vars(&moved),
                value: value.replace_vars(&moved),
            })
        };
        let direct = in_tile(&output, &product.sum.flattened().cast(DType::F32));
        let finished = epilogue(formula, kernel.operands(), &product, &output);
        let epilogue = in_tile(&finished.target, &finished.value);

        let pairing = micro.balanced.then(|| Pairing::new(frame, &balances, tile, height));
        let [filters, energies] = [filters.store(frame.kernels, micro, balances), frame.kernels.constant(&energies)];
        Some(Winograd {
            filters: frame.data(DType::U8, filters),
            energies: frame.data(DType::F32, energies),
            inputs: frame.scratch(DType::F32, padded(DType::F32, padded(DType::F32, steps) * height) * points),
            sums: frame.scratch(
                DType::F32,
                padded(DType::F32, padded(DType::F32, sizes.columns.next_multiple_of(width)) * points) * height,
            ),
            declined: frame.scratch(DType::Bool, height),
            tile: tiles,
            pairing,
            windows,
            micro,
            origins,
            data,
            depth,
            column,
            height,
            outputs,
            within,
            direct,
            epilogue,
        })
    }

    /// Writes the loops, and gives the schedule's name.
    pub fn emit(&self, frame: &mut Frame<'_, 'b>) -> &'static str {
        let (b, shape) = (frame.b, self.micro.tile);
        let (tiles, panels) =
            (frame.value(&self.tile.extent), frame.value(&self.column.extent.div_ceil(shape.columns())));
        let share = Share::new(frame, tiles.div_ceil(shape.rows), Some(panels));
        let [first_panel, end_panel] = share.panels(panels);
        for_each_block(share.tiles, shape.rows, self.height, tiles, |start, end| {
            b.for_range(start, end, 1, |tile| self.transform_inputs(frame, tile, tile - start));
            b.for_range(0, self.points(), 1, |point| {
                self.multiply(frame, point, [first_panel, end_panel], end - start)
            });
            b.for_range(start, end, 1, |tile| {
                self.enter_tile(frame, tile);
                b.for_range(first_panel, end_panel, 1, |panel| self.finish(frame, tile - start, panel));
            });
        });
        "winograd"
    }

    fn lengths(&self) -> Vec<usize> {
        self.windows.iter().map(|window| window.transform.points()).collect()
    }

    fn points(&self) -> usize {
        self.lengths().into_iter().product()
    }

    /// The elements from tile to tile and from point to point in `inputs`, and then the same in `sums`.
    fn strides(&self) -> [usize; 4] {
        let tile = padded(DType::F32, Var::count(&self.depth));
        let point = padded(DType::F32, self.column.extent.round_up(self.micro.tile.columns()));
        [tile.clone(), padded(DType::F32, tile * self.height), padded(DType::F32, &point * self.points()), point]
            .map(|stride| stride.estimate() as usize)
    }

    fn enter_tile(&self, frame: &mut Frame<'_, 'b>, tile: Val<'b>) {
        frame.emitter.indices.bind(&self.tile, tile);
        for (axis, origin) in &self.origins {
            frame.emitter.indices.bind(axis, frame.value(origin));
        }
    }

    /// The data at each combination of the listed inputs along each window.
    fn patch(&self, inputs: impl Fn(&Window) -> Vec<Dim>) -> Vec<Expr> {
        let moves = |window: &Window| inputs(window).into_iter().map(|at| (position_var(window), at)).collect_vec();
        self.windows.iter().map(moves).multi_cartesian_product().map(|pairs| self.data.replace_vars(&pairs)).collect()
    }

    fn transform_inputs(&self, frame: &mut Frame<'_, 'b>, tile: Val<'b>, slot: Val<'b>) {
        self.enter_tile(frame, tile);
        let input = |window: &Window, at: usize| origin_var(window).index() + at * window.dilation;
        let patch = self.patch(|window| (0..window.transform.points()).map(|at| input(window, at)).collect());
        // Past the end of an axis, the middle of its last window stands in.
        let last = |window: &Window| &window.axis.extent - 1 + window.transform.taps / 2 * window.dilation;
        let anchors = self.patch(|window| {
            window.transform.anchors().into_iter().map(|at| input(window, at).minimum(last(window))).collect()
        });

        let (b, ty) = (frame.b, Scalar::F32.x(self.micro.tile.lanes));
        let totals = vec![b.int(ty, 0); 1 + anchors.len()];
        let totals = self.for_each_vector(frame, &self.depth, totals, &|frame, start, active, totals| {
            let channel = &self.depth[self.depth.len() - 1];
            frame.emitter.indices.bind(channel, start);
            let step = frame.value(&Var::position(&self.depth));
            let mask = active.map(|count| b.lanes_below(ty.lanes, count));
            let read = |exprs: &[Expr]| {
                exprs.iter().map(|expr| frame.emitter.read(expr, channel, start, ty.lanes, active)).collect_vec()
            };
            let values = read(&patch);
            let squares = |line: &[Val<'b>]| line[1..].iter().fold(line[0] * line[0], |sum, &x| x.mul_add(x, sum));
            let whole = values.chunks(self.lengths()[0]).map(squares).tree_reduce(|a, b| a + b);
            let weight = self.energies.element(step).load_masked(ty, mask);
            let energies = whole.into_iter().chain(read(&anchors).into_iter().map(|x| x * x));
            let totals = izip!(energies, totals)
                .map(|(energy, &total)| mask.map_or(energy, |mask| mask.select(energy, 0)).mul_add(weight, total))
                .collect();

            let [tile_stride, point_stride, ..] = self.strides();
            let points = along_each_axis(values, &self.lengths(), |axis, line| {
                to_points(&self.windows[axis].transform.input(), line)
            });
            let row = self.inputs.element(slot * tile_stride + step);
            points
                .into_iter()
                .enumerate()
                .for_each(|(point, value)| row.element(Scalar::F32, point * point_stride).store_masked(value, mask));
            totals
        });
        let totals = totals.into_iter().map(|total| total.reduce(BinaryOp::Add)).collect_vec();
        let faintest = totals[1..].iter().fold(totals[0], |faintest, &anchor| faintest.min(anchor));
        self.declined.element(slot).store(!(totals[0].le(faintest * DYNAMIC_RANGE) & totals[0].lt(LARGEST_ENERGY)));
    }

    /// Loops over `vars`, the last a vector at a time; `body` gets its first value and, in a short vector, the count.
    fn for_each_vector(
        &self,
        frame: &mut Frame<'_, 'b>,
        vars: &[Var],
        totals: Vec<Val<'b>>,
        body: &VectorBody<'_, 'b>,
    ) -> Vec<Val<'b>> {
        let (b, lanes, extent) = (frame.b, self.micro.tile.lanes, frame.value(&vars[0].extent));
        if vars.len() == 1 {
            let ragged = vars[0].extent.modulo(lanes) != 0;
            return b.fold(0, extent, lanes, &totals, |start, totals| {
                body(frame, start, ragged.then(|| extent - start), totals)
            });
        }
        b.fold(0, extent, 1, &totals, |index, totals| {
            frame.emitter.indices.bind(&vars[0], index);
            self.for_each_vector(frame, &vars[1..], totals.to_vec(), body)
        })
    }

    /// The products at one point, whose inputs stay in the nearest cache from panel to panel.
    fn multiply(
        &self,
        frame: &mut Frame<'_, 'b>,
        point: Val<'b>,
        [first_panel, end_panel]: [Val<'b>; 2],
        tiles: Val<'b>,
    ) {
        let (b, micro, steps) = (frame.b, self.micro, frame.value(&Var::count(&self.depth)));
        let (width, [tile_stride, point_stride, sums_tile, sums_point]) = (micro.tile.columns(), self.strides());
        let panels = frame.value(&self.column.extent.div_ceil(width));
        let left = Strip { start: self.inputs.element(point * point_stride), stride: b.index(4 * tile_stride) };
        if let Some(pairing) = self.pairing {
            pairing.balance(frame, point, tiles, None, left);
        }
        b.for_range(first_panel, end_panel, 1, |panel| {
            let next = (panel + 1).lt(end_panel).select(panel + 1, panels + first_panel);
            let right =
                [panel, next].map(|panel| self.filters.element((point * panels + panel) * steps * micro.step_bytes()));
            let sums =
                Strip { start: self.sums.element(point * sums_point + panel * width), stride: b.index(4 * sums_tile) };
            micro.for_each_tile(tiles, right, steps, |first, rows, steps| {
                let scales = self.pairing.map(|pairing| pairing.scales(point, first, panel, b.int(Scalar::Bool, 1)));
                let operands = Operands {
                    left: left.skip(first),
                    panel: steps,
                    sums: sums.skip(first),
                    resume: b.int(Scalar::Bool, 0),
                    scales,
                };
                micro.call_for_rows(frame, rows, self.tile.extent.as_usize(), operands);
            });
        });
    }

    /// Stores one panel of the current tile.
    fn finish(&self, frame: &mut Frame<'_, 'b>, slot: Val<'b>, panel: Val<'b>) {
        let (b, shape) = (frame.b, self.micro.tile);
        let valid = |(window, var): (&Window, &Var)| {
            let remaining = (frame.value(&window.axis.extent) - frame.value(&window.axis.index())).max(0);
            Span::new(var, b.index(0), remaining.div_ceil(window.dilation).min(window.transform.outputs))
        };
        let mut spans = izip!(&self.windows, &self.within).map(valid).collect_vec();
        spans.push(frame.emitter.span(&self.column).piece(panel, shape.columns()));
        frame.slide(self.outputs, panel * shape.columns());

        let [.., tile_stride, point_stride] = self.strides();
        let transform = || {
            b.for_range(0, shape.columns(), shape.lanes, |column| {
                let sums = |point: usize| {
                    self.sums
                        .element(panel * shape.columns() + column + slot * tile_stride)
                        .element(Scalar::F32, point * point_stride)
                };
                let points = (0..self.points()).map(|point| sums(point).load(Scalar::F32.x(shape.lanes))).collect();
                let outputs = along_each_axis(points, &self.lengths(), |axis, line| {
                    from_points(&self.windows[axis].transform.output(), line)
                });
                outputs.into_iter().enumerate().for_each(|(position, value)| {
                    self.outputs.element(column).element(Scalar::F32, position * shape.columns()).store(value)
                });
            });
        };
        let across = |assignment| frame.emit_across(assignment, &spans, shape.lanes, shape.vectors);
        b.either(self.declined.element(slot).load(Scalar::Bool), || across(&self.direct), transform);
        across(&self.epilogue);
    }
}

type VectorBody<'a, 'b> = dyn Fn(&mut Frame<'_, 'b>, Val<'b>, Option<Val<'b>>, &[Val<'b>]) -> Vec<Val<'b>> + 'a;

/// A window's axis, with the range that it has at the origins of tiles.
fn origin_var(window: &Window) -> Var {
    Var { id: window.axis.id, extent: &window.axis.extent + window.dilation }
}

/// Stands for the position along a window's axis, which in the last tile runs past the data.
fn position_var(window: &Window) -> Var {
    Var { id: window.axis.id, extent: Dim::LIMIT.into() }
}

/// The left factor in terms of [`position_var`], zero past its end, and the variables of the sum that remains.
fn sliding_data(factors: &Factors, windows: &[Window]) -> (Expr, Vec<Var>) {
    let (mut depth, mut pairs, mut bounds) = (factors.depth.clone(), Vec::new(), Vec::new());
    for window in windows {
        let piece = Var::fresh(window.pieces());
        let position = position_var(window).index() + piece.index() * (window.transform.taps * window.dilation);
        bounds.push(&window.axis.extent - 1 + (window.taps() - 1) * window.dilation - &position);
        pairs.extend([(window.axis.clone(), position), (window.tap.clone(), Dim::ZERO)]);
        depth.iter_mut().filter(|var| **var == window.tap).for_each(|var| *var = piece.clone());
    }
    (Expr::guard(bounds, factors.left.replace_vars(&pairs).cast(DType::F32), Expr::int(DType::F32, 0)), depth)
}
