//! Error-free sums and products.

use fearless_simd::prelude::*;

use crate::simd::Floats;

/// The value `rounded − excess`.
///
/// The error is kept negated because an exact operation then leaves `+0` in it, and subtracting
/// `+0` keeps the sign of a zero where adding it would not.
#[derive(Clone, Copy)]
pub struct TwoTerm<V> {
    pub rounded: V,
    pub excess: V,
}

/// Exact unless the product overflows or its last bits underflow.
#[inline(always)]
pub fn product<S: Simd, V: Floats<S>>(a: V, b: V) -> TwoTerm<V> {
    let rounded = a * b;
    let excess = (-a).fma(b, rounded);
    TwoTerm { rounded, excess }
}

/// Knuth's two-sum: exact unless it overflows.
#[inline(always)]
pub fn sum<S: Simd, V: Floats<S>>(a: V, b: V) -> TwoTerm<V> {
    let rounded = a + b;
    let b_share = rounded - a;
    let excess = ((rounded - b_share) - a) + (b_share - b);
    TwoTerm { rounded, excess }
}

/// Dekker's two-sum, for `|large| ≥ |small|`.
#[inline(always)]
pub fn ordered_sum<S: Simd, V: Floats<S>>(large: V, small: V) -> TwoTerm<V> {
    let rounded = large + small;
    let excess = (rounded - large) - small;
    TwoTerm { rounded, excess }
}

/// Whether `sum`, which is `a + b` rounded, lost nothing. Taking away the larger term is exact.
#[inline(always)]
pub fn is_exact_sum<S: Simd, V: Floats<S>>(sum: V, a: V, b: V) -> V::Mask {
    (sum - a).simd_eq(b) & (sum - b).simd_eq(a)
}

/// `a·b + c·d`, within `2u·|excess| + u²·|rounded|`. After cancellation `excess` may be the
/// larger term. Both are zero only if the value is. Also gives the lanes in which it is exact.
#[inline(always)]
pub fn dot<S: Simd, V: Floats<S>>(a: V, b: V, c: V, d: V) -> (TwoTerm<V>, V::Mask) {
    let (first, second) = (product(a, b), product(c, d));
    let high = sum(first.rounded, second.rounded);
    let low = first.excess + second.excess;
    let excess = high.excess + low;
    let exact =
        is_exact_sum(low, first.excess, second.excess) & is_exact_sum(excess, high.excess, low);
    (TwoTerm { excess, ..high }, exact)
}

/// `large² + small²`, within `4u²` of its value.
#[inline(always)]
pub fn sum_of_squares<S: Simd, V: Floats<S>>(large: V, small: V) -> TwoTerm<V> {
    let (first, second) = (product(large, large), product(small, small));
    let TwoTerm { rounded, excess } = ordered_sum(first.rounded, second.rounded);
    let excess = excess + (first.excess + second.excess);
    TwoTerm { rounded, excess }
}

/// `a·b + c·d` within `16u²` of its value however it cancels, with `rounded` the nearest number
/// to the pair; and the lanes in which the pair is exact.
///
/// If the sum of the rounded products is inexact they did not cancel, and `lost` is of order `u²`.
/// If it is exact, so is `low`, and the one rounding left is of a term below `u` of the value.
#[inline(always)]
pub fn accurate_dot<S: Simd, V: Floats<S>>(a: V, b: V, c: V, d: V) -> (TwoTerm<V>, V::Mask) {
    let (first, second) = (product(a, b), product(c, d));
    let high = sum(first.rounded, second.rounded);
    let errors = sum(first.excess, second.excess);
    let low = sum(high.excess, errors.rounded);
    let lost = errors.excess + low.excess;
    let total = sum(high.rounded, -low.rounded);
    let value = sum(total.rounded, -(total.excess - lost));
    let rounded = value.rounded.is_zero().select(high.rounded, value.rounded);
    (TwoTerm { rounded, ..value }, lost.is_zero())
}
