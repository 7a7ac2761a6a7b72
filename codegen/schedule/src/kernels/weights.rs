//! Constants as kernels see them: views that are rearranged straight from the model's bytes.

use std::sync::Arc;

use itertools::{Itertools, iproduct};
use kiln_graph::Expr;
use kiln_loops::Data;
use kiln_tensor::{DType, Dim, Tensor, Var};

use super::Kernels;

/// Identifies packed data by the memory it is made from and the way it is made.
#[derive(PartialEq, Eq, Hash)]
pub struct Source {
    address: usize,
    length: usize,
    /// The offsets of a view's axes.
    axes: Vec<Vec<i64>>,
    recipe: String,
}

impl Source {
    /// The data that is keyed by it must keep `tensor` alive, so that no other takes its address.
    pub fn new(tensor: &Tensor, recipe: impl Into<String>) -> Source {
        Source {
            address: tensor.bytes().as_ptr().addr(),
            length: tensor.bytes().len(),
            axes: Vec::new(),
            recipe: recipe.into(),
        }
    }
}

/// A copy of a constant may repeat its elements until it has this many.
const SMALL_COPY: usize = 1 << 16;

/// The elements of a tensor at an offset that is a sum of one term for each axis, in row-major order of the axes.
#[derive(Clone)]
pub struct View {
    tensor: Tensor,
    base: i64,
    /// What each index of each axis adds to the offset.
    axes: Vec<Vec<i64>>,
}

impl View {
    /// The view that `offset` describes, if each term has just one of `vars` and it never leaves the tensor.
    pub fn new(tensor: &Tensor, offset: &Dim, vars: &[Var]) -> Option<View> {
        let separable = offset
            .terms()
            .iter()
            .all(|term| vars.iter().filter(|var| Dim::from(term.clone()).depends_on(var)).count() == 1);
        let is_modest =
            separable && Var::count(vars).at_most(tensor.len().max(SMALL_COPY)) && offset.symbols().is_empty();
        let only = |kept: Option<&Var>| {
            offset.replace_vars(
                &vars.iter().filter(|&var| Some(var) != kept).map(|var| (var.clone(), Dim::ZERO)).collect_vec(),
            )
        };
        let base = only(None).as_i64().filter(|_| is_modest)?;
        let axis = |var: &Var| -> Option<Vec<i64>> {
            let (along, indices) = (only(Some(var)) - base, 0..var.extent.as_i64()?);
            match along.stride(var).and_then(|stride| stride.as_i64()) {
                Some(stride) => Some(indices.map(|index| index * stride).collect()),
                None => indices.map(|index| along.replace_vars(&[(var.clone(), index.into())]).as_i64()).collect(),
            }
        };
        let axes: Vec<Vec<i64>> = vars.iter().map(axis).collect::<Option<_>>()?;
        let extreme =
            |pick: fn(i64, i64) -> i64| base + axes.iter().map(|axis| axis.iter().copied().fold(0, pick)).sum::<i64>();
        (extreme(i64::min) >= 0 && extreme(i64::max) < tensor.len() as i64).then(|| View {
            tensor: tensor.clone(),
            base,
            axes,
        })
    }

    /// A copy in which `innermost` has stride 1, and the offset into it, if `offset` does not step through it so.
    pub fn contiguous_along(tensor: &Tensor, offset: &Dim, innermost: &Var) -> Option<(View, Dim)> {
        if offset.stride(innermost) == Some(Dim::ONE) {
            return None;
        }
        let vars = Expr::index(offset).free_vars().into_iter().sorted_by_key(|var| var == innermost).collect_vec();
        Some((View::new(tensor, offset, &vars)?, Var::position(&vars)))
    }

    /// Adds the elements to the module, densely.
    pub fn store(self, kernels: &mut Kernels) -> Arc<str> {
        let (source, size) = (self.source("dense"), self.dtype().size());
        let bytes = self.axes.iter().map(Vec::len).product::<usize>() * size;
        let fill = move |out: &mut [u8]| {
            for (element, offset) in out.chunks_exact_mut(size).zip(self.offsets(0..self.axes.len())) {
                element.copy_from_slice(self.element(offset));
            }
        };
        kernels.data(source, |name| Data::lazy(name, bytes, fill))
    }

    pub fn source(&self, recipe: &str) -> Source {
        Source {
            axes: self.axes.clone(),
            ..Source::new(&self.tensor, format!("{} {} {recipe}", self.dtype(), self.base))
        }
    }

    pub fn dtype(&self) -> DType {
        self.tensor.dtype()
    }

    /// What each index of some neighbouring axes adds to the offset, in row-major order.
    pub fn offsets(&self, axes: std::ops::Range<usize>) -> Vec<i64> {
        self.axes[axes]
            .iter()
            .fold(vec![0], |outer, axis| iproduct!(outer, axis).map(|(start, step)| start + step).collect())
    }

    /// The bytes of the element at a sum of [`View::offsets`].
    #[inline]
    pub fn element(&self, offset: i64) -> &[u8] {
        let size = self.dtype().size();
        &self.tensor.bytes()[(self.base + offset) as usize * size..][..size]
    }

    /// A function from a sum of [`View::offsets`] to the element there, which is a `T`.
    pub fn reader<T: bytemuck::Pod>(&self) -> impl Fn(i64) -> T + Sync {
        let (bytes, base) = (&self.tensor.bytes()[..], self.base);
        move |offset| {
            bytemuck::pod_read_unaligned(&bytes[(base + offset) as usize * size_of::<T>()..][..size_of::<T>()])
        }
    }
}
