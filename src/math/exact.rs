//! Correctly rounded complex products and quotients in integer arithmetic, one number at a time.
//!
//! The last resort, for finite operands whose result is too near a tie for the vector code.

use num_bigint::{BigInt, BigUint, Sign};
use num_integer::Integer;

use super::Complex;
use crate::simd::{Real, pow2};

pub fn product<R: Real>(x: Complex<R>, y: Complex<R>) -> Complex<R> {
    let [a, b, c, d]: [f64; 4] = [x.re, x.im, y.re, y.im].map(Into::into);
    let one = Dyadic::from(1.0);
    Complex::new(dot_over([a, c, -b, d], &one), dot_over([a, d, b, c], &one))
}

/// `y` must not be zero.
pub fn quotient<R: Real>(x: Complex<R>, y: Complex<R>) -> Complex<R> {
    let [a, b, c, d]: [f64; 4] = [x.re, x.im, y.re, y.im].map(Into::into);
    let norm = Dyadic::dot([c, c, d, d]);
    Complex::new(
        dot_over([a, c, b, d], &norm),
        dot_over([b, c, -a, d], &norm),
    )
}

/// The value `integer · 2^exponent`.
struct Dyadic {
    integer: BigInt,
    exponent: i64,
}

impl From<f64> for Dyadic {
    fn from(value: f64) -> Self {
        let field = (value.abs().to_bits() >> 52) as i64;
        let fraction = (value.to_bits() & ((1 << 52) - 1)) as i64;
        let magnitude = fraction | (i64::from(field != 0) << 52);
        Self {
            integer: BigInt::from(if value < 0.0 { -magnitude } else { magnitude }),
            exponent: field.max(1) - 1075,
        }
    }
}

impl Dyadic {
    fn dot(factors: [f64; 4]) -> Self {
        let [p, q, r, s] = factors.map(Self::from);
        let (first, second) = (p.exponent + q.exponent, r.exponent + s.exponent);
        let exponent = first.min(second);
        let integer = ((p.integer * q.integer) << (first - exponent))
            + ((r.integer * s.integer) << (second - exponent));
        Self { integer, exponent }
    }
}

/// `(p·q + r·s) / divisor` for a positive divisor, rounded once.
fn dot_over<R: Real>(factors: [f64; 4], divisor: &Dyadic) -> R {
    let dividend = Dyadic::dot(factors);
    let magnitude = || {
        let (top, bottom) = (dividend.integer.magnitude(), divisor.integer.magnitude());
        round_ratio::<R>(top, bottom, dividend.exponent - divisor.exponent)
    };
    let [p, q, r, s] = factors;
    R::nearest(match dividend.integer.sign() {
        Sign::Plus => magnitude(),
        Sign::Minus => -magnitude(),
        Sign::NoSign if (p * q).is_sign_negative() && (r * s).is_sign_negative() => -0.0,
        Sign::NoSign => 0.0,
    })
}

/// `top / bottom · 2^exponent` rounded to the precision of `R`, though not to its upper limit.
fn round_ratio<R: Real>(top: &BigUint, bottom: &BigUint, exponent: i64) -> f64 {
    // A quotient of 60 or 61 bits, made odd if it is inexact, rounds as the ratio does.
    let shift = 60 + bottom.bits() as i64 - top.bits() as i64;
    let (quotient, remainder) = (top << shift.max(0)).div_rem(&(bottom << (-shift).max(0)));
    let quotient = quotient.iter_u64_digits().next().unwrap_or(0);
    let sticky = quotient | u64::from(remainder != BigUint::ZERO);
    let exponent = exponent - shift;

    let leading = exponent + i64::from(sticky.ilog2());
    let last_place = leading.max(i64::from(1 - R::MAX_EXPONENT)) - i64::from(R::FRACTION_BITS);
    let dropped = (last_place - exponent).min(63);
    let kept = (sticky + (1 << (dropped - 1)) - 1 + ((sticky >> dropped) & 1)) >> dropped;
    let scale = last_place.min(1100) as i32;
    kept as f64 * pow2(scale / 2) * pow2(scale - scale / 2)
}
