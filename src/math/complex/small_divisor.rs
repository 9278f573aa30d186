//! Quotients by a number such as `1 + i` or `3 − i`, beside which a third of the parts are ties.
//!
//! An estimate must prove each tie. Here the operands are tested instead, and the arithmetic is
//! then exact up to the last rounding. The parts of `y` are multiples of a power of two `v`, and
//! below `2^10·v`, so the norm `n` has at most 21 bits. Those of `x` are multiples of the last place
//! `g` of the lesser, and a numerator is below `2^29·g·v / u`, with the `u` of the parts.

use fearless_simd::{f32x16, f64x8, prelude::*, u32x16};

use super::Complex;
use crate::math::two_term;
use crate::simd::{Floats, pow2};

/// The most significant bits in a part of the divisor.
const DIVISOR_BITS: u32 = 6;
/// The most by which `|re| + |im|` may exceed the lesser of the two, unless that is zero.
const DIVISOR_SPREAD: f64 = pow2(4);
const DIVIDEND_SPREAD: f64 = pow2(18);

/// Whether every lane is as described above, and below `limit` in size.
#[inline(always)]
pub fn suits<S: Simd, V: Floats<S>>(x: Complex<V>, y: Complex<V>, limit: f64) -> bool {
    let first_bits = 8 * size_of::<V::Element>() as u32 - V::FRACTION_BITS + DIVISOR_BITS - 1;
    let last_bits = (y.re.to_bits() | y.im.to_bits()) << first_bits;
    let last_bits: u32x16<S> = V::from_bits(last_bits).bitcast();
    // Ordinary data pays only for the first test.
    last_bits.simd_eq(0).all_true()
        && (is_balanced(x, DIVIDEND_SPREAD, limit) & is_balanced(y, DIVISOR_SPREAD, limit))
            .all_true()
}

#[inline(always)]
fn is_balanced<S: Simd, V: Floats<S>>(z: Complex<V>, spread: f64, limit: f64) -> V::Mask {
    let (re, im) = (z.re.abs(), z.im.abs());
    let (lesser, size) = (re.min(im), re + im);
    (size.simd_le(lesser * lesser.constant(spread)) | lesser.is_zero()) & size.below(limit)
}

/// In `f64` the numerator is exact, as is `n` times a tie. If they differ, the quotient is more
/// than half an ULP of `f64` from that tie, so rounding twice does no harm.
#[inline(always)]
pub fn single<S: Simd>(
    [x0, x1]: [Complex<f64x8<S>>; 2],
    [y0, y1]: [Complex<f64x8<S>>; 2],
) -> Complex<f32x16<S>> {
    #[inline(always)]
    fn half<S: Simd>(x: Complex<f64x8<S>>, y: Complex<f64x8<S>>) -> Complex<f64x8<S>> {
        let (top, norm) = (x.times_conjugate(y), y.times_conjugate(y).re);
        Complex::new(top.re / norm, top.im / norm)
    }
    let (first, second) = (half(x0, y0), half(x1, y1));
    Complex::new(first.re.narrow(second.re), first.im.narrow(second.im))
}

/// Nothing may overflow or underflow.
#[inline(always)]
pub fn double<S: Simd>(x: Complex<f64x8<S>>, y: Complex<f64x8<S>>) -> Complex<f64x8<S>> {
    let norm = y.times_conjugate(y).re;
    let inverse = norm.recip();
    Complex::new(
        part::<S>(two_term::dot(x.re, y.re, x.im, y.im).0, norm, inverse),
        part::<S>(two_term::dot(x.im, y.re, -x.re, y.im).0, norm, inverse),
    )
}

/// The numerator's excess and the remainder each span fewer than 32 bits, so they are exact. The
/// tail is exact at a tie, and otherwise errs by under 2^-100 of the quotient, which is at least
/// 2^-82 of itself from any tie.
#[inline(always)]
fn part<S: Simd>(top: two_term::TwoTerm<f64x8<S>>, norm: f64x8<S>, inverse: f64x8<S>) -> f64x8<S> {
    // If cancellation has left the excess the larger, their sum is exact.
    let top = two_term::ordered_sum(top.rounded, -top.excess);
    let head = top.rounded * inverse;
    let remainder = head.fma(norm, -top.rounded) + top.excess;
    let tail = remainder * inverse;
    head - (-tail).fma(norm, remainder).fma(inverse, tail)
}
