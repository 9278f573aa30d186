//! The state of a weighted covariance: the moments of both operands, and `Σ w·dx·dy` for their
//! deviations from their centres. The centres depend only on the weights, so they are one pair.

use std::marker::PhantomData;
use std::slice::{Iter, IterMut};

use fearless_simd::{f64x8, mask64x8, prelude::*};

use super::moments::{LEAST, Moments, MomentsIn};
use crate::cpu::stage::{Aggregation, Options, State};
use crate::math::extended::{Extended, InScaled, Precision, Scaled, Word, read, write};
use crate::simd::Floats;

pub const RESULTS: &[&str] = &["covariance", "correlation"];

pub struct ComomentsIn<P, const PAIRS: bool>(PhantomData<P>);

impl<P: Precision, const PAIRS: bool> Aggregation for ComomentsIn<P, PAIRS> {
    type State<S: Simd> = Comoments<S, P, PAIRS>;
    type Scaled = ComomentsIn<InScaled, true>;
    const WORDS: usize = 2 * (MomentsIn::<P, PAIRS>::WORDS + 1) + P::WORDS;
}

#[derive(Clone, Copy)]
pub struct Comoments<S: Simd, P: Precision, const PAIRS: bool> {
    x: Moments<S, P, PAIRS>,
    y: Moments<S, P, PAIRS>,
    products: P::Number<S>,
    /// For each operand, the sizes of the states that were merged into it.
    merged: [f64x8<S>; 2],
}

impl<S: Simd, P: Precision, const PAIRS: bool> Comoments<S, P, PAIRS> {
    #[inline(always)]
    fn products_about(self, x: f64x8<S>, y: f64x8<S>) -> P::Number<S> {
        let of_x = P::Number::difference(self.x.centre, x);
        let of_y = P::Number::difference(self.y.centre, y);
        let drift = self.x.drift.plus(self.x.weight().times(of_x)).normalized();
        (self.products.plus(drift.times(of_y))).plus(self.y.drift.normalized().times(of_x))
    }

    /// `Σ w·(x − mean x)·(y − mean y)`. Of two equal operands it is their spread, to the bit.
    #[inline(always)]
    fn spread(self) -> P::Number<S> {
        let part = self.x.drift.over(self.x.weight()).times(self.y.drift);
        self.products.plus(part.negated()).normalized()
    }

    #[inline(always)]
    fn squared_correlation(self) -> P::Number<S> {
        let spread = self.spread();
        (spread
            .over(self.x.spread())
            .times(spread.over(self.y.spread())))
        .normalized()
    }
}

impl<S: Simd, P: Precision, const PAIRS: bool> State<S> for Comoments<S, P, PAIRS> {
    type Scaled = Comoments<S, InScaled, true>;
    const IS_PAIRED: bool = true;

    #[inline(always)]
    fn read(simd: S, words: &mut Iter<'_, Word>) -> Self {
        Self {
            x: State::read(simd, words),
            y: State::read(simd, words),
            products: Extended::read(simd, words),
            merged: [read(simd, words), read(simd, words)],
        }
    }

    #[inline(always)]
    fn write(self, words: &mut IterMut<'_, Word>) {
        self.x.write(words);
        self.y.write(words);
        self.products.write(words);
        write(self.merged[0], words);
        write(self.merged[1], words);
    }

    #[inline(always)]
    fn add(self, x: f64x8<S>, y: f64x8<S>, w: f64x8<S>, options: &Options) -> Self {
        let (of_x, of_y) = (self.x.add(x, x, w, options), self.y.add(y, y, w, options));
        let mut products = self.products;
        if P::IS_SCALED && !of_x.rank.simd_eq(self.x.rank).all_true() {
            products = self.products_about(of_x.centre, of_y.centre);
        }
        let is_removed = w.is_zero();
        let dx = P::Number::difference(is_removed.select(of_x.centre, x), of_x.centre);
        let dy = P::Number::difference(is_removed.select(of_y.centre, y), of_y.centre);
        let w = w * w.constant(crate::simd::pow2(P::RAISED));
        Self {
            x: of_x,
            y: of_y,
            products: products.plus(dx.scaled_by(w).times(dy)),
            ..self
        }
    }

    #[inline(always)]
    fn merge(self, other: Self) -> Self {
        let (x, y) = (self.x.merge(other.x), self.y.merge(other.y));
        let own = match P::IS_SCALED {
            true => self.products_about(x.centre, y.centre),
            false => self.products,
        };
        Self {
            x,
            y,
            products: own.plus(other.products_about(x.centre, y.centre)),
            merged: [
                self.merged[0] + other.merged[0] + other.x.size(),
                self.merged[1] + other.merged[1] + other.y.size(),
            ],
        }
    }

    #[inline(always)]
    fn decayed(self, factor: Scaled<S>) -> Self {
        let plain = factor.narrowed().rounded();
        Self {
            x: self.x.decayed(factor),
            y: self.y.decayed(factor),
            products: self.products.decayed(factor),
            merged: [self.merged[0] * plain, self.merged[1] * plain],
        }
    }

    #[inline(always)]
    fn has_faded(self) -> mask64x8<S> {
        self.x.has_faded() | self.y.has_faded()
    }

    #[inline(always)]
    fn normalized(self) -> Self {
        Self {
            x: self.x.normalized(),
            y: self.y.normalized(),
            products: self.products.normalized(),
            ..self
        }
    }

    #[inline(always)]
    fn size(self) -> f64x8<S> {
        self.x.centre.constant(0.0)
    }

    #[inline(always)]
    fn is_hard(self, _: f64x8<S>, run: f64, options: &Options) -> mask64x8<S> {
        let of_x = self.merged[0] + self.x.size();
        let of_y = self.merged[1] + self.y.size();
        let spread = self.spread().leading().abs();
        let error = of_x.sqrt() * of_y.sqrt() * of_x.constant(P::error_of_run(run + 16.0));
        let divisor = self.x.divisor(options).leading().abs();
        let holds = spread.simd_ge(error + error)
            & spread.at_least(LEAST)
            & spread.simd_ge(divisor * spread.constant(LEAST));
        // A constant, or a NaN, settles it.
        let ranks = self.x.rank * self.y.rank;
        let is_settled = self.x.rank.is_zero() | self.y.rank.is_zero() | ranks.is_nan();
        self.x.is_hard(of_x, run, options)
            | self.y.is_hard(of_y, run, options)
            | !(holds | is_settled)
    }

    #[inline(always)]
    fn widened(self) -> Self::Scaled {
        Comoments {
            x: self.x.widened(),
            y: self.y.widened(),
            products: self.products.widened().times_two_to(-P::RAISED),
            merged: [self.size(); 2],
        }
    }

    #[inline(always)]
    fn finish(self, result: usize, options: &Options) -> f64x8<S> {
        let (spread, zero) = (self.spread(), self.size());
        let (of_x, of_y) = (self.x.spread().leading(), self.y.spread().leading());
        // An infinite value has no deviation, though its products may all have one sign.
        let (is_nan, nan) = (of_x.is_nan() | of_y.is_nan(), zero.constant(f64::NAN));
        if result == 0 {
            let divisor = self.x.divisor(options);
            let value = is_nan.select(nan, spread.over(divisor).rounded());
            return self.x.or_fill(value, divisor, options);
        }
        let size = self.squared_correlation().root().rounded();
        let one = zero.constant(1.0);
        let size = size.simd_gt(one).select(one, size);
        let is_falling = spread.leading().simd_lt(zero) ^ self.x.weight().leading().simd_lt(zero);
        let is_constant = (of_x.is_zero() | of_y.is_zero()) & !is_nan;
        let has_none = is_constant | self.x.weight().leading().is_zero();
        has_none.select(zero.constant(options.fill), is_falling.select(-size, size))
    }
}
