//! complex128 estimates for any finite operands: exponents are worked apart from significands,
//! cancellation costs no accuracy, and true ties are recognised when the arithmetic was exact.

use fearless_simd::{f64x8, mask64x8, prelude::*};

use super::Complex;
use super::rounding::{round, round_ratio};
use super::rules::{Estimate, Lanes};
use crate::math::two_term::{self, TwoTerm};
use crate::simd::{Floats, pow2};

/// A term further below the other than this is raised to it: far inside the error bound, and it
/// still makes the sum inexact.
const WIDEST_GAP: f64 = 300.0;

/// `significand · 2^exponent`: a significand in `±[1, 2)`, or zero with a very low exponent.
#[derive(Clone, Copy)]
struct Split<S: Simd> {
    significand: f64x8<S>,
    exponent: f64x8<S>,
}

/// A sum of two products, as `value · 2^exponent`.
#[derive(Clone, Copy)]
struct Sum<S: Simd> {
    value: TwoTerm<f64x8<S>>,
    exponent: f64x8<S>,
    exact: mask64x8<S>,
}

#[inline(always)]
pub fn product<S: Simd>(x: Lanes<f64, S>, y: Lanes<f64, S>) -> Estimate<f64, S> {
    let (a, b, c, d) = (split::<S>(x.re), split(x.im), split(y.re), split(y.im));
    combine(
        round_sum(dot(a, c, b.negated(), d)),
        round_sum(dot(a, d, b, c)),
    )
}

#[inline(always)]
pub fn quotient<S: Simd>(x: Lanes<f64, S>, y: Lanes<f64, S>) -> Estimate<f64, S> {
    let (a, b, c, d) = (split::<S>(x.re), split(x.im), split(y.re), split(y.im));
    let norm = dot(c, c, d, d);
    combine(
        divide(dot(a, c, b, d), norm),
        divide(dot(b, c, a.negated(), d), norm),
    )
}

#[inline(always)]
fn combine<S: Simd>(re: (f64x8<S>, mask64x8<S>), im: (f64x8<S>, mask64x8<S>)) -> Estimate<f64, S> {
    Estimate {
        value: Complex::new(re.0, im.0),
        certain: re.1 & im.1,
    }
}

impl<S: Simd> Split<S> {
    #[inline(always)]
    fn negated(self) -> Self {
        Self {
            significand: -self.significand,
            ..self
        }
    }
}

#[inline(always)]
fn split<S: Simd>(part: f64x8<S>) -> Split<S> {
    let subnormal = part.abs().below(f64::MIN_POSITIVE);
    let normal = subnormal.select(part * pow2(64), part);
    let bias = subnormal.select(part.constant(1023.0 + 64.0), part.constant(1023.0));
    let significand = (normal.to_bits() & !f64::INFINITY.to_bits()) | 1.0_f64.to_bits();
    let zero = part.is_zero();
    Split {
        significand: zero.select(part, f64x8::from_bits(significand)),
        exponent: zero.select(part.constant(-1e4), normal.abs().exponent_field_less(bias)),
    }
}

/// `2^exponent`, for whole exponents of normal numbers.
#[inline(always)]
fn power_of_two<S: Simd>(exponent: f64x8<S>) -> f64x8<S> {
    f64x8::from_bits((exponent + (pow2(52) + 1023.0)).to_bits() << 52)
}

#[inline(always)]
fn dot<S: Simd>(p: Split<S>, q: Split<S>, r: Split<S>, s: Split<S>) -> Sum<S> {
    let (first, second) = (p.exponent + q.exponent, r.exponent + s.exponent);
    let exponent = first.max(second);
    let (value, exact) = two_term::accurate_dot(
        p.significand * power_of_two::<S>((first - exponent).max(-WIDEST_GAP)),
        q.significand,
        r.significand * power_of_two::<S>((second - exponent).max(-WIDEST_GAP)),
        s.significand,
    );
    Sum {
        value,
        exponent,
        exact,
    }
}

#[inline(always)]
fn round_sum<S: Simd>(sum: Sum<S>) -> (f64x8<S>, mask64x8<S>) {
    let (_, certain) = round::<S>(sum.value, sum.exponent.constant(1.0));
    scale::<S>(sum.value.rounded, sum.exponent, certain | sum.exact)
}

#[inline(always)]
fn divide<S: Simd>(top: Sum<S>, norm: Sum<S>) -> (f64x8<S>, mask64x8<S>) {
    let divisor = norm.value.rounded;
    let (estimate, certain) = round_ratio::<S>(top.value, norm.value, divisor.recip());

    // Long division in two steps. If it leaves nothing, the difference below is rounded once.
    let head = top.value.rounded / divisor;
    let rest = two_term::sum(head.fma(divisor, -top.value.rounded), top.value.excess);
    let tail = rest.rounded / divisor;
    let exact = (top.exact & norm.exact & norm.value.excess.is_zero())
        & (rest.excess.is_zero() & tail.fma(divisor, -rest.rounded).is_zero());

    let rounded = exact.select(head - tail, estimate);
    scale::<S>(rounded, top.exponent - norm.exponent, certain | exact)
}

/// `rounded · 2^exponent`. A subnormal result is rounded a second time, so it is certain only if
/// the neighbours of `rounded` give it too.
#[inline(always)]
fn scale<S: Simd>(
    rounded: f64x8<S>,
    exponent: f64x8<S>,
    certain: mask64x8<S>,
) -> (f64x8<S>, mask64x8<S>) {
    // `rounded` is zero or between 2^-110 and 2^4, so two steps reach anywhere, the first exactly.
    let exponent = exponent.max(-1300.0).min(1300.0);
    let first = exponent.max(-650.0).min(650.0);
    let halfway = rounded * power_of_two::<S>(first);
    let second = power_of_two::<S>(exponent - first);
    let result = halfway * second;
    let inner = halfway * (1.0 - f64::EPSILON) * second;
    let outer = halfway * (1.0 + f64::EPSILON) * second;
    let normal = result.abs().simd_gt(f64::MIN_POSITIVE);
    (result, certain & (normal | inner.simd_eq(outer)))
}
