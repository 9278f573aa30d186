//! Shares one call of a stage among threads.
#![allow(unsafe_code)]

use std::sync::Mutex;

use super::flat::Flat;
use super::job::Job;
use super::worker::Worker;
use super::{Binding, Error, Host};
use crate::cpu::CACHE_LINE_BYTES;
use crate::cpu::float_env::DefaultFloatEnv;
use crate::cpu::threads::pool;
use crate::lock;

/// Enough for a thread that wakes late to leave its share to the others.
const TASKS_PER_THREAD: usize = 8;
/// The caller does not poll while it waits for another thread's last task, so tasks stay short.
const MAX_UNITS_PER_TASK: usize = 256;
/// The same in elements, for a flat stage.
const MAX_FLAT_TASK: usize = 1 << 23;

/// Runs each task once, unless one fails.
pub(in crate::cpu) fn run_tasks(
    threads: usize,
    count: usize,
    host: &dyn Host,
    task: &(dyn Fn(usize) -> Result<(), Error> + Sync),
) -> Result<(), Error> {
    if count == 1 {
        return host.supervise(&mut || task(0));
    }
    pool::try_for_each(threads, count, |index| host.supervise(&mut || task(index)))
}

impl Binding<'_> {
    /// Computes the outputs, on as many threads as pay. Returns the number of elements that its
    /// steps and reductions went through, producers included.
    ///
    /// # Safety
    /// The arrays must stay readable. Each output must have aligned room for the stage's results,
    /// apart from the arrays and the other outputs.
    pub unsafe fn run(&self, outputs: &[*mut u8], host: &dyn Host) -> Result<usize, Error> {
        let _environment = DefaultFloatEnv::enter();
        // SAFETY: the caller's conditions.
        unsafe { self.share_out(outputs, host) }
    }

    #[inline(never)]
    unsafe fn share_out(&self, outputs: &[*mut u8], host: &dyn Host) -> Result<usize, Error> {
        let stage = self.stage;
        let threads = stage.threads();
        if let Some(flat) = Flat::of(self) {
            let len = stage.result_len();
            let share = match threads {
                1 => len,
                _ => (len.div_ceil(threads * TASKS_PER_THREAD))
                    .min(MAX_FLAT_TASK)
                    .next_multiple_of(CACHE_LINE_BYTES),
            };
            let run_all = |job: &Job<'_>| {
                run_tasks(threads, len.div_ceil(share), host, &|index| {
                    // SAFETY: the caller's conditions, for results that no other index has.
                    unsafe { flat.run(job, index * share..len.min((index + 1) * share), host) }
                })
            };
            // SAFETY: the caller's conditions.
            unsafe { Job::compute(stage, stage.whole(), outputs, run_all)? };
            return Ok(len * stage.program.evaluations);
        }
        if threads == 1 {
            let mut worker = Worker::new(self, host)?;
            let run_units = |job: &Job<'_>| {
                job.prefault_ends(true, true);
                host.supervise(&mut || worker.run_units(job, 0..job.grid.units))
            };
            // SAFETY: the caller's conditions.
            unsafe { Job::compute(stage, stage.whole(), outputs, run_units)? };
            return Ok(worker.evaluations());
        }
        let idle_workers = Mutex::new(Vec::new());
        let run_units = |job: &Job<'_>| {
            let units = job.grid.units;
            let share = (units / (threads * TASKS_PER_THREAD)).clamp(1, MAX_UNITS_PER_TASK);
            let run_share = |index: usize| {
                let idle = lock(&idle_workers).pop();
                let mut worker = idle.map_or_else(|| Worker::new(self, host), Ok)?;
                job.prefault_ends(index == 0, (index + 1) * share >= units);
                worker.run_units(job, index * share..units.min((index + 1) * share))?;
                lock(&idle_workers).push(worker);
                Ok(())
            };
            run_tasks(threads, units.div_ceil(share), host, &run_share)
        };
        // SAFETY: the caller's conditions.
        unsafe { Job::compute(stage, stage.whole(), outputs, run_units)? };
        Ok(lock(&idle_workers).iter().map(Worker::evaluations).sum())
    }
}
