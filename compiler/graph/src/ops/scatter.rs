//! Operators that write into a copy of a tensor at indices from the data.

use super::prelude::*;
use super::routines::{BinaryOp, Val, routine};
use super::window::{Window, spatial};

operators! {
    /// Updates one element for each index, at that index along an axis.
    ScatterElements { axis: i64 = 0, reduction: Combine = Combine::Replace }
    /// The older name of [`ScatterElements`].
    Scatter { axis: i64 = 0 }
    /// Updates the slices that tuples of indices name.
    ScatterNd { reduction: Combine = Combine::Replace }
    /// Overwrites a run along an axis of a cache, which starts at its own position in each item of the batch.
    TensorScatter { axis: i64 = -2, mode: CacheMode = CacheMode::Linear }
    /// Puts elements back where `MaxPool` found them, among zeros.
    MaxUnpool { kernel_shape: Vec<i64>, strides: Vec<i64> = Vec::new(), pads: Vec<i64> = Vec::new() }
}

choices! {
    /// How an update joins the element that it lands on.
    Combine { Replace = "none", Add = "add", Mul = "mul", Min = "min", Max = "max", Mean = "mean" }
    /// Whether a run may wrap around the end of the cache.
    CacheMode { Linear = "linear", Circular = "circular" }
}

/// Where updates land, in data seen as rows of equal width.
struct Targets {
    /// The row of each update, in order.
    rows: Array,
    /// The number of rows in the data.
    count: Dim,
    width: Dim,
}

impl Targets {
    /// A target for each index of `shape`, at `positions(index)` along the first `depth` axes of `data`.
    fn new(
        b: &mut Builder,
        data: &Shape,
        depth: usize,
        shape: &[Dim],
        positions: impl FnOnce(&[Dim]) -> Vec<Expr>,
    ) -> Result<Targets> {
        let rows = b.compute(shape, |i| {
            let (mut row, mut checks) = (Expr::index(0), Vec::new());
            for (position, size) in positions(i).into_iter().zip(data.iter()) {
                if !position.as_dim().is_some_and(|at| at.is_within(size)) {
                    checks.push(position.ge(0) & position.lt(Expr::index(size)));
                }
                row = row * Expr::index(size) + position;
            }
            checks.into_iter().fold(row, |row, valid| valid.select(row, -1))
        })?;
        Ok(Targets { rows, count: data[..depth].iter().product(), width: data[depth..].iter().product() })
    }

    /// A copy of `data` with the updates applied in order.
    fn scatter(&self, b: &mut Builder, data: &Array, updates: &Array, combine: Combine) -> Result<Array> {
        let dtype = data.dtype();
        ensure!(updates.dtype() == dtype, "the updates must be {dtype}, not {}", updates.dtype());
        let op = match combine {
            Combine::Mean => return self.average(b, data, updates),
            Combine::Replace => None,
            Combine::Add | Combine::Max if dtype == DType::Bool => Some(BinaryOp::Or),
            Combine::Mul | Combine::Min if dtype == DType::Bool => Some(BinaryOp::And),
            Combine::Add => Some(BinaryOp::Add),
            Combine::Mul => Some(BinaryOp::Mul),
            Combine::Min => Some(BinaryOp::Min),
            Combine::Max => Some(BinaryOp::Max),
        };
        let operands = [data, &self.rows, updates];
        let [result] = routine(b, "scatter", operands, [data.ty().clone()], |f, [data, rows, updates], [result]| {
            // Each part takes the updates that land in its own rows, which keeps their order.
            let [first, end] = f.share(&self.count, self.width.div_floor(4));
            let (count, width) = (f.size(&self.count), f.size(&self.width));
            result.skip(first * width).copy_from(data.skip(first * width), (end - first) * width);
            f.each(f.size(self.rows.shape().count()), |update| {
                let row = rows.get(update);
                let (to, from) = (result.skip(row * width), updates.skip(update * width));
                let apply = || match op {
                    None => to.copy_from(from, width),
                    Some(op) => to.in_vectors(width, |at, lanes| {
                        to.set(at, keeping_nan(op, to.get_lanes(at, lanes, None), from.get_lanes(at, lanes, None)));
                    }),
                };
                f.code().either(row.ge(first) & row.lt(end), apply, || f.checked(row, count, || ()));
            });
        })?;
        Ok(result)
    }

    /// The mean of each element and the updates that land on it. That of integers is rounded down.
    fn average(&self, b: &mut Builder, data: &Array, updates: &Array) -> Result<Array> {
        let dtype = data.dtype();
        ensure!(dtype != DType::Bool, "there is no mean of booleans");
        let mut total = |term: &dyn Fn(Expr) -> Expr| {
            let (data, updates) = (b.map([data], |[x]| term(x))?, b.map([updates], |[x]| term(x))?);
            self.scatter(b, &data, &updates, Combine::Add)
        };
        let count = total(&|_| Expr::index(1))?;
        if dtype.is_float() {
            let sum = total(&|x| x.cast(DType::F64))?;
            return b.map([&sum, &count], |[sum, count]| (sum / count.cast(DType::F64)).cast(dtype));
        }
        // The halves of each integer are summed apart, so that nothing overflows.
        let wide = if dtype.is_signed() { DType::I64 } else { DType::U64 };
        let high = total(&|x| (x.cast(wide) >> 32).cast(DType::I64))?;
        let low = total(&|x| x.cast(DType::I64) & i64::from(u32::MAX))?;
        b.map([&high, &low, &count], |[high, low, count]| {
            let carry = (&high % &count + &count) % &count;
            ((((high - &carry) / &count) << 32) + ((carry << 32) + low) / count).cast(dtype)
        })
    }
}

fn keeping_nan<'b>(op: BinaryOp, old: Val<'b>, new: Val<'b>) -> Val<'b> {
    let combined = old.binary(op, new);
    if new.scalar().is_float() { new.ne(new).select(new, combined) } else { combined }
}

/// The data, the indices, which must be integers, and the updates.
fn operands(call: &Call) -> Result<[Array; 3]> {
    let [x, indices, updates] = call.inputs()?;
    ensure!(indices.dtype().is_integer(), "the indices must be integers, not {}", indices.dtype());
    Ok([x, indices, updates])
}

impl Expand for ScatterElements {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, indices, updates] = operands(call)?;
        let axis = axis(self.axis, x.rank())?;
        let problem = format!("indices of shape {} do not fit data of shape {}", indices.shape(), x.shape());
        ensure!(indices.rank() == x.rank(), "{problem}");
        for other in (0..x.rank()).filter(|&other| other != axis) {
            b.require_at_most(&indices.shape()[other], &x.shape()[other], &problem)?;
        }
        b.require_shape(&updates, indices.shape(), "the updates")?;
        let targets = Targets::new(b, x.shape(), x.rank(), indices.shape(), |i| {
            let mut positions = i.iter().map(Expr::index).collect_vec();
            positions[axis] = wrapped(indices.at(i).cast(DType::I64), &x.shape()[axis]);
            positions
        })?;
        Ok(targets.scatter(b, &x, &updates, self.reduction)?.into())
    }
}

impl Expand for Scatter {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        ScatterElements { axis: self.axis, reduction: Combine::Replace }.expand(b, call)
    }
}

impl Expand for ScatterNd {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, indices, updates] = operands(call)?;
        let problem = format!("indices of shape {} do not fit data of shape {}", indices.shape(), x.shape());
        let (length, tuples) = indices.shape().split_last().ok_or_else(|| invalid!("{problem}"))?;
        let length = length.as_usize().ok_or_else(|| b.needs_constant(&indices, "the length of an index"))?;
        ensure!(length <= x.rank(), "{problem}");
        b.require_shape(&updates, &[tuples, &x.shape()[length..]].concat(), "the updates")?;
        let targets = Targets::new(b, x.shape(), length, tuples, |i| {
            let entry = |k: usize| indices.at(&[i, &[k.into()]].concat()).cast(DType::I64);
            (0..length).map(|k| wrapped(entry(k), &x.shape()[k])).collect()
        })?;
        Ok(targets.scatter(b, &x, &updates, self.reduction)?.into())
    }
}

impl Expand for TensorScatter {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let ([cache, update], starts) = (call.inputs()?, call.optional(2)?);
        let axis = axis(self.axis, cache.rank())?;
        ensure!(axis != 0, "the axis must not be the batch");
        ensure!(update.rank() == cache.rank(), "{} does not fit a cache of {}", update.ty(), cache.ty());
        let (capacity, length) = (&cache.shape()[axis], &update.shape()[axis]);
        b.require_shape(&update, &replaced(cache.shape(), axis, length), "the update")?;
        b.require_at_most(length, capacity, "the cache is shorter than the update")?;
        starts.iter().try_for_each(|starts| b.require_shape(starts, &cache.shape()[..1], "write_indices"))?;
        let targets = Targets::new(b, cache.shape(), axis + 1, &update.shape()[..=axis], |i| {
            let start = starts.map_or(Expr::index(0), |starts| starts.at(&i[..1]).cast(DType::I64));
            let position = match (self.mode, start + Expr::index(&i[axis])) {
                (CacheMode::Linear, position) => position,
                (CacheMode::Circular, position) => wrapped(position % Expr::index(capacity), capacity),
            };
            i[..axis].iter().map(Expr::index).chain([position]).collect()
        })?;
        Ok(targets.scatter(b, &cache, &update, Combine::Replace)?.into())
    }
}

impl Expand for MaxUnpool {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, indices] = call.inputs()?;
        ensure!(indices.dtype() == DType::I64, "the indices must be int64, not {}", indices.dtype());
        b.require_shape(&indices, x.shape(), "the indices")?;
        let window = Window::explicit(&self.kernel_shape, &self.strides, &[], &self.pads);
        let slides = window.unplaced(b, &window.kernel(spatial(&x)?.len())?)?;
        let shape = match call.optional(2)? {
            Some(shape) => b.sizes(&shape, "output_shape")?,
            None => {
                let sizes = slides.iter().zip(spatial(&x)?);
                let sizes = sizes.map(|(slide, size)| slide.position(&(size - 1), &slide.kernel) - &slide.after);
                x.shape()[..2].iter().cloned().chain(sizes).collect()
            }
        };
        ensure!(shape.len() == x.rank(), "output_shape must have {} entries, not {}", x.rank(), shape.len());
        let zeros = b.compute(shape, |_| Expr::int(x.dtype(), 0))?;
        let targets = Targets { rows: indices, count: zeros.shape().count(), width: Dim::ONE };
        Ok(targets.scatter(b, &zeros, &x, Combine::Replace)?.into())
    }
}
