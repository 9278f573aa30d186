//! The backlog of commands, and the thread that submits it.
//!
//! A caller only appends to the backlog. The thread submits the oldest batch as soon as the device
//! has room, so a lone command starts at once, and batches grow while the device is busy. All work
//! takes this one way, and so runs in the order of the calls.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use wgpu::SubmissionIndex;

use super::batch::{Batch, Command, Fault, Receipt, Submission};
use super::device::WAIT_SLICE;
use super::{Device, Error, Result};
use crate::lock;

/// How far callers may run ahead of the device.
const MAX_BATCHES: usize = 64;

/// After this long without work, the pool shrinks.
const IDLE_AFTER: Duration = Duration::from_secs(2);

/// OpenGL drivers compile shaders in the thread that first runs them.
const STACK_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Backlog {
    state: Mutex<State>,
    work_arrived: Condvar,
    batch_submitted: Condvar,
}

#[derive(Default)]
struct State {
    batches: VecDeque<Batch>,
    /// That of the newest batch, submitted or not.
    latest: Option<Receipt>,
    submissions: u64,
    /// What befalls the next batch.
    fault: Option<Fault>,
}

impl Device {
    /// Queues `command`, after a wait if the backlog is full.
    pub(super) fn enqueue(&self, command: Command, payload: &[u8]) -> Result<Receipt> {
        let mut state = self.backlog_when(|it| it.batches.len() < MAX_BATCHES)?;
        let newest = state.batches.back_mut();
        if let Some(batch) = newest.filter(|it| it.has_room_for(&command, payload, self.max_cost)) {
            batch.push(command, payload);
            return Ok(batch.receipt.clone());
        }
        let mut batch = Batch::default();
        batch.push(command, payload);
        let receipt = batch.receipt.clone();
        state.batches.push_back(batch);
        state.latest = Some(receipt.clone());
        drop(state);
        self.backlog.work_arrived.notify_one();
        Ok(receipt)
    }

    /// Waits for all the work queued so far.
    pub fn synchronize(&self) -> Result<()> {
        self.check_usable()?;
        let latest = lock(&self.backlog.state).latest.clone();
        let submission = latest.as_ref().map(|it| self.submission_of(it));
        let index = submission.transpose()?.map(|it| &it.index);
        self.wait(index, self.interrupted)
    }

    /// Waits until the batch has been submitted, not until it has run.
    pub(super) fn submission_of<'a>(&self, receipt: &'a Receipt) -> Result<&'a Submission> {
        drop(self.backlog_when(|_| receipt.get().is_some())?);
        Ok(receipt.wait())
    }

    pub fn submissions(&self) -> Result<u64> {
        self.check_usable()?;
        Ok(lock(&self.backlog.state).submissions)
    }

    /// For tests: spoils the first batch of the work that is queued after this.
    pub fn inject(&self, fault: Fault) -> Result<()> {
        self.synchronize()?;
        lock(&self.backlog.state).fault = Some(fault);
        Ok(())
    }

    /// Locks the backlog once `ready` holds, which only a submission can bring about.
    fn backlog_when(&self, ready: impl Fn(&State) -> bool) -> Result<MutexGuard<'_, State>> {
        let backlog = &self.backlog;
        loop {
            self.check_usable()?;
            let (state, _) = (backlog.batch_submitted)
                .wait_timeout_while(lock(&backlog.state), WAIT_SLICE, |it| !ready(it))
                .unwrap_or_else(PoisonError::into_inner);
            if ready(&state) {
                return Ok(state);
            }
            drop(state);
            if (self.interrupted)() {
                return Err(Error::Interrupted);
            }
        }
    }

    /// Starts the thread. If it fails, the device counts as lost: calls that have returned are
    /// left undone, so no array can be trusted.
    pub(super) fn start_submitting(&'static self) {
        let thread = std::thread::Builder::new().name("nonan-gpu".into());
        let started = thread.stack_size(STACK_BYTES).spawn(|| {
            let Err(error) = self.keep_submitting();
            self.lose(error.to_string());
        });
        if let Err(error) = started {
            self.lose(format!("its thread could not be started: {error}"));
        }
    }

    fn keep_submitting(&self) -> Result<Infallible> {
        let mut unfinished = VecDeque::new();
        let mut checkpoint = 0;
        loop {
            self.wait_for_work(unfinished.back())?;
            if unfinished.len() == self.queue_depth {
                self.wait(unfinished.pop_front().as_ref(), || false)?;
            }
            let mut state = lock(&self.backlog.state);
            let Some(batch) = state.batches.pop_front() else {
                continue;
            };
            let (receipt, fault) = (batch.receipt.clone(), state.fault.take());
            drop(state);
            let submission = self.guarded(|| Ok(batch.submit(self, checkpoint, fault)))?;
            let submission = submission.ok_or_else(|| Error::driver("it refused a submission"))?;
            checkpoint = submission.checkpoint;
            unfinished.push_back(submission.index.clone());
            let mut state = lock(&self.backlog.state);
            state.submissions += 1;
            receipt.get_or_init(|| submission);
            drop(state);
            self.backlog.batch_submitted.notify_all();
        }
    }

    fn wait_for_work(&self, last: Option<&SubmissionIndex>) -> Result<()> {
        let Backlog {
            state,
            work_arrived,
            ..
        } = &self.backlog;
        let is_empty = |state: &mut State| state.batches.is_empty();
        let is_idle = work_arrived
            .wait_timeout_while(lock(state), IDLE_AFTER, is_empty)
            .is_ok_and(|(_, waited)| waited.timed_out());
        if is_idle {
            // wgpu holds a submission's buffers until it is seen to have finished.
            self.wait(last, || false)?;
            let evicted = lock(&self.pool).rest();
            self.dispose(evicted);
            drop(work_arrived.wait_while(lock(state), is_empty));
            lock(&self.pool).resume();
        }
        Ok(())
    }
}
