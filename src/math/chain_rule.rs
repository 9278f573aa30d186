//! Products in which a zero wins, whichever factor it is.

use fearless_simd::prelude::*;

use crate::simd::Floats;

#[inline(always)]
pub fn product<S: Simd, V: Floats<S>>(x: V, y: V) -> V {
    (x * y).zero_where(x.is_zero() | y.is_zero())
}

/// The product of `x` and `1 / y`, with one rounding.
#[inline(always)]
pub fn quotient<S: Simd, V: Floats<S>>(x: V, y: V) -> V {
    (x / y).zero_where(x.is_zero() | y.abs().simd_eq(y.constant(f64::INFINITY)))
}
