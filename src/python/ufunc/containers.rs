//! Offers Python a ufunc call on another library's objects before NumPy sees it. NumPy would hand
//! it to that library, which turns a missing value into NaN, and a guard then makes that 0.

use numpy::PyUntypedArray;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyFloat, PyInt, PyList, PyTuple};

use crate::python::arguments::{Argument, Given, Object};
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
#[inline(never)]
pub fn offer<'py>(
    ufunc: Object<'py, 'py>,
    given: Given<'py>,
) -> Option<PyResult<Bound<'py, PyAny>>> {
    let (py, operands) = (ufunc.py(), &given.all[..given.count]);
    let is_plain = |it: &Object<'_, '_>| {
        it.is_instance_of::<PyUntypedArray>() || is_plain_sequence(it) || Argument::of(it).is_some()
    };
    let handler = HANDLER.get(py).filter(|_| !operands.iter().all(is_plain))?;
    let (all, names) = (
        [&[ufunc], given.all].concat(),
        Vec::from_iter(given.names()),
    );
    match exit::call_named(handler.bind(py), &all, &names) {
        Ok(result) if result.is(py.NotImplemented()) => None,
        result => Some(result),
    }
}
