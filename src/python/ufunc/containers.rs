//! Offers Python a ufunc call on another library's objects before NumPy sees it. NumPy would hand
//! it to that library, which turns a missing value into NaN, and a guard then makes that 0.
#![allow(unsafe_code)]

use std::slice;

use numpy::PyUntypedArray;
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyFloat, PyInt, PyList, PyTuple};

use crate::python::arguments::{Argument, keyword_names};
use crate::python::errors::into_raw;
use crate::python::exit;

static HANDLER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

/// `handler(ufunc, *args, **keywords)` gives the result, or `NotImplemented` to leave it to NumPy.
#[pyfunction]
#[pyo3(signature = (handler, /))]
pub fn handle_containers_with(py: Python<'_>, handler: Py<PyAny>) {
    HANDLER.get_or_init(py, || handler);
}

/// A list or a tuple, with no array of a subclass whose mask NumPy would drop.
fn is_plain_sequence(object: &Bound<'_, PyAny>) -> bool {
    let is_plain = |it: Bound<'_, PyAny>| {
        it.is_exact_instance_of::<PyFloat>()
            || it.is_exact_instance_of::<PyInt>()
            || it.is_exact_instance_of::<PyUntypedArray>()
            || !it.is_instance_of::<PyUntypedArray>()
    };
    match (
        object.cast_exact::<PyList>(),
        object.cast_exact::<PyTuple>(),
    ) {
        (Ok(list), _) => list.iter().all(is_plain),
        (_, Ok(tuple)) => tuple.iter().all(is_plain),
        _ => false,
    }
}

/// None leaves the call to NumPy.
///
/// # Safety
/// These must be the arguments of a vectorcall of the ufunc, with no flag in `count`.
#[inline(never)]
pub unsafe fn offer(
    py: Python<'_>,
    ufunc: *mut PyObject,
    args: *const *mut PyObject,
    count: usize,
    names: *mut PyObject,
) -> Option<*mut PyObject> {
    // SAFETY: `count` live objects, and one more for each name.
    unsafe {
        let object = |&it: &*mut PyObject| Borrowed::from_ptr(py, it);
        let operands = slice::from_raw_parts((count > 0).then_some(args)?, count);
        let is_plain = |it: &*mut PyObject| {
            object(it).is_instance_of::<PyUntypedArray>()
                || is_plain_sequence(&object(it))
                || Argument::of(py, *it).is_some()
        };
        let handler = HANDLER.get(py).filter(|_| !operands.iter().all(is_plain))?;
        let names = keyword_names(py, names);
        let names: Vec<_> = names.iter().flat_map(|it| it.iter_borrowed()).collect();
        let given = slice::from_raw_parts(args, count + names.len());
        let all: Vec<_> = [ufunc].iter().chain(given).map(object).collect();
        match exit::call_named(handler.bind(py), &all, &names) {
            Ok(result) if result.is(py.NotImplemented()) => None,
            result => Some(into_raw(py, result)),
        }
    }
}
