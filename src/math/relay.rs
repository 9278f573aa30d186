//! Runs a lane function in two legs, so that one vector's first leg overlaps another's second.
//!
//! A logarithm is one chain of dependent operations, longer than the processor looks ahead. The
//! function marks a place in the middle with [`Relay::hand_over`], and is compiled once for each
//! leg: the compiler drops what follows that place from the first, and what feeds it from the
//! second. The operations are the same, and so are the results.

use fearless_simd::{prelude::*, u8x64};

use crate::simd::Floats;

/// The most vectors that a function hands over.
const CARRIED: usize = 5;

pub trait Relay<S: Simd> {
    /// Gives `values` back. A function may call this once, and must do so before it can give up.
    fn hand_over<V: Floats<S>, const N: usize>(self, values: [V; N]) -> [V; N];
}

/// Both legs at once.
pub struct Unbroken;

/// What the first leg leaves. `&mut Baton` runs the first leg, and `&Baton` the second.
#[derive(Clone, Copy)]
pub struct Baton<S: Simd>([u8x64<S>; CARRIED]);

impl<S: Simd> Baton<S> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        Self([u8x64::splat(simd, 0); CARRIED])
    }
}

impl<S: Simd> Relay<S> for Unbroken {
    #[inline(always)]
    fn hand_over<V: Floats<S>, const N: usize>(self, values: [V; N]) -> [V; N] {
        values
    }
}

impl<S: Simd> Relay<S> for &mut Baton<S> {
    #[inline(always)]
    fn hand_over<V: Floats<S>, const N: usize>(self, values: [V; N]) -> [V; N] {
        const { assert!(N <= CARRIED) };
        for (place, value) in self.0.iter_mut().zip(values) {
            *place = value.to_bytes();
        }
        values
    }
}

impl<S: Simd> Relay<S> for &Baton<S> {
    #[inline(always)]
    fn hand_over<V: Floats<S>, const N: usize>(self, mut values: [V; N]) -> [V; N] {
        for (value, &bytes) in values.iter_mut().zip(&self.0) {
            *value = V::from_bytes(bytes);
        }
        values
    }
}
