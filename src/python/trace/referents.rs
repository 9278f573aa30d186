//! Tells whether objects still refer to what they did, without running any code of theirs.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::iter::BorrowedTupleIterator;
use pyo3::types::{PyDict, PyTuple};

/// Whether `gc.get_referents(*holders)` would give the very objects in `held`, and each three
/// of `variables`, a scope, a name and a value, are still so. A missing name counts as None.
#[pyfunction]
#[pyo3(signature = (holders, held, variables, /))]
pub fn still_hold(
    holders: &Bound<'_, PyTuple>,
    held: &Bound<'_, PyTuple>,
    variables: &Bound<'_, PyTuple>,
) -> PyResult<bool> {
    unsafe extern "C" fn differs(object: *mut ffi::PyObject, rest: *mut c_void) -> c_int {
        // SAFETY: the iterator below, which nothing else uses meanwhile.
        let rest = unsafe { &mut *rest.cast::<BorrowedTupleIterator<'_, '_>>() };
        rest.next().is_none_or(|it| it.as_ptr() != object).into()
    }
    let mut each = variables.iter_borrowed();
    while let (Some(scope), Some(name), Some(value)) = (each.next(), each.next(), each.next()) {
        let found = scope.cast::<PyDict>()?.get_item(name)?;
        if !found.map_or(value.is_none(), |it| it.is(value)) {
            return Ok(false);
        }
    }
    let mut rest = held.iter_borrowed();
    // SAFETY: live objects, each given to its own type's slot, as the collector does.
    let is_same = holders.iter_borrowed().all(|holder| unsafe {
        let slot = |id| ffi::PyType_GetSlot(holder.get_type_ptr(), id);
        let is_gc: Option<ffi::inquiry> = std::mem::transmute(slot(ffi::Py_tp_is_gc));
        let traverse: Option<ffi::traverseproc> = std::mem::transmute(slot(ffi::Py_tp_traverse));
        is_gc.is_some_and(|it| it(holder.as_ptr()) == 0)
            || traverse.is_none_or(|it| it(holder.as_ptr(), differs, (&raw mut rest).cast()) == 0)
    });
    Ok(is_same && rest.len() == 0)
}
