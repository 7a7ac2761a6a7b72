//! Inputs and outputs, and the tensors that stand for them in C.

use kiln_tensor::{DType, Tensor, TensorError};

use crate::abi::{MAX_RANK, NO_SIZE};
use crate::{Extent, Port, RuntimeError};

/// An input or an output.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A tensor.
    Tensor(Tensor),
    /// A list of tensors of one element type.
    Sequence(Vec<Tensor>),
    /// An optional that holds nothing, or an input that is left to its default.
    Absent,
}

impl Value {
    /// The tensor, if it is one.
    pub fn as_tensor(&self) -> Option<&Tensor> {
        if let Value::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    /// The tensors that C takes for it. `None` asks for the default.
    pub(crate) fn flatten(&self, port: &Port) -> Result<Vec<Option<Tensor>>, RuntimeError> {
        let wrong = |expected: String| Err(RuntimeError::InputKind { name: port.name.clone(), expected });
        let mut tensors = match self {
            _ if self.tensors().iter().any(|tensor| tensor.shape().len() > MAX_RANK) => {
                return Err(RuntimeError::Rank(port.name.clone()));
            }
            Value::Absent if port.has_default => return Ok(vec![None]),
            Value::Absent if !port.optional => return Err(RuntimeError::MissingInput(port.name.clone())),
            Value::Absent if !port.sequence => vec![placeholder(port)?],
            Value::Tensor(tensor) if !port.sequence => vec![tensor.clone()],
            Value::Tensor(_) => return wrong("a sequence".into()),
            _ if !port.sequence => return wrong("a tensor".into()),
            _ if self.tensors().iter().any(|item| item.dtype() != port.dtype) => {
                return wrong(format!("a sequence of {} tensors", port.dtype));
            }
            _ => pack(port.dtype, self.tensors())?,
        };
        if port.optional {
            tensors.push(Tensor::from_bytes(DType::Bool, Vec::new(), vec![u8::from(*self != Value::Absent)])?);
        }
        Ok(tensors.into_iter().map(Some).collect())
    }

    /// The value that the [`Port::tensor_count`] `tensors` of C stand for.
    pub(crate) fn assemble(port: &Port, tensors: &[Tensor]) -> Result<Value, RuntimeError> {
        Ok(match tensors {
            [.., present] if port.optional && present.bytes()[..] == [0] => Value::Absent,
            [elements, shapes, ..] if port.sequence => Value::Sequence(unpack(elements, shapes)?),
            _ => Value::Tensor(tensors[0].clone()),
        })
    }

    fn tensors(&self) -> &[Tensor] {
        match self {
            Value::Tensor(tensor) => std::slice::from_ref(tensor),
            Value::Sequence(items) => items,
            Value::Absent => &[],
        }
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Value {
        Value::Tensor(tensor)
    }
}

impl From<TensorError> for RuntimeError {
    fn from(error: TensorError) -> RuntimeError {
        RuntimeError::Fault(error.to_string())
    }
}

/// The smallest tensor that an absent optional may be passed with.
fn placeholder(port: &Port) -> Result<Tensor, TensorError> {
    let shape: Vec<usize> =
        port.shape.iter().map(|size| if let Extent::Fixed(size) = size { *size } else { 0 }).collect();
    let zeros = vec![0; shape.iter().product::<usize>() * port.dtype.size()];
    Tensor::from_bytes(port.dtype, shape, zeros)
}

fn pack(dtype: DType, items: &[Tensor]) -> Result<Vec<Tensor>, TensorError> {
    let bytes = items.iter().map(|item| &item.bytes()[..]).collect::<Vec<_>>().concat();
    let elements = Tensor::from_bytes(dtype, vec![items.iter().map(Tensor::len).sum()], bytes)?;
    let size = |item: &Tensor, axis: usize| item.shape().get(axis).map_or(NO_SIZE, |&size| size as i64);
    let sizes: Vec<i64> = items.iter().flat_map(|item| (0..MAX_RANK).map(move |axis| size(item, axis))).collect();
    Ok(vec![elements, Tensor::new(&[items.len(), MAX_RANK], &sizes)])
}

fn unpack(elements: &Tensor, shapes: &Tensor) -> Result<Vec<Tensor>, TensorError> {
    let mut rest = elements.bytes().clone();
    let mut take = |row: &[i64]| {
        let shape: Vec<usize> = row.iter().map_while(|&size| size.try_into().ok()).collect();
        let bytes = shape.iter().fold(elements.dtype().size(), |bytes, &size| bytes.saturating_mul(size));
        Tensor::from_bytes(elements.dtype(), shape, rest.split_to(bytes.min(rest.len())))
    };
    shapes.to_i64s().unwrap_or_default().chunks(MAX_RANK).map(&mut take).collect()
}
