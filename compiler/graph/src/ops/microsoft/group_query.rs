//! The attention of decoders, over a cache in which each item of the batch has its own length.

use super::attention::three_parts;
use crate::ops::attention::heads::{
    Band, Heads, biased, capped, head_size, join_heads, masked, sizes, split_heads, weights,
};
use crate::ops::attention::rotary::Angles;
use crate::ops::prelude::*;

operators! {
    /// Rotates new queries and keys, writes the keys and values into a cache, and attends over that.
    GroupQueryAttention {
        num_heads: i64,
        kv_num_heads: i64,
        scale: f32 = 0.0,
        softcap: f32 = 0.0,
        causal: bool = true,
        local_window_size: i64 = -1,
        do_rotary: bool = false,
        rotary_interleaved: bool = false,
        smooth_softmax: i64 = -1,
        qk_output: bool = false,
        k_quant_type: CacheQuantisation = CacheQuantisation::None,
        v_quant_type: CacheQuantisation = CacheQuantisation::None,
    }
}

choices! {
    /// How a cache of keys or values is quantised. Only caches of floats are supported.
    CacheQuantisation { None = "NONE" }
}

/// A cache of `capacity` tokens that holds, for each item, `starts[item]` past ones, the new ones and then zeros.
fn cache(b: &mut Builder, past: Option<Array>, new: &Array, starts: &Array, capacity: &Dim) -> Result<Array> {
    let tokens = &new.shape()[2];
    if let Some(past) = &past {
        let [.., length, _] = sizes::<4>(past, "a cache")?;
        b.require_shape(past, &replaced(new.shape(), 2, length), "a cache")?;
    }
    b.compute(replaced(new.shape(), 2, capacity), |i| {
        let (token, zero) = (Expr::index(&i[2]) - starts.at(&i[..1]), Expr::int(new.dtype(), 0));
        let earlier = past.map_or(zero.clone(), |past| past.at_or(i, zero));
        let nearest = token.max(0).min(Expr::index(tokens - 1));
        let later =
            token.lt(Expr::index(tokens)).select(Expr::lookup(nearest, tokens, |at| new.at(&replaced(i, 2, at))), 0);
        token.lt(0).select(earlier, later)
    })
}

/// The position of each new token: from `starts` on, unless positions are given. In a first prompt, whose tokens are all
/// there are, only the first given position counts and the others follow it.
fn positions(b: &mut Builder, given: Option<Array>, starts: &Array, tokens: &Dim, longest: &Dim) -> Result<Array> {
    let shape = [starts.shape()[0].clone(), tokens.clone()];
    let Some(given) = given else { return b.compute(shape, |i| starts.at(&i[..1]) + Expr::index(&i[1])) };
    let (given, is_first_prompt) = (b.broadcast(&given, &shape)?, Expr::index(longest - tokens).equals(0));
    b.compute(shape, |i| is_first_prompt.select(given.at(&[Dim::ZERO, Dim::ZERO]) + Expr::index(&i[1]), given.at(i)))
}

impl GroupQueryAttention {
    /// The new queries, keys and values as heads.
    fn projections(&self, b: &mut Builder, call: &Call) -> Result<[Array; 3]> {
        let counts = [self.num_heads, self.kv_num_heads, self.kv_num_heads];
        ensure!(counts.iter().all(|count| (1..=i32::MAX.into()).contains(count)), "there must be at least one head");
        let parts = if call.optional(1)?.is_some() {
            call.inputs::<3>()?.to_vec()
        } else {
            let packed = call.input(0)?;
            let size = head_size(b, &sizes::<3>(&packed, "the packed input")?[2], counts.iter().sum())?;
            three_parts(b, &packed, &counts.map(|count| &size * count))?
        };
        let mut heads = |part: usize| split_heads(b, &parts[part], counts[part]);
        Ok([heads(0)?, heads(1)?, heads(2)?])
    }

    /// Rotates new queries and keys, which are among at most `longest` tokens.
    fn rotated(
        &self,
        b: &mut Builder,
        call: &Call,
        [query, key]: [Array; 2],
        starts: &Array,
        longest: &Dim,
    ) -> Result<[Array; 2]> {
        let given = call.optional(9)?;
        if !self.do_rotary {
            return Ok([query, key]);
        }
        let positions = positions(b, given, starts, &query.shape()[2], longest)?;
        let tables = [call.input(7)?, call.input(8)?];
        let ([_, pairs], angles) = (sizes(&tables[0], "cos_cache")?, Angles::at_positions(b, &tables, &positions)?);
        let mut rotate = |x| angles.rotate(b, x, &pairs, self.rotary_interleaved);
        Ok([rotate(&query)?, rotate(&key)?])
    }

    /// The score of each head that belongs to no key, if there is one.
    fn sink(&self, b: &mut Builder, call: &Call) -> Result<Option<Array>> {
        let shape = [self.num_heads.into()];
        match call.optional(11)? {
            Some(sink) => b.require_shape(&sink, &shape, "head_sink").map(|()| Some(sink)),
            None => (self.smooth_softmax == 1).then(|| b.compute(shape, |_| Expr::int(DType::F32, 0))).transpose(),
        }
    }
}

impl Expand for GroupQueryAttention {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        ensure!(!self.qk_output, "qk_output is not supported");
        let [query, new_key, new_value] = self.projections(b, call)?;
        let [batch, _, tokens, _] = sizes(&query, "the queries")?;
        b.require_equal(&new_key.shape()[2], &tokens, "there must be as many new keys as queries")?;
        b.require_at_most(1, &tokens, "there are no new tokens")?;
        let last_keys = b.reshape(&call.input(5)?, [batch])?;
        let lengths = b.map([&last_keys], |[last]| last.cast(DType::I64) + 1)?;
        let starts = b.map([&lengths], |[length]| (length - Expr::index(&tokens)).max(0))?;
        let longest = b.only_element(&call.input(6)?, "total_sequence_length")?;
        let longest = b.checked_size(&longest, "total_sequence_length is negative")?;
        let [query, new_key] = self.rotated(b, call, [query, new_key], &starts, &longest)?;

        let (past_key, past_value) = (call.optional(3)?, call.optional(4)?);
        let capacity = past_key.as_ref().and_then(|past| past.shape().get(2)).unwrap_or(&longest).maximum(&longest);
        let key = cache(b, past_key, &new_key, &starts, &capacity)?;
        let value = cache(b, past_value, &new_value, &starts, &capacity)?;
        let (used_keys, used_values) = (b.narrow(&key, 2, 0, &longest)?, b.narrow(&value, 2, 0, &longest)?);
        let heads = Heads::new(b, &query, &used_keys, &used_values)?;

        let scores = heads.scores(b, (self.scale != 0.0).then_some(self.scale))?;
        let scores = capped(b, &scores, self.softcap)?;
        let scores = biased(b, scores, call.optional(10)?)?;
        let scores = masked(b, &scores, |i| Expr::index(&i[3]).lt(lengths.at(&i[..1])))?;
        let before = (self.local_window_size > 0).then(|| self.local_window_size - 1);
        let band = Band { before, after: self.causal.then_some(0) };
        let scores = band.mask(b, scores, |item| starts.at(std::slice::from_ref(item)))?;
        let sink = self.sink(b, call)?;
        let weights = weights(b, &scores, sink.as_ref())?;
        let mixed = heads.mix(b, &weights)?;
        Ok([join_heads(b, &mixed)?, key, value].into())
    }
}
