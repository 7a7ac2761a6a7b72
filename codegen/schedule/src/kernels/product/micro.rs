//! Micro-kernels: one register tile of a product, shared by every kernel that needs it.

use itertools::Itertools;
use kiln_loops::{Builder, Function, Linkage, Operand, Scalar, Val};

use super::method::{Method, Tile};
use crate::kernels::frame::{Frame, LINE};

/// A micro-kernel.
///
/// The left factor is row-major. The right one is a panel, with the tile's columns side by side for each step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Micro {
    pub tile: Tile,
    /// The panel's steps are in the order of [`interleaved`].
    pub interleaved: bool,
    /// The panel holds `bfloat16`: two vectors in the low and high halves of the lanes of one.
    pub narrow: bool,
    /// It fetches other memory into the cache as it goes.
    pub prefetches: bool,
}

/// The arguments of a micro-kernel.
#[derive(Clone, Copy)]
pub struct Operands<'b> {
    pub left: Strip<'b>,
    pub panel: Panel<'b>,
    pub sums: Strip<'b>,
    /// Whether to add to the sums that are there.
    pub resume: Val<'b>,
}

/// Rows of memory.
#[derive(Clone, Copy)]
pub struct Strip<'b> {
    pub start: Val<'b>,
    /// The bytes from one row to the next.
    pub stride: Val<'b>,
}

impl<'b> Strip<'b> {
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
}

/// The position along the depth of each step of a panel: runs of three vectors' worth go first of each, second of
/// each and so on, so that whole vectors of the left factor pair up. What remains is in order.
pub fn interleaved(depth: usize, lanes: usize) -> impl Iterator<Item = usize> {
    let run = 3 * lanes;
    (0..depth).map(
        move |step| if step < depth / run * run { step / run * run + step % 3 * lanes + step % run / 3 } else { step },
    )
}

impl Micro {
    /// The bytes of the panel for one step.
    pub fn step_bytes(self) -> usize {
        let vectors = if self.narrow { self.tile.vectors.div_ceil(2) } else { self.tile.vectors };
        vectors * self.tile.scalar().x(self.tile.lanes).size()
    }

    /// How many lines it fetches in one step.
    pub fn fetches(self) -> usize {
        self.step_bytes().div_ceil(2 * LINE)
    }

    pub fn with_rows(self, rows: usize) -> Micro {
        Micro { tile: Tile { rows, ..self.tile }, ..self }
    }

    /// Runs `body` on the first row and the number of rows of each tile among `rows`, with `depth` steps of the
    /// panel at `start`. Between them the tiles fetch what follows those steps in memory.
    pub fn for_each_tile<'b>(
        self,
        rows: Val<'b>,
        start: Val<'b>,
        depth: Val<'b>,
        body: impl FnOnce(Val<'b>, Val<'b>, Panel<'b>),
    ) {
        let (b, height) = (rows.builder(), self.tile.rows);
        let stride = (b.index(self.step_bytes()) / (rows.div_ceil(height) * self.fetches())).min(LINE);
        b.fold(0, rows, height, &[start.offset(depth * self.step_bytes())], |first, next| {
            let ahead = Strip { start: next[0], stride };
            body(first, (rows - first).min(height), Panel { start, depth, ahead });
            vec![ahead.row(depth * self.fetches())]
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
        let most = self.tile.rows;
        for height in (1..=most).rev().filter(|&height| all.is_none_or(|all| height == most || height == all % most)) {
            frame.b.when(rows.eq(height), || self.with_rows(height).call(frame, operands));
        }
    }

    pub fn call<'b>(self, frame: &mut Frame<'_, 'b>, operands: Operands<'b>) {
        let Operands { left, panel: Panel { start, depth, ahead }, sums, resume } = operands;
        let key = (self, left.stride.as_int());
        let name = match frame.kernels.micros.get(&key) {
            Some(name) => name.clone(),
            None => frame.kernels.function(self.function(key.1)),
        };
        frame.b.call_void(
            &name,
            &[left.start, left.stride, start, depth, ahead.start, ahead.stride, sums.start, sums.stride, resume],
        );
        frame.kernels.micros.insert(key, name);
    }

    /// A static stride saves the address arithmetic for each row.
    fn function(self, left_stride: Option<i64>) -> Function {
        Builder::function(&format!("tile{}x{}", self.tile.rows, self.tile.columns()), Linkage::Kernel, |b| {
            let strip = || Strip { start: b.param(Scalar::Ptr), stride: b.param(Scalar::I64) };
            let (left, panel) =
                (strip(), Panel { start: b.param(Scalar::Ptr), depth: b.param(Scalar::I64), ahead: strip() });
            let left = Strip { stride: left_stride.map_or(left.stride, |stride| b.index(stride)), ..left };
            self.body(Operands { left, panel, sums: strip(), resume: b.param(Scalar::Bool) });
            None
        })
    }

    fn body(self, operands: Operands) {
        let Tile { rows, vectors, lanes, .. } = self.tile;
        let (b, ty) = (operands.resume.builder(), self.tile.scalar().x(lanes));
        let place = |(row, vector): (usize, usize)| operands.sums.row(row).offset(vector * ty.size());
        let places = (0..rows).cartesian_product(0..vectors).map(place).collect_vec();
        let resumed = || places.iter().map(|place| place.load(ty)).collect();
        let mut sums = b.branch(operands.resume, resumed, || vec![b.int(ty, 0); places.len()]);

        let mut done = b.index(0);
        if self.interleaved {
            done = operands.panel.depth - operands.panel.depth % (3 * lanes);
            sums = b.fold(0, done, 3 * lanes, &sums, |run, sums| {
                b.fold(0, lanes, 1, sums, |lane, sums| self.triple(operands, run + lane, run + lane * 3, sums))
            });
        }
        sums = b.fold(done, operands.panel.depth, 1, &sums, |step, sums| {
            self.fetch(operands, step, 0);
            self.single(sums, |row| self.left(operands, row, step, 0), &self.right(operands, step, 0))
        });
        places.iter().zip(sums).for_each(|(place, sum)| place.store(sum));
    }

    /// Three steps of an interleaved panel, which begin at `position` of the left factor.
    fn triple<'b>(self, operands: Operands<'b>, position: Val<'b>, step: Val<'b>, sums: &[Val<'b>]) -> Vec<Val<'b>> {
        let left = |row, third: usize| self.left(operands, row, position, third * self.tile.lanes);
        let single =
            |sums: &[Val<'b>], third| self.single(sums, |row| left(row, third), &self.right(operands, step, third));
        (0..3).for_each(|third| self.fetch(operands, step, third));
        if self.tile.method != Method::Paired {
            return (0..3).fold(sums.to_vec(), |sums, third| single(&sums, third));
        }
        let [b0, b1, b2] = [0, 1, 2].map(|third| self.right(operands, step, third));
        let mut next = Vec::new();
        for (row, sums) in sums.chunks(self.tile.vectors).enumerate() {
            let [a0, a1, a2] = [0, 1, 2].map(|third| left(row, third));
            let sums = sums.iter().enumerate();
            next.extend(sums.map(|(at, &sum)| a2.mul_add(b2[at], (a0 + b1[at]).mul_add(a1 + b0[at], sum))));
        }
        next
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
            sums.iter().zip(right).map(|(&sum, &b)| multiply_add(sum, a, b)).collect_vec()
        };
        sums.chunks(self.tile.vectors).enumerate().flat_map(row).collect()
    }

    fn left<'b>(self, operands: Operands<'b>, row: usize, position: Val<'b>, further: usize) -> Val<'b> {
        let scalar = self.tile.scalar();
        let column = Strip { start: operands.left.start.element(scalar, position), ..operands.left };
        let address = column.row(row).element(scalar, further);
        address.load(scalar).splat(self.tile.lanes)
    }

    fn right<'b>(self, operands: Operands<'b>, step: Val<'b>, further: usize) -> Vec<Val<'b>> {
        let ty = self.tile.scalar().x(self.tile.lanes);
        let start = operands.panel.start.offset(step * self.step_bytes());
        let load = |vector: usize| start.offset(further * self.step_bytes() + vector * ty.size()).load(ty);
        let widened = |vector: usize| {
            let both = load(vector / 2).bitcast(Scalar::U32);
            if vector % 2 == 0 { both << 16 } else { both & 0xffff_0000_i64 }.bitcast(Scalar::F32)
        };
        (0..self.tile.vectors).map(|vector| if self.narrow { widened(vector) } else { load(vector) }).collect()
    }

    fn fetch<'b>(self, operands: Operands<'b>, step: Val<'b>, further: usize) {
        let ahead = operands.panel.ahead.skip(step * self.fetches());
        for line in (0..self.fetches()).filter(|_| self.prefetches) {
            ahead.row(further * self.fetches() + line).prefetch(2);
        }
    }
}
