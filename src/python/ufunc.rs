//! Makes each function a real `numpy.ufunc`: a loop for each dtype, and one promoter.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{self, null_mut};
use std::slice;

use numpy::npyffi::{PY_ARRAY_API, PY_UFUNC_API, PyUFuncGenericFunction, PyUFuncObject};
use numpy::{PyArrayDescrMethods, dtype};
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::PyType;

use super::loops::{internal_error, legacy_loop, strided_loop};
use super::promotion::{self, Choice};
use super::type_numbers::type_numbers;
use super::ufunc_api::{add_loop, add_promoter, check};
use crate::cpu::{Function, functions};
use crate::dtype::{Count, DType, Storage};
use crate::ops::Promotion;

/// `PyUFunc_None`: no identity, and a reduction may not be reordered.
const NO_IDENTITY: c_int = -1;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    for function in functions() {
        let ufunc = create(module.py(), function)?;
        add_count_shortcut(&ufunc, function)?;
        add_promoter(&ufunc, function.kernels[0].arity, promoter)?;
        // Pickles name the function by this module, so it must never change.
        ufunc.setattr("__module__", "nonan")?;
        ufunc.setattr("__qualname__", function.name)?;
        module.add(function.name, ufunc)?;
    }
    Ok(())
}

/// The ufunc is made empty and given NumPy 2's kind of loops, which cost less to call. Its table
/// of the older kind is filled in afterwards, as `ufunc.types` and other libraries read that.
fn create<'py>(py: Python<'py>, function: &'static Function) -> PyResult<Bound<'py, PyAny>> {
    let arity = function.kernels[0].arity;
    let (name, doc) = (CString::new(function.name)?, CString::new(function.doc)?);
    // SAFETY: there are no loops to describe. NumPy keeps the strings, so they are leaked.
    let ufunc = unsafe {
        let (nin, name, doc) = (arity as c_int, name.into_raw(), doc.into_raw());
        let (loops, data, types) = (null_mut(), null_mut(), null_mut());
        let ufunc = PY_UFUNC_API.PyUFunc_FromFuncAndData(
            py,
            loops,
            data,
            types,
            0,
            nin,
            1,
            NO_IDENTITY,
            name,
            doc,
            0,
        );
        Bound::from_owned_ptr_or_err(py, ufunc)?
    };

    let (mut kernels, mut types) = (Vec::new(), Vec::new());
    for kernel in &function.kernels {
        for (input, output) in type_numbers(kernel.input).zip(type_numbers(kernel.output)) {
            let numbers = std::iter::repeat_n(input, arity).chain([output]);
            let classes = numbers.clone().map(|number| dtype_class(py, number));
            let classes = classes.collect::<PyResult<Vec<_>>>()?;
            let entry = strided_loop(function.name, kernel.input).ok_or_else(internal_error)?;
            // SAFETY: the classes and the loop come from the same kernel.
            unsafe { add_loop(&ufunc, &classes, entry)? };
            kernels.push(ptr::from_ref(kernel).cast_mut().cast::<c_void>());
            types.extend(numbers.map(|number| number as c_char));
        }
    }
    let loops: Vec<PyUFuncGenericFunction> = vec![Some(legacy_loop); kernels.len()];
    // SAFETY: these are public fields of a ufunc that nothing else has seen. NumPy never frees
    // the arrays, which are leaked.
    let fields = unsafe { &mut (*ufunc.as_ptr().cast::<PyUFuncObject>()).fields };
    fields.ntypes = loops.len() as c_int;
    fields.functions = loops.leak().as_mut_ptr();
    fields.data = kernels.leak().as_mut_ptr();
    fields.types = types.leak().as_mut_ptr();
    Ok(ufunc)
}

fn add_count_shortcut(ufunc: &Bound<'_, PyAny>, function: &Function) -> PyResult<()> {
    let entry = strided_loop(function.name, Count::DTYPE);
    let Some(entry) = entry.filter(|_| function.promotion == Promotion::Quotient) else {
        return Ok(());
    };
    let (count, ratio) = (
        dtype::<i64>(ufunc.py()).get_type(),
        dtype::<f64>(ufunc.py()).get_type(),
    );
    // SAFETY: a quotient's only loop for 8-byte integers is the shortcut, which has these dtypes.
    unsafe { add_loop(ufunc, &[count.clone(), count, ratio], entry) }
}

fn dtype_class(py: Python<'_>, number: c_int) -> PyResult<Bound<'_, PyType>> {
    // SAFETY: returns a new reference to a dtype, or null with an error set.
    let dtype = unsafe {
        Bound::from_owned_ptr_or_err(py, PY_ARRAY_API.PyArray_DescrFromType(py, number).cast())
    };
    Ok(dtype?.get_type())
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
    let function = function.ok_or_else(internal_error)?;
    let arity = operands.len() - 1;
    // A reduction leaves the first input out.
    let known = operands[..arity].iter().flatten().cloned();
    let inputs: Vec<_> = known.cycle().take(arity).collect();
    let Choice {
        kernel,
        input,
        output,
    } = promotion::choose(function, &inputs, signature[arity].as_ref())?;

    // NumPy has no bfloat16 of its own, so that loop is added when the dtype is first seen. It is
    // of the older kind, which NumPy also finds when the signature leaves nothing to promote.
    if kernel.input == DType::BFloat16 {
        let mut types = vec![input.num(); arity + 1];
        // SAFETY: `types` has an entry for each operand and is copied; the kernel is static.
        // Registering the same loop again only replaces it.
        let status = unsafe {
            PY_UFUNC_API.PyUFunc_RegisterLoopForType(
                ufunc.py(),
                ufunc.as_ptr().cast(),
                input.num(),
                Some(legacy_loop),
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
