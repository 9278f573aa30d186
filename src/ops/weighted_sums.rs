//! The state of a weighted sum, and with the sum of its weights, of a mean.

use std::marker::PhantomData;
use std::slice::{Iter, IterMut};

use fearless_simd::{f64x8, mask64x8, prelude::*};

use crate::cpu::stage::{Aggregation, Kernels, Options, State, Statistic};
use crate::math::extended::{
    Extended, FADED, InDouble, InScaled, InSingle, Precision, Scaled, Word, read, write,
};
use crate::simd::{Floats, pow2};

/// A norm may be out of range where a quotient by it is not. So it is given times a `scale`, a power
/// of two by which the dividend is to be multiplied too.
pub const SUM: Statistic = Statistic {
    results: &[
        "sum",
        "scaled_sum",
        "scale_of_sum",
        "scaled_root",
        "scale_of_root",
        "negated_sum",
    ],
    words: &["sum.high", "sum.low", "sum.exponent"],
    kernels: kernels::<false>,
};

pub const MEAN: Statistic = Statistic {
    results: &["mean"],
    words: &[
        "sum.high",
        "sum.low",
        "sum.exponent",
        "weight.high",
        "weight.low",
        "weight.exponent",
    ],
    kernels: kernels::<true>,
};

fn kernels<const IS_MEAN: bool>(options: &Options) -> (Kernels, Kernels) {
    match options.is_narrow {
        true => Kernels::both::<SumsIn<InSingle, IS_MEAN>, f32>(),
        false => Kernels::both::<SumsIn<InDouble, IS_MEAN>, f64>(),
    }
}

/// Where the terms' sizes add up to this, what they lost to underflow is far below the last digit.
const LEAST_SIZE: f64 = pow2(-960);

pub struct SumsIn<P, const IS_MEAN: bool>(PhantomData<P>);

impl<P: Precision, const IS_MEAN: bool> Aggregation for SumsIn<P, IS_MEAN> {
    type State<S: Simd> = Sums<S, P, IS_MEAN>;
    type Scaled = SumsIn<InScaled, IS_MEAN>;
    const WORDS: usize =
        P::WORDS * (1 + (IS_MEAN && !P::HAS_MASK) as usize) + P::MAY_LEAVE_RANGE as usize;
}

#[derive(Clone, Copy)]
pub struct Sums<S: Simd, P: Precision, const IS_MEAN: bool> {
    sum: P::Number<S>,
    weight: P::Number<S>,
    /// About `Σ |w·x|`, but zero only if every `x` is.
    size: f64x8<S>,
}

impl<S: Simd, P: Precision, const IS_MEAN: bool> State<S> for Sums<S, P, IS_MEAN> {
    type Scaled = Sums<S, InScaled, IS_MEAN>;

    #[inline(always)]
    fn read(simd: S, words: &mut Iter<'_, Word>) -> Self {
        let sum = Extended::read(simd, words);
        let weight = if IS_MEAN && !P::HAS_MASK {
            Extended::read(simd, words)
        } else {
            sum
        };
        let size = match P::MAY_LEAVE_RANGE {
            true => read(simd, words),
            false => f64x8::splat(simd, 0.0),
        };
        Self { sum, weight, size }
    }

    #[inline(always)]
    fn write(self, words: &mut IterMut<'_, Word>) {
        self.sum.write(words);
        if IS_MEAN && !P::HAS_MASK {
            self.weight.write(words);
        }
        if P::MAY_LEAVE_RANGE {
            write(self.size, words);
        }
    }

    #[inline(always)]
    fn with_count(mut self, count: f64x8<S>) -> Self {
        if P::HAS_MASK {
            self.weight = Extended::of(count * count.constant(pow2(P::RAISED)));
        }
        self
    }

    #[inline(always)]
    fn add(self, x: f64x8<S>, _: f64x8<S>, w: f64x8<S>, _: &Options) -> Self {
        let w = w * w.constant(pow2(P::RAISED));
        let (sum, weight) = (P::Number::product(x, w), P::Number::of(w));
        if P::HAS_MASK {
            // Raised, no term is near underflow.
            let sum = P::Number::of(sum.leading());
            let size = sum.leading().abs();
            return self.merge(Self { sum, weight, size });
        }
        // A weight that has overflowed in being raised makes NaN of a zero, which settles nothing.
        let size = (sum.leading().abs() + x.constant(f64::MIN_POSITIVE)).zero_where(x.is_zero());
        self.merge(Self { sum, weight, size })
    }

    #[inline(always)]
    fn merge(self, other: Self) -> Self {
        Self {
            sum: self.sum.plus(other.sum),
            weight: self.weight.plus_weight(other.weight, P::HAS_MASK),
            size: self.size + other.size,
        }
    }

    #[inline(always)]
    fn decayed(self, factor: Scaled<S>) -> Self {
        let size = self.size.fma(
            factor.narrowed().rounded(),
            self.size.constant(f64::MIN_POSITIVE),
        );
        Self {
            sum: self.sum.decayed(factor),
            weight: self.weight.decayed(factor),
            size: size.zero_where(self.size.is_zero()),
        }
    }

    #[inline(always)]
    fn has_faded(self) -> mask64x8<S> {
        let has_faded = self.size.below(FADED) & !self.size.is_zero();
        match IS_MEAN {
            true => has_faded | self.weight.leading().abs().below(FADED),
            false => has_faded,
        }
    }

    #[inline(always)]
    fn normalized(self) -> Self {
        let (sum, weight) = (self.sum.normalized(), self.weight.normalized());
        Self {
            sum,
            weight,
            ..self
        }
    }

    #[inline(always)]
    fn size(self) -> f64x8<S> {
        self.size
    }

    #[inline(always)]
    fn is_hard(self, size: f64x8<S>, _: f64, _: &Options) -> mask64x8<S> {
        if !P::MAY_LEAVE_RANGE {
            return size.below(0.0);
        }
        // A term that is NaN settles the sum. One that is infinite may have overflowed.
        let in_range =
            self.sum.leading().is_finite() & (size.at_least(LEAST_SIZE) | size.is_zero());
        let is_hard = !(in_range | size.is_nan());
        match IS_MEAN {
            true => is_hard | !self.weight.leading().is_finite(),
            false => is_hard,
        }
    }

    #[inline(always)]
    fn estimate(
        self,
        result: usize,
        size: f64x8<S>,
        _: f64,
        options: &Options,
    ) -> Option<(f64x8<S>, mask64x8<S>)> {
        if !P::MAY_LEAVE_RANGE || result != 0 {
            return None;
        }
        let (sum, weight) = (self.sum.estimate(), self.weight.estimate());
        let value = match IS_MEAN {
            true => (weight.is_zero()).select(
                sum.constant(options.fill),
                self.sum.estimate_over(self.weight),
            ),
            false => sum * sum.constant(pow2(-P::RAISED)),
        };
        let is_finite = if IS_MEAN {
            value.is_finite() | weight.is_zero()
        } else {
            sum.is_finite()
        };
        if P::HAS_MASK {
            return Some((value, !(sum.is_finite() | size.is_nan())));
        }
        let holds = (is_finite & (size.at_least(LEAST_SIZE) | size.is_zero())) | size.is_nan();
        Some(match IS_MEAN {
            true => (value, !(holds & weight.abs().below(1.0 / LEAST_SIZE))),
            false => (value, !holds),
        })
    }

    #[inline(always)]
    fn widened(self) -> Self::Scaled {
        Sums {
            sum: self.sum.widened().times_two_to(-P::RAISED),
            weight: self.weight.widened().times_two_to(-P::RAISED),
            size: self.size,
        }
    }

    #[inline(always)]
    fn finish(self, result: usize, options: &Options) -> f64x8<S> {
        let one = self.size.constant(1.0);
        if IS_MEAN {
            let mean = self.sum.over(self.weight).rounded();
            return (self.weight.leading().is_zero()).select(one.constant(options.fill), mean);
        }
        let (is_root, is_scale) = match result {
            0 => return self.sum.rounded() * one.constant(pow2(-P::RAISED)),
            5 => return self.sum.rounded() * one.constant(-pow2(-P::RAISED)),
            _ => (result > 2, result.is_multiple_of(2)),
        };
        let norm = if is_root { self.sum.root() } else { self.sum };
        let lowering = one.constant(pow2(-P::RAISED / if is_root { 2 } else { 1 }));
        let size = norm.rounded().abs() * lowering;
        let end = if options.is_narrow { 126 } else { 1022 };
        let scale = size.below(pow2(-end)).select(one.constant(pow2(64)), one);
        let scale = size
            .at_least(pow2(end))
            .select(one.constant(pow2(-64)), scale);
        match is_scale {
            true => scale,
            false => norm.scaled_by(scale * lowering).rounded(),
        }
    }
}
