//! Our dtypes and NumPy's.

use std::ffi::{c_int, c_long};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicI32, AtomicPtr, Ordering::Relaxed};

use numpy::npyffi::NPY_TYPES::{self, *};
use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::ffi::PyTypeObject;
use pyo3::prelude::*;

use crate::dtype::DType;

const LONGS: (DType, DType) = match size_of::<c_long>() {
    8 => (DType::Int64, DType::UInt64),
    _ => (DType::Int32, DType::UInt32),
};

const BUILT_IN: [(NPY_TYPES, DType); 16] = [
    (NPY_DOUBLE, DType::Float64),
    (NPY_FLOAT, DType::Float32),
    (NPY_BOOL, DType::Bool),
    (NPY_BYTE, DType::Int8),
    (NPY_UBYTE, DType::UInt8),
    (NPY_SHORT, DType::Int16),
    (NPY_USHORT, DType::UInt16),
    (NPY_INT, DType::Int32),
    (NPY_UINT, DType::UInt32),
    (NPY_LONG, LONGS.0),
    (NPY_ULONG, LONGS.1),
    (NPY_LONGLONG, DType::Int64),
    (NPY_ULONGLONG, DType::UInt64),
    (NPY_HALF, DType::Float16),
    (NPY_CFLOAT, DType::Complex64),
    (NPY_CDOUBLE, DType::Complex128),
];

/// The type numbers that NumPy has built in for `dtype`: none for bfloat16, two for some integers.
pub fn type_numbers(dtype: DType) -> impl Iterator<Item = c_int> {
    (BUILT_IN.into_iter())
        .filter_map(move |(number, ours)| (ours == dtype).then_some(number as c_int))
}

#[inline(always)]
pub fn built_in_dtype(number: c_int) -> Option<DType> {
    const BY_NUMBER: [Option<DType>; NPY_HALF as usize + 1] = {
        let (mut all, mut i) = ([None; _], 0);
        while i < BUILT_IN.len() {
            all[BUILT_IN[i].0 as usize] = Some(BUILT_IN[i].1);
            i += 1;
        }
        all
    };
    *BY_NUMBER.get(number as usize)?
}

/// Whatever its byte order.
#[inline(always)]
pub fn dtype_of(descr: &Bound<'_, PyArrayDescr>) -> Option<DType> {
    match descr.num() {
        number if number < NPY_USERDEF as c_int => built_in_dtype(number),
        number => user_dtype(descr, number),
    }
}

/// NumPy keeps the class of a registered dtype for good.
static BFLOAT16_CLASS: AtomicPtr<PyTypeObject> = AtomicPtr::new(null_mut());

/// False until the dtype has been seen.
pub fn is_bfloat16_class(class: *mut PyTypeObject) -> bool {
    class == BFLOAT16_CLASS.load(Relaxed)
}

fn user_dtype(descr: &Bound<'_, PyArrayDescr>, number: c_int) -> Option<DType> {
    static BFLOAT16: AtomicI32 = AtomicI32::new(-1);
    if number != BFLOAT16.load(Relaxed) {
        // Known by name, so that `ml_dtypes` is never imported and may be imported at any time.
        let class = descr.typeobj();
        (descr.itemsize() == 2 && class.name().is_ok_and(|name| name == "bfloat16"))
            .then_some(())?;
        BFLOAT16.store(number, Relaxed);
        BFLOAT16_CLASS.store(class.as_type_ptr(), Relaxed);
    }
    Some(DType::BFloat16)
}
