//! Surrounds a call that NumPy's own code runs for one of our ufuncs, so that our promises hold for
//! it too: on floating-point modes, on kept memory, and on what `where` skips.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;

use super::allocation::with_cleared_arrays;
use super::arguments::Argument;
use super::arrays::is_exact_array;
use super::entry_points::into_raw;
use super::exit;
use crate::cpu::float_env::DefaultFloatEnv;
use crate::cpu::reuse;

/// `call` may run Python code, so this frame has nothing to unwind. It is repeatable if it writes to
/// none of its arguments, and they are all [plain](is_plain).
///
/// # Safety
/// `call` must return a new reference, or null with an error set.
#[inline(always)]
pub unsafe fn run(
    py: Python<'_>,
    has_mask: bool,
    is_repeatable: impl Fn() -> bool,
    call: impl Fn() -> *mut PyObject,
) -> *mut PyObject {
    let attempt = || {
        if !has_mask {
            return call();
        }
        // What is skipped in a new array is zero, and not, say, an earlier result.
        // SAFETY: the caller's conditions.
        let checked = || unsafe { Bound::from_owned_ptr_or_err(py, exit::parking_at_exit(&call)) };
        into_raw(py, with_cleared_arrays(py, checked))
    };
    // Asking for the limits can take as long as a small call, so the others find out by failing.
    if reuse::is_keeping() && !is_repeatable() {
        reuse::release_if_rationed();
    }
    // So that its casts give what ours do.
    let environment = ManuallyDrop::new(DefaultFloatEnv::enter());
    let mut result = attempt();
    // SAFETY: the thread is attached.
    unsafe {
        let lacks_memory = || ffi::PyErr_ExceptionMatches(ffi::PyExc_MemoryError) != 0;
        if result.is_null() && lacks_memory() && reuse::release() && is_repeatable() {
            ffi::PyErr_Clear();
            result = attempt();
        }
    }
    ManuallyDrop::into_inner(environment);
    result
}

/// Whether NumPy takes it as an operand without running anyone's code. A list might hold anything.
///
/// # Safety
/// It must be a live object.
pub unsafe fn is_plain(py: Python<'_>, operand: *mut PyObject) -> bool {
    // SAFETY: the caller's conditions.
    unsafe { is_exact_array(py, operand) || Argument::of(py, operand).is_some() }
}
