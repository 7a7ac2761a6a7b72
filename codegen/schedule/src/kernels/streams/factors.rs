//! A product of a few rows by a right factor that is read where it lies.

use itertools::{Itertools, izip};
use kiln_graph::formula::Kind;
use kiln_graph::{Expr, Formula, Kernel};
use kiln_loops::{BinaryOp, Scalar, Val};
use kiln_tensor::{DType, Dim, Var};

use super::local::Local;
use crate::kernels::frame::Frame;
use crate::kernels::lanes::reduce_each;

/// The most vectors in one contiguous line of a right factor, which is unrolled whole.
const MOST_VECTORS: usize = 32;

/// A stage's sum over `depth` of `left * right`, of which only `right` depends on `column`.
pub struct Factors {
    pub sum: Expr,
    pub left: Expr,
    pub right: Expr,
    pub depth: Var,
    pub column: Var,
    /// Whether the lines of `right` lie along the depth, as keys do. Those of values lie along the columns.
    lies_along_depth: bool,
    /// The elements in a line.
    width: usize,
}

impl Factors {
    /// The product of a stage, if it has one whose right factor is data of the kernel's operands, in short lines.
    pub fn of(frame: &Frame, kernel: &Kernel, stage: &Formula) -> Option<Factors> {
        let parts = stage.body().parts();
        let sum = parts.iter().filter(|part| matches!(part.kind(), Kind::Reduce { .. })).exactly_one().ok()?;
        let column = stage.axes().into_iter().skip(kernel.rows()).filter(|axis| axis.extent != 1).exactly_one().ok()?;
        let ([depth], [a, b]) = sum.as_sum_of_products()? else { return None };
        let (left, right) = [(a, b), (b, a)].into_iter().find(|(left, _)| !left.depends_on(&column))?;

        let is_conditional =
            |part: &Expr| matches!(part.kind(), Kind::Guard { .. } | Kind::Lookup { .. }) && part.reduces();
        let loads = right.loads();
        let suits = (sum.dtype() == DType::F32 || sum.dtype().is_narrow_float())
            && !parts.iter().any(is_conditional)
            && right.depends_on(&column)
            && loads.iter().all(|(array, _)| array.id() < kernel.operands())
            && loads.iter().any(|(array, _)| frame.constant(array.id()).is_none());
        let lanes = frame.target().lanes();
        let width = |var: &Var| {
            let mut strides = loads.iter().map(|(array, index)| array.shape().offset(index).stride(var));
            let is_contiguous = strides.all(|stride| stride.is_some_and(|stride| stride == 0 || stride == 1));
            var.extent
                .as_usize()
                .filter(|width| suits && is_contiguous && (lanes / 2..=MOST_VECTORS * lanes).contains(width))
        };
        let (lies_along_depth, width) = width(&column).map(|it| (false, it)).or_else(|| Some((true, width(depth)?)))?;
        let (sum, left, right, depth) = (sum.clone(), left.clone(), right.clone(), depth.clone());
        Some(Factors { sum, left, right, depth, column, lies_along_depth, width })
    }

    /// The number of lines in the right factor.
    pub fn length(&self) -> &Dim {
        &self.axes()[0].extent
    }

    /// The variable that counts lines, and the one that runs along them.
    fn axes(&self) -> [&Var; 2] {
        if self.lies_along_depth { [&self.column, &self.depth] } else { [&self.depth, &self.column] }
    }
}

/// A product with the memory that it works in.
pub struct Stream<'b> {
    pub factors: Factors,
    pub rows: usize,
    pub left: Local<'b>,
    pub sums: Local<'b>,
}

impl<'b> Stream<'b> {
    /// Fills the sums from the left factor.
    pub fn emit(&self, frame: &mut Frame<'_, 'b>) {
        let distant = frame.emitter.distant.clone();
        frame.emitter.distant.extend(self.factors.right.loads().iter().map(|(array, _)| array.id()));
        let starts = (0..self.factors.width).step_by(frame.target().lanes()).collect_vec();
        if self.factors.lies_along_depth {
            self.dot_lines(frame, &starts);
        } else {
            let fitting = (frame.target().registers - 2) / (self.rows + 1);
            let passes = starts.len().div_ceil(fitting.max(1));
            starts.chunks(starts.len().div_ceil(passes)).for_each(|starts| self.add_lines(frame, starts));
        }
        frame.emitter.distant = distant;
    }

    /// Each line gives one column. As many lines as a vector has lanes are summed across their lanes together.
    fn dot_lines(&self, frame: &mut Frame<'_, 'b>, starts: &[usize]) {
        let (b, lanes, columns) = (frame.b, frame.target().lanes(), frame.value(self.factors.length()));
        let partials = Local::new(frame, DType::F32, self.rows, &(lanes * lanes).into());
        let zero = b.int(Scalar::F32.x(lanes), 0);
        let masks = starts.iter().map(|&start| Some(b.lanes_below(lanes, self.active(frame, start)?))).collect_vec();
        let left = |row: usize| {
            let load = |(&start, &mask)| self.left.element(frame, row, b.index(start)).load_masked(zero.ty(), mask);
            izip!(starts, &masks).map(load).collect_vec()
        };
        let left = (0..self.rows).map(left).collect_vec();
        let partial = |frame: &Frame<'_, 'b>, row: usize, line: Val<'b>| partials.element(frame, row, line * lanes);
        b.for_range(0, columns, lanes, |first| {
            // Unrolled, this loop would fetch in bursts. What it leaves stale at the end is summed into padding.
            b.for_range(0, (columns - first).min(lanes), 1, |line| {
                let right = izip!(self.read(frame, first + line, starts), &masks);
                let right = right.map(|(x, mask)| mask.map_or(x, |mask| mask.select(x, 0))).collect_vec();
                for (row, left) in left.iter().enumerate() {
                    partial(frame, row, line).store(izip!(left, &right).fold(zero, |sum, (a, &x)| a.mul_add(x, sum)));
                }
            });
            for row in 0..self.rows {
                let lines = (0..lanes).map(|line| partial(frame, row, b.index(line)).load(zero.ty()));
                self.sums.element(frame, row, first).store(reduce_each(&lines.collect_vec(), BinaryOp::Add, lanes));
            }
        });
    }

    /// Each line is one step of the depth, and is added to the vectors of columns that begin at `starts`.
    fn add_lines(&self, frame: &mut Frame<'_, 'b>, starts: &[usize]) {
        let (b, depth) = (frame.b, frame.value(self.factors.length()));
        let zeros = vec![b.int(Scalar::F32.x(frame.target().lanes()), 0); self.rows * starts.len()];
        let sums = b.fold(0, depth, 1, &zeros, |step, sums| {
            let right = self.read(frame, step, starts);
            let left = (0..self.rows).map(|row| self.left.element(frame, row, step).load(Scalar::F32));
            izip!(left.cartesian_product(&right), sums).map(|((a, &x), &sum)| x.mul_add(a, sum)).collect()
        });
        for ((row, &start), sums) in (0..self.rows).cartesian_product(starts).zip(sums) {
            self.sums.element(frame, row, b.index(start)).store(sums);
        }
    }

    /// Some vectors of one line of the right factor.
    fn read(&self, frame: &mut Frame<'_, 'b>, line: Val<'b>, starts: &[usize]) -> Vec<Val<'b>> {
        let ([lines, along], lanes) = (self.factors.axes(), frame.target().lanes());
        frame.emitter.indices.bind(lines, line);
        let vector = |&start: &usize| {
            frame.emitter.read(&self.factors.right, along, frame.b.index(start), lanes, self.active(frame, start))
        };
        starts.iter().map(vector).collect()
    }

    /// How many lanes of a vector lie inside a line, if not all do.
    fn active(&self, frame: &Frame<'_, 'b>, start: usize) -> Option<Val<'b>> {
        let left = self.factors.width - start;
        (left < frame.target().lanes()).then(|| frame.b.index(left))
    }
}
