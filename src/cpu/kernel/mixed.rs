//! The commonest operands of a dtype that no kernel works in, converted as they are loaded.
//!
//! Any other is cast into a buffer first. These save that pass, during which memory would be idle.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::slice;

use bytemuck::{Pod, bytes_of};
use fearless_simd::{f64x8, i64x8, prelude::*, u8x64};

use super::vectors::load;
use crate::cpu::{Inputs, MAX_INPUTS};
use crate::dtype::DType;
use crate::math::{Complex, Part, Vectorized};
use crate::simd::{Floats, Real};
use crate::storage::{Bits, Lanes, Storage};

/// Two numbers that an `f64` holds exactly, worked in that.
pub struct Widened<I>(PhantomData<I>);

macro_rules! widened {
    ($($narrow:ty => $dtype:ident),*) => {$(
        impl Inputs for Widened<$narrow> {
            const DTYPES: &[DType] = &[DType::$dtype; 2];
            type Compute = [f64; 2];

            #[inline(always)]
            unsafe fn load<S: Simd>(simd: S, starts: &[*const u8; MAX_INPUTS]) -> [f64x8<S>; 2] {
                // SAFETY: the caller's conditions.
                unsafe { [widen::<S, $narrow>(simd, starts[0]), widen::<S, $narrow>(simd, starts[1])] }
            }
        }
    )*};
}

widened!(u8 => UInt8, i16 => Int16, u16 => UInt16, i32 => Int32, f32 => Float32);

#[inline(always)]
unsafe fn widen<S: Simd, I: Pod + Into<f64>>(simd: S, start: *const u8) -> f64x8<S> {
    let mut values = [0.0; 8];
    // Eight bytes read at once would be an integer, which AVX2's code takes apart byte by byte.
    for (i, value) in values.iter_mut().enumerate() {
        // SAFETY: the caller's vector.
        *value = unsafe { start.cast::<I>().add(i).read_unaligned() }.into();
    }
    values.simd_into(simd)
}

/// Two signed 64-bit integers that are worked in `f64`, converted as NumPy's cast would.
pub struct Counts;

impl Inputs for Counts {
    const DTYPES: &[DType] = &[DType::Int64; 2];
    type Compute = [f64; 2];

    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, starts: &[*const u8; MAX_INPUTS]) -> [f64x8<S>; 2] {
        // SAFETY: the caller's conditions.
        let [x, y] = unsafe { <[u64; 2]>::load(simd, starts) };
        let (x, y): (i64x8<S>, i64x8<S>) = (x.bitcast(), y.bitcast());
        [x.to_float(), y.to_float()]
    }
}

/// A boolean, as all ones if it is true, and two words that are only moved.
pub struct Flagged<W>(PhantomData<W>);

macro_rules! flagged {
    ($($word:ty),*) => {$(
        impl Inputs for Flagged<$word> {
            const DTYPES: &[DType] = &[DType::Bool, Bits::<$word>::DTYPE, Bits::<$word>::DTYPE];
            type Compute = [Bits<$word>; 3];

            #[inline(always)]
            unsafe fn load<S: Simd>(simd: S, starts: &[*const u8; MAX_INPUTS]) -> [u8x64<S>; 3] {
                let [flags, x, y] = *starts;
                let mut words: [$word; Bits::<$word>::LANES] = [0; _];
                // SAFETY: the caller's conditions.
                unsafe {
                    for (i, word) in words.iter_mut().enumerate() {
                        *word = <$word>::from(flags.add(i).read() != 0).wrapping_neg();
                    }
                    let flags = u8x64::from_slice(simd, bytes_of(&words));
                    [flags, load::<Bits<$word>, S>(simd, x), load::<Bits<$word>, S>(simd, y)]
                }
            }
        }
    )*};
}

flagged!(u8, u16, u32, u64, u128);

/// A number, and a boolean that is worked as 0 or 1.
pub struct Masked<T>(PhantomData<T>);

macro_rules! masked {
    ($($number:ty, $part:ty: |$simd:ident, $parts:ident| $lanes:expr;)*) => {$(
        impl Inputs for Masked<$number> {
            const DTYPES: &[DType] = &[<$number>::DTYPE, DType::Bool];
            type Compute = [$number; 2];

            #[inline(always)]
            unsafe fn load<S: Simd>($simd: S, starts: &[*const u8; MAX_INPUTS]) -> [Lanes<$number, S>; 2] {
                const LANES: usize = <$number>::LANES;
                // SAFETY: the caller's conditions.
                let (numbers, truths) = unsafe {
                    let numbers = slice::from_raw_parts(starts[0], LANES * size_of::<$number>());
                    (numbers, starts[1].cast::<[u8; LANES]>().read())
                };
                let mut parts: [$part; LANES] = [0.0; LANES];
                for (part, truth) in parts.iter_mut().zip(truths) {
                    *part = i32::from(truth.min(1)) as $part;
                }
                let $parts = bytes_of(&parts);
                [<$number as Storage>::load($simd, numbers), $lanes]
            }
        }
    )*};
}

masked! {
    f32, f32: |simd, parts| <f32 as Storage>::load(simd, parts);
    f64, f64: |simd, parts| <f64 as Storage>::load(simd, parts);
    Complex<f32>, f32: |simd, parts| real::<S, f32>(simd, parts);
    Complex<f64>, f64: |simd, parts| real::<S, f64>(simd, parts);
}

#[inline(always)]
fn real<S: Simd, R: Real + Storage>(simd: S, parts: &[u8]) -> Complex<R::Vector<S>> {
    let re = Part::<R>::load(simd, parts);
    Complex::new(re, re.constant(0.0))
}
