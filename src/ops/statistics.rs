//! The steps of which `nonan._stats` makes the statistics.

use fearless_simd::prelude::*;

use crate::math::{Coefficients, exp, scaling, two_term};
use crate::simd::{Floats, Real};

lane_function! {
    Exponent for R: Real, 105 * size_of::<R>(),
    |_, [x]: [R; 1]| -> R { scaling::exponent(x) }
}

lane_function! {
    Ldexp for R: Real, 105 * size_of::<R>(),
    |_, [x, exponent]: [R; 2]| -> R { scaling::ldexp(x, exponent) }
}

lane_function! {
    ExpBelow for R: Coefficients, 160 * size_of::<R>(),
    |_, [x, top, k]: [R; 3], pipeline| -> R { exp::exp_below::<S, P, _>(x, top, k, pipeline)? }
}

// The weight, or 0 beside a NaN.
lane_function! {
    SkipNan for R: Real, 45 * size_of::<R>(),
    |_, [x, w]: [R; 2]| -> R { w.zero_where(x.is_nan()) }
}

// What the rounding of `mul_no_nan(x, w)` lost.
lane_function! {
    ProductError for R: Real, 45 * size_of::<R>(),
    |_, [x, w]: [R; 2]| -> R { x.fma(w, -(x * w)).zero_where(w.is_zero()) }
}

// `w · (x − centre)²`, within `u` and a little, or 0 where `w` is zero.
lane_function! {
    WeightedSquare for R: Real, 70 * size_of::<R>(),
    |_, [x, centre, w]: [R; 3]| -> R {
        let two_term::TwoTerm { rounded, excess } = two_term::sum(x, -centre);
        let weighted = two_term::product(w, rounded);
        let too_much = weighted.rounded.fma(excess + excess, weighted.excess * rounded);
        weighted.rounded.fma(rounded, -too_much).zero_where(w.is_zero())
    }
}
