//! complex128 estimates in two-term arithmetic, for operands of moderate size.
//!
//! Each part comes out as `head − tail`, within `16u·|tail| + 64u²·|head|`. It is certain when
//! rounding gives the same number with the tail scaled by `1 − MARGIN` and by `1 + MARGIN`:
//! - if `|tail| ≥ u·|head| / 8`, the error is at most `528u·|tail|`, inside the margin;
//! - if not, the true value and both ends are within a quarter ULP of `head`, and round to it.
//!
//! An exact zero has no tail, so real-valued data and `z / z` are certain. Overflow and operands
//! that are not finite leave NaN in the tail, which is in doubt.

use fearless_simd::{f64x8, i64x8, mask64x8, prelude::*, u32x16, u64x8};

use super::rules::{Estimate, Lanes, Precision};
use super::{Complex, scaled};
use crate::math::two_term::{self, TwoTerm};
use crate::simd::{Floats, pow2};

const MARGIN: f64 = pow2(-42);

/// With parts that are zero or at least 2^-220, and a norm below 2^440, the last bit of a
/// product is at least 2^-544 and a quotient at least 2^-984: nothing that matters underflows.
const QUOTIENT_RANGE: i32 = 220;
/// The last bit of a product is then at least 2^-1004.
const PRODUCT_RANGE: i32 = 450;

impl Precision for f64 {
    #[inline(always)]
    fn cheap_product<S: Simd>(x: Lanes<f64, S>, y: Lanes<f64, S>) -> Estimate<f64, S> {
        let one = x.re.constant(1.0);
        let (re, re_certain) = round::<S>(two_term::dot(x.re, y.re, -x.im, y.im), one);
        let (im, im_certain) = round::<S>(two_term::dot(x.re, y.im, x.im, y.re), one);
        Estimate {
            value: Complex::new(re, im),
            certain: re_certain & im_certain & no_tiny_part::<S>(x, y, -PRODUCT_RANGE),
        }
    }

    #[inline(always)]
    fn cheap_quotient<S: Simd>(x: Lanes<f64, S>, y: Lanes<f64, S>) -> Estimate<f64, S> {
        let norm = two_term::dot(y.re, y.re, y.im, y.im);
        let inverse = norm.rounded.recip();
        let re = two_term::dot(x.re, y.re, x.im, y.im);
        let im = two_term::dot(x.im, y.re, -x.re, y.im);
        let (re, re_certain) = round_ratio::<S>(re, norm, inverse);
        let (im, im_certain) = round_ratio::<S>(im, norm, inverse);
        let in_range =
            no_tiny_part::<S>(x, y, -QUOTIENT_RANGE) & norm.rounded.below(pow2(2 * QUOTIENT_RANGE));
        Estimate {
            value: Complex::new(re, im),
            certain: re_certain & im_certain & in_range,
        }
    }

    #[inline(always)]
    fn careful_product<S: Simd>(x: Lanes<f64, S>, y: Lanes<f64, S>) -> Estimate<f64, S> {
        scaled::product(x, y)
    }

    #[inline(always)]
    fn careful_quotient<S: Simd>(x: Lanes<f64, S>, y: Lanes<f64, S>) -> Estimate<f64, S> {
        scaled::quotient(x, y)
    }
}

/// `z.rounded − z.excess · weight`, rounded, and the lanes in which that is certain.
#[inline(always)]
pub fn round<S: Simd>(z: TwoTerm<f64x8<S>>, weight: f64x8<S>) -> (f64x8<S>, mask64x8<S>) {
    let near = (-z.excess).fma(weight * (1.0 - MARGIN), z.rounded);
    let far = (-z.excess).fma(weight * (1.0 + MARGIN), z.rounded);
    (near, near.simd_eq(far))
}

/// A first quotient, good to `4u` but for `top.excess`, corrected by its remainder. The errors of
/// `top` and of `inverse` and three roundings add at most `8u` of the tail and `48u²` of the head.
#[inline(always)]
pub fn round_ratio<S: Simd>(
    top: TwoTerm<f64x8<S>>,
    norm: TwoTerm<f64x8<S>>,
    inverse: f64x8<S>,
) -> (f64x8<S>, mask64x8<S>) {
    let rounded = top.rounded * inverse;
    let excess = (-rounded).fma(
        norm.excess,
        rounded.fma(norm.rounded, -top.rounded) + top.excess,
    );
    round::<S>(TwoTerm { rounded, excess }, inverse)
}

/// The lanes in which every part is zero or above `2^exponent`.
#[inline(always)]
fn no_tiny_part<S: Simd>(x: Lanes<f64, S>, y: Lanes<f64, S>, exponent: i32) -> mask64x8<S> {
    /// Drops the sign and wraps zero round to the top. Only the upper word matters, and
    /// minimums of 32 bits are cheap at every level.
    #[inline(always)]
    fn key<S: Simd>(part: f64x8<S>) -> u32x16<S> {
        ((part.to_bits() << 1) - 1).bitcast()
    }
    let least = key::<S>(x.re)
        .min(key::<S>(x.im))
        .min(key::<S>(y.re).min(key::<S>(y.im)));
    let least: i64x8<S> = (least.bitcast::<u64x8<S>>() >> 1).bitcast();
    least.simd_gt(pow2(exponent).to_bits() as i64 - 1)
}
