//! The C entry points through which NumPy calls a kernel, mostly without the GIL.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};

use numpy::npyffi::{PyArray_Descr, npy_intp};
use pyo3::prelude::*;

use super::function::Function;
use crate::cpu::float_env::DefaultFloatEnv;
use crate::cpu::kernel::serial::{Indices, Series};
use crate::cpu::{Kernel, MAX_INPUTS, Operand, Operands};
use crate::python::errors::{internal_error, status_of};
use crate::python::type_numbers::built_in_dtype;

/// The start of NumPy's `PyArrayMethod_Context`.
#[repr(C)]
pub struct Context {
    ufunc: *mut pyo3::ffi::PyObject,
    method: *mut c_void,
    descriptors: *const *const PyArray_Descr,
}

impl Context {
    /// # Safety
    /// It must be that of a call of one of our ufuncs.
    unsafe fn kernel(&self) -> PyResult<&'static Kernel> {
        // SAFETY: the caller's conditions.
        let kernel = unsafe {
            let dtype = built_in_dtype((**self.descriptors).fields.type_num);
            dtype.and_then(|it| Function::of(self.ufunc).kernels[it as usize])
        };
        kernel.ok_or_else(internal_error)
    }
}

/// NumPy's loop for `ufunc.at`. It is given the array, the indices and the second operand, and after
/// their strides the array's length.
pub unsafe extern "C" fn indexed_loop(
    context: *const Context,
    args: *const *mut u8,
    dimensions: *const npy_intp,
    steps: *const npy_intp,
    _: *const c_void,
) -> c_int {
    // SAFETY: NumPy's arguments, with indices that it has checked.
    status_of(|| unsafe {
        let operand = |i| Operand {
            start: args.add(i).read(),
            stride: steps.add(i).read(),
        };
        let series = Series {
            operands: Operands {
                inputs: [operand(0), operand(2), Operand::UNUSED],
                output: operand(0),
                len: *dimensions as usize,
            },
            indices: Some(Indices {
                values: operand(1),
                output_len: steps.add(3).read(),
            }),
        };
        let _environment = DefaultFloatEnv::enter();
        (*context).kernel().map(|it| it.call_serially(&series))
    })
}

/// NumPy's `PyArrayMethod_StridedLoop`, for the built-in dtypes.
pub unsafe extern "C" fn strided_loop(
    context: *const Context,
    args: *mut *mut c_char,
    dimensions: *mut npy_intp,
    steps: *mut npy_intp,
    _: *const c_void,
) -> c_int {
    // SAFETY: NumPy's arguments, for a call of the ufunc that this was registered with.
    status_of(|| unsafe { run((*context).kernel()?, args, dimensions, steps) })
}

/// The older kind of loop, for bfloat16 and for libraries that read a ufunc's table. `data` is the
/// kernel.
pub unsafe extern "C" fn legacy_loop(
    args: *mut *mut c_char,
    dimensions: *mut npy_intp,
    steps: *mut npy_intp,
    data: *mut c_void,
) {
    // SAFETY: the arguments of a ufunc loop, with the data that stands beside it in the table.
    status_of(|| unsafe { run(&*data.cast(), args, dimensions, steps) });
}

/// # Safety
/// There must be a pointer and a stride for each input and the output, valid for `dimensions[0]`
/// elements of the kernel's dtypes.
#[inline(always)]
unsafe fn run(
    kernel: &Kernel,
    args: *mut *mut c_char,
    dimensions: *mut npy_intp,
    steps: *mut npy_intp,
) -> PyResult<()> {
    // SAFETY: the caller's conditions.
    unsafe {
        let operand = |i| Operand {
            start: args.add(i).read().cast(),
            stride: steps.add(i).read(),
        };
        let mut inputs = [Operand::UNUSED; MAX_INPUTS];
        for (i, input) in inputs.iter_mut().enumerate().take(kernel.inputs().len()) {
            *input = operand(i);
        }
        kernel.call(&Operands {
            inputs,
            output: operand(kernel.inputs().len()),
            len: *dimensions as usize,
        });
    }
    Ok(())
}
