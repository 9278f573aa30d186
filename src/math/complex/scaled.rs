//! complex128 estimates for any finite operands: exponents are worked apart from significands,
//! cancellation costs no accuracy, and true ties are recognised when the arithmetic was exact.

use fearless_simd::{f64x8, mask64x8, prelude::*};

use super::Complex;
use super::rounding::{ends, ratio};
use super::rules::{Estimate, Lanes};
use crate::math::scaling::power_of_two;
use crate::math::two_term::{self, TwoTerm};
use crate::simd::{Floats, pow2};

/// A term further below the other than this is raised to it: far inside the error bound, and it
/// still makes the sum inexact.
const WIDEST_GAP: f64 = 300.0;

/// Well above the `16u²` of a sum, and the `200u²` of a quotient.
const REST_ERROR: f64 = pow2(-90);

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
    // Times 2^1022, but with no arithmetic on a subnormal, which some processors take long over.
    let raised = f64x8::from_bits(part.to_bits() | 1.0_f64.to_bits());
    let normal = subnormal.select(raised - part.constant(1.0).copysign(part), part);
    let bias = subnormal.select(part.constant(1023.0 + 1022.0), part.constant(1023.0));
    let significand = (normal.to_bits() & !f64::INFINITY.to_bits()) | 1.0_f64.to_bits();
    let zero = part.is_zero();
    Split {
        significand: zero.select(part, f64x8::from_bits(significand)),
        exponent: zero.select(part.constant(-1e4), normal.abs().exponent_field_less(bias)),
    }
}

#[inline(always)]
fn dot<S: Simd>(p: Split<S>, q: Split<S>, r: Split<S>, s: Split<S>) -> Sum<S> {
    let (first, second) = (p.exponent + q.exponent, r.exponent + s.exponent);
    let exponent = first.max(second);
    let (value, exact) = two_term::accurate_dot(
        p.significand * power_of_two::<S, _>((first - exponent).max(-WIDEST_GAP)),
        q.significand,
        r.significand * power_of_two::<S, _>((second - exponent).max(-WIDEST_GAP)),
        s.significand,
    );
    Sum {
        value,
        exponent,
        exact,
    }
}

/// A part that has been rounded to 53 bits, and is yet to be scaled.
struct Rounded<S: Simd> {
    value: f64x8<S>,
    /// The true part less `value`, within `REST_ERROR` of `value`.
    rest: f64x8<S>,
    /// Where `value` is correctly rounded, and where `rest` has the true sign as well.
    certain: mask64x8<S>,
    exact: mask64x8<S>,
}

#[inline(always)]
fn round_sum<S: Simd>(sum: Sum<S>) -> (f64x8<S>, mask64x8<S>) {
    let [near, far] = ends::<S>(sum.value, sum.exponent.constant(1.0));
    let rounded = Rounded {
        value: sum.value.rounded,
        rest: -sum.value.excess,
        certain: near.simd_eq(far) | sum.exact,
        exact: sum.exact,
    };
    scale::<S>(rounded, sum.exponent)
}

#[inline(always)]
fn divide<S: Simd>(top: Sum<S>, norm: Sum<S>) -> (f64x8<S>, mask64x8<S>) {
    let (divisor, inverse) = (norm.value.rounded, norm.value.rounded.recip());
    let estimate = ratio::<S>(top.value, norm.value, inverse);
    let [near, far] = ends::<S>(estimate, inverse);

    // Long division in two steps. If it leaves nothing, the difference below is rounded once.
    let head = top.value.rounded / divisor;
    let rest = two_term::sum(head.fma(divisor, -top.value.rounded), top.value.excess);
    let tail = rest.rounded / divisor;
    let exact = (top.exact & norm.exact & norm.value.excess.is_zero())
        & (rest.excess.is_zero() & tail.fma(divisor, -rest.rounded).is_zero());

    let value = exact.select(head - tail, near);
    let estimated_rest = (-estimate.excess).fma(inverse, estimate.rounded - value);
    let rounded = Rounded {
        value,
        rest: exact.select((head - value) - tail, estimated_rest),
        certain: near.simd_eq(far) | exact,
        exact,
    };
    scale::<S>(rounded, top.exponent - norm.exponent)
}

/// The part times `2^exponent`, and where that is certain. A subnormal is rounded a second time,
/// which goes wrong only from a tie: there the rest decides.
#[inline(always)]
fn scale<S: Simd>(part: Rounded<S>, exponent: f64x8<S>) -> (f64x8<S>, mask64x8<S>) {
    // The value is zero or between 2^-110 and 2^4. In units of the least normal number, adding 1
    // rounds a subnormal, and leaves its bits at the end.
    let magnitude = part.value.abs();
    let in_units = magnitude * power_of_two::<S, _>((exponent + 1022.0).max(-300.0).min(300.0));
    let (is_subnormal, carried) = (in_units.below(1.0), in_units + 1.0);
    let lost = in_units - (carried - 1.0);
    let is_tie = is_subnormal & lost.abs().simd_eq(f64::EPSILON / 2.0);
    let outwards = part.rest * part.value.constant(1.0).copysign(part.value);
    let turns = is_tie & (outwards * lost).simd_gt(0.0);
    let bits = turns.select(carried + (lost + lost), carried).to_bits() - 1.0_f64.to_bits();
    let subnormal = f64x8::from_bits(bits).copysign(part.value);
    let is_decided = !is_tie | part.exact | part.rest.abs().simd_gt(magnitude * REST_ERROR);

    // Two steps reach anywhere, the first exactly.
    let exponent = exponent.max(-1300.0).min(1300.0).zero_where(is_subnormal);
    let first = exponent.max(-650.0).min(650.0);
    let normal = part.value * power_of_two::<S, _>(first) * power_of_two::<S, _>(exponent - first);
    (
        is_subnormal.select(subnormal, normal),
        part.certain & is_decided,
    )
}
