//! Logarithms times a factor, which guards them, and the entropies.

use crate::math::{Coefficients, Logarithm, Number, entropy};

lane_function! {
    Xlogy for T: Number, T::LOG_PICOSECONDS,
    |_, [x, y]: [T; 2]| -> T { T::times_log::<S, P>(x, y, Logarithm::Plain)? }
}

lane_function! {
    Xlog1py for T: Number, T::LOG_PICOSECONDS,
    |_, [x, y]: [T; 2]| -> T { T::times_log::<S, P>(x, y, Logarithm::OfOnePlus)? }
}

lane_function! {
    Entr for R: Coefficients, 220 * size_of::<R>(),
    |_, [x]: [R; 1]| -> R { entropy::entropy::<S, P, _>(x)? }
}

lane_function! {
    RelEntr for R: Coefficients, 260 * size_of::<R>(),
    |_, [x, y]: [R; 2]| -> R { entropy::relative_entropy::<S, P, _>(x, y)? }
}

lane_function! {
    KlDiv for R: Coefficients, 330 * size_of::<R>(),
    |_, [x, y]: [R; 2]| -> R { entropy::divergence::<S, P, _>(x, y)? }
}
