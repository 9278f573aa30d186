//! The commonest call: scalars, and C-ordered arrays of one shape that need no cast.
#![allow(unsafe_code)]

use numpy::npyffi::NPY_ARRAY_C_CONTIGUOUS;
use pyo3::prelude::*;

use super::call::{Arguments, Call, ELEMENTS_WITH_GIL, in_default_modes};
use crate::cpu::memory::axes::MAX_AXES;
use crate::cpu::{MAX_INPUTS, Operand, Operands};
use crate::python::allocation::new_array;
use crate::python::arguments::Value;
use crate::python::arrays::start_of;
use crate::python::ufunc::function::Resolved;

impl<'py> Call<'py> {
    #[inline(always)]
    pub(super) fn run_flat(
        &self,
        (kernel, result_dtype): &Resolved,
        arguments: &Arguments<'_>,
    ) -> Option<PyResult<Bound<'py, PyAny>>> {
        self.out.is_none().then_some(())?;
        let py = self.ufunc.py();
        let (mut inputs, mut scalars) = ([Operand::UNUSED; MAX_INPUTS], [[0; 2]; MAX_INPUTS]);
        let mut shape: Option<&[usize]> = None;
        for (i, &dtype) in kernel.inputs().iter().enumerate() {
            inputs[i] = match arguments[i].as_ref()?.value {
                Value::Array(ref array, flags) => {
                    let fits = array.dtype == dtype
                        && flags & NPY_ARRAY_C_CONTIGUOUS != 0
                        && shape.get_or_insert(array.shape).iter().eq(array.shape);
                    fits.then_some(Operand::packed(array.start, dtype.size()))?
                }
                Value::Scalar(from, words) => {
                    scalars[i] = in_default_modes(from, words, dtype)?;
                    Operand::packed(scalars[i].as_mut_ptr().cast(), 0)
                }
            };
        }
        let shape = shape.filter(|it| (1..=MAX_AXES).contains(&it.len()))?;
        let (len, size) = (shape.iter().product::<usize>(), kernel.output.size());
        (len > 0).then_some(())?;
        let (dtype, shape) = (result_dtype.bind(py), bytemuck::cast_slice(shape));
        // SAFETY: NumPy works out the strides.
        let result = match unsafe { new_array(dtype, shape, None, len.saturating_mul(size)) } {
            Ok(result) => result,
            Err(error) => return Some(Err(error)),
        };
        // SAFETY: a new array.
        let output = Operand::packed(start_of(unsafe { result.cast_unchecked() }), size);
        let operands = &Operands {
            inputs,
            output,
            len,
        };
        // SAFETY: the caller's arrays have `len` elements of the right dtypes; the output is new.
        let run = || unsafe { kernel.call_apart(operands) };
        match len > ELEMENTS_WITH_GIL {
            true => py.detach(run),
            false => run(),
        }
        Some(Ok(result))
    }
}
