//! `2^(−age / halflife)`, within `2^−70`, so that the factors of a million steps lose no digit.

use std::f64::consts::LN_2;

use fearless_simd::{f64x8, prelude::*};

use super::extended::{Double, Extended, Scaled};
use crate::simd::{Floats, pow2};

/// `ln 2 − LN_2`.
const LN_2_REST: f64 = 2.3190468138462996e-17;

/// `6! / n!` from `n = 6` on. Those terms are so small that one word will do.
const TAIL: [f64; 15] = {
    let (mut all, mut at) = ([1.0; 15], 1);
    while at < all.len() {
        all[at] = all[at - 1] / (at + 6) as f64;
        at += 1;
    }
    all
};

#[inline(always)]
pub fn decay<S: Simd>(age: f64x8<S>, halflife: f64) -> Scaled<S> {
    let limit = age.constant(halflife * pow2(44));
    let power = Double::of(-age.min(limit).max(-limit)).over(Double::of(age.constant(halflife)));
    let whole = (power.rounded() + age.constant(0.5)).floor();
    let ln_2 = Double::of(age.constant(LN_2)).plus(Double::of(age.constant(LN_2_REST)));
    let r = power.plus(Double::of(-whole)).normalized().times(ln_2);
    let mut sum = Double::of(r.rounded().polynomial(&TAIL));
    for coefficient in [6.0, 30.0, 120.0, 360.0, 720.0, 720.0] {
        sum = sum.times(r).plus(Double::of(age.constant(coefficient)));
    }
    let half = (whole * age.constant(0.5)).floor();
    let divisor = age.constant(720.0) - age.constant(360.0) * (whole - half - half);
    sum.over(Double::of(divisor)).widened().times_four_to(half)
}
