//! One call of a stage: its arrays, its threads, and the joining of partial sums.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use super::grid::{Grid, Region, Unit};
use super::total::{Rounding, Totals};
use super::worker::Worker;
use super::{Error, Source, Stage, Strided, require};
use crate::cpu::float_env::DefaultFloatEnv;
use crate::cpu::{HUGE_PAGE_BYTES, pages, pool};

/// The work that pays for one more thread, which must wake and make its own registers.
const PICOSECONDS_PER_THREAD: usize = 20_000_000;
/// Enough for a thread that wakes late to leave its share to the others.
const TASKS_PER_THREAD: usize = 8;
/// The caller does not poll while it waits for another thread's last task, so tasks stay short.
const MAX_UNITS_PER_TASK: usize = 256;

/// What a call needs from the program that makes it.
pub trait Host: Sync {
    /// Called now and then by every thread; an error stops the call.
    fn poll(&self) -> Result<(), Error>;

    /// Runs a task on this thread, with whatever the host's own operations need around it.
    fn supervise(&self, task: &(dyn Fn() -> Result<(), Error> + Sync)) -> Result<(), Error>;
}

/// An array's first element, and its stride in each dimension of a stage.
pub(super) struct View {
    pub start: *mut u8,
    pub strides: Vec<isize>,
}

/// A stage and its feeds with the arrays of one call.
pub struct Binding<'a> {
    pub(super) stage: &'a Stage,
    /// One for each input that is an array.
    pub(super) views: Vec<Option<View>>,
    pub(super) feeds: Vec<Binding<'a>>,
}

// SAFETY: the arrays are only read, and only under the conditions of `Binding::run`.
unsafe impl Sync for Binding<'_> {}

impl<'a> Binding<'a> {
    pub fn new<'b>(
        stage: &'a Stage,
        array: &impl Fn(usize) -> Option<Strided<'b>>,
    ) -> Result<Self, Error> {
        let mut views = Vec::with_capacity(stage.sources.len());
        for (source, input) in stage.sources.iter().zip(&stage.program.inputs) {
            let Source::Array(number) = *source else {
                views.push(None);
                continue;
            };
            let array = array(number).ok_or(Error::Inconsistent("a missing array"))?;
            let fits = array.element_size == input.size();
            require(fits, "an array changed its dtype during the call")?;
            views.push(Some(View {
                start: array.start,
                strides: stage.strides_of(&array)?,
            }));
        }
        let feeds = stage.feeds.iter().map(|it| Self::new(&it.stage, array));
        Ok(Self {
            stage,
            views,
            feeds: feeds.collect::<Result<_, _>>()?,
        })
    }

    /// Computes the outputs, on as many threads as pay.
    ///
    /// # Safety
    /// The arrays must stay readable. Each output must have aligned room for the stage's results,
    /// apart from the arrays and the other outputs.
    pub unsafe fn run(&self, outputs: &[*mut u8], host: &dyn Host) -> Result<(), Error> {
        let _environment = DefaultFloatEnv::enter();
        let useful_threads = self.stage.picoseconds() / PICOSECONDS_PER_THREAD;
        let threads = useful_threads.clamp(1, pool::thread_count());
        let region = self.stage.lens.iter().map(|&len| 0..len).collect();
        let run_units = |job: &Job<'_>| {
            let units = job.grid.units;
            let share = match threads {
                1 => units.max(1),
                _ => (units / (threads * TASKS_PER_THREAD)).clamp(1, MAX_UNITS_PER_TASK),
            };
            let failure = OnceLock::new();
            let idle_workers = Mutex::new(Vec::new());
            let run_share = |index: usize| {
                let idle = lock(&idle_workers).pop();
                let mut worker = idle.map_or_else(|| Worker::new(self, host), Ok)?;
                job.prefault_ends(index == 0, (index + 1) * share >= units);
                worker.run_units(job, index * share..units.min((index + 1) * share))?;
                lock(&idle_workers).push(worker);
                Ok(())
            };
            pool::for_each(threads, units.div_ceil(share), &|index| {
                if failure.get().is_none()
                    && let Err(error) = host.supervise(&|| run_share(index))
                {
                    failure.get_or_init(|| error);
                }
            });
            failure.into_inner().map_or(Ok(()), Err)
        };
        // SAFETY: the caller's conditions.
        unsafe { Job::compute(self.stage, region, outputs, run_units) }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The computing of a region of a stage into packed outputs.
pub(super) struct Job<'a> {
    stage: &'a Stage,
    pub grid: Grid,
    outputs: &'a [*mut u8],
    /// For each output, the totals of every segment; none if there is one segment.
    partial_sums: Vec<Mutex<Totals>>,
    /// Whether this is the second pass that an overflow on the way calls for.
    pub scaled: bool,
    pub met_huge: AtomicBool,
}

// SAFETY: each unit writes results of its own, or takes a lock.
unsafe impl Sync for Job<'_> {}

impl<'a> Job<'a> {
    /// `run_units` must run each unit of the job once.
    ///
    /// # Safety
    /// As for [`Binding::run`], with room for the region's results.
    pub unsafe fn compute(
        stage: &'a Stage,
        region: Region,
        outputs: &'a [*mut u8],
        mut run_units: impl FnMut(&Job<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut job = Self {
            stage,
            grid: Grid::new(stage, region),
            outputs,
            partial_sums: Vec::new(),
            scaled: false,
            met_huge: AtomicBool::new(false),
        };
        while job.grid.units > 0 {
            if job.grid.segments > 1 {
                for &(element, _) in &stage.program.outputs {
                    let mut totals = Totals::new(element);
                    totals.reset(job.grid.segments * job.grid.results)?;
                    job.partial_sums.push(Mutex::new(totals));
                }
            }
            run_units(&job)?;
            for (output, totals) in std::mem::take(&mut job.partial_sums).iter().enumerate() {
                let mut totals = lock(totals);
                totals.merge_runs(job.grid.results);
                job.store(output, 0, &totals);
            }
            if job.scaled || !job.met_huge.load(Relaxed) {
                break;
            }
            job.scaled = true;
        }
        Ok(())
    }

    /// The address of a result.
    pub fn result(&self, output: usize, index: usize) -> *mut u8 {
        self.outputs[output].wrapping_add(index * self.stage.program.outputs[output].0.size())
    }

    /// The ends of a large output are too short for huge pages, and would fault a page at a time.
    fn prefault_ends(&self, head: bool, tail: bool) {
        for output in 0..self.outputs.len() {
            let (start, end) = (
                self.result(output, 0),
                self.result(output, self.grid.results),
            );
            if end.addr() - start.addr() < 2 * HUGE_PAGE_BYTES {
                continue;
            }
            if head {
                pages::prefault(start, start.addr().wrapping_neg() % HUGE_PAGE_BYTES);
            }
            if tail {
                let bytes = end.addr() % HUGE_PAGE_BYTES;
                pages::prefault(end.wrapping_sub(bytes), bytes);
            }
        }
    }

    /// Takes a unit's totals for an output.
    pub fn deliver(&self, output: usize, unit: &Unit, totals: &Totals) {
        match self.partial_sums.get(output) {
            Some(all) => {
                lock(all).copy_from(unit.segment * self.grid.results + unit.first_result, totals);
            }
            None => self.store(output, unit.first_result, totals),
        }
    }

    fn store(&self, output: usize, first: usize, totals: &Totals) {
        if let (_, Some(reduction)) = self.stage.program.outputs[output] {
            let rounding = Rounding {
                reduction,
                terms: self.grid.terms,
                scaled: self.scaled,
            };
            // SAFETY: the grid keeps these results within the region's, for which `compute` was
            // given room. A scaled pass follows one that wrote them all.
            unsafe { totals.store(rounding, self.result(output, first)) };
        }
    }
}
