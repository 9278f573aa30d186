//! The computing of a region of a stage into packed outputs, and the joining of partial totals.
#![allow(unsafe_code)]

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::accumulator::Accumulate;
use super::grid::{Grid, Unit};
use super::space::Region;
use super::{Error, Few, Stage};
use crate::cpu::memory::pages::{self, HUGE_PAGE_BYTES};
use crate::lock;

/// More than a page.
const INSIDE_BYTES: usize = 64 << 10;

pub struct Job<'a> {
    stage: &'a Stage,
    pub grid: Grid,
    outputs: &'a [*mut u8],
    /// For each reduction, the totals of every segment; none if there is one segment.
    partial_totals: Vec<Mutex<Box<dyn Accumulate>>>,
    /// Whether this is the second run, which an overflow on the way calls for.
    pub scaled: bool,
    risks_overflow: AtomicBool,
}

// SAFETY: each unit writes results of its own, or takes a lock.
unsafe impl Sync for Job<'_> {}

impl<'a> Job<'a> {
    /// `run_units` must run each unit of the job once.
    ///
    /// # Safety
    /// As for [`super::Binding::run`], with room for the region's results.
    pub unsafe fn compute(
        stage: &'a Stage,
        region: Region,
        outputs: &'a [*mut u8],
        mut run_units: impl FnMut(&Job<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        debug_assert_eq!(outputs.len(), stage.program.outputs.len());
        let mut job = Self {
            stage,
            grid: Grid::new(stage, region),
            outputs,
            partial_totals: Vec::new(),
            scaled: false,
            risks_overflow: AtomicBool::new(false),
        };
        while job.grid.units > 0 {
            if job.grid.segments > 1 {
                for mut all in stage.program.accumulators() {
                    all.begin_segments(job.grid.segments, job.grid.results)?;
                    job.partial_totals.push(Mutex::new(all));
                }
            }
            run_units(&job)?;
            for (reduction, all) in std::mem::take(&mut job.partial_totals).iter().enumerate() {
                job.store(reduction, 0, &mut **lock(all))?;
            }
            if job.scaled || !job.risks_overflow.load(Relaxed) {
                break;
            }
            job.scaled = true;
        }
        Ok(())
    }

    /// The address of a result.
    pub fn result(&self, output: usize, index: usize) -> *mut u8 {
        debug_assert!(index <= self.grid.results);
        self.outputs[output].wrapping_add(index * self.stage.program.outputs[output].size())
    }

    /// The ends of a large output are too short for huge pages, and would fault a page at a time.
    pub fn prefault_ends(&self, head: bool, tail: bool) {
        for output in 0..self.outputs.len() {
            let start = self.result(output, 0);
            let end = self.result(output, self.grid.results);
            let bytes = end.addr() - start.addr();
            if bytes < 2 * HUGE_PAGE_BYTES {
                continue;
            }
            // The allocator's own words may share the first and the last page.
            if head && pages::is_fresh(start.wrapping_add(INSIDE_BYTES)) {
                pages::prefault(start, start.addr().wrapping_neg() % HUGE_PAGE_BYTES);
            }
            if tail && pages::is_fresh(end.wrapping_sub(INSIDE_BYTES)) {
                let bytes = end.addr() % HUGE_PAGE_BYTES;
                pages::prefault(end.wrapping_sub(bytes), bytes);
            }
        }
    }

    /// Takes a unit's totals for a reduction.
    pub fn deliver(
        &self,
        reduction: usize,
        unit: &Unit,
        totals: &mut dyn Accumulate,
    ) -> Result<(), Error> {
        let end = unit.first_result + unit.groups.count * unit.groups.columns;
        debug_assert!(end <= self.grid.results);
        if totals.take_overflow_risk() {
            self.risks_overflow.store(true, Relaxed);
        }
        let Some(all) = self.partial_totals.get(reduction) else {
            return self.store(reduction, unit.first_result, totals);
        };
        lock(all).take_segment(unit.segment, unit.first_result, totals);
        Ok(())
    }

    fn store(
        &self,
        reduction: usize,
        first: usize,
        totals: &mut dyn Accumulate,
    ) -> Result<(), Error> {
        let outputs = self.stage.program.reductions[reduction].outputs.clone();
        let outputs: Few<_> = outputs.map(|it| self.result(it, first)).collect();
        // SAFETY: the grid keeps these results within the region's, for which `compute` was given
        // room. A scaled run follows one that wrote them all.
        unsafe { totals.finish(self.grid.terms, self.scaled, &outputs) }
    }
}
