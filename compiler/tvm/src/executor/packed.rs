//! TVM's packed calling convention.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use crate::dltype::DlType;
use crate::graph::Entry;

const CPU: i32 = 1;

/// The codes that say what a [`Value`] holds.
const INTEGER: i32 = 0;
const POINTER: i32 = 3;
const NULL: i32 = 4;
const TENSOR: i32 = 7;

/// `TVMValue`, a union of integers, floats and pointers.
#[derive(Clone, Copy)]
#[repr(C)]
pub union Value {
    integer: i64,
    pointer: *mut c_void,
}

/// `TVMBackendPackedCFunc`: arguments, their codes, their number, the result, its code, and a resource.
/// Functions from before TVM 0.7 read only the first three.
pub type Function = unsafe extern "C" fn(*mut Value, *mut i32, i32, *mut Value, *mut i32, *mut c_void) -> i32;

/// `DLTensor`.
#[repr(C)]
struct DlTensor {
    data: *mut u8,
    device_type: i32,
    device_id: i32,
    rank: i32,
    dltype: DlType,
    dims: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// A function with the tensors that it is called on.
pub struct Call {
    function: Function,
    values: Vec<Value>,
    codes: Vec<i32>,
    /// What `values` point to, and what that points to.
    _tensors: (Vec<DlTensor>, Vec<Vec<i64>>),
}

// SAFETY: it points to its own vectors and to its executor's storage, which moves between threads with it.
unsafe impl Send for Call {}

impl Call {
    /// A call on entries that lie at these addresses. With `flatten`, each is passed as a vector.
    pub fn new(function: Function, arguments: &[(&Entry, *mut u8)], flatten: bool) -> Call {
        let shape = |entry: &Entry| {
            let dims = entry.dims.iter().map(|&size| size as i64);
            if flatten { vec![dims.product()] } else { dims.collect() }
        };
        let shapes: Vec<Vec<i64>> = arguments.iter().map(|(entry, _)| shape(entry)).collect();
        let tensor = |(&(entry, data), dims): (&(&Entry, _), &Vec<i64>)| DlTensor {
            data,
            device_type: CPU,
            device_id: 0,
            rank: dims.len() as i32,
            dltype: entry.dltype,
            dims: dims.as_ptr(),
            strides: null(),
            byte_offset: 0,
        };
        let mut tensors: Vec<_> = arguments.iter().zip(&shapes).map(tensor).collect();
        let values = tensors.iter_mut().map(|tensor| Value { pointer: std::ptr::from_mut(tensor).cast() }).collect();
        Call { function, values, codes: vec![TENSOR; arguments.len()], _tensors: (tensors, shapes) }
    }

    /// Gives the function's status, which is 0 for success.
    ///
    /// # Safety
    /// The function's library and the tensors' storage must be alive, and nothing else may use that storage.
    pub unsafe fn run(&mut self) -> i32 {
        // SAFETY: each value points to a tensor, as its code says, and the caller promises the rest.
        unsafe { invoke(self.function, &mut self.values, &mut self.codes).0 }
    }
}

/// The pointer that a function gives for an integer, if it gives one.
///
/// # Safety
/// The function's library must be alive.
pub unsafe fn look_up(function: Function, integer: i64) -> Option<*const u8> {
    // SAFETY: the value is what its code says, and so is the result.
    let pointer = unsafe {
        let (status, result, code) = invoke(function, &mut [Value { integer }], &mut [INTEGER]);
        (status == 0 && code == POINTER).then_some(result.pointer)?
    };
    (!pointer.is_null()).then_some(pointer.cast_const().cast())
}

/// Gives the status, the result and its code.
unsafe fn invoke(function: Function, values: &mut [Value], codes: &mut [i32]) -> (i32, Value, i32) {
    let (mut result, mut code, count) = (Value { integer: 0 }, NULL, values.len() as i32);
    // SAFETY: the callers pass a live function and a code for each value.
    let status =
        unsafe { function(values.as_mut_ptr(), codes.as_mut_ptr(), count, &mut result, &mut code, null_mut()) };
    (status, result, code)
}
