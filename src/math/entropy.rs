//! `−x·log(x)`, `x·log(x/y)` and `x·log(x/y) − x + y` for real lanes.
//!
//! `x/y` is never formed. With `x/y = 2^k · a/b` and `a/b` from 2/3 to 3/2, `a − b` is exact, and
//! `log(a/b) = 2·atanh(s/2)` for `s = 2(a − b)/(a + b)`. That is the series of [`super::log`], so
//! the logarithm is within `u/3` however near `x` is to `y`.

use fearless_simd::prelude::*;

use super::coefficients::Coefficients;
use super::log::{self, Logarithm};
use super::{Pass, Pipeline, two_term};
use crate::simd::{Floats, pow2};

#[inline(always)]
pub fn entropy<S: Simd, P: Pass, V: Floats<S, Element: Coefficients>>(
    x: V,
    pipeline: impl Pipeline<S>,
) -> Result<V, P::GaveUp> {
    let value = log::times_log::<S, P, V>(-x, x, Logarithm::Plain, pipeline)?;
    Ok(match P::THOROUGH {
        true => x.below(0.0).select(x.constant(f64::NEG_INFINITY), value),
        false => value,
    })
}

/// `x/y`, as `k`, and `s` with what its rounding lost.
struct Ratio<V> {
    k: V,
    s: V,
    s_low: V,
}

/// For positive finite operands, which in the quick pass must be normal.
#[inline(always)]
fn ratio<S: Simd, P: Pass, V: Floats<S>>(
    mut x: V,
    mut y: V,
    pipeline: impl Pipeline<S>,
) -> Ratio<V> {
    let one = x.constant(1.0);
    let half = x.constant(0.5);
    let digits = V::FRACTION_BITS as i32 + 1;
    let mut raised = x.constant(0.0);
    if P::THOROUGH {
        let (raise, count) = (x.constant(pow2(digits)), x.constant(digits.into()));
        let (low_x, low_y) = (x.below(V::MIN_NORMAL), y.below(V::MIN_NORMAL));
        (x, y) = (low_x.select(x * raise, x), low_y.select(y * raise, y));
        raised = count.zero_where(!low_y) - count.zero_where(!low_x);
    }
    // The difference of the bits is `k` and a fraction from −1/2 to 1/2: that of the significands,
    // once `b` is doubled or halved. Adding the sign bit keeps `k` from being negative.
    let fraction = !x.constant(f64::NEG_INFINITY).to_bits();
    let offset = x.constant(-1.5).to_bits() - one.to_bits();
    let gap = x.to_bits() - y.to_bits() + offset;
    let a = (x.to_bits() & fraction) | one.to_bits();
    let b = V::from_bits(a + (offset & fraction) - (gap & fraction));
    let a = V::from_bits(a);
    let mut k = V::from_bits(gap).exponent_field_less(x.constant((2 * V::MAX_EXPONENT + 2).into()));
    if P::THOROUGH {
        k += raised;
    }

    let difference = a - b;
    let mean = difference.fma(half, b);
    let mean_low = difference.fma(half, b - mean);
    let [k, difference, mean, mean_low, inverse] =
        pipeline.split([k, difference, mean, mean_low, one / mean]);
    let s = difference * inverse;
    let s_low = (-s).fma(mean_low, (-s).fma(mean, difference)) * inverse;
    Ratio { k, s, s_low }
}

/// The lanes in which both are positive and finite, and in the quick pass normal.
#[inline(always)]
fn are_ordinary<S: Simd, P: Pass, V: Floats<S>>(x: V, y: V) -> V::Mask {
    let positive = match P::THOROUGH {
        true => x.simd_gt(x.constant(0.0)) & y.simd_gt(x.constant(0.0)),
        false => x.at_least(V::MIN_NORMAL) & y.at_least(V::MIN_NORMAL),
    };
    positive & x.below(f64::INFINITY) & y.below(f64::INFINITY)
}

/// What either divergence is where `x` is not zero and the operands are not ordinary: NaN for a
/// NaN or for two positive infinities, and else infinity.
#[inline(always)]
fn outside<S: Simd, V: Floats<S>>(x: V, y: V) -> V {
    let undefined = x.is_nan() | y.is_nan() | (x.at_least(f64::INFINITY) & x.simd_eq(y));
    undefined.select(x.constant(f64::NAN), x.constant(f64::INFINITY))
}

/// Within 1 ULP, or 1.5 where the product with the low part underflows.
#[inline(always)]
pub fn relative_entropy<S: Simd, P: Pass, V: Floats<S, Element: Coefficients>>(
    x: V,
    y: V,
    pipeline: impl Pipeline<S>,
) -> Result<V, P::GaveUp> {
    let Ratio { k, s, s_low } = ratio::<S, P, V>(x, y, pipeline);
    let ordinary = are_ordinary::<S, P, V>(x, y);
    P::give_up_if((ordinary | x.is_zero()).any_false())?;
    let (high, low) = log::series(k, s, s_low, slope(s));
    let mut value = x.fma(high, x * low);
    if P::THOROUGH {
        let vanishing = y.at_least(f64::INFINITY) & x.simd_gt(x.constant(0.0));
        let special = outside(x, y);
        value = ordinary.select(value, vanishing.select(-special, special));
    }
    Ok(value.zero_where(x.is_zero()))
}

/// `log(x/y)`, which is the divergences' derivative, or 0 where `x` is zero or either is negative.
#[inline(always)]
pub fn log_of_ratio<S: Simd, P: Pass, V: Floats<S, Element: Coefficients>>(
    x: V,
    y: V,
    pipeline: impl Pipeline<S>,
) -> Result<V, P::GaveUp> {
    let Ratio { k, s, s_low } = ratio::<S, P, V>(x, y, pipeline);
    let ordinary = are_ordinary::<S, P, V>(x, y);
    P::give_up_if((ordinary | x.is_zero()).any_false())?;
    let (high, low) = log::series(k, s, s_low, slope(s));
    let mut value = high + low;
    if P::THOROUGH {
        let special = outside(x, y);
        let special = y.simd_gt(x).select(-special, special);
        // Of two like comparisons LLVM makes one of Arm's minimum, which a signalling NaN spoils.
        let is_flat = x.simd_le(x.constant(0.0)) | y.below(0.0);
        value = ordinary.select(value, special).zero_where(is_flat);
    }
    Ok(value.zero_where(x.is_zero()))
}

/// That of `2·atanh(s/2)`, within 0.2%.
#[inline(always)]
fn slope<S: Simd, V: Floats<S>>(s: V) -> V {
    (s * s).fma(s.constant(0.25), s.constant(1.0))
}

/// Where `k` is 0, `x·s − x + y = (x − y)·s/2`, and the rest of the series is under a tenth of
/// that. Elsewhere `x/y` is beyond 3/4 or 4/3, and the terms cancel by a factor under 8.
#[inline(always)]
pub fn divergence<S: Simd, P: Pass, V: Floats<S, Element: Coefficients>>(
    x: V,
    y: V,
    pipeline: impl Pipeline<S>,
) -> Result<V, P::GaveUp> {
    let Ratio { k, s, s_low } = ratio::<S, P, V>(x, y, pipeline);
    let (ordinary, is_y) = (are_ordinary::<S, P, V>(x, y), x.is_zero() & y.at_least(0.0));
    P::give_up_if((ordinary | is_y).any_false())?;
    let y_leads = y.simd_gt(x);
    let excess = two_term::ordered_sum(y_leads.select(y, -x), y_leads.select(-x, y));

    let (square, half) = (s * s, x.constant(0.5));
    let tail = s * square * square.polynomial(V::Element::LOG);
    let near = excess.rounded.fma((s + s_low) * -half, x * tail);

    let (high, low) = log::series(k, s, s_low, slope(s));
    // With a small low part, the first product overflows only if the result does.
    let log = two_term::ordered_sum(high, low);
    let far = x.fma(log.rounded, excess.rounded) - x.fma(log.excess, excess.excess);

    let mut value = k.is_zero().select(near, far);
    if P::THOROUGH {
        value = ordinary.select(value, outside(x, y));
    }
    Ok(is_y.select(y, value))
}
