//! Recurrent layers. The inputs of all steps are projected in one product, and only the recurrence is a loop.

use super::activation::{elu, hard_sigmoid, softplus};
use super::prelude::*;
use super::quantised::codes::{Codes, Quantised, quantise_dynamically};
use super::quantised::integer::{per_column, real_matmul};
use super::rearrange::reverse_each;
use crate::Value;
use crate::expand::Iteration;

operators! {
    /// The attributes that all recurrent layers have.
    Recurrence {
        hidden_size: Option<i64>,
        direction: Heading = Heading::Forward,
        layout: bool = false,
        activations: Option<Vec<String>>,
        activation_alpha: Vec<f32> = Vec::new(),
        activation_beta: Vec<f32> = Vec::new(),
        clip: Option<f32>,
    }
    /// A layer whose state is one activation of its input and its last state.
    Rnn { recurrence: Recurrence }
    /// A layer of gated recurrent units.
    Gru { recurrence: Recurrence, linear_before_reset: bool = false }
    /// A layer of long short-term memory.
    Lstm { recurrence: Recurrence, input_forget: bool = false }
    /// [`Lstm`] with quantised, transposed weights. It quantises its input and each hidden state over their ranges.
    DynamicQuantizeLstm { standard: Lstm }
}

choices! {
    /// The order in which a recurrent layer reads its input.
    Heading { Forward = "forward", Reverse = "reverse", Bidirectional = "bidirectional" }
}

type Activation = Box<dyn Fn(Expr) -> Expr>;
/// An activation that still takes its alpha and beta.
type Parametric = fn(Expr, f32, f32) -> Expr;

/// What tells one kind of layer from another.
trait Cell {
    /// How many blocks of `hidden_size` rows the weights have.
    const GATES: usize;
    /// How many tensors the state has, the hidden one first.
    const STATES: usize;
    /// The default activations.
    const ACTIVATIONS: &[&str];
    /// Whether the weights are transposed codes, whose scales and zero points are the last operands.
    const IS_QUANTISED: bool = false;

    /// The next state.
    fn step(&self, b: &mut Builder, step: &Step) -> Result<Vec<Array>>;
}

/// What the input or the hidden state is multiplied by.
enum Weights {
    /// `[directions, rows, depth]`
    Real(Array),
    /// `[depth, rows]` for each direction.
    Quantised(Vec<Quantised>),
}

/// The element of a product at an index whose last entry is a row of the weights.
type Product = Box<dyn Fn(&[Dim]) -> Expr>;

impl Weights {
    /// The quantised W or R, of the shape `[directions, depth, rows]`.
    fn quantised(b: &mut Builder, call: &Call, position: usize, what: &str, shape: [Dim; 3]) -> Result<Weights> {
        let (values, scale, zero) =
            (call.input(position)?, call.input(6 + 2 * position)?, call.input(7 + 2 * position)?);
        b.require_shape(&values, &shape, what)?;
        for parameter in [&scale, &zero] {
            let expected = [shape[0].clone(), shape[2].clone()];
            b.require_shape(parameter, &expected[..parameter.rank().clamp(1, 2)], "a scale or zero point")?;
        }
        let of_direction = |direction: usize| {
            let [values, scale, zero] = [&values, &scale, &zero].map(|array| b.row(array, &direction.into()));
            Ok(Quantised { codes: Codes::new(b, values?, Some(zero?), per_column)?, scale: per_column(b, &scale?)? })
        };
        (0..shape[0].as_usize().unwrap_or(0)).map(of_direction).try_collect().map(Weights::Quantised)
    }

    /// The product of the last axis of `x` and each row of one direction.
    fn times(&self, b: &mut Builder, x: &Array, direction: usize) -> Result<Product> {
        Ok(match self {
            Weights::Real(weights) => {
                let (x, weights, last) = (x.clone(), weights.clone(), x.rank() - 1);
                Box::new(move |i| {
                    let weight = |k: &Dim| weights.at(&[direction.into(), i[last].clone(), k.clone()]);
                    Expr::sum(&x.shape()[last..], |k| x.at(&replaced(i, last, &k[0])) * weight(&k[0]))
                })
            }
            Weights::Quantised(directions) => {
                let codes = quantise_dynamically(b, x)?;
                let (product, dtype) = (real_matmul(b, &codes, &directions[direction], None)?, x.dtype());
                Box::new(move |i| product.at(i).cast(dtype))
            }
        })
    }
}

/// The checked operands, with time as the first axis and in a type that is wide enough to compute in.
struct Layer {
    x: Array,
    input_weights: Weights,
    state_weights: Weights,
    /// The hidden size times the number of gates.
    rows: Dim,
    bias: Option<Array>,
    lengths: Option<Array>,
    /// `[directions, batch, hidden]` each.
    initial: Vec<Option<Array>>,
    peepholes: Option<Array>,
    hidden: Dim,
    clip: Option<f32>,
}

/// One step in one direction.
struct Step<'l> {
    layer: &'l Layer,
    direction: usize,
    activations: &'l [Activation],
    /// `[time, batch, gates * hidden]`
    projected: &'l Array,
    time: Dim,
    /// `[batch, hidden]` each.
    state: Vec<Array>,
}

impl<'l> Step<'l> {
    /// The share of the input in some gates, `[batch, row]`, with the first gate's first row as row 0.
    fn input(&self, gate: usize, i: &[Dim]) -> Expr {
        self.projected.at(&[self.time.clone(), i[0].clone(), self.row(gate, i)])
    }

    /// The share of a state in some gates, indexed in the same way.
    fn recurrent(&self, b: &mut Builder, state: &Array, gate: usize) -> Result<impl Fn(&[Dim]) -> Expr + use<'_, 'l>> {
        let Layer { state_weights, bias, rows, .. } = self.layer;
        let product = state_weights.times(b, state, self.direction)?;
        Ok(move |i: &[Dim]| {
            let row = self.row(gate, i);
            let sum = product(&[i[0].clone(), row.clone()]);
            bias.iter().fold(sum, |sum, bias| sum + bias.at(&[self.direction.into(), rows + &row]))
        })
    }

    /// `element(index)` for the rows of this many gates.
    fn compute(&self, b: &mut Builder, gates: usize, element: impl FnOnce(&[Dim]) -> Expr) -> Result<Array> {
        b.compute([self.state[0].shape()[0].clone(), &self.layer.hidden * gates], element)
    }

    /// One gate of an array of several.
    fn gate(&self, gates: &Array, gate: usize, i: &[Dim]) -> Expr {
        gates.at(&[i[0].clone(), self.row(gate, i)])
    }

    fn activate(&self, activation: usize, x: Expr) -> Expr {
        self.activations[activation](self.layer.clip.iter().fold(x, |x, &limit| x.max(-limit).min(limit)))
    }

    fn row(&self, gate: usize, i: &[Dim]) -> Dim {
        &self.layer.hidden * gate + &i[1]
    }
}

impl Cell for Rnn {
    const GATES: usize = 1;
    const STATES: usize = 1;
    const ACTIVATIONS: &[&str] = &["Tanh"];

    fn step(&self, b: &mut Builder, step: &Step) -> Result<Vec<Array>> {
        let recurrent = step.recurrent(b, &step.state[0], 0)?;
        Ok(vec![step.compute(b, 1, |i| step.activate(0, step.input(0, i) + recurrent(i)))?])
    }
}

impl Cell for Gru {
    const GATES: usize = 3;
    const STATES: usize = 1;
    const ACTIVATIONS: &[&str] = &["Sigmoid", "Tanh"];

    fn step(&self, b: &mut Builder, step: &Step) -> Result<Vec<Array>> {
        let ([update, reset, candidate], hidden) = ([0, 1, 2], &step.state[0]);
        let gates = if self.linear_before_reset { 3 } else { 2 };
        let recurrent = step.recurrent(b, hidden, 0)?;
        let recurrent = step.compute(b, gates, recurrent)?;
        let gate = |gate, i: &[Dim]| step.activate(0, step.input(gate, i) + step.gate(&recurrent, gate, i));
        let remembered = if self.linear_before_reset {
            step.compute(b, 1, |i| gate(reset, i) * step.gate(&recurrent, candidate, i))?
        } else {
            let kept = step.compute(b, 1, |i| gate(reset, i) * hidden.at(i))?;
            let recurrent = step.recurrent(b, &kept, candidate)?;
            step.compute(b, 1, recurrent)?
        };
        let next = step.compute(b, 1, |i| {
            let (keep, new) = (gate(update, i), step.activate(1, step.input(candidate, i) + remembered.at(i)));
            (keep.like(1) - &keep) * new + keep * hidden.at(i)
        });
        Ok(vec![next?])
    }
}

impl Cell for Lstm {
    const GATES: usize = 4;
    const STATES: usize = 2;
    const ACTIVATIONS: &[&str] = &["Sigmoid", "Tanh", "Tanh"];

    fn step(&self, b: &mut Builder, step: &Step) -> Result<Vec<Array>> {
        let ([input, output, forget, candidate], cell) = ([0, 1, 2, 3], &step.state[1]);
        let recurrent = step.recurrent(b, &step.state[0], 0)?;
        let gates = step.compute(b, 4, |i| recurrent(i) + step.input(0, i))?;
        let gate = |gate: usize, cell: &Array, i: &[Dim]| {
            let peephole = |weights: &Array| weights.at(&[step.direction.into(), step.row(gate, i)]) * cell.at(i);
            step.activate(0, step.layer.peepholes.iter().map(peephole).fold(step.gate(&gates, gate, i), |a, b| a + b))
        };
        let cell = step.compute(b, 1, |i| {
            let admitted = gate(input, cell, i);
            let kept = if self.input_forget { admitted.like(1) - &admitted } else { gate(forget, cell, i) };
            kept * cell.at(i) + admitted * step.activate(1, step.gate(&gates, candidate, i))
        })?;
        let hidden = step.compute(b, 1, |i| gate(output, &cell, i) * step.activations[2](cell.at(i)))?;
        Ok(vec![hidden, cell])
    }
}

impl Cell for DynamicQuantizeLstm {
    const GATES: usize = Lstm::GATES;
    const STATES: usize = Lstm::STATES;
    const ACTIVATIONS: &[&str] = Lstm::ACTIVATIONS;
    const IS_QUANTISED: bool = true;

    fn step(&self, b: &mut Builder, step: &Step) -> Result<Vec<Array>> {
        self.standard.step(b, step)
    }
}

impl Expand for DynamicQuantizeLstm {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        self.standard.recurrence.expand(b, call, self)
    }
}

macro_rules! layers {
    ($($layer:ident),*) => {$(
        impl Expand for $layer {
            fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
                self.recurrence.expand(b, call, self)
            }
        }
    )*};
}

layers!(Rnn, Gru, Lstm);

impl Recurrence {
    fn expand<C: Cell>(&self, b: &mut Builder, call: &Call, cell: &C) -> Result<Results> {
        let reversals: &[bool] = match self.direction {
            Heading::Forward => &[false],
            Heading::Reverse => &[true],
            Heading::Bidirectional => &[false, true],
        };
        let layer = self.layer::<C>(b, call, reversals.len().into())?;
        let activations = self.parse_activations(C::ACTIVATIONS, reversals.len())?;
        let mut results = vec![Vec::new(); 1 + C::STATES];
        for (direction, activations) in activations.chunks(C::ACTIVATIONS.len()).enumerate() {
            let outputs = layer.run(b, cell, direction, reversals[direction], activations, call.wants(0))?;
            for (parts, output) in results.iter_mut().zip(outputs) {
                parts.extend(output);
            }
        }
        let dtype = call.input(0)?.dtype();
        let finish = |parts: &Vec<Array>| {
            // The outputs of every step are left out when nothing wants them.
            let Some(first) = parts.first() else { return call.input(0) };
            let axis = first.rank() - 2;
            let part = |part: &Array| b.reshape(part, spliced(part.shape(), axis..axis, &[Dim::ONE]));
            let parts: Vec<Array> = parts.iter().map(part).try_collect()?;
            let joined = b.concat(&parts, axis)?;
            let joined = if self.layout { b.move_axis(&joined, axis + 1, 0)? } else { joined };
            b.compute(joined.shape(), |i| joined.at(i).cast(dtype))
        };
        results.iter().map(finish).collect()
    }

    fn layer<C: Cell>(&self, b: &mut Builder, call: &Call, directions: Dim) -> Result<Layer> {
        let [x, _, state_weights] = call.inputs()?;
        ensure!(x.rank() == 3 && x.dtype().is_float(), "X must be floats of rank 3, not {}", x.ty());
        ensure!(state_weights.rank() == 3, "R must have rank 3, not {}", state_weights.rank());
        let hidden =
            self.hidden_size.map_or(state_weights.shape()[if C::IS_QUANTISED { 1 } else { 2 }].clone(), Dim::from);
        let (batch, rows) = (x.shape()[usize::from(!self.layout)].clone(), &hidden * C::GATES);
        let lengths = call.optional(4)?;
        lengths
            .iter()
            .try_for_each(|lengths| b.require_shape(lengths, std::slice::from_ref(&batch), "sequence_lens"))?;

        let operand =
            |b: &mut Builder, position, what: &str, shape: &[&Dim], is_batch_first: bool| -> Result<Option<Array>> {
                let Some(given) = call.optional(position)? else { return Ok(None) };
                ensure!(given.dtype() == x.dtype(), "{what} must be {}, not {}", x.dtype(), given.dtype());
                let given = if is_batch_first && given.rank() == 3 { b.move_axis(&given, 0, 1)? } else { given };
                let shape: Shape = shape.iter().copied().collect();
                b.require_shape(&given, &shape, what)?;
                let is_ready = *given.shape() == shape && !given.dtype().is_narrow_float();
                Ok(Some(if is_ready { given } else { b.compute(shape, |i| widened(given.at(i)))? }))
            };
        let (time, width) = (&x.shape()[usize::from(self.layout)], &x.shape()[2]);
        let missing = || invalid!("an input is missing");
        let x = operand(b, 0, "X", &[time, &batch, width], self.layout)?.ok_or_else(missing)?;
        let mut weights = |position, what, depth: &Dim| {
            if C::IS_QUANTISED {
                return Weights::quantised(b, call, position, what, [&directions, depth, &rows].map(Dim::clone));
            }
            operand(b, position, what, &[&directions, &rows, depth], false)?.map(Weights::Real).ok_or_else(missing)
        };
        let (input_weights, state_weights) = (weights(1, "W", width)?, weights(2, "R", &hidden)?);
        let bias = operand(b, 3, "B", &[&directions, &(&rows * 2)], false)?;
        let state = |position| operand(b, position, "an initial state", &[&directions, &batch, &hidden], self.layout);
        let initial = (5..5 + C::STATES).map(state).try_collect()?;
        let peepholes = if C::STATES > 1 { operand(b, 7, "P", &[&directions, &(&hidden * 3)], false)? } else { None };
        Ok(Layer { x, input_weights, state_weights, rows, bias, lengths, initial, peepholes, hidden, clip: self.clip })
    }

    /// The activations of every direction. Each takes the next alpha and the next beta if it has any use for them.
    fn parse_activations(&self, defaults: &[&str], directions: usize) -> Result<Vec<Activation>> {
        let given = self.activations.as_ref().map(|names| names.iter().map(String::as_str).collect());
        let (names, count): (Vec<&str>, _) =
            (given.unwrap_or(defaults.repeat(directions)), defaults.len() * directions);
        // RNN's own default lists two, whatever the direction.
        ensure!(
            [count, defaults.len() * 2].contains(&names.len()),
            "{count} activations are needed, not {}",
            names.len()
        );
        let (mut alphas, mut betas) = (self.activation_alpha.iter().copied(), self.activation_beta.iter().copied());
        let parse = |name: &&str| -> Result<Activation> {
            let (mut alpha, mut beta) = (|or| alphas.next().unwrap_or(or), |or| betas.next().unwrap_or(or));
            let (function, alpha, beta): (Parametric, f32, f32) = match &*name.to_lowercase() {
                "relu" => (|x, _, _| x.max(0), 0.0, 0.0),
                "tanh" => (|x, _, _| x.tanh(), 0.0, 0.0),
                "sigmoid" => (|x, _, _| x.sigmoid(), 0.0, 0.0),
                "softsign" => (|x, _, _| &x / (x.abs() + 1), 0.0, 0.0),
                "softplus" => (|x, _, _| softplus(&x), 0.0, 0.0),
                "leakyrelu" => (|x, alpha, _| x.lt(0).select(&x * alpha, &x), alpha(0.01), 0.0),
                "thresholdedrelu" => (|x, alpha, _| x.gt(alpha).select(x, 0), alpha(1.0), 0.0),
                "elu" => (|x, alpha, _| elu(&x, alpha), alpha(1.0), 0.0),
                "affine" => (|x, alpha, beta| x * alpha + beta, alpha(1.0), beta(0.0)),
                "scaledtanh" => (|x, alpha, beta| (x * beta).tanh() * alpha, alpha(1.0), beta(1.0)),
                "hardsigmoid" => (|x, alpha, beta| hard_sigmoid(&x, alpha, beta), alpha(0.2), beta(0.5)),
                _ => return Err(invalid!("there is no activation {name:?}")),
            };
            Ok(Box::new(move |x| function(x, alpha, beta)))
        };
        names[..count].iter().map(parse).collect()
    }
}

impl Layer {
    /// The hidden state after every step if it is `wanted`, and then each tensor of the last state.
    fn run<C: Cell>(
        &self,
        b: &mut Builder,
        cell: &C,
        direction: usize,
        reversed: bool,
        activations: &[Activation],
        wanted: bool,
    ) -> Result<Vec<Option<Array>>> {
        let [steps, batch, _] = &self.x.shape()[..] else { unreachable!("X has rank 3") };
        // Quantising couples the entries of a batch, so it matters which of their steps run together and what the ended
        // ones hold. As in ONNX Runtime, all start at once, and the steps past the longest play no part.
        let coupled = self.lengths.as_ref().filter(|_| C::IS_QUANTISED);
        let aligned = |b: &mut Builder, x: &Array| match coupled {
            Some(lengths) if reversed => reverse_each(b, x, lengths, 1, 0),
            _ => Ok(x.clone()),
        };
        let mut x = aligned(b, &self.x)?;
        if let Some(lengths) = coupled {
            let longest = b.reduce(ReduceOp::Max, lengths, &[0], false)?.at(&[]).cast(DType::I64);
            x = b.compute(x.shape(), |i| Expr::index(&i[0]).lt(longest).select(x.at(i), 0))?;
        }
        let (projected, backwards) = (self.project(b, &x, direction)?, reversed && coupled.is_none());
        let zero = Expr::int(self.x.dtype(), 0);
        let initial = |given: &Option<Array>| match given {
            Some(given) => b.row(given, &direction.into()),
            None => b.compute([batch.clone(), self.hidden.clone()], |_| zero.clone()),
        };
        let initial: Vec<Value> = self.initial.iter().map(initial).map_ok(|state| state.value()).try_collect()?;
        let repeated = b.repeat(steps.clone(), None, &initial, |b, number, state| {
            let time = if backwards { steps - 1 - number } else { number };
            let old: Vec<Array> = state.iter().map(|&state| b.as_tensor(state)).try_collect()?;
            let mut step =
                Step { layer: self, direction, activations, projected: &projected, time, state: old.clone() };
            if let Some(lengths) = coupled.filter(|_| wanted) {
                // The hidden state that it quantises is the last output.
                let was_active = |i: &[Dim]| Expr::index(&step.time).le(lengths.at(&i[..1]).cast(DType::I64));
                step.state[0] = step.compute(b, 1, |i| was_active(i).select(old[0].at(i), &zero))?;
            }
            let mut next = cell.step(b, &step)?;
            let mut output = next[0].clone();
            // Past its length, an entry of the batch keeps its state and gives zeros.
            if let Some(lengths) = &self.lengths {
                let is_active = |i: &[Dim]| Expr::index(&step.time).lt(lengths.at(&i[..1]).cast(DType::I64));
                output = step.compute(b, 1, |i| is_active(i).select(output.at(i), &zero))?;
                for (next, old) in next.iter_mut().zip(&old) {
                    *next = step.compute(b, 1, |i| is_active(i).select(next.at(i), old.at(i)))?;
                }
            }
            let items = Vec::from_iter(wanted.then_some(output));
            Ok(Iteration { carried: next.iter().map(Array::value).collect(), items, ..Iteration::default() })
        })?;
        let every =
            repeated.stacks.first().map(|stack| if backwards { b.reverse(stack, 0) } else { aligned(b, stack) });
        let every = every.transpose();
        [every].into_iter().chain(repeated.carried.into_iter().map(|state| b.as_tensor(state).map(Some))).collect()
    }

    /// The share of the input in every gate at every time.
    fn project(&self, b: &mut Builder, x: &Array, direction: usize) -> Result<Array> {
        let product = self.input_weights.times(b, x, direction)?;
        b.compute(replaced(self.x.shape(), 2, &self.rows), |i| {
            self.bias.iter().fold(product(i), |sum, bias| sum + bias.at(&[direction.into(), i[2].clone()]))
        })
    }
}
