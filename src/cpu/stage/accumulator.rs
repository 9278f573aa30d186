//! Folds a stream of terms that is laid out as groups of rows: each column of each group has a
//! total.
//!
//! The simple way is `total[group][column] = add(total[group][column], term)` for each term in
//! turn. With few columns that is one chain of dependent operations, so two things depart from it:
//! - A long group has several *lanes*. Row `r` goes to lane `r % lanes`, each lane takes its terms
//!   in order, and the lanes are then merged by halves.
//! - Short groups are folded several at a time, side by side.
//!
//! So the bits depend neither on where tiles end nor on vector width.
#![allow(unsafe_code)]

use std::any::Any;
use std::slice;
use std::sync::Arc;

use bytemuck::Zeroable;

use super::totals::{Totals, Words};
use super::{BUNDLE, Error, Fold};
use crate::cpu::Operand;
use crate::cpu::level::dispatch;
use crate::cpu::memory::cast;
use crate::dtype::DType;

const FEWEST_ROWS_IN_LANES: usize = 64;

/// The lanes for a stage whose whole groups have this shape: one, if its rows fill vectors by
/// themselves or are too few to pay for the merging.
pub fn lanes_for(rows: usize, columns: usize) -> usize {
    if rows >= FEWEST_ROWS_IN_LANES && columns <= 64 {
        BUNDLE
    } else {
        1
    }
}

/// The shape of the stream.
#[derive(Clone, Copy, Default)]
pub struct Groups {
    pub count: usize,
    pub rows: usize,
    pub columns: usize,
    pub lanes: usize,
    /// Whether the groups have more rows, in other segments.
    pub is_partial: bool,
}

/// A reduction, for given dtypes.
#[derive(Clone)]
pub struct Reducer {
    /// What its operands must be cast to first.
    pub(super) operands: Vec<DType>,
    pub(super) results: Vec<DType>,
    /// Whether it keeps states, which take more room and time than a fold's totals do.
    pub(super) has_states: bool,
    pub(super) start: Arc<dyn Fn() -> Box<dyn Accumulate> + Send + Sync>,
}

impl Reducer {
    pub fn new<F: Fold>(fold: F, dtype: DType) -> Self {
        let (term, result) = fold.dtypes();
        assert_eq!(
            (term.size(), result.size()),
            (size_of::<F::Term>(), size_of::<F::Word>())
        );
        assert!(dtype.parts() == 1 || term == dtype.part());
        let start = move || -> Box<dyn Accumulate> {
            Box::new(Accumulator {
                fold,
                dtype,
                totals: Totals::new(),
                risks_overflow: false,
                lanes: Totals::new(),
                shape: Groups::default(),
                group: 0,
                seen: 0,
            })
        };
        Self {
            operands: vec![if dtype.parts() == 2 { dtype } else { term }],
            results: vec![dtype],
            has_states: false,
            start: Arc::new(start),
        }
    }
}

/// What a reducer keeps for one unit, or for all the segments of a job.
pub trait Accumulate: Any + Send {
    fn begin(&mut self, shape: Groups) -> Result<(), Error>;

    /// Takes the next terms.
    ///
    /// # Safety
    /// Each operand must have `len` aligned elements of the reducer's dtype for it. It must be
    /// packed, or for a reducer that has states, may have stride 0.
    unsafe fn add(&mut self, operands: &[Operand], len: usize, scaled: bool) -> Result<(), Error>;

    /// Told that it has had all the unit's terms. Says whether it needs them again.
    fn end_sweep(&mut self) -> Result<bool, Error> {
        Ok(false)
    }

    /// Whether a term since the last call was so large that a total may have overflowed.
    fn take_overflow_risk(&mut self) -> bool {
        false
    }

    /// In place of `begin`, to gather what the units of a job leave.
    fn begin_segments(&mut self, segments: usize, results: usize) -> Result<(), Error>;

    /// Takes a unit's part of the results from `first` on, from a like accumulator.
    fn take_segment(&mut self, segment: usize, first: usize, unit: &dyn Accumulate);

    /// Merges the segments in order, and writes the results, each of which had this many terms.
    ///
    /// # Safety
    /// Each of the reducer's outputs must have aligned room for them all. If `scaled`, it must hold
    /// those of the job's first run.
    unsafe fn finish(
        &mut self,
        terms: usize,
        scaled: bool,
        outputs: &[*mut u8],
    ) -> Result<(), Error>;
}

struct Accumulator<F: Fold> {
    fold: F,
    dtype: DType,
    /// One for each real part of each result.
    totals: Totals<F>,
    risks_overflow: bool,
    /// The current group's lanes, if there is more than one.
    lanes: Totals<F>,
    /// With a column for each real part.
    shape: Groups,
    group: usize,
    /// Terms of the current group so far.
    seen: usize,
}

impl<F: Fold> Accumulate for Accumulator<F> {
    fn begin(&mut self, shape: Groups) -> Result<(), Error> {
        let columns = shape.columns * self.dtype.parts();
        self.totals.reset(self.fold, shape.count * columns)?;
        if shape.lanes > 1 {
            self.lanes.reset(self.fold, shape.lanes * columns)?;
        }
        (self.shape, self.group, self.seen) = (Groups { columns, ..shape }, 0, 0);
        Ok(())
    }

    unsafe fn add(&mut self, operands: &[Operand], len: usize, scaled: bool) -> Result<(), Error> {
        let terms = operands[0].start;
        debug_assert!(terms.cast::<F::Term>().is_aligned());
        // SAFETY: the caller's conditions.
        let terms = unsafe { slice::from_raw_parts(terms.cast(), len * self.dtype.parts()) };
        let smaller =
            scaled.then(|| Vec::from_iter(terms.iter().map(|&it| self.fold.scaled_down(it))));
        let terms = smaller.as_deref().unwrap_or(terms);
        match self.shape.lanes == 1 && self.shape.columns < BUNDLE {
            true => dispatch!(below_avx512, |_simd| self.add_terms::<true>(terms)),
            false => dispatch!(|_simd| self.add_terms::<false>(terms)),
        }
        Ok(())
    }

    fn take_overflow_risk(&mut self) -> bool {
        std::mem::take(&mut self.risks_overflow)
    }

    fn begin_segments(&mut self, segments: usize, results: usize) -> Result<(), Error> {
        self.begin(Groups {
            count: segments,
            columns: results,
            is_partial: true,
            ..Groups::default()
        })
    }

    fn take_segment(&mut self, segment: usize, first: usize, unit: &dyn Accumulate) {
        let unit: &Self = (unit as &dyn Any).downcast_ref().expect("the same fold");
        let start = segment * self.shape.columns + first * self.dtype.parts();
        self.totals.copy_from(start, &unit.totals);
    }

    unsafe fn finish(
        &mut self,
        terms: usize,
        scaled: bool,
        outputs: &[*mut u8],
    ) -> Result<(), Error> {
        let (fold, part, result_dtype) = (self.fold, self.dtype.part(), self.fold.dtypes().1);
        // A result that is narrowed afterwards had range to spare.
        if scaled && result_dtype != part {
            return Ok(());
        }
        let mut totals = self.totals.words();
        let mut len = totals.high.len();
        if self.shape.is_partial {
            len = self.shape.columns;
            for from in (len..totals.high.len()).step_by(len) {
                totals.merge_down(fold, from, len);
            }
        }
        let totals = totals.into_slice(0, len);
        for i in 0..len {
            totals.high[i] = fold.finish(totals.get(i), terms);
        }
        debug_assert!(outputs[0].addr().is_multiple_of(part.size()));
        // SAFETY: the caller's conditions; if `scaled`, the output has the results' type.
        unsafe {
            if scaled {
                for (i, result) in totals.high.iter_mut().enumerate() {
                    *result = fold.recovered(outputs[0].cast::<F::Word>().add(i).read(), *result);
                }
            }
            cast::between(result_dtype, part)(totals.high.as_ptr().cast(), outputs[0], len);
        }
        Ok(())
    }
}

impl<F: Fold> Accumulator<F> {
    #[inline(always)]
    fn add_terms<const ARE_SMALL: bool>(&mut self, mut terms: &[F::Term]) {
        let mut risky = 0;
        for &term in terms {
            risky |= u64::from(self.fold.risks_overflow(term));
        }
        self.risks_overflow |= risky != 0;
        let Groups {
            rows,
            columns,
            lanes,
            ..
        } = self.shape;
        let (fold, group_len) = (self.fold, rows * columns);
        debug_assert!(
            self.group * group_len + self.seen + terms.len() <= self.shape.count * group_len
        );
        while !terms.is_empty() {
            let first = self.group * columns;
            if ARE_SMALL && self.seen == 0 && terms.len() >= group_len {
                let count = terms.len() / group_len;
                let (whole, rest) = terms.split_at(count * group_len);
                let totals = self.totals.words().into_slice(first, count * columns);
                match (rows, columns) {
                    (2, 1) => add_small_groups(fold, totals, whole, 2, 1),
                    (3, 1) => add_small_groups(fold, totals, whole, 3, 1),
                    (4, 1) => add_small_groups(fold, totals, whole, 4, 1),
                    (_, 1) => add_small_groups(fold, totals, whole, rows, 1),
                    _ => add_small_groups(fold, totals, whole, rows, columns),
                }
                (self.group, terms) = (self.group + count, rest);
                continue;
            }
            let (now, rest) = terms.split_at(terms.len().min(group_len - self.seen));
            let mut totals = self.totals.words().into_slice(first, columns);
            let mut lane_totals = self.lanes.words();
            let target = if lanes == 1 {
                &mut totals
            } else {
                &mut lane_totals
            };
            add_cyclically(fold, target, self.seen, now);
            (self.seen, terms) = (self.seen + now.len(), rest);
            if self.seen == group_len {
                match (lanes, columns) {
                    (1, _) => {}
                    (_, 1) => merge_lanes(fold, lane_totals, totals, 1),
                    _ => merge_lanes(fold, lane_totals, totals, columns),
                }
                (self.group, self.seen) = (self.group + 1, 0);
            }
        }
    }
}

/// Whole groups of one lane, several side by side.
#[inline(always)]
fn add_small_groups<F: Fold>(
    fold: F,
    mut totals: Words<'_, F>,
    terms: &[F::Term],
    rows: usize,
    columns: usize,
) {
    const ABREAST: usize = 8;
    let (group_len, zero) = (rows * columns, F::Word::zeroed());
    let mut done = 0;
    for groups in terms.chunks_exact(ABREAST * group_len) {
        for column in 0..columns {
            let (mut high, mut low) = ([fold.identity(); ABREAST], [zero; ABREAST]);
            for row in 0..rows {
                for i in 0..ABREAST {
                    let index = (i * rows + row) * columns + column;
                    debug_assert!(index < groups.len());
                    // SAFETY: the index is below `ABREAST * group_len`.
                    let term = unsafe { *groups.get_unchecked(index) };
                    (high[i], low[i]) = fold.add((high[i], low[i]), term);
                }
            }
            let mut totals = totals.slice(done * columns, ABREAST * columns);
            for i in 0..ABREAST {
                totals.set(i * columns + column, (high[i], low[i]));
            }
        }
        done += ABREAST;
    }
    for group in terms[done * group_len..].chunks_exact(group_len) {
        for column in 0..columns {
            let terms = group[column..].iter().step_by(columns);
            let total = terms.fold((fold.identity(), zero), |it, &term| fold.add(it, term));
            totals.set(done * columns + column, total);
        }
        done += 1;
    }
}

/// Adds term `i` to total `(seen + i) % period`, where the period is the number of totals.
#[inline(always)]
fn add_cyclically<F: Fold>(fold: F, totals: &mut Words<'_, F>, seen: usize, mut terms: &[F::Term]) {
    let period = totals.high.len();
    let mut phase = match period.is_power_of_two() {
        true => seen & (period - 1),
        false => seen % period,
    };
    while !terms.is_empty() {
        if period == BUNDLE && phase == 0 && terms.len() >= BUNDLE {
            let (bundles, rest) = terms.as_chunks();
            add_bundles(fold, totals.slice(0, BUNDLE), bundles);
            terms = rest;
            continue;
        }
        let (now, rest) = terms.split_at(terms.len().min(period - phase));
        let Words { high, low } = totals.slice(phase, now.len());
        add_each(fold, high, low, now);
        (phase, terms) = (0, rest);
    }
}

/// Separate arguments tell the compiler that the slices are apart.
#[inline(always)]
fn add_each<F: Fold>(fold: F, high: &mut [F::Word], low: &mut [F::Word], terms: &[F::Term]) {
    if F::TWO_WORDS {
        for ((high, low), &term) in high.iter_mut().zip(low).zip(terms) {
            (*high, *low) = fold.add((*high, *low), term);
        }
    } else {
        for (high, &term) in high.iter_mut().zip(terms) {
            *high = fold.add((*high, Zeroable::zeroed()), term).0;
        }
    }
}

/// Keeps the totals in registers from one bundle to the next.
#[inline(always)]
fn add_bundles<F: Fold>(fold: F, mut totals: Words<'_, F>, bundles: &[[F::Term; BUNDLE]]) {
    let [mut high, mut low] = [[F::Word::zeroed(); BUNDLE]; 2];
    for i in 0..BUNDLE {
        (high[i], low[i]) = totals.get(i);
    }
    for bundle in bundles {
        for i in 0..BUNDLE {
            (high[i], low[i]) = fold.add((high[i], low[i]), bundle[i]);
        }
    }
    for i in 0..BUNDLE {
        totals.set(i, (high[i], low[i]));
    }
}

/// Leaves the lanes empty for the next group.
#[inline(always)]
fn merge_lanes<F: Fold>(fold: F, lanes: Words<'_, F>, mut totals: Words<'_, F>, columns: usize) {
    let mut lanes = lanes.into_slice(0, BUNDLE * columns);
    for level in 1..=BUNDLE.ilog2() {
        let half = (BUNDLE >> level) * columns;
        lanes.merge_down(fold, half, half);
    }
    for column in 0..columns {
        totals.set(column, lanes.get(column));
    }
    lanes.high.fill(fold.identity());
    lanes.low.fill(Zeroable::zeroed());
}
