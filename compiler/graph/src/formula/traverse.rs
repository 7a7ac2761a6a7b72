//! Walking and rewriting expressions. Each shared part is visited once.

use std::ops::ControlFlow;
use std::slice;

use indexmap::IndexSet;
use itertools::Itertools;
use kiln_tensor::{Atom, Dim, Var};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Array, Expr, Kind};

/// What may differ in the dims of a part that is rebuilt.
#[derive(Clone, Copy, PartialEq)]
enum Change {
    /// At most the names of variables, so there is nothing new to prove of them.
    Names,
    Values,
}

impl Kind {
    pub(super) fn children(&self) -> impl Iterator<Item = &Expr> {
        let (first, last): (&[Expr], _) = match self {
            Kind::Literal(_) | Kind::Index(_) | Kind::Load { .. } => (&[], None),
            Kind::Map { args, .. } => (args, None),
            Kind::Guard { inside, outside, .. } => (slice::from_ref(inside), Some(outside)),
            Kind::Reduce { body, .. } => (slice::from_ref(body), None),
            Kind::Lookup { position, body, .. } => (slice::from_ref(position), Some(body)),
        };
        first.iter().chain(last)
    }

    pub(super) fn own_vars(&self) -> &[Var] {
        match self {
            Kind::Reduce { vars, .. } => vars,
            Kind::Lookup { var, .. } => slice::from_ref(var),
            _ => &[],
        }
    }

    pub(super) fn own_dims(&self) -> impl Iterator<Item = &Dim> {
        let (first, last): (&[Dim], &[Dim]) = match self {
            Kind::Index(dim) => (slice::from_ref(dim), &[]),
            Kind::Load { array, index } => (index, array.shape()),
            Kind::Guard { bounds, .. } => (bounds, &[]),
            _ => (&[], &[]),
        };
        first.iter().chain(last).chain(self.own_vars().iter().map(|var| &var.extent))
    }
}

impl Expr {
    /// The expressions directly inside it.
    pub fn children(&self) -> SmallVec<[&Expr; 3]> {
        self.kind().children().collect()
    }

    /// The variables that it binds itself.
    pub fn own_vars(&self) -> &[Var] {
        self.kind().own_vars()
    }

    /// The dims that it holds itself: indices, bounds, shapes and extents.
    pub fn own_dims(&self) -> SmallVec<[&Dim; 8]> {
        self.kind().own_dims().collect()
    }

    /// Its distinct parts, each after those inside it, ending with itself.
    pub fn parts(&self) -> Vec<Expr> {
        self.borrowed_parts().into_iter().cloned().collect()
    }

    /// The number of its distinct parts, or `limit` if that is less. It takes no longer than that many parts would.
    pub fn count_parts(&self, limit: usize) -> usize {
        let mut count = 0;
        let _ = self.visit_parts(|_| {
            count += 1;
            if count < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        count.min(limit)
    }

    pub(super) fn borrowed_parts(&self) -> Vec<&Expr> {
        let mut parts = Vec::with_capacity(self.room());
        let _ = self.visit_parts(|part| {
            parts.push(part);
            ControlFlow::Continue(())
        });
        parts
    }

    /// Whether `test` holds for one of its parts, each tried after those inside it.
    ///
    /// A part that occurs twice may be tried twice, which makes this much faster than [`Expr::parts`].
    pub fn any<'e>(&'e self, mut test: impl FnMut(&'e Expr) -> bool) -> bool {
        fn walk<'e>(part: &'e Expr, seen: &mut FxHashSet<&'e Expr>, test: &mut impl FnMut(&'e Expr) -> bool) -> bool {
            let mut children = part.kind().children();
            children.any(|child| (!child.may_recur() || seen.insert(child)) && walk(child, seen, test)) || test(part)
        }
        walk(self, &mut FxHashSet::default(), &mut test)
    }

    /// Calls `visit` on its parts as [`Expr::any`] tries them.
    pub fn for_each<'e>(&'e self, mut visit: impl FnMut(&'e Expr)) {
        self.any(|part| {
            visit(part);
            false
        });
    }

    fn visit_parts<'e>(&'e self, mut visit: impl FnMut(&'e Expr) -> ControlFlow<()>) -> ControlFlow<()> {
        fn walk<'e>(
            part: &'e Expr,
            seen: &mut FxHashSet<&'e Expr>,
            visit: &mut impl FnMut(&'e Expr) -> ControlFlow<()>,
        ) -> ControlFlow<()> {
            if seen.insert(part) {
                part.kind().children().try_for_each(|child| walk(child, seen, visit))?;
                visit(part)?;
            }
            ControlFlow::Continue(())
        }
        walk(self, &mut FxHashSet::with_capacity_and_hasher(self.room(), FxBuildHasher), &mut visit)
    }

    /// Its distinct loads.
    pub fn loads(&self) -> Vec<(Array, Vec<Dim>)> {
        let loads = self.borrowed_parts().into_iter().filter_map(Expr::as_load);
        loads.map(|(array, index)| (array.clone(), index.to_vec())).collect()
    }

    /// The distinct variables that its parts bind.
    pub fn bound_vars(&self) -> Vec<Var> {
        let mut vars = IndexSet::<_, FxBuildHasher>::default();
        if self.binds_vars() {
            self.for_each(|part| vars.extend(part.own_vars()));
        }
        vars.into_iter().cloned().collect()
    }

    /// Whether it mentions `var`.
    pub fn depends_on(&self, var: &Var) -> bool {
        self.any(|part| part.kind().own_dims().any(|dim| dim.depends_on(var)))
    }

    /// Whether it is a load whose address involves dividing an index.
    pub fn is_uneven_load(&self) -> bool {
        let divides = &mut |atom: &Atom| matches!(atom, Atom::Div(dividend, _) if dividend.has_vars());
        self.as_load().is_some_and(|(array, index)| array.shape().offset(index).any(divides))
    }

    /// The same form over other children.
    pub fn with_children(&self, children: Vec<Expr>) -> Expr {
        if self.kind().children().eq(&children) {
            return self.clone();
        }
        self.rebuild(children, Change::Names, &mut Dim::clone, &mut Var::clone)
    }

    /// Rewrites bottom-up: `rule` sees each part with its children already rewritten.
    pub fn rewrite(&self, mut rule: impl FnMut(&Expr) -> Option<Expr>) -> Expr {
        self.fold(|part, children| {
            let part = part.with_children(children);
            rule(&part).unwrap_or(part)
        })
    }

    /// Replaces every occurrence of one part.
    pub fn replace(&self, old: &Expr, new: &Expr) -> Expr {
        self.fold(|part, children| if part == old { new.clone() } else { part.with_children(children) })
    }

    /// Replaces the loads for which `replacement` answers.
    pub fn replace_loads(&self, mut replacement: impl FnMut(&Array, &[Dim]) -> Option<Expr>) -> Expr {
        self.fold(|part, children| match part.as_load() {
            Some((array, index)) => replacement(array, index).unwrap_or_else(|| part.clone()),
            None => part.with_children(children),
        })
    }

    /// Replaces free variables by the paired dims, all at once.
    pub fn replace_vars(&self, pairs: &[(Var, Dim)]) -> Expr {
        self.rebind(pairs, Vec::new())
    }

    /// Replaces free variables and renames bound ones, all at once.
    pub(super) fn rebind(&self, free: &[(Var, Dim)], mut bound: Vec<(Var, Var)>) -> Expr {
        bound.retain(|(old, new)| old != new);
        let renamed = bound.iter().map(|(old, new)| (old.clone(), new.index()));
        let is_moved = |(var, dim): &&(Var, Dim)| dim.as_var() != Some(var) && var.index() != *dim;
        let pairs = free.iter().filter(is_moved).cloned().chain(renamed).collect_vec();
        let change = if pairs.len() == bound.len() { Change::Names } else { Change::Values };
        if pairs.is_empty() {
            return self.clone();
        }
        let mut rename = |var: &Var| bound.iter().find(|(old, _)| old == var).map_or(var, |(_, new)| new).clone();
        self.fold(|part, children| part.rebuild(children, change, &mut |dim| dim.replace_vars(&pairs), &mut rename))
    }

    /// Computes something for each part from the same for its children.
    pub fn fold<T: Clone>(&self, mut combine: impl FnMut(&Expr, Vec<T>) -> T) -> T {
        fn walk<'e, T: Clone>(
            part: &'e Expr,
            done: &mut FxHashMap<&'e Expr, T>,
            combine: &mut impl FnMut(&Expr, Vec<T>) -> T,
        ) -> T {
            if let Some(result) = done.get(part) {
                return result.clone();
            }
            let children = part.kind().children().map(|child| walk(child, done, combine)).collect();
            let result = combine(part, children);
            done.insert(part, result.clone());
            result
        }
        walk(self, &mut FxHashMap::with_capacity_and_hasher(self.room(), FxBuildHasher), &mut combine)
    }

    fn rebuild(
        &self,
        children: Vec<Expr>,
        change: Change,
        dim: &mut impl FnMut(&Dim) -> Dim,
        var: &mut impl FnMut(&Var) -> Var,
    ) -> Expr {
        let child = |position: usize| children[position].clone();
        match self.kind() {
            Kind::Literal(_) => self.clone(),
            Kind::Index(index) => Expr::index(dim(index)),
            Kind::Load { array, index } => {
                Expr::new(array.dtype(), Kind::Load { array: array.clone(), index: index.iter().map(dim).collect() })
            }
            Kind::Map { op, .. } if op.is_conversion() => child(0).convert(*op, self.dtype()),
            Kind::Map { op, .. } => Expr::map(*op, children),
            Kind::Guard { bounds, .. } if change == Change::Names => {
                let (bounds, inside, outside) = (bounds.iter().map(dim).collect(), child(0), child(1));
                Expr::new(inside.dtype(), Kind::Guard { bounds, inside, outside })
            }
            Kind::Guard { bounds, .. } => Expr::guard(bounds.iter().map(dim), child(0), child(1)),
            Kind::Reduce { op, vars, .. } => child(0).reduce_over(*op, vars.iter().map(var).collect()),
            Kind::Lookup { var: bound, .. } => child(1).looked_up(var(bound), child(0)),
        }
    }
}
