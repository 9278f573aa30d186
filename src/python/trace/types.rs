//! The dtypes and shapes of traced values.
#![allow(unsafe_code)]

use std::ffi::c_int;

use numpy::npyffi::PyDataType_METADATA;
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::dtype::DType;
use crate::python::type_numbers::dtype_of;

pub type Shape = SmallVec<[usize; 4]>;

/// One of our dtypes, of which its type number says everything.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Plain {
    pub number: c_int,
    pub dtype: DType,
}

impl Plain {
    #[inline]
    pub fn of(descr: &Bound<'_, PyArrayDescr>) -> Option<Self> {
        let dtype = dtype_of(descr)?;
        // SAFETY: a live dtype.
        let has_metadata =
            unsafe { !PyDataType_METADATA(descr.py(), descr.as_dtype_ptr()).is_null() };
        let is_plain =
            descr.is_native_byteorder() != Some(false) && !has_metadata && !descr.has_fields();
        let number = descr.num();
        is_plain.then_some(Self { number, dtype })
    }
}

#[derive(Clone, Copy)]
pub enum Type {
    Plain(Plain),
    /// With its place among its record's other dtypes.
    Other {
        place: u32,
        code: u8,
    },
}

const UNSUPPORTED: u8 = 2 * DType::COUNT as u8;

impl Type {
    pub fn other(place: usize, descr: &Bound<'_, PyArrayDescr>) -> Self {
        let swapped = u8::from(descr.is_native_byteorder() == Some(false)) * DType::COUNT as u8;
        let code = dtype_of(descr).map_or(UNSUPPORTED, |it| it as u8 + swapped);
        let place = place as u32;
        Self::Other { place, code }
    }

    /// The same for dtypes that one plan serves. Nothing is computed with an unsupported one.
    #[inline]
    pub fn code(self) -> u8 {
        match self {
            Self::Plain(plain) => plain.dtype as u8,
            Self::Other { code, .. } => code,
        }
    }

    pub fn is_supported(self) -> bool {
        self.code() != UNSUPPORTED
    }
}

/// Grows `shape` to what it and `other` are broadcast to; None if they do not fit.
#[inline]
pub fn broadcast(shape: &mut Shape, other: &[usize]) -> Option<()> {
    while shape.len() < other.len() {
        shape.insert(0, 1);
    }
    for (own, &len) in shape.iter_mut().rev().zip(other.iter().rev()) {
        match (*own, len) {
            (1, _) => *own = len,
            (own, len) => (len == own || len == 1).then_some(())?,
        }
    }
    Some(())
}

#[inline]
pub fn reduced(shape: &[usize], axes: &[usize], keepdims: bool) -> Shape {
    let left = |(axis, &len)| match axes.contains(&axis) {
        true => keepdims.then_some(1),
        false => Some(len),
    };
    shape.iter().enumerate().filter_map(left).collect()
}

/// The axes from the outermost in memory to the innermost, or none for C order. Those that do not
/// move through memory stay where they are.
#[inline]
pub fn memory_order(array: &Bound<'_, PyUntypedArray>) -> Shape {
    if array.is_c_contiguous() {
        return Shape::new();
    }
    let (shape, strides) = (array.shape(), array.strides());
    let moving = || (0..shape.len()).filter(|&axis| shape[axis] > 1 && strides[axis] != 0);
    let nearness = |&axis: &usize| std::cmp::Reverse(strides[axis].unsigned_abs());
    if moving().is_sorted_by_key(|axis| nearness(&axis)) {
        return Shape::new();
    }
    let (mut sorted, mut order): (Shape, Shape) = (moving().collect(), (0..shape.len()).collect());
    sorted.sort_by_key(nearness);
    moving().zip(sorted).for_each(|(at, axis)| order[at] = axis);
    order
}
