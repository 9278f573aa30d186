//! The C entry points through which NumPy calls a kernel, mostly without the GIL.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use numpy::npyffi::npy_intp;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::cpu::{Kernel, MAX_INPUTS, Operand, Operands};
use crate::dtype::{DType, Storage};
use crate::ops::{self, Op, Visitor};

/// NumPy's `PyArrayMethod_StridedLoop`.
pub type StridedLoop = unsafe extern "C" fn(
    context: *mut c_void,
    args: *mut *mut c_char,
    dimensions: *mut npy_intp,
    steps: *mut npy_intp,
    auxiliary: *mut c_void,
) -> c_int;

pub fn internal_error() -> PyErr {
    PyRuntimeError::new_err("nonan met an internal error; please report the call that caused it")
}

/// The loop of the function called `name` for operands of `dtype`. Each kernel has a loop of its
/// own, so that a small call finds it without a look-up.
pub fn strided_loop(name: &str, dtype: DType) -> Option<StridedLoop> {
    struct Search<'a>((&'a str, DType), Option<StridedLoop>);

    impl Visitor for Search<'_> {
        fn visit<O, In, Out, const N: usize>(&mut self)
        where
            In: Storage,
            Out: Storage,
            O: Op<In::Compute, N, Output = Out::Compute>,
        {
            unsafe extern "C" fn entry<O, In, Out, const N: usize>(
                _: *mut c_void,
                args: *mut *mut c_char,
                dimensions: *mut npy_intp,
                steps: *mut npy_intp,
                _: *mut c_void,
            ) -> c_int
            where
                In: Storage,
                Out: Storage,
                O: Op<In::Compute, N, Output = Out::Compute>,
            {
                // SAFETY: NumPy's arguments, for the dtypes that this loop was registered with.
                unsafe {
                    run(
                        const { &Kernel::of::<O, In, Out, N>() },
                        args,
                        dimensions,
                        steps,
                    )
                }
            }
            if self.0 == (O::NAME, In::DTYPE) {
                self.1 = Some(entry::<O, In, Out, N>);
            }
        }
    }

    let mut search = Search((name, dtype), None);
    ops::visit_all(&mut search);
    ops::visit_count_shortcuts(&mut search);
    search.1
}

/// The older kind of loop, for bfloat16 and for libraries that read a ufunc's table. `data` is the kernel.
pub unsafe extern "C" fn legacy_loop(
    args: *mut *mut c_char,
    dimensions: *mut npy_intp,
    steps: *mut npy_intp,
    data: *mut c_void,
) {
    // SAFETY: the arguments of a ufunc loop, with the data that stands beside it in the table.
    unsafe { run(&*data.cast(), args, dimensions, steps) };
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
) -> c_int {
    // SAFETY: the caller's conditions.
    let outcome = catch_unwind(AssertUnwindSafe(|| unsafe {
        let operand = |i| Operand {
            start: args.add(i).read().cast(),
            stride: steps.add(i).read(),
        };
        let mut inputs = [Operand::UNUSED; MAX_INPUTS];
        for (i, input) in inputs.iter_mut().enumerate().take(kernel.arity) {
            *input = operand(i);
        }
        kernel.call(&Operands {
            inputs,
            output: operand(kernel.arity),
            len: *dimensions as usize,
        });
    }));
    if outcome.is_ok() {
        0
    } else {
        raise_internal_error()
    }
}

#[cold]
fn raise_internal_error() -> c_int {
    Python::attach(|py| internal_error().restore(py));
    -1
}
