//! The views that a plan makes of its arrays.
#![allow(unsafe_code)]

use std::ffi::c_int;

use numpy::npyffi::{NPY_ARRAY_WRITEABLE, PY_ARRAY_API};
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::cpu::stage::Error;
use crate::python::allocation::with_more_room;
use crate::python::arrays::{array_class, start_of};
use crate::python::exit;

/// As in `nonan._ir.views`.
#[derive(FromPyObject)]
pub enum Move {
    /// The first index, the step and the count along each axis; and the axis that each new one is.
    Selection(Vec<(usize, isize, usize)>, Vec<Option<usize>>),
    /// The function that does it, and copies where no strides will do.
    Reshape(Py<PyAny>),
}

impl Move {
    pub fn apply<'py>(
        &self,
        array: &Bound<'py, PyUntypedArray>,
        resize: impl Fn(usize) -> usize,
    ) -> PyResult<Bound<'py, PyAny>> {
        match self {
            Self::Selection(picks, axes) => select(array, picks, axes, resize),
            Self::Reshape(function) => {
                let reshape = || exit::call(function.bind(array.py()), [array.as_any()]);
                reshape().or_else(|error| with_more_room(array.py(), error, reshape))
            }
        }
    }
}

fn select<'py>(
    array: &Bound<'py, PyUntypedArray>,
    picks: &[(usize, isize, usize)],
    axes: &[Option<usize>],
    resize: impl Fn(usize) -> usize,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, misfit, mut start) = (array.py(), Error::Changed("shape"), start_of(array));
    let mut own = SmallVec::<[Option<(isize, isize)>; 4]>::new();
    (picks.len() == array.ndim()).then_some(()).ok_or(misfit)?;
    for ((&(first, step, count), &len), &stride) in
        picks.iter().zip(array.shape()).zip(array.strides())
    {
        let count = resize(count) as isize;
        let last = step
            .checked_mul(count - 1)
            .and_then(|it| first.checked_add_signed(it));
        last.filter(|&it| count > 0 && it.max(first) < len)
            .ok_or(misfit)?;
        start = start.wrapping_offset(first as isize * stride);
        own.push(Some((
            count,
            if count > 1 { stride * step } else { stride },
        )));
    }
    let axis = |it: &Option<usize>| it.map_or(Some((1, 0)), |it| own.get_mut(it)?.take());
    let (mut shape, mut strides): (SmallVec<[_; 4]>, SmallVec<[_; 4]>) =
        axes.iter().map(axis).collect::<Option<_>>().ok_or(misfit)?;
    // SAFETY: each axis of the array is used at most once, within its bounds, and the view holds the
    // array. NumPy takes the references to the dtype and the base.
    unsafe {
        let view = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            array_class(py),
            array.dtype().into_ptr().cast(),
            shape.len() as c_int,
            shape.as_mut_ptr(),
            strides.as_mut_ptr(),
            start.cast(),
            (*array.as_array_ptr()).fields.flags & NPY_ARRAY_WRITEABLE,
            std::ptr::null_mut(),
        );
        let view = Bound::from_owned_ptr_or_err(py, view)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, view.as_ptr().cast(), array.clone().into_ptr())
        {
            0 => Ok(view),
            _ => Err(PyErr::fetch(py)),
        }
    }
}
