//! `exp(x − top) · 2^k` for real lanes, where `top` is the greatest `x` of a softmax.
//!
//! The difference is kept in two terms. Less a multiple of `ln 2` it is `r`, within `u/2`, and
//! `exp(r) = 1 + r + r²·P(r)`. The result is within 1.5 ULP.

use std::f64::consts::LOG2_E;

use fearless_simd::prelude::*;

use super::coefficients::Coefficients;
use super::scaling::{ldexp, power_of_two};
use super::{Pass, Pipeline, two_term};
use crate::simd::{Floats, pow2};

/// It is 0 where `x` is `−inf`, and else `2^k` where `x` is `top`, infinite as that may be. `k` must
/// be whole, and at most the span of the exponents.
#[inline(always)]
pub fn exp_below<S: Simd, P: Pass, V: Floats<S, Element: Coefficients>>(
    x: V,
    top: V,
    k: V,
    pipeline: impl Pipeline<S>,
) -> Result<V, P::GaveUp> {
    let (max_exponent, digits) = (f64::from(V::MAX_EXPONENT), f64::from(V::FRACTION_BITS + 1));
    let mut difference = two_term::sum(x, -top);
    if P::THOROUGH {
        let is_top = x.simd_eq(top);
        difference.rounded = difference.rounded.zero_where(is_top);
        difference.excess = difference.excess.zero_where(!difference.excess.is_finite());
    }
    // Added to this, a number is rounded to a whole one.
    let carrier = x.constant(1.5 * pow2(V::FRACTION_BITS as i32));
    let n = difference.rounded.fma(x.constant(LOG2_E), carrier) - carrier;
    let r = n.fma(x.constant(-V::Element::LN2_HIGH), difference.rounded);
    let r = r - n.fma(x.constant(V::Element::LN2_LOW), difference.excess);
    let [r, exponent, excess] = pipeline.split([r, n + k, difference.excess]);
    let mut vanishes = exponent.below(-max_exponent - digits - 2.0);
    let is_normal = exponent.abs().below(max_exponent - 2.0) & excess.is_finite();
    P::give_up_if((is_normal | vanishes).any_false())?;

    let significand = (r * r).fma(r.polynomial(V::Element::EXP), r) + x.constant(1.0);
    if P::THOROUGH {
        vanishes |= x.simd_eq(x.constant(f64::NEG_INFINITY));
    }
    // Zeroing first spares the processor's slow path for underflow.
    let significand = significand.zero_where(vanishes);
    let exponent = exponent.zero_where(vanishes);
    Ok(match P::THOROUGH {
        true => ldexp(significand, exponent),
        false => significand * power_of_two(exponent),
    })
}
