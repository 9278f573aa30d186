//! `x · log(y)` and `x · log1p(y)` for real lanes, rounded once.
//!
//! Write the argument as `2^k · (1 + f)` with `f` in `[−1/4, 1/2)`, exactly. With
//! `s = f / (1 + f/2)`, `log(1 + f) = 2·atanh(s/2) = s + s³·P(s²)`. The logarithm is kept as a high
//! and a low part, and the low one is at most 1.4% of the sum, so its roundings (about six), the
//! polynomial and the part of the rounding of `s` that is not corrected come to less than `u/4`.
//! Anything below `u/2` makes the last rounding faithful.
//!
//! The worst errors that `make verify` finds are at subnormal results, which are rounded twice:
//! - `f32`: 0.756 ULP for `xlogy(1.3e-38, 1.5764555)`, and 0.759 for
//!   `xlog1py(-1.6897731e-38, -0.3523511)`;
//! - `f64`: 0.747 ULP for `xlogy(8.735153233592724e-309, 4.253631591796875)`, and 0.750 for
//!   `xlog1py(-1.0212649294880405e-154, 1.2317213468646275e-154)`;
//! - the 16-bit types stay under 0.501 ULP.

use fearless_simd::prelude::*;

use super::coefficients::Coefficients;
use super::{Pass, Pipeline};
use crate::simd::{Floats, Real, pow2};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Logarithm {
    /// `log(y)`
    Plain,
    /// `log(1 + y)`
    OfOnePlus,
}

/// A positive normal number as `2^k · (1 + f)`.
pub struct Reduced<V> {
    pub k: V,
    pub f: V,
    /// `2^k`, or infinity if that is too large.
    pub power: V,
}

#[inline(always)]
pub fn reduce<S: Simd, V: Floats<S>>(y: V) -> Reduced<V> {
    let (one, lowest) = (y.constant(1.0), y.constant(0.75).to_bits());
    let carried = y.to_bits() + (one.to_bits() - lowest);
    let exponent_field = y.constant(f64::INFINITY).to_bits();
    Reduced {
        k: V::from_bits(carried).exponent_field_less(y.constant(V::MAX_EXPONENT.into())),
        f: V::from_bits((carried & !exponent_field) + lowest) - one,
        power: V::from_bits(carried & exponent_field),
    }
}

/// `(k, f)` for `1 + y`, where `y > −1`.
///
/// `f = y·2^−k + (2^−k − 1)` is exact until `2^−k` is lost beside 1, and there the logarithm is
/// too large for that to matter.
#[inline(always)]
fn reduce_one_plus<S: Simd, V: Floats<S>>(y: V) -> (V, V) {
    let one = y.constant(1.0);
    // The one `y` whose sum rounds up across a boundary and would leave `f` inexact.
    let just_below_half = y.constant(0.5 - pow2(-2 - V::FRACTION_BITS as i32));
    let Reduced { k, power, .. } = reduce(one + y.zero_where(y.simd_eq(just_below_half)));
    let exponent = power.to_bits() - one.to_bits();
    // 4·2^−k is a normal number for every k; 2^−k is not.
    let four_over_power = V::from_bits(y.constant(4.0).to_bits() - exponent);
    let f = V::from_bits(y.to_bits() - exponent) + four_over_power.fma(y.constant(0.25), -one);
    (k, f)
}

/// `k·ln 2 + log(1 + f)` as a high and a low part.
#[inline(always)]
pub fn evaluate<S: Simd, V: Floats<S, Element: Coefficients>>(
    k: V,
    f: V,
    pipeline: impl Pipeline<S>,
) -> (V, V) {
    let (one, half) = (f.constant(1.0), f.constant(0.5));
    let [k, f, s] = pipeline.split([k, f, f / f.fma(half, one)]);
    let half_s = s * half;
    let remainder = (-half_s).fma(f, f - s);
    // 1 / (1 + f/2) = 1 − s/2, so the rounding of `s` is corrected without a second division.
    series(k, s, remainder, one - half_s)
}

/// `k·ln 2 + 2·atanh(s/2) + correction·weight` as a high and a low part.
#[inline(always)]
pub fn series<S: Simd, V: Floats<S, Element: Coefficients>>(
    k: V,
    s: V,
    correction: V,
    weight: V,
) -> (V, V) {
    let ln2_high = s.constant(V::Element::LN2_HIGH);
    let high = k.fma(ln2_high, s);
    let low = k.fma(s.constant(V::Element::LN2_LOW), k.fma(ln2_high, -high) + s);
    let low = correction.fma(weight, low);
    let square = s * s;
    (
        high,
        (s * square).fma(square.polynomial(V::Element::LOG), low),
    )
}

#[inline(always)]
pub fn times_log<S: Simd, P: Pass, V: Floats<S, Element: Coefficients>>(
    x: V,
    y: V,
    logarithm: Logarithm,
    pipeline: impl Pipeline<S>,
) -> Result<V, P::GaveUp> {
    let digits = <V::Element as Real>::FRACTION_BITS as i32 + 1;
    let pole = y.constant(match logarithm {
        Logarithm::Plain => 0.0,
        Logarithm::OfOnePlus => -1.0,
    });
    let mut in_domain = y.simd_gt(pole);
    let (k, f) = match logarithm {
        Logarithm::OfOnePlus => reduce_one_plus(y),
        Logarithm::Plain if P::THOROUGH => {
            let subnormal = y.below(V::MIN_NORMAL);
            let Reduced { k, f, .. } = reduce(subnormal.select(y * y.constant(pow2(digits)), y));
            (k - y.constant(digits.into()).zero_where(!subnormal), f)
        }
        Logarithm::Plain => {
            in_domain = y.at_least(V::MIN_NORMAL);
            let Reduced { k, f, .. } = reduce(y);
            (k, f)
        }
    };
    let ordinary = in_domain & y.below(f64::INFINITY);
    let (high, low) = evaluate(k, f, pipeline);
    let mut result = x.fma(high, x * low);

    // Below this, the rounding of `x · low` is not negligible. NaN fails the test too.
    let clear_of_underflow = result.abs().at_least(V::MIN_NORMAL * pow2(digits));
    P::give_up_if(((ordinary & clear_of_underflow) | x.is_zero()).any_false())?;
    if P::THOROUGH {
        // Rounding a faithful result again, to a subnormal, leaves it faithful.
        let raised = x * x.constant(pow2(3 * digits));
        let lowered = raised.fma(high, raised * low) * x.constant(pow2(-3 * digits));
        result = clear_of_underflow.select(result, lowered);

        let nan = y.constant(f64::NAN);
        let outside = y.simd_eq(pole).select(y.constant(f64::NEG_INFINITY), nan);
        let mut log = ordinary.select(high, in_domain.select(y, outside));
        if logarithm == Logarithm::OfOnePlus {
            log = y.is_zero().select(y, log);
        }
        result = (ordinary & x.is_finite() & !high.is_zero()).select(result, x * log);
    }
    Ok(result.zero_where(x.is_zero()))
}
