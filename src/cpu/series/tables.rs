//! Finishes tables of states, and writes their results or their words.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use super::kernels::{MAX_WORDS, RowKernels, Rows, Slide};
use super::rows::{Lanes, Words};
use super::{Array, Call, defaults};
use crate::cpu::stage::Error;
use crate::math::extended::{LANES, Word};

/// So many vectors of states are finished at a time.
const BATCH: usize = 256;

/// A bit for each result, in the order of the tables' lanes.
pub(super) struct Hard {
    bits: Vec<AtomicU8>,
    /// For each table.
    any: Vec<AtomicBool>,
    vectors: usize,
}

impl Hard {
    pub fn new(tables: usize, vectors: usize) -> Result<Self, Error> {
        let (bits, any) = (defaults(tables * vectors)?, defaults(tables)?);
        Ok(Self { bits, any, vectors })
    }

    pub fn is_clear(&self) -> bool {
        !self.any.iter().any(|it| it.load(Relaxed))
    }

    pub fn lanes(&self, table: usize, vector: usize) -> u8 {
        self.bits[table * self.vectors + vector].load(Relaxed)
    }
}

/// One run through the data, in one kind of arithmetic.
pub(super) struct Sweep<'a> {
    pub call: &'a Call<'a>,
    pub kernels: RowKernels,
    /// A quick sweep fills it in. The scaled one that follows takes only those results.
    pub hard: Option<&'a Hard>,
    pub groups: usize,
    /// Whether the lanes of a table are series, and not the groups of one series.
    pub is_across: bool,
    /// The results; or, an array for each, the words of the scaled states.
    pub outputs: &'a [Array<'a>],
}

impl Sweep<'_> {
    /// Only some of the results are left to do.
    pub fn wanted(&self) -> Option<&Hard> {
        self.hard.filter(|_| !self.kernels.is_quick)
    }

    pub fn wants(&self, table: usize) -> bool {
        self.wanted().is_none_or(|it| it.any[table].load(Relaxed))
    }

    pub fn merge(&self, states: &mut [Word], others: &[Word]) {
        (self.kernels.merge)(states, others, &[]);
    }

    fn lanes(&self, table: usize, vectors: Range<usize>) -> Lanes {
        match self.is_across {
            true => Lanes::across(table * LANES, self.call.series(), vectors),
            false => Lanes::within(table, vectors.start * LANES..vectors.end * LANES),
        }
    }

    /// `states` are the vectors of a table from the one at `first`.
    pub fn conclude(
        &self,
        table: usize,
        first: usize,
        states: &[Word],
        memory: &mut Words,
    ) -> Result<(), Error> {
        let words = self.kernels.words;
        for (batch, states) in states.chunks(BATCH * words).enumerate() {
            let (first, len) = (first + batch * BATCH, states.len() / words);
            let lanes = [self.lanes(table, first..first + len)];
            let hard = &mut [u8::MAX; BATCH][..len];
            let rows = memory.resize(len * self.outputs.len())?;
            if let Some(wanted) = self.wanted() {
                (hard.iter_mut().zip(first..)).for_each(|(it, at)| *it = wanted.lanes(table, at));
                for (output, rows) in self.outputs.iter().zip(rows.chunks_exact_mut(len)) {
                    output.load(&lanes, rows);
                }
            }
            if self.kernels.is_quick || self.outputs.len() == 1 {
                let counts = states.iter().step_by(words).flatten();
                (self.kernels.slide)(Slide {
                    state: &[[0.0; LANES]; MAX_WORDS],
                    rows: Rows::default(),
                    cuts: &[],
                    factors: &[],
                    stack: states,
                    across: &[],
                    run: self.run(counts.fold(0, |most, it| most.max(it.to_bits()))),
                    result: self.call.method.result,
                    min_count: 0.0,
                    options: &self.call.options,
                    ahead: &[],
                    output: &mut rows[..len],
                    hard,
                });
            }
            if self.outputs.len() > 1 {
                self.widen(states, hard, rows);
            }
            if let Some(all) = self.hard.filter(|_| self.kernels.is_quick) {
                for (&lanes, at) in hard.iter().zip(first..).filter(|it| *it.0 != 0) {
                    all.bits[table * all.vectors + at].store(lanes, Relaxed);
                    all.any[table].store(true, Relaxed);
                }
            }
            for (output, rows) in self.outputs.iter().zip(rows.chunks_exact_mut(len)) {
                output.store(&lanes, rows);
            }
        }
        Ok(())
    }

    /// From the bits of the greatest count. No lane has added more than its share of the series.
    fn run(&self, count: u64) -> usize {
        let share = self
            .call
            .len()
            .div_ceil(super::groups::shares(self.call, self.groups));
        (f64::from_bits(count) as usize).min(share)
    }

    fn widen(&self, states: &[Word], hard: &[u8], rows: &mut [Word]) {
        let mut scaled = [[0.0; LANES]; MAX_WORDS];
        let is_quick = self.kernels.is_quick;
        for (row, state) in states.chunks_exact(self.kernels.words).enumerate() {
            let scaled = &mut scaled[..self.outputs.len()];
            (self.kernels.widen)(state, scaled);
            for (word, target) in scaled
                .iter()
                .zip(rows[row..].iter_mut().step_by(hard.len()))
            {
                for lane in (0..LANES).filter(|it| is_quick || hard[row] >> it & 1 == 1) {
                    target[lane] = word[lane];
                }
            }
        }
    }
}
