//! Logarithms times a factor, which guards them, and the entropies.

use crate::math::{Coefficients, Logarithm, Number, entropy};

lane_function! {
    Xlogy for T: Number, T::LOG_PICOSECONDS,
    |_, [x, y]: [T; 2], pipeline| -> T { T::times_log::<S, P>(x, y, Logarithm::Plain, pipeline)? }
}

lane_function! {
    Xlog1py for T: Number, T::LOG_PICOSECONDS,
    |_, [x, y]: [T; 2], pipeline| -> T {
        T::times_log::<S, P>(x, y, Logarithm::OfOnePlus, pipeline)?
    }
}

lane_function! {
    Entr for R: Coefficients, 220 * size_of::<R>(),
    |_, [x]: [R; 1], pipeline| -> R { entropy::entropy::<S, P, _>(x, pipeline)? }
}

lane_function! {
    RelEntr for R: Coefficients, 260 * size_of::<R>(),
    |_, [x, y]: [R; 2], pipeline| -> R { entropy::relative_entropy::<S, P, _>(x, y, pipeline)? }
}

lane_function! {
    KlDiv for R: Coefficients, 330 * size_of::<R>(),
    |_, [x, y]: [R; 2], pipeline| -> R { entropy::divergence::<S, P, _>(x, y, pipeline)? }
}
