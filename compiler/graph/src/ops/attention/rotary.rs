//! Rotary position embeddings.

use super::heads::{join_heads, sizes, split_heads};
use crate::ops::prelude::*;

operators! {
    /// Turns pairs of features of each head by angles that depend on the token's position.
    RotaryEmbedding { num_heads: i64 = 0, rotary_embedding_dim: i64 = 0, interleaved: bool = false }
}

/// The cosine and the sine of the angle of each pair of features, each `[batch, token, pair]` or broadcast to that.
pub(crate) struct Angles(pub(crate) [Array; 2]);

impl Angles {
    /// The rows of tables of cosines and sines that `positions` names for each `[batch, token]`.
    pub(crate) fn at_positions(b: &mut Builder, tables: &[Array; 2], positions: &Array) -> Result<Angles> {
        ensure!(positions.dtype().is_integer(), "positions must be integers, not {}", positions.dtype());
        let [batch, tokens] = sizes(positions, "position_ids")?;
        let mut rows = |table: &Array| {
            let [length, pairs] = sizes(table, "a table of cosines or sines")?;
            b.compute([batch.clone(), tokens.clone(), pairs], |i| {
                Expr::lookup(positions.at(&i[..2]).cast(DType::I64), &length, |row| table.at(&[row, i[2].clone()]))
            })
        };
        Ok(Angles([rows(&tables[0])?, rows(&tables[1])?]))
    }

    /// Turns the first `pairs` pairs of features of heads. A pair is two neighbours if `interleaved` is set, and
    /// otherwise one feature from each half of those that turn.
    pub(crate) fn rotate(&self, b: &mut Builder, x: &Array, pairs: &Dim, interleaved: bool) -> Result<Array> {
        let [batch, heads, tokens, size] = sizes(x, "the input")?;
        let turned = pairs * 2;
        b.require_at_most(&turned, &size, "a head has fewer features than are to be rotated")?;
        let mut fitted = |table: &Array| {
            let [.., columns] = sizes::<3>(table, "the cosines and sines of each token")?;
            b.require_at_most(pairs, columns, "there are fewer angles than pairs of features")?;
            let used = b.narrow(table, 2, 0, pairs)?;
            b.broadcast(&used, &[batch.clone(), tokens.clone(), pairs.clone()])
        };
        let (cosines, sines) = (fitted(&self.0[0])?, fitted(&self.0[1])?);

        // A pair's two members have an axis of their own, which keeps every index linear.
        let (pair, member) = if interleaved { (3, 4) } else { (4, 3) };
        let features = Shape::from(if interleaved { [pairs.clone(), 2.into()] } else { [2.into(), pairs.clone()] });
        let rotated = b.compute([&x.shape()[..3], &features[..]].concat(), |i| {
            let feature = |i: &[Dim]| widened(x.at(&spliced(i, 3..5, &[features.offset(&i[3..])])));
            let angle = [i[0].clone(), i[2].clone(), i[pair].clone()];
            let partner = feature(&replaced(i, member, Dim::ONE - &i[member])) * widened(sines.at(&angle));
            let sign = number(&i[member] * 2 - 1, partner.dtype());
            (feature(i) * widened(cosines.at(&angle)) + partner * sign).cast(x.dtype())
        })?;
        let rotated = b.reshape(&rotated, [batch, heads, tokens, turned.clone()])?;
        if turned == size {
            return Ok(rotated);
        }
        let rest = b.narrow(x, 3, &turned, size - &turned)?;
        b.concat(&[rotated, rest], 3)
    }
}

impl RotaryEmbedding {
    /// Rotates heads, which lie side by side if `x` has 3 axes.
    pub(crate) fn apply(&self, b: &mut Builder, x: &Array, angles: &Angles) -> Result<Array> {
        let heads = if x.rank() == 3 { split_heads(b, x, self.num_heads)? } else { x.clone() };
        let [.., size] = sizes::<4>(&heads, "the input")?;
        let stated = self.rotary_embedding_dim;
        ensure!((0..=Dim::LIMIT).contains(&stated), "rotary_embedding_dim cannot be {stated}");
        let turned = if stated == 0 { size } else { stated.into() };
        let pairs = b.exact_quotient(&turned, 2, "an odd number of features cannot be rotated")?;
        let rotated = angles.rotate(b, &heads, &pairs, self.interleaved)?;
        if x.rank() == 3 { join_heads(b, &rotated) } else { Ok(rotated) }
    }
}

impl Expand for RotaryEmbedding {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, cosines, sines] = call.inputs()?;
        let angles = match call.optional(3)? {
            Some(positions) => Angles::at_positions(b, &[cosines, sines], &positions)?,
            None => Angles([cosines, sines]),
        };
        Ok(self.apply(b, &x, &angles)?.into())
    }
}
