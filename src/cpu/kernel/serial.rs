//! Kernels on one element after another, for `reduce`, `accumulate` and `at`.
//!
//! A cheap lane function is given the element in its first lane, and the compiler drops all but the
//! register that holds it. A costly one gains nothing from a loop of its own, and goes through
//! the tiles.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use fearless_simd::{prelude::*, u32x16, u64x8};

use super::tiles;
use crate::cpu::level::dispatch;
use crate::cpu::memory::gather;
use crate::cpu::{Inputs, Kernel, LaneFunction, Operand, Operands};
use crate::math::{Thorough, Unpipelined, Vectorized};
use crate::simd::VECTOR_BYTES;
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

/// A lane function on given dtypes, looped over a series.
pub(super) struct SerialLoop<F, In, Out>(PhantomData<(F, In, Out)>);

type Vector = [u8; MAX_VECTOR_BYTES];

impl<F, In: Inputs, Out: Storage> SerialLoop<F, In, Out>
where
    F: LaneFunction<In::Compute, Output = Out::Compute>,
{
    /// # Safety
    /// As for [`Kernel::call_serially`].
    pub unsafe fn run(series: &Series) {
        // SAFETY: the caller's conditions.
        unsafe { dispatch!(|simd| Self::run_at(simd, *series)) }
    }

    #[inline(always)]
    unsafe fn run_at<S: Simd>(simd: S, series: Series) {
        let (first, output) = (series.operands.inputs[0], series.operands.output);
        let is_chain = series.indices.is_none()
            && In::DTYPES[0] == Out::DTYPE
            && (first.stride, first.element(1)) == (output.stride, output.start);
        // SAFETY: the conditions of the series.
        unsafe {
            if is_chain && series.operands.len > 0 {
                // Each result is the next first operand, and need not come back through memory.
                let first = Self::input(simd, series.operands, 0);
                let mut carried = first.as_ptr().cast::<Register>().read_unaligned();
                for i in 0..series.operands.len {
                    carried = Self::step(simd, widened(carried), series.operands.slice(i, 1));
                }
            } else {
                for i in 0..series.operands.len {
                    let element = series.element(i);
                    Self::step(simd, Self::input(simd, element, 0), element);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn input<S: Simd>(simd: S, element: Operands, i: usize) -> Vector {
        match In::DTYPES.get(i) {
            // SAFETY: the caller's element.
            Some(dtype) => unsafe { repeated(simd, element.inputs[i].start, dtype.size()) },
            None => [0; MAX_VECTOR_BYTES],
        }
    }

    #[inline(always)]
    unsafe fn step<S: Simd>(simd: S, first: Vector, element: Operands) -> Register {
        let mut result = [0; MAX_VECTOR_BYTES];
        // SAFETY: the element exists, and each vector is whole.
        unsafe {
            // Held in one array, or copied from each other, they would be carried in pieces.
            let (second, third) = (Self::input(simd, element, 1), Self::input(simd, element, 2));
            let starts = [first.as_ptr(), second.as_ptr(), third.as_ptr()];
            let Ok(lanes) = F::apply::<S, Thorough>(simd, In::load(simd, &starts), Unpipelined);
            Out::store(lanes, &mut result[..In::Compute::LANES * Out::DTYPE.size()]);
            let front = in_register(result.as_ptr().cast::<Register>().read_unaligned());
            let size = Out::DTYPE.size();
            (element.output.start).copy_from_nonoverlapping((&raw const front).cast(), size);
            front
        }
    }
}

#[cfg(target_arch = "x86_64")]
type Register = std::arch::x86_64::__m128;
#[cfg(target_arch = "aarch64")]
type Register = std::arch::aarch64::float32x4_t;

/// Hides that only one element is taken from a result, so that the lane function stays in vector
/// registers. `black_box` would do that too, but through memory.
#[inline(always)]
fn in_register(mut _value: Register) -> Register {
    // SAFETY: there is no instruction.
    #[cfg(not(miri))]
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("/* {} */", inout(xmm_reg) _value, options(pure, nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("/* {:v} */", inout(vreg) _value, options(pure, nomem, nostack, preserves_flags));
    }
    _value
}

/// With zeros in the other lanes.
#[inline(always)]
fn widened(front: Register) -> Vector {
    let mut vector = [0; MAX_VECTOR_BYTES];
    // SAFETY: a vector is larger than a register.
    unsafe {
        vector
            .as_mut_ptr()
            .cast::<Register>()
            .write_unaligned(front)
    };
    vector
}

/// Written as whole vectors, so that the compiler keeps it in registers.
#[inline(always)]
unsafe fn repeated<S: Simd>(simd: S, element: *const u8, size: usize) -> Vector {
    let mut vector = [0; MAX_VECTOR_BYTES];
    // SAFETY: the caller's element, and room for a vector.
    let bytes = unsafe {
        match size {
            4 => u32x16::splat(simd, element.cast::<u32>().read_unaligned()).to_bytes(),
            8 => u64x8::splat(simd, element.cast::<u64>().read_unaligned()).to_bytes(),
            _ => {
                gather::repeat(element, Operand::packed(vector.as_mut_ptr(), size));
                return vector;
            }
        }
    };
    let (first, second) = vector.split_at_mut(VECTOR_BYTES);
    bytes.store_slice(first);
    bytes.store_slice(second);
    vector
}
