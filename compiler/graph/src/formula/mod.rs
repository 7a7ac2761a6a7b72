//! Tensors defined element by element: an iteration space, index maps and a scalar body.
//!
//! Views, maps, reductions, gathers, products and convolutions are all formulas, so fusing two operators is
//! substituting one formula into another, and changing a layout is permuting its axes.

mod array;
mod check;
mod contraction;
mod display;
mod expr;
mod scalar;
mod shared;
mod traverse;

use indexmap::IndexSet;
use itertools::Itertools;
use kiln_tensor::{Atom, DType, Dim, Shape, Symbol, TensorType, Var};
use rustc_hash::FxBuildHasher;

pub use array::Array;
pub use check::FormulaError;
pub use contraction::Contraction;
pub use expr::{Expr, IntoExpr, Kind, Literal};
pub use scalar::{MapOp, ReduceOp};

/// A tensor whose element at each index is the value of an expression.
///
/// Axis `k` is the variable with id `k`, and the variables bound inside follow in order of appearance, so formulas
/// that differ only in their choice of variables are equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Formula {
    shape: Shape,
    body: Expr,
}

impl Formula {
    /// The tensor with `element(index)` at each index.
    pub fn new(shape: impl Into<Shape>, element: impl FnOnce(&[Dim]) -> Expr) -> Formula {
        let shape = shape.into();
        let body = element(&axes(&shape).iter().map(Var::index).collect_vec());
        Formula::canonical(shape, &body)
    }

    /// The formula of a body over the axes of `shape`, with its bound variables renamed.
    fn canonical(shape: Shape, body: &Expr) -> Formula {
        let renamed = body.bound_vars().into_iter().zip(shape.len() as u64..);
        let body = body.rebind(&[], renamed.map(|(var, id)| (var.clone(), Var { id, ..var })).collect());
        Formula { shape, body }
    }

    /// The size of each axis.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.body.dtype()
    }

    /// The element type and shape.
    pub fn ty(&self) -> TensorType {
        TensorType::new(self.dtype(), &self.shape)
    }

    /// The variable of each axis.
    pub fn axes(&self) -> Vec<Var> {
        axes(&self.shape)
    }

    /// The index at which [`Formula::body`] is the element.
    pub fn index(&self) -> Vec<Dim> {
        self.axes().iter().map(Var::index).collect()
    }

    /// The element in terms of [`Formula::axes`].
    pub fn body(&self) -> &Expr {
        &self.body
    }

    /// Whether any part is a reduction.
    pub fn reduces(&self) -> bool {
        self.body.reduces()
    }

    /// The element at `index`, with fresh bound variables so that it can go into another formula.
    pub fn at(&self, index: &[Dim]) -> Expr {
        let fresh = self.body.bound_vars().into_iter().map(|var| (var.clone(), Var::fresh(var.extent))).collect();
        self.body.rebind(&self.axes().into_iter().zip(index.iter().cloned()).collect_vec(), fresh)
    }

    /// The same iteration space with the body changed by `change`.
    pub fn map_body(&self, change: impl FnOnce(&Expr) -> Expr) -> Formula {
        match change(&self.body) {
            body if body == self.body => self.clone(),
            body => Formula::canonical(self.shape.clone(), &body),
        }
    }

    /// The distinct arrays it reads, in order of appearance.
    pub fn arrays(&self) -> Vec<Array> {
        let mut arrays = IndexSet::<_, FxBuildHasher>::default();
        self.body.for_each(|part| arrays.extend(part.as_load().map(|(array, _)| array)));
        arrays.into_iter().cloned().collect()
    }

    /// The same formula over arrays with other ids.
    pub fn renumber_arrays(&self, id: impl Fn(usize) -> usize) -> Formula {
        let body = self.body.replace_loads(|array, index| {
            Some(id(array.id())).filter(|&id| id != array.id()).map(|id| Array::new(id, array.ty().clone()).at(index))
        });
        Formula { shape: self.shape.clone(), body }
    }

    /// The distinct symbols it mentions, in order of appearance.
    pub fn symbols(&self) -> Vec<Symbol> {
        let mut symbols: IndexSet<Symbol, FxBuildHasher> = self.shape.iter().flat_map(Dim::symbols).collect();
        self.body.for_each(|part| symbols.extend(part.kind().own_dims().flat_map(Dim::symbols)));
        symbols.into_iter().collect()
    }

    /// Whether an index mixes an axis with a bound variable, so that neighbouring elements read much the same.
    pub fn is_window(&self, index: &[Dim]) -> bool {
        let mentions = |at: &Dim, bound: bool| {
            at.any(&mut |atom| matches!(atom, Atom::Var(var) if bound == (var.id >= self.shape.len() as u64)))
        };
        index.iter().any(|at| mentions(at, true) && mentions(at, false))
    }

    /// The array and index, if this only moves elements.
    pub fn as_view(&self) -> Option<(&Array, &[Dim])> {
        self.body.as_load()
    }

    /// The array, if this has the same elements in the same order.
    pub fn as_reshape(&self) -> Option<&Array> {
        let (array, index) = self.as_view()?;
        let same_order = array.shape().offset(index) == self.shape.offset(&self.index());
        (same_order && array.shape().count() == self.shape.count()).then_some(array)
    }
}

fn axes(shape: &Shape) -> Vec<Var> {
    shape.iter().zip(0..).map(|(extent, id)| Var { id, extent: extent.clone() }).collect()
}
