//! complex64 estimates, made in `f64`, where products of parts are exact and nothing overflows
//! or underflows. Here `u` is 2^-53.
//!
//! An estimate is certain when both ends of its error bound round to the same `f32`. That covers
//! subnormal results and overflow, and an exact zero has no error. An operand that is not finite
//! gives NaN at the inner end, which is in doubt.

use fearless_simd::{f64x8, mask64x8, prelude::*};

use super::Complex;
use super::rules::{Estimate, Lanes, Precision};
use crate::math::two_term;
use crate::simd::{Floats, pow2};

type Wide<S> = Complex<f64x8<S>>;

/// `8u`. A product has one rounding, a quotient four, and applying the margin is one more.
const MARGIN: f64 = pow2(-50);

impl Precision for f32 {
    #[inline(always)]
    fn cheap_product<S: Simd>(x: Lanes<f32, S>, y: Lanes<f32, S>) -> Estimate<f32, S> {
        let ([x0, x1], [y0, y1]) = (widen::<S>(x), widen::<S>(y));
        round_ends(product_ends::<S>(x0, y0), product_ends::<S>(x1, y1))
    }

    #[inline(always)]
    fn cheap_quotient<S: Simd>(x: Lanes<f32, S>, y: Lanes<f32, S>) -> Estimate<f32, S> {
        let ([x0, x1], [y0, y1]) = (widen::<S>(x), widen::<S>(y));
        round_ends(quotient_ends::<S>(x0, y0), quotient_ends::<S>(x1, y1))
    }

    #[inline(always)]
    fn careful_product<S: Simd>(x: Lanes<f32, S>, y: Lanes<f32, S>) -> Estimate<f32, S> {
        let ([x0, x1], [y0, y1]) = (widen::<S>(x), widen::<S>(y));
        round_ends(
            tight_product_ends::<S>(x0, y0),
            tight_product_ends::<S>(x1, y1),
        )
    }

    #[inline(always)]
    fn careful_quotient<S: Simd>(x: Lanes<f32, S>, y: Lanes<f32, S>) -> Estimate<f32, S> {
        let ([x0, x1], [y0, y1]) = (widen::<S>(x), widen::<S>(y));
        round_ends(
            tight_quotient_ends::<S>(x0, y0),
            tight_quotient_ends::<S>(x1, y1),
        )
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
fn ends<S: Simd>(z: Wide<S>) -> [Wide<S>; 2] {
    let margin = z.re.constant(-MARGIN);
    let inner = Complex::new(z.re.fma(margin, z.re), z.im.fma(margin, z.im));
    [inner, z.times_real(z.re.constant(1.0 + MARGIN))]
}

#[inline(always)]
fn product_ends<S: Simd>(x: Wide<S>, y: Wide<S>) -> [Wide<S>; 2] {
    let z = Complex::new(x.re.fma(y.re, -(x.im * y.im)), x.re.fma(y.im, x.im * y.re));
    ends::<S>(z)
}

#[inline(always)]
fn quotient_ends<S: Simd>(x: Wide<S>, y: Wide<S>) -> [Wide<S>; 2] {
    let top = Complex::new(x.re.fma(y.re, x.im * y.im), x.im.fma(y.re, -(x.re * y.im)));
    let norm = y.re.fma(y.re, y.im * y.im);
    ends::<S>(top.times_real(norm.recip()))
}

/// As [`ends`], but a part with no error has no margin. That settles true ties, which are common
/// beside a number such as `1 + i`.
#[inline(always)]
fn tight_ends<S: Simd>(z: Wide<S>, exact: Complex<mask64x8<S>>) -> [Wide<S>; 2] {
    let [inner, outer] = ends::<S>(z);
    [
        Complex::new(
            exact.re.select(z.re, inner.re),
            exact.im.select(z.im, inner.im),
        ),
        Complex::new(
            exact.re.select(z.re, outer.re),
            exact.im.select(z.im, outer.im),
        ),
    ]
}

#[inline(always)]
fn tight_product_ends<S: Simd>(x: Wide<S>, y: Wide<S>) -> [Wide<S>; 2] {
    let re = two_term::sum(x.re * y.re, -(x.im * y.im));
    let im = two_term::sum(x.re * y.im, x.im * y.re);
    let exact = Complex::new(re.excess.is_zero(), im.excess.is_zero());
    tight_ends::<S>(Complex::new(re.rounded, im.rounded), exact)
}

#[inline(always)]
fn tight_quotient_ends<S: Simd>(x: Wide<S>, y: Wide<S>) -> [Wide<S>; 2] {
    let norm = two_term::sum(y.re * y.re, y.im * y.im);
    let re = two_term::sum(x.re * y.re, x.im * y.im);
    let im = two_term::sum(x.im * y.re, -(x.re * y.im));
    let z = Complex::new(re.rounded / norm.rounded, im.rounded / norm.rounded);
    let exact_norm = norm.excess.is_zero();
    let exact = Complex::new(
        exact_norm & re.excess.is_zero() & z.re.fma(norm.rounded, -re.rounded).is_zero(),
        exact_norm & im.excess.is_zero() & z.im.fma(norm.rounded, -im.rounded).is_zero(),
    );
    tight_ends::<S>(z, exact)
}
