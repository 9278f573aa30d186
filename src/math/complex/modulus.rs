//! `|z|`: a square root, then one Newton step on its exact remainder.
//!
//! The first root is within `2u`, and the step leaves an error of order `u²` before the last
//! rounding. A subnormal result is rounded a second time, which keeps it faithful.
//!
//! The worst errors that `make verify` finds are 0.741 ULP at `1.1166947e-40 + 7.031612e-39i` for
//! `f32`, and 0.727 ULP at `-8.085589033558e-311 − 2.046603265930155e-308i` for `f64`.

use fearless_simd::prelude::*;

use super::Complex;
use crate::math::{Pass, two_term};
use crate::simd::{Floats, pow2};

/// A power of two that brings a magnitude to where its square is exact in two terms.
pub struct Rescaling<V, M> {
    pub needed: M,
    pub factor: V,
    pub inverse: V,
    /// The base-2 logarithm of `inverse`.
    pub exponent: V,
}

#[inline(always)]
pub fn rescaling<S: Simd, V: Floats<S>>(large: V) -> Rescaling<V, V::Mask> {
    // For f32, the limits are 2^±42 and the step 2^90; for f64, 2^±341 and 2^730. Afterwards a
    // square is finite, and its last bit is representable.
    let limit = V::MAX_EXPONENT / 3;
    let step = V::MAX_EXPONENT * 5 / 7;
    let (tiny, huge) = (large.below(pow2(-limit)), !large.below(pow2(limit)));
    let (up, down) = (large.constant(pow2(step)), large.constant(pow2(-step)));
    let (one, step) = (large.constant(1.0), large.constant(step.into()));
    Rescaling {
        needed: (tiny & !large.is_zero()) | huge,
        factor: tiny.select(up, huge.select(down, one)),
        inverse: tiny.select(down, huge.select(up, one)),
        exponent: tiny.select(-step, step.zero_where(!huge)),
    }
}

#[inline(always)]
pub fn modulus<S: Simd, P: Pass, V: Floats<S>>(z: Complex<V>) -> Result<V, P::GaveUp> {
    let (large, small) = z.sorted_magnitudes();
    let rescaling = rescaling(large);
    P::give_up_if((rescaling.needed | small.is_nan()).any_true())?;
    if !P::THOROUGH {
        return Ok(hypotenuse(large, small));
    }
    let scaled = hypotenuse(large * rescaling.factor, small * rescaling.factor);
    Ok((z.is_infinite()).select(large.constant(f64::INFINITY), scaled * rescaling.inverse))
}

#[inline(always)]
fn hypotenuse<S: Simd, V: Floats<S>>(large: V, small: V) -> V {
    let large_square = two_term::product(large, large);
    let root = small.fma(small, large_square.rounded).sqrt();
    let root_square = two_term::product(root, root);
    // The squares are within a factor of two, so their difference is exact.
    let remainder = small.fma(small, large_square.rounded - root_square.rounded)
        + (root_square.excess - large_square.excess);
    // The addend only keeps 0 / 0 away.
    let slope = root.constant(0.5) / (root + root.constant(V::MIN_NORMAL));
    remainder.fma(slope, root)
}
