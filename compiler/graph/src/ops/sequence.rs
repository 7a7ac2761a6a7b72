//! Operators on sequences and optionals.

use super::control::{run, values_from};
use super::prelude::*;
use crate::expand::{OpError, Sequence};
use crate::{Graph, Type, Value};

operators! {
    /// A sequence of no tensors.
    SequenceEmpty { dtype: DType = DType::F32 }
    /// The sequence of its operands.
    SequenceConstruct {}
    /// The number of tensors in a sequence.
    SequenceLength {}
    /// One tensor of a sequence.
    SequenceAt {}
    /// A sequence with another tensor, by default at its end.
    SequenceInsert {}
    /// A sequence without one of its tensors, by default the last.
    SequenceErase {}
    /// Runs a graph on each tensor of some sequences.
    SequenceMap { body: Graph }
    /// The parts of a tensor along an axis.
    SplitToSequence { axis: i64 = 0, keepdims: bool = true }
    /// The tensors of a sequence, joined along one of their axes or along a new one.
    ConcatFromSequence { axis: i64, new_axis: bool = false }
    /// An optional that holds the operand, or nothing if there is none.
    Optional { ty as "type": Option<Type> }
    /// Whether there is a value.
    OptionalHasElement {}
    /// What an optional holds. Any other value is itself.
    OptionalGetElement {}
}

fn first_value(call: &Call) -> Result<Value> {
    call.value(0).ok_or(OpError::MissingOperand(0))
}

fn sequence_result(b: &mut Builder, sequence: Sequence) -> Results {
    Results(vec![b.sequence(sequence)])
}

/// A position up to `last`, which is the default. A negative one counts back from `length`.
fn position(b: &mut Builder, given: Option<Array>, length: Dim, last: Dim) -> Result<Dim> {
    let problem = "the position is outside the sequence";
    let Some(given) = given else { return b.require_at_most(0, &last, problem).map(|()| last) };
    ensure!(given.dtype().is_integer(), "the position must be an integer, not {}", given.dtype());
    let given = b.only_element(&given, "the position")?.cast(DType::I64);
    let position = b.checked_size(&given.lt(0).select(&given + Expr::index(length), &given), problem)?;
    b.require_at_most(&position, last, problem).map(|()| position)
}

impl Expand for SequenceEmpty {
    fn expand(&self, b: &mut Builder, _: &Call) -> Result<Results> {
        Ok(sequence_result(b, Sequence::Listed(self.dtype, Vec::new())))
    }
}

impl Expand for SequenceConstruct {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let items = call.variadic()?;
        ensure!(items.iter().map(Array::dtype).all_equal(), "the tensors must have one element type");
        Ok(sequence_result(b, Sequence::Listed(items[0].dtype(), items)))
    }
}

impl Expand for SequenceLength {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let sequence = b.as_sequence(first_value(call)?)?;
        Ok(b.scalar(Expr::index(sequence.len()))?.into())
    }
}

impl Expand for SequenceAt {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let sequence = b.as_sequence(first_value(call)?)?;
        let position = position(b, Some(call.input(1)?), sequence.len(), sequence.len() - 1)?;
        Ok(sequence.at(b, &position)?.into())
    }
}

impl Expand for SequenceInsert {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let sequence = b.as_sequence(first_value(call)?)?;
        let position = position(b, call.optional(2)?, sequence.len(), sequence.len())?;
        let longer = sequence.insert(b, &position, call.input(1)?)?;
        Ok(sequence_result(b, longer))
    }
}

impl Expand for SequenceErase {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let sequence = b.as_sequence(first_value(call)?)?;
        let position = position(b, call.optional(1)?, sequence.len(), sequence.len() - 1)?;
        let shorter = sequence.erase(b, &position)?;
        Ok(sequence_result(b, shorter))
    }
}

impl Expand for SequenceMap {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let (count, operands) = (b.as_sequence(first_value(call)?)?.len(), values_from(call, 0)?);
        let sequences = operands.iter().map(|&operand| b.as_sequence(operand).ok()).collect_vec();
        for sequence in sequences.iter().flatten() {
            b.require_equal(sequence.len(), &count, "the sequences differ in length")?;
        }
        let sequences = Sequence::collect(b, count, |b, position| {
            let input = |(&whole, sequence): (&Value, &Option<Sequence>)| {
                sequence.as_ref().map_or(Ok(whole), |sequence| sequence.at(b, &position).map(|item| item.value()))
            };
            let inputs = operands.iter().zip(&sequences).map(input).try_collect()?;
            run(b, call, &self.body, inputs)?.into_iter().map(|item| b.as_tensor(item)).collect()
        });
        sequences.map(Results)
    }
}

impl Expand for SplitToSequence {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let axis = axis(self.axis, x.rank())?;
        let length = &x.shape()[axis];
        let sequence = match call.optional(1)? {
            None => {
                let slices = b.move_axis(&x, axis, 0)?;
                let kept = [std::slice::from_ref(length), &replaced(x.shape(), axis, 1)].concat();
                let stack = if self.keepdims { b.reshape(&slices, kept)? } else { slices };
                Sequence::unstack(b, &stack)?
            }
            Some(split) if split.rank() == 0 => {
                let step = b.sizes(&split, "split")?.remove(0);
                b.require_at_most(1, &step, "split must be positive")?;
                let part = |b: &mut Builder, position: Dim| {
                    let start = position * &step;
                    Ok(vec![b.narrow(&x, axis, &start, step.minimum(length - &start))?])
                };
                return Sequence::collect(b, length.div_ceil(&step), part).map(Results);
            }
            Some(split) => {
                ensure!(split.dtype().is_integer() && split.rank() == 1, "split cannot be {}", split.ty());
                let size = |position: &[Dim]| split.at(position).cast(DType::I64);
                let start = |b: &mut Builder, position: Dim| b.size(&Expr::sum(&[position], size));
                let total = start(b, split.shape()[0].clone())?;
                b.require_equal(total, length, "split does not add up to the size of the axis")?;
                let part = |b: &mut Builder, position: Dim| {
                    let size =
                        b.checked_size(&size(std::slice::from_ref(&position)), "an entry of split is negative")?;
                    let start = start(b, position)?;
                    b.require_at_most(&start + &size, length, "split goes past the end of the axis")?;
                    Ok(vec![b.narrow(&x, axis, start, size)?])
                };
                return Sequence::collect(b, split.shape()[0].clone(), part).map(Results);
            }
        };
        Ok(sequence_result(b, sequence))
    }
}

impl Expand for ConcatFromSequence {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let sequence = b.as_sequence(first_value(call)?)?;
        let axis = axis(self.axis, sequence.rank()? + usize::from(self.new_axis))?;
        if !self.new_axis {
            return Ok(sequence.concat(b, axis)?.into());
        }
        let stack = sequence.stack(b)?;
        Ok(b.move_axis(&stack, 0, axis)?.into())
    }
}

impl Expand for Optional {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let content = match call.value(0) {
            Some(content) => content,
            None => b.placeholder(self.ty.as_ref().ok_or(OpError::MissingAttribute("type"))?)?,
        };
        Ok(Results(vec![b.optional(content, call.value(0).is_some())?]))
    }
}

impl Expand for OptionalHasElement {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let present = call.value(0).map_or(Expr::int(DType::Bool, 0), |value| b.presence(value));
        Ok(b.scalar(present)?.into())
    }
}

impl Expand for OptionalGetElement {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        Ok(Results(vec![b.coerce(first_value(call)?, false)?]))
    }
}
