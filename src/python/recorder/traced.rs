//! The state of a traced value.
//!
//! PyO3 would hold it in a Python subclass of its own class, with a borrow flag and the garbage
//! collector's header. Making and dropping those took longer than NumPy takes over a small op.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::null_mut;

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;

use super::record::{NO_AXES, Value};
use super::trace::TraceBase;
use super::types::Type;
use super::{HOOKS, hooks};

/// Python reads and writes the cells, as `nonan._fuse.traced` describes them. Each pointer is a
/// reference, or null for None. Closing the trace breaks the only cycles.
#[repr(C)]
pub struct Traced {
    header: std::cell::UnsafeCell<PyObject>,
    pub(super) trace: *mut PyObject,
    pub(super) dtype: Type,
    pub(super) shape: usize,
    pub(super) node: Cell<isize>,
    pub(super) lineage: Cell<i64>,
    pub(super) constant: Cell<*mut PyObject>,
    pub(super) owner: Cell<*mut PyObject>,
    pub(super) views: Cell<*mut PyObject>,
    pub(super) weak_references: Cell<*mut PyObject>,
    pub(super) writable: Cell<u8>,
    pub(super) is_scalar: Cell<u8>,
}

/// # Safety
/// The object must be live.
#[inline(always)]
pub unsafe fn is_traced(py: Python<'_>, object: *mut PyObject) -> bool {
    // SAFETY: the caller's object.
    let class = unsafe { ffi::Py_TYPE(object) };
    (HOOKS.get(py)).is_some_and(|it| it.class.as_ptr() == class.cast())
}

impl Traced {
    #[inline(always)]
    pub fn of<'a>(object: &'a Bound<'_, PyAny>) -> Option<&'a Self> {
        // SAFETY: a live object. Those of this class are made only by `new_traced`.
        unsafe { is_traced(object.py(), object.as_ptr()).then(|| &*object.as_ptr().cast()) }
    }

    #[inline(always)]
    pub fn trace<'a, 'py>(&'a self, py: Python<'py>) -> Borrowed<'a, 'py, TraceBase> {
        // SAFETY: it holds a reference to a trace, which Python cannot replace.
        unsafe { Borrowed::from_ptr(py, self.trace).cast_unchecked() }
    }

    /// None once it is a view of memory that has been written to.
    #[inline(always)]
    pub fn value(&self) -> Option<Value> {
        Some(Value {
            node: self.node.get().try_into().ok()?,
            dtype: self.dtype,
            shape: self.shape,
        })
    }

    #[inline(always)]
    pub fn is_constant(&self, py: Python<'_>) -> bool {
        let constant = self.constant.get();
        !constant.is_null() && constant != py.None().as_ptr()
    }
}

/// It is writable, and a scalar if it has no axes. No Python code runs meanwhile.
#[inline(always)]
pub fn new_traced<'py>(
    trace: &Bound<'py, TraceBase>,
    value: Value,
    lineage: i64,
) -> PyResult<Bound<'py, PyAny>> {
    let class = hooks(trace.py())?.class.as_ptr().cast();
    // SAFETY: room for an object of the class, which is filled in before Python gets its header.
    unsafe {
        let object = ffi::PyObject_Malloc(size_of::<Traced>()).cast::<Traced>();
        if object.is_null() {
            return Bound::from_owned_ptr_or_err(trace.py(), ffi::PyErr_NoMemory());
        }
        object.write(Traced {
            header: std::mem::zeroed(),
            trace: trace.clone().into_ptr(),
            dtype: value.dtype,
            shape: value.shape,
            node: Cell::new(value.node as isize),
            lineage: Cell::new(lineage),
            constant: Cell::new(null_mut()),
            owner: Cell::new(null_mut()),
            views: Cell::new(null_mut()),
            weak_references: Cell::new(null_mut()),
            writable: Cell::new(1),
            is_scalar: Cell::new((value.shape == NO_AXES).into()),
        });
        Ok(Bound::from_owned_ptr(
            trace.py(),
            ffi::PyObject_Init(object.cast(), class),
        ))
    }
}

#[inline(always)]
pub fn new_input<'py>(trace: &Bound<'py, TraceBase>, value: Value) -> PyResult<Bound<'py, PyAny>> {
    let object = new_traced(trace, value, value.node as i64)?;
    if let Some(input) = Traced::of(&object) {
        input.writable.set(0);
        input.is_scalar.set(0);
    }
    Ok(object)
}

pub(super) unsafe extern "C" fn deallocate(object: *mut PyObject) {
    // SAFETY: Python passes an object of the class, once.
    unsafe {
        let (traced, class) = (&*object.cast::<Traced>(), ffi::Py_TYPE(object));
        if !traced.weak_references.get().is_null() {
            ffi::PyObject_ClearWeakRefs(object);
        }
        let held = [
            traced.constant.get(),
            traced.owner.get(),
            traced.views.get(),
            traced.trace,
        ];
        ffi::PyObject_Free(object.cast());
        held.into_iter().for_each(|it| ffi::Py_XDECREF(it));
        ffi::Py_DECREF(class.cast());
    }
}
