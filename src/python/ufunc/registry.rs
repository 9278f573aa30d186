//! Registers a ufunc's loops and its promoter with NumPy 2.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr;

use numpy::npyffi::{NPY_ARRAYMETHOD_FLAGS, NPY_CASTING, PyArrayMethod_Spec};
use pyo3::ffi::{PyCapsule_New, PyObject, PyType_Slot};
use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};

use super::entry_points::{indexed_loop, strided_loop};
use crate::python::errors::check;
use crate::python::numpy_api::{UFUNC_API, entry};

const ADD_LOOP_FROM_SPEC: usize = 43;
const ADD_PROMOTER: usize = 44;
const STRIDED_LOOP_SLOT: c_int = 5;
const INDEXED_LOOP_SLOT: c_int = 9;

/// NumPy's `PyArrayMethod_PromoterFunction`.
pub type Promoter = unsafe extern "C" fn(
    ufunc: *mut PyObject,
    operands: *const *mut PyObject,
    signature: *const *mut PyObject,
    promoted: *mut *mut PyObject,
) -> c_int;

/// Adds a loop that raises no floating-point error, so that NumPy need not look for one.
///
/// # Safety
/// The ufunc must be ours, and `classes` the DTypes of the inputs and the output of one of its
/// kernels.
pub unsafe fn add_loop(ufunc: &Bound<'_, PyAny>, classes: &[Bound<'_, PyType>]) -> PyResult<()> {
    type AddLoop = unsafe extern "C" fn(*mut PyObject, *mut PyArrayMethod_Spec) -> c_int;
    let mut dtypes: Vec<_> = classes.iter().map(|class| class.as_ptr().cast()).collect();
    // Only then can `ufunc.at` work in place.
    let is_closed = classes.len() == 3 && classes.iter().all(|class| class.is(&classes[0]));
    let indexed = if is_closed { INDEXED_LOOP_SLOT } else { 0 };
    let slots = [
        (STRIDED_LOOP_SLOT, strided_loop as *mut c_void),
        (indexed, indexed_loop as *mut c_void),
        (0, ptr::null_mut()),
    ];
    let mut slots = slots.map(|(slot, pfunc)| PyType_Slot { slot, pfunc });
    let mut spec = PyArrayMethod_Spec {
        name: c"nonan".as_ptr(),
        nin: classes.len() as c_int - 1,
        nout: 1,
        casting: NPY_CASTING::NPY_NO_CASTING,
        flags: NPY_ARRAYMETHOD_FLAGS::NPY_METH_NO_FLOATINGPOINT_ERRORS,
        dtypes: dtypes.as_mut_ptr(),
        slots: slots.as_mut_ptr(),
    };
    // SAFETY: NumPy copies what it keeps of the spec.
    unsafe {
        let add: AddLoop = entry(ufunc.py(), UFUNC_API, ADD_LOOP_FROM_SPEC)?;
        check(ufunc.py(), add(ufunc.as_ptr(), &raw mut spec))
    }
}

/// Has NumPy ask `promoter` about all DTypes that no loop matches exactly.
pub fn add_promoter(ufunc: &Bound<'_, PyAny>, arity: usize, promoter: Promoter) -> PyResult<()> {
    type AddPromoter = unsafe extern "C" fn(*mut PyObject, *mut PyObject, *mut PyObject) -> c_int;
    let py = ufunc.py();
    let any_dtypes = PyTuple::new(py, (0..arity + 1).map(|_| py.None()))?;
    // SAFETY: a capsule of this name must hold a `Promoter`.
    unsafe {
        let name = c"numpy._ufunc_promoter".as_ptr();
        let capsule = Bound::from_owned_ptr_or_err(py, PyCapsule_New(promoter as _, name, None))?;
        let add: AddPromoter = entry(py, UFUNC_API, ADD_PROMOTER)?;
        let status = add(ufunc.as_ptr(), any_dtypes.as_ptr(), capsule.as_ptr());
        check(py, status)
    }
}
