//! A sum less 1, of terms from 0 to 1, as the logarithm of a sum of exponentials needs it.
//!
//! A 1 among the terms would swallow the digits of the others, so it is kept apart.

use crate::cpu::stage::{Fold, Reducer, Total};
use crate::dtype::DType;
use crate::math::extended::two_sum;

const SIGN: u64 = 1 << 63;

pub fn reducer(dtype: DType) -> Option<Reducer> {
    match dtype {
        DType::Float32 => Some(Reducer::new(Single, dtype)),
        DType::Float64 => Some(Reducer::new(Double, dtype)),
        _ => None,
    }
}

/// The words are the sum of the other terms, and the number of ones.
#[derive(Clone, Copy)]
struct Single;

impl Fold for Single {
    type Term = f32;
    type Word = f64;
    const TWO_WORDS: bool = true;

    fn dtypes(self) -> (DType, DType) {
        (DType::Float32, DType::Float64)
    }

    #[inline(always)]
    fn add(self, total: Total<Self>, term: f32) -> Total<Self> {
        let term = f64::from(term);
        let one = if term == 1.0 { 1.0 } else { 0.0 };
        self.merge(total, (term - one, one))
    }

    #[inline(always)]
    fn merge(self, first: Total<Self>, second: Total<Self>) -> Total<Self> {
        (first.0 + second.0, first.1 + second.1)
    }

    #[inline(always)]
    fn finish(self, (rest, ones): Total<Self>, _: usize) -> f64 {
        rest + (ones - 1.0)
    }
}

/// The sum takes both words. It leaves out the first 1, and its sign says that there was one.
#[derive(Clone, Copy)]
struct Double;

impl Fold for Double {
    type Term = f64;
    type Word = f64;
    const TWO_WORDS: bool = true;

    fn dtypes(self) -> (DType, DType) {
        (DType::Float64, DType::Float64)
    }

    #[inline(always)]
    fn add(self, (high, low): Total<Self>, term: f64) -> Total<Self> {
        let had_one = high.to_bits() & SIGN;
        let is_first = (term == 1.0) & (had_one == 0);
        let (sum, error) = two_sum(high.abs(), if is_first { 0.0 } else { term });
        let sign = if term == 1.0 { SIGN } else { had_one };
        (f64::from_bits(sum.to_bits() | sign), low + error)
    }

    #[inline(always)]
    fn merge(self, first: Total<Self>, second: Total<Self>) -> Total<Self> {
        let (x, y) = (first.0.to_bits(), second.0.to_bits());
        let (sum, error) = two_sum(first.0.abs(), second.0.abs());
        let (sum, next_error) = two_sum(sum, if x & y & SIGN == 0 { 0.0 } else { 1.0 });
        let high = f64::from_bits(sum.to_bits() | ((x | y) & SIGN));
        (high, first.1 + second.1 + error + next_error)
    }

    #[inline(always)]
    fn finish(self, (high, low): Total<Self>, _: usize) -> f64 {
        (high.abs() - f64::from(high.is_sign_positive())) + low
    }
}
