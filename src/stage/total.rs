//! Wide running totals, and how they become results.
#![allow(unsafe_code)]

use std::ops::Range;

use half::{bf16, f16};

use super::cast::round_to_odd;
use super::{Element, Error, resize};
use crate::dtype::DType;
use crate::simd::pow2;

/// If an `f64` sum may have overflowed on the way, it is taken again with its terms times this.
pub const OVERFLOW_SCALE: f64 = pow2(-64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Mean,
    /// What rounding an `f64` sum loses; not finite if the sum is not.
    Residual,
}

/// The type in which terms of `element` reach a total, which holds them exactly.
pub fn term_type(element: Element) -> Element {
    match element.dtype {
        DType::Float16 | DType::BFloat16 => Element::of(DType::Float32),
        DType::Bool | DType::Integer(_) => Element {
            dtype: DType::Integer(8),
            ..element
        },
        _ => element,
    }
}

/// A high word, and for `f64` terms a low one. An integer keeps its bits in the high word.
pub type Total = (f64, f64);

pub trait Term: bytemuck::Pod {
    /// Whether the low word is used.
    const COMPENSATED: bool = false;

    fn add_to(self, total: Total) -> Total;
    fn merge(first: Total, second: Total) -> Total;
}

/// Each addition errs by at most 2^-53 of the total, far below the ε² of `f32`.
impl Term for f32 {
    #[inline(always)]
    fn add_to(self, total: Total) -> Total {
        (total.0 + f64::from(self), 0.0)
    }

    #[inline(always)]
    fn merge(first: Total, second: Total) -> Total {
        (first.0 + second.0, 0.0)
    }
}

/// A double-word sum. Each addition errs by at most ε²/2 of the total, which holds only because the
/// words are renormalised every time. The high word is the rounded value of the two.
impl Term for f64 {
    const COMPENSATED: bool = true;

    #[inline(always)]
    fn add_to(self, (high, low): Total) -> Total {
        let sum = high + self;
        let share = sum - high;
        let error = ((high - (sum - share)) + (self - share)) + low;
        let error = if sum.abs() < f64::INFINITY {
            error
        } else {
            0.0
        };
        let high = sum + error;
        (high, error - (high - sum))
    }

    #[inline(always)]
    fn merge(first: Total, (high, low): Total) -> Total {
        let low = if high.abs() < f64::INFINITY { low } else { 0.0 };
        low.add_to(high.add_to(first))
    }
}

impl Term for u64 {
    #[inline(always)]
    fn add_to(self, total: Total) -> Total {
        (f64::from_bits(total.0.to_bits().wrapping_add(self)), 0.0)
    }

    #[inline(always)]
    fn merge(first: Total, second: Total) -> Total {
        second.0.to_bits().add_to(first)
    }
}

/// Calls a function that is generic over [`Term`] for the terms of an element.
macro_rules! with_term {
    ($element:expr, |$term:ident| $call:expr) => {
        match $element.part().dtype {
            DType::Float64 => {
                type $term = f64;
                $call
            }
            DType::Bool | DType::Integer(_) => {
                type $term = u64;
                $call
            }
            _ => {
                type $term = f32;
                $call
            }
        }
    };
}
pub(super) use with_term;

/// One total for each real part of some results.
pub struct Totals {
    pub element: Element,
    high: Vec<f64>,
    /// Empty unless the terms are compensated.
    low: Vec<f64>,
}

/// Some totals, with their words apart so that loops over them vectorise.
pub struct Words<'a> {
    pub high: &'a mut [f64],
    pub low: &'a mut [f64],
}

impl Words<'_> {
    #[inline(always)]
    pub fn get<T: Term>(&self, index: usize) -> Total {
        let low = if T::COMPENSATED { self.low[index] } else { 0.0 };
        (self.high[index], low)
    }

    #[inline(always)]
    pub fn set<T: Term>(&mut self, index: usize, (high, low): Total) {
        self.high[index] = high;
        if T::COMPENSATED {
            self.low[index] = low;
        }
    }

    #[inline(always)]
    pub fn slice<T: Term>(&mut self, start: usize, len: usize) -> Words<'_> {
        Words {
            high: &mut self.high[start..][..len],
            low: match T::COMPENSATED {
                true => &mut self.low[start..][..len],
                false => &mut [],
            },
        }
    }

    /// Merges `len` totals from `from` on into the first `len`.
    #[inline(always)]
    pub fn fold<T: Term>(&mut self, from: usize, len: usize) {
        let (high, other_high) = self.high.split_at_mut(from);
        let (low, other_low) = self.low.split_at_mut(from * usize::from(T::COMPENSATED));
        let (mut first, mut second) = (
            Words { high, low },
            Words {
                high: other_high,
                low: other_low,
            },
        );
        let (mut first, second) = (first.slice::<T>(0, len), second.slice::<T>(0, len));
        for i in 0..len {
            first.set::<T>(i, T::merge(first.get::<T>(i), second.get::<T>(i)));
        }
    }
}

/// How totals become results.
#[derive(Clone, Copy)]
pub struct Rounding {
    pub reduction: Reduction,
    pub terms: usize,
    /// The terms were scaled, and only results that are not finite are to be replaced.
    pub scaled: bool,
}

impl Totals {
    pub fn new(element: Element) -> Self {
        Self {
            element,
            high: Vec::new(),
            low: Vec::new(),
        }
    }

    /// Makes it a zero for each part of `results` results.
    pub fn reset(&mut self, results: usize) -> Result<(), Error> {
        let len = results * self.element.parts();
        self.high.clear();
        self.low.clear();
        if with_term!(self.element, |T| T::COMPENSATED) {
            resize(&mut self.low, len)?;
        }
        resize(&mut self.high, len)
    }

    #[inline(always)]
    pub fn words(&mut self) -> Words<'_> {
        Words {
            high: &mut self.high,
            low: &mut self.low,
        }
    }

    /// Overwrites the totals of the results from `first` on.
    pub fn copy_from(&mut self, first: usize, source: &Self) {
        let start = first * self.element.parts();
        self.high[start..][..source.high.len()].copy_from_slice(&source.high);
        if !source.low.is_empty() {
            self.low[start..][..source.low.len()].copy_from_slice(&source.low);
        }
    }

    /// Merges each later run of `results` results into the first, in order, and drops them.
    pub fn merge_runs(&mut self, results: usize) {
        let len = results * self.element.parts();
        for from in (len..self.high.len()).step_by(len) {
            with_term!(self.element, |T| self.words().fold::<T>(from, len));
        }
        self.high.truncate(len);
        self.low.truncate(len);
    }

    /// # Safety
    /// `output` must have aligned room for all the results; if `scaled`, it must hold some.
    pub unsafe fn store(&self, rounding: Rounding, output: *mut u8) {
        let all = 0..self.high.len();
        let bits = |i: usize| self.high[i].to_bits();
        // SAFETY: the caller's conditions, with the type of a part.
        unsafe {
            match self.element.part().dtype {
                DType::Float64 => self.store_doubles(rounding, output.cast()),
                DType::Bool | DType::Integer(1) => store(output, all, |i| bits(i) as u8),
                DType::Integer(2) => store(output, all, |i| bits(i) as u16),
                DType::Integer(4) => store(output, all, |i| bits(i) as u32),
                DType::Integer(_) => store(output, all, bits),
                DType::Float16 => {
                    self.store_narrow(rounding, output, |x| f16::from_f32(round_to_odd(x)));
                }
                DType::BFloat16 => {
                    self.store_narrow(rounding, output, |x| bf16::from_f32(round_to_odd(x)));
                }
                _ => self.store_narrow(rounding, output, |x| x as f32),
            }
        }
    }

    unsafe fn store_narrow<R>(
        &self,
        rounding: Rounding,
        output: *mut u8,
        round: impl Fn(f64) -> R,
    ) {
        let (high, terms) = (&self.high[..], rounding.terms as f64);
        // SAFETY: the caller's conditions.
        unsafe {
            match rounding.reduction {
                Reduction::Mean => store(output, 0..high.len(), |i| round(high[i] / terms)),
                _ => store(output, 0..high.len(), |i| round(high[i])),
            }
        }
    }

    unsafe fn store_doubles(&self, rounding: Rounding, output: *mut f64) {
        let terms = rounding.terms as f64;
        for (i, (&high, &low)) in self.high.iter().zip(&self.low).enumerate() {
            let result = match rounding.reduction {
                Reduction::Sum => high,
                Reduction::Residual if high.is_finite() => low,
                Reduction::Residual => high,
                Reduction::Mean => match high / terms {
                    mean if mean.is_finite() => mean + ((-mean).mul_add(terms, high) + low) / terms,
                    mean => mean,
                },
            };
            // SAFETY: the caller's conditions.
            unsafe {
                if !rounding.scaled {
                    output.add(i).write(result);
                } else if !output.add(i).read().is_finite() {
                    output.add(i).write(result / OVERFLOW_SCALE);
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn store<R>(output: *mut u8, indices: Range<usize>, result: impl Fn(usize) -> R) {
    for i in indices {
        // SAFETY: the caller's pointer, for these indices.
        unsafe { output.cast::<R>().add(i).write(result(i)) };
    }
}
