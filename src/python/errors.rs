//! Errors as they cross between Rust and the C APIs of Python and NumPy.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi::PyObject;
use pyo3::prelude::*;

pub fn internal_error() -> PyErr {
    PyRuntimeError::new_err("nonan met an internal error; please report the call that caused it")
}

/// A panic must not unwind into C.
#[inline(always)]
pub fn unless_panic<T>(work: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(internal_error()))
}

/// As NumPy takes an outcome from C, with or without the GIL: 0, or -1 with the error set.
#[inline(always)]
pub fn status_of(work: impl FnOnce() -> PyResult<()>) -> c_int {
    let Err(error) = unless_panic(work) else {
        return 0;
    };
    Python::attach(|py| error.restore(py));
    -1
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
