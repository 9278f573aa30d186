//! Sends `reduce`, `outer` and their like through [`numpys_way`].
//!
//! NumPy's methods belong to the class of all ufuncs, so each of ours hides them with built-in
//! methods in its own `__dict__`, which look and pickle the same.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::ptr::null_mut;

use pyo3::ffi::{self, PyMethodDef, PyMethodDefPointer, PyObject};
use pyo3::prelude::*;

use super::function::Function;
use super::numpys_way;
use crate::python::arguments::Given;
use crate::python::errors::{check, into_raw};
use crate::python::exit;

const METHODS: [(&str, ffi::PyCFunctionFastWithKeywords); 5] = [
    ("accumulate", call::<0>),
    ("at", call::<1>),
    ("outer", call::<2>),
    ("reduce", call::<3>),
    ("reduceat", call::<4>),
];

/// # Safety
/// The ufunc must point to a [`Function`] with the result before anything calls a method.
pub unsafe fn install(ufunc: &Bound<'_, PyAny>) -> PyResult<Vec<Py<PyAny>>> {
    let py = ufunc.py();
    let class = py
        .import("nonan._ufunc_attributes")?
        .getattr("Attributes")?;
    let attributes = class.call1((ufunc.getattr("__dict__")?,))?;
    // SAFETY: live objects. `ufunc.__dict__` is read-only, but this is the setter of any other.
    check(py, unsafe {
        ffi::PyObject_GenericSetDict(ufunc.as_ptr(), attributes.as_ptr(), null_mut())
    })?;
    let replace = |(name, ours)| {
        let numpys = ufunc.getattr(name)?;
        let definition = Box::leak(Box::new(PyMethodDef {
            ml_name: CString::new(name)?.into_raw(),
            ml_meth: PyMethodDefPointer {
                PyCFunctionFastWithKeywords: ours,
            },
            ml_flags: ffi::METH_FASTCALL | ffi::METH_KEYWORDS,
            ml_doc: doc_of(name, &numpys)?.into_raw(),
        }));
        // SAFETY: the definition and its strings are leaked, and the flags fit the function.
        let method = unsafe {
            let method = ffi::PyCFunction_NewEx(definition, ufunc.as_ptr(), null_mut());
            Bound::from_owned_ptr_or_err(py, method)?
        };
        ufunc.setattr(name, method)?;
        Ok(numpys.unbind())
    };
    METHODS.into_iter().map(replace).collect()
}

/// In the form from which Python reads both a built-in's signature and its docstring.
fn doc_of(name: &str, method: &Bound<'_, PyAny>) -> PyResult<CString> {
    let text = |attribute| method.getattr(attribute)?.extract::<Option<String>>();
    let signature = text("__text_signature__")?.map(|it| format!("{name}{it}\n--\n\n"));
    let parts = [signature, text("__doc__")?].into_iter().flatten();
    Ok(CString::new(parts.collect::<String>())?)
}

unsafe extern "C" fn call<const WHICH: usize>(
    ufunc: *mut PyObject,
    args: *const *mut PyObject,
    count: isize,
    names: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: Python passes the ufunc that the method was made for, and a vectorcall's arguments.
    unsafe {
        let py = Python::assume_attached();
        let numpys = Function::of(ufunc).methods[WHICH].bind(py);
        let given = Given::of(py, args, count as usize, names);
        let names = Vec::from_iter(given.names());
        numpys_way::run(py, given, || {
            into_raw(py, exit::call_named(numpys, given.all, &names))
        })
    }
}
