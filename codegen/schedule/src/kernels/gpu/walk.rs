//! Numbers the points of an iteration space, so that neighbouring work-items touch neighbouring memory.

use kiln_graph::Expr;
use kiln_graph::lower::{Assignment, merging, to_storage};
use kiln_loops::Val;
use kiln_tensor::{Dim, Var};

use crate::kernels::frame::Frame;

/// The lanes of the widest access that GPUs make at once.
pub const QUAD: usize = 4;

/// Steps through some variables in row-major order.
#[derive(Clone)]
pub struct Walk {
    vars: Vec<Var>,
    /// The values of the last variable in one step.
    pub lanes: usize,
}

impl Walk {
    /// One value at a time.
    pub fn scalar(vars: &[Var]) -> Walk {
        Walk { vars: vars.to_vec(), lanes: 1 }
    }

    /// A vector at a time, if those fill the last variable and are contiguous wherever `exprs` access memory.
    pub fn wide(vars: &[Var], exprs: &[&Expr]) -> Walk {
        let suits = |var: &Var| {
            let is_even = |stride: Option<Dim>| stride.is_some_and(|stride| stride == 0 || stride == 1);
            var.extent.modulo(QUAD) == 0 && exprs.iter().all(|expr| strides(expr, var).all(is_even))
        };
        Walk { lanes: if vars.last().is_some_and(suits) { QUAD } else { 1 }, ..Walk::scalar(vars) }
    }

    pub fn steps(&self) -> Dim {
        Var::count(&self.vars).div_floor(self.lanes)
    }

    /// Gives the variables their values in the first lane of a step, which is in range.
    pub fn enter<'b>(&self, frame: &mut Frame<'_, 'b>, step: Val<'b>) {
        let Some((last, outer)) = self.vars.split_last() else { return };
        let vectors = Var::fresh(last.extent.div_floor(self.lanes));
        let counted = [outer, &[vectors]].concat();
        let counter = Var::fresh(Var::count(&counted));
        frame.emitter.indices.bind(&counter, step);
        for (var, (_, index)) in self.vars.iter().zip(merging(&counted, &counter)) {
            frame.emitter.indices.bind(var, frame.value(&index) * if var == last { self.lanes } else { 1 });
        }
    }

    /// The value of an expression in each lane of the current step.
    pub fn read<'b>(&self, frame: &Frame<'_, 'b>, expr: &Expr) -> Val<'b> {
        let var = self.vars.last().cloned().unwrap_or_else(|| Var::fresh(1));
        frame.emitter.read(expr, &var, frame.value(&var.index()), self.lanes, None)
    }

    /// Carries out an assignment in each lane of the current step.
    pub fn assign(&self, frame: &Frame, Assignment { target, value, .. }: &Assignment) {
        frame.emitter.address(target).store(to_storage(target.dtype(), self.read(frame, value)));
    }
}

/// Whether some load of an expression over flat memory is contiguous along the last of `vars`.
pub fn runs_along(expr: &Expr, vars: &[Var]) -> bool {
    vars.last().is_some_and(|var| strides(expr, var).any(|stride| stride == Some(Dim::ONE)))
}

fn strides(expr: &Expr, var: &Var) -> impl Iterator<Item = Option<Dim>> {
    expr.loads().into_iter().map(move |(_, index)| index[0].stride(var))
}
