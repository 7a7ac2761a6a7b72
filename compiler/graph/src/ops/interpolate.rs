//! Reading a tensor between its elements, shared by resizing and sampling.

use super::prelude::*;

choices! {
    /// How a value between elements is made from those around it.
    Interpolation { Nearest = "nearest", Linear = "linear" | "bilinear", Cubic = "cubic" | "bicubic" }
}

/// The weight of an element, by its distance from the point that is read.
#[derive(Clone, Copy)]
pub(crate) enum Filter {
    Linear,
    /// Keys' cubic, with its slope at distance 1.
    Cubic(f32),
}

impl Filter {
    /// The distance from which the weight is 0.
    pub(crate) fn radius(self) -> i64 {
        match self {
            Filter::Linear => 1,
            Filter::Cubic(_) => 2,
        }
    }

    pub(crate) fn weight(self, offset: Expr) -> Expr {
        let x = offset.abs();
        let Filter::Cubic(slope) = self else { return (-x + 1).max(0) };
        let slope = f64::from(slope);
        let near = (&x * (slope + 2.0) - (slope + 3.0)) * &x * &x + 1;
        let far = (&x - 1) * (&x - 2) * (&x - 2) * slope;
        x.ge(2).select(x.like(0), x.lt(1).select(near, far))
    }

    /// The position and weight of one of the `2 * radius` elements around a point.
    pub(crate) fn tap(self, point: &Expr, tap: &Dim) -> (Expr, Expr) {
        let position = point.floor() + number(tap + 1 - self.radius(), point.dtype());
        (position.clone(), self.weight(position - point))
    }
}

/// A weight, or 0 if its position is off an axis of this size.
pub(crate) fn zero_outside(position: &Expr, weight: Expr, size: &Dim) -> Expr {
    (position.lt(0) | position.ge(number(size, position.dtype()))).select(weight.like(0), weight)
}

/// The `int64` position on an axis of this size that is closest to a whole number.
pub(crate) fn clamped(position: Expr, size: &Dim) -> Expr {
    position.cast(DType::I64).min(Expr::index(size - 1)).max(0)
}

/// `body(index)` for an index from the data, each position paired with the size of its axis.
pub(crate) fn lookup_all(positions: &[(Expr, &Dim)], body: impl FnOnce(&[Dim]) -> Expr) -> Expr {
    let vars = positions.iter().map(|(_, size)| kiln_tensor::Var::fresh(*size)).collect_vec();
    let element = body(&vars.iter().map(kiln_tensor::Var::index).collect_vec());
    vars.into_iter().zip(positions).rev().fold(element, |inner, (var, (at, _))| inner.looked_up(var, at.clone()))
}

/// For each of many places, the elements along one axis that it reads and their weights.
pub(crate) struct Taps {
    /// By tap, and then by place.
    positions: Array,
    weights: Array,
    /// The size of the axis.
    size: Dim,
}

impl Taps {
    /// Tabulates the position and weight that `tap(number, place)` gives. A position off the axis moves to its end.
    pub(crate) fn new(
        b: &mut Builder,
        size: &Dim,
        count: impl Into<Dim>,
        places: &[Dim],
        tap: impl Fn(&Dim, &[Dim]) -> (Expr, Expr),
    ) -> Result<Taps> {
        let shape = Shape::from([&[count.into()], places].concat());
        let positions = b.compute(&shape, |i| clamped(tap(&i[0], &i[1..]).0, size))?;
        let weights = b.compute(&shape, |i| tap(&i[0], &i[1..]).1)?;
        Ok(Taps { positions, weights, size: size.clone() })
    }

    /// The same taps, with the weights of each place scaled to sum to 1.
    pub(crate) fn normalised(self, b: &mut Builder) -> Result<Taps> {
        let totals = b.reduce(ReduceOp::Sum, &self.weights, &[0], true)?;
        let weights = b.map([&self.weights, &totals], |[weight, total]| weight / total.differs(0).select(total, 1))?;
        Ok(Taps { weights, ..self })
    }

    /// Combines the weighted `element(index)` over the taps of a place along each of some axes.
    ///
    /// An element of weight 0 counts as 0, even if it is not finite.
    pub(crate) fn combine(op: ReduceOp, axes: &[(&Taps, &[Dim])], element: impl FnOnce(&[Dim]) -> Expr) -> Expr {
        let counts = axes.iter().map(|(taps, _)| taps.weights.shape()[0].clone()).collect_vec();
        Expr::reduce(op, &counts, |k| {
            let entries =
                || axes.iter().zip(k).map(|(&(taps, place), tap)| (taps, spliced(place, 0..0, &[tap.into()])));
            let positions = entries().map(|(taps, at)| (taps.positions.at(&at), &taps.size)).collect_vec();
            let value = lookup_all(&positions, element);
            let weight = entries().map(|(taps, at)| taps.weights.at(&at)).reduce(|a, b| a * b);
            weight.into_iter().fold(value, |value, weight| weight.differs(0).select(value * &weight, 0))
        })
    }
}
