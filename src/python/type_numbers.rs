//! Our dtypes and NumPy's.

use std::ffi::{c_int, c_long};

use numpy::npyffi::NPY_TYPES::{self, *};
use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::prelude::*;

use crate::dtype::DType;

const BUILT_IN: [(NPY_TYPES, DType); 16] = [
    (NPY_BOOL, DType::Bool),
    (NPY_BYTE, DType::Integer(1)),
    (NPY_UBYTE, DType::Integer(1)),
    (NPY_SHORT, DType::Integer(2)),
    (NPY_USHORT, DType::Integer(2)),
    (NPY_INT, DType::Integer(4)),
    (NPY_UINT, DType::Integer(4)),
    (NPY_LONG, DType::Integer(size_of::<c_long>())),
    (NPY_ULONG, DType::Integer(size_of::<c_long>())),
    (NPY_LONGLONG, DType::Integer(8)),
    (NPY_ULONGLONG, DType::Integer(8)),
    (NPY_HALF, DType::Float16),
    (NPY_FLOAT, DType::Float32),
    (NPY_DOUBLE, DType::Float64),
    (NPY_CFLOAT, DType::Complex64),
    (NPY_CDOUBLE, DType::Complex128),
];

/// The type numbers that NumPy has built in for `dtype`: none for bfloat16, several for integers.
pub fn type_numbers(dtype: DType) -> impl Iterator<Item = c_int> {
    (BUILT_IN.into_iter())
        .filter_map(move |(number, ours)| (ours == dtype).then_some(number as c_int))
}

pub fn dtype_of(descr: &Bound<'_, PyArrayDescr>) -> PyResult<Option<DType>> {
    if let Some((_, dtype)) = BUILT_IN
        .iter()
        .find(|(number, _)| *number as c_int == descr.num())
    {
        return Ok(Some(*dtype));
    }
    // Known by name, so that `ml_dtypes` is never imported and may be imported at any time.
    let bfloat16 = descr.num() >= NPY_USERDEF as c_int
        && descr.itemsize() == 2
        && descr.typeobj().name()? == "bfloat16";
    Ok(bfloat16.then_some(DType::BFloat16))
}
