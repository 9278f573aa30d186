//! The states of `logsumexp` and of a maximum, for groups and windows.
//!
//! A total that is rescaled whenever the greatest logit changes gathers an error at each step of a
//! rising series. Here the terms are scaled numbers, which have the range for any ordinary logit.

use std::f64::consts::LOG2_E;
use std::slice::{Iter, IterMut};

use fearless_simd::{f64x8, prelude::*};

use crate::cpu::stage::{Aggregation, Options, State};
use crate::math::exp::exp_below;
use crate::math::extended::{Extended, Scaled, Word, read, write};
use crate::math::{Thorough, Unpipelined};
use crate::simd::{Floats, pow2};

/// The terms are taken about the multiple of this that is nearest to the greatest logit.
const GRID: f64 = pow2(30);

pub struct Logsumexp;

impl Aggregation for Logsumexp {
    type State<S: Simd> = Exponentials<S>;
    type Scaled = Self;
    const WORDS: usize = 4;
}

/// `Σ w·exp(x − centre)`. Where that is zero, `top` means nothing.
#[derive(Clone, Copy)]
pub struct Exponentials<S: Simd> {
    top: f64x8<S>,
    total: Scaled<S>,
}

#[inline(always)]
fn centre<S: Simd>(top: f64x8<S>) -> f64x8<S> {
    top.fma(top.constant(1.0 / GRID), top.constant(0.5)).floor() * top.constant(GRID)
}

/// `exp(x − centre)`, which is 1 where both are infinite.
#[inline(always)]
fn exp<S: Simd>(x: f64x8<S>, centre: f64x8<S>) -> Scaled<S> {
    let gap = (x - centre).zero_where(x.simd_eq(centre));
    let vanishes = gap.below(-pow2(41));
    let half = gap.fma(x.constant(LOG2_E / 2.0), x.constant(0.5)).floor();
    let (x, half) = (vanishes.select(centre, x), half.zero_where(vanishes));
    let Ok(digits) = exp_below::<S, Thorough, _>(x, centre, -(half + half), Unpipelined);
    Scaled::of(digits.zero_where(vanishes)).times_four_to(half)
}

impl<S: Simd> Exponentials<S> {
    /// The greatest logit once this one is met, unless it is absent; and the total about that.
    #[inline(always)]
    fn raised(self, x: f64x8<S>, is_absent: fearless_simd::mask64x8<S>) -> Self {
        let is_empty = self.total.leading().is_zero();
        let top = ((is_empty | x.simd_gt(self.top)) & !is_absent).select(x, self.top);
        let (new, mut total) = (centre(top), self.total);
        let old = is_empty.select(new, centre(self.top));
        if !old.simd_eq(new).all_true() {
            total = total.times(exp(old, new));
        }
        Self { top, total }
    }
}

impl<S: Simd> State<S> for Exponentials<S> {
    type Scaled = Self;

    #[inline(always)]
    fn read(simd: S, words: &mut Iter<'_, Word>) -> Self {
        let (top, total) = (read(simd, words), Extended::read(simd, words));
        Self { top, total }
    }

    #[inline(always)]
    fn write(self, words: &mut IterMut<'_, Word>) {
        write(self.top, words);
        self.total.write(words);
    }

    #[inline(always)]
    fn add(self, x: f64x8<S>, _: f64x8<S>, w: f64x8<S>, _: &Options) -> Self {
        let x = w.at_least(0.0).select(x, x.constant(f64::NAN));
        let is_absent = w.is_zero() | x.simd_eq(x.constant(f64::NEG_INFINITY));
        let Self { top, total } = self.raised(x, is_absent);
        let centre = centre(top);
        let term = exp(is_absent.select(centre, x), centre).scaled_by(w.zero_where(is_absent));
        let total = total.plus(term);
        Self { top, total }
    }

    #[inline(always)]
    fn merge(self, other: Self) -> Self {
        let Self { top, total } = self.raised(other.top, other.total.leading().is_zero());
        let other = other.raised(
            top,
            total.leading().is_zero() & self.total.leading().is_zero(),
        );
        let total = total.plus(other.total);
        Self { top, total }
    }

    #[inline(always)]
    fn decayed(self, factor: Scaled<S>) -> Self {
        let total = self.total.decayed(factor);
        Self { total, ..self }
    }

    #[inline(always)]
    fn size(self) -> f64x8<S> {
        self.top.constant(0.0)
    }

    #[inline(always)]
    fn widened(self) -> Self {
        self
    }

    #[inline(always)]
    fn finish(self, _: usize, _: &Options) -> f64x8<S> {
        let (top, total) = (self.top, self.total.leading());
        let log = self.total.over(exp(top, centre(top))).log();
        let value = top + total.is_finite().select(log, total);
        total
            .is_zero()
            .select(top.constant(f64::NEG_INFINITY), value)
    }
}

pub struct Maximum;

impl Aggregation for Maximum {
    type State<S: Simd> = Greatest<S>;
    type Scaled = Self;
    const WORDS: usize = 2;
}

/// Of nothing, it is `−inf`.
#[derive(Clone, Copy)]
pub struct Greatest<S: Simd> {
    top: f64x8<S>,
    /// Zero while it has no element.
    weight: f64x8<S>,
}

impl<S: Simd> State<S> for Greatest<S> {
    type Scaled = Self;

    #[inline(always)]
    fn read(simd: S, words: &mut Iter<'_, Word>) -> Self {
        let (top, weight) = (read(simd, words), read(simd, words));
        Self { top, weight }
    }

    #[inline(always)]
    fn write(self, words: &mut IterMut<'_, Word>) {
        write(self.top, words);
        write(self.weight, words);
    }

    #[inline(always)]
    fn add(self, x: f64x8<S>, _: f64x8<S>, w: f64x8<S>, _: &Options) -> Self {
        let wins = (self.weight.is_zero() | x.simd_gt(self.top) | x.is_nan()) & !w.is_zero();
        Self {
            top: wins.select(x, self.top),
            weight: wins.select(w, self.weight),
        }
    }

    #[inline(always)]
    fn merge(self, other: Self) -> Self {
        self.add(other.top, other.top, other.weight, &Options::default())
    }

    #[inline(always)]
    fn decayed(self, _: Scaled<S>) -> Self {
        self
    }

    #[inline(always)]
    fn size(self) -> f64x8<S> {
        self.top.constant(0.0)
    }

    #[inline(always)]
    fn widened(self) -> Self {
        self
    }

    #[inline(always)]
    fn finish(self, _: usize, _: &Options) -> f64x8<S> {
        (self.weight.is_zero()).select(self.top.constant(f64::NEG_INFINITY), self.top)
    }
}
