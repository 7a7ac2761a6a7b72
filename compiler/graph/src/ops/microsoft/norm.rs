//! Layer norms with the sums that come before them.

use crate::ops::attention::heads::sizes;
use crate::ops::norm::{LayerNormalization, rms_normalise, stashed};
use crate::ops::prelude::*;
use crate::ops::quantised::codes::{Codes, Quantised, per_tensor};

operators! {
    /// The forerunner of `RMSNormalization`. Also gives the factor of each row.
    SimplifiedLayerNormalization { axis: i64 = -1, epsilon: f32 = 1e-5, stash_type: DType = DType::F32 }
    /// The layer norm of the sum of an input, a residual and a bias. Also gives the statistics and that sum.
    SkipLayerNormalization { epsilon: f32 = 1e-12 }
    /// Like [`SkipLayerNormalization`], without centring.
    SkipSimplifiedLayerNormalization { epsilon: f32 = 1e-12 }
    /// The layer norm of the embeddings of words, positions and segments. Also gives the number of words in each item of
    /// the batch, and the sum of the embeddings.
    EmbedLayerNormalization { epsilon: f32 = 1e-12, mask_index_type: i64 = 1 }
    /// [`EmbedLayerNormalization`] with quantised tables and parameters.
    QEmbedLayerNormalization { epsilon: f32 = 1e-12 }
}

fn layer_norm(b: &mut Builder, x: &Array, epsilon: f32, scale: &Array, bias: Option<&Array>) -> Result<[Array; 3]> {
    LayerNormalization { axis: -1, epsilon, stash_type: DType::F32 }.apply(b, x, scale, bias)
}

/// The sum of the first two operands and of the bias at a position.
fn residual_sum(b: &mut Builder, call: &Call, bias: usize) -> Result<Array> {
    let biased = plus(b, call.input(0)?, call.optional(bias)?.as_ref())?;
    plus(b, biased, Some(&call.input(1)?))
}

impl Expand for SimplifiedLayerNormalization {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, scale] = call.inputs()?;
        let axes = (axis(self.axis, x.rank())?..x.rank()).collect_vec();
        let precise = stashed(b, &x, self.stash_type)?;
        let (result, factor) = rms_normalise(b, &precise, &axes, self.epsilon, (&scale, None), scale.dtype())?;
        Ok([result, b.cast(&factor, self.stash_type)?].into())
    }
}

impl Expand for SkipLayerNormalization {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let sum = residual_sum(b, call, 4)?;
        let [result, mean, factor] = layer_norm(b, &sum, self.epsilon, &call.input(2)?, call.optional(3)?.as_ref())?;
        Ok([result, mean, factor, sum].into())
    }
}

impl Expand for SkipSimplifiedLayerNormalization {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let (sum, scale) = (residual_sum(b, call, 3)?, call.input(2)?);
        let last = axis(-1, sum.rank())?;
        let (result, factor) = rms_normalise(b, &sum, &[last], self.epsilon, (&scale, None), sum.dtype())?;
        let mean = b.compute(factor.shape(), |_| Expr::int(DType::F32, 0))?;
        Ok([result, mean, b.cast(&factor, DType::F32)?, sum].into())
    }
}

/// The rows of a table that `ids`, `[batch, token]`, names.
fn embedded(b: &mut Builder, table: &Array, ids: &Array) -> Result<Array> {
    ensure!(ids.dtype().is_integer(), "ids must be integers, not {}", ids.dtype());
    let ([rows, features], [batch, tokens]) = (sizes(table, "a table of embeddings")?, sizes(ids, "the ids")?);
    b.compute([batch, tokens, features], |i| {
        Expr::lookup(ids.at(&i[..2]).cast(DType::I64), &rows, |row| table.at(&[row, i[2].clone()]))
    })
}

/// The results of an embedding layer. `real` gives the numbers in a part of the operand at a position.
fn embed(
    b: &mut Builder,
    call: &Call,
    epsilon: f32,
    positions: Option<Array>,
    real: impl Fn(&mut Builder, usize, Array) -> Result<Array>,
) -> Result<Results> {
    let ids = call.input(0)?;
    let [batch, tokens] = sizes(&ids, "input_ids")?;
    let positions = positions.map_or_else(|| b.compute([Dim::ONE, tokens], |i| Expr::index(&i[1])), Ok)?;
    let mut rows =
        |table: usize, ids: &Array| embedded(b, &call.input(table)?, ids).and_then(|rows| real(b, table, rows));
    let (words, places) = (rows(2, &ids)?, rows(3, &positions)?);
    let segments = call.optional(1)?.map(|ids| rows(4, &ids)).transpose()?;
    let sum = plus(b, words, Some(&places))?;
    let sum = plus(b, sum, segments.as_ref())?;
    let (scale, bias) = (real(b, 5, call.input(5)?)?, real(b, 6, call.input(6)?)?);
    let [result, ..] = layer_norm(b, &sum, epsilon, &scale, Some(&bias))?;

    let lengths = match call.optional(7)? {
        Some(mask) => {
            b.require_shape(&mask, ids.shape(), "the mask")?;
            let is_word = |i: &[Dim]| mask.at(i).equals(1).cast(DType::I32);
            b.reduce_with(ReduceOp::Sum, mask.shape(), &[1], false, is_word, |count, _| count)?
        }
        None => b.compute([batch], |_| Expr::int(DType::I32, 0))?,
    };
    Ok([result, lengths, sum].into())
}

impl Expand for EmbedLayerNormalization {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        embed(b, call, self.epsilon, call.optional(8)?, |_, _, numbers| Ok(numbers))
    }
}

impl Expand for QEmbedLayerNormalization {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        // The five scales, and then the five zero points, follow the mask in the order of their tensors.
        embed(b, call, self.epsilon, None, |b, position, values| {
            let codes = Codes::new(b, values, call.optional(position + 11)?, per_tensor)?;
            Quantised { codes, scale: per_tensor(b, &call.input(position + 6)?)? }.dequantise(b, DType::F32)
        })
    }
}
