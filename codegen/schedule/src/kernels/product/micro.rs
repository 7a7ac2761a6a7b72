//! Micro-kernels: one register tile of a product, shared by every kernel that needs it.

use itertools::{Itertools, izip};
use kiln_loops::{Builder, Function, Linkage, Operand, Scalar, Val};

use super::method::{Method, Tile};
use super::pairing::Scales;
use crate::kernels::frame::{Frame, LINE};

/// A micro-kernel.
///
/// The left factor is row-major. The right one is a panel, with the tile's columns side by side for each step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Micro {
    pub tile: Tile,
    /// Both factors are balanced for pairing, and the panel's steps are in the order of [`interleaved`].
    pub balanced: bool,
    /// The panel holds `bfloat16`: two vectors in the low and high halves of the lanes of one.
    pub narrow: bool,
    /// How many lines of other memory it fetches into the cache in each iteration.
    pub fetches: usize,
}

/// The arguments of a micro-kernel.
#[derive(Clone, Copy)]
pub struct Operands<'b> {
    pub left: Strip<'b>,
    pub panel: Panel<'b>,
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

    /// The rows from this one on.
    pub fn skip(self, rows: Val<'b>) -> Strip<'b> {
        Strip { start: self.row(rows), ..self }
    }
}

/// Some steps of a panel, and the lines to fetch while multiplying by them.
#[derive(Clone, Copy)]
pub struct Panel<'b> {
    start: Val<'b>,
    /// In steps, each a [`Method::group`] of elements.
    depth: Val<'b>,
    ahead: Strip<'b>,
    /// Whether so many tiles share the fetching that one line in each iteration is enough.
    leisurely: Val<'b>,
}

/// The position along the depth of each step of a panel: runs of three vectors' worth go first of each, second of
/// each and so on, so that whole vectors of the left factor pair up. What remains is in order.
pub fn interleaved(depth: usize, lanes: usize) -> impl Iterator<Item = usize> {
    let run = 3 * lanes;
    let position = move |step: usize| step / run * run + step % 3 * lanes + step % run / 3;
    (0..depth).map(move |step| if step < depth / run * run { position(step) } else { step })
}

impl Micro {
    /// The micro-kernel for a tile. If the weights are `streamed`, two tiles fetch as much as one reads.
    pub fn new(tile: Tile, narrow: bool, streamed: bool) -> Micro {
        let micro = Micro { tile, balanced: tile.method == Method::Paired, narrow, fetches: 0 };
        Micro { fetches: if streamed { micro.iteration_bytes().div_ceil(2 * LINE) } else { 0 }, ..micro }
    }

    /// The bytes of the panel for one step.
    pub fn step_bytes(self) -> usize {
        let vectors = if self.narrow { self.tile.vectors.div_ceil(2) } else { self.tile.vectors };
        vectors * self.tile.scalar().x(self.tile.lanes).size()
    }

    /// What decides how its panels are packed.
    pub fn format(self) -> Micro {
        Micro { fetches: 0, ..self.with_rows(1) }
    }

    /// Runs `body` on the first row and the number of rows of each tile among `rows`, with `depth` steps of the
    /// panel at `start`. Between them the tiles fetch as much from `next`.
    pub fn for_each_tile<'b>(
        self,
        rows: Val<'b>,
        [start, next]: [Val<'b>; 2],
        depth: Val<'b>,
        body: impl FnOnce(Val<'b>, Val<'b>, Panel<'b>),
    ) {
        let (b, height) = (rows.builder(), self.tile.rows);
        let tiles = rows.div_ceil(height);
        let leisurely = (tiles * LINE).ge(self.iteration_bytes());
        let fetches = leisurely.select(b.index(1), self.fetches.max(1));
        let stride = b.index(self.iteration_bytes()).div_ceil(tiles * fetches).min(LINE);
        b.fold(0, rows, height, &[next], |first, next| {
            let ahead = Strip { start: next[0], stride };
            body(first, (rows - first).min(height), Panel { start, depth, ahead, leisurely });
            vec![ahead.row(depth / self.steps_per_iteration() * fetches)]
        });
    }

    /// Calls the micro-kernel for a tile of `rows` rows. Knowing the rows of all tiles leaves only two heights.
    pub fn call_for_rows<'b>(
        self,
        frame: &mut Frame<'_, 'b>,
        rows: Val<'b>,
        all: Option<usize>,
        operands: Operands<'b>,
    ) {
        let (b, most) = (frame.b, self.tile.rows);
        let declined = operands.scales.map_or(b.int(Scalar::Bool, 0), Scales::declined);
        let ordinary =
            Micro { tile: Tile { method: Method::Plain(self.tile.method.sum()), ..self.tile }, fetches: 0, ..self };
        b.when(declined, || ordinary.call(frame, operands));

        let may_be_leisurely =
            self.fetches > 1 && all.is_none_or(|all| all.div_ceil(most) * LINE >= self.iteration_bytes());
        let leisurely = operands.panel.leisurely & b.int(Scalar::Bool, may_be_leisurely.into()) & rows.eq(most);
        b.when(!declined & leisurely, || Micro { fetches: 1, ..self }.call(frame, operands));
        for height in (1..=most).rev().filter(|&height| all.is_none_or(|all| height == most || height == all % most)) {
            b.when(!declined & !leisurely & rows.eq(height), || self.with_rows(height).call(frame, operands));
        }
    }

    fn with_rows(self, rows: usize) -> Micro {
        Micro { tile: Tile { rows, ..self.tile }, ..self }
    }

    fn steps_per_iteration(self) -> usize {
        if self.balanced { 3 } else { 1 }
    }

    fn iteration_bytes(self) -> usize {
        self.steps_per_iteration() * self.step_bytes()
    }

    fn call<'b>(self, frame: &mut Frame<'_, 'b>, operands: Operands<'b>) {
        let Operands { left, panel: Panel { start, depth, ahead, .. }, sums, resume, scales } = operands;
        let key = (self, left.stride.as_int());
        let name = match frame.kernels.micros.get(&key) {
            Some(name) => name.clone(),
            None => frame.kernels.function(self.function(key.1)),
        };
        let mut arguments =
            vec![left.start, left.stride, start, depth, ahead.start, ahead.stride, sums.start, sums.stride, resume];
        arguments.extend(scales.iter().flat_map(Scales::arguments));
        frame.b.call_void(&name, &arguments);
        frame.kernels.micros.insert(key, name);
    }

    /// A static stride saves the address arithmetic for each row.
    fn function(self, left_stride: Option<i64>) -> Function {
        Builder::function(&format!("tile{}x{}", self.tile.rows, self.tile.columns()), Linkage::Kernel, |b| {
            let left = Strip::param(b).with_static_stride(left_stride);
            let (start, depth, ahead) = (b.param(Scalar::Ptr), b.param(Scalar::I64), Strip::param(b));
            let panel = Panel { start, depth, ahead, leisurely: b.int(Scalar::Bool, 0) };
            let (sums, resume) = (Strip::param(b), b.param(Scalar::Bool));
            self.body(Operands { left, panel, sums, resume, scales: self.balanced.then(|| Scales::params(b)) });
            None
        })
    }

    fn body(self, operands: Operands) {
        let Tile { rows, vectors, lanes, .. } = self.tile;
        let (b, ty, depth) = (operands.resume.builder(), self.tile.scalar().x(lanes), operands.panel.depth);
        let places = (0..rows)
            .cartesian_product(0..vectors)
            .map(|(row, vector)| operands.sums.row(row).offset(vector * ty.size()));
        let places = places.collect_vec();
        let resumed = || places.iter().map(|place| place.load(ty)).collect();
        let mut sums = b.branch(operands.resume, resumed, || vec![b.int(ty, 0); places.len()]);

        let mut done = b.index(0);
        if self.balanced {
            done = depth - depth % (3 * lanes);
            sums = b.fold(0, depth / (3 * lanes), 1, &sums, |run, sums| {
                b.fold(0, lanes, 1, sums, |lane, sums| {
                    self.fetch(operands, run * lanes + lane);
                    self.triple(operands, run * (3 * lanes) + lane, (run * lanes + lane) * 3, sums)
                })
            });
        }
        sums = b.fold(done, depth, 1, &sums, |step, sums| {
            if !self.balanced {
                self.fetch(operands, step);
            }
            self.single(sums, |row| self.left(operands, row, step, 0), &self.right(operands, step, 0))
        });
        if let Some(scales) = operands.scales {
            sums = scales.unbalance(self.tile, sums);
        }
        izip!(places, sums).for_each(|(place, sum)| place.store(sum));
    }

    /// Three steps of an interleaved panel, which begin at `position` of the left factor.
    fn triple<'b>(self, operands: Operands<'b>, position: Val<'b>, step: Val<'b>, sums: &[Val<'b>]) -> Vec<Val<'b>> {
        let left = |row, third: usize| self.left(operands, row, position, third * self.tile.lanes);
        let right = |third: usize| self.right(operands, step, third);
        if self.tile.method != Method::Paired {
            return (0..3).fold(sums.to_vec(), |sums, third| self.single(&sums, |row| left(row, third), &right(third)));
        }
        let [b0, b1, b2] = [0, 1, 2].map(right);
        let row = |(row, sums): (usize, &[Val<'b>])| {
            let [a0, a1, a2] = [0, 1, 2].map(|third| left(row, third));
            izip!(sums, &b0, &b1, &b2)
                .map(|(&sum, &b0, &b1, &b2)| a2.mul_add(b2, (a0 + b1).mul_add(a1 + b0, sum)))
                .collect_vec()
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

    fn left<'b>(self, operands: Operands<'b>, row: usize, position: Val<'b>, further: usize) -> Val<'b> {
        let scalar = self.tile.scalar();
        let column = Strip { start: operands.left.start.element(scalar, position), ..operands.left };
        column.row(row).element(scalar, further).load(scalar).splat(self.tile.lanes)
    }

    fn right<'b>(self, operands: Operands<'b>, step: Val<'b>, further: usize) -> Vec<Val<'b>> {
        let ty = self.tile.scalar().x(self.tile.lanes);
        let start = operands.panel.start.offset(step * self.step_bytes());
        let load = |vector: usize| start.offset(further * self.step_bytes() + vector * ty.size()).load(ty);
        let widened = |vector: usize| {
            let both = load(vector / 2).bitcast(Scalar::U32);
            if vector.is_multiple_of(2) { both << 16 } else { both & 0xffff_0000_i64 }.bitcast(Scalar::F32)
        };
        (0..self.tile.vectors).map(|vector| if self.narrow { widened(vector) } else { load(vector) }).collect()
    }

    fn fetch<'b>(self, operands: Operands<'b>, iteration: Val<'b>) {
        let ahead = operands.panel.ahead.skip(iteration * self.fetches);
        (0..self.fetches).for_each(|line| ahead.row(line).prefetch(2));
    }
}
