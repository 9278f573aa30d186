//! Takes a call of one of our ufuncs before NumPy's iterator does.
//!
//! That spares a small call most of its time, and shows us all of a large one, which NumPy would
//! hand over in pieces on one thread. Only what cannot warn or raise is taken; all else, and so every
//! subclass and `__array_ufunc__`, goes to the function that NumPy put in the ufunc.
#![allow(unsafe_code)]

mod call;
mod flat;
mod on_axes;

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use numpy::npyffi::PyUFuncObject;
use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use self::call::{Call, is_named};
use super::function::{FastPath, Function, Resolved, Vectorcall};
use super::{containers, numpys_way};
use crate::cpu::{Kernel, MAX_INPUTS};
use crate::python::arguments::{Argument, Class, keyword_names};
use crate::python::errors::{internal_error, into_raw};
use crate::python::type_numbers::dtype_of;
use crate::python::{exit, trace};

/// Python's flag in the count of a vectorcall's arguments.
const ARGUMENTS_OFFSET: usize = 1 << (usize::BITS - 1);

/// # Safety
/// The ufunc must point to a [`Function`] with the result before anything calls it.
pub unsafe fn install(ufunc: *mut PyUFuncObject, arity: usize) -> FastPath {
    // SAFETY: a public field of the caller's ufunc, which holds a function of this type.
    let numpys = unsafe {
        let field = (&raw mut (*ufunc).fields.vectorcall).cast::<*const c_void>();
        std::mem::transmute::<*const c_void, Vectorcall>(field.replace(vectorcall as _))
    };
    let rows = Class::COUNT.pow(arity as u32 - 1);
    let resolved = (0..rows).map(|_| OnceLock::new()).collect();
    FastPath { numpys, resolved }
}

/// NumPy's function may run Python code, so this frame has nothing to unwind.
unsafe extern "C-unwind" fn vectorcall(
    ufunc: *mut PyObject,
    args: *const *mut PyObject,
    count: usize,
    keywords: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: the arguments of a vectorcall of one of our ufuncs, on an attached thread.
    unsafe {
        let positional = count & !ARGUMENTS_OFFSET;
        if let Some(result) = try_call(ufunc, args, positional, keywords) {
            return result;
        }
        let (py, function) = (Python::assume_attached(), Function::of(ufunc));
        if let Some(result) = containers::offer(py, ufunc, args, positional, keywords) {
            return result;
        }
        let names = keyword_names(py, keywords);
        let has_mask = names.is_some_and(|it| it.iter_borrowed().any(|it| is_named(it, c"where")));
        let arguments = (0..positional + names.map_or(0, |it| it.len())).map(|i| *args.add(i));
        numpys_way::run(py, arguments, has_mask, || {
            (function.fast_path.numpys)(ufunc, args, count, keywords)
        })
    }
}

/// None leaves the call to NumPy.
#[inline(never)]
unsafe fn try_call(
    ufunc: *mut PyObject,
    args: *const *mut PyObject,
    count: usize,
    keywords: *mut PyObject,
) -> Option<*mut PyObject> {
    // SAFETY: as for `vectorcall`.
    let (py, function) = unsafe { (Python::assume_attached(), Function::of(ufunc)) };
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        // SAFETY: the caller holds the arguments until the call returns.
        unsafe {
            let call = Call::parse(py, function.op.arity, args, count, keywords)?;
            if call.out.is_none() && call.inputs.iter().any(|&it| trace::is_traced(py, it)) {
                return trace::apply_ufunc(py, ufunc, call.inputs).transpose();
            }
            call.run(ufunc, function)
        }
    }));
    let result = outcome.unwrap_or_else(|_| Some(Err(internal_error())))?;
    Some(into_raw(py, result))
}

impl<'py> Call<'py> {
    #[inline(always)]
    unsafe fn run(
        &self,
        ufunc: *mut PyObject,
        function: &'static Function,
    ) -> Option<PyResult<Bound<'py, PyAny>>> {
        let py = self.py;
        let mut arguments = [const { None }; MAX_INPUTS];
        for (argument, &object) in arguments.iter_mut().zip(self.inputs) {
            // SAFETY: the caller's conditions.
            *argument = Some(unsafe { Argument::of(py, object)? });
        }
        let (kernel, result_dtype) = self.resolve(ufunc, function, &arguments)?;

        // SAFETY: the caller's conditions.
        unsafe {
            (self.run_flat(kernel, result_dtype, &arguments))
                .or_else(|| self.run_on_axes(kernel, result_dtype, &arguments))
        }
    }

    #[inline(always)]
    fn resolve(
        &self,
        ufunc: *mut PyObject,
        function: &'static Function,
        arguments: &[Option<Argument<'_>>; MAX_INPUTS],
    ) -> Option<(&'static Kernel, &'static Py<PyArrayDescr>)> {
        let classes = arguments.iter().flatten().map(|argument| argument.class.0);
        let place = classes.fold(0, |place, class| place * Class::COUNT + class);
        let new_row = || (0..Class::COUNT).map(|_| OnceLock::new()).collect();
        let row = function.fast_path.resolved[place / Class::COUNT].get_or_init(new_row);
        let entry = &row[place % Class::COUNT];
        if entry.get().is_none() {
            // Outside the lock, since NumPy is asked. Whatever it raises, it will raise again.
            let _ = entry.set(self.ask_numpy(ufunc, function, arguments).ok()?);
        }
        let (kernel, dtype) = entry.get()?.as_ref()?;
        Some((kernel, dtype))
    }

    #[cold]
    fn ask_numpy(
        &self,
        ufunc: *mut PyObject,
        function: &'static Function,
        arguments: &[Option<Argument<'_>>; MAX_INPUTS],
    ) -> PyResult<Resolved> {
        // SAFETY: live objects.
        let bound = |object| unsafe { Bound::from_borrowed_ptr(self.py, object) };
        let mut given = Vec::new();
        for (argument, &object) in arguments.iter().flatten().zip(self.inputs) {
            given.push(argument.promoted_as(&bound(object))?);
        }
        given.push(self.py.None().into_bound(self.py));
        let given = PyTuple::new(self.py, given)?;
        let found = exit::call(&bound(ufunc).getattr("resolve_dtypes")?, [given.as_any()])?;
        let found: Vec<Bound<'_, PyArrayDescr>> = found.extract()?;
        let kernel = function.op.own_kernels().find(|kernel| {
            let dtypes = kernel.inputs().iter().chain([&kernel.output]);
            dtypes
                .map(|&dtype| Some(dtype))
                .eq(found.iter().map(dtype_of))
        });
        let as_given = || arguments.iter().flatten().map(Argument::dtype);
        let kernel = kernel.map(|usual| {
            let takes_them = |it: &&Kernel| it.inputs().iter().copied().eq(as_given());
            let mut mixed = function.op.mixed.iter().filter(takes_them);
            mixed.find(|it| it.output == usual.output).unwrap_or(usual)
        });
        let result = PyArrayDescr::new(self.py, found[found.len() - 1].typeobj())?;
        Ok(kernel.map(|kernel| (kernel, result.unbind())))
    }
}
