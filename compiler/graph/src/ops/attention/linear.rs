//! Linear attention: a recurrence on one matrix for each head.

use super::heads::{join_heads, score_scale, sizes, split_heads};
use crate::ops::prelude::*;
use crate::ops::routines::{Buffer, Frame, LANES, TensorType, Val, routine};

operators! {
    /// Adds the outer product of each key and value to a state, from which each query reads.
    LinearAttention {
        q_num_heads: i64,
        kv_num_heads: i64,
        v_num_heads: i64 = 0,
        scale: f32 = 0.0,
        update_rule: UpdateRule = UpdateRule::GatedDelta,
        chunk_size: i64 = 64,
    }
}

choices! {
    /// Whether the state of a [`LinearAttention`] decays, and whether it takes only the difference to what it holds.
    UpdateRule { Linear = "linear", Gated = "gated", Delta = "delta", GatedDelta = "gated_delta" }
}

/// The operand called `what`, `[batch, token, feature]`, as `float` heads of a given shape. Adjacent heads repeat one of
/// the operand's `count`, and a single feature of a head stands for all.
fn repeated(b: &mut Builder, x: &Array, count: i64, shape: &[Dim; 4], what: &str) -> Result<Array> {
    let x = split_heads(b, x, count)?;
    let repeats =
        b.exact_quotient(&shape[1], count, &format!("the heads of {what} do not divide those of the state"))?;
    b.require_shape(&x, &[shape[0].clone(), count.into(), shape[2].clone(), x.shape()[3].clone()], what)?;
    let x = b.broadcast(&x, &replaced(shape, 1, count))?;
    b.compute(&shape[..], |i| x.at(&replaced(i, 1, i[1].div_floor(&repeats))).cast(DType::F32))
}

impl Expand for LinearAttention {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [q, k, v] = call.inputs()?;
        let (past, decay, beta) = (call.optional(3)?, call.optional(4)?, call.optional(5)?);
        let gated = matches!(self.update_rule, UpdateRule::Gated | UpdateRule::GatedDelta);
        let delta = matches!(self.update_rule, UpdateRule::Delta | UpdateRule::GatedDelta);
        ensure!(decay.is_some() == gated, "decay must be given for the gated rules, and only for them");
        ensure!(beta.is_some() == delta, "beta must be given for the delta rules, and only for them");
        let compact = self.v_num_heads != 0;
        ensure!(
            !compact || self.q_num_heads == self.kv_num_heads,
            "v_num_heads needs as many heads of queries as keys"
        );
        let heads = if compact { self.v_num_heads } else { self.kv_num_heads };

        let values = split_heads(b, &v, heads)?;
        let [batch, _, tokens, columns] = sizes(&values, "the values")?;
        let keys = split_heads(b, &k, self.kv_num_heads)?;
        let rows = &keys.shape()[3];
        b.require_equal(
            &sizes::<3>(&q, "the queries")?[2],
            rows * self.q_num_heads,
            "queries and keys differ in size",
        )?;
        let readers = if compact { heads } else { self.q_num_heads };
        let group = b.exact_quotient(&readers.into(), heads, "kv_num_heads does not divide q_num_heads")?;
        let shape = |heads: i64, features: &Dim| [batch.clone(), heads.into(), tokens.clone(), features.clone()];

        let queries = repeated(b, &q, self.q_num_heads, &shape(readers, rows), "the queries")?;
        let keys = repeated(b, &k, self.kv_num_heads, &shape(heads, rows), "the keys")?;
        let values = b.cast(&values, DType::F32)?;
        let state_shape = [batch.clone(), heads.into(), rows.clone(), columns.clone()];
        let initial = match &past {
            Some(past) => b.require_shape(past, &state_shape, "past_state").and_then(|()| b.cast(past, DType::F32))?,
            None => b.compute(state_shape.clone(), |_| Expr::int(DType::F32, 0))?,
        };
        // What a rule or a call does without is an empty tensor, which the routine never touches.
        let absent = b.compute([Dim::ZERO], |_| Expr::int(DType::F32, 0))?;
        let mut decays = absent.clone();
        if let Some(decay) = decay {
            let logarithms = repeated(b, &decay, heads, &shape(heads, rows), "decay")?;
            decays = b.map([&logarithms], |[logarithm]| logarithm.exp())?;
        }
        let mut rates = absent;
        if let Some(beta) = beta {
            let beta = b.broadcast(&beta, &[batch.clone(), tokens.clone(), heads.into()])?;
            let rate = |i: &[Dim]| beta.at(&[i[0].clone(), i[2].clone(), i[1].clone()]).cast(DType::F32);
            rates = b.compute(shape(heads, &Dim::ONE), rate)?;
        }

        let recorded = call.wants(2);
        let history_shape = spliced(&state_shape, 2..2, &[if recorded { tokens.clone() } else { Dim::ZERO }]);
        let shapes = [shape(readers, &columns).to_vec(), state_shape.to_vec(), history_shape];
        let types = shapes.map(|shape| TensorType::new(DType::F32, shape));
        let sizes = [&batch * heads, group, tokens, rows.clone(), columns];
        let recurrence = Recurrence { gated, delta, recorded, sizes };
        let operands = [&queries, &keys, &values, &initial, &decays, &rates];
        let [reads, state, history] = routine(b, "linear_attention", operands, types, |f, operands, results| {
            recurrence.write(f, operands, results)
        })?;

        let scale = score_scale((self.scale != 0.0).then_some(self.scale), rows, DType::F32);
        let reads = b.map([&reads], |[sum]| (sum * scale).cast(q.dtype()))?;
        let state_type = past.as_ref().unwrap_or(&q).dtype();
        let history = b.transpose(&history, &[0, 2, 1, 3, 4])?;
        Ok([join_heads(b, &reads)?, b.cast(&state, state_type)?, b.cast(&history, state_type)?].into())
    }
}

/// The loop over the tokens. The columns of a state do not affect each other, so they advance a vector at a time.
struct Recurrence {
    gated: bool,
    delta: bool,
    /// Whether the state after each token is kept.
    recorded: bool,
    /// The numbers of states, of heads of queries that read each, of tokens, and of a state's rows and columns.
    sizes: [Dim; 5],
}

impl Recurrence {
    fn write<'b>(&self, f: &Frame<'b>, operands: [Buffer<'b>; 6], [reads, states, history]: [Buffer<'b>; 3]) {
        let [queries, keys, values, initial, decays, rates] = operands;
        let [_, group, tokens, rows, columns] = self.sizes.each_ref().map(|size| f.size(size));
        f.each_shared(&self.sizes[0], self.sizes[1..].iter().product::<Dim>(), |head| {
            f.code().for_range(0, columns, LANES, |column| {
                let mask = Some(f.code().lanes_below(LANES, columns - column));
                let get = |from: Buffer<'b>, row: Val<'b>| from.get_lanes(row * columns + column, LANES, mask);
                let set =
                    |to: Buffer<'b>, row: Val<'b>, strip: Val<'b>| to.set_masked(row * columns + column, strip, mask);
                let state = states.skip(head * rows * columns);
                let read = |vector: Buffer<'b>| {
                    f.fold(rows, state.number(0.0).splat(LANES), |row, sum| sum + get(state, row) * vector.get(row))
                };

                f.each(rows, |row| set(state, row, get(initial, head * rows + row)));
                f.each(tokens, |token| {
                    let step = head * tokens + token;
                    let (key, value) = (keys.skip(step * rows), get(values, step));
                    if self.gated {
                        f.each(rows, |row| set(state, row, get(state, row) * decays.get(step * rows + row)));
                    }
                    let update = if self.delta { (value - read(key)) * rates.get(step) } else { value };
                    f.each(rows, |row| set(state, row, get(state, row) + update * key.get(row)));
                    if self.recorded {
                        f.each(rows, |row| set(history, step * rows + row, get(state, row)));
                    }
                    f.each(group, |member| {
                        let query = (head * group + member) * tokens + token;
                        set(reads, query, read(queries.skip(query * rows)));
                    });
                });
            });
        });
    }
}
