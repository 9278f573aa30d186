//! Sums and means: accumulated wide, and rounded once.

use std::marker::PhantomData;

use crate::cpu::stage::{Fold, Reducer, Total};
use crate::dtype::DType;
use crate::math::extended::two_sum;
use crate::simd::{Real, pow2};
use crate::storage::Storage;

/// Fewer than 2^63 terms below this cannot overflow.
const HUGE: f64 = pow2(960);
const OVERFLOW_SCALE: f64 = pow2(-64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Finish {
    Sum,
    Mean,
    /// What rounding an `f64` sum loses; not finite if the sum is not.
    Residual,
    /// A sum of `f64` in one word, for terms that come of narrower numbers.
    Rough,
    /// As `Sum` and `Residual`, by [`LooseSum`].
    Loose,
    LooseResidual,
}

pub fn reducer(finish: Finish, dtype: DType) -> Option<Reducer> {
    match (dtype.part(), finish) {
        (DType::Float64, Finish::Rough) => {
            Some(Reducer::new(OneWordSum::<f64>(finish, PhantomData), dtype))
        }
        (DType::Float64, Finish::Loose | Finish::LooseResidual) => {
            Some(Reducer::new(LooseSum(finish), dtype))
        }
        (DType::Float64, _) => Some(Reducer::new(DoubleWordSum(finish), dtype)),
        (_, Finish::Residual | Finish::Rough | Finish::Loose | Finish::LooseResidual) => None,
        (part, _) if part.is_inexact() => {
            Some(Reducer::new(OneWordSum::<f32>(finish, PhantomData), dtype))
        }
        (DType::Bool, _) | (_, Finish::Mean) => None,
        (_, Finish::Sum) => Some(Reducer::new(WrappingSum, dtype)),
    }
}

/// Each addition errs by at most 2^-53 of the total, far below the ε² of `f32`.
#[derive(Clone, Copy)]
struct OneWordSum<T>(Finish, PhantomData<T>);

impl<T: Real + Storage + Send + Sync> Fold for OneWordSum<T> {
    type Term = T;
    type Word = f64;
    type Result = f64;

    fn dtypes(self) -> (DType, DType) {
        (T::DTYPE, DType::Float64)
    }

    #[inline(always)]
    fn identity(self) -> f64 {
        0.0
    }

    #[inline(always)]
    fn add(self, total: Total<Self>, term: T) -> Total<Self> {
        (total.0 + term.into(), 0.0)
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

    fn as_results(self, high: &[f64]) -> Option<&[f64]> {
        (self.0 != Finish::Mean).then_some(high)
    }
}

/// Each addition errs by at most ε²/2 of the total, which holds only because the words are
/// renormalised every time. The high word is the rounded value of the two.
#[derive(Clone, Copy)]
struct DoubleWordSum(Finish);

impl Fold for DoubleWordSum {
    type Term = f64;
    type Word = f64;
    type Result = f64;
    const TWO_WORDS: bool = true;

    fn dtypes(self) -> (DType, DType) {
        (DType::Float64, DType::Float64)
    }

    #[inline(always)]
    fn identity(self) -> f64 {
        0.0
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

/// The low word only gathers the errors of the high one, which halves the work. A run of `n`
/// additions then errs by `n²ε²/8` of the total, and an overflow on the way is not recovered.
#[derive(Clone, Copy)]
struct LooseSum(Finish);

impl Fold for LooseSum {
    type Term = f64;
    type Word = f64;
    type Result = f64;
    const TWO_WORDS: bool = true;

    fn dtypes(self) -> (DType, DType) {
        (DType::Float64, DType::Float64)
    }

    #[inline(always)]
    fn identity(self) -> f64 {
        0.0
    }

    #[inline(always)]
    fn add(self, (high, low): Total<Self>, term: f64) -> Total<Self> {
        let (sum, error) = two_sum(high, term);
        (sum, low + error)
    }

    #[inline(always)]
    fn merge(self, (high, low): Total<Self>, second: Total<Self>) -> Total<Self> {
        self.add((high, low + second.1), second.0)
    }

    #[inline(always)]
    fn finish(self, (high, low): Total<Self>, _: usize) -> f64 {
        let (sum, error) = two_sum(high, low);
        match self.0 {
            _ if !high.is_finite() => high,
            Finish::LooseResidual => error,
            _ => sum,
        }
    }
}

#[derive(Clone, Copy)]
struct WrappingSum;

impl Fold for WrappingSum {
    type Term = i64;
    type Word = i64;
    type Result = i64;

    fn dtypes(self) -> (DType, DType) {
        (DType::Int64, DType::Int64)
    }

    #[inline(always)]
    fn identity(self) -> i64 {
        0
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
