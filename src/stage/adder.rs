//! Adds up a stream of terms that is laid out as groups of rows: each column of each group has a
//! total.
//!
//! Row `r` of a group goes to lane `r % lanes`, each lane adds its terms in order, and the lanes
//! are then merged by halves. So the bits depend neither on where tiles end nor on vector width.
#![allow(unsafe_code)]

use std::slice;

use fearless_simd::Simd;

use super::total::{OVERFLOW_SCALE, Term, Totals, Words, with_term};
use super::{Element, Error};
use crate::cpu::level::{self, Multiversioned};
use crate::dtype::DType;
use crate::simd::pow2;

/// Totals that are updated together: enough to hide the latency of an addition.
const BUNDLE: usize = 16;
/// Fewer than 2^63 terms below this cannot overflow.
const HUGE: f64 = pow2(960);

/// The lanes for a stage whose whole groups have this shape: one, if its rows fill vectors by
/// themselves or are too few to pay for the merging.
pub fn lanes_for(rows: usize, columns: usize) -> usize {
    if rows >= 64 && columns <= 64 {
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
}

pub struct Adder {
    pub totals: Totals,
    /// Whether a term was so large that an `f64` total may have overflowed on the way.
    pub met_huge: bool,
    /// The current group's lanes, if there is more than one.
    lanes: Totals,
    /// With a column for each real part.
    shape: Groups,
    group: usize,
    /// Terms of the current group so far.
    seen: usize,
}

impl Adder {
    pub fn new(element: Element) -> Self {
        Self {
            totals: Totals::new(element),
            met_huge: false,
            lanes: Totals::new(element),
            shape: Groups::default(),
            group: 0,
            seen: 0,
        }
    }

    pub fn begin(&mut self, shape: Groups) -> Result<(), Error> {
        self.totals.reset(shape.count * shape.columns)?;
        if shape.lanes > 1 {
            self.lanes.reset(shape.lanes * shape.columns)?;
        }
        let columns = shape.columns * self.totals.element.parts();
        (self.shape, self.group, self.seen) = (Groups { columns, ..shape }, 0, 0);
        Ok(())
    }

    /// Adds the next terms, times [`OVERFLOW_SCALE`] if they are `f64` and `scaled` is set.
    ///
    /// # Safety
    /// `terms` must have `len` packed, aligned elements of the term type.
    pub unsafe fn add(&mut self, terms: *const u8, len: usize, scaled: bool) {
        let element = self.totals.element;
        let len = len * element.parts();
        if scaled && element.part().dtype == DType::Float64 {
            // SAFETY: the caller's conditions.
            return self.add_scaled(unsafe { slice::from_raw_parts(terms.cast(), len) });
        }
        with_term!(element, |T| {
            // SAFETY: the caller's conditions.
            let terms: &[T] = unsafe { slice::from_raw_parts(terms.cast(), len) };
            level::dispatch(&mut Addition(self, terms));
        });
    }

    #[cold]
    fn add_scaled(&mut self, terms: &[f64]) {
        let smaller: Vec<_> = terms.iter().map(|term| term * OVERFLOW_SCALE).collect();
        level::dispatch(&mut Addition(self, &smaller));
    }

    #[inline(always)]
    fn add_terms<T: Term>(&mut self, mut terms: &[T]) {
        let Groups {
            rows,
            columns,
            lanes,
            ..
        } = self.shape;
        let group_len = rows * columns;
        // The middle of a long row, which is most tiles of most sums.
        if (lanes, columns) == (BUNDLE, 1)
            && (self.seen | terms.len()).is_multiple_of(BUNDLE)
            && self.seen + terms.len() < group_len
        {
            self.seen += terms.len();
            return add_bundles(
                self.lanes.words().slice::<T>(0, BUNDLE),
                terms.as_chunks().0,
            );
        }
        while !terms.is_empty() {
            let mut totals = self.totals.words();
            let first = self.group * columns;
            if lanes == 1 && columns < BUNDLE && self.seen == 0 && terms.len() >= group_len {
                let count = terms.len() / group_len;
                let (whole, rest) = terms.split_at(count * group_len);
                let totals = totals.slice::<T>(first, count * columns);
                match (rows, columns) {
                    (2, 1) => add_small_groups(totals, whole, 2, 1),
                    (3, 1) => add_small_groups(totals, whole, 3, 1),
                    (4, 1) => add_small_groups(totals, whole, 4, 1),
                    (_, 1) => add_small_groups(totals, whole, rows, 1),
                    _ => add_small_groups(totals, whole, rows, columns),
                }
                (self.group, terms) = (self.group + count, rest);
                continue;
            }
            let (now, rest) = terms.split_at(terms.len().min(group_len - self.seen));
            let mut totals = totals.slice::<T>(first, columns);
            let mut lane_totals = self.lanes.words();
            let target = if lanes == 1 {
                &mut totals
            } else {
                &mut lane_totals
            };
            add_cyclically(target, self.seen, now);
            (self.seen, terms) = (self.seen + now.len(), rest);
            if self.seen == group_len {
                match (lanes, columns) {
                    (1, _) => {}
                    (_, 1) => merge_lanes::<T>(lane_totals, totals, 1),
                    _ => merge_lanes::<T>(lane_totals, totals, columns),
                }
                (self.group, self.seen) = (self.group + 1, 0);
            }
        }
    }
}

/// Dispatched by reference: copying fields that were just written stalls the processor.
struct Addition<'a, T>(&'a mut Adder, &'a [T]);

impl<T: Term> Multiversioned for &mut Addition<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let (adder, terms) = (&mut *self.0, self.1);
        adder.add_terms(terms);
        if T::COMPENSATED {
            let mut huge = 0;
            for term in bytemuck::cast_slice::<T, f64>(terms) {
                huge |= u64::from((term.abs() >= HUGE) & (term.abs() < f64::INFINITY));
            }
            adder.met_huge |= huge != 0;
        }
    }
}

/// Whole groups of one lane, several side by side since each is a chain of dependent additions.
#[inline(always)]
fn add_small_groups<T: Term>(mut totals: Words<'_>, terms: &[T], rows: usize, columns: usize) {
    const ABREAST: usize = 8;
    let group_len = rows * columns;
    let mut done = 0;
    for groups in terms.chunks_exact(ABREAST * group_len) {
        for column in 0..columns {
            let (mut high, mut low) = ([0.0; ABREAST], [0.0; ABREAST]);
            for row in 0..rows {
                for i in 0..ABREAST {
                    // SAFETY: the index is below `ABREAST * group_len`.
                    let term = unsafe { groups.get_unchecked((i * rows + row) * columns + column) };
                    (high[i], low[i]) = term.add_to((high[i], low[i]));
                }
            }
            let mut totals = totals.slice::<T>(done * columns, ABREAST * columns);
            for i in 0..ABREAST {
                totals.set::<T>(i * columns + column, (high[i], low[i]));
            }
        }
        done += ABREAST;
    }
    for group in terms[done * group_len..].chunks_exact(group_len) {
        for column in 0..columns {
            let terms = group[column..].iter().step_by(columns);
            let total = terms.fold((0.0, 0.0), |total, term| term.add_to(total));
            totals.set::<T>(done * columns + column, total);
        }
        done += 1;
    }
}

/// Adds term `i` to total `(seen + i) % period`, where the period is the number of totals.
#[inline(always)]
fn add_cyclically<T: Term>(totals: &mut Words<'_>, seen: usize, mut terms: &[T]) {
    let period = totals.high.len();
    let mut phase = match period.is_power_of_two() {
        true => seen & (period - 1),
        false => seen % period,
    };
    while !terms.is_empty() {
        if period == BUNDLE && phase == 0 && terms.len() >= BUNDLE {
            let (bundles, rest) = terms.as_chunks();
            add_bundles(totals.slice::<T>(0, BUNDLE), bundles);
            terms = rest;
            continue;
        }
        let (now, rest) = terms.split_at(terms.len().min(period - phase));
        let Words { high, low } = totals.slice::<T>(phase, now.len());
        add_each(high, low, now);
        (phase, terms) = (0, rest);
    }
}

/// Separate arguments tell the compiler that the slices are apart.
#[inline(always)]
fn add_each<T: Term>(high: &mut [f64], low: &mut [f64], terms: &[T]) {
    if T::COMPENSATED {
        for ((high, low), term) in high.iter_mut().zip(low).zip(terms) {
            (*high, *low) = term.add_to((*high, *low));
        }
    } else {
        for (high, term) in high.iter_mut().zip(terms) {
            *high = term.add_to((*high, 0.0)).0;
        }
    }
}

/// Keeps the totals in registers from one bundle to the next.
#[inline(always)]
fn add_bundles<T: Term>(mut totals: Words<'_>, bundles: &[[T; BUNDLE]]) {
    let (mut high, mut low) = ([0.0; BUNDLE], [0.0; BUNDLE]);
    for i in 0..BUNDLE {
        (high[i], low[i]) = totals.get::<T>(i);
    }
    for bundle in bundles {
        for i in 0..BUNDLE {
            (high[i], low[i]) = bundle[i].add_to((high[i], low[i]));
        }
    }
    for i in 0..BUNDLE {
        totals.set::<T>(i, (high[i], low[i]));
    }
}

/// Leaves the lanes at zero for the next group.
#[inline(always)]
fn merge_lanes<T: Term>(mut lanes: Words<'_>, mut totals: Words<'_>, columns: usize) {
    let mut lanes = lanes.slice::<T>(0, BUNDLE * columns);
    for level in 1..=BUNDLE.ilog2() {
        let half = (BUNDLE >> level) * columns;
        lanes.fold::<T>(half, half);
    }
    for column in 0..columns {
        totals.set::<T>(column, lanes.get::<T>(column));
    }
    lanes.high.fill(0.0);
    lanes.low.fill(0.0);
}
