//! Records a formula's body, and finds its plan, in less time than NumPy takes over small arrays.
//!
//! What each op means is decided in `nonan._fuse`. This holds the record, and takes a shortcut for
//! the calls whose outcome it has seen: on plain dtypes, with no keywords. It passes on the rest.

mod cache;
mod calls;
mod class;
mod gil_cell;
mod indexing;
mod key;
mod loops;
mod plain_call;
mod record;
mod shortcuts;
mod trace;
mod traced;
mod types;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyString, PyType};

pub use shortcuts::apply_ufunc;
pub use traced::is_traced;

use crate::ops::TABLE;

/// What the recorder takes from `nonan._trace.traced`.
struct Hooks {
    /// The class of traced values, and its base, which has the general form of each method.
    class: Py<PyType>,
    base: Py<PyType>,
    /// In the order of the table.
    ops: Vec<Py<PyAny>>,
    loop_for: Py<PyAny>,
    numpys_where: Py<PyAny>,
    slice_fields: [Py<PyString>; 3],
}

static HOOKS: PyOnceLock<Hooks> = PyOnceLock::new();

#[inline]
fn hooks(py: Python<'_>) -> PyResult<&'static Hooks> {
    (HOOKS.get(py)).ok_or_else(|| PyRuntimeError::new_err("the recorder has not been prepared"))
}

const fn op_id(name: &str) -> usize {
    let mut id = 0;
    while !TABLE[id].name.eq_ignore_ascii_case(name) {
        id += 1;
    }
    id
}

/// Returns the class of traced values: `base`, with the recorder's state and shortcuts.
#[pyfunction]
#[pyo3(signature = (base, ops, loop_for, /))]
fn prepare_recorder<'py>(
    base: Bound<'py, PyType>,
    ops: Vec<Py<PyAny>>,
    loop_for: Py<PyAny>,
) -> PyResult<Bound<'py, PyType>> {
    let py = base.py();
    let class = class::extend(&base)?;
    let hooks = Hooks {
        class: class.clone().unbind(),
        base: base.unbind(),
        ops,
        loop_for,
        numpys_where: py.import("numpy")?.getattr("where")?.unbind(),
        slice_fields: ["start", "stop", "step"].map(|it| PyString::intern(py, it).unbind()),
    };
    match hooks.ops.len() == TABLE.len() && HOOKS.set(py, hooks).is_ok() {
        true => Ok(class),
        false => Err(PyRuntimeError::new_err(
            "nonan cannot be imported twice in one process",
        )),
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<trace::TraceBase>()?;
    module.add_class::<plain_call::PlainCalls>()?;
    module.add_class::<cache::Cache>()?;
    module.add("LARGE", key::LARGE)?;
    module.add("SHORTEST_SYMBOL", key::SHORTEST_SYMBOL)?;
    module.add("ZERO_EVERYWHERE", shortcuts::ZERO_EVERYWHERE)?;
    module.add("ZERO_NOWHERE", shortcuts::ZERO_NOWHERE)?;
    module.add_function(wrap_pyfunction!(calls::repeat_call, module)?)?;
    module.add_function(wrap_pyfunction!(calls::keep_call, module)?)?;
    module.add_function(wrap_pyfunction!(calls::keep_node, module)?)?;
    module.add_function(wrap_pyfunction!(prepare_recorder, module)?)
}
