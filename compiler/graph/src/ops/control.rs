//! Operators that run subgraphs.

use itertools::Either::{Left, Right};

use super::prelude::*;
use crate::expand::{Iteration, OpError, Repeated, Sequence};
use crate::{Graph, Op, Value};

operators! {
    /// Runs one of two graphs.
    If { then_branch: Graph, else_branch: Graph }
    /// Runs a graph a number of times, or while a condition holds.
    Loop { body: Graph }
    /// Runs a graph on each slice of some tensors, carrying a state from one to the next.
    Scan {
        body: Graph,
        num_scan_inputs: i64,
        directions: Option<Vec<i64>>,
        scan_input_axes: Vec<i64> = Vec::new(),
        scan_input_directions: Vec<i64> = Vec::new(),
        scan_output_axes: Vec<i64> = Vec::new(),
        scan_output_directions: Vec<i64> = Vec::new(),
    }
}

/// The operands from `first` on, of any type.
pub(super) fn values_from(call: &Call, first: usize) -> Result<Vec<Value>> {
    (first..call.operand_count())
        .map(|position| call.value(position).ok_or(OpError::MissingOperand(position)))
        .collect()
}

/// The outputs of a subgraph that is given every one of its inputs.
pub(super) fn run(b: &mut Builder, call: &Call, graph: &Graph, inputs: Vec<Value>) -> Result<Vec<Value>> {
    let expected = graph.inputs().count();
    ensure!(inputs.len() == expected, "{:?} must have {} inputs, not {expected}", graph.name, inputs.len());
    b.inline(graph, &inputs.into_iter().map(Some).collect_vec(), &call.captures)
}

/// The outputs of a body: `carried` values, and then the items.
fn iteration(b: &Builder, outputs: &[Value], carried: usize) -> Result<Iteration> {
    let (carried, items) = outputs.split_at_checked(carried).ok_or_else(|| invalid!("the body has too few outputs"))?;
    let items = items.iter().map(|&item| b.as_tensor(item)).try_collect()?;
    Ok(Iteration { carried: carried.to_vec(), items, ..Iteration::default() })
}

fn results(repeated: Repeated) -> Results {
    Results(repeated.carried.into_iter().chain(repeated.stacks.iter().map(Array::value)).collect())
}

/// The carried values, with `make(sequence)` inserted at the position of each growing sequence.
fn with_sequences(
    b: &mut Builder,
    carried: &[Value],
    growing: &[Option<Sequence>],
    mut make: impl FnMut(&mut Builder, &Sequence) -> Result<Sequence>,
) -> Result<Vec<Value>> {
    let mut values = carried.to_vec();
    for (position, sequence) in growing.iter().enumerate() {
        if let Some(sequence) = sequence {
            let made = make(b, sequence)?;
            values.insert(position, b.sequence(made));
        }
    }
    Ok(values)
}

impl Expand for If {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let condition = b.only_element(&call.input(0)?, "the condition")?;
        let graph = |holds| if holds { &self.then_branch } else { &self.else_branch };
        b.branch(&condition, |b, holds| run(b, call, graph(holds), Vec::new())).map(Results)
    }
}

impl Loop {
    /// Whether the body does nothing with its input at this position but append to it and pass it on.
    fn only_appends_to(&self, position: usize) -> bool {
        let (body, mut value) = (&self.body, self.body.inputs().nth(position));
        while let Some(sequence) = value {
            let outputs = body.outputs.iter().positions(|port| port.value == sequence).collect_vec();
            let users = body.users(body.producer(sequence)).unique().collect_vec();
            let (&[user], []) = (&users[..], &outputs[..]) else {
                return users.is_empty() && outputs == [position - 1];
            };
            let appends = match (&body[user].op, &body[user].inputs().collect_vec()[..]) {
                (Op::Onnx(op), [_]) => op.domain.is_empty() && op.op_type == "Identity",
                (Op::Onnx(op), [first, _]) => {
                    op.domain.is_empty() && op.op_type == "SequenceInsert" && *first == sequence
                }
                _ => false,
            };
            value = body.results(user).next().filter(|_| appends);
        }
        false
    }
}

impl Expand for Loop {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let (most, condition, initial) = (call.optional(0)?, call.optional(1)?, values_from(call, 2)?);
        let most = most.map(|most| b.only_element(&most, "the trip count")).transpose()?;
        let trips = most.as_ref().map_or(Ok(Dim::LIMIT.into()), |most| b.size(most))?.minimum(Dim::LIMIT);
        let start = condition.as_ref().map(|condition| b.only_element(condition, "the condition")).transpose()?;
        // With only a count, the body's condition is ignored. With neither, nothing else could end the loop.
        let obeys_body = start.is_some() || most.is_none();
        let condition_shape = vec![Dim::ONE; condition.map_or(0, |condition| condition.rank())];
        // A sequence that only grows is not carried: each iteration appends to an empty one, and the loop joins those.
        let grows = |(position, &value)| b.as_sequence(value).ok().filter(|_| self.only_appends_to(2 + position));
        let growing: Vec<Option<Sequence>> = initial.iter().enumerate().map(grows).collect();
        let separate = |values: &[Value]| -> (Vec<Value>, Vec<Value>) {
            let side = |(&value, grows): (_, &Option<_>)| if grows.is_some() { Right(value) } else { Left(value) };
            values.iter().zip(&growing).partition_map(side)
        };
        let mut repeated = b.repeat(trips, start, &separate(&initial).0, |b, number, carried| {
            let number = b.scalar(Expr::index(number))?;
            let holds = b.compute(condition_shape.clone(), |_| Expr::int(DType::Bool, 1))?;
            let values = with_sequences(b, carried, &growing, |_, old| Ok(Sequence::Listed(old.dtype(), Vec::new())))?;
            let outputs = run(b, call, &self.body, [vec![number.value(), holds.value()], values].concat())?;
            let (&again, outputs) = outputs.split_first().ok_or_else(|| invalid!("the body has no outputs"))?;
            let again = obeys_body.then(|| b.only_element(&b.as_tensor(again)?, "the condition")).transpose()?;
            let Iteration { carried, items, .. } = iteration(b, outputs, initial.len())?;
            let (carried, appended) = separate(&carried);
            let appended = appended.into_iter().map(|value| b.as_sequence(value)).try_collect()?;
            Ok(Iteration { again, carried, items, appended })
        })?;
        let extended = |b: &mut Builder, old: &Sequence| old.extend(b, repeated.joined.remove(0));
        repeated.carried = with_sequences(b, &repeated.carried, &growing, extended)?;
        Ok(results(repeated))
    }
}

impl Expand for Scan {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let is_batched = call.opset < 9;
        ensure!(is_batched || self.directions.is_none(), "the attribute \"directions\" ended with opset 8");
        let operands: Vec<Array> = (is_batched.into()..call.operand_count()).map(|at| call.input(at)).try_collect()?;
        let scanned =
            usize::try_from(self.num_scan_inputs).ok().filter(|scanned| (1..=operands.len()).contains(scanned));
        let states = operands.len() - scanned.ok_or_else(|| invalid!("num_scan_inputs is {}", self.num_scan_inputs))?;
        if is_batched { self.batched(b, call, &operands, states) } else { self.scan(b, call, &operands, states) }
            .map(results)
    }
}

impl Scan {
    /// The first `states` operands are the state, and the rest are scanned.
    fn scan(&self, b: &mut Builder, call: &Call, operands: &[Array], states: usize) -> Result<Repeated> {
        let entry = |list: &[i64], position: usize| list.get(position).copied().unwrap_or(0);
        let input_directions = self.directions.as_ref().unwrap_or(&self.scan_input_directions);
        let mut inputs = Vec::new();
        for (position, x) in operands[states..].iter().enumerate() {
            let x = b.move_axis(x, axis(entry(&self.scan_input_axes, position), x.rank())?, 0)?;
            inputs.push(if entry(input_directions, position) == 0 { x } else { b.reverse(&x, 0)? });
        }
        let trips = inputs[0].shape()[0].clone();
        for x in &inputs {
            b.require_equal(&x.shape()[0], &trips, "the scanned inputs differ in length")?;
        }
        let initial = operands[..states].iter().map(Array::value).collect_vec();
        let mut repeated = b.repeat(trips, None, &initial, |b, number, state| {
            let slices: Vec<Value> = inputs.iter().map(|x| b.row(x, &number).map(|x| x.value())).try_collect()?;
            let outputs = run(b, call, &self.body, [state, &slices].concat())?;
            iteration(b, &outputs, states)
        })?;
        for (position, stack) in repeated.stacks.iter_mut().enumerate() {
            if entry(&self.scan_output_directions, position) != 0 {
                *stack = b.reverse(stack, 0)?;
            }
            *stack = b.move_axis(stack, 0, axis(entry(&self.scan_output_axes, position), stack.rank())?)?;
        }
        Ok(repeated)
    }

    /// Opset 8 scans each entry of a batch separately, up to its own length.
    fn batched(&self, b: &mut Builder, call: &Call, operands: &[Array], states: usize) -> Result<Repeated> {
        let [batch, longest, ..] = &operands[states].shape()[..] else {
            return Err(invalid!("a scanned input needs a batch axis and a sequence axis"));
        };
        let lengths = call.optional(0)?;
        lengths
            .iter()
            .try_for_each(|lengths| b.require_shape(lengths, std::slice::from_ref(batch), "sequence_lens"))?;
        for (position, x) in operands.iter().enumerate() {
            let leading = &[batch.clone(), longest.clone()][..if position < states { 1 } else { 2 }];
            b.require_shape(x, &[leading, x.shape().get(leading.len()..).unwrap_or_default()].concat(), "an input")?;
        }
        b.repeat(batch.clone(), None, &[], |b, entry, _| {
            let length = lengths.as_ref().map(|lengths| b.size(&lengths.at(std::slice::from_ref(&entry))));
            let length = length.transpose()?.unwrap_or_else(|| longest.clone());
            b.require_at_most(&length, longest, "a sequence is longer than its tensor")?;
            let mut rows: Vec<Array> = operands.iter().map(|x| b.row(x, &entry)).try_collect()?;
            for row in &mut rows[states..] {
                *row = b.narrow(row, 0, 0, &length)?;
            }
            let Repeated { carried, stacks, .. } = self.scan(b, call, &rows, states)?;
            let mut items: Vec<Array> = carried.into_iter().map(|state| b.as_tensor(state)).try_collect()?;
            for stack in stacks {
                let zero = Expr::int(stack.dtype(), 0);
                items.push(b.compute(replaced(stack.shape(), 0, longest), |i| stack.at_or(i, zero))?);
            }
            Ok(Iteration { items, ..Iteration::default() })
        })
    }
}
