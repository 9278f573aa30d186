//! The loops over rows, compiled for each kind of state and each instruction set.

use fearless_simd::{f64x8, mask64x8, prelude::*};

use super::rows::Ahead;
use crate::cpu::level::dispatch;
use crate::cpu::stage::{Aggregation, Options, State};
use crate::math::extended::{Extended, LANES, Scaled, Word, read, write};
use crate::simd::{Floats, align_stack, apart, inline_if_fast, pow2};

/// The most words that a state has, with those of [`Counted`].
pub(super) const MAX_WORDS: usize = 40;

/// The words of a [`Scaled`] number, by which a state's weights are multiplied.
pub(super) type Factor = [Word; 3];

/// Plain arithmetic may lose a term that has decayed. Below this size, such a term is negligible.
const TAME: f64 = pow2(130);

#[derive(Clone, Copy)]
pub struct RowKernels {
    pub words: usize,
    /// Whether they work in plain arithmetic, and so may find some results hard.
    pub(super) is_quick: bool,
    pub(super) add_runs: fn(&mut [Word], &[Run], Rows<'_>, &Options),
    pub(super) scan: fn(Scan<'_>),
    pub(super) slide: fn(Slide<'_>),
    pub(super) merge: fn(&mut [Word], &[Word], Factors<'_>),
    pub(super) widen: fn(&[Word], &mut [Word]),
}

impl RowKernels {
    /// Unless `DECAYS`, they take no notice of factors.
    pub fn of<A: Aggregation, const QUICK: bool, const DECAYS: bool>() -> Self {
        const { assert!(<A::Scaled as Aggregation>::WORDS + 2 <= MAX_WORDS) };
        Self {
            words: A::WORDS + 2,
            is_quick: QUICK,
            add_runs: |table, runs, rows, options| {
                dispatch!(|simd| add_runs::<_, A, QUICK>(simd, table, runs, rows, *options))
            },
            scan: |work| dispatch!(|simd| scan::<_, A, QUICK, DECAYS>(simd, work)),
            slide: |work| dispatch!(|simd| slide::<_, A, QUICK, DECAYS>(simd, work)),
            merge: |states, others, factors| {
                dispatch!(|simd| merge::<_, A, QUICK, DECAYS>(simd, states, others, factors))
            },
            widen: |state, scaled| dispatch!(|simd| widen::<_, A, QUICK>(simd, state, scaled)),
        }
    }
}

/// A vector of states in a table, and the number of rows that go to it.
type Run = (u32, u32);

/// A lane with no element has the weight 0. Only a covariance reads `y`.
#[derive(Clone, Copy, Default)]
pub(super) struct Rows<'a> {
    pub x: &'a [Word],
    pub y: &'a [Word],
    pub w: &'a [Word],
}

impl Rows<'_> {
    #[inline(always)]
    pub fn part(self, start: usize, len: usize) -> Self {
        let (x, y, w) = (&self.x[start..], &self.y[start..], &self.w[start..]);
        Self {
            x: &x[..len],
            y: &y[..len],
            w: &w[..len],
        }
    }
}

/// One for each row, or one for all; or none, where nothing decays.
type Factors<'a> = &'a [Factor];

/// A state, with the number of its elements, and the sizes of the states that were merged into it.
#[derive(Clone, Copy)]
struct Counted<S: Simd, T, const QUICK: bool> {
    state: T,
    count: f64x8<S>,
    merged: f64x8<S>,
}

/// The body of a method of [`Counted`]. Only a state that fits the registers gains from being
/// inlined into each loop; the others would take far longer to compile.
macro_rules! step {
    ($simd:expr, $body:expr) => {
        match const { QUICK && !T::IS_PAIRED } {
            true => inline_if_fast(
                $simd,
                #[inline(always)]
                move || $body,
            ),
            false => apart(
                $simd,
                #[inline(always)]
                move || $body,
            ),
        }
    };
}

impl<S: Simd, T: State<S>, const QUICK: bool> Counted<S, T, QUICK> {
    #[inline(always)]
    fn read(simd: S, words: &[Word]) -> Self {
        step!(simd, {
            let words = &mut words.iter();
            let (count, merged) = (read(simd, words), read(simd, words));
            let state = T::read(simd, words).with_count(count);
            Self {
                state,
                count,
                merged,
            }
        })
    }

    #[inline(always)]
    fn write(self, words: &mut [Word]) {
        step!(self.count.token(), {
            let words = &mut words.iter_mut();
            write(self.count, words);
            write(self.merged, words);
            self.state.write(words);
        })
    }

    /// With no element in these lanes.
    #[inline(always)]
    fn emptied(self, simd: S, lanes: u8, len: usize) -> Self {
        step!(simd, {
            let mut words = [[0.0; LANES]; MAX_WORDS];
            let lanes = mask64x8::from_bitmask(simd, lanes.into());
            self.write(&mut words);
            for word in &mut words[..len] {
                *word = f64x8::simd_from(simd, *word).zero_where(lanes).to_array();
            }
            Self::read(simd, &words)
        })
    }

    #[inline(always)]
    fn add(self, simd: S, rows: Rows<'_>, row: usize, decays: bool, options: &Options) -> Self {
        step!(simd, {
            let x = f64x8::simd_from(simd, rows.x[row]);
            let y = match T::IS_PAIRED {
                true => f64x8::simd_from(simd, rows.y[row]),
                false => x,
            };
            let mut w = f64x8::simd_from(simd, rows.w[row]);
            if options.skips_nan {
                w = w.zero_where(x.is_nan() | y.is_nan() | w.is_nan());
            }
            let is_removed = w.is_zero();
            let (x, y) = (x.zero_where(is_removed), y.zero_where(is_removed));
            let mut merged = self.merged;
            if decays {
                let is_tame = x.abs().below(TAME) & y.abs().below(TAME) & w.abs().below(TAME);
                merged = is_tame.select(merged, x.constant(f64::NAN));
            }
            let count = self.count + x.constant(1.0).zero_where(is_removed);
            Self {
                state: self.state.add(x, y, w, options).with_count(count),
                count,
                merged,
            }
        })
    }

    #[inline(always)]
    fn decayed(self, simd: S, factors: Factors<'_>, row: usize) -> Self {
        step!(simd, {
            let words = &factors[row.min(factors.len() - 1)];
            let factor = Scaled::read(simd, &mut words.iter());
            Self {
                state: self.state.decayed(factor),
                count: self.count,
                merged: self.merged * factor.narrowed().rounded(),
            }
        })
    }

    #[inline(always)]
    fn merge(self, other: Self) -> Self {
        step!(
            self.count.token(),
            Self {
                state: self.state.merge(other.state),
                count: self.count + other.count,
                merged: self.merged + other.merged + other.state.size(),
            }
        )
    }

    /// The result, and in plain arithmetic where it is hard.
    #[inline(always)]
    fn finish(
        self,
        result: usize,
        run: f64,
        decays: bool,
        options: &Options,
    ) -> (f64x8<S>, mask64x8<S>) {
        step!(self.count.token(), {
            let size = self.merged + self.state.size();
            if QUICK
                && !decays
                && let Some(both) = self.state.estimate(result, size, run, options)
            {
                return both;
            }
            let state = self.state.normalized();
            let mut is_hard = size.below(0.0);
            if QUICK {
                is_hard = state.is_hard(size, run, options);
            }
            if QUICK && decays {
                is_hard |= (state.has_faded() & !self.count.is_zero()) | size.is_nan();
            }
            (state.finish(result, options), is_hard)
        })
    }
}

/// Adds runs of rows, one after another, each to a vector of states in a table.
#[inline(always)]
fn add_runs<S: Simd, A: Aggregation, const Q: bool>(
    simd: S,
    table: &mut [Word],
    runs: &[Run],
    all: Rows<'_>,
    options: Options,
) {
    align_stack();
    let mut start = 0;
    for &(vector, len) in runs {
        let words = &mut table[vector as usize * (A::WORDS + 2)..][..A::WORDS + 2];
        let mut state = Counted::<S, A::State<S>, Q>::read(simd, words);
        let rows = all.part(start, len as usize);
        for row in 0..len as usize {
            state = state.add(simd, rows, row, false, &options);
        }
        state.write(words);
        start += len as usize;
    }
}

/// Adds rows to one vector of states. A *cut* before a row starts some lanes afresh.
pub(super) struct Scan<'a> {
    pub state: &'a mut [Word],
    pub rows: Rows<'a>,
    /// For each row, a bit for each lane that has a cut before it.
    pub cuts: &'a [u8],
    /// Applied before each row is added.
    pub factors: Factors<'a>,
    pub is_backward: bool,
    /// Unless it is empty, it takes the state that each row meets.
    pub stack: &'a mut [Word],
    pub ahead: &'a [Ahead],
    pub options: &'a Options,
}

#[inline(always)]
fn scan<S: Simd, A: Aggregation, const Q: bool, const D: bool>(simd: S, work: Scan<'_>) {
    align_stack();
    let words = A::WORDS + 2;
    let (len, options) = (work.cuts.len(), *work.options);
    let (rows, decays) = (work.rows.part(0, len), D && !work.factors.is_empty());
    let mut state = Counted::<S, A::State<S>, Q>::read(simd, &work.state[..words]);
    let mut cut = 0;
    for turn in 0..len {
        let row = if work.is_backward {
            len - 1 - turn
        } else {
            turn
        };
        work.ahead.iter().for_each(|it| it.fetch(turn));
        if cut != 0 {
            state = state.emptied(simd, cut, words);
        }
        if !work.stack.is_empty() {
            state.write(&mut work.stack[row * words..][..words]);
        }
        if decays {
            state = state.decayed(simd, work.factors, row);
        }
        state = state.add(simd, rows, row, Q && decays, &options);
        cut = if work.is_backward { work.cuts[row] } else { 0 };
    }
    state.write(&mut work.state[..words]);
}

/// Scans forwards, and finishes the state at each row merged with that row's of the stack. There
/// may be no rows, or no stack.
pub(super) struct Slide<'a> {
    pub state: &'a [Word],
    pub rows: Rows<'a>,
    pub cuts: &'a [u8],
    pub factors: Factors<'a>,
    pub stack: &'a [Word],
    /// For the states of the stack.
    pub across: Factors<'a>,
    /// The most additions and merges that have led to a state.
    pub run: usize,
    pub result: usize,
    pub min_count: f64,
    pub options: &'a Options,
    pub ahead: &'a [Ahead],
    pub output: &'a mut [Word],
    /// For each row, a bit for each lane whose result is out of bounds. Quick kernels fill it in,
    /// and scaled ones write only those lanes.
    pub hard: &'a mut [u8],
}

#[inline(always)]
fn slide<S: Simd, A: Aggregation, const Q: bool, const D: bool>(simd: S, work: Slide<'_>) {
    align_stack();
    let words = A::WORDS + 2;
    let (options, run) = (*work.options, work.run as f64);
    let decays = D && !work.factors.is_empty();
    let mut state = Counted::<S, A::State<S>, Q>::read(simd, &work.state[..words]);
    for (row, (output, hard)) in work.output.iter_mut().zip(work.hard).enumerate() {
        work.ahead.iter().for_each(|it| it.fetch(row));
        if let Some(&cut) = work.cuts.get(row) {
            if cut != 0 {
                state = state.emptied(simd, cut, words);
            }
            if decays {
                state = state.decayed(simd, work.factors, row);
            }
            state = state.add(simd, work.rows, row, Q && decays, &options);
        }
        if !Q && *hard == 0 {
            continue;
        }
        let mut whole = state;
        if !work.stack.is_empty() {
            let mut other = Counted::<S, _, Q>::read(simd, &work.stack[row * words..][..words]);
            if decays {
                other = other.decayed(simd, work.across, row);
            }
            whole = whole.merge(other);
        }
        let is_short = whole.count.below(work.min_count);
        let (value, is_hard) = whole.finish(work.result, run, decays, &options);
        let value = is_short.select(value.constant(f64::NAN), value);
        if Q {
            (*output, *hard) = (value.to_array(), (is_hard & !is_short).to_bitmask() as u8);
        } else {
            let lanes = mask64x8::from_bitmask(simd, (*hard).into());
            *output = (lanes.select(value, f64x8::simd_from(simd, *output))).to_array();
        }
    }
}

/// Merges each vector of `others`, once it has decayed, into that of `states`.
#[inline(always)]
fn merge<S: Simd, A: Aggregation, const Q: bool, const D: bool>(
    simd: S,
    states: &mut [Word],
    others: &[Word],
    factors: Factors<'_>,
) {
    let words = A::WORDS + 2;
    for (own, other) in states
        .chunks_exact_mut(words)
        .zip(others.chunks_exact(words))
    {
        let mut other = Counted::<S, A::State<S>, Q>::read(simd, other);
        if D && !factors.is_empty() {
            other = other.decayed(simd, factors, 0);
        }
        Counted::<S, _, Q>::read(simd, own).merge(other).write(own);
    }
}

/// One vector of states, in scaled arithmetic.
#[inline(always)]
fn widen<S: Simd, A: Aggregation, const Q: bool>(simd: S, words: &[Word], target: &mut [Word]) {
    let mut own = Counted::<S, A::State<S>, Q>::read(simd, words);
    let (count, merged) = (own.count, own.count.constant(0.0));
    // Widening works out afresh what only a scaled state knows, such as its centre's weight.
    if !Q {
        own.state = own.state.canonical();
        return own.write(target);
    }
    let state = own.state.normalized().widened();
    let scaled = Counted::<S, _, false> {
        state,
        count,
        merged,
    };
    scaled.write(target);
}
