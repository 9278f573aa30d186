//! The Python objects that the recorder calls back, and the ids of ops.

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyString, PyType};

use crate::ops::TABLE;

/// What the recorder takes from `nonan._trace.traced`.
pub struct Hooks {
    /// The class of traced values, and its base, which has the general form of each method.
    pub class: Py<PyType>,
    pub base: Py<PyType>,
    /// In the order of the table.
    pub ops: Vec<Py<PyAny>>,
    pub loop_for: Py<PyAny>,
    pub numpys_where: Py<PyAny>,
    pub slice_fields: [Py<PyString>; 3],
}

pub static HOOKS: PyOnceLock<Hooks> = PyOnceLock::new();

#[inline]
pub fn hooks(py: Python<'_>) -> PyResult<&'static Hooks> {
    (HOOKS.get(py)).ok_or_else(|| PyRuntimeError::new_err("the recorder has not been prepared"))
}

pub const fn op_id(name: &str) -> usize {
    let mut id = 0;
    while !TABLE[id].name.eq_ignore_ascii_case(name) {
        id += 1;
    }
    id
}
