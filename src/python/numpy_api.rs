//! The parts of NumPy 2's C API that the `numpy` crate does not bind.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;

pub const ARRAY_API: &str = "_ARRAY_API";
pub const UFUNC_API: &str = "_UFUNC_API";

/// # Safety
/// `F` must be the type of the pointer at this index of the table.
pub unsafe fn entry<F: Copy>(py: Python<'_>, table: &str, index: usize) -> PyResult<F> {
    let api = py.import("numpy._core._multiarray_umath")?.getattr(table)?;
    let table: NonNull<F> = api.cast::<PyCapsule>()?.pointer_checked(None)?.cast();
    // SAFETY: the `_core` package exists from NumPy 2, whose tables have the indices that we use.
    Ok(unsafe { table.add(index).read() })
}
