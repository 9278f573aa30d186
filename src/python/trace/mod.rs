//! The recorder: it records a formula's body and finds its plan, in less time than NumPy takes over
//! small arrays.
//!
//! What each op means is decided in `nonan._trace`. This holds the record, and takes a shortcut for
//! the calls whose outcome it has seen: on plain dtypes, with no keywords. It passes on the rest.

mod cache;
mod calls;
mod class;
mod gil_cell;
mod hooks;
mod indexing;
mod key;
mod loops;
mod plain_call;
mod record;
mod referents;
mod shortcuts;
mod state;
mod trace_base;
mod traced;
mod types;
mod watch;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyType};

pub use cache::Cache;
pub use calls::{keep_call, keep_node, repeat_call};
pub use plain_call::PlainCalls;
pub use referents::still_hold;
pub use shortcuts::apply_ufunc;
pub use state::TraceBase;
pub use traced::Traced;

use self::hooks::{HOOKS, Hooks};
use crate::ops::TABLE;

/// Returns the class of traced values: `base`, with the recorder's state and shortcuts.
#[pyfunction]
#[pyo3(signature = (base, ops, loop_for, /))]
pub fn prepare_recorder<'py>(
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

pub fn add_constants(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("LARGE", key::LARGE)?;
    module.add("SHORTEST_SYMBOL", key::SHORTEST_SYMBOL)?;
    module.add("ZERO_EVERYWHERE", shortcuts::ZERO_EVERYWHERE)?;
    module.add("ZERO_NOWHERE", shortcuts::ZERO_NOWHERE)
}
