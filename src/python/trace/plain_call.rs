//! A whole fused call on plain arrays and numbers, with no Python around the body.
#![allow(unsafe_code)]

use numpy::PyUntypedArray;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyInt, PyString, PyTuple};
use smallvec::SmallVec;

use super::cache;
use super::gil_cell::GilCell;
use super::state::TraceBase;
use super::traced::{Traced, new_input};
use crate::python::arguments::plain_scalar;
use crate::python::arrays::is_large;
use crate::python::exit;

/// The memory of a larger record is not kept for the next.
const SPARE_NODES: usize = 256;

#[pyclass(frozen, module = "nonan._nonan")]
pub struct PlainCalls {
    new_trace: Py<PyAny>,
    /// Takes over with the trace and what the body returned, whether that is sealed or not.
    finish: Py<PyAny>,
    spare: GilCell<Option<Py<TraceBase>>>,
}

#[pymethods]
impl PlainCalls {
    #[new]
    fn new(new_trace: Py<PyAny>, finish: Py<PyAny>) -> Self {
        let spare = GilCell::default();
        Self {
            new_trace,
            finish,
            spare,
        }
    }

    /// The result, or `self` if the arguments are not plain. `watcher` gives what to run in place
    /// of a body that has a large argument.
    #[pyo3(signature = (body, watcher, args, keywords, /))]
    fn run<'py>(
        calls: &Bound<'py, Self>,
        body: &Bound<'py, PyAny>,
        watcher: &Bound<'py, PyAny>,
        args: &Bound<'py, PyTuple>,
        keywords: &Bound<'py, PyDict>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, own) = (body.py(), calls.get());
        let mut has_large = false;
        for value in args.iter().chain(keywords.iter().map(|it| it.1)) {
            match value.cast_exact::<PyUntypedArray>() {
                Ok(array) => has_large |= is_large(array),
                Err(_) if is_inert(&value) => {}
                Err(_) => return Ok(calls.clone().into_any()),
            }
        }
        let body = &match has_large {
            true => exit::call(watcher, [])?,
            false => body.clone(),
        };
        let spare = own.spare.write(py)?.take().map(|it| it.into_bound(py));
        let trace = match spare {
            Some(trace) => trace.get().begin(py).map(|()| trace)?,
            None => exit::call(own.new_trace.bind(py), [])?.cast_into()?,
        };
        let result = own.trace_and_finish(&trace, body, args, keywords);
        trace.get().close(py)?;
        let is_small = trace.get().state.read(py)?.record.nodes.len() <= SPARE_NODES;
        if is_small && is_only_reference(&trace) {
            *own.spare.write(py)? = Some(trace.unbind());
        }
        result
    }
}

/// Whether it plainly reaches the body unchanged: a number, a string, None, or a tuple of axes.
fn is_inert(value: &Bound<'_, PyAny>) -> bool {
    let is_axis = |it: Borrowed<'_, '_, PyAny>| it.is_exact_instance_of::<PyInt>();
    // SAFETY: a live object.
    unsafe { plain_scalar(value.py(), value.as_ptr()) }.is_some()
        || value.is_none()
        || value.is_exact_instance_of::<PyString>()
        || (value.cast_exact::<PyTuple>()).is_ok_and(|it| it.iter_borrowed().all(is_axis))
}

fn is_only_reference(trace: &Bound<'_, TraceBase>) -> bool {
    // SAFETY: a live object.
    unsafe { pyo3::ffi::Py_REFCNT(trace.as_ptr()) == 1 }
}

impl PlainCalls {
    fn trace_and_finish<'py>(
        &self,
        trace: &Bound<'py, TraceBase>,
        body: &Bound<'py, PyAny>,
        args: &Bound<'py, PyTuple>,
        keywords: &Bound<'py, PyDict>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = body.py();
        let tuple = |items: SmallVec<_>| exit::without_collection(py, || PyTuple::new(py, items));
        let (mut values, mut named) = (SmallVec::<[_; 4]>::new(), Vec::new());
        {
            let record = &mut trace.get().open(py)?.record;
            let mut traced = |argument: Bound<'py, PyAny>| match argument.cast_exact() {
                Ok(array) => new_input(trace, record.push_array(array)?),
                Err(_) => Ok(argument),
            };
            for argument in args {
                values.push(traced(argument)?);
            }
            for (name, argument) in keywords {
                named.push((name, traced(argument)?));
            }
            record.watch.arguments(py, &record.leaves);
        }
        let has_keywords = !named.is_empty();
        let keywords =
            has_keywords.then(|| exit::without_collection(py, || named.into_py_dict(py)));
        let returned = exit::call_with(body, &tuple(values)?, keywords.transpose()?.as_ref())?;

        let several = returned.cast_exact::<PyTuple>().ok();
        let mut results = SmallVec::<[_; 4]>::new();
        match several {
            Some(several) => results.extend(several),
            None => results.push(returned.clone()),
        }
        if results.iter().all(|it| Traced::of(it).is_some())
            && trace.get().open(py)?.watch.is_none()
            && TraceBase::seal_with(trace, &results, 0)?.is_none()
            && let Some(mut arrays) = cache::compute(py, trace.get(), None)?
        {
            return match several {
                Some(_) => Ok(tuple(arrays)?.into_any()),
                None => Ok(arrays.swap_remove(0)),
            };
        }
        exit::call(self.finish.bind(py), [trace.as_any(), &returned])
    }
}
