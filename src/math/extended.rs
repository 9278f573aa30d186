//! Numbers with more digits, or more range, than a statistic's result has.
//!
//! A state is written once, for any [`Extended`] number. It runs in [`Single`] on 32-bit data and in
//! [`Double`] on 64-bit data, and in [`Scaled`] for the rows that those two cannot hold.

use std::ops::{Add, Sub};
use std::slice::{Iter, IterMut};

use fearless_simd::{f64x8, prelude::*};

use super::Unpipelined;
use super::log::{self, Reduced};
use super::scaling::{ldexp, power_of_two};
use crate::simd::{Floats, inline_if_fast, pow2};

pub const LANES: usize = 8;

/// A vector in memory.
pub type Word = [f64; LANES];

/// The rounded sum, and what it lost.
#[inline(always)]
pub fn two_sum<T: Copy + Add<Output = T> + Sub<Output = T>>(a: T, b: T) -> (T, T) {
    let sum = a + b;
    let share = sum - a;
    (sum, (a - (sum - share)) + (b - share))
}

#[inline(always)]
pub fn read<S: Simd>(simd: S, words: &mut Iter<'_, Word>) -> f64x8<S> {
    (*words.next().expect("a word")).simd_into(simd)
}

#[inline(always)]
pub fn write<S: Simd>(value: f64x8<S>, words: &mut IterMut<'_, Word>) {
    *words.next().expect("a word") = value.to_array();
}

/// What is known of a kind of number, whatever the instruction set.
pub trait Precision: Copy + Send + Sync + 'static {
    type Number<S: Simd>: Extended<S, Exact = <Self::Exact as Precision>::Number<S>>;
    /// For a sum of weights, of which `ddof` may leave only the last digits.
    type Exact: Precision;
    const WORDS: usize;
    /// Whether the terms may overflow or underflow in it.
    const MAY_LEAVE_RANGE: bool = false;
    const IS_SCALED: bool = false;
    /// Whether each weight is 0 or 1, so that their sums and their products with anything are exact.
    const HAS_MASK: bool = false;
    /// The weights are multiplied by two to this power, as they underflow far more often than they
    /// overflow: any that decay do.
    const RAISED: i32 = 0;

    /// A bound on the error of a sum of `run` terms over their sizes, in quarters of a result's ULP.
    fn error_of_run(run: f64) -> f64;
}

#[derive(Clone, Copy)]
pub struct InSingle<const HAS_MASK: bool = false>;
#[derive(Clone, Copy)]
pub struct InDouble<const HAS_MASK: bool = false>;
#[derive(Clone, Copy)]
pub struct InScaled;

impl<const HAS_MASK: bool> Precision for InSingle<HAS_MASK> {
    type Number<S: Simd> = Single<S>;
    type Exact = InDouble;
    const WORDS: usize = 1;
    const HAS_MASK: bool = HAS_MASK;

    fn error_of_run(run: f64) -> f64 {
        run * pow2(-53 + 26)
    }
}

impl<const HAS_MASK: bool> Precision for InDouble<HAS_MASK> {
    type Number<S: Simd> = Double<S>;
    type Exact = InDouble;
    const WORDS: usize = 2;
    const MAY_LEAVE_RANGE: bool = true;
    const HAS_MASK: bool = HAS_MASK;
    const RAISED: i32 = 256;

    fn error_of_run(run: f64) -> f64 {
        run * run * pow2(-106 + 55)
    }
}

impl Precision for InScaled {
    type Number<S: Simd> = Scaled<S>;
    type Exact = Self;
    const WORDS: usize = 3;
    const IS_SCALED: bool = true;

    fn error_of_run(_: f64) -> f64 {
        0.0
    }
}

/// Words of zeros are the number 0. Every method must be `#[inline(always)]`.
pub trait Extended<S: Simd>: Copy {
    type Exact: Extended<S>;

    fn read(simd: S, words: &mut Iter<'_, Word>) -> Self;
    fn write(self, words: &mut IterMut<'_, Word>);
    fn of(value: f64x8<S>) -> Self;
    fn of_exact(value: Self::Exact) -> Self;
    fn difference(a: f64x8<S>, b: f64x8<S>) -> Self;
    #[inline(always)]
    fn product(a: f64x8<S>, b: f64x8<S>) -> Self {
        Self::of(a).scaled_by(b)
    }
    fn plus(self, other: Self) -> Self;
    /// The sum; in fewer steps if both are counts, and so one word each.
    #[inline(always)]
    fn plus_weight(self, other: Self, are_counts: bool) -> Self {
        match are_counts {
            true => Self::of(self.leading() + other.leading()),
            false => self.plus(other),
        }
    }
    fn negated(self) -> Self;
    /// As the next four need it after a `plus`: with the leading word the rounded value.
    #[inline(always)]
    fn normalized(self) -> Self {
        self
    }
    fn times(self, other: Self) -> Self;
    #[inline(always)]
    fn scaled_by(self, factor: f64x8<S>) -> Self {
        self.times(Self::of(factor))
    }
    fn over(self, divisor: Self) -> Self;
    /// Only to the digits of one word.
    fn root(self) -> Self;
    /// It has the number's sign, and is zero or not finite where that is.
    fn leading(self) -> f64x8<S>;
    #[inline(always)]
    fn rounded(self) -> f64x8<S> {
        self.leading()
    }
    /// As `rounded`, of a finite number that need not be normalized.
    #[inline(always)]
    fn estimate(self) -> f64x8<S> {
        self.rounded()
    }
    /// Rounded, of two such numbers. It is faithful if the divisor's reciprocal is a normal number.
    #[inline(always)]
    fn estimate_over(self, divisor: Self) -> f64x8<S> {
        self.over(divisor).rounded()
    }
    fn widened(self) -> Scaled<S>;
    /// Times a positive factor. It need not be normalized.
    fn decayed(self, factor: Scaled<S>) -> Self;
}

/// Products of three 32-bit numbers are far within its range.
#[derive(Clone, Copy)]
pub struct Single<S: Simd>(f64x8<S>);

impl<S: Simd> Extended<S> for Single<S> {
    type Exact = Double<S>;

    #[inline(always)]
    fn read(simd: S, words: &mut Iter<'_, Word>) -> Self {
        Self(read(simd, words))
    }

    #[inline(always)]
    fn write(self, words: &mut IterMut<'_, Word>) {
        write(self.0, words);
    }

    #[inline(always)]
    fn of(value: f64x8<S>) -> Self {
        Self(value)
    }

    #[inline(always)]
    fn of_exact(value: Double<S>) -> Self {
        Self(value.estimate())
    }

    #[inline(always)]
    fn difference(a: f64x8<S>, b: f64x8<S>) -> Self {
        Self(a - b)
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }

    #[inline(always)]
    fn negated(self) -> Self {
        Self(-self.0)
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        Self(self.0 * other.0)
    }

    #[inline(always)]
    fn over(self, divisor: Self) -> Self {
        Self(self.0 / divisor.0)
    }

    #[inline(always)]
    fn root(self) -> Self {
        Self(self.0.sqrt())
    }

    #[inline(always)]
    fn leading(self) -> f64x8<S> {
        self.0
    }

    #[inline(always)]
    fn widened(self) -> Scaled<S> {
        Scaled::of(self.0)
    }

    #[inline(always)]
    fn decayed(self, factor: Scaled<S>) -> Self {
        Self(self.0 * factor.narrowed().high)
    }
}

/// `high + low`. In a sum the low word only gathers the errors of the high one, which halves the
/// work; a run of `n` additions then errs by `(n·u)²` (Ogita, Rump and Oishi's Sum2).
#[derive(Clone, Copy)]
pub struct Double<S: Simd> {
    high: f64x8<S>,
    low: f64x8<S>,
}

impl<S: Simd> Double<S> {
    /// An infinity leaves NaN in the low word.
    #[inline(always)]
    fn cleaned(self) -> Self {
        let low = self.low.zero_where(!self.low.is_finite());
        Self { low, ..self }
    }

    #[inline(always)]
    fn times_power(self, power: f64x8<S>) -> Self {
        let (high, low) = (self.high * power, self.low * power);
        Self { high, low }
    }
}

impl<S: Simd> Extended<S> for Double<S> {
    type Exact = Self;

    #[inline(always)]
    fn read(simd: S, words: &mut Iter<'_, Word>) -> Self {
        let (high, low) = (read(simd, words), read(simd, words));
        Self { high, low }
    }

    #[inline(always)]
    fn write(self, words: &mut IterMut<'_, Word>) {
        write(self.high, words);
        write(self.low, words);
    }

    #[inline(always)]
    fn of(high: f64x8<S>) -> Self {
        // The compiler drops an addition of -0, as it may not one of +0.
        let low = high.constant(-0.0);
        Self { high, low }
    }

    #[inline(always)]
    fn of_exact(value: Self) -> Self {
        value
    }

    #[inline(always)]
    fn difference(a: f64x8<S>, b: f64x8<S>) -> Self {
        let (high, low) = two_sum(a, -b);
        Self { high, low }
    }

    #[inline(always)]
    fn product(a: f64x8<S>, b: f64x8<S>) -> Self {
        let (high, low) = (a * b, a.fma(b, -(a * b)));
        Self { high, low }
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        let (high, error) = two_sum(self.high, other.high);
        let low = self.low + (error + other.low);
        Self { high, low }
    }

    #[inline(always)]
    fn negated(self) -> Self {
        let (high, low) = (-self.high, -self.low);
        Self { high, low }
    }

    #[inline(always)]
    fn normalized(self) -> Self {
        let (high, low) = two_sum(self.high, self.cleaned().low);
        Self { high, low }
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        let Self { high, low } = self.scaled_by(other.high);
        let low = self.high.fma(other.low, low);
        Self { high, low }
    }

    #[inline(always)]
    fn scaled_by(self, factor: f64x8<S>) -> Self {
        let high = self.high * factor;
        let low = self.low.fma(factor, self.high.fma(factor, -high));
        Self { high, low }
    }

    #[inline(always)]
    fn over(self, divisor: Self) -> Self {
        let high = self.high / divisor.high;
        let remainder = (-high).fma(divisor.high, self.high) + (-high).fma(divisor.low, self.low);
        let low = remainder / divisor.high;
        Self { high, low }.normalized()
    }

    #[inline(always)]
    fn root(self) -> Self {
        Self::of(self.high.sqrt())
    }

    #[inline(always)]
    fn leading(self) -> f64x8<S> {
        self.high
    }

    #[inline(always)]
    fn estimate(self) -> f64x8<S> {
        self.high + self.low
    }

    #[inline(always)]
    fn estimate_over(self, divisor: Self) -> f64x8<S> {
        let reciprocal = self.high.constant(1.0) / divisor.estimate();
        let first = self.estimate() * reciprocal;
        let remainder = (-first).fma(divisor.high, self.high) + (-first).fma(divisor.low, self.low);
        remainder.fma(reciprocal, first)
    }

    #[inline(always)]
    fn widened(self) -> Scaled<S> {
        Scaled::new(self, self.high.constant(0.0))
    }

    #[inline(always)]
    fn decayed(self, factor: Scaled<S>) -> Self {
        self.times(factor.narrowed())
    }
}

/// Beyond the exponent of any exponential or decayed weight: that of infinity and NaN, and negated,
/// of 0.
const END: f64 = pow2(48);

/// A state in two words whose weights have decayed is within bounds while its sums are above this.
pub const FADED: f64 = pow2(-250);

/// `digits · 2^exponent`, always normalized. The digits are near 1, and the exponent is even, so
/// that a root can halve it.
#[derive(Clone, Copy)]
pub struct Scaled<S: Simd> {
    digits: Double<S>,
    exponent: f64x8<S>,
}

impl<S: Simd> Scaled<S> {
    #[inline(always)]
    fn new(digits: Double<S>, exponent: f64x8<S>) -> Self {
        let simd = exponent.token();
        inline_if_fast(
            simd,
            #[inline(always)]
            || Self::near_one(digits, exponent),
        )
    }

    #[inline(always)]
    fn near_one(digits: Double<S>, exponent: f64x8<S>) -> Self {
        let digits = digits.normalized();
        let Double { high, .. } = digits;
        let own = high.abs().exponent_field_less(high.constant(1023.0));
        let half = (own * high.constant(0.5)).floor();
        let half = half.max(high.constant(-511.0)).min(high.constant(511.0));
        let exponent = (high.is_finite()).select(exponent + half + half, high.constant(END));
        Self {
            digits: digits.times_power(power_of_two(-(half + half))),
            exponent: high.is_zero().select(high.constant(-END), exponent),
        }
    }

    /// Times two to an even power.
    #[inline(always)]
    pub fn times_two_to(self, power: i32) -> Self {
        self.times_four_to(self.exponent.constant((power / 2).into()))
    }

    #[inline(always)]
    pub fn times_four_to(self, power: f64x8<S>) -> Self {
        Self::new(self.digits, self.exponent + power + power)
    }

    /// Of a positive number: it is 0 below the range, and finite above it.
    #[inline(always)]
    pub fn narrowed(self) -> Double<S> {
        let (is_lost, most) = (self.exponent.below(-1000.0), self.exponent.constant(1000.0));
        let power = power_of_two(self.exponent.min(most)).zero_where(is_lost);
        self.digits.times_power(power)
    }

    /// Of a positive, finite number.
    #[inline(always)]
    pub fn log(self) -> f64x8<S> {
        let Reduced { k, f, .. } = log::reduce(self.digits.high);
        let (high, low) = log::evaluate(k + self.exponent, f, Unpipelined);
        high + (low + self.digits.low / self.digits.high)
    }

    /// Its digits for an exponent that is at least its own.
    #[inline(always)]
    fn aligned(self, exponent: f64x8<S>) -> Double<S> {
        let gap = self.exponent - exponent;
        let is_lost = gap.below(-900.0);
        let power = power_of_two(gap.zero_where(is_lost)).zero_where(is_lost);
        self.digits.times_power(power)
    }
}

impl<S: Simd> Extended<S> for Scaled<S> {
    type Exact = Self;

    #[inline(always)]
    fn read(simd: S, words: &mut Iter<'_, Word>) -> Self {
        let (digits, exponent) = (Double::read(simd, words), read(simd, words));
        let exponent = (digits.high.is_zero()).select(exponent.constant(-END), exponent);
        Self { digits, exponent }
    }

    #[inline(always)]
    fn write(self, words: &mut IterMut<'_, Word>) {
        self.digits.write(words);
        write(self.exponent, words);
    }

    #[inline(always)]
    fn of(value: f64x8<S>) -> Self {
        Double::of(value).widened()
    }

    #[inline(always)]
    fn of_exact(value: Self) -> Self {
        value
    }

    #[inline(always)]
    fn difference(a: f64x8<S>, b: f64x8<S>) -> Self {
        let overflows = !(a - b).is_finite();
        let scale = overflows.select(a.constant(0.25), a.constant(1.0));
        let exponent = a.constant(2.0).zero_where(!overflows);
        Self::new(Double::difference(a * scale, b * scale), exponent)
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        let simd = self.exponent.token();
        inline_if_fast(
            simd,
            #[inline(always)]
            || {
                let exponent = self.exponent.max(other.exponent);
                let sum = self.aligned(exponent).plus(other.aligned(exponent));
                Self::new(sum, exponent)
            },
        )
    }

    #[inline(always)]
    fn negated(self) -> Self {
        let digits = self.digits.negated();
        Self { digits, ..self }
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        let exponent = self.exponent + other.exponent;
        Self::new(self.digits.times(other.digits), exponent)
    }

    #[inline(always)]
    fn over(self, divisor: Self) -> Self {
        let exponent = self.exponent - divisor.exponent;
        Self::new(self.digits.over(divisor.digits), exponent)
    }

    #[inline(always)]
    fn root(self) -> Self {
        let exponent = self.exponent * self.exponent.constant(0.5);
        let digits = self.digits.root();
        Self { digits, exponent }
    }

    #[inline(always)]
    fn leading(self) -> f64x8<S> {
        self.digits.high
    }

    #[inline(always)]
    fn rounded(self) -> f64x8<S> {
        ldexp(self.digits.high, self.exponent)
    }

    #[inline(always)]
    fn widened(self) -> Self {
        self
    }

    #[inline(always)]
    fn decayed(self, factor: Self) -> Self {
        let exponent = (self.exponent + factor.exponent).max(self.exponent.constant(-END / 2.0));
        Self::new(self.digits.times(factor.digits), exponent)
    }
}
