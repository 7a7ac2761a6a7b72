//! The standard's `Attention`.

use super::heads::{Band, Heads, appended, biased, capped, join_heads, masked, split_heads, weights};
use crate::ops::norm::stashed;
use crate::ops::prelude::*;

operators! {
    /// Scaled dot-product attention with grouped heads, masks and a cache of keys and values.
    Attention {
        q_num_heads: Option<i64>,
        kv_num_heads: Option<i64>,
        scale: Option<f32>,
        softcap: f32 = 0.0,
        is_causal: bool = false,
        left_window_size: i64 = -1,
        right_window_size: i64 = -1,
        softmax_precision: DType = DType::F32,
        qk_matmul_output_mode: i64 = 0,
    }
}

/// An operand with an axis of heads, of which the attribute `name` may state the number.
fn with_heads(b: &mut Builder, x: &Array, count: Option<i64>, name: &str) -> Result<Array> {
    if x.rank() == 3 {
        return split_heads(b, x, count.ok_or_else(|| invalid!("inputs of rank 3 need the attribute {name:?}"))?);
    }
    ensure!(x.rank() == 4, "Q, K and V must have 3 or 4 axes, not {}", x.rank());
    count
        .map(|count| b.require_equal(&x.shape()[1], count, format_args!("{name} is not the number of heads")))
        .transpose()?;
    Ok(x.clone())
}

/// Scores under a mask of booleans or of terms to add, which hides the keys beyond its last axis.
fn apply_mask(b: &mut Builder, scores: Array, mask: &Array) -> Result<Array> {
    let keys = &scores.shape()[3];
    let mut mask = mask.clone();
    if let Some((_, leading)) = mask.shape().clone().split_last().filter(|(length, _)| *length != keys) {
        b.require_at_most(&mask.shape()[leading.len()], keys, "the mask is longer than the keys")?;
        let dtype = if mask.dtype() == DType::Bool { DType::Bool } else { scores.dtype() };
        let short = b.cast(&mask, dtype)?;
        let shape = replaced(short.shape(), leading.len(), keys);
        mask = b.compute(shape, |i| short.at_or(i, ReduceOp::Max.identity(dtype)))?;
    }
    if mask.dtype() != DType::Bool {
        return biased(b, scores, Some(mask));
    }
    let mask = b.broadcast(&mask, scores.shape())?;
    masked(b, &scores, |i| mask.at(i))
}

impl Attention {
    fn band(&self) -> Result<Band> {
        let (before, after) = (self.left_window_size, self.right_window_size);
        ensure!(before >= -1 && after >= -1, "the size of a window must be -1 or more");
        let limit = |size: i64| (size >= 0).then_some(size);
        Ok(Band { before: limit(before), after: if self.is_causal { Some(0) } else { limit(after) } })
    }

    /// Hides the keys that are out of each query's reach or are padding. `past` keys come before the first query.
    fn hide_by_position(&self, b: &mut Builder, scores: Array, past: &Dim, lengths: Option<Array>) -> Result<Array> {
        let Some(lengths) = lengths else { return self.band()?.mask(b, scores, |_| Expr::index(past)) };
        b.require_shape(&lengths, &scores.shape()[..1], "nonpad_kv_seqlen")?;
        let length = |item: &Dim| lengths.at(std::slice::from_ref(item));
        let unpadded = masked(b, &scores, |i| Expr::index(&i[3]).lt(length(&i[0])))?;
        self.band()?.mask(b, unpadded, |item| length(item) - Expr::index(&scores.shape()[2]))
    }
}

impl Expand for Attention {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [q, k, v] = call.inputs()?;
        let (past_key, past_value) = (call.optional(4)?, call.optional(5)?);
        let lengths = if call.opset >= 24 { call.optional(6)? } else { None };
        ensure!(past_key.is_some() == past_value.is_some(), "past_key and past_value must be given together");
        ensure!(past_key.is_none() || lengths.is_none(), "nonpad_kv_seqlen cannot be given with past_key");

        let query = with_heads(b, &q, self.q_num_heads, "q_num_heads")?;
        let new_key = with_heads(b, &k, self.kv_num_heads, "kv_num_heads")?;
        let new_value = with_heads(b, &v, self.kv_num_heads, "kv_num_heads")?;
        let (key, value) = (appended(b, past_key, new_key.clone())?, appended(b, past_value, new_value)?);
        let heads = Heads::new(b, &query, &key, &value)?;

        let products = heads.scores(b, self.scale)?;
        let capped = capped(b, &products, self.softcap)?;
        let scores = call.optional(3)?.iter().try_fold(capped.clone(), |scores, mask| apply_mask(b, scores, mask))?;
        let scores = self.hide_by_position(b, scores, &(&key.shape()[2] - &new_key.shape()[2]), lengths)?;
        let precise = stashed(b, &scores, self.softmax_precision)?;
        let weights = weights(b, &precise, None)?;
        let mixed = heads.mix(b, &weights)?;

        let mode = self.qk_matmul_output_mode;
        let shown =
            usize::try_from(mode).ok().and_then(|mode| [products, capped, scores, weights].into_iter().nth(mode));
        let shown = shown.ok_or_else(|| invalid!("qk_matmul_output_mode must be from 0 to 3, not {mode}"))?;
        let result = if q.rank() == 3 { join_heads(b, &mixed)? } else { mixed };
        Ok([result, key, value, b.cast(&shown, q.dtype())?].into())
    }
}
