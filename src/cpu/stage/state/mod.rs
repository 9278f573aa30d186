//! Statistics as states that merge: add an element, merge two states, finish.
//!
//! Each lane of a vector holds one state. `layout` deals a tile's elements out to the lanes, and
//! `kernels` loops over them. A unit's results are first worked out in plain arithmetic. Those that
//! it cannot hold are *hard*, and only they take a second sweep, in scaled arithmetic. Segments of a
//! row then merge their states in that arithmetic too.

mod accumulator;
mod kernels;
mod layout;

use std::slice::{Iter, IterMut};

use fearless_simd::{f64x8, mask64x8, prelude::*};

pub use kernels::Kernels;

use crate::math::extended::{Scaled, Word};
use crate::simd::Floats;

/// What a call says of its statistic.
#[derive(Clone, Copy, Default)]
pub struct Options {
    pub skips_nan: bool,
    pub ddof: f64,
    pub reliability: bool,
    /// Whether the operands are `f32`, and so the results at most that wide.
    pub is_narrow: bool,
    /// The result where nothing is left.
    pub fill: f64,
}

/// A kind of state, whatever the instruction set.
pub trait Aggregation: Send + Sync + 'static {
    type State<S: Simd>: State<S, Scaled = <Self::Scaled as Aggregation>::State<S>>;
    /// The same in scaled arithmetic.
    type Scaled: Aggregation;
    const WORDS: usize;
}

/// Words of zeros are the state of no elements. Every method must be `#[inline(always)]`.
pub trait State<S: Simd>: Copy {
    type Scaled: State<S>;
    /// Whether each element is a pair of values.
    const IS_PAIRED: bool = false;

    fn read(simd: S, words: &mut Iter<'_, Word>) -> Self;
    fn write(self, words: &mut IterMut<'_, Word>);

    /// After `read`, for a state whose words leave out what the number of its elements tells.
    #[inline(always)]
    fn with_count(self, _count: f64x8<S>) -> Self {
        self
    }

    /// `x` and `y` are 0 where `w` is, and the state must then stay as it is. Only a paired one
    /// reads `y`.
    fn add(self, x: f64x8<S>, y: f64x8<S>, w: f64x8<S>, options: &Options) -> Self;

    fn merge(self, other: Self) -> Self;

    /// With each weight multiplied by a positive factor.
    fn decayed(self, factor: Scaled<S>) -> Self;

    /// After the last `add` or `merge`, and before the methods below.
    #[inline(always)]
    fn normalized(self) -> Self {
        self
    }

    /// What its rounding errors are in proportion to.
    fn size(self) -> f64x8<S>;

    /// Where its results would be out of bounds. `size` is that of all the states that were merged
    /// into it, of which none had more than `run` elements.
    #[inline(always)]
    fn is_hard(self, size: f64x8<S>, _run: f64, _: &Options) -> mask64x8<S> {
        size.below(0.0)
    }

    /// Where it has decayed so far that what underflowed on the way may matter.
    #[inline(always)]
    fn has_faded(self) -> mask64x8<S> {
        self.size().below(0.0)
    }

    /// Only of a plain state.
    fn widened(self) -> Self::Scaled;

    /// The same, in the form in which its words are handed out.
    #[inline(always)]
    fn canonical(self) -> Self {
        self
    }

    /// The result at this place among those that its [`Statistic`] names.
    fn finish(self, result: usize, options: &Options) -> f64x8<S>;

    /// `finish` and `is_hard` of a plain state that is not normalized, in fewer steps, where there
    /// are such. A window is finished at every element, so that is most of its work.
    #[inline(always)]
    fn estimate(
        self,
        _result: usize,
        _size: f64x8<S>,
        _run: f64,
        _: &Options,
    ) -> Option<(f64x8<S>, mask64x8<S>)> {
        None
    }
}

/// A reduction of values and weights, which has several results.
#[derive(Clone, Copy)]
pub struct Statistic {
    pub results: &'static [&'static str],
    /// Of its scaled state. They can be asked for too, and are numbered after the results.
    pub words: &'static [&'static str],
    /// The quick ones, and those in scaled arithmetic.
    pub kernels: fn(&Options) -> (Kernels, Kernels),
}
