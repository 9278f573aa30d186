//! Software pipelining: runs a lane function in two phases, so that one vector's first phase
//! overlaps another's second.
//!
//! A logarithm is one chain of dependent operations, longer than the processor looks ahead. The
//! function marks a place in the middle with [`Pipeline::split`], and is compiled once for each
//! phase: the compiler drops what follows that place from the first, and what leads to it from the
//! second. The operations are the same, and so are the results.

use fearless_simd::{prelude::*, u8x64};

use crate::simd::Floats;

/// The most vectors that a function carries from one phase to the next.
const CARRIED: usize = 5;

pub trait Pipeline<S: Simd> {
    /// Gives `values` back. A function may call this once, and must do so before it can give up.
    fn split<V: Floats<S>, const N: usize>(self, values: [V; N]) -> [V; N];
}

/// Both phases at once.
pub struct Unpipelined;

/// What the first phase leaves. `&mut Latch` runs the first phase, and `&Latch` the second.
#[derive(Clone, Copy)]
pub struct Latch<S: Simd>([u8x64<S>; CARRIED]);

impl<S: Simd> Latch<S> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        Self([u8x64::splat(simd, 0); CARRIED])
    }
}

impl<S: Simd> Pipeline<S> for Unpipelined {
    #[inline(always)]
    fn split<V: Floats<S>, const N: usize>(self, values: [V; N]) -> [V; N] {
        values
    }
}

impl<S: Simd> Pipeline<S> for &mut Latch<S> {
    #[inline(always)]
    fn split<V: Floats<S>, const N: usize>(self, values: [V; N]) -> [V; N] {
        const { assert!(N <= CARRIED) };
        for (place, value) in self.0.iter_mut().zip(values) {
            *place = value.to_bytes();
        }
        values
    }
}

impl<S: Simd> Pipeline<S> for &Latch<S> {
    #[inline(always)]
    fn split<V: Floats<S>, const N: usize>(self, mut values: [V; N]) -> [V; N] {
        for (value, &bytes) in values.iter_mut().zip(&self.0) {
            *value = V::from_bytes(bytes);
        }
        values
    }
}
