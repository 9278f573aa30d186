//! Exponents apart from significands, by which the statistics keep their terms in range.
//!
//! An exponent is a whole number in the dtype of the values, so that any fold can take it.

use fearless_simd::prelude::*;

use crate::simd::{Floats, pow2};

/// Far below any sum of the exponents of other numbers.
const NO_EXPONENT: f64 = -8192.0;

/// `log2|x|` rounded down to an even number, so that a root can halve it.
#[inline(always)]
pub fn exponent<S: Simd, V: Floats<S>>(x: V) -> V {
    let (size, digits) = (x.abs(), V::FRACTION_BITS as i32 + 1);
    let subnormal = size.below(V::MIN_NORMAL);
    let normal = size * subnormal.select(x.constant(pow2(digits)), x.constant(1.0));
    let bias =
        x.constant(V::MAX_EXPONENT.into()) + x.constant(digits.into()).zero_where(!subnormal);
    let half = (normal.exponent_field_less(bias) * x.constant(0.5)).floor();
    (x.is_finite() & !x.is_zero()).select(half + half, x.constant(NO_EXPONENT))
}

/// For the exponent of a normal number.
#[inline(always)]
pub fn power_of_two<S: Simd, V: Floats<S>>(exponent: V) -> V {
    let carrier = pow2(V::FRACTION_BITS as i32) + f64::from(V::MAX_EXPONENT);
    V::from_bits((exponent + exponent.constant(carrier)).to_bits() << V::FRACTION_BITS)
}

/// Brought within the exponents of normal numbers, even if it is NaN.
#[inline(always)]
fn clamped<S: Simd, V: Floats<S>>(exponent: V) -> V {
    let limit = exponent.constant((V::MAX_EXPONENT - 1).into());
    let below = exponent.simd_lt(limit).select(exponent, limit);
    below.simd_gt(-limit).select(below, -limit)
}

/// `x · 2^exponent`, rounded once: after a step that underflows, the next leaves zero.
#[inline(always)]
pub fn ldexp<S: Simd, V: Floats<S>>(x: V, exponent: V) -> V {
    let last = clamped(exponent);
    let middle = clamped(exponent - last);
    let first = clamped(exponent - last - middle);
    x * power_of_two(first) * power_of_two(middle) * power_of_two(last)
}
