//! numpy's arrays as kiln's tensors, and the reverse.

use std::{ptr, slice};

use kiln::runtime::abi::{MAX_RANK, RawTensor};
use kiln::tensor::{DType, Tensor};
use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, npy_intp};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::spare::Spare;

/// Smaller arrays come quickest from numpy's own allocator.
const LEAST_LEASE: usize = 1024;

/// The arrays of one input or output: their element type, in kiln's terms and in numpy's, and memory for new ones.
pub struct Elements {
    dtype: DType,
    descriptor: Py<PyArrayDescr>,
    spare: Spare,
}

impl Elements {
    /// Both must have one size, or an array would not cover the memory that a library takes it for.
    pub fn new(dtype: DType, descriptor: Bound<PyArrayDescr>) -> PyResult<Elements> {
        if descriptor.itemsize() != dtype.size() || descriptor.has_object() {
            return Err(PyValueError::new_err(format!("numpy's {descriptor} cannot hold {dtype}")));
        }
        Ok(Elements { dtype, descriptor: descriptor.unbind(), spare: Spare::default() })
    }

    /// The value, if it is an array of these elements that a library can read where it lies.
    pub fn admit<'py>(&self, value: &Bound<'py, PyAny>) -> Option<Dense<'py>> {
        let array = value.cast::<PyUntypedArray>().ok()?;
        let has_type = array.dtype().is_equiv_to(self.descriptor.bind(value.py()));
        (has_type && array.is_c_contiguous() && array.is_aligned())
            .then(|| Dense { array: array.clone(), dtype: self.dtype })
    }

    /// A new array, whose elements are yet to be written.
    pub fn allocate<'py>(&self, py: Python<'py>, shape: &[i64]) -> PyResult<Dense<'py>> {
        const { assert!(size_of::<npy_intp>() == size_of::<i64>()) };
        let size = shape.iter().fold(self.dtype.size(), |size, &axis| size.saturating_mul(axis as usize));
        let mut lease = (size >= LEAST_LEASE).then(|| self.spare.lease(size)).transpose()?;
        let (data, flags) = lease.as_mut().map_or((ptr::null_mut(), 0), |lease| (lease.data(), NPY_ARRAY_WRITEABLE));
        let base = lease.map(|lease| Bound::new(py, lease)).transpose()?;
        // SAFETY: numpy only reads the sizes, and takes over the references to the descriptor and the base, which
        // keeps the data alive. It gives an array, or null with an exception set.
        unsafe {
            let array = PY_ARRAY_API.PyArray_NewFromDescr(
                py,
                npyffi::get_type_object(py, NpyTypes::PyArray_Type),
                self.descriptor.bind(py).clone().into_dtype_ptr(),
                shape.len() as i32,
                shape.as_ptr().cast_mut().cast(),
                ptr::null_mut(),
                data.cast(),
                flags,
                ptr::null_mut(),
            );
            let array: Bound<PyUntypedArray> = Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked();
            if base
                .is_some_and(|base| PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_array_ptr(), base.into_ptr()) < 0)
            {
                return Err(PyErr::fetch(py));
            }
            Ok(Dense { array, dtype: self.dtype })
        }
    }

    /// A new array with a copy of the elements at `data`.
    ///
    /// # Safety
    /// `data` must hold as many of these elements as `shape` has.
    pub unsafe fn copy<'py>(&self, py: Python<'py>, shape: &[i64], data: *const u8) -> PyResult<Dense<'py>> {
        let copy = self.allocate(py, shape)?;
        if copy.size() > 0 {
            // SAFETY: the caller vouches for the source, and the destination is new and of the same size.
            unsafe { ptr::copy_nonoverlapping(data, copy.data(), copy.size()) };
        }
        Ok(copy)
    }

    /// A new array with a copy of a tensor of these elements.
    pub fn copy_tensor<'py>(&self, py: Python<'py>, tensor: &Tensor) -> PyResult<Dense<'py>> {
        assert_eq!(tensor.dtype(), self.dtype, "a library gives the type that its descriptor states");
        let shape: Vec<i64> = tensor.shape().iter().map(|&size| size as i64).collect();
        // SAFETY: a tensor's bytes fill its shape.
        unsafe { self.copy(py, &shape, tensor.bytes().as_ptr()) }
    }
}

/// An array that is row-major, aligned and without gaps.
#[derive(Clone)]
pub struct Dense<'py> {
    array: Bound<'py, PyUntypedArray>,
    dtype: DType,
}

impl<'py> Dense<'py> {
    /// Its description in C, which is valid while it lives. There is none for more than [`MAX_RANK`] axes.
    pub fn raw(&self) -> Option<RawTensor> {
        let (sizes, mut shape) = (self.array.shape(), [0; MAX_RANK]);
        shape.get_mut(..sizes.len())?.iter_mut().zip(sizes).for_each(|(slot, &size)| *slot = size as i64);
        Some(RawTensor { data: self.data() as u64, dtype: self.dtype.code(), rank: sizes.len() as i32, shape })
    }

    /// A copy of it.
    pub fn to_tensor(&self) -> PyResult<Tensor> {
        // SAFETY: its elements lie one after another, and numpy's data is never null.
        let bytes = unsafe { slice::from_raw_parts(self.data(), self.size()) };
        Tensor::from_bytes(self.dtype, self.array.shape().to_vec(), bytes.to_vec())
            .map_err(|error| PyValueError::new_err(error.to_string()))
    }

    /// The address of its first element.
    pub fn data(&self) -> *mut u8 {
        // SAFETY: the pointer is to an array that this keeps alive.
        unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(self.array.as_array_ptr())).data.cast() }
    }

    /// The array itself.
    pub fn into_any(self) -> Bound<'py, PyAny> {
        self.array.into_any()
    }

    fn size(&self) -> usize {
        self.array.len() * self.dtype.size()
    }
}
