//! Walking and rewriting expressions. Each shared part is visited once.

use indexmap::IndexSet;
use itertools::Itertools;
use kiln_tensor::{Atom, Dim, Var};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Array, Expr, Kind};

impl Expr {
    /// The expressions directly inside it.
    pub fn children(&self) -> Vec<&Expr> {
        match self.kind() {
            Kind::Literal(_) | Kind::Index(_) | Kind::Load { .. } => Vec::new(),
            Kind::Map { args, .. } => args.iter().collect(),
            Kind::Guard { inside, outside, .. } => vec![inside, outside],
            Kind::Reduce { body, .. } => vec![body],
            Kind::Lookup { position, body, .. } => vec![position, body],
        }
    }

    /// The variables that it binds itself.
    pub fn own_vars(&self) -> &[Var] {
        match self.kind() {
            Kind::Reduce { vars, .. } => vars,
            Kind::Lookup { var, .. } => std::slice::from_ref(var),
            _ => &[],
        }
    }

    /// The dims that it holds itself: indices, bounds, shapes and extents.
    pub fn own_dims(&self) -> Vec<&Dim> {
        match self.kind() {
            Kind::Index(dim) => vec![dim],
            Kind::Load { array, index } => index.iter().chain(array.shape().iter()).collect(),
            Kind::Guard { bounds, .. } => bounds.iter().collect(),
            _ => self.own_vars().iter().map(|var| &var.extent).collect(),
        }
    }

    /// Its distinct parts, each after those inside it, ending with itself.
    pub fn parts(&self) -> Vec<Expr> {
        fn visit(expr: &Expr, parts: &mut IndexSet<Expr, FxBuildHasher>) {
            if !parts.contains(expr) {
                expr.children().into_iter().for_each(|child| visit(child, parts));
                parts.insert(expr.clone());
            }
        }
        let mut parts = IndexSet::default();
        visit(self, &mut parts);
        parts.into_iter().collect()
    }

    /// Its distinct loads.
    pub fn loads(&self) -> Vec<(Array, Vec<Dim>)> {
        self.parts().iter().filter_map(Expr::as_load).map(|(array, index)| (array.clone(), index.to_vec())).collect()
    }

    /// The distinct variables that its parts bind.
    pub fn bound_vars(&self) -> Vec<Var> {
        self.parts().iter().flat_map(Expr::own_vars).unique().cloned().collect()
    }

    /// Whether it mentions `var`.
    pub fn depends_on(&self, var: &Var) -> bool {
        self.parts().iter().flat_map(Expr::own_dims).any(|dim| dim.depends_on(var))
    }

    /// Whether it is a load whose address involves dividing an index.
    pub fn is_uneven_load(&self) -> bool {
        let divides = &mut |atom: &Atom| matches!(atom, Atom::Div(dividend, _) if dividend.has_vars());
        self.as_load().is_some_and(|(array, index)| array.shape().offset(index).any(divides))
    }

    /// Whether any part is a reduction.
    pub fn reduces(&self) -> bool {
        self.parts().iter().any(|part| matches!(part.kind(), Kind::Reduce { .. }))
    }

    /// The same form over other children.
    pub fn with_children(&self, children: Vec<Expr>) -> Expr {
        if self.children().into_iter().eq(&children) {
            return self.clone();
        }
        self.rebuild(children, &mut Dim::clone, &mut Var::clone)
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
        let pairs = free.iter().filter(|(var, dim)| var.index() != *dim).cloned().chain(renamed).collect_vec();
        if pairs.is_empty() {
            return self.clone();
        }
        let mut rename = |var: &Var| bound.iter().find(|(old, _)| old == var).map_or(var, |(_, new)| new).clone();
        let mut replace = |dim: &Dim| if dim.has_vars() { dim.replace_vars(&pairs) } else { dim.clone() };
        self.fold(|part, children| part.rebuild(children, &mut replace, &mut rename))
    }

    /// Computes something for each part from the same for its children.
    pub fn fold<T: Clone>(&self, mut combine: impl FnMut(&Expr, Vec<T>) -> T) -> T {
        let mut done: FxHashMap<Expr, T> = FxHashMap::default();
        for part in self.parts() {
            let result = combine(&part, part.children().into_iter().map(|child| done[child].clone()).collect());
            done.insert(part, result);
        }
        done[self].clone()
    }

    fn rebuild(
        &self,
        children: Vec<Expr>,
        dim: &mut impl FnMut(&Dim) -> Dim,
        var: &mut impl FnMut(&Var) -> Var,
    ) -> Expr {
        let child = |position: usize| children[position].clone();
        match self.kind() {
            Kind::Literal(_) => self.clone(),
            Kind::Index(index) => Expr::index(dim(index)),
            Kind::Load { array, index } => array.at(&index.iter().map(dim).collect_vec()),
            Kind::Map { op, .. } if op.is_conversion() => child(0).convert(*op, self.dtype()),
            Kind::Map { op, .. } => Expr::map(*op, children),
            Kind::Guard { bounds, .. } => Expr::guard(bounds.iter().map(dim), child(0), child(1)),
            Kind::Reduce { op, vars, .. } => child(0).reduce_over(*op, vars.iter().map(var).collect()),
            Kind::Lookup { var: bound, .. } => child(1).looked_up(var(bound), child(0)),
        }
    }
}
