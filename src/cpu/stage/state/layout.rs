//! Which lane of which vector of states each element of a unit goes to.
//!
//! The simple way is a state for each result, side by side: a row of columns then fills whole
//! vectors. Two things depart from it where there are few columns:
//! - A long group has eight *parts*. Row `r` goes to part `r % 8`, and the parts merge at the end.
//! - Short groups are transposed, so that eight results lie *abreast*.
//!
//! An incomplete vector is filled up with elements of no weight. So each state takes its elements
//! in order, and the bits do not depend on where tiles end.
#![allow(unsafe_code)]

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::cpu::Operand;
use crate::cpu::level::dispatch;
use crate::cpu::memory::streaming::prefetch_ahead;
use crate::cpu::stage::accumulator::Groups;
use crate::cpu::stage::{Error, resize};
use crate::math::extended::LANES;
use crate::simd::{Real, VECTOR_BYTES};

/// Vectors of elements, in bytes: `across` to those for the next state, `along` to the next term.
#[derive(Clone, Copy)]
pub struct Stream {
    pub start: *const u8,
    across: usize,
    pub along: usize,
}

impl Stream {
    #[inline(always)]
    pub fn at(self, vector: usize) -> Self {
        let start = self.start.wrapping_add(vector * self.across);
        Self { start, ..self }
    }
}

/// `terms` vectors of values and of weights for each of some vectors of states.
#[derive(Clone, Copy)]
pub struct Run {
    pub first: usize,
    pub vectors: usize,
    pub terms: usize,
    pub x: Stream,
    pub w: Stream,
}

#[derive(Clone, Copy, Default)]
pub struct Layout {
    count: usize,
    rows: usize,
    pub columns: usize,
    pub parts: usize,
    is_abreast: bool,
}

impl Layout {
    pub fn of(groups: Groups) -> Self {
        let parts = if groups.lanes > 1 { LANES } else { 1 };
        Self {
            count: groups.count,
            rows: groups.rows,
            columns: groups.columns,
            parts,
            is_abreast: parts == 1 && groups.columns < LANES,
        }
    }

    pub fn results(&self) -> usize {
        self.count * self.columns
    }

    /// The most elements that a state has.
    pub fn run(&self) -> usize {
        self.rows.div_ceil(self.parts)
    }

    fn vectors_of_group(&self) -> usize {
        (self.parts * self.columns).div_ceil(LANES)
    }

    pub fn state_vectors(&self) -> usize {
        match self.is_abreast {
            true => self.results().div_ceil(LANES),
            false => self.count * self.vectors_of_group(),
        }
    }

    /// Once the parts have merged, results lie in runs of this length, each from a new vector on.
    pub fn run_of_results(&self) -> usize {
        match self.is_abreast || self.parts > 1 || self.columns.is_multiple_of(LANES) {
            true => self.results(),
            false => self.columns,
        }
    }

    pub fn result_vectors(&self) -> usize {
        match self.parts {
            1 => self.state_vectors(),
            _ => self.results().div_ceil(LANES),
        }
    }

    /// Where there are several parts: for each result in turn, the lane of its first part among
    /// those of all states. Each further part is `columns` lanes on.
    pub fn first_lanes(&self) -> impl Iterator<Item = usize> + use<> {
        let columns = self.columns;
        (0..self.count)
            .flat_map(move |group| (0..columns).map(move |it| group * LANES * columns + it))
    }

    /// Where each tile is one row of a block: whether the next block comes soon, in a few rows.
    pub fn has_few_rows(&self, tile_len: usize) -> Option<bool> {
        (self.parts == 1 && !self.is_abreast && tile_len == self.columns)
            .then_some(self.rows <= LANES)
    }

    /// The vectors of states that some elements of the unit may go to.
    pub fn vectors_for(&self, elements: Range<usize>) -> Range<usize> {
        let group_len = self.rows * self.columns;
        let groups = elements.start / group_len..elements.end.div_ceil(group_len);
        match self.is_abreast {
            true => {
                groups.start * self.columns / LANES..(groups.end * self.columns).div_ceil(LANES)
            }
            false => groups.start * self.vectors_of_group()..groups.end * self.vectors_of_group(),
        }
    }
}

/// Some elements of a unit, which it hands on in runs.
pub struct Tile<'a, R> {
    pub layout: Layout,
    /// Their places in the unit.
    pub elements: Range<usize>,
    /// The values and the weights, each packed or with stride 0.
    pub operands: [Operand; 2],
    /// Room to rearrange each in.
    pub rooms: &'a mut [Vec<R>; 2],
    pub sweep: &'a mut dyn FnMut(&Run),
}

/// A run as it lies among a tile's elements, of which only some `lanes` may exist.
struct Lying {
    first: usize,
    vectors: usize,
    terms: usize,
    /// The place in the unit of the element for the first of those lanes.
    element: usize,
    across: usize,
    along: usize,
    lanes: Range<usize>,
}

impl<R: Real> Tile<'_, R> {
    /// # Safety
    /// The operands must have the tile's elements, aligned and of type `R`.
    pub unsafe fn deal(&mut self) -> Result<(), Error> {
        // SAFETY: the caller's conditions.
        unsafe {
            match self.layout.is_abreast {
                true => self.deal_abreast(),
                false => self.deal_in_turn(),
            }
        }
    }

    /// Element `i` of a group goes to lane `i % period` of that group's states.
    unsafe fn deal_in_turn(&mut self) -> Result<(), Error> {
        let Layout { rows, columns, .. } = self.layout;
        let (group_len, period) = (rows * columns, self.layout.parts * columns);
        let Range { start: mut at, end } = self.elements;
        while at < end {
            let (group, within) = (at / group_len, at % group_len);
            let (phase, left) = (within % period, (end - at).min(group_len - within));
            let mut lying = Lying {
                first: group * self.layout.vectors_of_group() + phase / LANES,
                vectors: 1,
                terms: 1,
                element: at,
                across: LANES,
                along: period,
                lanes: 0..LANES,
            };
            // What is whole, and then what is left over at the end of each row of that.
            let mut rest = None;
            if period == LANES && left == group_len {
                (lying.vectors, lying.terms) = ((end - at) / group_len, group_len / LANES);
                lying.across = group_len;
                rest = Some(Lying {
                    terms: 1,
                    element: at + lying.terms * LANES,
                    lanes: 0..group_len % LANES,
                    ..lying
                });
                at += lying.vectors * group_len;
            } else if phase == 0 && left >= period {
                (lying.vectors, lying.terms) = (period / LANES, left / period);
                rest = Some(Lying {
                    first: lying.first + lying.vectors,
                    vectors: 1,
                    element: at + lying.vectors * LANES,
                    lanes: 0..period % LANES,
                    ..lying
                });
                at += lying.terms * period;
            } else {
                let (lane, len) = (phase % LANES, left.min(period - phase));
                match lane == 0 && len >= LANES {
                    true => lying.vectors = len / LANES,
                    false => lying.lanes = lane..LANES.min(lane + len),
                }
                at += lying.vectors * lying.lanes.len();
            }
            for it in [Some(lying), rest].iter().flatten() {
                // SAFETY: each lies within the tile.
                unsafe { self.hand_on(it)? };
            }
        }
        Ok(())
    }

    unsafe fn hand_on(&mut self, it: &Lying) -> Result<(), Error> {
        let (vectors, terms, size) = (it.vectors, it.terms, size_of::<R>());
        if vectors * terms * it.lanes.len() == 0 {
            return Ok(());
        }
        let mut streams = [Self::packed(&[], 0); 2];
        for ((stream, operand), room) in streams.iter_mut().zip(self.operands).zip(&mut *self.rooms)
        {
            let source = operand.skip(it.element - self.elements.start);
            if it.lanes.len() == LANES {
                *stream = match operand.stride {
                    // SAFETY: the caller's operand.
                    0 => unsafe { Self::repeated(source, room)? },
                    _ => Stream {
                        start: source.start,
                        across: it.across * size,
                        along: it.along * size,
                    },
                };
                continue;
            }
            room.clear();
            resize(room, vectors * terms * LANES, R::nearest(0.0))?;
            let places =
                (0..vectors).flat_map(|v| (0..terms).map(move |t| v * it.across + t * it.along));
            for (target, place) in room.chunks_exact_mut(LANES).zip(places) {
                for (index, target) in target[it.lanes.clone()].iter_mut().enumerate() {
                    // SAFETY: the caller's operand, which has these elements.
                    *target = unsafe { source.element(place + index).cast::<R>().read() };
                }
            }
            *stream = Self::packed(room, terms);
        }
        self.run(it.first..it.first + vectors, terms, streams);
        Ok(())
    }

    /// Result `r` of the unit has lane `r`. Only vectors at the ends of the tile may lack elements.
    unsafe fn deal_abreast(&mut self) -> Result<(), Error> {
        let Layout { rows, columns, .. } = self.layout;
        let Range { start, end } = self.elements;
        let (all, group_len) = (self.layout.vectors_for(start..end), rows * columns);
        let first_whole = (start.div_ceil(group_len) * columns)
            .div_ceil(LANES)
            .min(all.end);
        let whole = first_whole..(end / group_len * columns / LANES).max(first_whole);
        for (vectors, is_whole) in [
            (all.start..whole.start, false),
            (whole.clone(), true),
            (whole.end..all.end, false),
        ] {
            if vectors.is_empty() {
                continue;
            }
            let [x, w] = self.operands;
            // A sum of squares has one operand twice.
            let count = 2 - usize::from((x.start, x.stride) == (w.start, w.stride));
            let mut streams = [Self::packed(&[], 0); 2];
            for (at, (operand, room)) in [x, w]
                .into_iter()
                .zip(&mut *self.rooms)
                .take(count)
                .enumerate()
            {
                if is_whole && operand.stride == 0 {
                    // SAFETY: the caller's operand.
                    streams[at..].fill(unsafe { Self::repeated(operand, room)? });
                    continue;
                }
                let len = vectors.len() * rows * LANES;
                room.truncate(if is_whole { usize::MAX } else { 0 });
                resize(room, len.max(room.len()), R::nearest(0.0))?;
                let (target, first) = (room[..len].as_chunks_mut().0, vectors.start * LANES);
                // SAFETY: the caller's operand. Whole vectors lie within the tile.
                unsafe {
                    match is_whole && columns == 1 {
                        true => transpose_rows(
                            operand.element(first * rows - start).cast(),
                            rows,
                            target,
                        ),
                        false => transpose_within(operand, start..end, self.layout, first, target),
                    }
                }
                streams[at..].fill(Self::packed(room, rows));
            }
            self.run(vectors, rows, streams);
        }
        Ok(())
    }

    fn run(&mut self, vectors: Range<usize>, terms: usize, [x, w]: [Stream; 2]) {
        (self.sweep)(&Run {
            first: vectors.start,
            vectors: vectors.len(),
            terms,
            x,
            w,
        });
    }

    fn packed(room: &[R], terms: usize) -> Stream {
        Stream {
            start: room.as_ptr().cast(),
            across: terms * size_of::<[R; LANES]>(),
            along: size_of::<[R; LANES]>(),
        }
    }

    unsafe fn repeated(operand: Operand, room: &mut Vec<R>) -> Result<Stream, Error> {
        resize(room, LANES.max(room.len()), R::nearest(0.0))?;
        // SAFETY: the caller's operand, which has an element.
        room[..LANES].fill(unsafe { operand.start.cast::<R>().read() });
        Ok(Stream {
            along: 0,
            ..Self::packed(room, 0)
        })
    }
}

/// For each eight rows of `len` elements, gives `len` vectors.
unsafe fn transpose_rows<R: Real>(source: *const R, len: usize, target: &mut [[R; LANES]]) {
    // SAFETY: the caller's source, which has as many elements as the target.
    let source = unsafe { std::slice::from_raw_parts(source, target.len() * LANES) };
    dispatch!(|simd| transpose(simd, source, len, target));
}

/// Rows are transposed so many elements at a time.
const PIECE: usize = 4;

#[inline(always)]
fn transpose<S: Simd, R: Real>(simd: S, source: &[R], len: usize, target: &mut [[R; LANES]]) {
    for (group, target) in target.chunks_exact_mut(len).enumerate() {
        let rows = &source[group * len * LANES..];
        // A piece of a shorter row reaches into the next, and so the last ones have none.
        if rows.len() < (LANES - 1) * len + PIECE {
            for (index, &value) in rows[..len * LANES].iter().enumerate() {
                target[index % len][index / len] = value;
            }
            continue;
        }
        for first in (0..len).step_by(PIECE) {
            let ahead = rows.as_ptr().wrapping_add((2 * len + first) * LANES);
            prefetch_ahead(ahead.cast(), size_of::<[[R; LANES]; PIECE]>());
            let first = first.min(len.saturating_sub(PIECE));
            let mut pieces = [[R::nearest(0.0); PIECE]; LANES];
            for (lane, piece) in pieces.iter_mut().enumerate() {
                // SAFETY: the last piece ends within its row, or else as was just seen to fit.
                *piece = unsafe {
                    rows.as_ptr()
                        .add(lane * len + first)
                        .cast::<[R; PIECE]>()
                        .read()
                };
            }
            let columns = unshuffled(simd, unshuffled(simd, pieces));
            for (index, column) in columns.as_flattened().as_chunks().0.iter().enumerate() {
                if let Some(vector) = target.get_mut(first + index) {
                    *vector = *column;
                }
            }
        }
    }
}

/// The elements in even places, and then those in odd ones.
#[inline(always)]
fn unshuffled<S: Simd, R: Real>(simd: S, pieces: [[R; PIECE]; LANES]) -> [[R; PIECE]; LANES] {
    let (mut result, len) = (pieces, VECTOR_BYTES / size_of::<R>());
    let (even, odd) = result.as_flattened_mut().split_at_mut(PIECE * LANES / 2);
    for (index, pair) in pieces.as_flattened().chunks_exact(2 * len).enumerate() {
        let first = R::Vector::<S>::from_slice(simd, &pair[..len]);
        let (first, second) = first.deinterleave(R::Vector::<S>::from_slice(simd, &pair[len..]));
        even[index * len..][..len].copy_from_slice(first.as_slice());
        odd[index * len..][..len].copy_from_slice(second.as_slice());
    }
    result
}

/// Gives each result from `first` on a lane, with those of its elements that the source has.
unsafe fn transpose_within<R: Real>(
    source: Operand,
    elements: Range<usize>,
    Layout { rows, columns, .. }: Layout,
    first: usize,
    target: &mut [[R; LANES]],
) {
    let (mut group, mut column) = (first / columns, first % columns);
    for target in target.chunks_exact_mut(rows) {
        for lane in 0..LANES {
            let first = group * rows * columns + column;
            let row_of = |element: usize| match element.saturating_sub(first) {
                0 => 0,
                ahead if ahead > (rows - 1) * columns => rows,
                ahead => ahead.div_ceil(columns),
            };
            let (from, to) = (row_of(elements.start), row_of(elements.end));
            for (row, vector) in (from..).zip(&mut target[from..to]) {
                let element = source.element(first + row * columns - elements.start);
                // SAFETY: it is one of the tile's elements.
                vector[lane] = unsafe { element.cast::<R>().read() };
            }
            column += 1;
            if column == columns {
                (group, column) = (group + 1, 0);
            }
        }
    }
}
