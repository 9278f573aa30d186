//! The data behind each of our ufuncs, which every way into it reads.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::OnceLock;

use numpy::PyArrayDescr;
use numpy::npyffi::{NpyAuxData, PyUFuncObject};
use pyo3::ffi::PyObject;
use pyo3::prelude::*;

use crate::cpu::Kernel;
use crate::ops::Op;

/// What each of our ufuncs points to.
pub struct Function {
    pub op: &'static Op,
    pub fast_path: FastPath,
    pub methods: Methods,
    pub loops: Vec<LoopData>,
}

/// A kernel in the form in which NumPy carries a loop's data.
#[repr(C)]
pub struct LoopData {
    header: NpyAuxData,
    pub kernel: &'static Kernel,
}

impl Function {
    pub fn new(op: &'static Op, fast_path: FastPath, methods: Methods) -> Self {
        extern "C" fn keep(_: *mut NpyAuxData) {}
        extern "C" fn share(data: *mut NpyAuxData) -> *mut NpyAuxData {
            data
        }
        let header = NpyAuxData {
            free: Some(keep),
            clone: Some(share),
            reserved: [ptr::null_mut(); 2],
        };
        let kernels = op.own_kernels();
        let loops = kernels.map(|kernel| LoopData { header, kernel }).collect();
        Self {
            op,
            fast_path,
            methods,
            loops,
        }
    }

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

/// The kernel and the result's dtype that NumPy chooses, if it chooses any.
pub type Resolved = Option<(&'static Kernel, Py<PyArrayDescr>)>;

type Lazily<T> = Box<[OnceLock<T>]>;

/// NumPy's own vectorcall, and what NumPy has chosen for the operands seen so far.
pub struct FastPath {
    pub numpys: Vectorcall,
    /// By the classes of the operands, the last varying fastest. Rows are made as they are needed.
    pub resolved: Lazily<Lazily<Resolved>>,
}

/// NumPy's own methods, bound to one ufunc.
pub struct Methods(pub Vec<Py<PyAny>>);
