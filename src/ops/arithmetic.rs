//! Plain arithmetic, where NumPy's loops are slower or give other results.

use crate::math::{Number, maximum, minimum};
use crate::simd::Real;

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
    |_, [x, y]: [T; 2]| -> T { T::divide::<S, P>(x, y, None)? }
}

lane_function! {
    Minimum for R: Real, 45 * size_of::<R>(),
    |_, [x, y]: [R; 2]| -> R { minimum::<S, _>(x, y) }
}

lane_function! {
    Maximum for R: Real, 45 * size_of::<R>(),
    |_, [x, y]: [R; 2]| -> R { maximum::<S, _>(x, y) }
}
