//! Logarithms times a factor, which guards them.

use crate::math::{Logarithm, Number};

lane_function! {
    Xlogy for T: Number, T::LOG_PICOSECONDS,
    |_, [x, y]: [T; 2]| -> T { T::times_log::<S, P>(x, y, Logarithm::Plain)? }
}

lane_function! {
    Xlog1py for T: Number, T::LOG_PICOSECONDS,
    |_, [x, y]: [T; 2]| -> T { T::times_log::<S, P>(x, y, Logarithm::OfOnePlus)? }
}
