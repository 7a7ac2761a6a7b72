//! Loads and stores: broadcast, contiguous, strided, transposed or gathered, as the index allows.

use itertools::{Itertools, izip};
use kiln_loops::{Scalar, Type, Val};
use kiln_tensor::{DType, Dim};

use super::element::{Batch, Point};
use super::indices::Spread;
use super::{Emitter, Indices, from_storage, to_storage};
use crate::Expr;
use crate::formula::MapOp;

/// How many bytes ahead of an access to fetch: what arrives during the latency of memory.
const LOOKAHEAD: usize = 4096;
/// The bytes that one fetch brings.
const LINE: usize = 64;
/// Up to this stride, loading whole vectors and picking lanes beats a gather.
pub(super) const SHORT_STRIDE: usize = 4;

impl<'b> Emitter<'b> {
    /// The address in the first lane. The constant is added last, where it folds into the access.
    pub(super) fn address_in(&self, indices: &Indices<'b>, id: usize, dtype: DType, offset: &Dim) -> Val<'b> {
        let (varying, constant) = indices.first_lane(offset);
        let scalar = Scalar::storing(dtype);
        self.arrays[&id].element(scalar, varying).element(scalar, constant)
    }

    /// The address of a vector access, having fetched what lies ahead of it if the array is distant.
    fn streaming(&self, indices: &Indices<'b>, id: usize, dtype: DType, offset: &Dim) -> Val<'b> {
        let (address, (varying, constant)) = (self.address_in(indices, id, dtype, offset), indices.first_lane(offset));
        let line = constant.div_euclid((LINE / dtype.size()) as i64);
        if self.distant.contains(&id) && self.fetched.borrow_mut().insert((id, varying.id(), line)) {
            address.offset(LOOKAHEAD).prefetch(1);
        }
        address
    }
}

impl<'b> Batch<'_, 'b> {
    pub fn load(&self, load: &Expr) -> Vec<Val<'b>> {
        let (id, offset) = load.as_flat_load().expect("a load");
        let (dtype, scalar) = (load.dtype(), Scalar::storing(load.dtype()));
        let at = |point: &Point<'b>| {
            let address = || self.emitter.address_in(&point.indices, id, dtype, &offset);
            match point.indices.spread(&offset) {
                Spread::Uniform => address().load_masked(scalar, point.scalar_mask()),
                Spread::Strided(stride) if stride == 1 => {
                    let address = self.emitter.streaming(&point.indices, id, dtype, &offset);
                    address.load_masked(scalar.x(point.lanes), point.mask())
                }
                Spread::Strided(stride) if stride == -1 => {
                    load_reversed(address(), scalar.x(point.lanes), point.mask())
                }
                Spread::Strided(stride) if let Some(stride @ 2..=SHORT_STRIDE) = stride.as_usize() => {
                    load_every(stride, address(), scalar.x(point.lanes), point.mask())
                }
                _ if let Some((size, step)) = point.indices.grouping(&offset)
                    && step <= size
                    && point.guard.is_none_or(|guard| guard.lanes() == 1) =>
                {
                    load_groups(size, step, address(), scalar, point)
                }
                _ => self.emitter.arrays[&id].gather(scalar, point.indices.value(&offset), point.mask()),
            }
        };
        let stored = self.load_transposed(id, dtype, &offset).unwrap_or_else(|| self.points.iter().map(at).collect());
        stored.into_iter().map(|bits| from_storage(dtype, bits)).collect()
    }

    /// Reads a square block along its contiguous direction, where the points count through that direction.
    fn load_transposed(&self, id: usize, dtype: DType, offset: &Dim) -> Option<Vec<Val<'b>>> {
        let first = &self.points[0];
        let Spread::Strided(stride) = first.indices.spread(offset) else { return None };
        let square = self.points.len() == first.lanes && first.lanes.is_power_of_two() && first.guard.is_none();
        if !square || stride == 1 || offset.stride(self.jammed.as_ref()?)? != 1 {
            return None;
        }
        let line = |lane: usize| {
            let address = self.emitter.address_in(&first.indices, id, dtype, &(offset + &stride * lane));
            address.load_masked(Scalar::storing(dtype).x(first.lanes), first.active.map(|active| active.gt(lane)))
        };
        Some(transpose((0..first.lanes).map(line).collect()))
    }

    pub fn assign(&mut self, target: &Expr, value: &Expr) {
        let (id, offset) = target.as_flat_load().expect("the target is a load");
        // A store rounds, so nothing need do that before it.
        let unrounded = value.as_map(MapOp::RoundingCast).filter(|_| value.dtype() == target.dtype());
        let value = unrounded.map(|args| &args[0]).filter(|arg| arg.dtype() == DType::F32).unwrap_or(value);
        for (value, point) in izip!(self.value(value), &self.points) {
            let bits = to_storage(target.dtype(), value);
            match point.indices.spread(&offset) {
                Spread::Uniform => self.emitter.address_in(&point.indices, id, target.dtype(), &offset).store(bits),
                Spread::Strided(stride) if stride == 1 => {
                    let address = self.emitter.streaming(&point.indices, id, target.dtype(), &offset);
                    address.store_masked(bits.splat(point.lanes), point.mask())
                }
                _ => self.emitter.arrays[&id].scatter(point.indices.value(&offset), bits, point.mask()),
            }
        }
    }
}

/// Reads from an address downwards.
fn load_reversed<'b>(address: Val<'b>, ty: Type, mask: Option<Val<'b>>) -> Val<'b> {
    let reversed = |vector: Val<'b>| vector.shuffle(vector, (0..ty.lanes).rev());
    let mask = mask.map(|mask| if mask.lanes() == 1 { mask } else { reversed(mask) });
    reversed(address.element(ty.scalar, 1 - ty.lanes as i64).load_masked(ty, mask))
}

/// Reads one element for each group of `size` lanes, `step` elements apart, touching no other.
fn load_groups<'b>(size: usize, step: usize, address: Val<'b>, scalar: Scalar, point: &Point<'b>) -> Val<'b> {
    let lanes = point.lanes;
    if size >= lanes {
        return address.load_masked(scalar, point.scalar_mask());
    }
    let [never, always] = [0, 1].map(|holds| address.builder().int(Scalar::Bool.x(lanes), holds));
    let first_lanes = (0..lanes).map(|at| if at.is_multiple_of(step) { (at / step * size).min(lanes) } else { lanes });
    let mask = point.mask().unwrap_or(always).splat(lanes).shuffle(never, first_lanes);
    let all = address.load_masked(scalar.x(lanes), Some(mask));
    all.shuffle(all, (0..lanes).map(|lane| lane / size * step))
}

/// Reads every `stride`th element, touching no other.
fn load_every<'b>(stride: usize, address: Val<'b>, ty: Type, mask: Option<Val<'b>>) -> Val<'b> {
    let [never, always] = [0, 1].map(|holds| address.builder().int(Scalar::Bool.x(ty.lanes), holds));
    let spread = (0..ty.lanes * stride).map(|at| if at.is_multiple_of(stride) { at / stride } else { ty.lanes });
    let mask = mask.unwrap_or(always).splat(ty.lanes).shuffle(never, spread);
    let all = address.load_masked(ty.scalar.x(mask.lanes()), Some(mask));
    all.shuffle(all, (0..all.lanes()).step_by(stride))
}

/// Each round interleaves the first half of the vectors with the second; log2(n) rounds transpose n of them.
fn transpose(mut lines: Vec<Val>) -> Vec<Val> {
    let (size, half) = (lines.len(), lines.len() / 2);
    let interleaved = |from: usize| (from..from + half).flat_map(move |lane| [lane, lane + size]);
    for _ in 0..size.ilog2() {
        let pairs = izip!(&lines[..half], &lines[half..]);
        lines = pairs.flat_map(|(a, &b)| [0, half].map(|from| a.shuffle(b, interleaved(from)))).collect_vec();
    }
    lines
}
