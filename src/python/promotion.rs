//! Which dtypes a ufunc works in, given those of its operands.
//!
//! NumPy's own functions are asked, so the answer is theirs in every version. Only C code runs
//! here: if the GIL were released, two threads could both add the answer to NumPy's cache, which
//! is an error.

use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::prelude::*;
use pyo3::types::{PyComplex, PyFloat, PyInt, PyTuple, PyType};

use super::type_numbers::dtype_of;
use crate::cpu::{Function, Kernel};
use crate::ops::Promotion;

/// The kernel for a call, with its input and output dtypes.
pub struct Choice<'py> {
    pub kernel: &'static Kernel,
    pub input: Bound<'py, PyArrayDescr>,
    pub output: Bound<'py, PyArrayDescr>,
}

/// `operands` are the DType classes of the inputs; `fixed` is the one that `dtype=`
/// asks for.
pub fn choose<'py>(
    function: &'static Function,
    operands: &[Bound<'py, PyType>],
    fixed: Option<&Bound<'py, PyType>>,
) -> PyResult<Choice<'py>> {
    let py = operands[0].py();
    let operands = (operands.iter().map(operand_dtype)).collect::<PyResult<Vec<_>>>()?;
    let mut input = match fixed {
        Some(class) => operand_dtype(class)?.cast_into()?,
        None => common_dtype(function.promotion, &operands)?,
    };
    let mut output = input.clone();
    if matches!(
        function.promotion,
        Promotion::Complex | Promotion::ComplexToReal
    ) {
        let single = input.itemsize() <= if input.kind() == b'c' { 8 } else { 4 };
        input = PyArrayDescr::new(py, if single { "complex64" } else { "complex128" })?;
        output = match function.promotion {
            Promotion::Complex => input.clone(),
            _ => PyArrayDescr::new(py, if single { "float32" } else { "float64" })?,
        };
    }
    let dtype = dtype_of(&input)?;
    match function
        .kernels
        .iter()
        .find(|kernel| Some(kernel.input) == dtype)
    {
        Some(kernel) => Ok(Choice {
            kernel,
            input,
            output,
        }),
        None => Err(unsupported(py, &input.to_string())),
    }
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
        Ok(dtype) if dtype_of(&dtype)?.is_some() => Ok(dtype.into_any()),
        _ => Err(unsupported(py, &class.name()?.to_string())),
    }
}

fn common_dtype<'py>(
    promotion: Promotion,
    operands: &[Bound<'py, PyAny>],
) -> PyResult<Bound<'py, PyArrayDescr>> {
    let py = operands[0].py();
    let like = if promotion == Promotion::Product {
        "multiply"
    } else {
        "divide"
    };
    let like = py.import("numpy")?.getattr(like)?;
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
