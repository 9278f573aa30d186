//! Rounds a two-term estimate of a complex128 part, and says whether that is certain.
//!
//! Each part comes out as `head − tail`, within `16u·|tail| + 64u²·|head|`. It is certain when
//! rounding gives the same number with the tail scaled by `1 − MARGIN` and by `1 + MARGIN`:
//! - if `|tail| ≥ u·|head| / 8`, the error is at most `528u·|tail|`, inside the margin;
//! - if not, the true value and both ends are within a quarter ULP of `head`, and round to it.
//!
//! An exact zero has no tail, so real-valued data and `z / z` are certain. Overflow and operands
//! that are not finite leave NaN in the tail, which is in doubt.

use fearless_simd::{f64x8, prelude::*};

use crate::math::two_term::TwoTerm;
use crate::simd::{Floats, pow2};

const MARGIN: f64 = pow2(-42);

/// The rounded ends of the bound of `z.rounded − z.excess · weight`. It is certain if they agree.
#[inline(always)]
pub fn ends<S: Simd>(z: TwoTerm<f64x8<S>>, weight: f64x8<S>) -> [f64x8<S>; 2] {
    let near = (-z.excess).fma(weight * (1.0 - MARGIN), z.rounded);
    let far = (-z.excess).fma(weight * (1.0 + MARGIN), z.rounded);
    [near, far]
}

/// A first quotient, good to `4u` but for `top.excess`, corrected by its remainder. The errors of
/// `top` and of `inverse` and three roundings add at most `8u` of the tail and `48u²` of the head.
/// The weight of the excess is `inverse`.
#[inline(always)]
pub fn ratio<S: Simd>(
    top: TwoTerm<f64x8<S>>,
    norm: TwoTerm<f64x8<S>>,
    inverse: f64x8<S>,
) -> TwoTerm<f64x8<S>> {
    let rounded = top.rounded * inverse;
    let excess = (-rounded).fma(
        norm.excess,
        rounded.fma(norm.rounded, -top.rounded) + top.excess,
    );
    TwoTerm { rounded, excess }
}
