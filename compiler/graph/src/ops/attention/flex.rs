//! Attention whose scores and weights pass through subgraphs.

use super::heads::Heads;
use crate::Graph;
use crate::ops::prelude::*;
use crate::ops::softmax::softmax;

operators! {
    /// Scaled dot-product attention in which one graph may change the scores and another the weights.
    FlexAttention { scale: Option<f32>, softmax_precision: Option<DType>, score_mod: Option<Graph>, prob_mod: Option<Graph> }
}

/// What the graph in the attribute `name` makes of `x`, if there is one.
fn modified(b: &mut Builder, call: &Call, x: Array, graph: &Option<Graph>, name: &str) -> Result<Array> {
    let Some(graph) = graph else { return Ok(x) };
    let outputs = b.inline(graph, &[Some(x.value())], &call.captures)?;
    let result = outputs.into_iter().exactly_one().ok().and_then(|output| b.graph().array(output));
    let result = result.filter(|result| result.dtype() == x.dtype());
    let result = result.ok_or_else(|| invalid!("{name} must give one tensor of {}", x.dtype()))?;
    b.require_shape(&result, x.shape(), &format!("the result of {name}"))?;
    Ok(result)
}

impl Expand for FlexAttention {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [query, key, value] = call.inputs()?;
        let heads = Heads::new(b, &query, &key, &value)?;
        let scores = heads.scores(b, self.scale)?;
        let scores = b.cast(&scores, self.softmax_precision.unwrap_or(scores.dtype()))?;
        let scores = modified(b, call, scores, &self.score_mod, "score_mod")?;
        let weights = softmax(b, &scores, &[3])?;
        let weights = modified(b, call, weights, &self.prob_mod, "prob_mod")?;
        Ok(heads.mix(b, &weights)?.into())
    }
}
