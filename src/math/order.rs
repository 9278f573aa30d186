//! The lesser and the greater of two. NaN propagates, and `-0` is less than `+0`.

use fearless_simd::prelude::*;

use crate::simd::Floats;

#[inline(always)]
pub fn minimum<S: Simd, V: Floats<S>>(x: V, y: V) -> V {
    // The two choices differ only for unlike zeros and for NaN. Joining their bits then gives the
    // negative zero, or a NaN.
    let (first, second) = (x.simd_lt(y).select(x, y), y.simd_lt(x).select(y, x));
    V::from_bits(first.to_bits() | second.to_bits())
}

#[inline(always)]
pub fn maximum<S: Simd, V: Floats<S>>(x: V, y: V) -> V {
    -minimum::<S, V>(-x, -y)
}
