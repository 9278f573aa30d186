//! NumPy arrays as the CPU layer sees them.
#![allow(unsafe_code)]

use numpy::npyffi::{NPY_ARRAY_WRITEABLE, PyArrayObject};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::ffi::{Py_TYPE, PyObject, PyTypeObject};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;

use super::type_numbers::dtype_of;
use crate::cpu::Strided;
use crate::cpu::fingerprint::Elements;

/// Hashing less keeps the GIL.
const BYTES_WITH_GIL: usize = 1 << 20;
/// To read an argument of this size costs less than to look for other ways to its memory.
pub const SMALL_BYTES: usize = 4 << 10;

/// `numpy.ndarray`. The `numpy` crate looks it up anew each time, behind a call.
#[inline(always)]
pub fn array_class(py: Python<'_>) -> *mut PyTypeObject {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let class = CLASS.get_or_init(py, || py.get_type::<PyUntypedArray>().unbind());
    class.as_ptr().cast()
}

/// # Safety
/// The object must be live.
#[inline(always)]
pub unsafe fn is_exact_array(py: Python<'_>, object: *mut PyObject) -> bool {
    // SAFETY: the caller's object.
    unsafe { Py_TYPE(object) == array_class(py) }
}

#[inline]
pub fn start_of(array: &Bound<'_, PyUntypedArray>) -> *mut u8 {
    // SAFETY: a live array.
    unsafe { (*array.as_array_ptr()).fields.data.cast() }
}

/// None if its dtype is not one of ours. Byte order is ignored.
#[inline]
pub fn strided<'a>(array: &'a Bound<'_, PyUntypedArray>) -> Option<Strided<'a>> {
    Some(Strided {
        start: start_of(array),
        dtype: dtype_of(&array.dtype())?,
        shape: array.shape(),
        strides: array.strides(),
    })
}

#[inline(always)]
fn nbytes(array: &Bound<'_, PyUntypedArray>) -> usize {
    // SAFETY: a live array, which holds its dtype.
    let dtype = unsafe {
        let dtype = (*array.as_array_ptr()).fields.descr;
        Borrowed::from_ptr(array.py(), dtype.cast()).cast_unchecked::<PyArrayDescr>()
    };
    array.len() * dtype.itemsize()
}

/// Its memory, if that is contiguous. No Python code may run while this is borrowed.
#[inline(always)]
pub fn bytes_of<'a>(array: &'a Bound<'_, PyUntypedArray>) -> Option<&'a [u8]> {
    let is_readable = array.is_contiguous() && !start_of(array).is_null();
    // SAFETY: a live array.
    is_readable.then(|| unsafe { std::slice::from_raw_parts(start_of(array), nbytes(array)) })
}

#[inline]
pub fn is_large(array: &Bound<'_, PyUntypedArray>) -> bool {
    nbytes(array) > SMALL_BYTES
}

/// Keeps an array read-only for as long as this lives, which must end with the GIL held.
pub struct ReadOnly(Py<PyUntypedArray>);

impl ReadOnly {
    /// None if it is so already.
    #[inline]
    pub fn of(array: &Bound<'_, PyUntypedArray>) -> Option<Self> {
        // SAFETY: a live array, and the GIL.
        let flags = unsafe { &mut (*array.as_array_ptr()).fields.flags };
        (*flags & NPY_ARRAY_WRITEABLE != 0).then(|| {
            *flags &= !NPY_ARRAY_WRITEABLE;
            Self(array.clone().unbind())
        })
    }
}

impl Drop for ReadOnly {
    fn drop(&mut self) {
        // SAFETY: the array is still held, and so is the GIL.
        unsafe { (*self.0.as_ptr().cast::<PyArrayObject>()).fields.flags |= NPY_ARRAY_WRITEABLE };
    }
}

/// A hash of all the elements. It is 0 for a dtype that nonan cannot compute with.
#[pyfunction]
#[pyo3(signature = (array, /))]
pub fn fingerprint(array: &Bound<'_, PyUntypedArray>) -> u64 {
    // SAFETY: the array is held until this returns.
    match strided(array).map(|array| unsafe { Elements::of(array) }) {
        None => 0,
        Some(elements) if elements.bytes() < BYTES_WITH_GIL => elements.hash_of_all(),
        Some(elements) => {
            let elements = &elements;
            array.py().detach(|| elements.hash_of_all())
        }
    }
}
