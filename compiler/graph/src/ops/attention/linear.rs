//! Linear attention: a recurrence on one matrix for each head.

use std::ops::Mul;

use kiln_loops::{Scalar, Type, Val};
use kiln_tensor::TensorType;

use super::heads::{join_heads, score_scale, sizes, split_heads};
use crate::Routine;
use crate::ops::prelude::*;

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

/// The columns of a state do not affect each other, so this many advance together.
const LANES: usize = 16;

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
        let mut operands = vec![queries, keys, values, initial];
        if let Some(decay) = decay {
            let logarithms = repeated(b, &decay, heads, &shape(heads, rows), "decay")?;
            operands.push(b.map([&logarithms], |[logarithm]| logarithm.exp())?);
        }
        if let Some(beta) = beta {
            let rates = b.broadcast(&beta, &[batch.clone(), tokens.clone(), heads.into()])?;
            let rate = |i: &[Dim]| rates.at(&[i[0].clone(), i[2].clone(), i[1].clone()]).cast(DType::F32);
            operands.push(b.compute(shape(heads, &Dim::ONE), rate)?);
        }

        let mut shapes = vec![shape(readers, &columns).to_vec(), state_shape.to_vec()];
        shapes.extend(call.wants(2).then(|| spliced(&state_shape, 2..2, std::slice::from_ref(&tokens))));
        let types = shapes.into_iter().map(|shape| TensorType::new(DType::F32, shape)).collect_vec();
        let dims = vec![&batch * heads, group, tokens, rows.clone(), columns];
        let routine = recurrence(gated, delta, call.wants(2), dims);
        let results = b.routine(routine, &operands.iter().collect_vec(), &types)?;

        let scale = score_scale((self.scale != 0.0).then_some(self.scale), rows, DType::F32);
        let read = b.map([&results[0]], |[sum]| (sum * scale).cast(q.dtype()))?;
        let state_type = past.as_ref().unwrap_or(&q).dtype();
        let mut outputs = vec![join_heads(b, &read)?, b.cast(&results[1], state_type)?];
        if let Some(history) = results.get(2) {
            let by_token = b.transpose(history, &[0, 2, 1, 3, 4])?;
            outputs.push(b.cast(&by_token, state_type)?);
        }
        Ok(outputs.into_iter().collect())
    }
}

/// Reads queries, keys, values, initial states and then the decays and rates that the rule has. Writes what the queries
/// read, the final states and, if `recorded`, the states after each token.
fn recurrence(gated: bool, delta: bool, recorded: bool, dims: Vec<Dim>) -> Routine {
    let operands = 4 + usize::from(gated) + usize::from(delta);
    Routine::new("linear_attention", operands + 2 + usize::from(recorded), dims, |b, pointers, dims| {
        let (inputs, outputs) = pointers.split_at(operands);
        let [queries, keys, values, initial] = std::array::from_fn(|position| inputs[position]);
        let (decays, rates) = (gated.then(|| inputs[4]), delta.then(|| inputs[operands - 1]));
        let (reads, states, history) = (outputs[0], outputs[1], outputs.get(2));
        let [heads, group, tokens, rows, columns] = std::array::from_fn(|position| dims[position]);
        let vector = Type { scalar: Scalar::F32, lanes: LANES };
        let scalar = |array, offset| Val::element(array, Scalar::F32, offset).load(Scalar::F32);

        b.for_range(0, heads, 1, |head| {
            b.for_range(0, columns, LANES, |column| {
                let mask = Some(b.lanes_below(LANES, columns - column));
                let strip = |array, row| Val::element(array, Scalar::F32, Val::mul(row, columns) + column);
                let load = |array, row| strip(array, row).load_masked(vector, mask);
                let store = |array, row, value| strip(array, row).store_masked(value, mask);
                let read = |vectors, which| {
                    let term = |row| load(states, head * rows + row) * scalar(vectors, Val::mul(which, rows) + row);
                    b.fold(0, rows, 1, &[b.float(vector, 0.0)], |row, sum| vec![sum[0] + term(row)])[0]
                };

                b.for_range(head * rows, (head + 1) * rows, 1, |row| store(states, row, load(initial, row)));
                b.for_range(0, tokens, 1, |token| {
                    let step = head * tokens + token;
                    if let Some(decays) = decays {
                        b.for_range(0, rows, 1, |row| {
                            let decayed = load(states, head * rows + row) * scalar(decays, step * rows + row);
                            store(states, head * rows + row, decayed);
                        });
                    }
                    let value = load(values, step);
                    let update = rates.map_or(value, |rates| (value - read(keys, step)) * scalar(rates, step));
                    b.for_range(0, rows, 1, |row| {
                        let updated = load(states, head * rows + row) + update * scalar(keys, step * rows + row);
                        store(states, head * rows + row, updated);
                        history.into_iter().for_each(|&history| store(history, step * rows + row, updated));
                    });
                    b.for_range(head * group, (head + 1) * group, 1, |reader| {
                        let query = reader * tokens + token;
                        store(reads, query, read(queries, query));
                    });
                });
            });
        });
        b.int(Scalar::Bool, 0)
    })
}
