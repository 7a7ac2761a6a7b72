//! Micro-kernels: one register tile of a product, shared by every kernel that needs it.

use itertools::{Itertools, izip};
use kiln_loops::{Builder, Function, Linkage, Operand, Scalar, Val};

use super::Helper;
use super::method::{Method, Tile};
use super::scaling::Scales;
use super::thirds::fold_runs;
use crate::kernels::frame::{Frame, LINE};

/// A micro-kernel.
///
/// The left factor is row-major. The right one is a panel, with the tile's columns side by side for each step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Micro {
    pub tile: Tile,
    /// The factors have scales, which it undoes.
    pub scaled: bool,
    /// It takes a step from each third of a run at a time, as pairing needs.
    pub by_thirds: bool,
    /// The panel's steps are [`interleaved`](super::thirds::interleaved).
    pub interleaved: bool,
    /// The panel holds `bfloat16`: two vectors in the low and high halves of the lanes of one.
    pub narrow: bool,
    /// How many lines of other memory it fetches into the cache in each iteration, at most.
    pub fetches: usize,
}

/// The arguments of a micro-kernel.
#[derive(Clone, Copy)]
pub struct Operands<'b> {
    pub left: Strip<'b>,
    pub panel: Val<'b>,
    /// In steps, each a [`Method::group`] of elements.
    pub depth: Val<'b>,
    /// What to fetch meanwhile: a row for each step.
    pub ahead: Strip<'b>,
    pub sums: Strip<'b>,
    /// Whether to add to the sums that are there.
    pub resume: Val<'b>,
    /// How to undo the scaling, if there was any.
    pub scales: Option<Scales<'b>>,
}

/// Rows of memory.
#[derive(Clone, Copy)]
pub struct Strip<'b> {
    pub start: Val<'b>,
    /// The bytes from one row to the next.
    pub stride: Val<'b>,
}

impl<'b> Strip<'b> {
    pub fn param(b: &'b Builder) -> Strip<'b> {
        Strip { start: b.param(Scalar::Ptr), stride: b.param(Scalar::I64) }
    }

    /// The same rows, with a stride that is known at compile time if there is one.
    pub fn with_static_stride(self, stride: Option<i64>) -> Strip<'b> {
        Strip { stride: stride.map_or(self.stride, |stride| self.stride.like(stride)), ..self }
    }

    pub fn row(self, row: impl Operand<'b>) -> Val<'b> {
        self.start.offset(self.stride * row)
    }

    /// These rows if the condition holds, and otherwise the others.
    pub fn or(self, holds: Val<'b>, others: Strip<'b>) -> Strip<'b> {
        Strip { start: holds.select(self.start, others.start), stride: holds.select(self.stride, others.stride) }
    }

    /// Where each vector of a tile lies.
    pub fn places(self, tile: Tile) -> Vec<Val<'b>> {
        let places = (0..tile.rows).cartesian_product(0..tile.vectors);
        places.map(|(row, vector)| self.row(row).element(tile.scalar(), vector * tile.lanes)).collect()
    }

    /// The rows from this one on.
    pub fn skip(self, rows: Val<'b>) -> Strip<'b> {
        Strip { start: self.row(rows), ..self }
    }
}

impl Micro {
    /// The micro-kernel for a tile of weights that are packed at compile time.
    pub fn for_weights(tile: Tile, narrow: bool) -> Micro {
        let (scaled, by_thirds) = (tile.method.is_scaled(), tile.method.is_paired());
        Micro { tile, scaled, by_thirds, interleaved: by_thirds, narrow, fetches: 0 }
    }

    /// The same for a right factor that is packed at run time.
    pub fn for_data(tile: Tile) -> Micro {
        Micro { interleaved: false, ..Micro::for_weights(tile, false) }
    }

    /// The bytes of the panel for one step.
    pub fn step_bytes(self) -> usize {
        let vectors = if self.narrow { self.tile.vectors.div_ceil(2) } else { self.tile.vectors };
        vectors * self.tile.scalar().x(self.tile.lanes).size()
    }

    /// What decides how its panels are packed.
    pub fn format(self) -> Micro {
        self.with_rows(1)
    }

    /// Copies `depth` steps of a narrow panel to `wide`, as `float`.
    pub fn widen<'b>(self, panel: Val<'b>, depth: Val<'b>, wide: Val<'b>) {
        panel.builder().for_range(0, depth, 1, |step| {
            let first = wide.element(Scalar::F32, step * self.tile.columns());
            for (vector, value) in self.right(panel, step).into_iter().enumerate() {
                first.element(Scalar::F32, vector * self.tile.lanes).store(value);
            }
        });
    }

    pub fn with_rows(self, rows: usize) -> Micro {
        Micro { tile: Tile { rows, ..self.tile }, ..self }
    }

    /// The same with ordinary products.
    pub fn ordinary(self) -> Micro {
        Micro { tile: Tile { method: Method::Plain(self.tile.method.sum()), ..self.tile }, ..self }
    }

    pub fn steps_per_iteration(self) -> usize {
        if self.by_thirds { 3 } else { 1 }
    }

    pub fn call<'b>(self, frame: &mut Frame<'_, 'b>, operands: Operands<'b>) {
        let Operands { left, panel, depth, ahead, sums, resume, scales } = operands;
        let sizes = [left.stride.as_int(), depth.as_int().filter(|_| self.by_thirds)];
        let name = frame.kernels.helper(Helper::Micro(self, sizes));
        let mut arguments =
            vec![left.start, left.stride, panel, depth, ahead.start, ahead.stride, sums.start, sums.stride, resume];
        arguments.extend(scales.iter().flat_map(Scales::arguments));
        frame.b.call_void(&name, &arguments);
    }

    /// A static stride saves the address arithmetic for each row, and a static depth that for each run.
    pub fn function(self, [left_stride, known_depth]: [Option<i64>; 2]) -> Function {
        Builder::function(&format!("tile{}x{}", self.tile.rows, self.tile.columns()), Linkage::Kernel, |b| {
            let left = Strip::param(b).with_static_stride(left_stride);
            let (panel, depth, ahead) = (b.param(Scalar::Ptr), b.param(Scalar::I64), Strip::param(b));
            let (sums, resume) = (Strip::param(b), b.param(Scalar::Bool));
            let depth = known_depth.map_or(depth, |depth| b.index(depth));
            let scales = self.scaled.then(|| Scales::params(b));
            self.body(Operands { left, panel, depth, ahead, sums, resume, scales });
            None
        })
    }

    fn body(self, operands: Operands) {
        let lanes = self.tile.lanes;
        let (b, ty, depth) = (operands.resume.builder(), self.tile.scalar().x(lanes), operands.depth);
        let places = operands.sums.places(self.tile);
        let resumed = || places.iter().map(|place| place.load(ty)).collect();
        let terms = || operands.scales?.initial_sums(self.tile);
        let initial = || terms().unwrap_or_else(|| vec![b.int(ty, 0); places.len()]);
        let mut sums = b.branch(operands.resume, resumed, initial);

        let mut done = b.index(0);
        if self.by_thirds {
            done = depth / 3 * 3;
            sums = fold_runs(done, lanes, &sums, |first, third, sums| {
                let run = Operands {
                    left: Strip { start: operands.left.start.element(Scalar::F32, first), ..operands.left },
                    panel: operands.panel.offset(first * self.step_bytes()),
                    ahead: operands.ahead.skip(first),
                    ..operands
                };
                b.fold(0, third, 1, sums, |step, sums| {
                    self.fetch(run.ahead.row(step * 3));
                    self.triple(run, third, step, sums)
                })
            });
        }
        sums = b.fold(done, depth, 1, &sums, |step, sums| {
            if !self.by_thirds {
                self.fetch(operands.ahead.row(step));
            }
            self.single(sums, |row| self.left(operands.left, row, step), &self.right(operands.panel, step))
        });
        if let Some(scales) = operands.scales {
            sums = scales.undo(self.tile, sums);
        }
        izip!(places, sums).for_each(|(place, sum)| place.store(sum));
    }

    /// The same step of each third of a run, which are `third` steps long.
    fn triple<'b>(self, operands: Operands<'b>, third: Val<'b>, step: Val<'b>, sums: &[Val<'b>]) -> Vec<Val<'b>> {
        let left = |row, part: usize| {
            self.left(
                Strip { start: operands.left.start.element(Scalar::F32, third * part), ..operands.left },
                row,
                step,
            )
        };
        let right = |part: usize| match self.interleaved {
            true => self.right(operands.panel.offset(part * self.step_bytes()), step * 3),
            false => self.right(operands.panel.offset(third * (part * self.step_bytes())), step),
        };
        if !self.tile.method.is_paired() {
            return (0..3).fold(sums.to_vec(), |sums, part| self.single(&sums, |row| left(row, part), &right(part)));
        }
        let [b0, b1, b2] = [0, 1, 2].map(right);
        // In any other order, LLVM may copy every sum to another register.
        let row = |(row, sums): (usize, &[Val<'b>])| {
            let [a0, a1, a2] = [0, 1, 2].map(|part| left(row, part));
            let step = |(&sum, &b0, &b1, &b2)| {
                let (first, second): (Val, Val) = (a0 + b1, a1 + b0);
                self.multiply_add(first, second, self.multiply_add(a2, b2, sum))
            };
            izip!(sums, &b0, &b1, &b2).map(step).collect_vec()
        };
        sums.chunks(self.tile.vectors).enumerate().flat_map(row).collect()
    }

    fn single<'b>(self, sums: &[Val<'b>], left: impl Fn(usize) -> Val<'b>, right: &[Val<'b>]) -> Vec<Val<'b>> {
        let row = |(row, sums): (usize, &[Val<'b>])| {
            let a = left(row);
            izip!(sums, right).map(|(&sum, &b)| self.multiply_add(a, b, sum)).collect_vec()
        };
        sums.chunks(self.tile.vectors).enumerate().flat_map(row).collect()
    }

    fn multiply_add<'b>(self, a: Val<'b>, b: Val<'b>, sum: Val<'b>) -> Val<'b> {
        if self.tile.method.group() > 1 { sum.add_dot(a, b) } else { a.mul_add(b, sum) }
    }

    fn left<'b>(self, left: Strip<'b>, row: usize, step: Val<'b>) -> Val<'b> {
        let (scalar, [dtype, _]) = (self.tile.scalar(), self.tile.method.factors());
        let group = Strip { start: left.start.element(scalar, step), ..left }.row(row).load(scalar);
        group.splat(self.tile.lanes).bitcast(Scalar::storing(dtype))
    }

    fn right<'b>(self, panel: Val<'b>, step: Val<'b>) -> Vec<Val<'b>> {
        let (ty, elements) = (self.tile.scalar().x(self.tile.lanes), Scalar::storing(self.tile.method.factors()[1]));
        let load = |vector: usize| panel.offset(step * self.step_bytes()).offset(vector * ty.size()).load(ty);
        let widened = |vector: usize| {
            let both = load(vector / 2).bitcast(Scalar::U32);
            if vector.is_multiple_of(2) { both << 16 } else { both & 0xffff_0000_i64 }.bitcast(Scalar::F32)
        };
        (0..self.tile.vectors)
            .map(|vector| if self.narrow { widened(vector) } else { load(vector).bitcast(elements) })
            .collect()
    }

    fn fetch(self, start: Val) {
        (0..self.fetches).for_each(|line| start.offset(line * LINE).prefetch(1));
    }
}
