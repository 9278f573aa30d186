//! Which dtypes a ufunc works in, given those of its operands.
//!
//! NumPy's own functions are asked, so the answer is theirs in every version. Only C code runs
//! here: if the GIL were released, two threads could both add the answer to NumPy's cache, which
//! is an error.

use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::types::{PyComplex, PyFloat, PyInt, PyTuple, PyType};

use crate::cpu::Kernel;
use crate::dtype::DType;
use crate::ops::Op;
use crate::python::type_numbers::dtype_of;

/// The kernel for a call, with the dtypes of its inputs and then of its output.
///
/// `operands` are the DType classes of the inputs; `fixed` is the one that `dtype=` asks for.
pub fn choose<'py>(
    op: &'static Op,
    operands: &[Bound<'py, PyType>],
    fixed: Option<&Bound<'py, PyType>>,
) -> PyResult<(&'static Kernel, Vec<Bound<'py, PyArrayDescr>>)> {
    let py = operands[0].py();
    let operands = (operands.iter().map(operand_dtype)).collect::<PyResult<Vec<_>>>()?;
    let asked: Bound<'py, PyArrayDescr> = match fixed {
        Some(class) => operand_dtype(class)?.cast_into()?,
        None => common_dtype(op.promotion, &operands)?,
    };
    let dtype = dtype_of(&asked);
    let kernel = dtype.and_then(|dtype| match fixed {
        Some(_) => op.own_kernels().find(|kernel| kernel.output == dtype),
        None => op.kernel_holding(dtype),
    });
    let kernel = kernel.ok_or_else(|| unsupported(py, dtype.map_or("that", DType::name)))?;
    // Only NumPy's own object tells `long` from `long long`, or is bfloat16.
    let descr = |wanted: &DType| match Some(*wanted) == dtype {
        true => Ok(asked.clone()),
        false => PyArrayDescr::new(py, wanted.name()),
    };
    let dtypes = kernel.inputs().iter().chain([&kernel.output]).map(descr);
    Ok((kernel, dtypes.collect::<PyResult<_>>()?))
}

/// What `ufunc.resolve_dtypes` takes for a DType class: a dtype, or a Python scalar's type.
fn operand_dtype<'py>(class: &Bound<'py, PyType>) -> PyResult<Bound<'py, PyAny>> {
    let py = class.py();
    let scalar = class.getattr("type")?;
    let weak = [
        py.get_type::<PyInt>(),
        py.get_type::<PyFloat>(),
        py.get_type::<PyComplex>(),
    ];
    if weak.iter().any(|weak| scalar.is(weak)) {
        return Ok(scalar);
    }
    match PyArrayDescr::new(py, &scalar) {
        Ok(dtype) if dtype_of(&dtype).is_some() => Ok(dtype.into_any()),
        _ => Err(unsupported(py, &class.name()?.to_string())),
    }
}

fn common_dtype<'py>(
    promotion: &str,
    operands: &[Bound<'py, PyAny>],
) -> PyResult<Bound<'py, PyArrayDescr>> {
    let py = operands[0].py();
    let like = py.import("numpy")?.getattr(promotion)?;
    let (mut common, rest) = match operands {
        [_] => (py.get_type::<PyInt>().into_any(), operands),
        _ => (operands[0].clone(), &operands[1..]),
    };
    for operand in rest {
        let resolved = like.call_method1("resolve_dtypes", ((common, operand, py.None()),))?;
        common = resolved.cast::<PyTuple>()?.get_item(2)?;
    }
    Ok(common.cast_into()?)
}

/// NumPy turns this error into its usual "no loop" `TypeError`, and keeps it as the cause.
fn unsupported(py: Python<'_>, dtype: &str) -> PyErr {
    let message = format!("nonan does not compute this function with {dtype}");
    let error = (py.import("numpy.exceptions"))
        .and_then(|module| module.call_method1("DTypePromotionError", (message,)));
    error.map_or_else(|error| error, PyErr::from_value)
}
