//! Micro-kernels: one register tile of a product, shared by every kernel that needs it.

use itertools::{Itertools, izip};
use kiln_loops::{Builder, Function, Linkage, Operand, Scalar, Val};

use super::method::{Method, Tile};
use super::pairing::{Scales, fold_runs};
use crate::kernels::frame::{Frame, LINE};

/// A micro-kernel.
///
/// The left factor is row-major. The right one is a panel, with the tile's columns side by side for each step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Micro {
    pub tile: Tile,
    /// Both factors are balanced for pairing.
    pub balanced: bool,
    /// The panel's steps are in the order of [`interleaved`], so that paired products read it from end to end.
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
    /// How to undo the balancing, if there was any.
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

    /// The rows from this one on.
    pub fn skip(self, rows: Val<'b>) -> Strip<'b> {
        Strip { start: self.row(rows), ..self }
    }
}

/// The step of the depth at each place of an interleaved panel: one from each third of a run in turn, and at the end
/// those that remain.
pub fn interleaved(depth: usize, lanes: usize) -> impl Iterator<Item = usize> {
    let run = 3 * lanes;
    let step = move |place: usize| {
        let (first, within) = (place - place % run, place % run);
        first + within % 3 * ((depth - first).min(run) / 3) + within / 3
    };
    (0..depth).map(move |place| if place < depth / 3 * 3 { step(place) } else { place })
}

impl Micro {
    /// The micro-kernel for a tile of weights that are packed at compile time.
    pub fn for_weights(tile: Tile, narrow: bool) -> Micro {
        let balanced = tile.method == Method::Paired;
        Micro { tile, balanced, interleaved: balanced, narrow, fetches: 0 }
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
        if self.balanced { 3 } else { 1 }
    }

    pub fn call<'b>(self, frame: &mut Frame<'_, 'b>, operands: Operands<'b>) {
        let Operands { left, panel, depth, ahead, sums, resume, scales } = operands;
        let key = (self, [left.stride.as_int(), depth.as_int().filter(|_| self.balanced)]);
        let name = match frame.kernels.micros.get(&key) {
            Some(name) => name.clone(),
            None => frame.kernels.function(self.function(key.1)),
        };
        let mut arguments =
            vec![left.start, left.stride, panel, depth, ahead.start, ahead.stride, sums.start, sums.stride, resume];
        arguments.extend(scales.iter().flat_map(Scales::arguments));
        frame.b.call_void(&name, &arguments);
        frame.kernels.micros.insert(key, name);
    }

    /// A static stride saves the address arithmetic for each row, and a static depth that for each run.
    fn function(self, [left_stride, known_depth]: [Option<i64>; 2]) -> Function {
        Builder::function(&format!("tile{}x{}", self.tile.rows, self.tile.columns()), Linkage::Kernel, |b| {
            let left = Strip::param(b).with_static_stride(left_stride);
            let (panel, depth, ahead) = (b.param(Scalar::Ptr), b.param(Scalar::I64), Strip::param(b));
            let (sums, resume) = (Strip::param(b), b.param(Scalar::Bool));
            let depth = known_depth.map_or(depth, |depth| b.index(depth));
            let scales = self.balanced.then(|| Scales::params(b));
            self.body(Operands { left, panel, depth, ahead, sums, resume, scales });
            None
        })
    }

    fn body(self, operands: Operands) {
        let Tile { rows, vectors, lanes, .. } = self.tile;
        let (b, ty, depth) = (operands.resume.builder(), self.tile.scalar().x(lanes), operands.depth);
        let places = (0..rows)
            .cartesian_product(0..vectors)
            .map(|(row, vector)| operands.sums.row(row).offset(vector * ty.size()));
        let places = places.collect_vec();
        let resumed = || places.iter().map(|place| place.load(ty)).collect();
        let initial = || match operands.scales {
            Some(scales) if self.tile.method == Method::Paired => scales.initial_sums(self.tile),
            _ => vec![b.int(ty, 0); places.len()],
        };
        let mut sums = b.branch(operands.resume, resumed, initial);

        let mut done = b.index(0);
        if self.balanced {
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
            if !self.balanced {
                self.fetch(operands.ahead.row(step));
            }
            self.single(sums, |row| self.left(operands.left, row, step), &self.right(operands.panel, step))
        });
        if let Some(scales) = operands.scales {
            sums = scales.unbalance(self.tile, sums);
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
        if self.tile.method != Method::Paired {
            return (0..3).fold(sums.to_vec(), |sums, part| self.single(&sums, |row| left(row, part), &right(part)));
        }
        let [b0, b1, b2] = [0, 1, 2].map(right);
        // In any other order, LLVM may copy every sum to another register.
        let row = |(row, sums): (usize, &[Val<'b>])| {
            let [a0, a1, a2] = [0, 1, 2].map(|part| left(row, part));
            let step = |(&sum, &b0, &b1, &b2)| {
                let (first, second): (Val, Val) = (a0 + b1, a1 + b0);
                first.mul_add(second, a2.mul_add(b2, sum))
            };
            izip!(sums, &b0, &b1, &b2).map(step).collect_vec()
        };
        sums.chunks(self.tile.vectors).enumerate().flat_map(row).collect()
    }

    fn single<'b>(self, sums: &[Val<'b>], left: impl Fn(usize) -> Val<'b>, right: &[Val<'b>]) -> Vec<Val<'b>> {
        let multiply_add = |sum: Val<'b>, a: Val<'b>, b: Val<'b>| match self.tile.method {
            Method::Dot { left, right } => {
                sum.add_dot(a.bitcast(Scalar::storing(left)), b.bitcast(Scalar::storing(right)))
            }
            _ => a.mul_add(b, sum),
        };
        let row = |(row, sums): (usize, &[Val<'b>])| {
            let a = left(row);
            izip!(sums, right).map(|(&sum, &b)| multiply_add(sum, a, b)).collect_vec()
        };
        sums.chunks(self.tile.vectors).enumerate().flat_map(row).collect()
    }

    fn left<'b>(self, left: Strip<'b>, row: usize, step: Val<'b>) -> Val<'b> {
        let scalar = self.tile.scalar();
        Strip { start: left.start.element(scalar, step), ..left }.row(row).load(scalar).splat(self.tile.lanes)
    }

    fn right<'b>(self, panel: Val<'b>, step: Val<'b>) -> Vec<Val<'b>> {
        let ty = self.tile.scalar().x(self.tile.lanes);
        let load = |vector: usize| panel.offset(step * self.step_bytes()).offset(vector * ty.size()).load(ty);
        let widened = |vector: usize| {
            let both = load(vector / 2).bitcast(Scalar::U32);
            if vector.is_multiple_of(2) { both << 16 } else { both & 0xffff_0000_i64 }.bitcast(Scalar::F32)
        };
        (0..self.tile.vectors).map(|vector| if self.narrow { widened(vector) } else { load(vector) }).collect()
    }

    fn fetch(self, start: Val) {
        (0..self.fetches).for_each(|line| start.offset(line * LINE).prefetch(1));
    }
}
