//! What an operator is given, and what it gives back.

use std::cell::Cell;

use super::{Builder, OpError, Result, ensure};
use crate::{Array, Graph, Type, Value, ValueInfo};

/// The meaning of an ONNX operator.
pub trait Expand {
    /// Writes one use of the operator in core operators, checking its operands on the way.
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results>;
}

/// The results of an operator, in order. Those at the end that the node does not want may be left out.
#[derive(Debug)]
pub struct Results(pub Vec<Value>);

impl From<Array> for Results {
    fn from(array: Array) -> Results {
        Results(vec![array.value()])
    }
}

impl<const N: usize> From<[Array; N]> for Results {
    fn from(arrays: [Array; N]) -> Results {
        arrays.into_iter().collect()
    }
}

impl FromIterator<Array> for Results {
    fn from_iter<I: IntoIterator<Item = Array>>(arrays: I) -> Results {
        Results(arrays.into_iter().map(|array| array.value()).collect())
    }
}

/// One use of an operator. An operand after the last one that the operator asks for is an error.
pub struct Call {
    /// The version of the operator's domain.
    pub opset: i64,
    /// The values that its subgraphs read.
    pub captures: Vec<Value>,
    operands: Vec<Option<(Value, Type)>>,
    wanted: Vec<bool>,
    read: Cell<usize>,
}

impl Call {
    pub(super) fn new(
        graph: &Graph,
        opset: i64,
        operands: &[Option<Value>],
        captures: Vec<Value>,
        results: &[ValueInfo],
    ) -> Call {
        let operands = operands.iter().map(|operand| operand.map(|value| (value, graph[value].ty.clone()))).collect();
        let wanted = results.iter().map(|info| !info.name.is_empty()).collect();
        Call { opset, captures, operands, wanted, read: Cell::new(0) }
    }

    /// The number of operands, omitted ones included.
    pub fn operand_count(&self) -> usize {
        self.operands.len()
    }

    /// The number of results, omitted ones included.
    pub fn result_count(&self) -> usize {
        self.wanted.len()
    }

    /// Whether the node has this result.
    pub fn wants(&self, result: usize) -> bool {
        self.wanted.get(result).is_some_and(|&wanted| wanted)
    }

    /// An operand of any type, unless it is omitted.
    pub fn value(&self, position: usize) -> Option<Value> {
        self.operand(position).map(|(value, _)| *value)
    }

    /// A tensor operand, unless it is omitted.
    pub fn optional(&self, position: usize) -> Result<Option<Array>> {
        match self.operand(position) {
            None => Ok(None),
            Some((value, Type::Tensor(ty))) => Ok(Some(Array::new(value.index(), ty.clone()))),
            Some((_, found)) => Err(OpError::NotATensor { position, found: found.clone() }),
        }
    }

    /// A tensor operand.
    pub fn input(&self, position: usize) -> Result<Array> {
        self.optional(position)?.ok_or(OpError::MissingOperand(position))
    }

    /// The first `N` operands, all tensors.
    pub fn inputs<const N: usize>(&self) -> Result<[Array; N]> {
        let arrays: Vec<Array> = (0..N).map(|position| self.input(position)).collect::<Result<_>>()?;
        Ok(std::array::from_fn(|position| arrays[position].clone()))
    }

    /// All the operands: one tensor or more.
    pub fn variadic(&self) -> Result<Vec<Array>> {
        (0..self.operands.len().max(1)).map(|position| self.input(position)).collect()
    }

    pub(super) fn check_all_read(&self) -> Result<()> {
        let (given, read) = (self.operands.iter().rposition(Option::is_some).map_or(0, |at| at + 1), self.read.get());
        ensure!(given <= read, "it takes at most {read} inputs, not {given}");
        Ok(())
    }

    fn operand(&self, position: usize) -> Option<&(Value, Type)> {
        self.read.set(self.read.get().max(position + 1));
        self.operands.get(position)?.as_ref()
    }
}
