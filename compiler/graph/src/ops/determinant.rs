//! Determinants.

use super::prelude::*;
use super::routines::{Buffer, Frame, TensorType, Val, routine};

operators! {
    /// The determinant of each square matrix in the last two axes.
    Det {}
}

/// The determinant of a matrix, which Gaussian elimination with partial pivoting destroys.
fn eliminate<'b>(f: &Frame<'b>, matrix: Buffer<'b>, size: Val<'b>) -> Val<'b> {
    let row = |index: Val<'b>| matrix.skip(index * size);
    f.fold(size, matrix.number(1.0), |column, product| {
        let magnitude = |index: Val<'b>| row(index).get(column).abs();
        let best = f.fold(size - column, column, |below, best| {
            magnitude(column + below).gt(magnitude(best)).select(column + below, best)
        });
        f.code().for_range(column, size, 1, |at| {
            let displaced = row(column).get(at);
            row(column).set(at, row(best).get(at));
            row(best).set(at, displaced);
        });
        let pivot = row(column).get(column);
        f.code().for_range(column + 1, size, 1, |below| {
            let factor = pivot.ne(0.0).select(row(below).get(column) / pivot, 0.0);
            f.code().for_range(column + 1, size, 1, |at| row(below).update(at, |x| x - factor * row(column).get(at)));
        });
        product * best.eq(column).select(pivot, -pivot)
    })
}

impl Expand for Det {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let [batch @ .., rows, columns] = &x.shape()[..] else { return Err(invalid!("{} holds no matrix", x.ty())) };
        ensure!(x.dtype().is_float(), "{} are not floats", x.dtype());
        let size = b.require_equal(rows, columns, "the matrices are not square")?;
        let precise = b.cast(&x, DType::F64)?;
        let result = TensorType::new(DType::F64, batch);
        let [determinants] = routine(b, "determinant", [&precise], [result], |f, [x], [determinants]| {
            let scratch = f.scratch(DType::F64, &size * &size);
            f.each_shared(batch.iter().product::<Dim>(), &size * &size * 16, |matrix| {
                let size = f.size(&size);
                scratch.copy_from(x.skip(matrix * size * size), size * size);
                determinants.set(matrix, eliminate(f, scratch, size));
            });
        })?;
        Ok(b.cast(&determinants, x.dtype())?.into())
    }
}
