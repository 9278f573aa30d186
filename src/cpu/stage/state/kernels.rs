//! The two loops over states, compiled for each kind of state and each instruction set.
#![allow(unsafe_code)]

use fearless_simd::{f64x8, prelude::*};

use super::layout::{Run, Stream};
use super::{Aggregation, Options, State};
use crate::cpu::level::dispatch;
use crate::cpu::memory::streaming::prefetch_ahead;
use crate::math::extended::{LANES, Word};
use crate::simd::{Floats, Real};

/// The most words that a state has.
const MAX_WORDS: usize = 16;

#[derive(Clone, Copy)]
pub struct Kernels {
    pub(super) words: usize,
    /// # Safety
    /// The run's streams must be readable, with elements of the type that this was made for.
    pub(super) sweep: unsafe fn(&mut [Word], &Run, &[bool], [isize; 2], &Options),
    pub(super) conclude: fn(Conclusion<'_>),
}

impl Kernels {
    /// The quick ones and those in scaled arithmetic, for elements of type `R`.
    pub fn both<A: Aggregation, R: Real>() -> (Self, Self) {
        (Self::of::<A, R, true>(), Self::of::<A::Scaled, R, false>())
    }

    fn of<A: Aggregation, R: Real, const QUICK: bool>() -> Self {
        const { assert!(A::WORDS <= MAX_WORDS) };
        Self {
            words: A::WORDS,
            // SAFETY: the conditions of this field.
            sweep: |states, run, wanted, leads, options| unsafe {
                dispatch!(|simd| sweep::<_, A, R>(simd, states, *run, wanted, leads, *options))
            },
            conclude: |work| dispatch!(|simd| conclude::<_, A, QUICK>(simd, work)),
        }
    }
}

/// Adds a run of elements to the vectors of states that are `wanted`, or to all if that is empty.
/// `leads` says in bytes how much further than usual each operand is prefetched.
#[inline(always)]
unsafe fn sweep<S: Simd, A: Aggregation, R: Real>(
    simd: S,
    states: &mut [Word],
    run: Run,
    wanted: &[bool],
    leads: [isize; 2],
    options: Options,
) {
    let states = &mut states[run.first * A::WORDS..][..run.vectors * A::WORDS];
    for (vector, words) in states.chunks_exact_mut(A::WORDS).enumerate() {
        if wanted.get(run.first + vector) == Some(&false) {
            continue;
        }
        let mut state = A::State::<S>::read(simd, &mut words.iter());
        let (mut values, mut weights) = (run.x.at(vector), run.w.at(vector));
        for _ in 0..run.terms {
            // SAFETY: the conditions of `Kernels::sweep`.
            let (x, mut w) = unsafe {
                (
                    next::<S, R>(simd, &mut values, leads[0]),
                    next::<S, R>(simd, &mut weights, leads[1]),
                )
            };
            if options.skips_nan {
                w = w.zero_where(x.is_nan() | w.is_nan());
            }
            let x = x.zero_where(w.is_zero());
            state = state.add(x, x, w, &options);
        }
        state.write(&mut words.iter_mut());
    }
}

#[inline(always)]
unsafe fn next<S: Simd, R: Real>(simd: S, stream: &mut Stream, lead: isize) -> f64x8<S> {
    prefetch_ahead(stream.start.wrapping_offset(lead), 1);
    // SAFETY: the caller's stream.
    let values = unsafe { stream.start.cast::<[R; LANES]>().read() };
    stream.start = stream.start.wrapping_add(stream.along);
    let mut wide = [0.0; LANES];
    for (wide, value) in wide.iter_mut().zip(values) {
        *wide = value.into();
    }
    wide.simd_into(simd)
}

/// Merges the parts of each vector of results, and finishes them.
pub(super) struct Conclusion<'a> {
    /// For each vector of results, the state of each part.
    pub states: &'a [Word],
    pub parts: usize,
    /// The most elements that a part had.
    pub run: usize,
    pub options: &'a Options,
    /// For each vector, a bit for each hard lane. Quick kernels fill it in. Scaled ones then write
    /// only those lanes, or all if it is empty.
    pub hard: &'a mut [u8],
    /// The results to write, and how many there are before the words. With none, scaled states are.
    /// Each has the greatest size that its dtype rounds to zero, and which so becomes `+0`.
    pub wanted: &'a [(usize, f64)],
    pub results: usize,
    /// Each wanted result for all the vectors in turn; or else each vector's scaled state.
    pub output: &'a mut [Word],
}

#[inline(always)]
fn conclude<S: Simd, A: Aggregation, const QUICK: bool>(simd: S, work: Conclusion<'_>) {
    let (states, parts, wanted, results) = (work.states, work.parts, work.wanted, work.results);
    let (options, run, hard, output) = (*work.options, work.run as f64, work.hard, work.output);
    let vectors = states.len() / (parts * A::WORDS);
    // Many short rows spend most of their time here.
    if let (true, 1, &[(result, negligible)]) = (QUICK, parts, wanted) {
        for ((words, hard), output) in states.chunks_exact(A::WORDS).zip(hard).zip(output) {
            let state = A::State::<S>::read(simd, &mut words.iter()).normalized();
            *hard = state.is_hard(state.size(), run, &options).to_bitmask() as u8;
            *output = without_minus_zero(state.finish(result, &options), negligible);
        }
        return;
    }
    for (vector, parts) in states.chunks_exact(parts * A::WORDS).enumerate() {
        let lanes = (hard.get(vector).copied().filter(|_| !QUICK)).unwrap_or(u8::MAX);
        if lanes == 0 {
            continue;
        }
        let (first, others) = parts.split_at(A::WORDS);
        let mut state = A::State::<S>::read(simd, &mut first.iter());
        let mut size = state.size();
        for part in others.chunks_exact(A::WORDS) {
            let part = A::State::<S>::read(simd, &mut part.iter());
            (state, size) = (state.merge(part), size + part.size());
        }
        let state = state.normalized();
        if QUICK {
            hard[vector] = state.is_hard(size, run, &options).to_bitmask() as u8;
        }
        if wanted.is_empty() || (!QUICK && wanted.iter().any(|it| it.0 >= results)) {
            let mut words = [[0.0; LANES]; MAX_WORDS];
            match QUICK {
                true => state.widened().write(&mut words.iter_mut()),
                false => state.canonical().write(&mut words.iter_mut()),
            }
            let count = <A::Scaled as Aggregation>::WORDS * usize::from(wanted.is_empty());
            for (target, word) in output[vector * count..][..count].iter_mut().zip(words) {
                blend(target, word, lanes);
            }
            for (place, &(it, _)) in wanted.iter().enumerate().filter(|it| it.1.0 >= results) {
                let word = words[it - results];
                blend(&mut output[place * vectors + vector], word, lanes);
            }
        }
        for (place, &(result, negligible)) in wanted.iter().enumerate() {
            if result < results {
                let value = without_minus_zero(state.finish(result, &options), negligible);
                blend(&mut output[place * vectors + vector], value, lanes);
            }
        }
    }
}

#[inline(always)]
fn without_minus_zero<S: Simd>(value: f64x8<S>, negligible: f64) -> Word {
    (value.zero_where(value.abs().simd_le(value.constant(negligible)))).to_array()
}

#[inline(always)]
fn blend(target: &mut Word, value: Word, lanes: u8) {
    if lanes == u8::MAX {
        *target = value;
        return;
    }
    for lane in (0..LANES).filter(|lane| lanes >> lane & 1 == 1) {
        target[lane] = value[lane];
    }
}
