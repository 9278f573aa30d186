//! The state of a weighted variance: `Σ w`, `Σ w·d` and `Σ w·d²`, where `d = x − centre`.
//!
//! The centre is one of the values. So equal values leave exact zeros, and a large mean cancels
//! nothing. Two states merge by moving to one centre, which needs no division, so that their
//! weights may add up to zero (Chan, Golub and LeVeque, 1983, call these shifted data).

use std::marker::PhantomData;
use std::slice::{Iter, IterMut};

use fearless_simd::{f64x8, mask64x8, prelude::*};

use crate::cpu::stage::{Aggregation, Kernels, Options, State, Statistic};
use crate::math::extended::{
    Extended, FADED, InDouble, InScaled, InSingle, Precision, Scaled, Word, read, write,
};
use crate::simd::{Floats, pow2};

/// Weights whose sum is this near 1 were normalised, and then perhaps rounded to two decimals.
pub const ROUNDING_OF_WEIGHTS: f64 = 1.0 / 16.0;

#[rustfmt::skip]
pub const MOMENTS: Statistic = Statistic {
    results: &["variance", "deviation", "divisor"],
    words: &[
        "centre", "count", "rank",
        "weight.high", "weight.low", "weight.exponent",
        "drift.high", "drift.low", "drift.exponent",
        "squares.high", "squares.low", "squares.exponent",
        "pairs.high", "pairs.low", "pairs.exponent",
    ],
    kernels,
};

fn kernels(options: &Options) -> (Kernels, Kernels) {
    match (options.is_narrow, options.reliability) {
        (true, false) => Kernels::both::<MomentsIn<InSingle, false>, f32>(),
        (true, true) => Kernels::both::<MomentsIn<InSingle, true>, f32>(),
        (false, false) => Kernels::both::<MomentsIn<InDouble, false>, f64>(),
        (false, true) => Kernels::both::<MomentsIn<InDouble, true>, f64>(),
    }
}

/// Between this and its reciprocal, a sum has lost nothing to the range that a result would show.
pub const LEAST: f64 = pow2(-900);

/// Two words add up so many weights as well as scaled arithmetic does.
const EXACT_COUNT: f64 = 4.0;

pub struct MomentsIn<P, const PAIRS: bool>(PhantomData<P>);

impl<P: Precision, const PAIRS: bool> Aggregation for MomentsIn<P, PAIRS> {
    type State<S: Simd> = Moments<S, P, PAIRS>;
    type Scaled = MomentsIn<InScaled, true>;
    const WORDS: usize =
        2 + (1 + P::Exact::WORDS) * !P::HAS_MASK as usize + P::WORDS * (2 + PAIRS as usize);
}

#[derive(Clone, Copy)]
pub struct Moments<S: Simd, P: Precision, const PAIRS: bool> {
    pub centre: f64x8<S>,
    /// Of the elements that have a weight.
    count: f64x8<S>,
    /// In scaled arithmetic, about the weight that the centre has. In plain arithmetic it is
    /// `Σ |d|`, and infinite after a negative weight, with which the sums hide their own errors.
    pub rank: f64x8<S>,
    weight: <P::Exact as Precision>::Number<S>,
    pub drift: P::Number<S>,
    squares: P::Number<S>,
    /// `(Σ w)² − ddof·Σ w²`, from the products of pairs, so that a dominant weight cancels nothing.
    pairs: P::Number<S>,
}

impl<S: Simd, P: Precision, const PAIRS: bool> Moments<S, P, PAIRS> {
    #[inline(always)]
    pub fn weight(self) -> P::Number<S> {
        Extended::of_exact(self.weight.normalized())
    }

    #[inline(always)]
    fn about(self, centre: f64x8<S>) -> Self {
        let gap = P::Number::difference(self.centre, centre);
        // The gap is normalized, so that a product with it loses nothing that its terms have not.
        let drift = self.drift.plus(P::Number::of_exact(self.weight).times(gap));
        let squares = (self.squares).plus(self.drift.plus(drift).times(gap));
        Self {
            centre,
            drift,
            squares,
            ..self
        }
    }

    /// `Σ w·(x − mean)²`.
    #[inline(always)]
    pub fn spread(self) -> P::Number<S> {
        let part = self.drift.over(self.weight()).times(self.drift);
        self.squares.plus(part.negated()).normalized()
    }

    #[inline(always)]
    pub fn divisor(self, options: &Options) -> P::Number<S> {
        if PAIRS && options.reliability {
            return self.pairs.over(self.weight());
        }
        let lost = Extended::of(self.count.constant(-options.ddof * pow2(P::RAISED)));
        Extended::of_exact(self.weight.plus(lost).normalized())
    }

    /// Without `ddof` the weights may add up to less than zero, as those of a mean may.
    #[inline(always)]
    fn is_used_up(self, divisor: P::Number<S>, options: &Options) -> mask64x8<S> {
        let (zero, ddof) = (self.count.constant(0.0), self.count.constant(options.ddof));
        if PAIRS && options.reliability {
            let is_too_few = self.count.simd_le(ddof) & self.weight.leading().is_finite();
            // Up to a `ddof` of 1 only weights of both signs leave less than zero.
            let is_spent = match options.ddof > 1.0 {
                true => self.pairs.leading().simd_le(zero),
                false => self.pairs.leading().is_zero(),
            };
            return is_too_few | self.weight.leading().is_zero() | is_spent;
        }
        match options.ddof > 0.0 {
            true => divisor.leading().simd_le(zero),
            false => divisor.leading().is_zero(),
        }
    }

    /// A value that has been divided by this divisor, unless nothing is left.
    #[inline(always)]
    pub fn or_fill(self, value: f64x8<S>, divisor: P::Number<S>, options: &Options) -> f64x8<S> {
        let (count, is_used_up) = (self.count, self.is_used_up(divisor, options));
        let divisor = divisor.rounded() * count.constant(pow2(-P::RAISED));
        let value = is_used_up.select(count.constant(options.fill), value);
        if options.ddof == 0.0 || options.reliability {
            return value;
        }
        // True counts leave a divisor of at least `count − ddof`.
        let spare = (count - count.constant(options.ddof)) * count.constant(0.5);
        let epsilon = if options.is_narrow {
            f32::EPSILON.into()
        } else {
            f64::EPSILON
        };
        let rounding = spare.min(match options.ddof {
            1.0 => count.constant(ROUNDING_OF_WEIGHTS),
            ddof => (count.sqrt() + count.constant(1.0)) * count.constant(ddof * epsilon),
        });
        let are_not_counts = spare.simd_gt(count.constant(0.0)) & divisor.simd_le(rounding);
        are_not_counts.select(count.constant(f64::NAN), value)
    }
}

impl<S: Simd, P: Precision, const PAIRS: bool> State<S> for Moments<S, P, PAIRS> {
    type Scaled = Moments<S, InScaled, true>;

    #[inline(always)]
    fn read(simd: S, words: &mut Iter<'_, Word>) -> Self {
        let zero = f64x8::splat(simd, 0.0);
        Self {
            centre: read(simd, words),
            count: if P::HAS_MASK { zero } else { read(simd, words) },
            rank: read(simd, words),
            weight: match P::HAS_MASK {
                true => Extended::of(zero),
                false => Extended::read(simd, words),
            },
            drift: Extended::read(simd, words),
            squares: Extended::read(simd, words),
            pairs: match PAIRS {
                true => Extended::read(simd, words),
                false => Extended::of(zero),
            },
        }
    }

    #[inline(always)]
    fn write(self, words: &mut IterMut<'_, Word>) {
        write(self.centre, words);
        if !P::HAS_MASK {
            write(self.count, words);
        }
        write(self.rank, words);
        if !P::HAS_MASK {
            self.weight.write(words);
        }
        self.drift.write(words);
        self.squares.write(words);
        if PAIRS {
            self.pairs.write(words);
        }
    }

    #[inline(always)]
    fn with_count(mut self, count: f64x8<S>) -> Self {
        if P::HAS_MASK {
            self.count = count;
            self.weight = Extended::of(count * count.constant(pow2(P::RAISED)));
        }
        self
    }

    #[inline(always)]
    fn add(mut self, x: f64x8<S>, _: f64x8<S>, w: f64x8<S>, options: &Options) -> Self {
        let (is_removed, w) = (w.is_zero(), w * w.constant(pow2(P::RAISED)));
        if P::IS_SCALED {
            // About the heaviest value, the squares are at most `count` times the spread.
            let is_heavier = w.abs().simd_gt(self.rank + self.rank);
            if is_heavier.any_true() {
                self = self.about(is_heavier.select(x, self.centre));
                self.rank = is_heavier.select(w.abs(), self.rank);
            }
        } else {
            self.centre = self.count.is_zero().select(x, self.centre);
        }
        let deviation = P::Number::difference(is_removed.select(self.centre, x), self.centre);
        if !P::IS_SCALED {
            let size = deviation.leading().abs();
            self.rank += match P::HAS_MASK {
                true => size,
                false => w.below(0.0).select(w.constant(f64::INFINITY), size),
            };
        }
        if PAIRS && options.reliability {
            let before = self.weight();
            let own = P::Number::product(w, w.constant(1.0 - options.ddof));
            let partners = before.plus(before).plus(own).normalized();
            self.pairs = self.pairs.plus(partners.scaled_by(w));
        }
        let weighted = deviation.scaled_by(w);
        Self {
            count: self.count + w.constant(1.0).zero_where(is_removed),
            weight: self.weight.plus_weight(Extended::of(w), P::HAS_MASK),
            drift: self.drift.plus(weighted),
            squares: self.squares.plus(weighted.times(deviation)),
            ..self
        }
    }

    #[inline(always)]
    fn merge(self, other: Self) -> Self {
        let (prefers_other, rank) = match P::IS_SCALED {
            true => (other.rank.simd_gt(self.rank), other.rank.max(self.rank)),
            false => {
                let has_one = self.count.is_zero() | other.count.is_zero();
                let gap = (self.centre - other.centre).abs().zero_where(has_one);
                (self.count.is_zero(), self.rank + other.rank + gap)
            }
        };
        let centre = prefers_other.select(other.centre, self.centre);
        // In plain arithmetic this one stays at its centre, or has no element.
        let first = if P::IS_SCALED {
            self.about(centre)
        } else {
            self
        };
        let (second, across) = (other.about(centre), self.weight().times(other.weight()));
        Self {
            centre,
            rank,
            count: self.count + other.count,
            weight: self.weight.plus_weight(other.weight, P::HAS_MASK),
            drift: first.drift.plus(second.drift),
            squares: first.squares.plus(second.squares),
            pairs: self.pairs.plus(other.pairs).plus(across.plus(across)),
        }
    }

    #[inline(always)]
    fn decayed(self, factor: Scaled<S>) -> Self {
        let (weight, mut rank) = (self.weight.decayed(factor), self.rank);
        if P::IS_SCALED {
            // A rank that has left the range comes back as about the whole weight.
            let (least, whole) = (rank.constant(f64::from_bits(1)), weight.rounded().abs());
            let own = Scaled::of(rank).times(factor).rounded();
            let has_left = !rank.is_finite() | rank.below(f64::MIN_POSITIVE);
            rank = (has_left.select(whole, own).max(least)).zero_where(self.count.is_zero());
        }
        Self {
            rank,
            weight,
            drift: self.drift.decayed(factor),
            squares: self.squares.decayed(factor),
            pairs: self.pairs.decayed(factor).decayed(factor),
            ..self
        }
    }

    #[inline(always)]
    fn has_faded(self) -> mask64x8<S> {
        let has_no_spread = self.spread().leading().below(FADED) & !self.rank.is_zero();
        has_no_spread | self.weight.leading().abs().below(FADED)
    }

    #[inline(always)]
    fn normalized(self) -> Self {
        Self {
            weight: self.weight.normalized(),
            drift: self.drift.normalized(),
            squares: self.squares.normalized(),
            pairs: self.pairs.normalized(),
            ..self
        }
    }

    #[inline(always)]
    fn size(self) -> f64x8<S> {
        self.squares.leading()
    }

    #[inline(always)]
    fn is_hard(self, size: f64x8<S>, run: f64, options: &Options) -> mask64x8<S> {
        // The merges and the finish err as a few more terms would.
        let error = size.constant(P::error_of_run(run + 16.0));
        let (weight, spread) = (self.weight.leading(), self.spread().leading());
        let mut holds = spread.simd_ge((size + self.size()) * error) & self.rank.is_finite();
        if P::MAY_LEAVE_RANGE {
            let divisor = self.divisor(options);
            let variance = spread / divisor.leading();
            holds &= weight.at_least(LEAST) & spread.at_least(LEAST) & spread.is_finite();
            holds &= self.is_used_up(divisor, options)
                | (variance.at_least(LEAST) & variance.below(1.0 / LEAST));
        }
        // Equal values, or a NaN, settle the spread.
        holds = (holds | self.rank.is_zero() | self.rank.is_nan()) & weight.is_finite();
        if !PAIRS {
            // Any other `ddof` may leave only the last digits of the weights.
            if options.ddof != 0.0 && options.ddof != 1.0 {
                let are_few = self.count.simd_le(weight.constant(EXACT_COUNT));
                holds &= are_few | weight.at_least(2.0 * options.ddof * pow2(P::RAISED));
            }
        } else {
            let cancelled = if options.ddof > 1.0 {
                weight * weight * error
            } else {
                weight.constant(0.0)
            };
            let is_sure = self
                .pairs
                .leading()
                .abs()
                .simd_ge(cancelled + weight.constant(LEAST));
            let is_one = self.count.simd_le(weight.constant(options.ddof.max(1.0)));
            let in_range =
                weight.abs().at_least(LEAST.sqrt()) & weight.abs().below(1.0 / LEAST.sqrt());
            holds &= ((is_sure | is_one) & in_range) | self.count.is_zero();
        }
        !holds
    }

    /// With one division, of `Σ w·Σ w·d² − (Σ w·d)²`.
    #[inline(always)]
    fn estimate(
        self,
        result: usize,
        size: f64x8<S>,
        run: f64,
        options: &Options,
    ) -> Option<(f64x8<S>, mask64x8<S>)> {
        if PAIRS || result > 1 || (options.ddof != 0.0 && options.ddof != 1.0) {
            return None;
        }
        let lost = Extended::of(size.constant(-options.ddof * pow2(P::RAISED)));
        let total = P::Number::of_exact(self.weight);
        let divisor = P::Number::of_exact(self.weight.plus_weight(lost, P::HAS_MASK));
        let square = self.drift.times(self.drift);
        let spread = self.squares.times(total).plus(square.negated()).estimate();
        let variance = spread / total.times(divisor).estimate();
        let (weight, divisor) = (total.estimate(), P::Number::of(divisor.estimate()));

        let error = (size + self.size()) * size.constant(P::error_of_run(run + 16.0));
        let mut holds = spread.simd_ge(error * weight) & self.rank.is_finite();
        let mut is_in_range = weight.is_finite();
        if P::MAY_LEAVE_RANGE {
            holds &= spread.simd_ge(weight.max(size.constant(1.0)) * size.constant(LEAST));
            holds &= self.is_used_up(divisor, options)
                | (variance.at_least(LEAST) & variance.below(1.0 / LEAST));
        }
        if P::MAY_LEAVE_RANGE && !P::HAS_MASK {
            is_in_range = (weight.at_least(LEAST.sqrt()) & weight.below(1.0 / LEAST.sqrt()))
                | self.count.is_zero();
        }
        // Equal values, or a NaN, settle the spread.
        holds = (holds | self.rank.is_zero() | self.rank.is_nan()) & is_in_range;
        let value = if result == 1 {
            variance.sqrt()
        } else {
            variance
        };
        Some((self.or_fill(value, divisor, options), !holds))
    }

    #[inline(always)]
    fn widened(self) -> Self::Scaled {
        Moments {
            centre: self.centre,
            count: self.count,
            rank: self.weight.leading().abs() * self.count.constant(pow2(-P::RAISED)),
            weight: self.weight.widened().times_two_to(-P::RAISED),
            drift: self.drift.widened().times_two_to(-P::RAISED),
            squares: self.squares.widened().times_two_to(-P::RAISED),
            pairs: self.pairs.widened().times_two_to(-2 * P::RAISED),
        }
    }

    /// About the mean as it is rounded, than which no value is nearer to the true one.
    #[inline(always)]
    fn canonical(self) -> Self {
        let mean = P::Number::of(self.centre)
            .plus(self.drift.over(self.weight()))
            .rounded();
        self.about(mean.is_finite().select(mean, self.centre))
    }

    #[inline(always)]
    fn finish(self, result: usize, options: &Options) -> f64x8<S> {
        let divisor = self.divisor(options);
        let variance = self.spread().over(divisor);
        let plain = divisor.rounded() * self.count.constant(pow2(-P::RAISED));
        match result {
            0 => self.or_fill(variance.rounded(), divisor, options),
            1 => self.or_fill(variance.root().rounded(), divisor, options),
            _ if options.reliability => plain.zero_where(self.is_used_up(divisor, options)),
            _ => plain,
        }
    }
}
