//! complex128 estimates in two-term arithmetic, for operands of moderate size.

use fearless_simd::{f64x8, i64x8, mask64x8, prelude::*, u32x16, u64x8};

use super::rounding::{round, round_ratio};
use super::rules::{Estimate, Lanes, Precision};
use super::{Complex, scaled};
use crate::math::two_term;
use crate::simd::{Floats, pow2};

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
