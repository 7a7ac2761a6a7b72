//! Inputs and outputs as the tensors that stand for them in C.

use kiln_tensor::{DType, Datum, Tensor, TensorError};

use crate::abi::{MAX_RANK, NO_SIZE};
use crate::{Extent, Port, RuntimeError};

/// The tensors that C takes for an input. `None` asks for the default.
pub(crate) fn flatten(port: &Port, datum: Option<&Datum>) -> Result<Vec<Option<Tensor>>, RuntimeError> {
    let content = if let Some(Datum::Optional(content)) = datum { content.as_deref() } else { datum };
    let wrong_kind = || RuntimeError::InputKind { name: port.name.clone(), expected: port.type_text() };
    let admit = |datum: &Datum| match datum.as_tensor().filter(|item| !port.sequence || item.dtype() == port.dtype) {
        Some(tensor) if tensor.shape().len() > MAX_RANK => Err(RuntimeError::Rank(port.name.clone())),
        tensor => tensor.cloned().ok_or_else(wrong_kind),
    };
    let mut tensors = match (content, port.sequence) {
        (None, _) if port.has_default => return Ok(vec![None]),
        (None, _) if !port.optional => return Err(RuntimeError::MissingInput(port.name.clone())),
        (None, false) => vec![placeholder(port)?],
        (None, true) => pack(port.dtype, &[])?,
        (Some(tensor), false) => vec![admit(tensor)?],
        (Some(Datum::Sequence(items)), true) => {
            pack(port.dtype, &items.iter().map(admit).collect::<Result<Vec<_>, _>>()?)?
        }
        (Some(_), true) => return Err(wrong_kind()),
    };
    if port.optional {
        tensors.push(Tensor::from_bytes(DType::Bool, Vec::new(), vec![u8::from(content.is_some())])?);
    }
    Ok(tensors.into_iter().map(Some).collect())
}

/// The output that [`Port::tensor_count`] tensors of C stand for.
pub(crate) fn assemble(port: &Port, tensors: &[Tensor]) -> Result<Datum, RuntimeError> {
    let content = match tensors {
        [.., present] if port.optional && present.bytes()[..] == [0] => return Ok(Datum::Optional(None)),
        [elements, shapes, ..] if port.sequence => Datum::Sequence(unpack(elements, shapes)?),
        _ => Datum::Tensor(tensors[0].clone()),
    };
    Ok(if port.optional { Datum::Optional(Some(content.into())) } else { content })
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

fn unpack(elements: &Tensor, shapes: &Tensor) -> Result<Vec<Datum>, TensorError> {
    let mut rest = elements.bytes().clone();
    let mut take = |row: &[i64]| {
        let shape: Vec<usize> = row.iter().map_while(|&size| size.try_into().ok()).collect();
        let bytes = shape.iter().fold(elements.dtype().size(), |bytes, &size| bytes.saturating_mul(size));
        Tensor::from_bytes(elements.dtype(), shape, rest.split_to(bytes.min(rest.len()))).map(Datum::Tensor)
    };
    shapes.to_i64s().unwrap_or_default().chunks(MAX_RANK).map(&mut take).collect()
}
