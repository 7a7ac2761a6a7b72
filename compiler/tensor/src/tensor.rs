//! Tensors whose elements are known.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use half::{bf16, f16};

use crate::{DType, Dim, Element, Shape, TensorType, repr};

/// Why some bytes are not a tensor.
#[derive(Debug, thiserror::Error, PartialEq)]
pub enum TensorError {
    /// The shape and the data disagree.
    #[error("a {dtype} tensor of shape {} needs {expected} bytes, but there are {found}", repr(shape))]
    #[allow(missing_docs)]
    Length { dtype: DType, shape: Vec<usize>, expected: usize, found: usize },
    /// The shape and the number of elements disagree.
    #[error("the shape {} needs {expected} elements, but there are {found}", repr(shape))]
    #[allow(missing_docs)]
    Count { shape: Vec<usize>, expected: usize, found: usize },
    /// The shape has more elements than [`Dim::LIMIT`].
    #[error("the shape {} has more than 2^47 elements", repr(.0))]
    TooLarge(Vec<usize>),
}

/// A dense row-major tensor. Cloning shares the data, which may be a mapped file and need not be aligned.
///
/// Elements are little-endian. Those narrower than a byte take one each, sign-extended if they are signed
/// integers. Each string is a 64-bit length followed by its bytes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    data: Bytes,
}

impl Tensor {
    /// A tensor over `data`.
    pub fn from_bytes(dtype: DType, shape: Vec<usize>, data: impl Into<Bytes>) -> Result<Tensor, TensorError> {
        let data = data.into();
        let bound = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1)));
        if bound.is_none_or(|count| count > Dim::LIMIT as usize) {
            return Err(TensorError::TooLarge(shape));
        }
        let expected = shape.iter().product::<usize>() * dtype.size();
        if dtype != DType::String && expected != data.len() {
            return Err(TensorError::Length { dtype, shape, expected, found: data.len() });
        }
        Ok(Tensor { dtype, shape, data })
    }

    /// A tensor of these elements.
    ///
    /// # Panics
    /// If their number does not match the shape.
    pub fn new<T: Element>(shape: &[usize], elements: &[T]) -> Tensor {
        assert_eq!(shape.iter().product::<usize>(), elements.len(), "elements for the shape {}", crate::repr(shape));
        Tensor { dtype: T::DTYPE, shape: shape.to_vec(), data: Bytes::copy_from_slice(bytemuck::cast_slice(elements)) }
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(element: T) -> Tensor {
        Tensor::new(&[], &[element])
    }

    /// A tensor of rank 1.
    pub fn vector<T: Element>(elements: &[T]) -> Tensor {
        Tensor::new(&[elements.len()], elements)
    }

    /// A tensor of these strings.
    pub fn from_strings(shape: Vec<usize>, strings: &[impl AsRef<[u8]>]) -> Result<Tensor, TensorError> {
        let mut data = Vec::new();
        for string in strings {
            data.extend((string.as_ref().len() as u64).to_le_bytes());
            data.extend(string.as_ref());
        }
        let tensor = Tensor::from_bytes(DType::String, shape, data)?;
        if tensor.len() != strings.len() {
            return Err(TensorError::Count { expected: tensor.len(), found: strings.len(), shape: tensor.shape });
        }
        Ok(tensor)
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The element type and shape.
    pub fn ty(&self) -> TensorType {
        TensorType { dtype: self.dtype, shape: Shape::from_iter(self.shape.iter().copied()) }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The elements as bytes.
    pub fn bytes(&self) -> &Bytes {
        &self.data
    }

    /// The same elements under another shape.
    pub fn reshaped(&self, shape: Vec<usize>) -> Result<Tensor, TensorError> {
        Tensor::from_bytes(self.dtype, shape, self.data.clone())
    }

    /// The elements, if they are of type `T`; copied only if they are misaligned.
    pub fn elements<T: Element>(&self) -> Option<Cow<'_, [T]>> {
        (self.dtype == T::DTYPE).then(|| self.view())
    }

    /// The elements of an integer or boolean tensor. `uint64` wraps.
    pub fn to_i64s(&self) -> Option<Vec<i64>> {
        Some(match self.dtype {
            DType::I8 | DType::I4 | DType::I2 => self.convert::<i8, _>(),
            DType::U8 | DType::U4 | DType::U2 | DType::Bool => self.convert::<u8, _>(),
            DType::I16 => self.convert::<i16, _>(),
            DType::U16 => self.convert::<u16, _>(),
            DType::I32 => self.convert::<i32, _>(),
            DType::U32 => self.convert::<u32, _>(),
            DType::I64 | DType::U64 => self.convert::<i64, _>(),
            _ => return None,
        })
    }

    /// The elements of an integer or boolean tensor, or of floats of 16 bits or more.
    pub fn to_f64s(&self) -> Option<Vec<f64>> {
        Some(match self.dtype {
            DType::F16 => self.convert::<f16, _>(),
            DType::BF16 => self.convert::<bf16, _>(),
            DType::F32 => self.convert::<f32, _>(),
            DType::F64 => self.convert::<f64, _>(),
            DType::U64 => self.view::<u64>().iter().map(|&x| x as f64).collect(),
            _ => self.to_i64s()?.into_iter().map(|x| x as f64).collect(),
        })
    }

    /// Whether [`Tensor::to_f64s`] can read it, and finds no NaN or infinity.
    pub fn is_finite(&self) -> bool {
        self.to_f64s().is_some_and(|elements| elements.into_iter().all(f64::is_finite))
    }

    /// The elements of a tensor of strings.
    pub fn to_strings(&self) -> Option<Vec<&[u8]>> {
        let mut rest = &self.data[..];
        let next = |_| {
            let (length, tail) = rest.split_first_chunk()?;
            let (string, tail) = tail.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
            rest = tail;
            Some(string)
        };
        (self.dtype == DType::String).then(|| (0..self.len()).map(next).collect())?
    }

    fn view<T: Element>(&self) -> Cow<'_, [T]> {
        bytemuck::try_cast_slice(&self.data).map_or_else(
            |_| self.data.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect(),
            Cow::Borrowed,
        )
    }

    fn convert<T: Element + Into<U>, U>(&self) -> Vec<U> {
        self.view::<T>().iter().map(|&x| x.into()).collect()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 16;
        write!(f, "{}", repr(self).abridged(SHOWN))
    }
}
