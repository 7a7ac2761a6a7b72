//! Max pooling over regions of interest.

use super::prelude::*;

operators! {
    /// Divides each region `[item, left, top, right, bottom]` into a grid of bins, and takes the greatest of each.
    MaxRoiPool { pooled_shape: Vec<i64>, spatial_scale: f32 = 1.0 }
}

/// Where the bins of every region lie along one axis.
struct Bins {
    /// By region and bin, the first position.
    starts: Array,
    /// By region and bin, the position after the last.
    ends: Array,
    /// The length of the longest.
    longest: Dim,
}

impl MaxRoiPool {
    /// The `count` bins along an axis of this size, whose lower edge is in the given column of the regions.
    fn bins(&self, b: &mut Builder, regions: &Array, column: usize, count: i64, size: &Dim) -> Result<Bins> {
        let pixel = |region: &Dim, column: usize| {
            let scaled = widened(regions.at(&[region.clone(), column.into()])) * self.spatial_scale;
            (&scaled + scaled.lt(0).select(scaled.like(-0.5), 0.5)).trunc()
        };
        let shape = [regions.shape()[0].clone(), count.into()];
        let mut edges = |shift: i64, round: fn(&Expr) -> Expr| {
            b.compute(shape.clone(), |i| {
                let (low, high) = (pixel(&i[0], column), pixel(&i[0], column + 2));
                let offset = (high - &low + 1).max(1) / count * number(&i[1] + shift, low.dtype());
                (round(&offset) + low).cast(DType::I64).max(0).min(Expr::index(size))
            })
        };
        let (starts, ends) = (edges(0, Expr::floor)?, edges(1, Expr::ceil)?);
        let longest = b.size(&Expr::reduce(ReduceOp::Max, &shape, |i| ends.at(i) - starts.at(i)))?;
        Ok(Bins { starts, ends, longest })
    }
}

impl Bins {
    fn is_empty(&self, bin: &[Dim]) -> Expr {
        self.ends.at(bin).le(self.starts.at(bin))
    }

    /// Position `k` of a bin. Short bins repeat their last one.
    fn position(&self, bin: &[Dim], k: &Dim) -> Expr {
        (self.starts.at(bin) + Expr::index(k)).min(self.ends.at(bin) - 1).max(0)
    }
}

impl Expand for MaxRoiPool {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, regions] = call.inputs()?;
        let ([items, channels, height, width], [count, _]) = (&x.shape()[..], &regions.shape()[..]) else {
            return Err(invalid!("{} must have 4 axes, and {} must have 2", x.ty(), regions.ty()));
        };
        b.require_shape(&regions, &[count.clone(), 5.into()], "the regions")?;
        let [down @ (1..), across @ (1..)] = self.pooled_shape[..] else {
            return Err(invalid!("pooled_shape must be two positive sizes"));
        };
        let (rows, columns) = (self.bins(b, &regions, 2, down, height)?, self.bins(b, &regions, 1, across, width)?);
        let pooled = b.compute([count.clone(), channels.clone(), down.into(), across.into()], |i| {
            let (row, column) = ([i[0].clone(), i[2].clone()], [i[0].clone(), i[3].clone()]);
            let greatest = Expr::lookup(regions.at(&[i[0].clone(), Dim::ZERO]).cast(DType::I64), items, |item| {
                Expr::reduce(ReduceOp::Max, &[rows.longest.clone(), columns.longest.clone()], |k| {
                    Expr::lookup(rows.position(&row, &k[0]), height, |down| {
                        let element = |across| x.at(&[item, i[1].clone(), down, across]);
                        Expr::lookup(columns.position(&column, &k[1]), width, element)
                    })
                })
            });
            (!(rows.is_empty(&row) | columns.is_empty(&column))).select(greatest, 0)
        });
        Ok(pooled?.into())
    }
}
