//! Makes each function a real `numpy.ufunc`: a loop for each dtype, and one promoter.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::{self, null_mut};
use std::slice;
use std::sync::OnceLock;

use numpy::PyArrayDescrMethods;
use numpy::npyffi::{PY_UFUNC_API, PyUFuncGenericFunction, PyUFuncObject};
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::PyType;

use super::entry_points::legacy_loop;
use super::function::{Function, Vectorcall};
use super::promotion::choose;
use super::registry::{add_loop, add_promoter};
use super::{fast_path, methods};
use crate::cpu::Kernel;
use crate::dtype::DType;
use crate::ops::{Kind, Op, TABLE};
use crate::python::arguments::{Class, dtype_numbered};
use crate::python::errors::{check, status_of};
use crate::python::type_numbers::type_numbers;

/// `PyUFunc_None`: no identity, and a reduction may not be reordered.
const NO_IDENTITY: c_int = -1;

pub fn add_ufuncs(module: &Bound<'_, PyModule>) -> PyResult<()> {
    for op in TABLE.iter().filter(|op| op.kind == Kind::Function) {
        let ufunc = create(module.py(), op)?;
        add_promoter(&ufunc, op.arity, promoter)?;
        // Pickles name the function by this module, so it must never change.
        ufunc.setattr("__module__", "nonan")?;
        ufunc.setattr("__qualname__", op.name)?;
        module.add(op.name, ufunc)?;
    }
    Ok(())
}

/// The ufunc is made empty and given NumPy 2's kind of loops, which cost less to call. Its table
/// of the older kind is filled in afterwards, as `ufunc.types` and other libraries read that.
fn create<'py>(py: Python<'py>, op: &'static Op) -> PyResult<Bound<'py, PyAny>> {
    let (name, doc) = (CString::new(op.name)?, CString::new(op.doc)?);
    // SAFETY: there are no loops to describe. NumPy keeps the strings, so they are leaked.
    let ufunc = unsafe {
        let (nin, name, doc) = (op.arity as c_int, name.into_raw(), doc.into_raw());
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
    for kernel in op.own_kernels() {
        for numbers in signatures(kernel) {
            let class = |&it: &c_int| Ok(dtype_numbered(py, it)?.get_type());
            let classes: Vec<_> = numbers.iter().map(class).collect::<PyResult<_>>()?;
            // SAFETY: the numbers are those of a kernel of the op that the ufunc is given below.
            unsafe { add_loop(&ufunc, &classes)? };
            kernels.push(ptr::from_ref(kernel).cast_mut().cast::<c_void>());
            types.extend(numbers.iter().map(|&number| number as c_char));
        }
    }
    // SAFETY: the ufunc is given its `Function` below.
    let methods = unsafe { methods::install(&ufunc)? };
    let loops: Vec<PyUFuncGenericFunction> = vec![Some(legacy_loop); kernels.len()];
    // SAFETY: these are public fields of a ufunc that nothing else has seen. It is never freed, so
    // NumPy frees none of what is leaked into them.
    let fields = unsafe { &mut (*ufunc.clone().into_ptr().cast::<PyUFuncObject>()).fields };
    fields.ntypes = loops.len() as c_int;
    fields.functions = loops.leak().as_mut_ptr();
    fields.data = kernels.leak().as_mut_ptr();
    fields.types = types.leak().as_mut_ptr();
    let kernels = DType::ALL.map(|dtype| op.own_kernels().find(|it| it.inputs()[0] == dtype));
    let rows = Class::COUNT.pow(op.arity as u32 - 1);
    let function = Function {
        op,
        // SAFETY: the field holds a function of this type.
        numpys: unsafe {
            (&raw mut fields.vectorcall)
                .cast::<Vectorcall>()
                .replace(fast_path::vectorcall)
        },
        resolved: (0..rows).map(|_| OnceLock::new()).collect(),
        methods,
        kernels,
    };
    fields.ptr = Box::into_raw(Box::new(function)).cast();
    Ok(ufunc)
}

/// The type numbers of a kernel's inputs and output: twice if NumPy has two for each of them.
fn signatures(kernel: &Kernel) -> impl Iterator<Item = Vec<c_int>> {
    let dtypes = move || kernel.inputs().iter().chain([&kernel.output]);
    (0..).map_while(move |which| dtypes().map(|&it| type_numbers(it).nth(which)).collect())
}

/// NumPy calls this, once, for DTypes that no loop matches exactly.
unsafe extern "C" fn promoter(
    ufunc: *mut PyObject,
    operands: *const *mut PyObject,
    signature: *const *mut PyObject,
    promoted: *mut *mut PyObject,
) -> c_int {
    // SAFETY: each array has a slot for every input and the output. The first two hold borrowed
    // DType classes or null, as does a `MaybeClass`; the last takes new references.
    let answer = |py: Python<'_>| unsafe {
        let op = Function::of(ufunc).op;
        let [operands, signature] =
            [operands, signature].map(|it| slice::from_raw_parts(it.cast(), op.arity + 1));
        let chosen = promote(op, &Borrowed::from_ptr(py, ufunc), operands, signature)?;
        for (i, class) in chosen.into_iter().enumerate() {
            promoted.add(i).write(class.into_ptr());
        }
        Ok(())
    };
    status_of(|| Python::attach(answer))
}

type MaybeClass<'a, 'py> = Option<Borrowed<'a, 'py, PyType>>;

/// NumPy itself rejects an answer that goes against `signature`.
fn promote<'py>(
    op: &'static Op,
    ufunc: &Bound<'py, PyAny>,
    operands: &[MaybeClass<'_, 'py>],
    signature: &[MaybeClass<'_, 'py>],
) -> PyResult<Vec<Bound<'py, PyType>>> {
    let arity = operands.len() - 1;
    // A reduction leaves the first input out.
    let known = operands[..arity].iter().flatten().map(|&it| it.to_owned());
    let inputs: Vec<_> = known.cycle().take(arity).collect();
    let (kernel, dtypes) = choose(op, &inputs, signature[arity].as_deref())?;

    // NumPy has no bfloat16 of its own, so that loop is added when the dtype is first seen. It is
    // of the older kind, which NumPy also finds when the signature leaves nothing to promote.
    if kernel.inputs()[0] == DType::BFloat16 {
        let mut types: Vec<_> = dtypes.iter().map(|dtype| dtype.num()).collect();
        // SAFETY: `types` has an entry for each operand and is copied; the kernel is static.
        // Registering the same loop again only replaces it.
        let status = unsafe {
            PY_UFUNC_API.PyUFunc_RegisterLoopForType(
                ufunc.py(),
                ufunc.as_ptr().cast(),
                types[0],
                Some(legacy_loop),
                types.as_mut_ptr(),
                ptr::from_ref(kernel).cast_mut().cast(),
            )
        };
        check(ufunc.py(), status)?;
    }
    Ok(dtypes.iter().map(|dtype| dtype.get_type()).collect())
}
