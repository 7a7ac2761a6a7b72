//! Operators that take regular parts of a tensor.

use super::prelude::*;

operators! {
    /// Takes a strided range of some axes. Before opset 10 its arguments are attributes.
    Slice { starts: Option<Vec<i64>>, ends: Option<Vec<i64>>, axes: Option<Vec<i64>> }
    /// Cuts an axis into parts of given lengths, or else of equal length but for the last.
    Split { axis: i64 = 0, split: Option<Vec<i64>>, num_outputs: Option<i64> }
    /// Keeps the part of each matrix on one side of a diagonal, and zeroes the rest.
    Trilu { upper: bool = true }
}

/// The entries of an axis that a slice takes.
struct Progression {
    first: Dim,
    step: Dim,
    count: Dim,
}

impl Progression {
    fn new(b: &mut Builder, size: &Dim, start: &Expr, end: &Expr, step: &Expr) -> Result<Progression> {
        let (start, end) = (position(b, start, size)?, position(b, end, size)?);
        let (size, step) = (Expr::index(size), step.max(-Dim::LIMIT).min(Dim::LIMIT));
        let stride = b.integer(&step.abs())?;
        b.require_at_most(1, stride, "a step is 0")?;
        let forward = step.gt(0);
        let first = forward.select(start.max(0), start.max(0).min(&size - 1));
        let span = forward.select(end.min(size) - &first, &first - end.max(-1));
        let count = b.size(&((span.max(0) + step.abs() - 1) / step.abs()))?;
        Ok(Progression { first: b.size(&first)?, step: b.integer(&step)?, count })
    }
}

/// A bound of a slice, counted from the start of the axis.
fn position(b: &mut Builder, bound: &Expr, size: &Dim) -> Result<Expr> {
    // For an open end, exporters write the extreme of some integer type, or else a billion.
    const OPEN: u64 = 1_000_000_000;
    match b.known(bound).map(|bound| bound.as_i64()) {
        Some(None) => Ok(wrapped(bound.clone(), size)),
        Some(Some(bound)) if bound.unsigned_abs() >= OPEN && size.as_i64().is_none() => {
            if bound.unsigned_abs() <= Dim::LIMIT as u64 {
                b.require_at_most(size + 1, bound.abs(), "an axis is longer than the open end of its slice")?;
            }
            Ok(if bound > 0 { Expr::index(size) } else { Expr::index(-1) })
        }
        // The distance between two bounds must not overflow.
        _ => Ok(wrapped(bound.max(-2 * Dim::LIMIT).min(Dim::LIMIT), size)),
    }
}

impl Expand for Slice {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let starts = attribute_or_elements(b, &self.starts, call, 1, "starts")?;
        let ends = attribute_or_elements(b, &self.ends, call, 2, "ends")?;
        let given = attribute_or_operand(b, &self.axes, call, 3, "the axes")?;
        let axes = axes(&given.unwrap_or_else(|| (0..starts.len() as i64).collect()), x.rank())?;
        let steps = match call.optional(4)? {
            Some(steps) => b.elements(&steps, "steps")?,
            None => vec![Expr::index(1); starts.len()],
        };
        let lengths = [starts.len(), ends.len(), axes.len(), steps.len()];
        ensure!(lengths.iter().all_equal(), "starts, ends, axes and steps have the lengths {}", repr(&lengths));

        let whole = |size: &Dim| Progression { first: Dim::ZERO, step: Dim::ONE, count: size.clone() };
        let mut taken = x.shape().iter().map(whole).collect_vec();
        for (k, &axis) in axes.iter().enumerate() {
            taken[axis] = Progression::new(b, &x.shape()[axis], &starts[k], &ends[k], &steps[k])?;
        }
        let shape: Shape = taken.iter().map(|taken| &taken.count).collect();
        let index = |i: &[Dim]| taken.iter().zip(i).map(|(taken, i)| &taken.first + i * &taken.step).collect_vec();
        Ok(b.compute(shape, |i| x.at(&index(i)))?.into())
    }
}

impl Expand for Split {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let axis = axis(self.axis, x.rank())?;
        let (size, parts) = (&x.shape()[axis], call.result_count());
        ensure!(parts > 0, "it has no outputs");
        ensure!(self.num_outputs.is_none_or(|stated| stated == parts as i64), "num_outputs must be {parts}");
        let lengths = match (&self.split, call.optional(1)?.filter(|split| split.shape().count() != 0)) {
            (Some(split), _) => split.iter().map(|&length| Dim::from(length)).collect(),
            (None, Some(split)) => b.sizes(&split, "split")?,
            (None, None) if call.opset < 18 => vec![b.exact_quotient(size, parts, "the parts are not equal")?; parts],
            (None, None) => {
                let length = size.div_ceil(parts);
                [vec![length.clone(); parts - 1], vec![size - length * (parts - 1)]].concat()
            }
        };
        ensure!(lengths.len() == parts, "split has {} entries for {parts} outputs", lengths.len());
        lengths.iter().try_for_each(|length| b.check_shape(&[length.clone()].into()))?;
        b.require_equal(lengths.iter().sum::<Dim>(), size, "the parts do not add up to the axis")?;
        let starts = lengths.iter().scan(Dim::ZERO, |start, length| Some(std::mem::replace(start, &*start + length)));
        starts.zip(&lengths).map(|(start, length)| b.narrow(&x, axis, start, length)).collect()
    }
}

impl Expand for Trilu {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        ensure!(x.rank() >= 2, "{} holds no matrices", x.ty());
        let k = call.optional(1)?.map_or(Ok(Expr::index(0)), |k| b.only_element(&k, "k"))?;
        let triangle = b.compute(x.shape(), |i| {
            let diagonal = Expr::index(&i[x.rank() - 1] - &i[x.rank() - 2]);
            if self.upper { diagonal.ge(k) } else { diagonal.le(k) }.select(x.at(i), 0)
        });
        Ok(triangle?.into())
    }
}
