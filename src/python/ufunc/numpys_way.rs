//! Surrounds a call that NumPy's own code runs for one of our ufuncs, so that our promises hold for
//! it too: on floating-point modes, on kept memory, and on what `where` skips.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;

use numpy::{PyArrayDescr, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyString, PyType};

use crate::cpu::float_env::DefaultFloatEnv;
use crate::cpu::memory::reuse;
use crate::python::allocation::with_cleared_arrays;
use crate::python::arguments::{Argument, Given, is_named};
use crate::python::errors::into_raw;
use crate::python::exit;

/// At most 1 MiB. Asking for the limits on memory can take as long as a call this small.
const FEW_ELEMENTS: usize = 1 << 16;

/// `call` may run Python code, so this frame has nothing to unwind. It may warn or write before it
/// runs out of memory, so it is never tried again.
///
/// # Safety
/// `call` must return a new reference, or null with an error set.
#[inline(always)]
pub unsafe fn run(
    py: Python<'_>,
    given: Given<'_>,
    call: impl Fn() -> *mut PyObject,
) -> *mut PyObject {
    // SAFETY: the caller's conditions.
    unsafe {
        let sizes = given.all.iter().map(|it| most_elements(it));
        if reuse::is_keeping() && sizes.fold(1, usize::saturating_mul) > FEW_ELEMENTS {
            reuse::release_if_rationed();
        }
        // So that its casts give what ours do.
        let environment = ManuallyDrop::new(DefaultFloatEnv::enter());
        let result = if given.names().any(|it| is_named(it, c"where")) {
            // What is skipped in a new array is zero, and not, say, an earlier result.
            let checked = || Bound::from_owned_ptr_or_err(py, exit::parking_at_exit(&call));
            into_raw(py, with_cleared_arrays(py, checked))
        } else {
            call()
        };
        ManuallyDrop::into_inner(environment);
        if result.is_null() && ffi::PyErr_ExceptionMatches(ffi::PyExc_MemoryError) != 0 {
            reuse::release();
        }
        result
    }
}

/// The most by which an argument can multiply the size of an array that the call makes.
fn most_elements(argument: &Bound<'_, PyAny>) -> usize {
    if let Ok(array) = argument.cast_exact::<PyUntypedArray>() {
        // Reducing the one empty axis of an array gives as many elements as the rest have.
        return (array.shape().iter()).fold(1, |size, &len| len.max(1).saturating_mul(size));
    }
    let is_single = Argument::of(argument).is_some()
        || argument.is_none()
        || argument.is_instance_of::<PyString>()
        || argument.is_instance_of::<PyType>()
        || argument.is_instance_of::<PyArrayDescr>();
    if is_single { 1 } else { usize::MAX }
}
