//! Makes each function a real `numpy.ufunc`: a loop for each dtype, and one promoter.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{self, NonNull};
use std::slice;

use numpy::PyArrayDescrMethods;
use numpy::npyffi::{PY_UFUNC_API, PyUFuncGenericFunction, npy_intp};
use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple, PyType};

use super::promotion::{self, Choice};
use super::type_numbers::type_numbers;
use crate::cpu::{Function, Kernel, MAX_INPUTS, Operand, Operands, functions};
use crate::dtype::DType;

/// `PyUFunc_None`: no identity, and a reduction may not be reordered.
const NO_IDENTITY: c_int = -1;
/// Where `PyUFunc_AddPromoter` is in NumPy's API table. The `numpy` crate does not bind it.
const ADD_PROMOTER_SLOT: usize = 44;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    for function in functions() {
        let ufunc = create(module.py(), function)?;
        add_promoter(&ufunc, function.kernels[0].arity)?;
        // Pickles name the function by this module, so it must never change.
        ufunc.setattr("__module__", "nonan")?;
        ufunc.setattr("__qualname__", function.name)?;
        module.add(function.name, ufunc)?;
    }
    Ok(())
}

fn create<'py>(py: Python<'py>, function: &'static Function) -> PyResult<Bound<'py, PyAny>> {
    let arity = function.kernels[0].arity;
    let (mut kernels, mut types) = (Vec::new(), Vec::new());
    for kernel in &function.kernels {
        for (input, output) in type_numbers(kernel.input).zip(type_numbers(kernel.output)) {
            kernels.push(ptr::from_ref(kernel).cast_mut().cast::<c_void>());
            types.extend(std::iter::repeat_n(input as c_char, arity).chain([output as c_char]));
        }
    }
    let loops: Vec<PyUFuncGenericFunction> = vec![Some(inner_loop); kernels.len()];
    let count = loops.len() as c_int;
    // SAFETY: the arrays describe `count` loops. NumPy keeps the pointers, so they are leaked.
    unsafe {
        let ufunc = PY_UFUNC_API.PyUFunc_FromFuncAndData(
            py,
            loops.leak().as_mut_ptr(),
            kernels.leak().as_mut_ptr(),
            types.leak().as_mut_ptr(),
            count,
            arity as c_int,
            1,
            NO_IDENTITY,
            CString::new(function.name)?.into_raw(),
            CString::new(function.doc)?.into_raw(),
            0,
        );
        Bound::from_owned_ptr_or_err(py, ufunc)
    }
}

/// NumPy calls this, mostly without the GIL, with the kernel as `data`.
unsafe extern "C" fn inner_loop(
    args: *mut *mut c_char,
    dimensions: *mut npy_intp,
    steps: *mut npy_intp,
    data: *mut c_void,
) {
    // SAFETY: NumPy passes a pointer and a stride for each input and the output, valid for
    // `dimensions[0]` elements of the dtypes that the kernel was registered with.
    let outcome = catch_unwind(AssertUnwindSafe(|| unsafe {
        let kernel = &*data.cast::<Kernel>();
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
    if outcome.is_err() {
        Python::attach(|py| internal_error().restore(py));
    }
}

fn internal_error() -> PyErr {
    PyRuntimeError::new_err("nonan met an internal error; please report the call that caused it")
}

fn add_promoter(ufunc: &Bound<'_, PyAny>, arity: usize) -> PyResult<()> {
    type AddPromoter = unsafe extern "C" fn(*mut PyObject, *mut PyObject, *mut PyObject) -> c_int;
    const CAPSULE_NAME: &CStr = c"numpy._ufunc_promoter";

    let py = ufunc.py();
    let api = py
        .import("numpy._core._multiarray_umath")?
        .getattr("_UFUNC_API")?;
    let table: NonNull<AddPromoter> = api.cast::<PyCapsule>()?.pointer_checked(None)?.cast();
    let any_dtypes = PyTuple::new(py, (0..arity + 1).map(|_| py.None()))?;
    // SAFETY: NumPy 2 has that function in that slot, and `promoter` has the signature that it
    // expects in a capsule of this name.
    let status = unsafe {
        let capsule =
            pyo3::ffi::PyCapsule_New(promoter as *mut c_void, CAPSULE_NAME.as_ptr(), None);
        let capsule = Bound::from_owned_ptr_or_err(py, capsule)?;
        table.add(ADD_PROMOTER_SLOT).read()(ufunc.as_ptr(), any_dtypes.as_ptr(), capsule.as_ptr())
    };
    check(py, status)
}

fn check(py: Python<'_>, status: c_int) -> PyResult<()> {
    if status < 0 {
        Err(PyErr::fetch(py))
    } else {
        Ok(())
    }
}

/// NumPy calls this, once, for DTypes that no loop matches exactly.
unsafe extern "C" fn promoter(
    ufunc: *mut PyObject,
    operands: *const *mut PyObject,
    signature: *const *mut PyObject,
    promoted: *mut *mut PyObject,
) -> c_int {
    Python::attach(|py| {
        // SAFETY: each array has a slot for every input and the output. The first two hold
        // borrowed DType classes or null; the last takes new references.
        let outcome = catch_unwind(AssertUnwindSafe(|| unsafe {
            let ufunc = Bound::from_borrowed_ptr(py, ufunc);
            let count: usize = ufunc.getattr("nargs")?.extract()?;
            let classes = |array| -> Vec<Option<Bound<'_, PyType>>> {
                let class = |&class| Bound::from_borrowed_ptr_or_opt(py, class);
                let classes = slice::from_raw_parts(array, count).iter().map(class);
                classes
                    .map(|class| class.map(|class| class.cast_into_unchecked()))
                    .collect()
            };
            let chosen = promote(&ufunc, &classes(operands), &classes(signature))?;
            for (i, class) in chosen.into_iter().enumerate() {
                promoted.add(i).write(class.into_ptr());
            }
            Ok(0)
        }));
        outcome
            .unwrap_or_else(|_| Err(internal_error()))
            .unwrap_or_else(|error| {
                error.restore(py);
                -1
            })
    })
}

/// NumPy itself rejects an answer that goes against `signature`.
fn promote<'py>(
    ufunc: &Bound<'py, PyAny>,
    operands: &[Option<Bound<'py, PyType>>],
    signature: &[Option<Bound<'py, PyType>>],
) -> PyResult<Vec<Bound<'py, PyType>>> {
    let name = ufunc.getattr("__name__")?.to_string();
    let function = functions().iter().find(|function| function.name == name);
    let arity = operands.len() - 1;
    // A reduction leaves the first input out.
    let known = operands[..arity].iter().flatten().cloned();
    let inputs: Vec<_> = known.cycle().take(arity).collect();
    let Choice {
        kernel,
        input,
        output,
    } = promotion::choose(
        function.ok_or_else(internal_error)?,
        &inputs,
        signature[arity].as_ref(),
    )?;

    if kernel.input == DType::BFloat16 {
        let mut types = vec![input.num(); arity + 1];
        // SAFETY: `types` has an entry for each operand and is copied; the kernel is static.
        // Registering the same loop again only replaces it.
        let status = unsafe {
            PY_UFUNC_API.PyUFunc_RegisterLoopForType(
                ufunc.py(),
                ufunc.as_ptr().cast(),
                input.num(),
                Some(inner_loop),
                types.as_mut_ptr(),
                ptr::from_ref(kernel).cast_mut().cast(),
            )
        };
        check(ufunc.py(), status)?;
    }
    Ok(std::iter::repeat_n(input.get_type(), arity)
        .chain([output.get_type()])
        .collect())
}
