//! Calls that may run Python code, and so may not return.
//!
//! Before Python 3.14, a daemon thread that takes the GIL while the interpreter exits is ended by
//! `pthread_exit`. That unwinds its stack, and aborts the process on reaching a Rust frame. Such a
//! thread is parked for good instead, as later versions do themselves.
#![allow(unsafe_code)]

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

struct ParkIfUnwound;

impl Drop for ParkIfUnwound {
    fn drop(&mut self) {
        while !std::thread::panicking() {
            std::thread::park();
        }
    }
}

/// `call` must reach Python through `extern "C-unwind"` functions only.
#[inline(always)]
pub fn parking_at_exit<R>(call: impl FnOnce() -> R) -> R {
    let guard = ParkIfUnwound;
    let result = call();
    std::mem::forget(guard);
    result
}

/// `function(*args)`.
pub fn call<'py, const N: usize>(
    function: &Bound<'py, PyAny>,
    args: [&Bound<'py, PyAny>; N],
) -> PyResult<Bound<'py, PyAny>> {
    let args = without_collection(function.py(), || PyTuple::new(function.py(), args))?;
    call_with(function, &args, None)
}

/// `function(*args, **keywords)`.
pub fn call_with<'py>(
    function: &Bound<'py, PyAny>,
    args: &Bound<'py, PyTuple>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    type Call =
        unsafe extern "C-unwind" fn(*mut PyObject, *mut PyObject, *mut PyObject) -> *mut PyObject;
    let keywords = keywords.map_or(std::ptr::null_mut(), Bound::as_ptr);
    // SAFETY: the same C function, declared as one that may unwind. It takes a tuple, and a dict or
    // null, and returns a new reference or sets an error.
    unsafe {
        let call: Call = std::mem::transmute(ffi::PyObject_Call as *const ());
        let call = std::hint::black_box(call);
        let result = parking_at_exit(|| call(function.as_ptr(), args.as_ptr(), keywords));
        Bound::from_owned_ptr_or_err(function.py(), result)
    }
}

/// With the arguments as a vectorcall has them: the last have these names.
pub fn call_named<'py>(
    function: &Bound<'py, PyAny>,
    args: &[Borrowed<'_, 'py, PyAny>],
    names: &[Borrowed<'_, 'py, PyAny>],
) -> PyResult<Bound<'py, PyAny>> {
    let (py, (args, values)) = (function.py(), args.split_at(args.len() - names.len()));
    let (args, keywords) = without_collection(py, || (PyTuple::new(py, args), PyDict::new(py)));
    for (name, value) in names.iter().zip(values) {
        keywords.set_item(name, value)?;
    }
    call_with(function, &args?, Some(&keywords))
}

/// Python 3.11 may collect garbage, and so run finalizers, whenever it allocates a container.
#[inline(always)]
pub fn without_collection<R>(_: Python<'_>, allocate: impl FnOnce() -> R) -> R {
    // SAFETY: the thread is attached.
    let was_enabled = unsafe { ffi::PyGC_Disable() } != 0;
    let result = allocate();
    if was_enabled {
        // SAFETY: as above.
        unsafe { ffi::PyGC_Enable() };
    }
    result
}
