//! Records a formula's body, and finds its plan, in less time than NumPy takes over small arrays.
//!
//! What each op means is decided in `nonan._fuse`. This holds the record, and takes a shortcut for
//! the calls whose outcome it has seen: on plain dtypes, with no keywords. It passes on the rest.
#![allow(unsafe_code)]

mod key;
mod plans;
mod record;
mod shortcuts;
mod trace;
mod traced;
mod types;

use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyTuple, PyType};

pub use shortcuts::apply_ufunc;
pub use traced::is_traced;

use crate::ops::TABLE;

/// What the recorder takes from `nonan._fuse.traced`.
struct Hooks {
    /// The subclass of `TracedBase` that bodies see, and how to make an empty one.
    class: Py<PyType>,
    new: ffi::newfunc,
    /// In the order of the table.
    ops: Vec<Py<PyAny>>,
    loop_for: Py<PyAny>,
    in_general: Py<PyAny>,
    numpys_where: Py<PyAny>,
    no_arguments: Py<PyTuple>,
}

static HOOKS: PyOnceLock<Hooks> = PyOnceLock::new();

#[inline]
fn hooks(py: Python<'_>) -> PyResult<&'static Hooks> {
    (HOOKS.get(py)).ok_or_else(|| PyRuntimeError::new_err("the recorder has not been prepared"))
}

const fn op_id(name: &str) -> usize {
    let mut id = 0;
    while !TABLE[id]
        .name
        .as_bytes()
        .eq_ignore_ascii_case(name.as_bytes())
    {
        id += 1;
    }
    id
}

/// The Python object of the op with this name.
macro_rules! op {
    ($hooks:expr, $name:literal) => {
        &$hooks.ops[const { $crate::python::recorder::op_id($name) }]
    };
}
use op;

#[pyfunction]
#[pyo3(signature = (class, ops, loop_for, in_general, /))]
fn prepare_recorder(
    class: Bound<'_, PyType>,
    ops: Vec<Py<PyAny>>,
    loop_for: Py<PyAny>,
    in_general: Py<PyAny>,
) -> PyResult<()> {
    let py = class.py();
    if !class.is_subclass_of::<traced::TracedBase>()? || ops.len() != TABLE.len() {
        return Err(PyRuntimeError::new_err(
            "these are not the recorder's hooks",
        ));
    }
    // SAFETY: the type of this slot, which `TracedBase` fills.
    let new = unsafe {
        let base = py.get_type::<traced::TracedBase>();
        std::mem::transmute::<*mut std::ffi::c_void, ffi::newfunc>(ffi::PyType_GetSlot(
            base.as_type_ptr(),
            ffi::Py_tp_new,
        ))
    };
    let prepared = Hooks {
        class: class.unbind(),
        new,
        ops,
        loop_for,
        in_general,
        numpys_where: py.import("numpy")?.getattr("where")?.unbind(),
        no_arguments: PyTuple::empty(py).unbind(),
    };
    HOOKS.get_or_init(py, || prepared);
    Ok(())
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<traced::TracedBase>()?;
    module.add_class::<trace::TraceBase>()?;
    module.add_class::<plans::Plans>()?;
    module.add_class::<plans::Replays>()?;
    module.add_function(wrap_pyfunction!(prepare_recorder, module)?)
}
