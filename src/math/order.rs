//! The lesser and the greater of two. NaN propagates, and `-0` is less than `+0`.

use fearless_simd::prelude::*;

use crate::simd::Floats;

#[inline(always)]
pub fn minimum<S: Simd, V: Floats<S>>(x: V, y: V) -> V {
    // For unlike zeros and for NaN, x86 gives the second operand, and Arm what we want. Joining the
    // bits of both orders gives the negative zero, or a NaN.
    V::from_bits(x.min(y).to_bits() | y.min(x).to_bits())
}

#[inline(always)]
pub fn maximum<S: Simd, V: Floats<S>>(x: V, y: V) -> V {
    -minimum::<S, V>(-x, -y)
}
