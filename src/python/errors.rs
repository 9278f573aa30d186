//! Errors as they cross between Rust and the C APIs of Python and NumPy.

use std::ffi::c_int;
use std::ptr;

use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi::PyObject;
use pyo3::prelude::*;

pub fn internal_error() -> PyErr {
    PyRuntimeError::new_err("nonan met an internal error; please report the call that caused it")
}

/// As Python takes a result from C: a new reference, or null with the error set.
#[inline(always)]
pub fn into_raw(py: Python<'_>, result: PyResult<Bound<'_, PyAny>>) -> *mut PyObject {
    result.map(Bound::into_ptr).unwrap_or_else(|error| {
        error.restore(py);
        ptr::null_mut()
    })
}

pub fn check(py: Python<'_>, status: c_int) -> PyResult<()> {
    if status < 0 {
        Err(PyErr::fetch(py))
    } else {
        Ok(())
    }
}
