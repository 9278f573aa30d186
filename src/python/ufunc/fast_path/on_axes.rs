//! A call with casts, broadcasts, strides, `out` or `where`.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr::null_mut;

use numpy::npyffi::{NPY_ARRAY_WRITEABLE, PY_ARRAY_API};
use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;

use super::call::{Arguments, Call, ELEMENTS_WITH_GIL, in_default_modes};
use crate::cpu::MAX_INPUTS;
use crate::cpu::kernel::whole_call::{GaveUp, WholeCall};
use crate::cpu::memory::axes::{ARRAYS, Axes, MASK, MAX_AXES, OUTPUT};
use crate::dtype::DType;
use crate::python::allocation::new_array;
use crate::python::arguments::{Value, plain_array};
use crate::python::arrays::start_of;
use crate::python::ufunc::function::Resolved;

/// NumPy's private flag on the results of `broadcast_arrays`.
const WARN_ON_WRITE: c_int = 1 << 31;

impl<'py> Call<'py> {
    #[inline(never)]
    pub(super) fn run_on_axes(
        &self,
        (kernel, result_dtype): &Resolved,
        arguments: &Arguments<'_>,
    ) -> Option<PyResult<Bound<'py, PyAny>>> {
        let py = self.ufunc.py();
        let (mut axes, mut scalars) = (Axes::NONE, [[0; 2]; MAX_INPUTS]);
        let (mut starts, mut dtypes) = ([null_mut(); ARRAYS], [DType::Bool; MAX_INPUTS]);
        for (i, (argument, scalar)) in arguments.iter().flatten().zip(&mut scalars).enumerate() {
            (starts[i], dtypes[i]) = match argument.value {
                Value::Array(array, _) => axes
                    .include(i, &array)
                    .map(|()| (array.start, array.dtype))?,
                Value::Scalar(dtype, words) => {
                    *scalar = in_default_modes(dtype, words, kernel.inputs()[i])?;
                    (scalar.as_mut_ptr().cast(), kernel.inputs()[i])
                }
            };
        }
        if let Some(mask) = self.mask {
            let (mask, ..) = plain_array(mask).filter(|it| it.0.dtype == DType::Bool)?;
            axes.include(MASK, &mask)?;
            starts[MASK] = mask.start;
        }
        if let Some(out) = self.out {
            let (array, _, flags) = plain_array(out)?;
            axes.include(OUTPUT, &array)?;
            starts[OUTPUT] = array.start;
            let fits = array.dtype == kernel.output
                && flags & (NPY_ARRAY_WRITEABLE | WARN_ON_WRITE) == NPY_ARRAY_WRITEABLE
                && (axes.all().iter().map(|axis| &axis.len)).eq(array.shape.iter().rev());
            fits.then_some(())?;
        }
        let (size, order) = (axes.size()?, axes.memory_order());
        let result = match self.out {
            Some(out) => Bound::clone(out),
            None => {
                axes.lay_out_output(&order, kernel.output.size());
                let result = match allocate(result_dtype.bind(py), &axes, size) {
                    Ok(result) => result,
                    Err(error) => return Some(Err(error)),
                };
                // SAFETY: a new array.
                starts[OUTPUT] = start_of(unsafe { result.cast_unchecked() });
                result
            }
        };
        let call = &WholeCall {
            kernel,
            axes: axes.merged(&order),
            starts,
            dtypes,
        };
        (self.out.is_none() || call.is_free_of_overlap()).then_some(())?;
        // SAFETY: the axes are those of the arrays, which the caller holds.
        let run = || unsafe { call.run() };
        match if size > ELEMENTS_WITH_GIL {
            py.detach(run)
        } else {
            run()
        } {
            Err(GaveUp::LeftToNumpy) => return None,
            Err(GaveUp::OutOfMemory) => {
                return Some(Err(PyMemoryError::new_err(
                    "no room for the buffers of a call",
                )));
            }
            Ok(()) if self.out.is_some() || !axes.all().is_empty() => return Some(Ok(result)),
            Ok(()) => {}
        }
        // SAFETY: takes the reference to the array, and returns one to a scalar.
        unsafe {
            let scalar = PY_ARRAY_API.PyArray_Return(py, result.into_ptr().cast());
            Some(Bound::from_owned_ptr_or_err(py, scalar))
        }
    }
}

#[inline(always)]
fn allocate<'py>(
    dtype: &Bound<'py, PyArrayDescr>,
    axes: &Axes,
    size: usize,
) -> PyResult<Bound<'py, PyAny>> {
    let (mut shape, mut strides, ndim) = ([0; MAX_AXES], [0; MAX_AXES], axes.all().len());
    for (i, axis) in axes.all().iter().rev().enumerate() {
        (shape[i], strides[i]) = (axis.len as isize, axis.strides[OUTPUT]);
    }
    // SAFETY: the strides are those of `lay_out_output`.
    unsafe {
        new_array(
            dtype,
            &shape[..ndim],
            Some(&strides[..ndim]),
            size * dtype.itemsize(),
        )
    }
}
