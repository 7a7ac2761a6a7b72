//! Attention over padded batches, with or without its projections.

use crate::Relation;
use crate::ops::attention::RotaryEmbedding;
use crate::ops::attention::heads::{Band, Heads, appended, biased, join_heads, sizes, split_heads};
use crate::ops::attention::rotary::Angles;
use crate::ops::matmul::matmul;
use crate::ops::prelude::*;
use crate::ops::quantised::codes::{Codes, Quantised, per_tensor};
use crate::ops::quantised::integer::{per_column, real_matmul};
use crate::ops::softmax::softmax;

operators! {
    /// Projects its input to queries, keys and values with one matrix, and attends.
    MsAttention {
        attention: PaddedAttention,
        qkv_hidden_sizes: Option<Vec<i64>>,
        do_rotary: bool = false,
        past_present_share_buffer: bool = false,
    }
    /// [`MsAttention`] with a quantised input and quantised weights.
    QAttention { attention: PaddedAttention }
    /// Attends, given queries, keys and values that still lack their biases.
    MultiHeadAttention { attention: PaddedAttention }
    /// Attention in which padding lowers a key's score by a finite amount.
    PaddedAttention { num_heads: i64, scale: Option<f32>, unidirectional: bool = false, mask_filter_value: f32 = -10000.0 }
    /// `RotaryEmbedding` whose positions may be given by the first one alone.
    MsRotaryEmbedding { standard: RotaryEmbedding, scale: f32 = 1.0, is_packed_batching: bool = false }
}

/// Whether each key is a real token, broadcastable to scores of this shape. The mask has an entry for each key or for each
/// query and key, or it lists where each item of the batch ends and then perhaps where each starts.
fn unpadded(b: &mut Builder, mask: &Array, scores: &[Dim]) -> Result<Array> {
    let (batch, keys) = (&scores[0], &scores[3]);
    match &mask.shape()[..] {
        [length] => {
            let has_starts = b.proves_equal(length, &(batch * 2));
            b.require_equal(length, batch * (1 + i64::from(has_starts)), "the mask does not fit the batch")?;
            b.compute([batch.clone(), Dim::ONE, Dim::ONE, keys.clone()], |i| {
                let (key, entry) = (Expr::index(&i[3]), |at: Dim| mask.at(&[at]).cast(DType::I64));
                let before_end = key.lt(entry(i[0].clone()));
                if has_starts { before_end & key.ge(entry(batch + &i[0])) } else { before_end }
            })
        }
        [items, rest @ ..] if rest.len() <= 2 => {
            let mask =
                b.reshape(mask, [std::slice::from_ref(items), &vec![Dim::ONE; 3 - rest.len()], rest].concat())?;
            b.map([&mask], |[entry]| entry.gt(0))
        }
        _ => Err(invalid!("a mask of shape {} is not supported", mask.shape())),
    }
}

impl PaddedAttention {
    /// The result with its heads side by side, and the scores. The first query is at position `start` among the keys.
    fn attend(
        &self,
        b: &mut Builder,
        heads: &Heads,
        start: Dim,
        mask: Option<Array>,
        bias: Option<Array>,
    ) -> Result<[Array; 2]> {
        let products = heads.scores(b, self.scale.filter(|&scale| scale != 0.0))?;
        let mut scores = biased(b, products, bias)?;
        if let Some(mask) = mask {
            let (unpadded, dtype) = (unpadded(b, &mask, scores.shape())?, scores.dtype());
            let penalties = b.map([&unpadded], |[real]| real.select(Expr::int(dtype, 0), self.mask_filter_value))?;
            scores = plus(b, scores, Some(&penalties))?;
        }
        if self.unidirectional {
            scores = Band::CAUSAL.mask(b, scores, |_| Expr::index(start))?;
        }
        let weights = softmax(b, &scores, &[3])?;
        let mixed = heads.mix(b, &weights)?;
        Ok([join_heads(b, &mixed)?, scores])
    }

    /// Attends over projections. `past` and the second result stack the keys and the values.
    fn attend_to_self(
        &self,
        b: &mut Builder,
        projections: &[Array],
        past: Option<Array>,
        mask: Option<Array>,
        bias: Option<Array>,
        call: &Call,
    ) -> Result<Results> {
        let mut cached = |part: usize| {
            let earlier = past.as_ref().map(|past| {
                let [parts, shape @ ..] = sizes::<5>(past, "past")?;
                b.require_equal(parts, 2, "past must hold keys and values")?;
                b.compute(shape, |i| past.at(&spliced(i, 0..0, &[part.into()])))
            });
            let (earlier, new) = (earlier.transpose()?, split_heads(b, &projections[1 + part], self.num_heads)?);
            appended(b, earlier, new)
        };
        let (key, value) = (cached(0)?, cached(1)?);
        let query = split_heads(b, &projections[0], self.num_heads)?;
        let heads = Heads::new(b, &query, &key, &value)?;
        let [result, _] = self.attend(b, &heads, &key.shape()[2] - &query.shape()[2], mask, bias)?;
        if !call.wants(1) {
            return Ok(result.into());
        }
        let mut stackable = |x: &Array| b.reshape(x, spliced(x.shape(), 0..0, &[Dim::ONE]));
        let parts = [stackable(&key)?, stackable(&value)?];
        Ok([result, b.concat(&parts, 0)?].into())
    }
}

/// The runs of the last axis that belong to the queries, the keys and the values, if the tensor has an entry for each.
pub(super) fn three_parts(b: &mut Builder, x: &Array, widths: &[Dim; 3]) -> Result<Vec<Array>> {
    let Some((total, leading)) = x.shape().split_last() else { return Ok(vec![x.clone(); 3]) };
    b.require_equal(total, widths.iter().sum::<Dim>(), "queries, keys and values do not fill the last axis")?;
    (0..3).map(|part| b.narrow(x, leading.len(), widths[..part].iter().sum::<Dim>(), &widths[part])).collect()
}

/// The widths of the three projections in a matrix of weights: those stated, or else equal ones.
fn widths(b: &mut Builder, weights: &Array, stated: Option<&[i64]>) -> Result<[Dim; 3]> {
    let [_, total] = sizes(weights, "the weights")?;
    match stated {
        Some(&[q, k, v]) if [q, k, v].iter().all(|width| (1..=Dim::LIMIT).contains(width)) => {
            Ok([q, k, v].map(Dim::from))
        }
        Some(stated) => Err(invalid!("qkv_hidden_sizes must be three sizes, not {}", repr(stated))),
        None => b.exact_quotient(&total, 3, "the weights do not divide in three").map(|w| [w.clone(), w.clone(), w]),
    }
}

/// Each projection plus its part of a bias.
fn with_biases(b: &mut Builder, projections: Vec<Array>, bias: Option<Array>, widths: &[Dim; 3]) -> Result<Vec<Array>> {
    let Some(bias) = bias else { return Ok(projections) };
    let biases = three_parts(b, &bias, widths)?;
    projections.into_iter().zip(&biases).map(|(projection, bias)| plus(b, projection, Some(bias))).collect()
}

impl Expand for MsAttention {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        ensure!(!self.do_rotary, "do_rotary is not supported");
        ensure!(!self.past_present_share_buffer, "past_present_share_buffer is not supported");
        let [x, weights] = call.inputs()?;
        let widths = widths(b, &weights, self.qkv_hidden_sizes.as_deref())?;
        let products = three_parts(b, &weights, &widths)?.iter().map(|part| matmul(b, &x, part)).try_collect()?;
        let projections = with_biases(b, products, call.optional(2)?, &widths)?;
        self.attention.attend_to_self(b, &projections, call.optional(4)?, call.optional(3)?, call.optional(5)?, call)
    }
}

impl Expand for QAttention {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = Quantised::read(b, call, [0, 3, 6], per_tensor)?;
        let Quantised { codes, scale } = Quantised::read(b, call, [1, 4, 7], per_column)?;
        let widths = widths(b, &codes.values, None)?;
        let (values, scales) = (three_parts(b, &codes.values, &widths)?, three_parts(b, &scale, &widths)?);
        let zeros = codes.zero.map(|zero| three_parts(b, &zero, &widths)).transpose()?;
        let project = |part: usize| {
            let codes = Codes { values: values[part].clone(), zero: zeros.as_ref().map(|zeros| zeros[part].clone()) };
            real_matmul(b, &x, &Quantised { codes, scale: scales[part].clone() }, None)
        };
        let products = (0..3).map(project).try_collect()?;
        let projections = with_biases(b, products, call.optional(2)?, &widths)?;
        self.attention.attend_to_self(b, &projections, call.optional(8)?, call.optional(5)?, None, call)
    }
}

/// One of the tensors interleaved in `[batch, token, head, tensor, feature]`, with its heads side by side.
fn deinterleaved(b: &mut Builder, packed: &Array, part: usize, parts: usize) -> Result<Array> {
    let [batch, tokens, heads, count, size] = sizes(packed, "packed projections")?;
    b.require_equal(count, parts, format_args!("the packed tensor must hold {parts} projections"))?;
    let slice = b.narrow(packed, 3, part, 1)?;
    b.reshape(&slice, [batch, tokens, heads * size])
}

impl MultiHeadAttention {
    /// The queries, keys and values as heads, with their biases. Keys and values that come as heads have theirs already.
    fn projections(&self, b: &mut Builder, call: &Call) -> Result<Vec<Array>> {
        let given: Vec<Array> = match (call.input(0)?, call.optional(1)?, call.optional(2)?) {
            (query, Some(key), Some(value)) => vec![query, key, value],
            (query, Some(packed), None) => {
                vec![query, deinterleaved(b, &packed, 0, 2)?, deinterleaved(b, &packed, 1, 2)?]
            }
            (packed, None, None) => (0..3).map(|part| deinterleaved(b, &packed, part, 3)).try_collect()?,
            (_, None, Some(_)) => return Err(invalid!("values cannot be given without keys")),
        };
        let width = |part: usize| match &given[part].shape()[..] {
            [_, heads, _, size] => heads * size,
            shape => shape.last().cloned().unwrap_or(Dim::ONE),
        };
        let biases = call.optional(3)?.map(|bias| three_parts(b, &bias, &[0, 1, 2].map(width))).transpose()?;
        let as_heads = |(part, x): (usize, Array)| {
            if part > 0 && x.rank() == 4 {
                return Ok(x);
            }
            let x = plus(b, x, biases.as_ref().map(|biases| &biases[part]))?;
            split_heads(b, &x, self.attention.num_heads)
        };
        given.into_iter().enumerate().map(as_heads).collect()
    }
}

impl Expand for MultiHeadAttention {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let new = self.projections(b, call)?;
        let key = appended(b, call.optional(6)?, new[1].clone())?;
        let value = appended(b, call.optional(7)?, new[2].clone())?;
        let heads = Heads::new(b, &new[0], &key, &value)?;
        let [queries, new_keys] = [0, 1].map(|part| new[part].shape()[2].clone());
        if self.attention.unidirectional {
            let problem = "unidirectional needs one query in all, or one for each new key";
            b.require(queries.clone(), Relation::BroadcastsTo, new_keys, problem)?;
        }
        let start = &key.shape()[2] - queries;
        let [result, scores] = self.attention.attend(b, &heads, start, call.optional(4)?, call.optional(5)?)?;
        Ok([result, key, value, b.cast(&scores, new[0].dtype())?].into())
    }
}

impl Expand for MsRotaryEmbedding {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        ensure!(self.scale == 1.0, "a scale other than 1 is not supported");
        ensure!(!self.is_packed_batching, "is_packed_batching is not supported");
        let [x, mut positions, cosines, sines] = call.inputs()?;
        ensure!(matches!(x.rank(), 3 | 4), "the input must have 3 or 4 axes, not {}", x.rank());
        let mut standard = self.standard.clone();
        if x.rank() == 3 && standard.num_heads == 0 {
            let [_, pairs] = sizes(&cosines, "cos_cache")?;
            b.require_at_most(1, &pairs, "cos_cache is empty")?;
            let heads = x.shape()[2].div_floor(pairs * 2).as_i64();
            standard.num_heads = heads.ok_or_else(|| b.needs_constant(&x, "the number of heads"))?;
        }
        if positions.rank() < 2 {
            let first = b.only_element(&positions, "position_ids of rank 1")?.cast(DType::I64);
            positions = b.compute([Dim::ONE, x.shape()[x.rank() - 2].clone()], |i| first + Expr::index(&i[1]))?;
        }
        let angles = Angles::at_positions(b, &[cosines, sines], &positions)?;
        Ok(standard.apply(b, &x, &angles)?.into())
    }
}
