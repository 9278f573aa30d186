//! The steps that only derivatives take.

use crate::math::chain_rule::{product, quotient};
use crate::math::{Coefficients, entropy};
use crate::simd::Real;

lane_function! {
    ChainProduct for R: Real, 45 * size_of::<R>(),
    |_, [x, y]: [R; 2]| -> R { product::<S, _>(x, y) }
}

lane_function! {
    ChainQuotient for R: Real, 60 * size_of::<R>(),
    |_, [x, y]: [R; 2]| -> R { quotient::<S, _>(x, y) }
}

lane_function! {
    LogOfRatio for R: Coefficients, 250 * size_of::<R>(),
    |_, [x, y]: [R; 2], pipeline| -> R { entropy::log_of_ratio::<S, P, _>(x, y, pipeline)? }
}
