//! Constants as kernels see them: strided views that are rearranged straight from the model's bytes.

use std::sync::Arc;

use itertools::Itertools;
use kiln_loops::Data;
use kiln_tensor::{Atom, DType, Dim, Shape, Tensor, Var};

use super::Kernels;

/// Identifies packed data by the memory it is made from and the way it is made.
#[derive(PartialEq, Eq, Hash)]
pub struct Source {
    address: usize,
    length: usize,
    recipe: String,
}

impl Source {
    /// The data that is keyed by it must keep `tensor` alive, so that no other takes its address.
    pub fn new(tensor: &Tensor, recipe: impl Into<String>) -> Source {
        Source { address: tensor.bytes().as_ptr().addr(), length: tensor.bytes().len(), recipe: recipe.into() }
    }
}

/// The elements of a tensor at `base + sum(index * stride)`, in row-major order of the index.
#[derive(Clone)]
pub struct Strided {
    tensor: Tensor,
    base: i64,
    /// The extent and stride of each axis.
    axes: Vec<(usize, i64)>,
}

impl Strided {
    /// The view that `offset` describes, if it is linear in `vars` alone and never leaves the tensor.
    pub fn new(tensor: &Tensor, offset: &Dim, vars: &[Var]) -> Option<Strided> {
        let axes = vars.iter().map(|var| Some((var.extent.as_usize()?, offset.stride(var)?.as_i64()?)));
        let base = offset.replace_vars(&vars.iter().map(|var| (var.clone(), Dim::ZERO)).collect_vec()).as_i64()?;
        let strided = Strided { tensor: tensor.clone(), base, axes: axes.collect::<Option<_>>()? };
        offset.is_within(tensor.len()).then_some(strided)
    }

    /// A copy in which `innermost` has stride 1, and the offset into it, if `offset` has another stride.
    pub fn contiguous_along(tensor: &Tensor, offset: &Dim, innermost: &Var) -> Option<(Strided, Dim)> {
        offset.stride(innermost).filter(|stride| *stride != 0 && *stride != 1)?;
        let mut vars = Vec::new();
        offset.for_each_atom(|atom| vars.extend(if let Atom::Var(var) = atom { Some(var.clone()) } else { None }));
        let vars = vars.into_iter().unique().sorted_by_key(|var| (var == innermost, var.id)).collect_vec();
        let shape: Shape = vars.iter().map(|var| &var.extent).collect();
        let strided = Strided::new(tensor, offset, &vars).filter(|_| shape.count().at_most(tensor.len()))?;
        Some((strided, shape.offset(&vars.iter().map(Var::index).collect_vec())))
    }

    /// Adds the elements to the module, densely.
    pub fn store(self, kernels: &mut Kernels) -> Arc<str> {
        let (source, size) = (self.source("dense"), self.dtype().size());
        let bytes = self.axes.iter().map(|&(extent, _)| extent).product::<usize>() * size;
        let fill = move |out: &mut [u8]| {
            for (element, offset) in out.chunks_exact_mut(size).zip(self.offsets(0..self.axes.len())) {
                element.copy_from_slice(self.element(offset));
            }
        };
        kernels.data(source, |name| Data::lazy(name, bytes, fill))
    }

    pub fn source(&self, recipe: &str) -> Source {
        Source::new(&self.tensor, format!("{} {} {:?} {recipe}", self.dtype(), self.base, self.axes))
    }

    pub fn dtype(&self) -> DType {
        self.tensor.dtype()
    }

    /// What each index of some neighbouring axes adds to the offset, in row-major order.
    pub fn offsets(&self, axes: std::ops::Range<usize>) -> Vec<i64> {
        self.axes[axes].iter().fold(vec![0], |outer, &(extent, stride)| {
            outer.iter().flat_map(|&start| (0..extent as i64).map(move |index| start + index * stride)).collect()
        })
    }

    /// The bytes of the element at a sum of [`Strided::offsets`].
    #[inline]
    pub fn element(&self, offset: i64) -> &[u8] {
        let size = self.dtype().size();
        &self.tensor.bytes()[(self.base + offset) as usize * size..][..size]
    }

    /// A function from a sum of [`Strided::offsets`] to the element there, which is a `T`.
    pub fn reader<T: bytemuck::Pod>(&self) -> impl Fn(i64) -> T + Sync {
        let (bytes, base) = (&self.tensor.bytes()[..], self.base);
        move |offset| {
            bytemuck::pod_read_unaligned(&bytes[(base + offset) as usize * size_of::<T>()..][..size_of::<T>()])
        }
    }
}
