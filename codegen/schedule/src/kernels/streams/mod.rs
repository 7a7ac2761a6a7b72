//! The schedule of stages whose products have too few rows to repay packing, such as attention in a decoding step.
//!
//! Memory bounds these, so each right factor is read once, where it lies. The few rows that share it, such as a group of
//! heads with the same keys, go through every stage together.

mod factors;
mod local;

use itertools::Itertools;
use kiln_graph::lower::{Assignment, merging};
use kiln_graph::{Array, Expr, Formula, Kernel, Part};
use kiln_tensor::{DType, Dim, Shape, Var};

use self::factors::{Factors, Stream};
use self::local::Local;
use super::frame::Frame;

/// The most passes over a right factor that take less time than packing it.
const MOST_PASSES: usize = 3;

enum Step<'b> {
    Loops(Assignment),
    Stream(Box<Stream<'b>>),
}

pub struct Streams<'b> {
    group: Group,
    /// How far the rows of a right factor are from being too many: negative if they are.
    slack: Dim,
    steps: Vec<Step<'b>>,
}

/// The shared axes, as groups of rows that have the same right factors.
struct Group {
    /// Between them they select a group.
    outer: Vec<Var>,
    /// Counts through a group.
    member: Var,
    /// The axis that the groups divide, in terms of these.
    split: Vec<(Var, Dim)>,
}

impl<'b> Streams<'b> {
    /// The plan for a kernel of several stages, if its products may have few rows.
    pub fn plan(frame: &mut Frame<'_, 'b>, kernel: &Kernel) -> Option<Streams<'b>> {
        if kernel.stages().len() == 1 || frame.target().registers == 0 {
            return None;
        }
        let factors = kernel.stages().iter().map(|stage| Factors::of(frame, kernel, stage)).collect_vec();
        let products = factors.iter().flatten().collect_vec();
        let is_left_over =
            |(stage, factors): (&Formula, &Option<Factors>)| factors.is_none() && multiplies(kernel, stage);
        if products.is_empty() || kernel.stages().iter().zip(&factors).any(is_left_over) {
            return None;
        }
        let shared =
            kernel.result().axes().into_iter().take(kernel.rows()).filter(|axis| axis.extent != 1).collect_vec();
        let is_row = |axis: &&Var| products.iter().all(|product| !product.right.depends_on(axis));
        let rows: Dim = shared.iter().filter(is_row).map(|axis| &axis.extent).product();
        let group = Group::largest(&shared, &products, frame.target().registers / 4 - 1);
        let most_rows = if shared.iter().filter(is_row).any(|axis| group.divides(axis)) { group.size() } else { 1 };
        let slack = Dim::from(most_rows.max(MOST_PASSES)) - &rows;
        // Where the rows attend only to each other, few of them are little work in any case.
        let follows_rows = |length: &Dim| length.symbols().iter().all(|symbol| rows.symbols().contains(symbol));
        let is_small = rows.as_i64().is_none()
            && products.iter().all(|product| product.length().as_i64().is_none() && follows_rows(product.length()));
        if slack.at_most(-1) || is_small {
            return None;
        }
        let steps = Steps::new(frame, kernel, &group).of_stages(factors);
        Some(Streams { group, slack, steps })
    }

    /// Writes the loops, and those of `otherwise` for runs with more rows. Gives the name of that schedule, if it is
    /// needed.
    pub fn emit(
        &self,
        frame: &mut Frame<'_, 'b>,
        otherwise: impl FnOnce(&mut Frame<'_, 'b>) -> &'static str,
    ) -> &'static str {
        let (b, mut name) = (frame.b, "streams");
        let are_few = frame.value(&self.slack).ge(0);
        b.when(are_few, || self.emit_groups(frame));
        b.when(!are_few, || name = otherwise(frame));
        name
    }

    fn emit_groups(&self, frame: &mut Frame<'_, 'b>) {
        let number = Var::fresh(Var::count(&self.group.outer));
        let [first, end] = Part::range(frame.value(&number.extent), frame.part, frame.parts);
        frame.b.for_range(first, end, 1, |value| {
            frame.emitter.indices.bind(&number, value);
            for (axis, index) in merging(&self.group.outer, &number) {
                frame.emitter.indices.bind(&axis, frame.value(&index));
            }
            for step in &self.steps {
                match step {
                    Step::Loops(assignment) => frame.emit(assignment, &[]),
                    Step::Stream(stream) => stream.emit(frame),
                }
            }
        });
    }
}

/// Whether a stage has a sum of products for each of several columns.
fn multiplies(kernel: &Kernel, stage: &Formula) -> bool {
    stage.shape()[kernel.rows()..].iter().any(|size| *size != 1)
        && stage.body().parts().iter().any(|part| part.as_sum_of_products().is_some())
}

impl Group {
    /// The largest groups of at most `most` neighbours along one of the `shared` axes.
    fn largest(shared: &[Var], products: &[&Factors], most: usize) -> Group {
        let along = |(size, position): (usize, usize)| {
            let axis = &shared[position];
            let extent = axis.extent.as_usize().filter(|extent| extent.is_multiple_of(size))?;
            let (number, member) = (Var::fresh(extent / size), Var::fresh(size));
            let split = vec![(axis.clone(), number.index() * size + member.index())];
            let mut outer = shared.to_vec();
            outer[position] = number;
            let agrees = |product: &&Factors| !product.right.replace_vars(&split).depends_on(&member);
            products.iter().all(agrees).then_some(Group { outer, member, split })
        };
        let single = || Group { outer: shared.to_vec(), member: Var::fresh(1), split: Vec::new() };
        (2..=most).rev().cartesian_product(0..shared.len()).find_map(along).unwrap_or_else(single)
    }

    fn size(&self) -> usize {
        self.member.extent.as_usize().expect("it is static")
    }

    fn divides(&self, axis: &Var) -> bool {
        self.split.iter().any(|(divided, _)| divided == axis)
    }
}

/// Turns stages into the steps of one group.
struct Steps<'a, 'k, 'b> {
    frame: &'a mut Frame<'k, 'b>,
    kernel: &'a Kernel,
    group: &'a Group,
    /// The results of the stages so far.
    locals: Vec<Local<'b>>,
    steps: Vec<Step<'b>>,
}

impl<'a, 'k, 'b> Steps<'a, 'k, 'b> {
    fn new(frame: &'a mut Frame<'k, 'b>, kernel: &'a Kernel, group: &'a Group) -> Self {
        Steps { frame, kernel, group, locals: Vec::new(), steps: Vec::new() }
    }

    fn of_stages(mut self, factors: Vec<Option<Factors>>) -> Vec<Step<'b>> {
        let Steps { kernel, .. } = self;
        for (position, (stage, factors)) in kernel.stages().iter().zip(factors).enumerate() {
            let value = match factors {
                Some(factors) => stage.body().replace(&factors.sum.clone(), &self.multiply(factors)),
                None => stage.body().clone(),
            };
            if position + 1 < kernel.stages().len() {
                let local = self.local(stage.dtype(), &stage.shape()[kernel.rows()..].iter().product());
                self.locals.push(local);
            }
            self.assign(&stage.axes()[kernel.rows()..], &kernel.stage_array(position).at(&stage.index()), &value);
        }
        self.steps
    }

    /// Adds the steps of a product, and gives the element of its sums.
    fn multiply(&mut self, mut factors: Factors) -> Expr {
        let [left, sums] = [&factors.depth, &factors.column].map(|var| self.local(DType::F32, &var.extent));
        let [factor, sum] =
            [(&left, &factors.depth), (&sums, &factors.column)].map(|(rows, var)| self.at(rows, var.index()));
        self.assign(std::slice::from_ref(&factors.depth), &factor, &factors.left.cast(DType::F32));

        let right = Assignment { vars: Vec::new(), target: sum.clone(), value: self.for_member(&factors.right) };
        factors.right = self.frame.with_constants(right).value;
        let sum = sum.cast(factors.sum.dtype());
        let stream = Stream { factors, rows: self.group.size(), left, sums };
        self.steps.push(Step::Stream(stream.into()));
        sum
    }

    fn assign(&mut self, vars: &[Var], target: &Expr, value: &Expr) {
        let vars = [&self.group.member].into_iter().chain(vars).filter(|var| var.extent != 1).cloned().collect();
        let (target, value) = (self.for_member(target), self.for_member(value).with_simple_reductions());
        self.steps.extend(self.frame.pieces(Assignment { vars, target, value }).into_iter().map(Step::Loops));
    }

    /// A part of a stage, over flat memory and for a member of the current group.
    fn for_member(&self, expr: &Expr) -> Expr {
        let rows = self.kernel.rows();
        let in_scratch = |array: &Array, index: &[Dim]| {
            let local = self.locals.get(array.id().checked_sub(self.kernel.operands())?)?;
            Some(self.at(local, Shape::from(&array.shape()[rows..]).offset(&index[rows..])))
        };
        expr.replace_loads(in_scratch).replace_vars(&self.group.split).flattened()
    }

    fn local(&mut self, dtype: DType, width: &Dim) -> Local<'b> {
        Local::new(self.frame, dtype, self.group.size(), width)
    }

    fn at(&self, local: &Local, offset: Dim) -> Expr {
        local.at(self.group.member.index(), offset)
    }
}
