//! Statistics of the windows along an axis. `steps` has the method.
//!
//! Each lane takes one piece of one series, an *item*. It scans what leaves backwards, and keeps the
//! state at each step. It then scans what enters forwards, and merges the two. The piece of a long
//! block starts both scans from the states that `carries` has found for the rest of the block.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fearless_simd::{f64x8, prelude::*};
use smallvec::SmallVec;

use super::carries::{Carries, States};
use super::kernels::{Factor, MAX_WORDS, RowKernels, Rows, Scan, Slide};
use super::rows::{Ahead, Lanes, Operands, PANEL, Words};
use super::steps::{CUT, Course, EMITS, ENTERS, Extent, Halflife, LEAVES, PIECE, Piece, Round};
use super::{Array, Call};
use crate::cpu::level::dispatch;
use crate::cpu::stage::{Error, require};
use crate::math::decay::decay;
use crate::math::extended::{Extended, LANES, Word};

/// About the elements of a round.
const ROUND: usize = 1 << 22;

/// With so many series, a vector has one piece of neighbouring ones, and lanes may go unused.
const MANY_SERIES: usize = 4 * LANES;

/// The backward scan raises the weights by two to the window's half-lives. Plain arithmetic has the
/// range for so many.
const HALFLIVES: f64 = 200.0;

#[derive(Clone, Copy)]
pub struct Window<'a> {
    pub extent: Extent<'a>,
    pub halflife: Option<Halflife<'a>>,
    /// A window with fewer elements gives NaN.
    pub min_count: usize,
}

impl Window<'_> {
    fn is_steep(&self) -> bool {
        self.halflife
            .is_some_and(|it| match (self.extent, it.times) {
                (Extent::Unbounded, _) => false,
                (Extent::Count { before, .. }, None) => before as f64 > HALFLIVES * it.length,
                (Extent::Duration { before, .. }, Some(_)) => before as f64 > HALFLIVES * it.length,
                _ => true,
            })
    }
}

/// `carry` has the scaled state of all that came before each series, and takes that at its end.
pub fn in_windows(
    call: &Call<'_>,
    window: Window<'_>,
    output: Array<'_>,
    mut carry: Option<&mut [f64]>,
) -> Result<(), Error> {
    let (len, series) = (call.len(), call.series());
    let words = series * call.method.scaled.words;
    let fits = |it: &[f64]| it.len() == words && matches!(window.extent, Extent::Unbounded);
    require(carry.as_deref().is_none_or(fits), "a carry does not fit")?;
    if let Extent::Duration { times, .. } = window.extent {
        require(times.len() == len && times.is_sorted(), "bad times")?;
    }
    let clock = window.halflife.and_then(|it| it.times);
    require(clock.is_none_or(|it| it.len() == len + 1), "bad times")?;
    if output.is_empty() {
        return Ok(());
    }
    let quick = (call.method.quick).filter(|_| carry.is_none() && !window.is_steep());
    let mut course = Course::new(window.extent, len, carry.is_some());
    let memories = Mutex::new(Vec::new());
    let are_many = series >= MANY_SERIES;
    let has_panels = are_many && call.x.has_panels();
    while let Some(round) = course.next_round((ROUND / series).max(16 * PIECE))? {
        let pass = Pass {
            call,
            window,
            round: &round,
            is_bounded: course.is_bounded(),
            memories: &memories,
            width: series.next_multiple_of(if are_many { LANES } else { 1 }),
            panel: if has_panels { PANEL } else { 1 },
        };
        let hard: Vec<_> = (0..pass.tasks()).map(|_| AtomicBool::new(true)).collect();
        let is_hard = |task: usize| hard[task].load(Relaxed);
        let mut layers = Vec::new();
        for kernels in quick.into_iter().chain([call.method.scaled]) {
            if !(0..hard.len()).any(is_hard) {
                break;
            }
            let carries = Carries::of(&pass, kernels, is_hard, carry.as_deref_mut())?;
            layers.push((kernels, carries));
            call.share_out(pass.tasks(), &memories, |task, memory| {
                if is_hard(task) {
                    let is_still_hard = pass.emit(task, &layers, output, memory)?;
                    hard[task].store(is_still_hard, Relaxed);
                }
                Ok(())
            })?;
        }
    }
    Ok(())
}

/// Of the two scans; and its place among a piece's moves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Leaving = 0,
    Entering = 1,
}

/// The items of one vector. A lane with none has a piece of no steps.
#[derive(Clone, Copy)]
pub(super) struct Vector<'a> {
    pub first_item: usize,
    pub series: [usize; LANES],
    pub pieces: [&'a Piece; LANES],
}

impl Vector<'_> {
    fn steps(&self) -> usize {
        self.pieces.iter().map(|it| it.steps).max().unwrap_or(0)
    }

    /// The elements of one kind of move, and so many before them.
    fn lanes(&self, kind: usize, before: usize) -> Lanes {
        Lanes {
            series: self.series,
            first: self.pieces.map(|it| it.first[kind] - before as isize),
            counts: self
                .pieces
                .map(|it| it.counts[kind] + before * usize::from(it.steps > 0)),
            step: 1,
        }
    }
}

type Vectors<'a> = SmallVec<[Vector<'a>; PANEL]>;

#[derive(Default)]
pub(super) struct Memory {
    loaded: [Operands; 2],
    /// For a window in time, those rows with gaps at the steps that move none.
    spread: [Operands; 2],
    cuts: Vec<u8>,
    /// Those of the two scans, and those from the first scan to the second.
    factors: [Vec<Factor>; 3],
    stack: Words,
    results: Words,
    hard: Vec<u8>,
}

/// The work of one round.
pub(super) struct Pass<'a> {
    pub call: &'a Call<'a>,
    pub window: Window<'a>,
    pub round: &'a Round,
    pub is_bounded: bool,
    pub memories: &'a Mutex<Vec<Memory>>,
    /// The items of a piece, of which the last few may have no series.
    pub width: usize,
    /// The vectors of a task.
    panel: usize,
}

impl<'a> Pass<'a> {
    pub fn items(&self) -> usize {
        self.round.pieces.len() * self.width
    }

    /// A task has one piece of a panel's series, or else just one vector.
    fn tasks_of_a_piece(&self) -> Option<usize> {
        (self.call.series() >= MANY_SERIES).then(|| self.width.div_ceil(self.panel * LANES))
    }

    pub fn tasks(&self) -> usize {
        match self.tasks_of_a_piece() {
            Some(tasks) => tasks * self.round.pieces.len(),
            None => self.items().div_ceil(LANES),
        }
    }

    pub fn items_of(&self, task: usize) -> Range<usize> {
        let Some(tasks) = self.tasks_of_a_piece() else {
            return task * LANES..self.items().min((task + 1) * LANES);
        };
        // Where a series lies along memory, a thread follows it.
        let pieces = self.round.pieces.len();
        let (piece, panel) = match self.panel {
            1 => (task % pieces, task / pieces),
            _ => (task / tasks, task % tasks),
        };
        let (base, first) = (piece * self.width, panel * self.panel * LANES);
        base + first..base + self.call.series().min(first + self.panel * LANES)
    }

    fn vectors(&self, task: usize) -> Vectors<'a> {
        let items = self.items_of(task);
        let vector = |first_item: usize| {
            let (mut piece, mut series) = (first_item / self.width, first_item % self.width);
            let mut vector = Vector {
                first_item,
                series: [series; LANES],
                pieces: [&Piece::NONE; LANES],
            };
            for lane in 0..LANES.min(items.end - first_item) {
                (vector.series[lane], vector.pieces[lane]) = (series, &self.round.pieces[piece]);
                (piece, series) = match series + 1 == self.width {
                    true => (piece + 1, 0),
                    false => (piece, series + 1),
                };
            }
            vector
        };
        items.clone().step_by(LANES).map(vector).collect()
    }

    fn load(
        &self,
        vectors: &[Vector<'_>],
        side: Side,
        before: usize,
        memory: &mut Memory,
    ) -> Result<usize, Error> {
        let len = vectors.iter().map(Vector::steps).max().unwrap_or(0) + before;
        let lanes: SmallVec<[_; PANEL]> =
            (vectors.iter().map(|it| it.lanes(side as usize, before))).collect();
        memory.loaded[side as usize].load(self.call, &lanes, len)?;
        Ok(len)
    }

    fn ahead(&self, vector: Option<&Vector<'_>>, side: Side) -> SmallVec<[Ahead; 4]> {
        let mut all = SmallVec::new();
        if let Some(lanes) = vector.map(|it| it.lanes(side as usize, 0)) {
            all.extend(self.call.operands().map(|it| it.ahead(&lanes)));
        }
        all
    }

    fn flags(&self, piece: &Piece) -> &[u8] {
        &self.round.flags[piece.flags..][..piece.steps]
    }

    /// A row for each step, from a row for each move.
    fn by_step<'r>(
        &self,
        vector: &Vector<'_>,
        side: Side,
        rows: Rows<'r>,
        spread: &'r mut Operands,
    ) -> Result<Rows<'r>, Error> {
        if self.round.is_regular() {
            return Ok(rows);
        }
        spread.resize(self.call, vector.steps())?;
        spread.w.fill([0.0; LANES]);
        let bit = [LEAVES, ENTERS][side as usize];
        for (lane, piece) in vector.pieces.iter().enumerate() {
            let mut row = 0;
            let (x, y, w) = (&mut *spread.x, &mut *spread.y, &mut *spread.w);
            for (step, flag) in self.flags(piece).iter().enumerate() {
                let moves = flag & bit != 0;
                x[step][lane] = rows.x[row][lane];
                if let Some(y) = y.get_mut(step) {
                    y[lane] = rows.y[row][lane];
                }
                let weight = rows.w[row][lane].to_bits() & u64::from(moves).wrapping_neg();
                w[step][lane] = f64::from_bits(weight);
                row += usize::from(moves);
            }
        }
        Ok(spread.rows())
    }

    /// The cuts within each piece, and what each step multiplies the weights by.
    fn prepare(&self, vector: &Vector<'_>, cuts: &mut Vec<u8>, factors: &mut [Vec<Factor>; 3]) {
        let steps = vector.steps();
        cuts.clear();
        cuts.resize(steps, 0);
        if self.round.is_regular() {
            (cuts.iter_mut().step_by(self.round.period).skip(1)).for_each(|it| *it = u8::MAX);
        } else {
            for (lane, piece) in vector.pieces.iter().enumerate() {
                for (cut, flag) in cuts.iter_mut().zip(self.flags(piece)).skip(1) {
                    *cut |= u8::from(flag & CUT != 0) << lane;
                }
            }
        }
        let Some(halflife) = self.window.halflife else {
            return;
        };
        // A state is as of its oldest element in the backward scan, and of its newest otherwise.
        let are_alike = halflife.times.is_none() && self.round.is_regular();
        let is_whole = vector
            .pieces
            .iter()
            .all(|it| it.steps == steps || it.steps == 0);
        let rows = if are_alike && is_whole { 1 } else { steps };
        for (kind, factors) in factors.iter_mut().enumerate() {
            factors.clear();
            let is_used = self.is_bounded || kind == Side::Entering as usize;
            factors.resize(rows * usize::from(is_used), [[0.0; LANES]; 3]);
            for (lane, piece) in vector.pieces.iter().enumerate() {
                let (mut oldest, mut newest) = (piece.first[0], piece.first[1] - 1);
                for (step, factor) in factors.iter_mut().take(piece.steps).enumerate() {
                    let flag = (self.round.flags.get(piece.flags + step)).unwrap_or(&u8::MAX);
                    let before = (oldest, newest);
                    oldest += isize::from(flag & LEAVES != 0);
                    newest += isize::from(flag & ENTERS != 0);
                    let (then, now) =
                        [(oldest, before.0), (before.1, newest), (oldest, newest)][kind];
                    factor[0][lane] = halflife.age(then, now);
                }
            }
            of_ages(factors, halflife.length);
        }
    }

    /// The state of all that leaves, or enters, in each item of a task.
    pub fn total(
        &self,
        task: usize,
        side: Side,
        kernels: RowKernels,
        totals: &States,
        memory: &mut Memory,
    ) -> Result<(), Error> {
        let vectors = self.vectors(task);
        let len = self.load(&vectors, side, 0, memory)?;
        let next = self.vectors((task + 1).min(self.tasks() - 1));
        for (place, vector) in vectors.iter().enumerate() {
            let mut state = [[0.0; LANES]; MAX_WORDS];
            self.prepare(vector, &mut memory.cuts, &mut memory.factors);
            let rows = memory.loaded[side as usize].rows().part(place * len, len);
            (kernels.scan)(Scan {
                state: &mut state,
                rows: self.by_step(vector, side, rows, &mut memory.spread[0])?,
                cuts: &memory.cuts,
                factors: &memory.factors[side as usize],
                is_backward: side == Side::Leaving,
                stack: &mut [],
                ahead: &self.ahead(next.get(place), side),
                options: &self.call.options,
            });
            for lane in (0..LANES).filter(|&it| vector.pieces[it].block.is_some()) {
                totals.put(vector.first_item + lane, &state, lane);
            }
        }
        Ok(())
    }

    /// Writes a task's results, and tells whether some need scaled arithmetic. Each layer mends the
    /// hard results of the one before.
    fn emit(
        &self,
        task: usize,
        layers: &[(RowKernels, Carries)],
        output: Array<'_>,
        memory: &mut Memory,
    ) -> Result<bool, Error> {
        let (vectors, round, options) = (self.vectors(task), self.round, &self.call.options);
        let is_due = |it: &Piece| it.steps > 0 && it.first[2] < self.call.len() as isize;
        if !vectors
            .iter()
            .any(|it| it.pieces.iter().any(|it| is_due(it)))
        {
            return Ok(false);
        }
        // What leaves a short window has mostly entered in the same piece.
        let are_shared = self.is_bounded && round.is_regular() && round.long.is_empty();
        let before = if are_shared { round.period } else { 0 };
        let len = self.load(&vectors, Side::Entering, before, memory)?;
        if self.is_bounded && !are_shared {
            self.load(&vectors, Side::Leaving, 0, memory)?;
        }
        let (most, mut is_hard) = (len - before, false);
        memory.results.resize(most * vectors.len())?;
        let next = self.vectors((task + 1).min(self.tasks() - 1));
        for (place, vector) in vectors.iter().enumerate() {
            let steps = vector.steps();
            let mut ahead = self.ahead(next.get(place), Side::Entering);
            ahead.push(output.ahead(&vector.lanes(2, 0)));
            self.prepare(vector, &mut memory.cuts, &mut memory.factors);
            let [for_leaving, for_entering] = &mut memory.spread;
            let entering = memory.loaded[1].rows().part(place * len + before, steps);
            let entering = self.by_step(vector, Side::Entering, entering, for_entering)?;
            let mut leaving = Rows::default();
            if self.is_bounded {
                let rows = memory.loaded[usize::from(are_shared)]
                    .rows()
                    .part(place * len, steps);
                leaving = self.by_step(vector, Side::Leaving, rows, for_leaving)?;
            }
            let blocks = vector.pieces.iter().filter_map(|it| it.block);
            let parts = blocks.map(|it| round.long[it].len()).max().unwrap_or(0);
            // The last block may reach beyond the last result.
            let left =
                |it: &&Piece| (self.call.len() as isize - it.first[2]).clamp(0, it.steps as isize);
            let due = match round.is_regular() {
                true => vector.pieces.iter().map(left).max().unwrap_or(0) as usize,
                false => steps,
            };
            let results = &mut memory.results[place * most..][..due];
            memory.hard.clear();
            memory.hard.resize(due, u8::MAX);
            for (kernels, carries) in layers {
                let stack = memory
                    .stack
                    .resize(kernels.words * steps * usize::from(self.is_bounded))?;
                let mut state = [[0.0; LANES]; MAX_WORDS];
                if self.is_bounded {
                    carries.take(vector, Side::Leaving, &mut state);
                    (kernels.scan)(Scan {
                        state: &mut state,
                        rows: leaving,
                        cuts: &memory.cuts,
                        factors: &memory.factors[0],
                        is_backward: true,
                        stack,
                        ahead: &self.ahead(next.get(place).filter(|_| !are_shared), Side::Leaving),
                        options,
                    });
                }
                state[..kernels.words].fill([0.0; LANES]);
                carries.take(vector, Side::Entering, &mut state);
                (kernels.slide)(Slide {
                    state: &state,
                    rows: entering,
                    cuts: &memory.cuts,
                    factors: &memory.factors[1],
                    stack,
                    across: &memory.factors[2],
                    run: self.run(steps, parts),
                    result: self.call.method.result,
                    min_count: self.window.min_count as f64,
                    options,
                    ahead: &ahead,
                    output: results,
                    hard: &mut memory.hard,
                });
                if memory.hard.iter().fold(0, |all, it| all | it) == 0 {
                    break;
                }
                is_hard |= kernels.is_quick && layers.len() == 1;
            }
            if !round.is_regular() {
                self.pack(vector, results);
            }
        }
        let lanes: SmallVec<[_; PANEL]> = vectors.iter().map(|it| it.lanes(2, 0)).collect();
        output.store(&lanes, &mut memory.results);
        Ok(is_hard)
    }

    /// Each step of a decay rounds what all the earlier ones have left.
    fn run(&self, steps: usize, parts: usize) -> usize {
        let steps = if self.round.is_regular() {
            steps.min(self.round.period)
        } else {
            steps
        };
        (steps + parts) * (1 + usize::from(self.window.halflife.is_some()))
    }

    /// Keeps, of each lane, only the steps at which a result is due.
    fn pack(&self, vector: &Vector<'_>, results: &mut [Word]) {
        for (lane, piece) in vector.pieces.iter().enumerate() {
            let mut row = 0;
            for (step, flag) in self.flags(piece).iter().enumerate() {
                results[row][lane] = results[step][lane];
                row += usize::from(flag & EMITS != 0);
            }
        }
    }
}

/// Turns the ages in the first word of each factor into the factor.
pub(super) fn of_ages(factors: &mut [Factor], halflife: f64) {
    dispatch!(|simd| for factor in factors {
        decay(f64x8::simd_from(simd, factor[0]), halflife).write(&mut factor.iter_mut());
    })
}
