//! The arguments of a call, sorted into inputs, `out` and `where`.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::hint::black_box;
use std::slice;

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;

use crate::cpu::float_env::DefaultFloatEnv;
use crate::dtype::DType;
use crate::python::arguments::{convert_scalar, keyword_names};

/// As in NumPy.
pub const ELEMENTS_WITH_GIL: usize = 500;

pub struct Call<'py> {
    pub py: Python<'py>,
    pub inputs: &'py [*mut PyObject],
    pub out: Option<*mut PyObject>,
    pub mask: Option<*mut PyObject>,
}

impl<'py> Call<'py> {
    #[inline(always)]
    pub unsafe fn parse(
        py: Python<'py>,
        arity: usize,
        args: *const *mut PyObject,
        count: usize,
        keywords: *mut PyObject,
    ) -> Option<Self> {
        (count == arity || count == arity + 1).then_some(())?;
        // SAFETY: `count` objects, and one more for each name in the tuple of keywords.
        unsafe {
            let mut call = Self {
                py,
                inputs: slice::from_raw_parts(args, arity),
                out: (count > arity).then(|| *args.add(arity)),
                mask: None,
            };
            let Some(names) = keyword_names(py, keywords) else {
                return Some(call.without_none());
            };
            for (place, name) in names.iter_borrowed().enumerate() {
                let slot = match (is_named(name, c"out"), is_named(name, c"where")) {
                    (true, _) => &mut call.out,
                    (_, true) => &mut call.mask,
                    _ => return None,
                };
                slot.replace(*args.add(count + place))
                    .is_none()
                    .then_some(())?;
            }
            let call = call.without_none();
            // Without `out`, a mask leaves elements as they were, which must not be in reused memory.
            (call.mask.is_none() || call.out.is_some()).then_some(call)
        }
    }

    #[inline(always)]
    fn without_none(self) -> Self {
        // SAFETY: only its address is taken.
        let out = self.out.filter(|&it| it != unsafe { ffi::Py_None() });
        Self { out, ..self }
    }
}

/// `name` must be a keyword's.
pub fn is_named(name: Borrowed<'_, '_, PyAny>, wanted: &CStr) -> bool {
    // SAFETY: a live string, and a C one.
    unsafe { ffi::PyUnicode_CompareWithASCIIString(name.as_ptr(), wanted.as_ptr()) == 0 }
}

/// [`convert_scalar`], whatever floating-point modes other code has left set.
#[inline(always)]
pub fn in_default_modes(from: DType, words: [u64; 2], to: DType) -> Option<[u64; 2]> {
    if from == to {
        return Some(words);
    }
    let _environment = DefaultFloatEnv::enter();
    // The compiler must not move the arithmetic out of those modes.
    black_box(convert_scalar(from, black_box(words), to))
}
