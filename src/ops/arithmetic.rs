//! Plain arithmetic, where NumPy's loops are slower or give other results.

use fearless_simd::prelude::*;

use crate::math::Number;
use crate::simd::{Floats, Real};

lane_function! {
    Add for R: Real, 45 * size_of::<R>(),
    |_, [x, y]: [R; 2]| -> R { x + y }
}

lane_function! {
    Subtract for R: Real, 45 * size_of::<R>(),
    |_, [x, y]: [R; 2]| -> R { x - y }
}

lane_function! {
    Multiply for T: Number, T::MULTIPLY_PICOSECONDS,
    |_, [x, y]: [T; 2]| -> T { T::multiply::<S, P>(x, y)? }
}

lane_function! {
    Divide for T: Number, T::DIVIDE_PICOSECONDS,
    |_, [x, y]: [T; 2]| -> T { T::divide::<S, P>(x, y)? }
}

lane_function! {
    Minimum for R: Real, 45 * size_of::<R>(),
    |_, [x, y]: [R; 2]| -> R { minimum::<S, _>(x, y) }
}

lane_function! {
    Maximum for R: Real, 45 * size_of::<R>(),
    |_, [x, y]: [R; 2]| -> R { -minimum::<S, _>(-x, -y) }
}

/// NaN propagates, and `-0` is less than `+0`.
#[inline(always)]
fn minimum<S: Simd, V: Floats<S>>(x: V, y: V) -> V {
    // The two choices differ only for unlike zeros and for NaN. Joining their bits then gives the
    // negative zero, or a NaN.
    let (first, second) = (x.simd_lt(y).select(x, y), y.simd_lt(x).select(y, x));
    V::from_bits(first.to_bits() | second.to_bits())
}
