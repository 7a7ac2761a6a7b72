//! Formulas over flat memory, and the splitting and merging of their variables.

use std::cmp::Reverse;

use itertools::Itertools;
use kiln_tensor::{Atom, DType, Dim, Shape, TensorType, Var};

use crate::formula::Kind;
use crate::{Array, Expr, Formula};

/// `target = value` for every value of `vars`. All its arrays have one axis.
#[derive(Clone, Debug)]
pub struct Assignment {
    /// Its loops, outermost first. Other free variables are the caller's to bind.
    pub vars: Vec<Var>,
    /// The element to write, as a load.
    pub target: Expr,
    /// What to write.
    pub value: Expr,
}

impl Expr {
    /// The element at `offset` of the array `id`, seen as flat memory.
    pub fn flat_load(id: usize, dtype: DType, offset: Dim) -> Expr {
        Array::new(id, TensorType::new(dtype, [Dim::LIMIT.into()])).at(&[offset])
    }

    /// The array's id and the row-major offset, if it is a load.
    pub fn as_flat_load(&self) -> Option<(usize, Dim)> {
        self.as_load().map(|(array, index)| (array.id(), array.shape().offset(index)))
    }

    /// The row-major offset of each of its loads.
    pub(super) fn offsets(&self) -> Vec<Dim> {
        self.parts().iter().filter_map(Expr::as_flat_load).map(|(_, offset)| offset).collect()
    }

    /// The same expression over flat memory.
    pub fn flattened(&self) -> Expr {
        self.replace_loads(|array, index| Some(Expr::flat_load(array.id(), array.dtype(), array.shape().offset(index))))
    }

    /// The dims in it that mention a variable.
    pub fn varying_dims(&self) -> Vec<Dim> {
        self.parts().iter().flat_map(Expr::own_dims).filter(|dim| dim.has_vars()).cloned().collect()
    }

    /// The same expression with the variables of its reductions simplified by [`simplify_sum`].
    pub fn with_simple_reductions(&self) -> Expr {
        self.rewrite(|part| {
            let Kind::Reduce { op, vars, body } = part.kind() else { return None };
            let (vars, [body]) = simplify_sum(vars.clone(), [body.clone()]);
            Some(body.reduce_over(*op, vars))
        })
    }
}

impl Assignment {
    /// Stores all of `formula` in the array `id`.
    pub fn of(formula: &Formula, id: usize) -> Assignment {
        Assignment {
            vars: formula.axes().into_iter().filter(|var| var.extent != 1).collect(),
            target: Expr::flat_load(id, formula.dtype(), formula.shape().offset(&formula.index())),
            value: formula.body().flattened().with_simple_reductions(),
        }
    }

    /// Leaves these variables to the caller.
    pub fn without(mut self, outer: &[Var]) -> Assignment {
        self.vars.retain(|var| !outer.contains(var));
        self
    }

    /// Puts one variable in the place of several, counting through them in row-major order.
    pub fn merged(&self, old: &[Var], new: &Var) -> Assignment {
        let pairs = merging(old, new);
        let first = self.vars.iter().position(|var| old.contains(var)).unwrap_or(0);
        let mut vars = self.vars.iter().filter(|var| !old.contains(var)).cloned().collect_vec();
        vars.insert(first, new.clone());
        Assignment { vars, target: self.target.replace_vars(&pairs), value: self.value.replace_vars(&pairs) }
    }

    /// Splits its variables where that removes a division, and merges neighbours that every index steps through as one.
    pub fn simplified(self) -> Assignment {
        let (vars, [target, value]) = simplify_vars(self.vars, [self.target, self.value]);
        Assignment { vars, target, value }
    }
}

/// The substitution by which `new` counts through the variables `old` in row-major order.
pub fn merging(old: &[Var], new: &Var) -> Vec<(Var, Dim)> {
    let extents: Shape = old.iter().map(|var| &var.extent).collect();
    old.iter().cloned().zip(extents.index(&new.index())).collect()
}

/// Splits `vars` where that removes a division from `exprs`, and merges neighbours that every index steps through as one.
fn simplify_vars<const N: usize>(mut vars: Vec<Var>, mut exprs: [Expr; N]) -> (Vec<Var>, [Expr; N]) {
    const MOST_LOOPS: usize = 24;
    let dims = |exprs: &[Expr]| exprs.iter().flat_map(Expr::varying_dims).collect_vec();
    while let Some((position, inner)) = find_split(&vars, &dims(&exprs)).filter(|_| vars.len() < MOST_LOOPS) {
        let (outer, inner) = (Var::fresh(vars[position].extent.div_floor(&inner)), Var::fresh(inner));
        let pair = [(vars[position].clone(), outer.index() * &inner.extent + inner.index())];
        exprs = exprs.map(|expr| expr.replace_vars(&pair));
        vars.splice(position..=position, [outer, inner]);
    }
    for position in (1..vars.len()).rev() {
        let (outer, inner) = (&vars[position - 1], &vars[position]);
        let steps_as_one = |dim: &Dim| match (dim.stride(outer), dim.stride(inner)) {
            (Some(long), Some(short)) => long == short * &inner.extent,
            _ => false,
        };
        if dims(&exprs).iter().all(steps_as_one) {
            let both = Var::fresh(&outer.extent * &inner.extent);
            let pairs = [(outer.clone(), Dim::ZERO), (inner.clone(), both.index())];
            exprs = exprs.map(|expr| expr.replace_vars(&pairs));
            vars.splice(position - 1..=position, [both]);
        }
    }
    (vars, exprs)
}

/// Splits and merges the variables of a reduction, and orders them as the memory that the first expression reads.
pub fn simplify_sum<const N: usize>(vars: Vec<Var>, exprs: [Expr; N]) -> (Vec<Var>, [Expr; N]) {
    let (mut vars, exprs) = simplify_vars(vars, exprs);
    let offsets = exprs[0].offsets();
    let widest = offsets.iter().rev().max_by_key(|offset| offset.terms().len());
    let stride = |var: &Var| Some(widest?.stride(var)?.estimate().saturating_abs());
    vars.sort_by_cached_key(|var| Reverse(stride(var).unwrap_or(i64::MAX)));
    simplify_vars(vars, exprs)
}

/// A variable that is divided by a factor of its extent, and that factor.
fn find_split(vars: &[Var], dims: &[Dim]) -> Option<(usize, Dim)> {
    let mut found = None;
    let mut examine = |atom: &Atom| {
        let Atom::Div(dividend, divisor) = atom else { return false };
        found = vars.iter().enumerate().find_map(|(position, var)| {
            let period = exact_quotient(divisor, &dividend.stride(var)?)?;
            let count = exact_quotient(&var.extent, &period)?;
            (period != 1 && count != 1 && !period.has_vars() && period.at_least(0)).then_some((position, period))
        });
        found.is_some()
    };
    dims.iter().any(|dim| dim.any(&mut examine));
    found
}

fn exact_quotient(a: &Dim, b: &Dim) -> Option<Dim> {
    Some(a.div_floor(b)).filter(|quotient| quotient * b == *a)
}
