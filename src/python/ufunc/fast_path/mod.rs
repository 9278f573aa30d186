//! Takes a call of one of our ufuncs before NumPy's iterator does.
//!
//! That spares a small call most of its time, and shows us all of a large one, which NumPy would
//! hand over in pieces on one thread. Only what cannot warn or raise is taken; all else, and so every
//! subclass and `__array_ufunc__`, goes to the function that NumPy put in the ufunc.
#![allow(unsafe_code)]

mod call;
mod flat;
mod on_axes;

use std::sync::OnceLock;

use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use self::call::{Arguments, Call};
use super::function::{Function, Resolved};
use super::{containers, numpys_way};
use crate::cpu::{Kernel, MAX_INPUTS};
use crate::ops::Op;
use crate::python::arguments::{Argument, Class, Given};
use crate::python::errors::{into_raw, unless_panic};
use crate::python::exit;
use crate::python::trace::{Traced, apply_ufunc};
use crate::python::type_numbers::dtype_of;

/// Python's flag in the count of a vectorcall's arguments.
const ARGUMENTS_OFFSET: usize = 1 << (usize::BITS - 1);

/// NumPy's function may run Python code, so this frame has nothing to unwind.
pub unsafe extern "C-unwind" fn vectorcall(
    ufunc: *mut PyObject,
    args: *const *mut PyObject,
    count: usize,
    keywords: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: the arguments of a vectorcall of one of our ufuncs, on an attached thread.
    unsafe {
        let (py, positional) = (Python::assume_attached(), count & !ARGUMENTS_OFFSET);
        try_call(py, ufunc, args, positional, keywords).unwrap_or_else(|| {
            numpys_way::run(py, Given::of(py, args, positional, keywords), || {
                (Function::of(ufunc).numpys)(ufunc, args, count, keywords)
            })
        })
    }
}

/// None leaves the call to NumPy. The arguments come in registers: a [`Given`] would stall its load.
#[inline(never)]
unsafe fn try_call(
    py: Python<'_>,
    ufunc: *mut PyObject,
    args: *const *mut PyObject,
    count: usize,
    keywords: *mut PyObject,
) -> Option<*mut PyObject> {
    // SAFETY: as for `vectorcall`.
    let (ufunc, function, given) = unsafe {
        let given = Given::of(py, args, count, keywords);
        (Borrowed::from_ptr(py, ufunc), Function::of(ufunc), given)
    };
    let raw = |result| into_raw(py, result);
    let run = || Call::parse(ufunc, function.op.arity, given)?.run(function);
    let result = unless_panic(|| Ok(run())).unwrap_or_else(|it| Some(raw(Err(it))));
    result.or_else(|| containers::offer(ufunc, given).map(raw))
}

impl<'py> Call<'py> {
    /// Each result is made raw at once, since a `PyResult` is slow to move.
    #[inline(always)]
    fn run(&self, function: &'static Function) -> Option<*mut PyObject> {
        let raw = |result| into_raw(self.ufunc.py(), result);
        if self.out.is_none() && self.inputs.iter().any(|it| Traced::of(it).is_some()) {
            return apply_ufunc(self.ufunc, self.inputs).transpose().map(raw);
        }
        let mut arguments = [const { None }; MAX_INPUTS];
        for (argument, object) in arguments.iter_mut().zip(self.inputs) {
            *argument = Some(Argument::of(object)?);
        }
        let resolved = self.resolve(function, &arguments)?;
        (self.run_flat(resolved, &arguments).map(raw))
            .or_else(|| self.run_on_axes(resolved, &arguments).map(raw))
    }

    #[inline(always)]
    fn resolve<'f>(
        &self,
        function: &'f Function,
        arguments: &Arguments<'_>,
    ) -> Option<&'f Resolved> {
        let classes = arguments.iter().flatten().map(|argument| argument.class.0);
        let place = classes.fold(0, |place, class| place * Class::COUNT + class);
        let new_row = || (0..Class::COUNT).map(|_| OnceLock::new()).collect();
        let row = function.resolved[place / Class::COUNT].get_or_init(new_row);
        let entry = &row[place % Class::COUNT];
        if entry.get().is_none() {
            // Outside the lock, since NumPy is asked. Whatever it raises, it will raise again.
            let _ = entry.set(self.ask_numpy(function.op, arguments).ok()?);
        }
        entry.get()?.as_ref()
    }

    #[cold]
    fn ask_numpy(&self, op: &Op, arguments: &Arguments<'_>) -> PyResult<Option<Resolved>> {
        let py = self.ufunc.py();
        let mut given = Vec::new();
        for (argument, object) in arguments.iter().flatten().zip(self.inputs) {
            given.push(argument.promoted_as(object)?);
        }
        given.push(py.None().into_bound(py));
        let given = PyTuple::new(py, given)?;
        let found = exit::call(&self.ufunc.getattr("resolve_dtypes")?, [given.as_any()])?;
        let found: Vec<Bound<'_, PyArrayDescr>> = found.extract()?;
        let kernel = op.own_kernels().find(|kernel| {
            let dtypes = kernel.inputs().iter().chain([&kernel.output]);
            dtypes
                .map(|&dtype| Some(dtype))
                .eq(found.iter().map(dtype_of))
        });
        let as_given = || arguments.iter().flatten().map(Argument::dtype);
        let kernel = kernel.map(|usual| {
            let takes_them = |it: &&Kernel| it.inputs().iter().copied().eq(as_given());
            let mut mixed = op.mixed.iter().filter(takes_them);
            mixed.find(|it| it.output == usual.output).unwrap_or(usual)
        });
        let result = PyArrayDescr::new(py, found[found.len() - 1].typeobj())?;
        Ok(kernel.map(|kernel| (kernel, result.unbind())))
    }
}
