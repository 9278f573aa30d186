//! The data behind each of our ufuncs, which every way into it reads.
#![allow(unsafe_code)]

use std::sync::OnceLock;

use numpy::PyArrayDescr;
use numpy::npyffi::PyUFuncObject;
use pyo3::ffi::PyObject;
use pyo3::prelude::*;

use crate::cpu::Kernel;
use crate::dtype::DType;
use crate::ops::Op;

/// What each of our ufuncs points to.
pub struct Function {
    pub op: &'static Op,
    /// The vectorcall that ours has replaced.
    pub numpys: Vectorcall,
    /// What NumPy has chosen for the operands seen so far: by their classes, the last varying
    /// fastest. Rows are made as they are needed.
    pub resolved: Lazily<Lazily<Option<Resolved>>>,
    /// NumPy's own, bound to this ufunc.
    pub methods: Vec<Py<PyAny>>,
    /// By the dtype of the first input.
    pub kernels: [Option<&'static Kernel>; DType::COUNT],
}

impl Function {
    /// # Safety
    /// It must be one of our ufuncs.
    #[inline]
    pub unsafe fn of(ufunc: *mut PyObject) -> &'static Self {
        // SAFETY: `create` leaked one into this field.
        unsafe { &*(*ufunc.cast::<PyUFuncObject>()).fields.ptr.cast() }
    }
}

pub type Vectorcall = unsafe extern "C-unwind" fn(
    ufunc: *mut PyObject,
    args: *const *mut PyObject,
    count: usize,
    keywords: *mut PyObject,
) -> *mut PyObject;

/// The kernel and the result's dtype that NumPy chooses.
pub type Resolved = (&'static Kernel, Py<PyArrayDescr>);

type Lazily<T> = Box<[OnceLock<T>]>;
