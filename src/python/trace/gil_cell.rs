//! A `RefCell` that the GIL guards. PyO3's own borrows are atomic, and took a tenth of a small call.
#![allow(unsafe_code)]

use std::cell::{Ref, RefCell, RefMut};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

#[derive(Default)]
pub struct GilCell<T>(RefCell<T>);

// SAFETY: the module declares that it needs the GIL, and a borrow begins and ends with it held.
unsafe impl<T: Send> Sync for GilCell<T> {}

#[cold]
fn busy() -> PyErr {
    PyRuntimeError::new_err("a traced value was used while another thread computed its formula")
}

impl<T> GilCell<T> {
    pub const fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }

    #[inline(always)]
    pub fn read(&self, _: Python<'_>) -> PyResult<Ref<'_, T>> {
        self.0.try_borrow().map_err(|_| busy())
    }

    #[inline(always)]
    pub fn write(&self, _: Python<'_>) -> PyResult<RefMut<'_, T>> {
        self.0.try_borrow_mut().map_err(|_| busy())
    }
}
