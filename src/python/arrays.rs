//! NumPy arrays as the CPU layer sees them.
#![allow(unsafe_code)]

use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;

use super::type_numbers::dtype_of;
use crate::cpu::Strided;
use crate::cpu::fingerprint::Elements;

/// Hashing less keeps the GIL.
const BYTES_WITH_GIL: usize = 1 << 20;

/// None if its dtype is not one of ours. Byte order is ignored.
pub fn strided<'a>(array: &'a Bound<'_, PyUntypedArray>) -> Option<Strided<'a>> {
    Some(Strided {
        // SAFETY: a live array.
        start: unsafe { (*array.as_array_ptr()).fields.data.cast() },
        dtype: dtype_of(&array.dtype())?,
        shape: array.shape(),
        strides: array.strides(),
    })
}

/// A hash of all the elements, or of a sample. It is 0 for a dtype that nonan cannot compute with.
#[pyfunction]
#[pyo3(signature = (array, whole, /))]
pub fn fingerprint(array: &Bound<'_, PyUntypedArray>, whole: bool) -> u64 {
    // SAFETY: the array is held until this returns.
    match strided(array).map(|array| unsafe { Elements::of(array) }) {
        None => 0,
        Some(elements) if !whole => elements.hash_of_sample(),
        Some(elements) if elements.bytes() < BYTES_WITH_GIL => elements.hash_of_all(),
        Some(elements) => {
            let elements = &elements;
            array.py().detach(|| elements.hash_of_all())
        }
    }
}
