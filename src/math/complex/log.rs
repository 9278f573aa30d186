//! C's `clog(y)` or `clog(1 + y)` times `x`, in that order, so that a real `x` scales each part. In
//! norm, the logarithm is within about `5u` and the product adds `2u`.
//!
//! The worst errors that `make verify` finds, in epsilons, are:
//! - `f32`: 1.787 for `xlogy(-0.7646672 + 1.8954835i, 0.9982958 − 0.42535266i)`, and 1.900 for
//!   `xlog1py(0.1187534 + 0.39873394i, -0.004924985 − 0.44003436i)`;
//! - `f64`: 1.788 for `xlogy(0.0962525189320344 − 1.1180594306472564i,
//!   0.9999999888676442 + 0.5475044622827573i)`, and 1.706 for `xlog1py(0.31225656738667534 −
//!   0.9698188318535836i, 8.180875852211239e-14 + 0.009117859385520842i)`.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, PI, SQRT_2};

use fearless_simd::prelude::*;

use super::Complex;
use super::modulus::rescaling;
use super::rules::{Lanes, Precision, multiply};
use crate::math::coefficients::Coefficients;
use crate::math::log::{Logarithm, Reduced, evaluate, reduce};
use crate::math::{Pass, Unpipelined, two_term};
use crate::simd::{Floats, pow2};

#[inline(always)]
pub fn times_log<S: Simd, P: Pass, R: Precision>(
    x: Lanes<R, S>,
    y: Lanes<R, S>,
    logarithm: Logarithm,
) -> Result<Lanes<R, S>, P::GaveUp> {
    let mut log = log(y, logarithm);
    let real_factor = x.im.is_zero();
    let mut product = Complex::new(
        x.re.fma(log.re, -(x.im * log.im)),
        x.re.fma(log.im, x.im * log.re),
    )
    .replace_where(real_factor, log.times_real(x.re));

    // Near the ends of the range, and beyond them, only the exact product will do.
    let size = product.re.abs() + product.im.abs();
    let clear_of_underflow = size.at_least(pow2(R::FRACTION_BITS as i32 + 2 - R::MAX_EXPONENT));
    let rounded_once = real_factor | log.im.is_zero();
    let good = (size.below(f64::INFINITY) & (clear_of_underflow | rounded_once)) | x.is_zero();
    P::give_up_if(good.any_false())?;
    if P::THOROUGH {
        let may_matter = log.re.abs().below(pow2(1 - R::MAX_EXPONENT)) | log.im.is_zero();
        let doubtful = may_matter & !x.is_finite();
        if doubtful.any_true() {
            log = log.replace_where(doubtful, rounded_at_underflow(log, y, logarithm));
        }
        product = multiply::<S, P, R>(log.zero_where(good), x)?.replace_where(good, product);
    }
    Ok(product.zero_where(x.is_zero()))
}

/// The argument of the logarithm, and what rounding has added to its real part.
#[inline(always)]
fn argument<S: Simd, V: Floats<S>>(y: Complex<V>, logarithm: Logarithm) -> (Complex<V>, V) {
    let one_plus = two_term::sum(y.re.constant(1.0), y.re);
    match logarithm {
        Logarithm::Plain => (y, y.re.constant(0.0)),
        Logarithm::OfOnePlus => (Complex::new(one_plus.rounded, y.im), one_plus.excess),
    }
}

/// `log`, with a part that is zero only if the true one rounds to zero. Beside an infinite factor
/// that is the difference between NaN and infinity.
#[inline(always)]
fn rounded_at_underflow<S: Simd, V: Floats<S>>(
    log: Complex<V>,
    y: Complex<V>,
    logarithm: Logarithm,
) -> Complex<V> {
    let (z, excess) = argument(y, logarithm);
    let (large, small) = z.sorted_magnitudes();
    let near_circle = large.simd_eq(large.constant(1.0)) & log.re.abs().below(V::MIN_NORMAL);
    let re = (small * large.constant(0.5)).fma(small, -(excess * z.re));

    // The tangent has come out as half the least subnormal, but its divisor was rounded up.
    let (range, digits) = (pow2(V::MAX_EXPONENT), pow2(V::FRACTION_BITS as i32));
    let scaled = z.im.abs() * large.constant(range) * large.constant(digits);
    let was_tie = scaled.simd_eq(z.re) & excess.simd_gt(large.constant(0.0));
    let least = large.constant(V::MIN_NORMAL / digits).copysign(z.im);
    Complex::new(
        near_circle.select(re, log.re),
        was_tie.select(least, log.im),
    )
}

#[inline(always)]
fn log<S: Simd, V: Floats<S, Element: Coefficients>>(
    y: Complex<V>,
    logarithm: Logarithm,
) -> Complex<V> {
    let (one, two) = (y.re.constant(1.0), y.re.constant(2.0));
    let (z, excess) = argument(y, logarithm);
    let (large, small) = z.sorted_magnitudes();
    let rescaling = rescaling(large);
    let scaled = (large * rescaling.factor, small * rescaling.factor);

    // The squared modulus is kept in two terms, so that little is lost near the unit circle.
    let mut norm = two_term::sum_of_squares(scaled.0, scaled.1);
    if logarithm == Logarithm::OfOnePlus {
        let (re, excess) = (z.re * rescaling.factor, excess * rescaling.factor);
        norm.excess = (re + re).fma(excess, (-excess).fma(excess, norm.excess));
    }
    let Reduced { k, f, power } = reduce(norm.rounded);
    let inverse_power = V::from_bits(one.to_bits() + one.to_bits() - power.to_bits());
    let (high, low) = evaluate(
        rescaling.exponent.fma(two, k),
        (-norm.excess).fma(inverse_power, f),
        Unpipelined,
    );

    let infinity = one.constant(f64::INFINITY);
    let special = z.is_infinite().select(infinity, -infinity + norm.rounded);
    let ordinary = z.is_finite() & !z.is_zero();
    let re = ordinary.select((high + low) * one.constant(0.5), special);
    Complex::new(re, angle(z, (large, small), scaled))
}

/// `atan2(z.im, z.re)`, given the sorted magnitudes of the parts, and the same rescaled.
#[inline(always)]
fn angle<S: Simd, V: Floats<S, Element: Coefficients>>(
    z: Complex<V>,
    (large, small): (V, V),
    scaled: (V, V),
) -> V {
    // Above tan(π/8), measure from the diagonal.
    let near_diagonal = scaled.1.simd_gt(scaled.0 * large.constant(SQRT_2 - 1.0));
    let top = near_diagonal.select(scaled.1 - scaled.0, small);
    let bottom = near_diagonal.select(scaled.1 + scaled.0, large);
    let both_infinite = small.is_infinite() & large.is_infinite();
    let tangent = (top / bottom).zero_where(both_infinite | z.is_zero());
    let square = tangent * tangent;
    let octant = (tangent * square).fma(square.polynomial(V::Element::ATAN), tangent)
        + large
            .constant(FRAC_PI_4)
            .zero_where(!(near_diagonal | both_infinite));

    let steep = z.re.abs().simd_lt(z.im.abs());
    let quadrant = steep.select(large.constant(FRAC_PI_2) - octant, octant);
    (z.re.is_sign_negative())
        .select(large.constant(PI) - quadrant, quadrant)
        .copysign(z.im)
}
