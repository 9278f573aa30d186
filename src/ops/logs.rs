//! Logarithms times a factor, which guards them, and the entropies.

use crate::math::{Coefficients, Logarithm, Number, entropy};

lane_function! {
    Xlogy for T: Number, T::LOG_PICOSECONDS,
    |_, [x, y]: [T; 2], relay| -> T { T::times_log::<S, P>(x, y, Logarithm::Plain, relay)? }
}

lane_function! {
    Xlog1py for T: Number, T::LOG_PICOSECONDS,
    |_, [x, y]: [T; 2], relay| -> T { T::times_log::<S, P>(x, y, Logarithm::OfOnePlus, relay)? }
}

lane_function! {
    Entr for R: Coefficients, 220 * size_of::<R>(),
    |_, [x]: [R; 1], relay| -> R { entropy::entropy::<S, P, _>(x, relay)? }
}

lane_function! {
    RelEntr for R: Coefficients, 260 * size_of::<R>(),
    |_, [x, y]: [R; 2], relay| -> R { entropy::relative_entropy::<S, P, _>(x, y, relay)? }
}

lane_function! {
    KlDiv for R: Coefficients, 330 * size_of::<R>(),
    |_, [x, y]: [R; 2], relay| -> R { entropy::divergence::<S, P, _>(x, y, relay)? }
}
