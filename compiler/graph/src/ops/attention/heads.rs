//! The steps that every kind of attention is made of.
//!
//! Queries, keys and values are `[batch, head, token, feature]`, and scores are `[batch, head, query, key]`.

use crate::ops::prelude::*;

/// The axis of the keys in scores.
const KEYS: usize = 3;

/// The sizes of the operand called `what`, which must have `N` axes.
pub(crate) fn sizes<const N: usize>(x: &Array, what: &str) -> Result<[Dim; N]> {
    x.shape().to_vec().try_into().map_err(|_| invalid!("{what} must have {N} axes, not {}", x.rank()))
}

/// The number of features in each of `count` heads.
pub(crate) fn head_size(b: &mut Builder, features: &Dim, count: i64) -> Result<Dim> {
    ensure!((1..=i32::MAX.into()).contains(&count), "there cannot be {count} heads");
    b.exact_quotient(features, count, &format!("the features do not divide into {count} heads"))
}

/// `[batch, token, feature]` as `count` heads.
pub(crate) fn split_heads(b: &mut Builder, x: &Array, count: i64) -> Result<Array> {
    let [batch, tokens, features] = sizes(x, "a tensor whose heads lie side by side")?;
    let size = head_size(b, &features, count)?;
    b.compute([batch, count.into(), tokens, size.clone()], |i| {
        x.at(&[i[0].clone(), i[2].clone(), &i[1] * &size + &i[3]])
    })
}

/// The inverse of [`split_heads`].
pub(crate) fn join_heads(b: &mut Builder, x: &Array) -> Result<Array> {
    let [batch, count, tokens, size] = sizes(x, "a tensor of heads")?;
    let by_token = b.transpose(x, &[0, 2, 1, 3])?;
    b.reshape(&by_token, [batch, tokens, count * size])
}

/// The keys or values of earlier tokens, if there are any, followed by new ones.
pub(crate) fn appended(b: &mut Builder, past: Option<Array>, new: Array) -> Result<Array> {
    match past {
        Some(past) => b.concat(&[past, new], 2),
        None => Ok(new),
    }
}

/// The factor of products of `size` features: the given one, or else the inverse root of the size.
pub(crate) fn score_scale(given: Option<f32>, size: &Dim, dtype: DType) -> Expr {
    match (given, size.as_i64()) {
        (Some(scale), _) => Expr::float(dtype, scale.into()),
        (None, Some(size)) => Expr::float(dtype, (size as f64).sqrt().recip()),
        (None, None) => Expr::int(dtype, 1) / number(size, dtype).sqrt(),
    }
}

/// Queries, keys and values that fit each other.
pub(crate) struct Heads {
    query: Array,
    key: Array,
    value: Array,
    /// How many adjacent heads of queries share one of keys and values.
    group: Dim,
}

impl Heads {
    /// Checks their shapes.
    pub(crate) fn new(b: &mut Builder, query: &Array, key: &Array, value: &Array) -> Result<Heads> {
        let [batch, heads, _, size] = sizes(query, "the queries")?;
        let [_, shared_heads, keys, _] = sizes(key, "the keys")?;
        let [.., value_size] = sizes::<4>(value, "the values")?;
        b.require_shape(key, &[batch.clone(), shared_heads.clone(), keys.clone(), size], "the keys")?;
        b.require_shape(value, &[batch, shared_heads.clone(), keys, value_size], "the values")?;
        b.require_at_most(1, &shared_heads, "the keys have no heads")?;
        let group =
            b.exact_quotient(&heads, shared_heads, "the heads of the keys do not divide those of the queries")?;
        Ok(Heads { query: query.clone(), key: key.clone(), value: value.clone(), group })
    }

    /// The scaled product of each query with each key. Narrow floats give `float`.
    pub(crate) fn scores(&self, b: &mut Builder, scale: Option<f32>) -> Result<Array> {
        let Heads { query, key, .. } = self;
        let size = &query.shape()[3..];
        b.compute(replaced(query.shape(), KEYS, &key.shape()[2]), |i| {
            let sum = Expr::sum(size, |k| {
                widened(query.at(&replaced(i, 3, &k[0]))) * widened(key.at(&self.shared(i, &i[KEYS], &k[0])))
            });
            &sum * score_scale(scale, &size[0], sum.dtype())
        })
    }

    /// The sum of the values under each query's weights, in the type of the queries.
    pub(crate) fn mix(&self, b: &mut Builder, weights: &Array) -> Result<Array> {
        let Heads { query, value, .. } = self;
        let dtype = widened_type(query.dtype());
        b.compute(replaced(query.shape(), 3, &value.shape()[3]), |i| {
            let sum = Expr::sum(&weights.shape()[KEYS..], |k| {
                weights.at(&replaced(i, KEYS, &k[0])).cast(dtype) * value.at(&self.shared(i, &k[0], &i[3])).cast(dtype)
            });
            sum.cast(query.dtype())
        })
    }

    /// The index of a feature of a key or a value, for the batch and the head of queries in `i`.
    fn shared(&self, i: &[Dim], token: &Dim, feature: &Dim) -> [Dim; 4] {
        [i[0].clone(), i[1].div_floor(&self.group), token.clone(), feature.clone()]
    }
}

/// Scores squeezed smoothly into `-cap..cap`, if the cap is positive.
pub(crate) fn capped(b: &mut Builder, scores: &Array, cap: f32) -> Result<Array> {
    if cap > 0.0 { b.map([scores], |[score]| (score / cap).tanh() * cap) } else { Ok(scores.clone()) }
}

/// Scores plus a bias that is broadcast to them, if there is one.
pub(crate) fn biased(b: &mut Builder, scores: Array, bias: Option<Array>) -> Result<Array> {
    let bias = bias.map(|bias| b.cast(&bias, scores.dtype())).transpose()?;
    plus(b, scores, bias.as_ref())
}

/// Scores that are minus infinity wherever `visible(index)` does not hold.
pub(crate) fn masked(b: &mut Builder, scores: &Array, visible: impl FnOnce(&[Dim]) -> Expr) -> Result<Array> {
    b.compute(scores.shape(), |i| visible(i).select(scores.at(i), f64::NEG_INFINITY))
}

/// How far from its own position a query sees, in each direction that has a limit.
#[derive(Clone, Copy)]
pub(crate) struct Band {
    pub(crate) before: Option<i64>,
    pub(crate) after: Option<i64>,
}

impl Band {
    /// A query sees itself and all earlier tokens.
    pub(crate) const CAUSAL: Band = Band { before: None, after: Some(0) };

    /// Hides the keys outside the band. `start(item of the batch)` is the `int64` position of the first query.
    pub(crate) fn mask(self, b: &mut Builder, scores: Array, start: impl FnOnce(&Dim) -> Expr) -> Result<Array> {
        if self.before.is_none() && self.after.is_none() {
            return Ok(scores);
        }
        masked(b, &scores, |i| {
            let lead = Expr::index(&i[KEYS] - &i[2]) - start(&i[0]);
            let limits = [self.before.map(|before| lead.ge(-before)), self.after.map(|after| lead.le(after))];
            limits.into_iter().flatten().reduce(|all, limit| all & limit).unwrap_or(Expr::int(DType::Bool, 1))
        })
    }
}

/// The softmax over the keys, where a query that sees none gets weights of 0. `sink` is one more score for each head,
/// which takes its share of the weight but has no value.
pub(crate) fn weights(b: &mut Builder, scores: &Array, sink: Option<&Array>) -> Result<Array> {
    let sink = |i: &[Dim]| sink.map(|sink| sink.at(&i[1..2]).cast(scores.dtype()));
    let finite = |peak: Expr, i: &[Dim]| {
        let peak = sink(i).iter().fold(peak, |peak, sink| peak.max(sink));
        peak.differs(f64::NEG_INFINITY).select(peak, 0)
    };
    let peak = b.reduce_with(ReduceOp::Max, scores.shape(), &[KEYS], true, |i| scores.at(i), finite)?;
    let powers = b.map([scores, &peak], |[score, peak]| (score - peak).exp())?;
    let divisor = |total: Expr, i: &[Dim]| {
        let total = sink(i).iter().fold(total, |total, sink| total + (sink - peak.at(i)).exp());
        total.differs(0).select(total, 1)
    };
    let total = b.reduce_with(ReduceOp::Sum, scores.shape(), &[KEYS], true, |i| powers.at(i), divisor)?;
    b.map([&powers, &total], |[power, total]| power / total)
}
