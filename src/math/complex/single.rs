//! complex64 estimates, made in `f64`, where products of parts are exact and nothing overflows
//! or underflows. Here `u` is 2^-53.
//!
//! An estimate is certain when both ends of its error bound round to the same `f32`. That covers
//! subnormal results and overflow, and an exact zero has no error. An operand that is not finite
//! gives NaN at the inner end, which is in doubt.

use fearless_simd::{f64x8, mask64x8, prelude::*};

use super::rules::{Estimate, Lanes, Precision};
use super::{Complex, small_divisor};
use crate::math::two_term;
use crate::simd::{Floats, pow2};

type Wide<S> = Complex<f64x8<S>>;

/// `8u`. A product has one rounding, a quotient four, and applying the margin is one more.
const MARGIN: f64 = pow2(-50);

impl Precision for f32 {
    #[inline(always)]
    fn cheap<S: Simd, const QUOTIENT: bool, const TIES: bool>(
        x: Lanes<f32, S>,
        y: Lanes<f32, S>,
    ) -> Estimate<f32, S> {
        let ([x0, x1], [y0, y1]) = (widen::<S>(x), widen::<S>(y));
        round_ends(
            both_ends::<S, QUOTIENT, TIES>(x0, y0),
            both_ends::<S, QUOTIENT, TIES>(x1, y1),
        )
    }

    #[inline(always)]
    fn quotient_by_small<S: Simd>(x: Lanes<f32, S>, y: Lanes<f32, S>) -> Option<Lanes<f32, S>> {
        match small_divisor::suits(x, y, f64::INFINITY) {
            true => Some(small_divisor::single(widen::<S>(x), widen::<S>(y))),
            false => None,
        }
    }
}

#[inline(always)]
fn widen<S: Simd>(z: Lanes<f32, S>) -> [Wide<S>; 2] {
    let (re, im) = (z.re.widen(), z.im.widen());
    [Complex::new(re.0, im.0), Complex::new(re.1, im.1)]
}

/// Takes the two ends of the bound for each half of the lanes.
#[inline(always)]
fn round_ends<S: Simd>(first: [Wide<S>; 2], second: [Wide<S>; 2]) -> Estimate<f32, S> {
    let inner = Complex::new(
        first[0].re.narrow(second[0].re),
        first[0].im.narrow(second[0].im),
    );
    let outer = Complex::new(
        first[1].re.narrow(second[1].re),
        first[1].im.narrow(second[1].im),
    );
    Estimate {
        value: outer,
        certain: inner.re.simd_eq(outer.re) & inner.im.simd_eq(outer.im),
    }
}

/// The inner end of an infinity is NaN, and the outer end of a zero keeps its sign.
#[inline(always)]
fn ends<S: Simd>(part: f64x8<S>, margin: f64x8<S>) -> [f64x8<S>; 2] {
    [(-part).fma(margin, part), part.fma(margin, part)]
}

/// `p·q + r·s`, and the lanes in which that is exact.
#[inline(always)]
fn dot<S: Simd>(p: f64x8<S>, q: f64x8<S>, r: f64x8<S>, s: f64x8<S>) -> (f64x8<S>, mask64x8<S>) {
    let sum = p.fma(q, r * s);
    (sum, two_term::is_exact_sum(sum, p * q, r * s))
}

#[inline(always)]
fn both_ends<S: Simd, const QUOTIENT: bool, const TIES: bool>(
    x: Wide<S>,
    y: Wide<S>,
) -> [Wide<S>; 2] {
    let (re, im);
    if QUOTIENT {
        let norm = dot(y.re, y.re, y.im, y.im);
        let inverse = norm.0.recip();
        re = ratio_ends::<S, TIES>(dot(x.re, y.re, x.im, y.im), norm, inverse);
        im = ratio_ends::<S, TIES>(dot(x.im, y.re, -x.re, y.im), norm, inverse);
    } else {
        re = sum_ends::<S, TIES>(dot(x.re, y.re, -x.im, y.im));
        im = sum_ends::<S, TIES>(dot(x.re, y.im, x.im, y.re));
    }
    [Complex::new(re[0], im[0]), Complex::new(re[1], im[1])]
}

/// A sum with no error has no margin.
#[inline(always)]
fn sum_ends<S: Simd, const TIES: bool>((sum, exact): (f64x8<S>, mask64x8<S>)) -> [f64x8<S>; 2] {
    let margin = sum.constant(MARGIN);
    ends(
        sum,
        if TIES {
            margin.zero_where(exact)
        } else {
            margin
        },
    )
}

#[inline(always)]
fn ratio_ends<S: Simd, const TIES: bool>(
    (top, exact_top): (f64x8<S>, mask64x8<S>),
    (norm, exact_norm): (f64x8<S>, mask64x8<S>),
    inverse: f64x8<S>,
) -> [f64x8<S>; 2] {
    let (ratio, margin) = (top * inverse, top.constant(MARGIN));
    if !TIES {
        return ends(ratio, margin);
    }
    // A tie has 25 bits. Rounding to 33 finds it, and multiplying back proves it.
    let short = f64x8::from_bits((ratio.to_bits() + (1 << 19)) & (u64::MAX << 20));
    let exact = exact_top & exact_norm & short.fma(norm, -top).is_zero();
    ends(exact.select(short, ratio), margin.zero_where(exact))
}
