//! Windows that touch no padding, which need none of its guards.

use itertools::Itertools;
use kiln_graph::Expr;
use kiln_graph::formula::Kind;
use kiln_loops::{Scalar, Val};
use kiln_tensor::{Atom, Dim, Var};

use super::frame::Frame;

/// Expressions over flat memory without their padding, which equal the originals where no bound is negative.
pub struct Interior {
    pub bounds: Vec<Dim>,
    pub exprs: Vec<Expr>,
}

impl Interior {
    /// For all values of `inner` and of the expressions' own variables at once. None if nothing is padded.
    pub fn of(exprs: &[Expr], inner: &[Var]) -> Option<Interior> {
        let mut all: Vec<Dim> = Vec::new();
        let mut strip = |expr: &Expr| {
            let vars = [inner, &expr.bound_vars()].concat();
            expr.rewrite(|part| {
                let (bounds, inside) = match part.kind() {
                    Kind::Guard { bounds, inside, outside } => {
                        outside.as_number().map(|_| (bounds.clone(), inside.clone()))?
                    }
                    Kind::Load { array, index } => {
                        unclamped(&index[0], &vars).map(|(bounds, at)| (bounds, array.at(&[at])))?
                    }
                    _ => return None,
                };
                let can_hold = |bound: &Dim| least(bound, &vars).filter(|least| !least.at_most(-1));
                all.extend(bounds.iter().map(can_hold).collect::<Option<Vec<_>>>()?);
                Some(inside)
            })
        };
        let exprs = exprs.iter().map(&mut strip).collect();
        // Of bounds that differ by a constant, the least implies the others.
        let tightest =
            all.into_iter().sorted_by_key(Dim::constant_term).unique_by(|bound| bound - bound.constant_term());
        let bounds = tightest.collect_vec();
        (!bounds.is_empty()).then_some(Interior { bounds, exprs })
    }

    /// Writes `body` with the interior for where its bounds hold, and without it for elsewhere.
    pub fn choose<'k, 'b>(
        interior: Option<&Interior>,
        frame: &mut Frame<'k, 'b>,
        body: impl Fn(&mut Frame<'k, 'b>, Option<&Interior>) -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let Some(Interior { bounds, .. }) = interior else { return body(frame, None) };
        let b = frame.b;
        let holds = bounds.iter().fold(b.int(Scalar::Bool, 1), |all, bound| all & frame.value(bound).ge(0));
        let frame = std::cell::RefCell::new(frame);
        b.branch(holds, || body(&mut frame.borrow_mut(), interior), || body(&mut frame.borrow_mut(), None))
    }
}

/// An offset without the `min` and `max` by which padding reflects or repeats, and the bounds that allow that.
fn unclamped(offset: &Dim, inner: &[Var]) -> Option<(Vec<Dim>, Dim)> {
    let outer = Expr::index(offset).free_vars().into_iter().filter(|var| !inner.contains(var)).collect_vec();
    let advances = |dim: &Dim| outer.iter().any(|var| dim.stride(var).is_some_and(|stride| stride.at_least(1)));
    let mut bounds = Vec::new();
    let offset = offset.substitute(&mut |atom| {
        let (Atom::Min(a, b) | Atom::Max(a, b)) = atom else { return None };
        let (kept, other) = [(a, b), (b, a)].into_iter().filter(|(kept, _)| advances(kept)).exactly_one().ok()?;
        bounds.push(if matches!(atom, Atom::Min(..)) { other - kept } else { kept - other });
        Some(kept.clone())
    });
    (!bounds.is_empty()).then_some((bounds, offset))
}

/// The least value of a dim over all values of some variables, if it steps evenly through each.
pub fn least(dim: &Dim, vars: &[Var]) -> Option<Dim> {
    vars.iter().try_fold(dim.clone(), |dim, var| {
        let at = if dim.stride(var)?.as_i64()? < 0 { &var.extent - 1 } else { Dim::ZERO };
        Some(dim.replace_vars(&[(var.clone(), at)]))
    })
}

/// The first value of `var`, and the one after the last, at which none of the bounds is negative. Each must step evenly
/// through it. The range is within that of `var`, and empty if there is no such value.
pub fn solve(bounds: &[Dim], var: &Var) -> Option<[Dim; 2]> {
    let narrow = |[first, end]: [Dim; 2], bound: &Dim| {
        let step = bound.stride(var)?.as_i64().filter(|&step| step != 0)?;
        let reach = bound.replace_vars(&[(var.clone(), Dim::ZERO)]).div_floor(step.abs());
        Some(if step > 0 { [first.maximum(-reach), end] } else { [first, end.minimum(reach + 1)] })
    };
    let [first, end] = bounds.iter().try_fold([Dim::ZERO, var.extent.clone()], narrow)?;
    let first = first.minimum(&var.extent);
    Some([first.clone(), end.maximum(first)])
}
