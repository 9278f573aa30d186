//! The state of a traced value.
//!
//! PyO3 would hold it in a Python subclass of its own class, with a borrow flag and the garbage
//! collector's header. Making and dropping those took longer than NumPy takes over a small op.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::null_mut;

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;

use super::hooks::{HOOKS, hooks};
use super::record::{NO_AXES, Value};
use super::state::TraceBase;
use super::types::Type;

/// Python reads and writes most cells, as `nonan._trace.traced` describes them. Each pointer is a
/// reference, or null for None. Closing the trace breaks the only cycles.
#[repr(C)]
pub struct Traced {
    header: std::cell::UnsafeCell<PyObject>,
    pub(super) trace: *mut PyObject,
    pub(super) dtype: Type,
    pub(super) shape: usize,
    pub(super) node: Cell<usize>,
    pub(super) lineage: Cell<i64>,
    pub(super) constant: Cell<*mut PyObject>,
    /// The value whose memory this would show in NumPy, and the node that that had then.
    owner: Cell<*mut PyObject>,
    owners_node: Cell<usize>,
    pub(super) weak_references: Cell<*mut PyObject>,
    pub(super) writable: Cell<u8>,
    pub(super) is_scalar: Cell<u8>,
}

impl Traced {
    #[inline(always)]
    pub fn of<'a>(object: &'a Bound<'_, PyAny>) -> Option<&'a Self> {
        let is_traced = object.get_type_ptr().cast() == HOOKS.get(object.py())?.class.as_ptr();
        // SAFETY: objects of this class are made only by `new_traced`.
        is_traced.then(|| unsafe { &*object.as_ptr().cast() })
    }

    #[inline(always)]
    pub fn trace<'a, 'py>(&'a self, py: Python<'py>) -> Borrowed<'a, 'py, TraceBase> {
        // SAFETY: it holds a reference to a trace, which Python cannot replace.
        unsafe { Borrowed::from_ptr(py, self.trace).cast_unchecked() }
    }

    /// None once it is a view of memory that has been written to.
    #[inline(always)]
    pub fn value(&self) -> Option<Value> {
        // SAFETY: null, or a reference to a traced value.
        let owner = unsafe { self.owner.get().cast::<Self>().as_ref() };
        (owner.is_none_or(|it| it.node.get() == self.owners_node.get())).then(|| Value {
            node: self.node.get(),
            dtype: self.dtype,
            shape: self.shape,
        })
    }

    /// Does nothing unless `source` is another traced value, and this no view yet.
    pub fn become_view_of(&self, source: &Bound<'_, PyAny>) {
        let is_other = |it: &&Self| !std::ptr::eq(*it, self) && self.owner.get().is_null();
        if let Some(shown) = Self::of(source).filter(is_other) {
            let (owner, node) = match shown.owner.get() {
                owner if owner.is_null() => (source.as_ptr(), shown.node.get()),
                owner => (owner, shown.owners_node.get()),
            };
            // SAFETY: a live object.
            unsafe { ffi::Py_INCREF(owner) };
            self.owner.set(owner);
            self.owners_node.set(node);
            self.writable.set(0);
            self.is_scalar.set(0);
        }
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
            node: Cell::new(value.node),
            lineage: Cell::new(lineage),
            constant: Cell::new(null_mut()),
            owner: Cell::new(null_mut()),
            owners_node: Cell::new(0),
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
        let held = [traced.constant.get(), traced.owner.get(), traced.trace];
        ffi::PyObject_Free(object.cast());
        held.into_iter().for_each(|it| ffi::Py_XDECREF(it));
        ffi::Py_DECREF(class.cast());
    }
}
