//! The arguments of a vectorcall, and the operands among them that the fast path takes: plain
//! arrays, and scalars that NumPy casts in silence.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::slice;

use numpy::npyffi::{NPY_TYPES, PY_ARRAY_API};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyComplex, PyFloat, PyInt, PyTuple};

use super::arrays::{array_class, is_exact_array};
use super::type_numbers::{built_in_dtype, dtype_of, is_bfloat16_class};
use crate::cpu::Strided;
use crate::cpu::memory::cast;
use crate::dtype::{DType, Family};

/// What promotion sees of an operand: a built-in type number, or one of the four below.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Class(pub usize);

impl Class {
    const BFLOAT16: Self = Self(NPY_TYPES::NPY_HALF as usize + 1);
    const INT: Self = Self(Self::BFLOAT16.0 + 1);
    const FLOAT: Self = Self(Self::INT.0 + 1);
    const COMPLEX: Self = Self(Self::FLOAT.0 + 1);
    pub const COUNT: usize = Self::COMPLEX.0 + 1;

    #[inline]
    pub fn of(number: c_int, dtype: DType) -> Self {
        match dtype {
            DType::BFloat16 => Self::BFLOAT16,
            _ => Self(number as usize),
        }
    }
}

pub struct Argument<'a> {
    pub class: Class,
    pub value: Value<'a>,
}

pub enum Value<'a> {
    /// With its flags.
    Array(Strided<'a>, c_int),
    /// A NumPy scalar, or a Python one as it is held in C.
    Scalar(DType, [u64; 2]),
}

/// The class of each of NumPy's scalars that we compute with, and its dtype.
static SCALAR_TYPES: PyOnceLock<Vec<(Py<PyAny>, Class, DType)>> = PyOnceLock::new();

pub fn prepare(py: Python<'_>) -> PyResult<()> {
    let numbers = 0..=NPY_TYPES::NPY_HALF as c_int;
    let found = numbers
        .rev()
        .filter_map(|it| Some((it, built_in_dtype(it)?)));
    let found = found.map(|(number, dtype)| {
        let class = dtype_numbered(py, number)?.typeobj().into_any().unbind();
        Ok((class, Class(number as usize), dtype))
    });
    let found = found.collect::<PyResult<_>>()?;
    SCALAR_TYPES.get_or_init(py, || found);
    // A lazy value is made with the GIL let go, and a child that is forked meanwhile would wait for
    // it for ever. So all that calls need are made now, by one use of each.
    array_class(py);
    let any_dtype = dtype_numbered(py, 0)?;
    any_dtype.itemsize();
    any_dtype.typeobj().name()?;
    Ok(())
}

pub fn dtype_numbered(py: Python<'_>, number: c_int) -> PyResult<Bound<'_, PyArrayDescr>> {
    // SAFETY: returns a new reference to a dtype, or null with an error set.
    unsafe {
        let dtype = PY_ARRAY_API.PyArray_DescrFromType(py, number);
        Ok(Bound::from_owned_ptr_or_err(py, dtype.cast())?.cast_into_unchecked())
    }
}

pub type Object<'a, 'py> = Borrowed<'a, 'py, PyAny>;

/// The arguments of a vectorcall.
#[derive(Clone, Copy)]
pub struct Given<'py> {
    /// So many positional ones, and then the values of the keywords.
    pub all: &'py [Object<'py, 'py>],
    pub count: usize,
    names: Option<Borrowed<'py, 'py, PyTuple>>,
}

impl<'py> Given<'py> {
    /// # Safety
    /// They must be those of a vectorcall that outlasts the result, with no flag in `count`.
    #[inline(always)]
    pub unsafe fn of(
        py: Python<'py>,
        args: *const *mut PyObject,
        count: usize,
        names: *mut PyObject,
    ) -> Self {
        // SAFETY: null or a tuple; and `count` objects, with one more for each name. A `Borrowed` is
        // a transparent pointer to one.
        unsafe {
            let names = Borrowed::from_ptr_or_opt(py, names).map(|it| it.cast_unchecked());
            let all = match count + names.map_or(0, |it| PyTupleMethods::len(&*it)) {
                0 => &[],
                len => slice::from_raw_parts(args.cast(), len),
            };
            Self { all, count, names }
        }
    }

    #[inline(always)]
    pub fn names(&self) -> impl Iterator<Item = Object<'_, 'py>> {
        self.names.iter().flat_map(|it| it.iter_borrowed())
    }
}

/// `name` must be a keyword's.
pub fn is_named(name: Object<'_, '_>, wanted: &CStr) -> bool {
    // SAFETY: a live string, and a C one.
    unsafe { ffi::PyUnicode_CompareWithASCIIString(name.as_ptr(), wanted.as_ptr()) == 0 }
}

/// An exact `ndarray` in native byte order, with its class and its flags.
#[inline(always)]
pub fn plain_array<'a>(object: &'a Bound<'_, PyAny>) -> Option<(Strided<'a>, Class, c_int)> {
    // SAFETY: a live object, which is first seen to be an array.
    let (array, fields, descr) = unsafe {
        is_exact_array(object.py(), object.as_ptr()).then_some(())?;
        let array = object.cast_unchecked::<PyUntypedArray>();
        let fields = &(*array.as_array_ptr()).fields;
        let descr = Borrowed::from_ptr(object.py(), fields.descr.cast());
        (array, fields, descr.cast_unchecked::<PyArrayDescr>())
    };
    (descr.is_native_byteorder() != Some(false)).then_some(())?;
    let array = Strided {
        start: fields.data.cast(),
        dtype: dtype_of(&descr)?,
        shape: array.shape(),
        strides: array.strides(),
    };
    Some((array, Class::of(descr.num(), array.dtype), fields.flags))
}

/// A Python or NumPy number, with its class, and as it is held in C.
///
/// # Safety
/// The object must be live.
#[inline]
pub unsafe fn plain_scalar(
    py: Python<'_>,
    object: *mut PyObject,
) -> Option<(Class, DType, [u64; 2])> {
    // SAFETY: the caller's object; each accessor is given the type that it is for.
    unsafe {
        Some(if ffi::PyFloat_CheckExact(object) != 0 {
            let value = ffi::PyFloat_AsDouble(object);
            (Class::FLOAT, DType::Float64, [value.to_bits(), 0])
        } else if ffi::PyLong_CheckExact(object) != 0 {
            let mut overflow = 0;
            let value = ffi::PyLong_AsLongLongAndOverflow(object, &raw mut overflow);
            (overflow == 0).then_some((Class::INT, DType::Int64, [value as u64, 0]))?
        } else if ffi::PyComplex_CheckExact(object) != 0 {
            let re = ffi::PyComplex_RealAsDouble(object).to_bits();
            let im = ffi::PyComplex_ImagAsDouble(object).to_bits();
            (Class::COMPLEX, DType::Complex128, [re, im])
        } else if ffi::PyBool_Check(object) != 0 {
            let byte = u64::from_ne_bytes([u8::from(object == ffi::Py_True()); 8]);
            (Class(NPY_TYPES::NPY_BOOL as usize), DType::Bool, [byte, 0])
        } else {
            let mut known = SCALAR_TYPES.get(py)?.iter();
            let (_, class, dtype) =
                known.find(|it| it.0.as_ptr() == ffi::Py_TYPE(object).cast())?;
            (*class, *dtype, value_of(object, dtype.size()))
        })
    }
}

/// As NumPy's macro `PyArrayScalar_VAL`. Its function looks the type up again, by name.
///
/// # Safety
/// The object must be a NumPy number of this many bytes.
#[inline(always)]
unsafe fn value_of(scalar: *mut PyObject, size: usize) -> [u64; 2] {
    // SAFETY: the value follows the header, whose size is a multiple of its alignment.
    unsafe {
        let value = scalar.add(1).cast::<u8>();
        match size {
            4 => bytemuck::cast([value.cast::<u32>().read(), 0, 0, 0]),
            8 => [value.cast::<u64>().read_unaligned(), 0],
            _ => {
                let mut words = [0; 2];
                value.copy_to_nonoverlapping(words.as_mut_ptr().cast(), size);
                words
            }
        }
    }
}

impl<'a> Argument<'a> {
    #[inline(always)]
    pub fn of(object: &'a Bound<'_, PyAny>) -> Option<Self> {
        if let Some((array, class, flags)) = plain_array(object) {
            let value = Value::Array(array, flags);
            return Some(Self { class, value });
        }
        let (py, object) = (object.py(), object.as_ptr());
        // SAFETY: a live object, whose class is checked before its value is read.
        let (class, dtype, words) = unsafe {
            plain_scalar(py, object).or_else(|| {
                is_bfloat16_class(ffi::Py_TYPE(object))
                    .then(|| (Class::BFLOAT16, DType::BFloat16, value_of(object, 2)))
            })?
        };
        let value = Value::Scalar(dtype, words);
        Some(Self { class, value })
    }

    pub fn dtype(&self) -> DType {
        match self.value {
            Value::Array(Strided { dtype, .. }, _) | Value::Scalar(dtype, _) => dtype,
        }
    }

    /// What `ufunc.resolve_dtypes` takes for it.
    pub fn promoted_as<'py>(&self, object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let py = object.py();
        Ok(match self.class {
            Class::INT => py.get_type::<PyInt>().into_any(),
            Class::FLOAT => py.get_type::<PyFloat>().into_any(),
            Class::COMPLEX => py.get_type::<PyComplex>().into_any(),
            Class::BFLOAT16 => object.getattr("dtype")?,
            Class(number) => dtype_numbered(py, number as c_int)?.into_any(),
        })
    }
}

/// A scalar in another dtype; None if NumPy might warn, raise or round twice.
#[inline]
pub fn convert_scalar(from: DType, words: [u64; 2], to: DType) -> Option<[u64; 2]> {
    if from == to {
        return Some(words);
    }
    // The commonest cases, without the calls below.
    let ordinary = match from {
        DType::Float64 => Some(f64::from_bits(words[0])),
        DType::Int64 => Some(words[0] as i64 as f64),
        _ => None,
    };
    match (
        ordinary.filter(|it| it.to_bits() == 0 || (1e-37..=16e6).contains(&it.abs())),
        to,
    ) {
        (Some(value), DType::Float32) => Some(bytemuck::cast([value as f32, 0.0, 0.0, 0.0])),
        (Some(value), DType::Float64) => Some([value.to_bits(), 0]),
        _ => convert_any_scalar(from, words, to),
    }
}

#[inline(never)]
fn convert_any_scalar(from: DType, words: [u64; 2], to: DType) -> Option<[u64; 2]> {
    let parts = cast::one(from, words, DType::Complex128).map(f64::from_bits);
    let (least, most) = match to.part() {
        DType::Float16 => (1e-4, 6e4),
        DType::Float32 | DType::BFloat16 => (1e-37, 1e38),
        DType::Float64 => (0.0, f64::MAX),
        integer => (0.0, f64::from(u32::MAX >> (33 - 8 * integer.size().min(4)))),
    };
    // NumPy's integers reach a float through another.
    let most = if from.is_inexact() || !to.is_inexact() {
        most
    } else {
        f64::min(most, 16e6)
    };
    // Only the bits of a Python scalar's NaN are seen before a cast makes it quiet.
    let is_quiet = |i: usize| from.part() == DType::Float64 && words[i] & (1 << 51) != 0;
    let is_safe = |(i, part): (usize, &f64)| {
        let is_special = part.is_infinite() || (part.is_nan() && is_quiet(i));
        part.to_bits() << 1 == 0 || (least..=most).contains(&part.abs()) || is_special
    };
    let fits = parts.iter().enumerate().all(is_safe)
        && !(to.family() == Family::Unsigned && parts[0] < 0.0);
    // NumPy takes a Python float to bfloat16 through float32, which matters only near a tie.
    let is_near_tie = to == DType::BFloat16 && (parts[0] as f32).to_bits() & 0xffff == 0x8000;
    (fits && !is_near_tie).then(|| cast::one(from, words, to))
}
