//! complex128 estimates in two-term arithmetic, for operands of moderate size.

use fearless_simd::{f64x8, i64x8, mask64x8, prelude::*, u32x16, u64x8};

use super::rounding::{ends, ratio};
use super::rules::{Estimate, Lanes, Precision};
use super::{Complex, scaled, small_divisor};
use crate::math::two_term::{self, TwoTerm};
use crate::simd::{Floats, pow2};

/// With parts that are zero or at least 2^-220, and a norm below 2^440, the last bit of a
/// product is at least 2^-544 and a quotient at least 2^-984: nothing that matters underflows.
const QUOTIENT_RANGE: i32 = 220;
/// The last bit of a product is then at least 2^-1004.
const PRODUCT_RANGE: i32 = 450;

impl Precision for f64 {
    #[inline(always)]
    fn cheap<S: Simd, const QUOTIENT: bool, const TIES: bool>(
        x: Lanes<f64, S>,
        y: Lanes<f64, S>,
    ) -> Estimate<f64, S> {
        if !QUOTIENT {
            let re = round_sum::<S, TIES>(two_term::dot(x.re, y.re, -x.im, y.im));
            let im = round_sum::<S, TIES>(two_term::dot(x.re, y.im, x.im, y.re));
            return Estimate {
                value: Complex::new(re.0, im.0),
                certain: re.1 & im.1 & no_tiny_part::<S>(x, y, -PRODUCT_RANGE),
            };
        }
        let (norm, _) = two_term::dot(y.re, y.re, y.im, y.im);
        // Parts this short have exact squares, so the norm is then exact too.
        let last_bits = (y.re.to_bits() | y.im.to_bits() | norm.rounded.to_bits()) << (64 - 27);
        let is_short = last_bits.simd_eq(0) & norm.excess.is_zero();
        let divisor = (norm, norm.rounded.recip(), is_short);
        let (re, re_certain) = divide::<S, TIES>([x.re, y.re, x.im, y.im], divisor);
        let (im, im_certain) = divide::<S, TIES>([x.im, y.re, -x.re, y.im], divisor);
        let in_range =
            no_tiny_part::<S>(x, y, -QUOTIENT_RANGE) & norm.rounded.below(pow2(2 * QUOTIENT_RANGE));
        Estimate {
            value: Complex::new(re, im),
            certain: re_certain & im_certain & in_range,
        }
    }

    #[inline(always)]
    fn quotient_by_small<S: Simd>(x: Lanes<f64, S>, y: Lanes<f64, S>) -> Option<Lanes<f64, S>> {
        let suits = small_divisor::suits(x, y, pow2(QUOTIENT_RANGE))
            && no_tiny_part::<S>(x, y, -QUOTIENT_RANGE).all_true();
        match suits {
            true => Some(small_divisor::double(x, y)),
            false => None,
        }
    }

    #[inline(always)]
    fn is_too_small<S: Simd>(x: Lanes<f64, S>, y: Lanes<f64, S>) -> bool {
        no_tiny_part::<S>(x, y, -PRODUCT_RANGE).any_false()
    }

    #[inline(always)]
    fn careful<S: Simd, const QUOTIENT: bool>(
        x: Lanes<f64, S>,
        y: Lanes<f64, S>,
    ) -> Estimate<f64, S> {
        match QUOTIENT {
            true => scaled::quotient(x, y),
            false => scaled::product(x, y),
        }
    }
}

/// A value, and the lanes in which it is exact, or certain.
type Flagged<T, S> = (T, mask64x8<S>);

#[inline(always)]
fn round_sum<S: Simd, const TIES: bool>(
    (sum, exact): Flagged<TwoTerm<f64x8<S>>, S>,
) -> Flagged<f64x8<S>, S> {
    let [near, far] = ends::<S>(sum, sum.rounded.constant(1.0));
    match TIES {
        true => (sum.rounded - sum.excess, near.simd_eq(far) | exact),
        false => (near, near.simd_eq(far)),
    }
}

/// `a·b + c·d` over a divisor, which comes with its inverse and the lanes in which it has 26 bits
/// or fewer.
#[inline(always)]
fn divide<S: Simd, const TIES: bool>(
    [a, b, c, d]: [f64x8<S>; 4],
    (norm, inverse, is_short): (TwoTerm<f64x8<S>>, f64x8<S>, mask64x8<S>),
) -> Flagged<f64x8<S>, S> {
    let (mut top, mut exact) = two_term::dot(a, b, c, d);
    // Operands of equal phase cancel, and leave an excess too large for the ends to agree. The
    // accurate sum is within `16u²` of its value and its excess within `u`, so the remainder is at
    // most `6u` of it and each of three roundings `6u²`. With the norm's `5u²` and an inverse good
    // to `3u`, the estimate errs by under `3u·|tail| + 40u²·|head|`, inside the bound of `ends`.
    // Its terms are multiples of a product's last bit, so none underflows, and overflow leaves NaN.
    if TIES && has_small_excess::<S>(top).any_false() {
        (top, exact) = two_term::accurate_dot(a, b, c, d);
    }
    let [near, far] = ends::<S>(ratio::<S>(top, norm, inverse), inverse);
    // Only a short divisor can prove a tie.
    if !TIES || !is_short.any_true() {
        return (near, near.simd_eq(far));
    }
    // A tie is halfway between the ends, and multiplying back proves it. Each remainder is a
    // multiple of 2^-28 of the norm times an ULP of `near`, and as the excess is now small in
    // every lane, fewer than 2^53 such multiples, so it is exact.
    let half_gap = (near - far) * 0.5;
    let remainder = half_gap.fma(norm.rounded, (-near).fma(norm.rounded, top.rounded));
    let is_tie = (exact & is_short) & remainder.simd_eq(top.excess);
    // Ends that both overflow have no gap to halve.
    let agree = near.simd_eq(far);
    (agree.select(near, near - half_gap), agree | is_tie)
}

#[inline(always)]
fn has_small_excess<S: Simd>(z: TwoTerm<f64x8<S>>) -> mask64x8<S> {
    z.excess.abs().simd_le(z.rounded.abs() * pow2(-32))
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
