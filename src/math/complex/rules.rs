//! The rules of complex multiplication and division, in the order of `docs/functions.md`.
//!
//! Finite operands go through up to three methods, each for the lanes that the one before left in
//! doubt: a cheap estimate, a careful one, and exact integer arithmetic.

use fearless_simd::prelude::*;

use super::Complex;
use crate::math::coefficients::Coefficients;
use crate::math::{Pass, exact};
use crate::simd::{Floats, Real, align_stack};

pub type Lanes<R, S> = Complex<<R as Real>::Vector<S>>;
type Mask<R, S> = <<R as Real>::Vector<S> as SimdBase<S>>::Mask;

/// A product or quotient that is correctly rounded in the `certain` lanes.
pub struct Estimate<R: Real, S: Simd> {
    pub value: Lanes<R, S>,
    pub certain: Mask<R, S>,
}

/// The estimates for one precision of parts. Where `d` is zero they may give anything. For an
/// operand that is not finite, the cheap ones must be in doubt; the careful ones need not.
///
/// With `TIES`, a cheap one also settles true ties, where its arithmetic was exact. Beside a number
/// such as `1 + i` a third of the parts are ties. A cheap complex128 quotient then also
/// survives cancellation.
pub trait Precision: Real + Coefficients {
    fn cheap<S: Simd, const QUOTIENT: bool, const TIES: bool>(
        x: Lanes<Self, S>,
        y: Lanes<Self, S>,
    ) -> Estimate<Self, S>;

    /// The quotient in every lane, if all the divisors are such as `1 + i`.
    fn quotient_by_small<S: Simd>(x: Lanes<Self, S>, y: Lanes<Self, S>) -> Option<Lanes<Self, S>>;

    /// Whether the cheap ones would leave a lane in doubt, and be slowed by subnormals on the way.
    #[inline(always)]
    fn is_too_small<S: Simd>(_x: Lanes<Self, S>, _y: Lanes<Self, S>) -> bool {
        false
    }

    #[inline(always)]
    fn careful<S: Simd, const QUOTIENT: bool>(
        x: Lanes<Self, S>,
        y: Lanes<Self, S>,
    ) -> Estimate<Self, S> {
        Self::cheap::<S, QUOTIENT, true>(x, y)
    }
}

#[inline(always)]
pub fn multiply<S: Simd, P: Pass, R: Precision>(
    x: Lanes<R, S>,
    y: Lanes<R, S>,
) -> Result<Lanes<R, S>, P::GaveUp> {
    let real_factor = y.im.is_zero();
    // As with a mask, or weights.
    if real_factor.all_true() {
        return Ok(times_real_factor(x, y.re));
    }
    if !P::THOROUGH {
        let Estimate { value, certain } = R::cheap::<S, false, false>(x, y);
        let by_real = x.times_real(y.re);
        // The exception to the rule for a real factor can only replace a NaN.
        P::give_up_if((certain | (real_factor & !by_real.im.is_nan())).any_false())?;
        return Ok(value.replace_where(real_factor, by_real));
    }
    let value = beyond_doubt::<S, R, false>(x, y, real_factor);
    Ok(value.replace_where(real_factor, times_real_factor(x, y.re)))
}

#[inline(always)]
fn times_real_factor<S: Simd, V: Floats<S>>(x: Complex<V>, factor: V) -> Complex<V> {
    let Complex { re, im } = x.times_real(factor);
    Complex::new(re, (x.im.is_zero() & !factor.is_finite()).select(x.im, im))
}

/// The lanes in which `guard` is zero will be replaced, and may hold anything.
#[inline(always)]
pub fn divide<S: Simd, P: Pass, R: Precision>(
    x: Lanes<R, S>,
    y: Lanes<R, S>,
    guard: Option<Lanes<R, S>>,
) -> Result<Lanes<R, S>, P::GaveUp> {
    let real_divisor = y.im.is_zero();
    if real_divisor.all_true() {
        return Ok(by_real_divisor(x, y.re));
    }
    let value = if P::THOROUGH {
        match R::quotient_by_small(x, y) {
            Some(value) if !real_divisor.any_true() => return Ok(value),
            Some(value) => value,
            None => beyond_doubt::<S, R, true>(x, y, real_divisor),
        }
    } else {
        let Estimate { value, certain } = R::cheap::<S, true, false>(x, y);
        P::give_up_if((certain | real_divisor).any_false())?;
        // With no guard, scattered zeros would make this branch hard to predict.
        if let Some(guard) = guard
            && !(real_divisor & !guard.is_zero()).any_true()
        {
            return Ok(value);
        }
        value
    };
    Ok(value.replace_where(real_divisor, by_real_divisor(x, y.re)))
}

#[inline(always)]
fn by_real_divisor<S: Simd, V: Floats<S>>(x: Complex<V>, divisor: V) -> Complex<V> {
    Complex::new(x.re / divisor, x.im / divisor)
}

/// The product or quotient in every lane that is not `ignored`.
#[inline(always)]
fn beyond_doubt<S: Simd, R: Precision, const QUOTIENT: bool>(
    x: Lanes<R, S>,
    y: Lanes<R, S>,
    ignored: Mask<R, S>,
) -> Lanes<R, S> {
    let finite = x.is_finite() & y.is_finite();
    let all_finite = finite.all_true();
    if all_finite && R::is_too_small(x, y) {
        return settle::<S, R, QUOTIENT>(x, y, !ignored);
    }
    // Ties and NaN seldom come together, so data with either pays only for its own.
    let Estimate { mut value, certain } = match all_finite {
        true => R::cheap::<S, QUOTIENT, true>(x, y),
        false => R::cheap::<S, QUOTIENT, false>(x, y),
    };
    let doubtful = finite & !(certain | ignored);
    if doubtful.any_true() {
        value = settle::<S, R, QUOTIENT>(x, y, doubtful).replace_where(certain, value);
    }
    match (QUOTIENT, all_finite) {
        (_, true) => value,
        (true, false) => non_finite_quotient(x, y).replace_where(finite, value),
        (false, false) => non_finite_product(x, y).replace_where(finite, value),
    }
}

/// The correctly rounded product or quotient in the `doubtful` lanes.
#[inline(never)]
fn settle<S: Simd, R: Precision, const QUOTIENT: bool>(
    x: Lanes<R, S>,
    y: Lanes<R, S>,
    doubtful: Mask<R, S>,
) -> Lanes<R, S> {
    x.re.token().vectorize(
        #[inline(always)]
        || {
            align_stack();
            let Estimate { mut value, certain } = R::careful::<S, QUOTIENT>(x, y);
            let exactly = if QUOTIENT {
                exact::quotient
            } else {
                exact::product
            };
            let mut lanes = (doubtful & !certain).to_bitmask();
            while lanes != 0 {
                let i = lanes.trailing_zeros() as usize;
                let z = exactly(
                    Complex::new(x.re[i], x.im[i]),
                    Complex::new(y.re[i], y.im[i]),
                );
                (value.re[i], value.im[i]) = (z.re, z.im);
                lanes &= lanes - 1;
            }
            value
        },
    )
}

/// NaN parts become `+0`, and then an infinite number is boxed. Products with a boxed number are
/// exact, and a rounded sum has the sign of the exact one.
#[inline(always)]
fn direction<S: Simd, V: Floats<S>>(z: Complex<V>) -> Complex<V> {
    let numbers = Complex::new(
        z.re.zero_where(z.re.is_nan()),
        z.im.zero_where(z.im.is_nan()),
    );
    numbers.replace_where(z.is_infinite(), numbers.boxed())
}

#[inline(always)]
fn non_finite_product<S: Simd, V: Floats<S>>(x: Complex<V>, y: Complex<V>) -> Complex<V> {
    let (infinity, nan) = (x.re.constant(f64::INFINITY), x.re.constant(f64::NAN));
    let (p, q) = (direction(x), direction(y));
    Complex::new(p.re * q.re - p.im * q.im, p.re * q.im + p.im * q.re)
        .times_real((x.is_infinite() | y.is_infinite()).select(infinity, nan))
        .replace_where(x.im.is_zero(), y.times_real(x.re))
}

#[inline(always)]
fn non_finite_quotient<S: Simd, V: Floats<S>>(x: Complex<V>, y: Complex<V>) -> Complex<V> {
    let (infinity, nan) = (x.re.constant(f64::INFINITY), x.re.constant(f64::NAN));
    let zero = x.re.constant(0.0);
    let sums = direction(x).times_conjugate(direction(y));
    let zeros = Complex::new(zero.copysign(sums.re), zero.copysign(sums.im));
    sums.times_real((x.is_infinite() & y.is_finite()).select(infinity, nan))
        .replace_where(x.is_finite() & y.is_infinite(), zeros)
}
