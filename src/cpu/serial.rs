//! Kernels on one element after another, for `reduce`, `accumulate` and `at`.
//!
//! A cheap lane function is given the element in every lane, and the compiler drops what no result
//! needs. A costly one gains nothing from a loop of its own, and goes through the tiles.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use fearless_simd::Simd;

use super::level::{self, Multiversioned};
use super::{Inputs, Kernel, LaneFunction, MAX_INPUTS, Operand, Operands, gather, tiles};
use crate::math::{Thorough, Vectorized};
use crate::storage::{MAX_VECTOR_BYTES, Storage};

/// Where `ufunc.at` reads the first input, and writes the result.
#[derive(Clone, Copy)]
pub struct Indices {
    /// Of `isize`, each within the output, or negative and within it from its end.
    pub values: Operand,
    pub output_len: isize,
}

/// Elements that may depend on each other in any way.
#[derive(Clone, Copy)]
pub struct Series {
    pub operands: Operands,
    pub indices: Option<Indices>,
}

impl Series {
    /// # Safety
    /// There must be so many indices, if there are any.
    #[inline(always)]
    unsafe fn element(&self, i: usize) -> Operands {
        let mut element = self.operands.slice(i, 1);
        if let Some(Indices { values, output_len }) = self.indices {
            // SAFETY: the caller's conditions.
            let index = unsafe { values.element(i).cast::<isize>().read_unaligned() };
            let index = if index < 0 { index + output_len } else { index };
            debug_assert!((0..output_len).contains(&index));
            element.output = self.operands.output.skip(index as usize);
            element.inputs[0] = element.output;
        }
        element
    }
}

impl Kernel {
    /// # Safety
    /// As for [`Self::call`], in the default floating-point environment.
    pub unsafe fn call_serially(&self, series: &Series) {
        // SAFETY: the caller's conditions.
        unsafe {
            match self.run_series {
                Some(run) => run(series),
                None => (0..series.operands.len)
                    .for_each(|i| tiles::run(self, &series.element(i), false)),
            }
        }
    }
}

pub(super) unsafe fn run_series<F, In: Inputs, Out: Storage>(series: &Series)
where
    F: LaneFunction<In::Compute, Output = Out::Compute>,
{
    level::dispatch(Loop::<F, In, Out>(series, PhantomData));
}

/// Made only by `run_series`, under the conditions of [`Kernel::call_serially`].
struct Loop<'a, F, In, Out>(&'a Series, PhantomData<(F, In, Out)>);

type Vector = [u8; MAX_VECTOR_BYTES];

impl<F, In: Inputs, Out: Storage> Multiversioned for Loop<'_, F, In, Out>
where
    F: LaneFunction<In::Compute, Output = Out::Compute>,
{
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let series = *self.0;
        let (first, output) = (series.operands.inputs[0], series.operands.output);
        let is_chain = series.indices.is_none()
            && In::DTYPES[0] == Out::DTYPE
            && (first.stride, first.element(1)) == (output.stride, output.start);
        // SAFETY: the conditions of the series.
        unsafe {
            if is_chain && series.operands.len > 0 {
                // Each result is the next first operand, and need not come back through memory.
                let mut carried = repeated(first.start, In::DTYPES[0].size());
                for i in 0..series.operands.len {
                    carried = Self::step(simd, carried, series.operands.slice(i, 1));
                }
            } else {
                for i in 0..series.operands.len {
                    let element = series.element(i);
                    let first = repeated(element.inputs[0].start, In::DTYPES[0].size());
                    Self::step(simd, first, element);
                }
            }
        }
    }
}

impl<F, In: Inputs, Out: Storage> Loop<'_, F, In, Out>
where
    F: LaneFunction<In::Compute, Output = Out::Compute>,
{
    #[inline(always)]
    unsafe fn step<S: Simd>(simd: S, first: Vector, element: Operands) -> Vector {
        let (mut vectors, mut result) = ([first; MAX_INPUTS], [0; MAX_VECTOR_BYTES]);
        // SAFETY: the element exists, and each vector is whole.
        unsafe {
            for (i, dtype) in In::DTYPES.iter().enumerate().skip(1) {
                vectors[i] = repeated(element.inputs[i].start, dtype.size());
            }
            let starts = [
                vectors[0].as_ptr(),
                vectors[1].as_ptr(),
                vectors[2].as_ptr(),
            ];
            let Ok(lanes) = F::apply::<S, Thorough>(simd, In::load(simd, &starts));
            Out::store(lanes, &mut result[..In::Compute::LANES * Out::DTYPE.size()]);
            (element.output.start).copy_from_nonoverlapping(result.as_ptr(), Out::DTYPE.size());
        }
        result
    }
}

#[inline(always)]
unsafe fn repeated(element: *const u8, size: usize) -> Vector {
    let mut vector = [0; MAX_VECTOR_BYTES];
    // SAFETY: the caller's element, and room for a vector.
    unsafe { gather::repeat(element, Operand::packed(vector.as_mut_ptr(), size)) };
    vector
}
