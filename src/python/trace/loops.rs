//! What each function does with operands of given types: asked of Python once, and then known.

use foldhash::HashMap;
use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::gil_cell::GilCell;
use super::hooks::hooks;
use super::types::Plain;
use crate::cpu::MAX_INPUTS;
use crate::python::exit;

const MAX_KNOWN: usize = 4096;

#[derive(Clone, Copy)]
pub enum Function<'a, 'py> {
    /// An op, by its id.
    Table(usize),
    Ufunc(Borrowed<'a, 'py, PyAny>),
}

#[derive(Clone, Copy)]
pub struct LoopTypes {
    pub operands: [Plain; MAX_INPUTS],
    pub result: Plain,
    pub guarded: Option<u8>,
}

/// An op's id, or the op itself if it is foreign.
pub type OpOrId<'py> = Result<usize, Bound<'py, PyAny>>;

struct Known {
    found: Option<(Result<usize, Py<PyAny>>, LoopTypes)>,
    /// Held so that no other takes its identity.
    _function: Py<PyAny>,
}

/// By the id or the identity of the function, and the classes of its operands.
static KNOWN: GilCell<Option<HashMap<(usize, u32), Known>>> = GilCell::new(None);

impl Known {
    #[inline(always)]
    fn get<'py>(&self, py: Python<'py>) -> Option<(OpOrId<'py>, LoopTypes)> {
        let (op, found) = self.found.as_ref()?;
        Some((
            op.as_ref().copied().map_err(|it| it.bind(py).clone()),
            *found,
        ))
    }
}

/// None if there is no shortcut. `classes` must be the same only for operands that promote alike,
/// and that have axes or lack them alike.
#[inline(always)]
pub fn loop_for<'py>(
    py: Python<'py>,
    function: Function<'_, 'py>,
    operands: &[Borrowed<'_, 'py, PyAny>],
    classes: u32,
) -> PyResult<Option<(OpOrId<'py>, LoopTypes)>> {
    let key = match function {
        Function::Table(id) => (id, classes),
        Function::Ufunc(ufunc) => (ufunc.as_ptr().addr(), classes),
    };
    if let Some(known) = KNOWN.read(py)?.as_ref().and_then(|it| it.get(&key)) {
        return Ok(known.get(py));
    }
    learn(py, function, operands, key)
}

#[cold]
fn learn<'py>(
    py: Python<'py>,
    function: Function<'_, 'py>,
    operands: &[Borrowed<'_, 'py, PyAny>],
    key: (usize, u32),
) -> PyResult<Option<(OpOrId<'py>, LoopTypes)>> {
    type Reply<'py> = (Py<PyAny>, Vec<Bound<'py, PyArrayDescr>>, Option<u8>);
    let (hooks, count) = (hooks(py)?, operands.len());
    let function = match function {
        Function::Table(id) => hooks.ops[id].bind(py).clone(),
        Function::Ufunc(ufunc) => ufunc.to_owned(),
    };
    let operands = exit::without_collection(py, || PyTuple::new(py, operands))?;
    let reply = exit::call(hooks.loop_for.bind(py), [&function, operands.as_any()])?;
    let found = |(op, dtypes, guarded): Reply<'py>| {
        let dtypes: Vec<_> = dtypes.iter().map(Plain::of).collect::<Option<_>>()?;
        let found = LoopTypes {
            result: *dtypes.get(count).filter(|_| dtypes.len() == count + 1)?,
            operands: std::array::from_fn(|i| dtypes[i.min(count)]),
            guarded,
        };
        Some((hooks.ops.iter().position(|it| it.is(&op)).ok_or(op), found))
    };
    // Only on a thread that PyO3 knows to be attached does it let go of objects at once.
    Python::attach(|_| {
        let known = Known {
            found: reply.extract::<Option<Reply<'py>>>()?.and_then(found),
            _function: function.unbind(),
        };
        let (found, mut all) = (known.get(py), KNOWN.write(py)?);
        let forgotten = all.take_if(|it| it.len() >= MAX_KNOWN);
        let replaced = all.get_or_insert_default().insert(key, known);
        drop((all, forgotten, replaced));
        Ok(found)
    })
}
