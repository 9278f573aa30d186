//! Sums and means: accumulated wide, and rounded once.

use crate::cpu::stage::{Fold, Reducer, Total};
use crate::dtype::DType;
use crate::math::extended::two_sum;
use crate::simd::pow2;

/// Fewer than 2^63 terms below this cannot overflow.
const HUGE: f64 = pow2(960);
const OVERFLOW_SCALE: f64 = pow2(-64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Finish {
    Sum,
    Mean,
    /// What rounding an `f64` sum loses; not finite if the sum is not.
    Residual,
}

pub fn reducer(finish: Finish, dtype: DType) -> Option<Reducer> {
    match (dtype.part(), finish) {
        (DType::Float64, _) => Some(Reducer::new(DoubleWordSum(finish), dtype)),
        (_, Finish::Residual) => None,
        (part, _) if part.is_inexact() => Some(Reducer::new(OneWordSum(finish), dtype)),
        (DType::Bool, _) | (_, Finish::Mean) => None,
        (_, Finish::Sum) => Some(Reducer::new(WrappingSum, dtype)),
    }
}

/// Each addition errs by at most 2^-53 of the total, far below the ε² of `f32`.
#[derive(Clone, Copy)]
struct OneWordSum(Finish);

impl Fold for OneWordSum {
    type Term = f32;
    type Word = f64;

    fn dtypes(self) -> (DType, DType) {
        (DType::Float32, DType::Float64)
    }

    #[inline(always)]
    fn add(self, total: Total<Self>, term: f32) -> Total<Self> {
        (total.0 + f64::from(term), 0.0)
    }

    #[inline(always)]
    fn merge(self, first: Total<Self>, second: Total<Self>) -> Total<Self> {
        (first.0 + second.0, 0.0)
    }

    #[inline(always)]
    fn finish(self, (sum, _): Total<Self>, terms: usize) -> f64 {
        match self.0 {
            Finish::Mean => sum / terms as f64,
            _ => sum,
        }
    }
}

/// Each addition errs by at most ε²/2 of the total, which holds only because the words are
/// renormalised every time. The high word is the rounded value of the two.
#[derive(Clone, Copy)]
struct DoubleWordSum(Finish);

impl Fold for DoubleWordSum {
    type Term = f64;
    type Word = f64;
    const TWO_WORDS: bool = true;

    fn dtypes(self) -> (DType, DType) {
        (DType::Float64, DType::Float64)
    }

    #[inline(always)]
    fn add(self, (high, low): Total<Self>, term: f64) -> Total<Self> {
        let (sum, error) = two_sum(high, term);
        let error = error + low;
        let error = if sum.abs() < f64::INFINITY {
            error
        } else {
            0.0
        };
        let high = sum + error;
        (high, error - (high - sum))
    }

    #[inline(always)]
    fn merge(self, first: Total<Self>, (high, low): Total<Self>) -> Total<Self> {
        let low = if high.abs() < f64::INFINITY { low } else { 0.0 };
        self.add(self.add(first, high), low)
    }

    #[inline(always)]
    fn finish(self, (high, low): Total<Self>, terms: usize) -> f64 {
        let terms = terms as f64;
        match self.0 {
            Finish::Residual if high.is_finite() => low,
            Finish::Residual => high,
            Finish::Mean => match high / terms {
                mean if mean.is_finite() => mean + ((-mean).mul_add(terms, high) + low) / terms,
                mean => mean,
            },
            _ => high,
        }
    }

    #[inline(always)]
    fn risks_overflow(self, term: f64) -> bool {
        (term.abs() >= HUGE) & (term.abs() < f64::INFINITY)
    }

    fn scaled_down(self, term: f64) -> f64 {
        term * OVERFLOW_SCALE
    }

    fn recovered(self, first: f64, scaled: f64) -> f64 {
        match first.is_finite() {
            true => first,
            false => scaled / OVERFLOW_SCALE,
        }
    }
}

#[derive(Clone, Copy)]
struct WrappingSum;

impl Fold for WrappingSum {
    type Term = i64;
    type Word = i64;

    fn dtypes(self) -> (DType, DType) {
        (DType::Int64, DType::Int64)
    }

    #[inline(always)]
    fn add(self, total: Total<Self>, term: i64) -> Total<Self> {
        (total.0.wrapping_add(term), 0)
    }

    #[inline(always)]
    fn merge(self, first: Total<Self>, second: Total<Self>) -> Total<Self> {
        self.add(first, second.0)
    }

    #[inline(always)]
    fn finish(self, total: Total<Self>, _: usize) -> i64 {
        total.0
    }
}
