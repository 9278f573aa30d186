//! Gives Python the last word on a ufunc call that NumPy has refused. NumPy's error names only the
//! dtype that it made of an operand, which for a sparse matrix is `object`.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::exit;

static CHECK: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

/// `check(ufunc, operand)` raises a better error, if it has one.
#[pyfunction]
#[pyo3(signature = (check, /))]
pub fn prepare_refusals(py: Python<'_>, check: Py<PyAny>) {
    CHECK.get_or_init(py, || check);
}

/// Leaves an error set: the one that is, or a better one.
pub fn reword<'py>(
    ufunc: &Bound<'py, PyAny>,
    mut operands: impl Iterator<Item = Bound<'py, PyAny>>,
) {
    let py = ufunc.py();
    let error = PyErr::fetch(py);
    let may_be_for_a_type =
        error.is_instance_of::<PyTypeError>(py) || error.is_instance_of::<PyValueError>(py);
    let better = (CHECK.get(py).filter(|_| may_be_for_a_type))
        .and_then(|check| operands.find_map(|it| exit::call(check.bind(py), [ufunc, &it]).err()));
    better.unwrap_or(error).restore(py);
}
